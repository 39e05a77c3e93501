// Package memfs is a disk in memory that can fail any call, fill up and lose power.
//
// It promises as little as a real file system may. After [FS.Crash]:
//   - A write is there for sure only if a Sync of its file began after it and succeeded. Of the others, each
//     512-byte sector holds any one of the versions that it had, and a sector never written reads as zeros.
//   - A file has any size that it passed through since its last Sync, whichever of its sectors survived.
//   - A write that was pending when a Sync or WriteOut failed stays unsure for ever, though reads see it,
//     until it is written again and synced.
//   - A create, rename or remove is there for sure only if a SyncDir of its folder, or of both its folders,
//     began after it and succeeded. The others survive in any subset that keeps the order of each single name.
//     A rename is atomic. Syncing a file does nothing for its name, nor syncing a folder for the folder's own.
//
// There is one root, which both "/" and "." name. No call waits, unless the hook does.
package memfs

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// ErrCrashed is what every call returns after [FS.Crash] or [FS.Kill].
var ErrCrashed = errors.New("the disk's user has crashed")

const defaultCapacity = 1 << 40

// Kind says which method of [vfs.FS] or [vfs.File] was called.
type Kind string

// The kinds of call. A Lock's Close is an OpClose, and a File's Size an OpStat.
const (
	OpOpen     Kind = "open"
	OpList     Kind = "list"
	OpStat     Kind = "stat"
	OpMkdir    Kind = "mkdir"
	OpRename   Kind = "rename"
	OpRemove   Kind = "remove"
	OpSyncDir  Kind = "syncdir"
	OpSpace    Kind = "space"
	OpLock     Kind = "lock"
	OpRead     Kind = "read"
	OpWrite    Kind = "write"
	OpTruncate Kind = "truncate"
	OpSync     Kind = "sync"
	OpWriteOut Kind = "writeout"
	OpClose    Kind = "close"
)

// Op is a call that is about to run.
type Op struct {
	Kind Kind
	// Path is as the caller gave it: the old name for a rename, and the name at opening for a call on a file.
	Path string
}

func (op Op) wrap(err error) error {
	if err == nil {
		return nil
	}
	if op.Kind == OpSyncDir {
		op.Kind = OpSync // As package os reports it.
	}
	return &fs.PathError{Op: string(op.Kind), Path: op.Path, Err: err}
}

// FS is a [vfs.FS] in memory. It is safe for concurrent use.
type FS struct {
	mu       sync.Mutex
	root     *node
	moves    []move // Changes of name that are not yet durable, oldest first.
	clock    uint64 // Counts changes, so that a sync can tell which of them came before it.
	capacity int64
	used     int64
	hook     func(Op) error
	crashed  bool
}

var _ vfs.FS = (*FS)(nil)

// New returns an empty disk of 1 TiB.
func New() *FS { return &FS{root: newDir(), capacity: defaultCapacity} }

// SetHook has hook called before every call, with no lock held. It may block, or call any method.
// If it returns an error, the call fails with that and has no effect, except that a Close still closes and
// a Sync or WriteOut leaves the pending writes unsure. A nil hook removes the last one.
func (m *FS) SetHook(hook func(Op) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hook = hook
}

// SetCapacity sets the size of the volume, which may be less than it holds. Each written sector takes
// space, and a hole none. On a full disk, a write stops short at the first new sector and nothing can be
// created: both fail with ENOSPC. A removed file gives its space back once it is closed.
func (m *FS) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = bytes
}

// FlipBit inverts the lowest bit of the byte at pos, in the cache and on the disk alike.
// It panics if there is no such byte.
func (m *FS) FlipBit(path string, pos int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.lookup(path)
	if err != nil || pos < 0 || pos >= n.cached.size {
		panic(fmt.Sprintf("memfs: %q has no byte %d", path, pos))
	}
	m.used -= n.cached.usedBytes
	n.flipBit(pos)
	m.used += n.cached.usedBytes
}

// call is a call that the hook has seen.
type call struct {
	began    uint64 // The clock before the hook ran.
	injected error
}

// intercept runs the hook and then body, under the lock, even if the hook returned an error.
func (m *FS) intercept(op Op, body func(call) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := call{began: m.clock}
	if hook := m.hook; hook != nil && !m.crashed {
		c.injected = m.unlocked(func() error { return hook(op) })
	}
	if m.crashed {
		return op.wrap(ErrCrashed)
	}
	return op.wrap(body(c))
}

func (m *FS) unlocked(f func() error) error {
	m.mu.Unlock()
	defer m.mu.Lock()
	return f()
}

// do runs the hook and then, unless that failed, body under the lock.
func (m *FS) do(op Op, body func() error) error {
	return m.intercept(op, func(c call) error {
		if c.injected != nil {
			return c.injected
		}
		return body()
	})
}

func (m *FS) tick() uint64 {
	m.clock++
	return m.clock
}

func (m *FS) freeBytes() int64 { return max(m.capacity-m.used, 0) }
