package storage

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/klamm-io/klamm/internal/record"
)

// rememberedBatches is how many requests an idempotent producer may have in flight.
const rememberedBatches = 5

// producers is what a log knows of its idempotent producers, by producer id.
type producers map[int64]*producer

type producer struct {
	epoch   int16
	count   int
	batches [rememberedBatches]producerBatch // The first count, oldest first.
	// idleSinceMs is 0 after a write, until the next checkpoint reads the clock. A producer expires by the clock and
	// not by its timestamps, or one that loads old records would be forgotten while it is still retrying.
	idleSinceMs int64
}

type producerBatch struct {
	baseSequence, lastSequence int32
	baseOffset, endOffset      int64
	maxTimestamp               int64
}

func (p *producer) last() *producerBatch { return &p.batches[p.count-1] }

// check returns the earlier batch that b repeats, or why b may not follow. A nil producer is an unknown one.
func (p *producer) check(b record.Batch, neverWritten bool) (*producerBatch, error) {
	epoch, sequence, want := b.ProducerEpoch(), b.BaseSequence(), int32(0)
	switch {
	case p == nil && !neverWritten:
		return nil, nil // Its state may have expired, so it can start anywhere.
	case p != nil && epoch < p.epoch:
		return nil, fmt.Errorf("%w: producer %d sent epoch %d after epoch %d", ErrProducerFenced, b.ProducerID(), epoch, p.epoch)
	case p != nil && epoch == p.epoch:
		for i := range p.count {
			if known := &p.batches[i]; known.baseSequence == sequence && known.lastSequence == b.LastSequence() {
				return known, nil
			}
		}
		want = (p.last().lastSequence + 1) & math.MaxInt32
	}
	if sequence != want {
		return nil, fmt.Errorf("%w: producer %d at epoch %d sent sequence %d, and the next is %d",
			ErrOutOfOrderSequence, b.ProducerID(), epoch, sequence, want)
	}
	return nil, nil
}

// remember notes a batch that is in the log.
func (all *producers) remember(b record.Batch) {
	id := b.ProducerID()
	if id < 0 {
		return
	}
	p := (*all)[id]
	if p == nil {
		if *all == nil {
			*all = producers{}
		}
		p = new(producer)
		(*all)[id] = p
	}
	switch {
	case p.epoch != b.ProducerEpoch():
		p.epoch, p.count = b.ProducerEpoch(), 0
	case p.count == rememberedBatches:
		p.count = copy(p.batches[:], p.batches[1:])
	}
	p.batches[p.count] = producerBatch{b.BaseSequence(), b.LastSequence(), b.BaseOffset(), b.LastOffset() + 1, b.MaxTimestamp()}
	p.count++
	p.idleSinceMs = 0
}

// truncate forgets the batches from offset on. A producer can only retry what it has in flight, so the
// batches that it may still send again are among those that remain.
func (all *producers) truncate(offset int64) {
	for id, p := range *all {
		for p.count > 0 && p.last().endOffset > offset {
			p.count--
		}
		if p.count == 0 {
			delete(*all, id)
		}
	}
}

// recallBytes is how far back from a cut the log is searched for the producers that the cut would make it forget.
// One that is not found there had its last batch answered long ago, and is treated like one that has expired.
const recallBytes = 4 << 20

// recallProducers reads the earlier batches of the producers that have no remembered one before a cut.
func (l *Log) recallProducers(at cutPoint) (recalled producers, err error) {
	l.mu.Lock()
	wanted := map[int64]bool{}
	for id, p := range l.producers {
		if first := p.batches[0]; first.endOffset > at.end && (first.baseSequence != 0 || p.epoch != 0) {
			wanted[id] = true
		}
	}
	i, pos := slices.Index(l.segments, at.segment), at.rest.size-recallBytes
	for ; pos < 0 && i > 0; i-- {
		pos += l.segments[i-1].size
	}
	v := l.view(i)
	l.mu.Unlock()
	if len(wanted) == 0 {
		return nil, nil
	}
	for b, err := range l.Batches(v.floor(func(e indexEntry) bool { return e.pos <= pos }).offset, at.end) {
		if err != nil {
			return nil, err
		}
		if wanted[b.ProducerID()] {
			recalled.remember(b)
		}
	}
	return recalled, nil
}

// expire forgets the producers that have been idle since before cutoffMs, and reports whether there were any.
func (all *producers) expire(cutoffMs int64) bool {
	before := len(*all)
	for id, p := range *all {
		if p.idleSinceMs != 0 && p.idleSinceMs < cutoffMs {
			delete(*all, id)
		}
	}
	return len(*all) < before
}

// Producer is the state of one idempotent producer in a log.
type Producer struct {
	ID            int64
	Epoch         int16
	LastSequence  int32
	LastTimestamp int64
}

// Producers lists the log's producers by id.
func (l *Log) Producers() []Producer {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := make([]Producer, 0, len(l.producers))
	for id, p := range l.producers {
		list = append(list, Producer{id, p.epoch, p.last().lastSequence, p.last().maxTimestamp})
	}
	slices.SortFunc(list, func(a, b Producer) int { return cmp.Compare(a.ID, b.ID) })
	return list
}

// HasProducer reports whether the log will check the sequence of the producer's next batch.
func (l *Log) HasProducer(id int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.producers[id] != nil
}
