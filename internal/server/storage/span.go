package storage

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"syscall"

	"github.com/klamm-io/klamm/internal/record"
)

// largeSpanBytes is Linux's default read-ahead.
const largeSpanBytes = 128 << 10

// span is a run of whole batches in one segment.
type span struct {
	view
	from, to  int64
	next      int64  // The offset at which a read that follows this one starts.
	inherited int64  // The segment's.
	layout    uint64 // The log's.
}

// shorten ends the span at the last batch that fits, or a large one at the last index entry. Reading the headers
// that follow would spoil the kernel's read-ahead, since they lie far ahead of what has been sent.
func (s *span) shorten(maxBytes int64, atLeastOne bool) error {
	bound, start := s.from+maxBytes, s.from
	if maxBytes > seekWindow {
		entry := s.floor(func(e indexEntry) bool { return e.pos <= bound })
		if entry.pos-s.from >= max(largeSpanBytes, maxBytes/2) {
			s.to, s.next = entry.pos, entry.offset
			s.leaveHint()
			return nil
		}
		start = max(start, entry.pos)
	}
	return s.endAt(start, func(b record.Batch, pos int64) bool {
		return pos+int64(b.Size()) > bound && (pos > s.from || !atLeastOne)
	})
}

// endAt ends the span before the first of its batches, from the position start on, that is too much.
func (s *span) endAt(start int64, tooMuch func(header record.Batch, pos int64) bool) (err error) {
	last, full := s.to, false
	s.to, err = s.walk(start, func(b record.Batch, pos int64) bool {
		if full = pos < last && tooMuch(b, pos); full {
			s.next = b.BaseOffset()
		}
		return full || pos >= last
	})
	if err == nil && full && s.to > s.from {
		s.leaveHint()
	}
	return err
}

// leaveHint saves the read that follows this one its search.
func (s *span) leaveHint() {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	s.log.hints.add(s.segment, s.next, s.to)
}

// Len implements [wire.Records].
func (s *span) Len() int { return int(s.to - s.from) }

// File implements [wire.Records].
func (s *span) File() (io.ReaderAt, int64) {
	if s.handle == nil || s.to > s.written {
		return nil, 0
	}
	return spanFile{s}, s.from
}

// spanFile is a span's file as a socket sends it. A failure to read takes the log offline, since otherwise every
// retry of the Fetch would only lose its connection at the same place.
type spanFile struct{ span *span }

func (f spanFile) ReadAt(p []byte, pos int64) (int, error) {
	n, err := f.span.handle.ReadAt(p, pos)
	if n < len(p) {
		err = f.span.failed(pos+int64(n), err)
	}
	return n, err
}

// SyscallConn is for sendfile.
func (f spanFile) SyscallConn() (syscall.RawConn, error) {
	if file, ok := f.span.handle.(syscall.Conn); ok {
		return file.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}

// AppendTo implements [wire.Records]. What passes through memory from the disk is checked on the way.
func (s *span) AppendTo(dst []byte) ([]byte, error) {
	dst = slices.Grow(dst, s.Len())
	data := dst[len(dst):][:s.Len()]
	if _, err := s.ReadAt(data, s.from); err != nil {
		return dst, s.failed(s.from, err)
	}
	for rest, next := data, s.base; len(rest) > 0 && s.handle != nil; {
		b, after, err := record.Split(rest)
		if err == nil {
			err = cmp.Or(b.CheckCRC(), s.checkPlace(b, s.to-int64(len(rest)), next, s.next))
		}
		if err != nil {
			return dst, s.failed(s.to-int64(len(rest)), err)
		}
		rest, next = after, b.LastOffset()+1
	}
	return dst[:len(dst)+len(data)], nil
}
