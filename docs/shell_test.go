//go:build unix

package docs_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
)

var firstCommands = regexp.MustCompile("(?s)```sh\n(klamm topic create .*?)```")

func TestTheFirstCommandsWorkAsPrinted(t *testing.T) {
	for path, want := range map[string]string{"../README.md": "hello\n", "cli.md": "tea=2.50\njam=4.00\n"} {
		withBroker(nil, func(_ context.Context, brokers []string) error {
			out := runShell(t, t.TempDir(), firstCommands.FindStringSubmatch(page(t, path))[1], brokers[0])
			if !strings.HasSuffix(out, want) {
				t.Errorf("the commands in %s print %q, want them to end with %q", path, out, want)
			}
			return nil
		})
	}
}

func page(t *testing.T, path string) string {
	t.Helper()
	return files(t, path)[path]
}

// runShell returns what a script prints, and fails the test if any command of it fails. It ends the nodes that
// the script leaves running.
func runShell(t *testing.T, dir, script, brokers string) string {
	t.Helper()
	binary, err := rig.BuildKlamm()
	if err != nil {
		t.Fatal(err)
	}
	bin := t.TempDir()
	if err := os.Symlink(binary, filepath.Join(bin, "klamm")); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	// Files and not pipes, which a node in the background would hold open.
	cmd := exec.CommandContext(ctx, "sh", "-ec", "exec >stdout 2>stderr; set -x\n"+script)
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "KLAMM_BROKERS=" + brokers}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	err = cmd.Wait()
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // It fails if none is left.
	out := page(t, filepath.Join(dir, "stdout"))
	if err != nil {
		t.Fatalf("the script failed: %v\n%s\n%s", err, out, page(t, filepath.Join(dir, "stderr")))
	}
	return out
}
