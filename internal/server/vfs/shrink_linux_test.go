package vfs_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

func TestShrinkCutsInStepsOnlyWhatNobodyCouldMiss(t *testing.T) {
	if os.Getpagesize() > vfs.BlockSize {
		t.Skip("files are not shrunk where pages are this large")
	}
	const step, size = vfs.ShrinkStepBytes, 3*vfs.ShrinkStepBytes + 100
	keepOpen := func(name string) error {
		f, err := os.Open(name)
		t.Cleanup(func() { _ = f.Close() })
		return err
	}
	replaceWithLink := func(name string) error {
		return errors.Join(os.Rename(name, name+".real"), os.Symlink(name+".real", name))
	}
	for name, test := range map[string]struct {
		prepare func(name string) error
		steps   int
		want    []int64 // The size after each step, and at the end.
		wantErr error
	}{
		"alone":         {steps: 9, want: []int64{3 * step, 2 * step, step, step}},
		"stopped":       {steps: 1, want: []int64{3 * step, 3 * step}},
		"being read":    {prepare: keepOpen, want: []int64{size}, wantErr: vfs.ErrInUse},
		"hard link":     {prepare: func(name string) error { return os.Link(name, name+".backup") }, want: []int64{size}},
		"symbolic link": {prepare: replaceWithLink, want: []int64{size}},
	} {
		path := filepath.Join(t.TempDir(), "file")
		err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size))
		if test.prepare != nil {
			err = errors.Join(err, test.prepare(path))
		}
		if err != nil {
			t.Fatal(err)
		}
		var sizes []int64
		look := func() bool {
			info, _ := vfs.OS{}.Stat(path) // A missing file has size 0.
			sizes = append(sizes, info.Size)
			return len(sizes) < test.steps
		}
		err = vfs.OS{}.Shrink(path, look)
		if errors.Is(err, syscall.EINVAL) {
			t.Skip("this file system has no leases")
		}
		if look(); !errors.Is(err, test.wantErr) || !slices.Equal(sizes, test.want) {
			t.Errorf("%s: got sizes %v and %v, want %v and %v", name, sizes, err, test.want, test.wantErr)
		}
	}
}
