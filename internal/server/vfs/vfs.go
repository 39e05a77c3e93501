// Package vfs is the seam between the broker and its disk. [OS] is the real disk; package memfs is one
// that lives in memory, can fail any call and can lose power.
//
// Errors are those of package os: test them with errors.Is against fs.ErrNotExist and fs.ErrExist,
// and with [IsFull].
package vfs

import (
	"io"
	"time"
)

// FS is a file system. Files and folders that it creates are private to their owner.
type FS interface {
	// OpenFile takes the os.O_* flags, except os.O_APPEND, and [Direct].
	OpenFile(name string, flag int) (File, error)
	// List returns the names in dir, sorted.
	List(dir string) ([]string, error)
	Stat(name string) (Info, error)
	// Mkdir makes one folder, whose parent must exist.
	Mkdir(dir string) error
	Rename(from, to string) error
	// Remove removes a file or an empty folder. An open file stays readable.
	Remove(name string) error
	// SyncDir makes the names in dir durable. Until it returns, a crash may undo a create, rename or remove.
	SyncDir(dir string) error
	// Space reports on the volume that holds dir.
	Space(dir string) (Space, error)
	// Lock takes an exclusive lock on the named file, creating it, or fails at once with [ErrLocked].
	Lock(name string) (io.Closer, error)
}

// File is an open file. It has no position, so many goroutines can share it.
// A file of the real disk also implements syscall.Conn, which sendfile needs.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Sync makes the contents and the size durable, as fdatasync does.
	Sync() error
	// WriteOut waits until the disk has been handed some bytes, where the system can do that. They are not durable, but
	// a later Sync has less to do. Its failure is that of a sync: the next one will not hear of it.
	WriteOut(pos, size int64) error
}

// Info describes a file or folder.
type Info struct {
	Size    int64
	IsDir   bool
	ModTime time.Time
}

// Space is the size of a volume, and how much of it this process may still fill.
type Space struct {
	TotalBytes, FreeBytes int64
}

// Direct is an OpenFile flag that asks for writes that bypass the page cache, where the system can do that.
// The position, length and memory address of each read and write must then be multiples of [BlockSize].
const Direct = 1 << 30

// BlockSize is the alignment that [Direct] needs.
const BlockSize = 4096
