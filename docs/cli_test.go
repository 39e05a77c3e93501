//go:build unix

package docs_test

import (
	"context"
	"regexp"
	"strings"
	"testing"
)

func TestTheCommandsForTopicsSettingsProfilesAndAccessWorkAsPrinted(t *testing.T) {
	script := "export HOME=$PWD; echo bootstrap.servers=$KLAMM_BROKERS > client.properties\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(klamm (topic create orders|config|profile|acl|quota) .*?)```").FindAllStringSubmatch(page(t, "cli.md"), -1) {
		script += block[1]
	}
	withBroker(map[string]string{"authorizer.class.name": "standard", "super.users": "User:ANONYMOUS"}, func(_ context.Context, brokers []string) error {
		out := runShell(t, t.TempDir(), script, brokers[0])
		for _, want := range []string{`now using profile "staging"`, "which has 6", "\n5000000\n", "deleted 1 ACL", "deleted 1 quota"} {
			if !strings.Contains(out, want) {
				t.Errorf("the output lacks %q:\n%s", want, out)
			}
		}
		return nil
	})
}

func TestTheBackupsCommandsWorkAsPrinted(t *testing.T) {
	script := "echo first | klamm produce orders\n" + shellBlock.FindStringSubmatch(page(t, "backup.md"))[1] + "klamm consume orders --exit"
	withBroker(nil, func(_ context.Context, brokers []string) error {
		if out := runShell(t, t.TempDir(), script, brokers[0]); !strings.HasSuffix(out, "\nfirst\n") {
			t.Errorf("the commands print this, which does not end with the restored record:\n%s", out)
		}
		return nil
	})
}
