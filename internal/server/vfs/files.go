package vfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"unsafe"
)

// ErrLocked means that someone else holds the lock that [FS.Lock] asked for.
var ErrLocked = errors.New("locked by another process")

// IsFull reports whether a call failed for want of space or quota, and so may be tried again later.
// A failed sync never counts, whatever its cause: the system may have dropped the data.
func IsFull(err error) bool {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Op == "sync" {
		return false
	}
	return slices.ContainsFunc(fullErrors, func(full error) bool { return errors.Is(err, full) })
}

// syncError marks err as a failed sync, which [IsFull] must tell from a failed write.
func syncError(name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: "sync", Path: name, Err: err}
}

// AlignedBuffer returns size zero bytes at an address that suits [Direct].
func AlignedBuffer(size int) []byte {
	buf := make([]byte, size+BlockSize)
	skip := int(-uintptr(unsafe.Pointer(&buf[0])) % BlockSize)
	return buf[skip : skip+size : skip+size]
}

// MkdirAll makes dir and its missing parents, durably.
func MkdirAll(disk FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	info, err := disk.Stat(dir)
	switch {
	case err == nil && !info.IsDir:
		return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOTDIR}
	case err == nil:
		// Whoever made it may have died before the sync. If the parent is closed to us, that was not one of us.
		if err := disk.SyncDir(parent); !errors.Is(err, fs.ErrPermission) {
			return err
		}
		return nil
	case !errors.Is(err, fs.ErrNotExist) || parent == dir:
		return err
	}
	if err := MkdirAll(disk, parent); err != nil {
		return err
	}
	if err := disk.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return disk.SyncDir(parent)
}

// RemoveAll removes name and all that it holds, and follows no symbolic link. A missing name is no error.
// A crash may bring any part back until the parent folder is synced.
func RemoveAll(disk FS, name string) error {
	err := disk.Remove(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !errors.Is(err, fs.ErrExist) { // Which is how a folder says that it is not empty.
		return err
	}
	children, err := disk.List(name)
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := RemoveAll(disk, filepath.Join(name, child)); err != nil {
			return err
		}
	}
	return disk.Remove(name)
}

// ReadFile returns the whole of the named file.
func ReadFile(disk FS, name string) (data []byte, err error) {
	f, err := disk.OpenFile(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data = make([]byte, size)
	if n, err := f.ReadAt(data, 0); n < len(data) {
		return nil, fmt.Errorf("read all of %q: %w", name, err)
	}
	return data, nil
}

// ReplaceFile durably gives the named file new contents. A crash leaves the old ones or the new, and perhaps
// name+".tmp", which the next call overwrites. If [IsFull] holds for the error, the file is as it was.
func ReplaceFile(disk FS, name string, data []byte) error {
	return ReplaceFileWith(disk, name, bytes.NewReader(data))
}

// ReplaceFileWith is [ReplaceFile] for contents that need not fit in memory.
func ReplaceFileWith(disk FS, name string, contents io.Reader) error {
	temp := name + ".tmp"
	err := writeSynced(disk, temp, contents)
	if err == nil {
		err = disk.Rename(temp, name)
	}
	if err != nil {
		_ = disk.Remove(temp) // Only to give the space back.
		return err
	}
	return disk.SyncDir(filepath.Dir(name))
}

func writeSynced(disk FS, name string, contents io.Reader) error {
	f, err := disk.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = io.Copy(io.NewOffsetWriter(f, 0), contents); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}
