package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"
)

var fullErrors = []error{
	windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED, syscall.ENOSPC,
}

// openFile goes through os.Root, whose files, unlike those of os.OpenFile, can be removed and renamed while open.
func openFile(name string, flag int) (*os.File, error) {
	dir, err := os.OpenRoot(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	f, err := dir.OpenFile(filepath.Base(name), flag, fileMode)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		pathErr.Path = name
	}
	return f, err
}

// Rename implements [FS]. Within a folder it goes through os.Root, which can replace a file that is open.
func (OS) Rename(from, to string) error {
	if filepath.Dir(from) != filepath.Dir(to) {
		return os.Rename(from, to)
	}
	dir, err := os.OpenRoot(filepath.Dir(from))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Rename(filepath.Base(from), filepath.Base(to))
}

// SyncDir implements [FS].
func (OS) SyncDir(dir string) error {
	path, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return syncError(dir, err)
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	handle, err := windows.CreateFile(path, windows.GENERIC_WRITE, share, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return syncError(dir, err)
	}
	defer windows.CloseHandle(handle)
	err = windows.FlushFileBuffers(handle)
	if errors.Is(err, windows.ERROR_INVALID_FUNCTION) || errors.Is(err, errors.ErrUnsupported) {
		return nil // Network shares cannot flush a folder.
	}
	return syncError(dir, err)
}

// Space implements [FS].
func (OS) Space(dir string) (Space, error) {
	var free, total uint64
	path, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(path, &free, &total, nil)
	}
	if err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return Space{TotalBytes: int64(total), FreeBytes: int64(free)}, nil
}

// WriteOut leaves it all to the sync: Windows has no call for a part of a file that is not mapped.
func (osFile) WriteOut(_, _ int64) error { return nil }

// bypassCache leaves the cache on: Windows decides that only when a file is opened.
func (osFile) bypassCache() {}
