//go:build unix

package rig

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestBrokerComesBackOnItsAddressAfterKillAndAfterStop(t *testing.T) {
	b, err := Start(t.Context(), Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Kill()

	b.Kill()
	if ping(t.Context(), b.Addr) == nil {
		t.Fatal("a killed broker still answers")
	}
	for range 2 { // The second restart finds the broker running.
		before := b.PID()
		if err := b.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		if err := ping(t.Context(), b.Addr); err != nil || b.PID() == before {
			t.Fatalf("after a restart, ping gave %v and the process went from %d to %d", err, before, b.PID())
		}
	}
	if err := b.Stop(); err != nil {
		t.Fatal(err)
	}
}

func TestFailedStartReportsTheLog(t *testing.T) {
	_, err := Start(t.Context(), Options{Dir: t.TempDir(), Settings: map[string]string{"num.partitions": "several"}})
	if err == nil || !strings.Contains(err.Error(), "several") {
		t.Fatalf("Start returned %v, want the broker's complaint about the setting", err)
	}
}

func TestOutputOfAFailedCommandIsInTheError(t *testing.T) {
	_, err := Output(exec.CommandContext(t.Context(), "sh", "-c", "echo $((6*7)) >&2; exit 3"))
	if err == nil || !strings.Contains(err.Error(), "exit status 3\n42") {
		t.Fatalf("Output returned %v, want the status and the message", err)
	}
}

func TestInstallKeepsOnlyFinishedWork(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	broken := errors.New("broken")
	for _, step := range []struct {
		recipe   string
		result   error
		wantFill bool
	}{
		{"a", broken, true},
		{"a", nil, true},
		{"a", nil, false},
		{"b", nil, true},
	} {
		filled := false
		dir, err := Install("thing", step.recipe, func(dir string) error {
			filled = true
			return errors.Join(os.Mkdir(filepath.Join(dir, step.recipe), 0o750), step.result)
		})
		if !errors.Is(err, step.result) || filled != step.wantFill || exists(filepath.Join(dir, step.recipe)) != (err == nil) {
			t.Fatalf("%+v: Install returned %q and %v; filled: %v", step, dir, err, filled)
		}
	}
}

func TestNewestJDKNeedsACompiler(t *testing.T) {
	home := func(version, command string) string {
		dir := t.TempDir()
		if err := errors.Join(
			os.WriteFile(filepath.Join(dir, "release"), []byte(`JAVA_VERSION="`+version+`"`), 0o600),
			os.Mkdir(filepath.Join(dir, "bin"), 0o750),
			os.Symlink("/bin/sh", filepath.Join(dir, "bin", command)),
		); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	want := home("25.0.1", "javac")
	if got := newestJDK([]string{"", home("9", "javac"), want, home("26", "java"), home("17.0.15", "javac")}); got != want {
		t.Errorf("newestJDK = %q, want %q", got, want)
	}
}
