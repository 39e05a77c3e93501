package storage

import "github.com/klamm-io/klamm/internal/record"

// needed is the part of a producer's batches that its state rests on: those that end after these offsets.
// The ones with sequences stay, even if only as headers, so that a retry can be told. Markers carry the two epochs.
type needed struct{ batchesAfter, markersAfter int64 }

// needed returns that part for each producer. If what is remembered may yet be truncated, the state rests on
// something earlier, wherever that is, and so all is needed.
func (all *producers) needed(committed int64) map[int64]needed {
	byID := make(map[int64]needed, len(*all))
	for id, p := range *all {
		var n needed
		switch {
		case p.restsOn() > committed:
		case p.count > 0:
			n.batchesAfter = p.batches[0].baseOffset
		default:
			n.batchesAfter = noOffset
		}
		if p.markerEnd <= committed {
			n.markersAfter = p.markerEnd - 1
		}
		byID[id] = n
	}
	return byID
}

// abortCursor tells the batches of aborted transactions, for a reader that mostly goes forwards.
type abortCursor struct {
	log         *Log
	from, limit int64 // The offsets that set is for.
	set         AbortSet
}

func (c *abortCursor) has(b record.Batch) (bool, error) {
	const windowOffsets = 1 << 16 // Bounds the aborts in memory.
	if !inTransaction(b) {
		return false, nil
	}
	if offset := b.BaseOffset(); offset < c.from || offset >= c.limit {
		aborts, err := c.log.aborts(offset, offset+windowOffsets)
		if err != nil {
			return false, err
		}
		c.from, c.limit, c.set = offset, offset+windowOffsets, NewAbortSet(aborts)
	}
	return c.set.Has(b), nil
}

// filter returns what stays of a batch, in scratch or as it is, or nil if nothing does.
func (c *compaction) filter(scratch *[]byte, b record.Batch) (record.Batch, error) {
	if b.BaseOffset() >= c.end {
		return b, nil
	}
	if b.IsControl() {
		return c.filterMarker(scratch, b)
	}
	aborted, err := c.aborted.has(b)
	if err != nil {
		return nil, err
	}
	kept, tombstones, err := c.judge(b, aborted)
	if err != nil {
		return nil, err
	}
	if id := b.ProducerID(); inTransaction(b) && b.Count() > 0 {
		c.met[id] = c.met[id] || kept > 0
	}
	if kept == 0 && !c.isNeeded(b) {
		return nil, nil
	}
	// A tombstone's time starts once all that it deletes is gone (KIP-534), so only if its whole batch was mapped.
	newHorizonMs := int64(-1)
	horizonMs, stamped := c.horizon(b)
	if tombstones && !stamped && b.LastOffset() < c.end {
		horizonMs, newHorizonMs, stamped = c.newHorizonMs, c.newHorizonMs, true
	}
	if tombstones && stamped {
		c.comeBackAt(horizonMs)
	}
	if kept == b.Count() && newHorizonMs < 0 {
		return b, nil
	}
	i := -1
	return c.rebuild(scratch, b, func(record.Record) bool { i++; return c.stays[i] }, newHorizonMs)
}

// judge notes which records of a batch stay. It counts those, and says whether a tombstone is among them.
func (c *compaction) judge(b record.Batch, aborted bool) (kept int32, tombstones bool, err error) {
	horizonMs, stamped := c.horizon(b)
	replicated := c.log.replicated.Load()
	c.stays = c.stays[:0]
	for r, err := range c.latest.records(c.log.store.coder, b) {
		if err != nil {
			return 0, false, err
		}
		stays := true
		switch {
		case r.offset >= c.end:
		case aborted || !r.hasKey || r.offset < c.start: // A record with no key is from before the topic was compacted.
			stays = false
		case c.latest.supersedes(r.hash, r.offset):
			stays = false
		case r.tombstone && stamped && c.nowMs >= horizonMs:
			stays = c.holdBack(r.offset, replicated)
		}
		if c.stays = append(c.stays, stays); stays {
			kept++
			tombstones = tombstones || r.tombstone
		}
	}
	return kept, tombstones, nil
}

// filterMarker drops a marker whole or not at all. Its time starts when the last record of its transaction goes,
// because a reader that has seen that record still needs it.
func (c *compaction) filterMarker(scratch *[]byte, b record.Batch) (record.Batch, error) {
	recordsStay, met := c.met[b.ProducerID()]
	delete(c.met, b.ProducerID())
	needed := c.isNeeded(b)
	horizonMs, stamped := c.horizon(b)
	switch {
	case recordsStay:
	case met || !stamped:
		if !needed {
			c.comeBackAt(c.newHorizonMs)
		}
		return c.rebuild(scratch, b, func(record.Record) bool { return true }, c.newHorizonMs)
	case needed:
	case c.nowMs >= horizonMs && !c.holdBack(b.BaseOffset(), c.log.replicated.Load()):
		return nil, nil
	default:
		c.comeBackAt(horizonMs)
	}
	return b, nil
}

// isNeeded reports whether a batch stays whatever becomes of its records. The last of the pass does, so that a consumer
// can always read up to the next segment.
func (c *compaction) isNeeded(b record.Batch) bool {
	end := b.LastOffset() + 1
	switch needed, known := c.needed[b.ProducerID()]; {
	case end >= c.end || c.epochs.at(end) > b.LeaderEpoch():
		return true
	case b.IsControl():
		return known && end > needed.markersAfter
	default:
		return known && end > needed.batchesAfter && b.BaseSequence() >= 0
	}
}

// horizon returns when a batch's tombstones or its marker may go, if an earlier pass has said. A copied batch has the
// leader's horizon, but this log may still have the values.
func (c *compaction) horizon(b record.Batch) (horizonMs int64, stamped bool) {
	horizonMs, stamped = b.DeleteHorizon()
	return horizonMs, stamped && b.LastOffset() < c.dirty
}

func (c *compaction) comeBackAt(horizonMs int64) {
	if c.nextHorizonMs == 0 || horizonMs < c.nextHorizonMs {
		c.nextHorizonMs = horizonMs
	}
}

func (c *compaction) rebuild(scratch *[]byte, b record.Batch, keep func(record.Record) bool, horizonMs int64) (record.Batch, error) {
	filtered, err := c.log.store.coder.Filter(*scratch, b, keep, horizonMs)
	*scratch = filtered
	return filtered, err
}

// holdBack reports whether a tombstone or a marker whose time has come must stay, because a replica may lack it.
func (c *compaction) holdBack(offset, replicated int64) bool {
	if offset < replicated {
		c.droppedBelow = offset + 1
		return false
	}
	if c.held < 0 {
		c.held = offset
	}
	return true
}
