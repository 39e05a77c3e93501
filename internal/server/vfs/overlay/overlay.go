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

// FS is a [vfs.FS] that only reads the one below it.
type FS struct {
	below vfs.FS

	mu    sync.Mutex // Also guards every node.
	roots map[string]*node
}

// node is a folder, or a file: the first belowSize bytes of a file below, and the writes on top of them.
type node struct {
	isDir           bool
	children        map[string]*node // Those that have been looked at or changed. Nil marks a name that was removed.
	below           string
	belowSize, size int64
	writes          []write
}

type write struct {
	pos  int64
	data []byte
}

// New returns a disk that shows below.
func New(below vfs.FS) *FS { return &FS{below: below, roots: map[string]*node{}} }

// folderOf returns the names among which name is, its own key there, and its path below, if it can have one.
func (o *FS) folderOf(name string) (names map[string]*node, key, below string, err error) {
	name = filepath.Clean(name)
	if filepath.Dir(name) == name {
		return o.roots, name, name, nil
	}
	dir, err := o.find(filepath.Dir(name))
	if err != nil {
		return nil, "", "", err
	}
	if dir.children == nil {
		dir.children = map[string]*node{}
	}
	if key = filepath.Base(name); dir.below != "" {
		below = filepath.Join(dir.below, key)
	}
	return dir.children, key, below, nil
}

func (o *FS) find(name string) (*node, error) {
	names, key, below, err := o.folderOf(name)
	if err != nil {
		return nil, err
	}
	if n, known := names[key]; n != nil {
		return n, nil
	} else if known || below == "" {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	info, err := o.below.Stat(below)
	if err != nil {
		return nil, err
	}
	names[key] = &node{isDir: info.IsDir, below: below, belowSize: info.Size, size: info.Size}
	return names[key], nil
}

func (o *FS) set(name string, n *node) error {
	names, key, _, err := o.folderOf(name)
	if err == nil {
		names[key] = n
	}
	return err
}

// OpenFile implements [vfs.FS].
func (o *FS) OpenFile(name string, flag int) (vfs.File, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	n, err := o.find(name)
	if flag&os.O_CREATE != 0 && errors.Is(err, fs.ErrNotExist) {
		n = &node{}
		err = o.set(name, n)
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
	if err != nil {
		return nil, err
	}
	var names []string
	if n.below != "" {
		names, err = o.below.List(n.below)
	}
	changed := n.children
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
	return o.set(dir, &node{isDir: true})
}

// Rename implements [vfs.FS].
func (o *FS) Rename(from, to string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	n, err := o.find(from)
	if err != nil {
		return err
	}
	if err := o.set(from, nil); err != nil {
		return err
	}
	return o.set(to, n)
}

// Remove implements [vfs.FS].
func (o *FS) Remove(name string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, err := o.find(name)
	if err == nil {
		err = o.set(name, nil)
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

func (f *file) Sync() error { return nil }

func (f *file) WriteOut(_, _ int64) error { return nil }

func (f *file) Close() error {
	if f.below == nil {
		return nil
	}
	return f.below.Close()
}
