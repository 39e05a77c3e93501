package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Shrink implements [Shrinker].
func (OS) Shrink(name string, goOn func() bool) error {
	var stat unix.Stat_t
	err := unix.Lstat(name, &stat)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Nlink > 1 || stat.Size <= ShrinkStepBytes || os.Getpagesize() > BlockSize {
		return err
	}
	f, err := openFile(name, os.O_WRONLY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := (osFile{f}).control(checkSoleOpener); err != nil {
		return err
	}
	for size := (stat.Size - 1) / ShrinkStepBytes * ShrinkStepBytes; size > 0; size -= ShrinkStepBytes {
		if err := f.Truncate(size); err != nil || !goOn() {
			return err
		}
	}
	return nil
}

// checkSoleOpener takes a write lease and gives it back. Linux grants one only if nothing else has the file open.
func checkSoleOpener(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
	if errors.Is(err, unix.EAGAIN) {
		return ErrInUse
	}
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	}
	return err
}
