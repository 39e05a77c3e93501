package memfs

import (
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// node is a folder if it has children, even none, and otherwise a file.
type node struct {
	children, durableChildren map[string]*node
	data
	modTime time.Time
	refs    int // Its name, if it has one, and its open files.
	locked  bool
}

func newDir() *node {
	return &node{children: map[string]*node{}, durableChildren: map[string]*node{}, modTime: time.Now()}
}

func (n *node) isDir() bool { return n.children != nil }

// slot is a place for a name.
type slot struct {
	dir  *node
	name string
}

func (s slot) node() *node { return s.dir.children[s.name] }

// move is one atomic change of names. A create has no from, and a remove no to.
type move struct {
	node     *node
	from, to slot
	at       uint64
	// Whether the folder on each side has yet to be synced.
	fromPending, toPending bool
}

// persist applies the move to the names that are on the disk.
func (mv move) persist() {
	if mv.from.dir != nil {
		delete(mv.from.dir.durableChildren, mv.from.name)
	}
	if mv.to.dir != nil {
		mv.to.dir.durableChildren[mv.to.name] = mv.node
	}
}

// slotSet finds the moves whose order matters: those that share a name.
type slotSet map[slot]bool

func (s slotSet) touches(mv move) bool { return s[mv.from] || s[mv.to] }

func (s slotSet) add(mv move) {
	s[mv.from], s[mv.to] = true, true
	delete(s, slot{})
}

// split returns the parts of a path, and none for the root.
func split(name string) []string {
	return strings.FieldsFunc(path.Clean("/"+filepath.ToSlash(name)), func(r rune) bool { return r == '/' })
}

func (m *FS) walk(parts []string) (*node, error) {
	n := m.root
	for _, part := range parts {
		if !n.isDir() {
			return nil, syscall.ENOTDIR
		}
		if n = n.children[part]; n == nil {
			return nil, syscall.ENOENT
		}
	}
	return n, nil
}

func (m *FS) walkToDir(parts []string) (*node, error) {
	n, err := m.walk(parts)
	if err == nil && !n.isDir() {
		return nil, syscall.ENOTDIR
	}
	return n, err
}

func (m *FS) lookup(name string) (*node, error) { return m.walk(split(name)) }

// slotFor returns the place of name, whose folder must exist.
func (m *FS) slotFor(name string) (slot, error) {
	parts := split(name)
	if len(parts) == 0 {
		return slot{}, syscall.EEXIST
	}
	last := len(parts) - 1
	dir, err := m.walkToDir(parts[:last])
	return slot{dir, parts[last]}, err
}

// move changes the names that callers see, and leaves the change pending.
func (m *FS) move(n *node, from, to slot) {
	if to.dir != nil {
		if old := to.node(); old != nil {
			m.release(old)
		}
		to.dir.children[to.name] = n
		n.refs++
	}
	if from.dir != nil {
		delete(from.dir.children, from.name)
		m.release(n)
	}
	m.moves = append(m.moves, move{node: n, from: from, to: to, at: m.tick(), fromPending: from.dir != nil, toPending: to.dir != nil})
}

func (m *FS) release(n *node) {
	if n.refs--; n.refs == 0 {
		m.used -= n.cached.usedBytes
	}
}

func (m *FS) create(n *node, at slot) error {
	if at.node() != nil {
		return syscall.EEXIST
	}
	if m.freeBytes() < sectorSize {
		return syscall.ENOSPC
	}
	m.move(n, slot{}, at)
	return nil
}

// OpenFile implements [vfs.FS]. It holds a [vfs.Direct] file to its alignment.
func (m *FS) OpenFile(name string, flag int) (vfs.File, error) {
	return m.open(Op{OpOpen, name}, flag)
}

// Lock implements [vfs.FS]. A crash or a kill frees the lock.
func (m *FS) Lock(name string) (io.Closer, error) {
	return m.open(Op{OpLock, name}, os.O_CREATE|os.O_RDWR)
}

func (m *FS) open(op Op, flag int) (opened vfs.File, err error) {
	err = m.do(op, func() error {
		n, err := m.findOrCreate(op.Path, flag)
		if err != nil {
			return err
		}
		locks := op.Kind == OpLock
		if locks && n.locked {
			return vfs.ErrLocked
		}
		n.locked = n.locked || locks
		if flag&os.O_TRUNC != 0 && n.cached.size > 0 {
			m.change(n, change{truncates: true})
		}
		n.refs++
		opened = &file{fs: m, node: n, name: op.Path, flag: flag, locks: locks}
		return nil
	})
	return opened, err
}

func (m *FS) findOrCreate(name string, flag int) (*node, error) {
	if flag&os.O_APPEND != 0 {
		return nil, os.ErrInvalid
	}
	at, err := m.slotFor(name)
	if err != nil {
		return nil, err
	}
	n := at.node()
	switch {
	case flag&os.O_CREATE != 0 && (n == nil || flag&os.O_EXCL != 0):
		n = &node{modTime: time.Now()}
		return n, m.create(n, at)
	case n == nil:
		return nil, syscall.ENOENT
	case n.isDir():
		return nil, syscall.EISDIR
	}
	return n, nil
}

// List implements [vfs.FS].
func (m *FS) List(dir string) (names []string, err error) {
	err = m.do(Op{OpList, dir}, func() error {
		n, err := m.walkToDir(split(dir))
		if err == nil {
			names = slices.Sorted(maps.Keys(n.children))
		}
		return err
	})
	return names, err
}

// Stat implements [vfs.FS].
func (m *FS) Stat(name string) (info vfs.Info, err error) {
	err = m.do(Op{OpStat, name}, func() error {
		n, err := m.lookup(name)
		if err == nil {
			info = vfs.Info{Size: n.cached.size, IsDir: n.isDir(), ModTime: n.modTime}
		}
		return err
	})
	return info, err
}

// Space implements [vfs.FS].
func (m *FS) Space(dir string) (space vfs.Space, err error) {
	err = m.do(Op{OpSpace, dir}, func() error {
		_, err := m.lookup(dir)
		if err == nil {
			space = vfs.Space{TotalBytes: m.capacity, FreeBytes: m.freeBytes()}
		}
		return err
	})
	return space, err
}

// Mkdir implements [vfs.FS].
func (m *FS) Mkdir(dir string) error {
	return m.do(Op{OpMkdir, dir}, func() error {
		at, err := m.slotFor(dir)
		if err != nil {
			return err
		}
		return m.create(newDir(), at)
	})
}

// Rename implements [vfs.FS]. Like os.Rename, it never replaces a folder.
func (m *FS) Rename(from, to string) error {
	return m.do(Op{OpRename, from}, func() error {
		source, err := m.slotFor(from)
		if err != nil {
			return err
		}
		target, err := m.slotFor(to)
		if err != nil {
			return err
		}
		n, old := source.node(), target.node()
		switch {
		case n == nil:
			return syscall.ENOENT
		case old != nil && old.isDir():
			return syscall.EEXIST
		case old != nil && n.isDir():
			return syscall.ENOTDIR
		case isBelow(split(to), split(from)):
			return syscall.EINVAL
		case n != old:
			m.move(n, source, target)
		}
		return nil
	})
}

func isBelow(parts, ancestor []string) bool {
	return len(parts) > len(ancestor) && slices.Equal(parts[:len(ancestor)], ancestor)
}

// Remove implements [vfs.FS].
func (m *FS) Remove(name string) error {
	return m.do(Op{OpRemove, name}, func() error {
		at, err := m.slotFor(name)
		switch {
		case err != nil:
			return err
		case at.node() == nil:
			return syscall.ENOENT
		case len(at.node().children) > 0:
			return syscall.ENOTEMPTY
		}
		m.move(at.node(), at, slot{})
		return nil
	})
}

// SyncDir implements [vfs.FS].
func (m *FS) SyncDir(dir string) error {
	return m.intercept(Op{OpSyncDir, dir}, func(c call) error {
		if c.injected != nil {
			return c.injected
		}
		n, err := m.walkToDir(split(dir))
		if err == nil {
			m.syncMoves(n, c.began)
		}
		return err
	})
}

// syncMoves persists the moves that a sync of dir completes, and the earlier ones that they rest on.
func (m *FS) syncMoves(dir *node, through uint64) {
	needed := slotSet{}
	for i := len(m.moves) - 1; i >= 0; i-- {
		mv := &m.moves[i]
		if mv.at > through {
			continue
		}
		forced := needed.touches(*mv)
		mv.fromPending = mv.fromPending && mv.from.dir != dir && !forced
		mv.toPending = mv.toPending && mv.to.dir != dir && !forced
		if !mv.fromPending && !mv.toPending {
			needed.add(*mv)
		}
	}
	pending := m.moves[:0]
	for _, mv := range m.moves {
		if mv.fromPending || mv.toPending {
			pending = append(pending, mv)
		} else {
			mv.persist()
		}
	}
	clear(m.moves[len(pending):])
	m.moves = pending
}
