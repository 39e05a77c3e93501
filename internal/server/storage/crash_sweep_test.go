package storage

import (
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

func TestACrashDoesNotBringBackATruncatedSegmentThatWasMovedAside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, disk: newDisk(t), limits: defaultLimits(), fatal: make(chan error, 1)}
		disk := newCuttingDisk(f.disk)
		var err error
		f.store, err = Open(testOptions(disk, func(error) {}))
		must(t, err)
		disk.recovered.Store(true)
		l := f.log("t", func(c *config.Topic) { c.SegmentBytes = 4 * int64(len(sized(100))) })
		for range 8 {
			f.write(l, sized(100))
		}
		must(t, l.Truncate(4))
		before := f.disk
		for seed := range uint64(10) {
			f.disk = before
			f.cutPower(seed)
			f.open()
			if got := f.log("t", nil).Offsets().End; got != 4 {
				t.Errorf("after crash %d the log ends at %d, and was truncated to 4", seed, got)
			}
		}
		must(t, f.store.Close())
	})
}

// cuttingDisk has the sweeper cut every file that is discarded, however small. Each cut is durable at once, so a crash
// that undoes the move aside brings back half a file.
type cuttingDisk struct {
	vfs.FS
	recovered atomic.Bool // From then on, only the choice of what to sweep asks for a file's size.

	mu    sync.Mutex
	paths map[*trackedFile]string // Of the open files.
}

func newCuttingDisk(disk vfs.FS) *cuttingDisk {
	return &cuttingDisk{FS: disk, paths: map[*trackedFile]string{}}
}

type trackedFile struct {
	vfs.File
	disk *cuttingDisk
}

func (d *cuttingDisk) Stat(name string) (vfs.Info, error) {
	info, err := d.FS.Stat(name)
	if d.recovered.Load() {
		info.Size += vfs.ShrinkStepBytes
	}
	return info, err
}

func (d *cuttingDisk) OpenFile(name string, flag int) (vfs.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	file, err := d.FS.OpenFile(name, flag)
	if err != nil {
		return nil, err
	}
	tracked := &trackedFile{file, d}
	d.paths[tracked] = name
	return tracked, nil
}

func (f *trackedFile) Close() error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	delete(f.disk.paths, f)
	return f.File.Close()
}

func (d *cuttingDisk) Rename(from, to string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.FS.Rename(from, to)
	for file, path := range d.paths {
		if err == nil && strings.HasPrefix(path+"/", from+"/") {
			d.paths[file] = to + path[len(from):]
		}
	}
	return err
}

func (d *cuttingDisk) Shrink(name string, _ func() bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, path := range d.paths {
		if path == name {
			return vfs.ErrInUse
		}
	}
	file, err := d.FS.OpenFile(name, os.O_RDWR)
	if err != nil {
		return err
	}
	size, err := file.Size()
	return errors.Join(err, file.Truncate(size/2), file.Sync(), file.Close())
}
