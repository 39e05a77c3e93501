package vfs

import (
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/gofrs/flock"
)

const (
	fileMode = 0o600
	dirMode  = 0o700
)

// OS is the real disk.
type OS struct{}

// OpenFile implements [FS]. Where the file system cannot do [Direct], the file uses the page cache.
func (OS) OpenFile(name string, flag int) (File, error) {
	if flag&os.O_APPEND != 0 {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrInvalid}
	}
	f, err := openFile(name, flag&^Direct)
	if err != nil {
		return nil, err
	}
	file := osFile{f}
	if flag&Direct != 0 {
		file.bypassCache()
	}
	return file, nil
}

// List implements [FS].
func (OS) List(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

// Stat implements [FS].
func (OS) Stat(name string) (Info, error) {
	info, err := os.Stat(name)
	if err != nil {
		return Info{}, err
	}
	return Info{Size: info.Size(), IsDir: info.IsDir(), ModTime: info.ModTime()}, nil
}

// Mkdir implements [FS].
func (OS) Mkdir(dir string) error { return os.Mkdir(dir, dirMode) }

// Remove implements [FS].
func (OS) Remove(name string) error { return os.Remove(name) }

// Lock implements [FS]. The system frees the lock when the process dies.
func (OS) Lock(name string) (io.Closer, error) {
	lock := flock.New(name, flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(fileMode)) // NFS locks only what is writable.
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = &fs.PathError{Op: "lock", Path: name, Err: ErrLocked}
	}
	if err != nil {
		return nil, err
	}
	return lock, nil
}

// osFile keeps the Sync of os.File where that is the strongest there is: F_FULLFSYNC on macOS and
// FlushFileBuffers on Windows.
type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
