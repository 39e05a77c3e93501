package overlay_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
	"github.com/klamm-io/klamm/internal/server/vfs/overlay"
)

func TestAnOverlayActsAsADiskAndLeavesTheOneBelowAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		below, model := memfs.New(), memfs.New()
		for _, disk := range []vfs.FS{below, model} {
			if err := errors.Join(disk.Mkdir("/d"), vfs.ReplaceFile(disk, "/d/a", []byte("first file")), vfs.ReplaceFile(disk, "/d/b", []byte("second"))); err != nil {
				t.Fatal(err)
			}
		}
		before, disk := show(below), overlay.New(below)
		for range 12 {
			change := drawChange(t)
			if got, want := change(disk), change(model); (got == nil) != (want == nil) || show(disk) != show(model) {
				t.Fatalf("got %v and %s, want %v and %s", got, show(disk), want, show(model))
			}
		}
		if show(below) != before {
			t.Fatalf("the disk below became %s", show(below))
		}
	})
}

func drawChange(t *rapid.T) func(vfs.FS) error {
	names := rapid.Permutation([]string{"/d/a", "/d/b", "/d/c"}).Draw(t, "names")
	kind, pos := rapid.IntRange(0, 3).Draw(t, "kind"), rapid.Int64Range(0, 15).Draw(t, "pos")
	flag := rapid.SampledFrom([]int{0, os.O_CREATE, os.O_CREATE | os.O_TRUNC}).Draw(t, "flag")
	return func(disk vfs.FS) error {
		switch kind {
		case 0:
			return disk.Rename(names[0], names[1])
		case 1:
			return disk.Remove(names[0])
		}
		file, err := disk.OpenFile(names[0], os.O_RDWR|flag)
		if err != nil {
			return err
		}
		defer file.Close()
		if kind == 2 {
			return file.Truncate(pos)
		}
		_, err = file.WriteAt(fmt.Append(nil, "at", pos), pos)
		return err
	}
}

func show(disk vfs.FS) (text string) {
	names, _ := disk.List("/d")
	for _, name := range names {
		data, err := vfs.ReadFile(disk, "/d/"+name)
		text += fmt.Sprintf("%s=%q(%v) ", name, data, err)
	}
	return text
}
