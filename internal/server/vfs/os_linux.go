package vfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

func (f osFile) Sync() error { return syncError(f.Name(), f.control(unix.Fdatasync)) }

func (f osFile) WriteOut(pos, size int64) error {
	return syncError(f.Name(), f.control(func(fd int) error {
		return writeOut(func(flags int) error { return unix.SyncFileRange(fd, pos, size, flags) })
	}))
}

// writeOut succeeds where a sandbox refuses the call. The error cannot tell that from a lost write, since either may
// have any number. But with no flags the call does nothing, so then only a refusal makes it fail.
func writeOut(syncFileRange func(flags int) error) error {
	err := syncFileRange(unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	if err == nil || errors.Is(err, unix.ENOSYS) || syncFileRange(0) != nil {
		return nil
	}
	return err
}

// bypassCache sets O_DIRECT on the open file, since an open that is refused the flag may still create the file.
func (f osFile) bypassCache() {
	_ = f.control(func(fd int) error {
		var stat unix.Statx_t
		err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat)
		if err == nil && max(stat.Dio_offset_align, stat.Dio_mem_align) > BlockSize {
			return nil // The flag would be accepted, and then every write refused.
		}
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if err == nil {
			_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags|unix.O_DIRECT)
		}
		return err
	})
}

func blockBytes(stat *unix.Statfs_t) int64 { return int64(stat.Frsize) } //nolint:unconvert // It is 32 bits wide on some processors.
