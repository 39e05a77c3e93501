package storage

import (
	"bufio"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// rewrite replaces adjoining segments with one that holds what stays of their batches.
func (c *compaction) rewrite(group []*segment) error {
	l, s := c.log, c.log.store
	l.mu.Lock()
	first := slices.Index(l.segments, group[0])
	if first < 0 || first+len(group) >= len(l.segments) {
		l.mu.Unlock()
		return errRetired
	}
	end := l.endOf(first + len(group) - 1)
	l.mu.Unlock()

	cleaned := l.newSegment(newSummary(group[0].base, group[0].firstOpen))
	cleaned.file, cleaned.staged = s.files.file(l.cleanedPath(cleaned.summary)), true
	err := c.whileCurrent(func() error { return cleaned.file.use(os.O_CREATE, func(vfs.File) error { return nil }) })
	if err == nil {
		err = cleaned.file.use(0, func(file vfs.File) error { return c.copy(file, cleaned, end) })
	}
	if err == nil {
		err = c.carryAborts(cleaned, end)
	}
	if err == nil {
		err = c.whileCurrent(func() error {
			if err := cleaned.index.store(); err != nil {
				return err
			}
			return s.syncDir(l.path(""))
		})
	}
	if err == nil {
		err = c.replace(group, cleaned)
	}
	if err != nil {
		return errors.Join(err, s.discard(cleaned))
	}
	return nil
}

// whileCurrent runs a change to the log's folder, unless the pass is out of date, and keeps the folder in place.
func (c *compaction) whileCurrent(change func() error) error {
	l := c.log
	l.takeTurn()
	defer l.endTurn()
	l.mu.Lock()
	err := c.current()
	l.mu.Unlock()
	if err != nil {
		return err
	}
	return l.store.writeFailed(change())
}

// copy writes what stays of the batches from the cleaned segment's base up to end, and syncs it.
func (c *compaction) copy(file vfs.File, cleaned *segment, end int64) error {
	s := c.log.store
	out := bufio.NewWriterSize(io.NewOffsetWriter(file, 0), readWindow)
	var scratch []byte
	for b, err := range c.log.Batches(cleaned.base, end) {
		if err == nil {
			b, err = c.filter(&scratch, b)
		}
		if err != nil {
			return err
		}
		if s.stopping() {
			return ErrClosed
		}
		if len(b) > out.Available() { // About to write.
			if err := s.checkRoomToCompact(); err != nil {
				return err
			}
		}
		if b != nil {
			cleaned.add(b, c.indexInterval)
			if _, err := out.Write(b); err != nil {
				return s.writeFailed(err)
			}
		}
	}
	if err := out.Flush(); err != nil {
		return s.writeFailed(err)
	}
	return s.syncFile(file)
}

// carryAborts gives the cleaned segment the aborts whose markers lie past the end of the pass. The others have no
// records left.
func (c *compaction) carryAborts(cleaned *segment, end int64) error {
	if end <= c.end {
		return nil
	}
	aborts, err := c.log.abortsEnding(c.end, end)
	for _, a := range aborts {
		cleaned.aborts.add(a)
	}
	return err
}

// replace swaps the cleaned segment in for the group, unless meanwhile retention has changed that, compaction has been
// turned off, or a new replica has come that needs its tombstones or markers.
func (c *compaction) replace(group []*segment, cleaned *segment) error {
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := c.current(); err != nil {
		return err
	}
	first := slices.Index(l.segments, group[0])
	after := first + len(group)
	intact := first >= 0 && after < len(l.segments) && slices.Equal(l.segments[first:after], group)
	if !intact || !l.config.Compact || c.droppedBelow > l.replicated.Load() {
		return errRetired
	}
	cleaned.written, cleaned.synced, cleaned.named = cleaned.size, cleaned.size, true
	cleaned.index.markStored(cleaned.index.count, 0)
	cleaned.newestMs = -1
	for _, seg := range group {
		cleaned.newestMs = max(cleaned.newestMs, seg.newestMs)
	}
	l.garbage = append(l.garbage, group...)
	l.segments = slices.Replace(l.segments, first, after, cleaned)
	l.layout++
	l.touch()
	return nil
}
