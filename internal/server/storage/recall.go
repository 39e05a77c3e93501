package storage

import "slices"

// recallBytes is how far back from a cut the log is searched for the producers that the cut would make it forget.
// One that is not found there had its last batch answered long ago, and is treated like one that has expired,
// unless its transaction is open.
const recallBytes = 4 << 20

// truncate forgets the batches and markers from an offset on. A producer can only retry what it has in flight, so the
// batches that it may still send again are among those that remain. A coordinator's epoch stays, since it was true.
func (all *producers) truncate(offset int64) {
	for id, p := range *all {
		if p.restsOn() > offset {
			delete(*all, id)
			continue
		}
		for p.count > 0 && p.batches[p.count-1].endOffset > offset {
			p.count--
		}
		if p.markerEnd > offset {
			p.markerEnd = 0
		}
	}
	all.forgetSerials()
}

// recallProducers reads the earlier batches of the producers of which nothing that is remembered lies before a cut.
func (l *Log) recallProducers(at cutPoint) (recalled producers, err error) {
	wanted, from := l.lostAt(at)
	if len(wanted) == 0 {
		return nil, nil
	}
	if err := l.recall(&recalled, wanted, from, at.end); err != nil {
		return nil, err
	}
	from = at.end
	for id := range wanted {
		if open := at.transactions.open[id]; open != nil && recalled[id] == nil {
			from = min(from, open.first)
		} else {
			delete(wanted, id)
		}
	}
	return recalled, l.recall(&recalled, wanted, from, at.end)
}

// lostAt returns the producers that a cut takes away, and the offset from which to look for them.
func (l *Log) lostAt(at cutPoint) (lost map[int64]bool, from int64) {
	l.mu.Lock()
	lost = map[int64]bool{}
	for id, p := range l.producers {
		isNew := p.epoch == 0 && p.count > 0 && p.batches[0].baseSequence == 0 && p.batches[0].endOffset == p.epochEnd
		if p.restsOn() > at.end && !isNew {
			lost[id] = true
		}
	}
	for id := range at.transactions.open {
		if l.producers[id] == nil { // It has expired since its marker.
			lost[id] = true
		}
	}
	i, pos := slices.Index(l.segments, at.segment), at.rest.size-recallBytes
	for ; pos < 0 && i > 0; i-- {
		pos += l.segments[i-1].size
	}
	v := l.view(i)
	l.mu.Unlock()
	return lost, v.floor(func(e indexEntry) bool { return e.pos <= pos }).offset
}

// recall remembers the wanted producers' batches between two offsets.
func (l *Log) recall(recalled *producers, wanted map[int64]bool, from, limit int64) error {
	for b, err := range l.Batches(from, limit) {
		if err != nil {
			return err
		}
		if wanted[b.ProducerID()] {
			recalled.remember(b, true)
		}
	}
	return nil
}
