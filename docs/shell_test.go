//go:build unix

package docs_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

var firstCommands = regexp.MustCompile("(?s)```sh\n(klamm topic create .*?)```")

func TestTheFirstCommandsWorkAsPrinted(t *testing.T) {
	binary, err := rig.BuildKlamm()
	if err != nil {
		t.Fatal(err)
	}
	bin := t.TempDir()
	if err := os.Symlink(binary, filepath.Join(bin, "klamm")); err != nil {
		t.Fatal(err)
	}
	for page, want := range map[string]string{"../README.md": "hello\n", "cli.md": "tea=2.50\njam=4.00\n"} {
		withBroker(nil, func(ctx context.Context, brokers []string) error {
			cmd := exec.CommandContext(ctx, "sh", "-ec", firstCommands.FindStringSubmatch(files(t, page)[page])[1])
			cmd.Env = []string{"PATH=" + bin, "KLAMM_BROKERS=" + brokers[0]}
			if out, err := cmd.CombinedOutput(); err != nil || !strings.HasSuffix(string(out), want) {
				t.Errorf("the commands in %s print %q (%v), want them to end with %q", page, out, err, want)
			}
			return nil
		})
	}
}
