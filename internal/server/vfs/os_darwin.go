package vfs

import "golang.org/x/sys/unix"

func (f osFile) bypassCache() {
	_ = f.control(func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_NOCACHE, 1)
		return err
	})
}

// WriteOut leaves it all to the sync: macOS has no call for a part of a file.
func (osFile) WriteOut(_, _ int64) error { return nil }

func blockBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bsize) }
