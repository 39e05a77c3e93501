package storage

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/klamm-io/klamm/internal/record"
)

// AppendCopy appends whole batches as another log has stored them, with their offsets, epochs and gaps. If one is bad,
// it appends none. The first batch of an empty log may begin before its start. It does not wait for a sync.
// The offsets are the log's afterwards, even with an error: a full disk can refuse the later batches alone.
func (l *Log) AppendCopy(batches []byte) (Offsets, error) {
	err := checkCopy(batches)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err = cmp.Or(l.writable(), err); err == nil && len(batches) > 0 {
		if err = l.checkFollows(batches); err == nil {
			l.begun = noEpoch
			err = l.extend(batches)
		}
	}
	return l.offsets(), err
}

func checkCopy(batches []byte) error {
	for end, epoch := int64(0), int32(noEpoch); len(batches) > 0; {
		b, rest, err := record.Split(batches)
		if err == nil {
			err = b.CheckCRC()
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrBadBatch, err)
		}
		if err := checkOrder(b, end, epoch); err != nil {
			return err
		}
		batches, end, epoch = rest, b.LastOffset()+1, b.LeaderEpoch()
	}
	return nil
}

// checkOrder checks that a batch can follow one that has the given end and leader epoch.
func checkOrder(b record.Batch, end int64, epoch int32) error {
	const maxBaseOffset = math.MaxInt64 / 2 // Leaves room for all that can follow.
	if base := b.BaseOffset(); base < end || base > maxBaseOffset || b.LastOffsetDelta() < 0 || b.LeaderEpoch() < epoch {
		return fmt.Errorf("%w: offsets %d to %d of epoch %d cannot follow offset %d of epoch %d",
			ErrBadBatch, base, b.LastOffset(), b.LeaderEpoch(), end-1, epoch)
	}
	return nil
}

// checkFollows checks that a batch can be the log's next.
func (l *Log) checkFollows(b record.Batch) error {
	end := l.end
	if len(l.segments) <= 1 && len(l.garbage) == 0 && sizeOf(l.segments) == 0 && straddles(b, end) {
		end = b.BaseOffset()
	}
	return checkOrder(b, end, l.epochs.last())
}

// straddles reports whether a batch holds an offset and begins before it.
func straddles(b record.Batch, offset int64) bool {
	return b.BaseOffset() >= 0 && b.BaseOffset() < offset && offset <= b.LastOffset()
}

// ReadInto appends whole batches to dst for another log to copy, synced or not: the first that reaches offset, and
// those after it in its segment that fit in maxBytes. It returns the offset to read next. At the end of the log it
// appends nothing. What comes from a file is checked, and damage takes the log offline.
func (l *Log) ReadInto(dst []byte, offset int64, maxBytes int) (out []byte, next int64, err error) {
	for next = offset; ; {
		before := next
		if out, next, err = l.readRun(dst, next, int64(maxBytes)); err != nil {
			return dst, offset, err
		}
		if len(out) > len(dst) || next == before { // Otherwise compaction has emptied the rest of that segment.
			return out, next, nil
		}
	}
}

func (l *Log) readRun(dst []byte, offset, maxBytes int64) (out []byte, next int64, err error) {
	l.mu.Lock()
	if err := l.readable(offset); err != nil || offset == l.end {
		l.mu.Unlock()
		return dst, offset, err
	}
	r := copyReader{view: l.view(l.segmentFor(offset)), epochs: l.epochs}
	pos := l.hints.position(&r.view, offset)
	if r.segment == l.active() && len(l.tail) > 0 && (pos >= l.tailPos() || record.Batch(l.tail).BaseOffset() <= offset) {
		defer l.mu.Unlock()
		out, next = l.readTail(dst, max(pos, l.tailPos()), offset, maxBytes)
		return out, next, nil
	}
	err = r.pin()
	l.mu.Unlock()
	if err != nil {
		return dst, offset, r.failed(0, err)
	}
	defer r.Release()
	return r.read(dst, pos, offset, maxBytes)
}

// readTail is ReadInto for an offset that the tail has, at pos or later.
func (l *Log) readTail(dst []byte, pos, offset, maxBytes int64) (out []byte, next int64) {
	rest := l.tail[pos-l.tailPos():]
	for record.Batch(rest).LastOffset() < offset {
		rest = rest[record.Batch(rest).Size():]
	}
	size, next := len(rest), l.end
	if int64(size) > maxBytes {
		for size = 0; size < len(rest); {
			b := record.Batch(rest[size:])
			if size > 0 && int64(size+b.Size()) > maxBytes {
				break
			}
			size, next = size+b.Size(), b.LastOffset()+1
		}
	}
	l.hints.add(l.active(), next, l.active().size-int64(len(rest)-size))
	return append(dst, rest[:size]...), next
}

// copyReader is ReadInto for an offset that only the file has.
type copyReader struct {
	view
	epochs epochs
}

// read starts at pos, or seeks if that is -1.
func (r *copyReader) read(dst []byte, pos, offset, maxBytes int64) (out []byte, next int64, err error) {
	if next = offset; pos < 0 {
		v := r.view // Only a search makes the view escape to the heap.
		if pos, err = v.seek(offset); err != nil {
			return dst, offset, err
		}
		next = r.base // The offset may be inside the batch, whose place the search has checked.
	}
	if pos == r.size {
		return dst, r.end, nil
	}
	out, err = r.load(dst, pos, maxBytes)
	size := 0
	if err == nil {
		size, next, err = r.check(out[len(dst):], pos, next, maxBytes)
	}
	if pos += int64(size); err != nil {
		return dst, offset, r.failed(pos, err)
	}
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	r.log.hints.add(r.segment, next, pos)
	return out[:len(dst)+size], next, nil
}

// load appends maxBytes from pos on, or the first batch if that is more, and room for one more header.
func (r *copyReader) load(dst []byte, pos, maxBytes int64) ([]byte, error) {
	for want := max(0, min(maxBytes, r.size)); ; {
		size := int(min(want+record.HeaderSize, r.size-pos))
		dst = slices.Grow(dst, size)
		first := record.Batch(dst[len(dst):][:size])
		if _, err := r.ReadAt(first, pos); err != nil {
			return nil, err
		}
		if err := first.CheckHeader(); err != nil {
			return nil, err
		}
		switch need := int64(first.Size()); {
		case need <= want:
			return dst[:len(dst)+size], nil
		case need > r.size-pos:
			return nil, record.ErrShort
		default:
			want = need
		}
	}
}

// check returns the size and the end of the batches in data that are to be sent. No CRC covers an offset or an
// epoch, so it compares them with the header that follows and with the log's epochs.
func (r *copyReader) check(data []byte, pos, next, maxBytes int64) (size int, end int64, err error) {
	for size < len(data) {
		b, at := record.Batch(data[size:]), pos+int64(size)
		if err := b.CheckHeader(); err != nil {
			return size, 0, err
		}
		if err := r.checkPlace(b, at, next, r.end); err != nil {
			return size, 0, err
		}
		if size > 0 && int64(size+b.Size()) > maxBytes {
			break
		}
		if b.Size() > len(b) {
			return size, 0, record.ErrShort
		}
		if err := b[:b.Size()].CheckCRC(); err != nil {
			return size, 0, err
		}
		if b.LeaderEpoch() != r.epochs.at(b.LastOffset()) {
			return size, 0, errWrongEpoch
		}
		size, next = size+b.Size(), b.LastOffset()+1
	}
	return size, next, nil
}
