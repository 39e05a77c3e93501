package storage

import (
	"container/list"
	"errors"
	"os"
	"sync"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

var errRetired = errors.New("segment was removed while it was being read")

// fileCache bounds the open segment and index files, closing the least recently used first.
type fileCache struct {
	fs    vfs.FS
	limit int

	mu   sync.Mutex // Also guards the fields of every file.
	open list.List  // Of *file, most recently used first.
}

// file is a path that is opened on demand. While pinned it stays open, so it can be read even once removed.
type file struct {
	cache   *fileCache
	path    string
	handle  vfs.File
	place   *list.Element
	pins    int
	retired bool
}

func (c *fileCache) file(path string) *file { return &file{cache: c, path: path} }

// pin opens the file if need be, with flag added to os.O_RDWR. The caller must unpin it, unless pin fails.
func (f *file) pin(flag int) (vfs.File, error) {
	c := f.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for f.handle == nil && !f.retired {
		// Opening can wait for the disk, and other files should not.
		path := f.path
		c.mu.Unlock()
		handle, err := c.fs.OpenFile(path, os.O_RDWR|flag)
		c.mu.Lock()
		switch {
		case f.handle != nil || f.retired || f.path != path: // The path may name another file by now, or none.
			if err == nil {
				_ = handle.Close() // Never used.
			}
		case err != nil:
			return nil, err
		default:
			c.trim(c.limit - 1)
			f.handle, f.place = handle, c.open.PushFront(f)
		}
	}
	if f.handle == nil {
		return nil, errRetired
	}
	f.pins++
	c.open.MoveToFront(f.place)
	return f.handle, nil
}

func (f *file) unpin() {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	if f.pins--; f.pins == 0 && f.retired {
		f.close()
	}
}

// use calls do with the file pinned.
func (f *file) use(flag int, do func(vfs.File) error) error {
	handle, err := f.pin(flag)
	if err != nil {
		return err
	}
	defer f.unpin()
	return do(handle)
}

// writeAt creates the file if need be.
func (f *file) writeAt(data []byte, pos int64) error {
	return f.use(os.O_CREATE, func(handle vfs.File) error {
		_, err := handle.WriteAt(data, pos)
		return err
	})
}

func (f *file) name() string {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	return f.path
}

// rename keeps the file pinned meanwhile, so that nobody looks for it under the wrong name.
func (f *file) rename(to string) error {
	return f.use(0, func(vfs.File) error {
		if err := f.cache.fs.Rename(f.name(), to); err != nil {
			return err
		}
		f.cache.mu.Lock()
		defer f.cache.mu.Unlock()
		f.path = to
		return nil
	})
}

// retire must come before the path is removed or given to another file. Those who hold a pin read on.
func (f *file) retire() {
	f.cache.mu.Lock()
	defer f.cache.mu.Unlock()
	f.retired = true
	if f.pins == 0 && f.handle != nil {
		f.close()
	}
}

func (f *file) close() {
	_ = f.handle.Close() // Closing promises nothing: the sync, on whichever descriptor, reports lost writes.
	f.cache.open.Remove(f.place)
	f.handle, f.place = nil, nil
}

// trim closes files that are not pinned until at most keep are open.
func (c *fileCache) trim(keep int) {
	for place := c.open.Back(); place != nil && c.open.Len() > keep; {
		f := place.Value.(*file) //nolint:forcetypeassert // The list holds nothing else.
		if place = place.Prev(); f.pins == 0 {
			f.close()
		}
	}
}
