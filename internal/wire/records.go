package wire

import "io"

// Records is a run of whole record batches that has been located in a log but not yet read.
// It keeps its file open and its bytes reachable until Release.
type Records interface {
	// Len is the size of the run in bytes.
	Len() int
	// AppendTo copies the run to the end of dst.
	AppendTo(dst []byte) ([]byte, error)
	// File returns the file that holds the whole run, and the run's position in it.
	// The file is nil while part of the run is only in memory.
	File() (file io.ReaderAt, pos int64)
	// Release must be called exactly once.
	Release()
}
