// Package overlay is a disk that shows another, and keeps every change to it in memory. On it, a tool can run
// recovery and see what a start would see, while the real files stay as they are.
package overlay

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// FS is a [vfs.FS] that only reads the one below it. It cannot rename a folder.
type FS struct {
	below vfs.FS

	mu      sync.Mutex                  // Also guards every node.
	changed map[string]map[string]*node // By folder and name. Nil marks a name that was removed.
}

// node is a file or a new folder: the first belowSize bytes of a file below, and the writes on top of them.
type node struct {
	isDir           bool
	below           string
	belowSize, size int64
	writes          []write
}

type write struct {
	pos  int64
	data []byte
}

// New returns a disk that shows below.
func New(below vfs.FS) *FS { return &FS{below: below, changed: map[string]map[string]*node{}} }

func (o *FS) find(name string) (*node, error) {
	name = filepath.Clean(name)
	if n, known := o.changed[filepath.Dir(name)][filepath.Base(name)]; n != nil {
		return n, nil
	} else if known {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	info, err := o.below.Stat(name)
	if err != nil {
		return nil, err
	}
	return o.set(name, &node{isDir: info.IsDir, below: name, belowSize: info.Size, size: info.Size}), nil
}

func (o *FS) set(name string, n *node) *node {
	dir := filepath.Dir(filepath.Clean(name))
	if o.changed[dir] == nil {
		o.changed[dir] = map[string]*node{}
	}
	o.changed[dir][filepath.Base(name)] = n
	return n
}

// OpenFile implements [vfs.FS].
func (o *FS) OpenFile(name string, flag int) (vfs.File, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	n, err := o.find(name)
	if flag&os.O_CREATE != 0 && errors.Is(err, fs.ErrNotExist) {
		n, err = o.set(name, &node{}), nil
	}
	if err != nil {
		return nil, err
	}
	if flag&os.O_TRUNC != 0 {
		n.truncate(0)
	}
	f := &file{mu: &o.mu, node: n}
	if n.belowSize > 0 {
		if f.below, err = o.below.OpenFile(n.below, os.O_RDONLY); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// List implements [vfs.FS].
func (o *FS) List(dir string) ([]string, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	n, err := o.find(dir)
	var names []string
	if err == nil && n.below != "" {
		names, err = o.below.List(n.below)
	}
	changed := o.changed[filepath.Clean(dir)]
	names = slices.DeleteFunc(slices.AppendSeq(names, maps.Keys(changed)), func(name string) bool {
		n, known := changed[name]
		return known && n == nil
	})
	slices.Sort(names)
	return slices.Compact(names), err
}

// Stat implements [vfs.FS].
func (o *FS) Stat(name string) (vfs.Info, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	n, err := o.find(name)
	if err != nil {
		return vfs.Info{}, err
	}
	return vfs.Info{Size: n.size, IsDir: n.isDir}, nil
}

// Mkdir implements [vfs.FS].
func (o *FS) Mkdir(dir string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, err := o.find(dir); err == nil {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: fs.ErrExist}
	}
	o.set(dir, &node{isDir: true})
	return nil
}

// Rename implements [vfs.FS].
func (o *FS) Rename(from, to string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	n, err := o.find(from)
	if err != nil {
		return err
	}
	if n.isDir {
		return &fs.PathError{Op: "rename", Path: from, Err: errors.ErrUnsupported}
	}
	o.set(from, nil)
	o.set(to, n)
	return nil
}

// Remove implements [vfs.FS].
func (o *FS) Remove(name string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, err := o.find(name)
	if err == nil {
		o.set(name, nil)
	}
	return err
}

// SyncDir implements [vfs.FS]. Nothing here is meant to last.
func (o *FS) SyncDir(string) error { return nil }

// Space implements [vfs.FS].
func (o *FS) Space(dir string) (vfs.Space, error) { return o.below.Space(dir) }

// Lock implements [vfs.FS], with a lock on the disk below.
func (o *FS) Lock(name string) (io.Closer, error) { return o.below.Lock(name) }

func (n *node) truncate(size int64) {
	n.size, n.belowSize = size, min(n.belowSize, size)
	for i, w := range n.writes {
		n.writes[i].data = w.data[:max(0, min(int64(len(w.data)), size-w.pos))]
	}
}

type file struct {
	mu    *sync.Mutex
	node  *node
	below vfs.File
}

func (f *file) ReadAt(p []byte, pos int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if rest := max(0, f.node.size-pos); rest < int64(len(p)) {
		p, err = p[:rest], io.EOF
	}
	clear(p)
	if length := min(int64(len(p)), f.node.belowSize-pos); length > 0 {
		if n, err := f.below.ReadAt(p[:length], pos); int64(n) < length {
			return n, err
		}
	}
	for _, w := range f.node.writes {
		if from := max(pos, w.pos); from < min(pos+int64(len(p)), w.pos+int64(len(w.data))) {
			copy(p[from-pos:], w.data[from-w.pos:])
		}
	}
	return len(p), err
}

func (f *file) WriteAt(p []byte, pos int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.node.writes = append(f.node.writes, write{pos, slices.Clone(p)})
	f.node.size = max(f.node.size, pos+int64(len(p)))
	return len(p), nil
}

func (f *file) Size() (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.node.size, nil
}

func (f *file) Truncate(size int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.node.truncate(size)
	return nil
}

func (f *file) Sync() error               { return nil }
func (f *file) StartWriteback(_, _ int64) {}

func (f *file) Close() error {
	if f.below == nil {
		return nil
	}
	return f.below.Close()
}
