package vfs

import "errors"

// ShrinkStepBytes is how much of a file one step of [Shrinker.Shrink] frees. A cut in the middle of a folio of the page
// cache would zero bytes that sendfile has left in a socket. With pages of 4 KiB, no folio spans a multiple of this.
const ShrinkStepBytes = 4 << 20

// ErrInUse means that someone else has the file open.
var ErrInUse = errors.New("the file is in use")

// Shrinker is a disk that can free a file bit by bit. Freeing a large one at once holds up every sync, for a tenth of a
// second or more where the file system discards the blocks.
type Shrinker interface {
	// Shrink cuts a file that is about to be removed, for as long as goOn, which follows each step, allows it. It leaves
	// alone what anyone could miss: a symbolic link's target, a file with another name, and one that is [ErrInUse].
	Shrink(name string, goOn func() bool) error
}
