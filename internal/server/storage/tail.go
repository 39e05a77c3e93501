package storage

import (
	"math/bits"
	"os"
	"sync"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// place puts batches' bytes after the active segment's: in the tail, to be journalled or gathered, or
// else straight in the file. If it fails, the log is as it was.
func (l *Log) place(b []byte) error {
	s, size := l.store, int64(len(b))
	inTail := l.appended-l.covered+size < s.limits.selfSyncBytes
	if l.caching() {
		inTail = s.worthGathering(size)
	}
	inTail = inTail && s.tailBytes.Load() < 2*s.limits.allTailBytes
	if !inTail || len(l.tail)+len(b) > cap(l.tail) && int64(len(l.tail))+size > s.tailShare() {
		if err := l.writeTail(); err != nil {
			return err
		}
	}
	if !inTail {
		l.dropTail(len(l.tail))
		return l.write(b)
	}
	if need := len(l.tail) + len(b); need > cap(l.tail) {
		l.resizeTail(need)
	}
	l.tail = append(l.tail, b...)
	return nil
}

// tailShare is how large each tail may grow, given how many there are.
func (s *Store) tailShare() int64 {
	share := min(s.limits.tailBytes, s.limits.allTailBytes/max(1, s.tails.Load()))
	return 1 << (bits.Len64(uint64(share)|1) - 1) // Buffers come in powers of two.
}

// tailPos is the position of the tail in the active segment.
func (l *Log) tailPos() int64 { return l.active().size - int64(len(l.tail)) }

// writeTail hands the file all that it lacks, and keeps in memory only what the journal has yet to take.
func (l *Log) writeTail() error {
	if len(l.tail) == 0 {
		return nil
	}
	if unwritten := l.tail[l.active().written-l.tailPos():]; len(unwritten) > 0 {
		if err := l.write(unwritten); err != nil {
			return err
		}
	}
	keep := min(l.appended-l.covered, int64(len(l.tail)))
	if l.caching() {
		keep = 0
	}
	l.dropTail(len(l.tail) - int(keep))
	return nil
}

func (l *Log) dropTail(bytes int) { l.tail = l.tail[:copy(l.tail, l.tail[bytes:])] }

// write appends to the active segment's file.
func (l *Log) write(data []byte) error {
	if err := l.makeFolder(); err != nil {
		return err
	}
	s, seg := l.store, l.active()
	return s.writeFailed(seg.file.use(os.O_CREATE, func(handle vfs.File) error {
		if _, err := handle.WriteAt(data, seg.written); err != nil {
			seg.named = false                                                   // So that the next sync covers the cut.
			if vfs.IsFull(err) && s.fail(handle.Truncate(seg.written)) != nil { // Leave no part of it behind.
				return s.err()
			}
			return err
		}
		seg.written += int64(len(data))
		return nil
	}))
}

// tailBuffers holds spare tails by the logarithm of their size.
var tailBuffers [32]sync.Pool

// resizeTail moves the tail to a buffer of at least the given size. Size 0 gives the buffer up.
func (l *Log) resizeTail(size int) {
	s, old := l.store, l.tail
	l.tail = nil
	if size > 0 {
		class := bits.Len(uint(max(size, 512) - 1))
		if spare, ok := tailBuffers[class].Get().(*[]byte); ok {
			l.tail = append((*spare)[:0], old...)
		} else {
			l.tail = append(make([]byte, 0, 1<<class), old...)
		}
		s.tails.Add(1)
	}
	if old != nil {
		tailBuffers[bits.Len(uint(cap(old)-1))].Put(&old)
		s.tails.Add(-1)
	}
	s.tailBytes.Add(int64(cap(l.tail) - cap(old)))
}
