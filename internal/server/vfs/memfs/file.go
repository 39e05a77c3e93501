package memfs

import (
	"io"
	"os"
	"syscall"
	"time"
	"unsafe"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// file is an open file. The mutex of its FS guards it.
type file struct {
	fs     *FS
	node   *node
	name   string
	flag   int
	locks  bool
	closed bool
}

func (m *FS) change(n *node, ch change) {
	ch.at = m.tick()
	m.used -= n.cached.usedBytes
	n.cached.apply(ch)
	m.used += n.cached.usedBytes
	n.changes = append(n.changes, ch)
	n.modTime = time.Now()
}

func (f *file) do(kind Kind, body func() error) error {
	return f.fs.do(Op{kind, f.name}, func() error {
		if f.closed {
			return os.ErrClosed
		}
		return body()
	})
}

// check refuses a transfer that is out of place, or that a file opened as forbidden may not make.
func (f *file) check(p []byte, pos int64, forbidden int) error {
	address := uintptr(unsafe.Pointer(unsafe.SliceData(p)))
	aligned := len(p) == 0 || (address|uintptr(pos)|uintptr(len(p)))%vfs.BlockSize == 0
	switch {
	case f.flag&(os.O_RDONLY|os.O_WRONLY|os.O_RDWR) == forbidden:
		return syscall.EBADF
	case pos < 0, f.flag&vfs.Direct != 0 && !aligned:
		return syscall.EINVAL
	}
	return nil
}

func (f *file) ReadAt(p []byte, pos int64) (n int, err error) {
	err = f.do(OpRead, func() error {
		err := f.check(p, pos, os.O_WRONLY)
		if err == nil {
			n = f.node.cached.read(p, pos)
		}
		return err
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, pos int64) (n int, err error) {
	err = f.do(OpWrite, func() error {
		if err := f.check(p, pos, os.O_RDONLY); err != nil {
			return err
		}
		var ch change
		if ch, n = f.node.cached.planWrite(p, pos, f.fs.freeBytes()); n > 0 {
			f.fs.change(f.node, ch)
		}
		if n < len(p) {
			return syscall.ENOSPC
		}
		return nil
	})
	return n, err
}

func (f *file) Size() (size int64, err error) {
	err = f.do(OpStat, func() error {
		size = f.node.cached.size
		return nil
	})
	return size, err
}

func (f *file) Truncate(size int64) error {
	return f.do(OpTruncate, func() error {
		err := f.check(nil, size, os.O_RDONLY)
		if err == nil {
			f.fs.change(f.node, change{truncates: true, size: size})
		}
		return err
	})
}

func (f *file) Sync() error { return f.flush(OpSync) }

func (f *file) WriteOut(pos, size int64) error {
	if pos < 0 || size < 0 {
		return syscall.EINVAL
	}
	return f.flush(OpWriteOut)
}

func (f *file) flush(kind Kind) error {
	return f.fs.intercept(Op{kind, f.name}, func(c call) error {
		switch {
		case f.closed:
			return os.ErrClosed
		case c.injected != nil:
			f.node.failSync()
		case kind == OpSync:
			f.node.sync(c.began)
		}
		return c.injected
	})
}

func (f *file) Close() error {
	return f.fs.intercept(Op{OpClose, f.name}, func(c call) error {
		if f.closed {
			return os.ErrClosed
		}
		f.closed = true
		f.node.locked = f.node.locked && !f.locks
		f.fs.release(f.node)
		return c.injected
	})
}
