package storage

import (
	"slices"
	"time"
)

func (s *Store) runCompaction() {
	due := time.NewTicker(s.config.CleanerBackoff)
	defer due.Stop()
	for s.await(nil, due.C) {
		s.compact()
	}
}

// compact compacts each log that is due. The old files go at a checkpoint.
func (s *Store) compact() {
	for _, l := range s.Logs() {
		var keys *keyMap // The passes over one log share its memory.
		for again := true; again && !s.stopping(); {
			c := l.planCompaction(time.Now().UnixMilli())
			if c == nil {
				break
			}
			if keys != nil {
				c.latest = keys.emptied()
			}
			planned := c.end
			err := c.run()
			keys = c.latest
			s.warn("cannot compact", err, "topic", l.id.Topic, "partition", l.id.Partition)
			again = err == nil && c.end < planned // The keys did not all fit.
		}
	}
}

// compaction is one pass over a log. It reads the keys of the dirty part, from dirty up to end, and then rewrites
// the segments up to end without the records that those keys supersede.
type compaction struct {
	log               *Log
	generation        uint64
	nowMs             int64
	start, dirty, end int64
	segments          []*segment
	segmentBytes      int64
	indexInterval     int64
	// needed is what stays of each known producer, so that a copy of the log comes to the same state.
	needed map[int64]needed
	// The last batch of each epoch stays too. Otherwise a copy of the log would place the epoch's end too early, and as
	// leader would have consumers read again, and followers drop tombstones that it no longer has.
	epochs epochs

	latest *keyMap
	// stays says which records of the batch at hand do.
	stays []bool

	// aborted serves the reading of keys, and then the rewriting.
	aborted abortCursor
	// met has the transactions whose records the rewriting has met since their producers' last markers, and says
	// whether any of those stays.
	met map[int64]bool

	// A tombstone that is first met in this pass may go at newHorizonMs, and so may a marker whose last records go in it.
	// Of all that stay, the first may go at nextHorizonMs.
	newHorizonMs, nextHorizonMs int64
	// Of those whose time has come, all that went are below droppedBelow, and held is the first that stays.
	droppedBelow, held int64
}

// planCompaction returns nil unless the log is due: dirty enough, dirty for too long, or with tombstones or
// markers that may go.
func (l *Log) planCompaction(nowMs int64) *compaction {
	l.mu.Lock()
	defer l.mu.Unlock()
	cfg := &l.config
	if !cfg.Compact || len(l.segments) == 0 || l.writable() != nil {
		return nil
	}
	if seg := l.active(); seg.size > 0 && nowMs-seg.firstMs > cfg.MaxCompactionLagMs && l.roll() != nil {
		return nil
	}
	dirty, stable := max(l.cleanedBelow, l.start), l.stable()
	var cleanCount, count int
	var cleanBytes, dirtyBytes int64
	overdue := false
	for i, seg := range l.segments[:len(l.segments)-1] {
		if end := l.endOf(i); end <= dirty {
			cleanCount, cleanBytes = cleanCount+1, cleanBytes+seg.size
		} else if end <= stable && (cfg.MinCompactionLagMs == 0 || nowMs-seg.newestMs >= cfg.MinCompactionLagMs) {
			dirtyBytes += seg.size
			overdue = overdue || nowMs-seg.firstMs > cfg.MaxCompactionLagMs
		} else {
			break
		}
		count++
	}
	dirtyEnough := dirtyBytes > 0 && float64(dirtyBytes) >= cfg.MinCleanableDirtyRatio*float64(cleanBytes+dirtyBytes)
	due := overdue || dirtyEnough
	if !due {
		// Tombstones alone do not bring in the dirty part, or each such pass would call for the next.
		count, due = cleanCount, l.deleteHorizonMs != 0 && nowMs >= l.deleteHorizonMs && l.replicated.Load() > l.heldTombstone
	}
	if count == 0 || !due {
		return nil
	}
	return &compaction{
		log: l, generation: l.generation, held: -1, nowMs: nowMs, start: l.start, dirty: dirty, end: l.endOf(count - 1), segments: slices.Clone(l.segments[:count]),
		segmentBytes: cfg.SegmentBytes, indexInterval: cfg.IndexIntervalBytes, epochs: l.epochs,
		needed: l.producers.needed(min(l.committed.Load(), l.synced)), aborted: abortCursor{log: l}, met: map[int64]bool{},
		latest: newKeyMap(l.store.config.CleanerBufferBytes), newHorizonMs: nowMs + min(cfg.DeleteRetentionMs, 1<<62),
	}
}

func (c *compaction) run() error {
	l := c.log
	// A record may go only when the one that supersedes it is durable, which with write.caching it need not be.
	l.takeTurn()
	err := l.syncFiles()
	l.endTurn()
	if err != nil {
		return err
	}
	if err := c.mapKeys(); err != nil {
		return err
	}
	// In order, so that a tombstone never goes before the values that it deletes.
	for rest := c.segments; len(rest) > 0 && rest[0].base < c.end; {
		group := c.nextGroup(rest)
		if err := c.rewrite(group); err != nil {
			return err
		}
		l.store.requestCheckpoint() // It removes the group's files, so that a pass does not need the log's size again.
		rest = rest[len(group):]
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := c.current(); err != nil {
		return err
	}
	l.cleanedBelow, l.deleteHorizonMs, l.heldTombstone = max(l.cleanedBelow, c.end), c.nextHorizonMs, max(c.held, 0)
	l.touch()
	return nil
}

// current returns nil if the log is still the one that the pass was planned for. It is called with the mutex held.
func (c *compaction) current() error {
	l := c.log
	if l.generation != c.generation || l.pause != notPaused {
		return errRetired
	}
	return l.usable()
}

// mapKeys fills the map from the dirty part. If that does not fit, it brings the end of the pass forward.
func (c *compaction) mapKeys() error {
	s := c.log.store
	for b, err := range c.log.Batches(c.dirty, c.end) {
		if err != nil {
			return err
		}
		if s.stopping() {
			return ErrClosed
		}
		aborted, err := c.aborted.has(b)
		if err != nil {
			return err
		}
		if aborted || b.IsControl() {
			continue
		}
		for r, err := range c.latest.records(s.coder, b) {
			if err != nil {
				return err
			}
			if r.hasKey && r.offset >= c.dirty && !c.latest.put(r.hash, r.offset) {
				c.end = r.offset
				return nil
			}
		}
	}
	return nil
}

// nextGroup returns the first segments that together still fit in one.
func (c *compaction) nextGroup(segments []*segment) []*segment {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	count, size := 1, segments[0].size
	for ; count < len(segments) && segments[count].base < c.end; count++ {
		if size += segments[count].size; size > c.segmentBytes || c.end-segments[0].base > maxOffsetSpan {
			break
		}
	}
	return segments[:count]
}
