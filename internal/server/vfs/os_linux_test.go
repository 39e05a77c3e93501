package vfs

import (
	"cmp"
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestWriteOutTellsALostWriteFromARefusedCall(t *testing.T) {
	for name, c := range map[string]struct{ refusal, lost, want error }{
		"a healthy disk":                 {},
		"a bad disk":                     {lost: unix.EIO, want: unix.EIO},
		"a server that denies the write": {lost: unix.EPERM, want: unix.EPERM},
		"a kernel without the call":      {refusal: unix.ENOSYS},
		"a sandbox":                      {refusal: unix.EPERM},
		"a sandbox with its own error":   {refusal: unix.EACCES},
	} {
		got := writeOut(func(flags int) (err error) {
			if flags != 0 {
				err, c.lost = c.lost, nil // The kernel tells of it once.
			}
			return cmp.Or(c.refusal, err)
		})
		if !errors.Is(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
