package rig

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
)

const module = "github.com/klamm-io/klamm"

// StartKlamm builds and starts klamm, and returns once it answers requests.
func StartKlamm(ctx context.Context, opts Options) (*Broker, error) {
	binary, err := BuildKlamm()
	if err != nil {
		return nil, err
	}
	b, err := newBroker(opts)
	if err != nil {
		return nil, err
	}
	b.argv = []string{b.pin(binary), "serve", "--data-dir", b.DataDir}
	settings := opts.Security.settings(b.Secured, opts.Settings)
	if len(b.Secured) == 0 {
		b.argv = append(b.argv, "--listen", b.Addr)
	} else {
		settings["listeners"] = cmp.Or(settings["listeners"], b.clientListeners())
	}
	for _, setting := range pairs(settings) {
		b.argv = append(b.argv, "--set", setting)
	}
	return b.startAlone(ctx, opts.Security)
}

// pin returns a name for the binary in the broker's folder, so that a restart runs the same code although another
// program has since built newer. Where no hard link can be made, it returns the binary's own name.
func (b *Broker) pin(binary string) string {
	pinned := filepath.Join(filepath.Dir(b.DataDir), filepath.Base(binary))
	if os.Link(binary, pinned) != nil {
		return binary
	}
	return pinned
}

// BuildKlamm builds the klamm command, once in a process, and returns its path.
// The working directory must be in klamm's module, or in one that requires it.
func BuildKlamm() (string, error) { return buildOnce() }

var buildOnce = sync.OnceValues(func() (string, error) {
	ctx := context.Background()
	root, err := Output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", module))
	if err != nil {
		return "", err
	}
	root = strings.TrimSpace(root)
	visitSources(root)

	binary, err := cachePath("klamm", root)
	if err != nil {
		return "", err
	}
	if runtime.GOOS == "windows" {
		binary += ".exe"
	}
	// Build aside and rename, since another process may be running the binary.
	aside, err := os.MkdirTemp(filepath.Dir(binary), "draft-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(aside)
	draft := filepath.Join(aside, "klamm")
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", draft, "./cmd/klamm")
	build.Dir = root // It takes CGO_ENABLED from the caller, since another value would compile most packages again.
	if _, err := Output(build); err != nil {
		return "", err
	}
	return binary, os.Rename(draft, binary)
})

// visitSources lists every folder of the module that is not hidden. That makes their files, go.mod among them,
// inputs of the running test, so that "go test" does not reuse its result after the binary's source changes.
// The go command tracks only files of the test's own module; in another, pass -count=1.
func visitSources(root string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return nil
	})
}

// pairs returns the settings as key=value, sorted.
func pairs(settings map[string]string) []string {
	var list []string
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		list = append(list, key+"="+settings[key])
	}
	return list
}
