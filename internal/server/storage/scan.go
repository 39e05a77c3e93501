package storage

import (
	"errors"
	"io"
	"sync"

	"github.com/klamm-io/klamm/internal/record"
)

// How much a scanner reads at a time.
const (
	seekWindow = 8 << 10 // To walk from an index entry to a batch.
	readWindow = 256 << 10
)

var scanBuffers = sync.Pool{New: func() any { return new([readWindow]byte) }}

// scanner walks the batches of a segment. What it returns is valid until its next call.
type scanner struct {
	source   io.ReaderAt
	pos, end int64
	window   int64

	pooled *[readWindow]byte
	buffer []byte // The source's bytes from bufPos on.
	bufPos int64
	sparse bool // The last batch was larger than the window, so reading ahead is unlikely to reach another header.
}

func newScanner(source io.ReaderAt, pos, end, window int64) scanner {
	pooled := scanBuffers.Get().(*[readWindow]byte) //nolint:forcetypeassert // The pool holds nothing else.
	return scanner{source: source, pos: pos, end: end, window: window, pooled: pooled, buffer: pooled[:0]}
}

func (s *scanner) close() { scanBuffers.Put(s.pooled) }

func (s *scanner) more() bool { return s.pos < s.end }

func (s *scanner) skip(b record.Batch) {
	s.pos += int64(b.Size())
	s.sparse = int64(b.Size()) > s.window
}

// header returns the header of the batch at the scanner's position.
func (s *scanner) header() (record.Batch, error) {
	b, err := s.peek(record.HeaderSize)
	if err == nil {
		err = b.CheckHeader()
	}
	if err == nil && s.pos+int64(b.Size()) > s.end {
		err = record.ErrShort
	}
	return b, err
}

// batch returns the whole batch at the scanner's position, with its CRC checked.
func (s *scanner) batch() (record.Batch, error) {
	b, err := s.header()
	if err == nil {
		b, err = s.peek(int64(b.Size()))
	}
	if err == nil {
		err = b.CheckCRC()
	}
	return b, err
}

func (s *scanner) peek(size int64) (record.Batch, error) {
	if s.pos+size > s.end {
		return nil, record.ErrShort
	}
	if s.pos < s.bufPos || s.pos+size > s.bufPos+int64(len(s.buffer)) {
		length := min(max(size, s.window), s.end-s.pos)
		if s.sparse {
			length = size
		}
		if length > int64(cap(s.buffer)) {
			s.buffer = make([]byte, length)
		}
		n, err := s.source.ReadAt(s.buffer[:length], s.pos)
		s.buffer, s.bufPos = s.buffer[:n], s.pos
		if int64(n) < size {
			if errors.Is(err, io.EOF) {
				err = record.ErrShort
			}
			return nil, err
		}
	}
	return s.buffer[s.pos-s.bufPos:][:size], nil
}

// malformed tells bytes that are not a batch from a failure to read them.
func malformed(err error) bool {
	return errors.Is(err, record.ErrShort) || errors.Is(err, record.ErrCorrupt)
}
