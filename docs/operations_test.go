//go:build unix

package docs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

var (
	shellBlock      = regexp.MustCompile("(?s)```sh\n(.*?)```")
	propertiesBlock = regexp.MustCompile("(?s)```properties\n(.*?)```")
	printedAddress  = regexp.MustCompile(`\w*host\d?:\d+`)
)

// shortSleep comes before a script, so that it polls faster than a person would want.
const shortSleep = "sleep() { env sleep 0.05; }\n"

// freeAddresses stands a free address in for each one that a page prints.
type freeAddresses map[string]string

func (free freeAddresses) replace(t *testing.T, text string) string {
	t.Helper()
	return printedAddress.ReplaceAllStringFunc(text, func(printed string) string {
		if free[printed] == "" {
			address, err := rig.FreeAddr()
			if err != nil {
				t.Fatal(err)
			}
			free[printed] = address
		}
		return free[printed]
	})
}

func TestTheOperatorsSessionWorksAsPrinted(t *testing.T) {
	t.Parallel()
	script := shortSleep
	for _, block := range shellBlock.FindAllStringSubmatch(page(t, "operations.md"), -1) {
		script += block[1]
	}
	free := freeAddresses{}
	out := runShell(t, t.TempDir(), free.replace(t, script), free.replace(t, "localhost:9092"))
	if !strings.HasSuffix(out, "\nfirst\n") {
		t.Errorf("the session prints this, which does not end with its first record:\n%s", out)
	}
}

func TestThePrintedPropertiesFormACluster(t *testing.T) {
	t.Parallel()
	text, dir, free := page(t, "operations.md"), t.TempDir(), freeAddresses{}
	script := shortSleep + shellBlock.FindStringSubmatch(text)[1]
	for _, id := range []string{"1", "2", "3"} {
		own := strings.NewReplacer("node.id=1", "node.id="+id, "rack1", "rack"+id, "//host1", "//host"+id)
		properties := free.replace(t, own.Replace(propertiesBlock.FindStringSubmatch(text)[1]))
		if err := os.WriteFile(filepath.Join(dir, id+".properties"), []byte(properties), 0o600); err != nil {
			t.Fatal(err)
		}
		script += fmt.Sprintf("klamm serve --config %s.properties --data-dir n%[1]s >&2 &\n", id)
	}
	script += "healthy host1:9092; healthy host2:9092; healthy host3:9092; healthy host1:9092; klamm cluster status"
	out := runShell(t, dir, free.replace(t, script), free.replace(t, "host1:9092"))
	if !strings.Contains(out, "3 nodes") || !strings.Contains(out, "rack3") {
		t.Errorf("the status lacks a node or its rack:\n%s", out)
	}
}
