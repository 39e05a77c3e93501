package storage

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/klamm-io/klamm/internal/record"
)

// RememberedBatches is how many batches an idempotent producer may have in flight to one partition.
const RememberedBatches = 5

// producers is what a log knows of its idempotent producers, by producer id. It has each whose transaction is open.
type producers map[int64]*producer

type producer struct {
	epoch int16
	// epochEnd is the end offset of the first batch or marker with that epoch.
	epochEnd int64
	// The first count of batches are the last of the epoch that have sequences, oldest first.
	count   int
	batches [RememberedBatches]producerBatch
	// unsequenced says that it was first met at a marker, after batches of the same epoch that the log may have lost.
	unsequenced bool

	// These describe the last marker. Without one, they are -1 and 0.
	coordinatorEpoch int32
	markerEnd        int64
	nextSerial       int64 // It is only in memory, and lasts for one leader epoch.

	lastTimestamp int64
	// idleSinceMs is 0 after a write, until the next checkpoint reads the clock. A producer expires by the clock and
	// not by its timestamps, or one that loads old records would be forgotten while it is still retrying.
	idleSinceMs int64
}

type producerBatch struct {
	baseSequence, lastSequence int32
	baseOffset, endOffset      int64
	maxTimestamp               int64
}

func (p *producer) knowsSequence() bool { return p != nil && !p.unsequenced }

// lastSequence is -1 if the epoch has none.
func (p *producer) lastSequence() int32 {
	if p.count == 0 {
		return -1
	}
	return p.batches[p.count-1].lastSequence
}

// restsOn returns the end offset of the batch without which nothing that is remembered of the producer would be left.
func (p *producer) restsOn() int64 {
	if p.count > 0 && p.batches[0].baseSequence != 0 {
		return p.batches[0].endOffset
	}
	return p.epochEnd
}

// checkProducer returns the earlier batch that a producer's batch repeats, or why it may not be appended.
func (l *Log) checkProducer(b record.Batch, verifiedAt int64) (original *producerBatch, err error) {
	id := b.ProducerID()
	p := l.producers[id]
	if err := p.checkEpoch(id, b.ProducerEpoch()); err != nil {
		return nil, err
	}
	if original := p.original(b); original != nil {
		p.renew()
		return original, nil
	}
	if b.IsTransactional() {
		err = l.checkVerified(id, b.ProducerEpoch(), verifiedAt)
	} else if open := l.transactions.open[id]; open != nil {
		err = fmt.Errorf("%w: producer %d sent a batch outside of the transaction that it began at offset %d; end that first",
			ErrTransactionOpen, id, open.first)
	}
	switch {
	case err != nil:
		return nil, err
	case b.IsTransactional() && b.BaseSequence() < 0: // It is a coordinator's.
	case !p.knowsSequence() && l.end > 0: // Its batches may have gone or its state expired, so it can start anywhere.
	default:
		err = p.checkSequence(b)
	}
	if err == nil && !l.internal { // A coordinator asks beforehand, since a refusal here would cost it a reload.
		err = l.checkRoomFor(id)
	}
	return nil, err
}

// checkEpoch refuses an epoch that is over. Here and in the other checks, a nil producer is an unknown one.
func (p *producer) checkEpoch(id int64, epoch int16) error {
	if p != nil && epoch < p.epoch {
		return fmt.Errorf("%w: producer %d sent epoch %d after epoch %d", ErrProducerFenced, id, epoch, p.epoch)
	}
	return nil
}

func (p *producer) checkMarker(m record.Marker) error {
	if m.ProducerID < 0 {
		return fmt.Errorf("%w: a marker cannot have the producer id %d", record.ErrInvalid, m.ProducerID)
	}
	err := p.checkEpoch(m.ProducerID, m.ProducerEpoch)
	if err == nil && p != nil && m.CoordinatorEpoch < p.coordinatorEpoch {
		return fmt.Errorf("%w: the marker for producer %d is from coordinator epoch %d, and the last was from %d",
			ErrCoordinatorFenced, m.ProducerID, m.CoordinatorEpoch, p.coordinatorEpoch)
	}
	return err
}

// original returns the earlier batch that b repeats, or nil.
func (p *producer) original(b record.Batch) *producerBatch {
	if p == nil || p.epoch != b.ProducerEpoch() {
		return nil
	}
	for i := range p.count {
		if known := &p.batches[i]; known.baseSequence == b.BaseSequence() && known.lastSequence == b.LastSequence() {
			return known
		}
	}
	return nil
}

func (p *producer) checkSequence(b record.Batch) error {
	want := int32(0)
	if p != nil && p.epoch == b.ProducerEpoch() {
		want = (p.lastSequence() + 1) & math.MaxInt32
	}
	if b.BaseSequence() != want {
		return fmt.Errorf("%w: producer %d at epoch %d sent sequence %d, and the next is %d",
			ErrOutOfOrderSequence, b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), want)
	}
	return nil
}

// remember notes a whole batch that is in the log. midway says that some of the batches before it were never noted.
func (all *producers) remember(b record.Batch, midway bool) {
	id, end := b.ProducerID(), b.LastOffset()+1
	if id < 0 {
		return
	}
	p := (*all)[id]
	if p == nil {
		p = &producer{epoch: b.ProducerEpoch(), epochEnd: end, unsequenced: midway, coordinatorEpoch: -1}
		all.put(id, p)
	}
	if p.epoch != b.ProducerEpoch() {
		p.epoch, p.epochEnd, p.count, p.unsequenced = b.ProducerEpoch(), end, 0, false
	}
	p.lastTimestamp, p.idleSinceMs = b.MaxTimestamp(), 0
	if b.BaseSequence() >= 0 {
		if p.count == RememberedBatches {
			p.count = copy(p.batches[:], p.batches[1:])
		}
		p.batches[p.count] = producerBatch{b.BaseSequence(), b.LastSequence(), b.BaseOffset(), end, b.MaxTimestamp()}
		p.count, p.unsequenced = p.count+1, false
	} else if m, ok := b.Marker(); ok {
		if p.markerEnd = end; p.coordinatorEpoch != m.CoordinatorEpoch {
			p.coordinatorEpoch, p.nextSerial = m.CoordinatorEpoch, 0
		}
	}
}

func (all *producers) put(id int64, p *producer) {
	if *all == nil {
		*all = producers{}
	}
	(*all)[id] = p
}

// forgetSerials keeps the retry of a marker that may have been truncated from being taken for a late copy.
func (all *producers) forgetSerials() {
	for _, p := range *all {
		p.nextSerial = 0
	}
}

// Producer is the state of one idempotent producer in a log. What it does not have is -1.
type Producer struct {
	ID            int64
	Epoch         int16
	LastSequence  int32
	LastTimestamp int64
	// CoordinatorEpoch is that of its last marker, and TransactionStart the first offset of its open transaction.
	CoordinatorEpoch int32
	TransactionStart int64
}

// Producers lists the log's producers by id.
func (l *Log) Producers() []Producer {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := make([]Producer, 0, len(l.producers))
	for id, p := range l.producers {
		start := int64(-1)
		if open := l.transactions.open[id]; open != nil {
			start = open.first
		}
		list = append(list, Producer{id, p.epoch, p.lastSequence(), p.lastTimestamp, p.coordinatorEpoch, start})
	}
	slices.SortFunc(list, func(a, b Producer) int { return cmp.Compare(a.ID, b.ID) })
	return list
}

// HasProducer reports whether the log will check the sequence of the producer's next batch.
func (l *Log) HasProducer(id int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.producers[id].knowsSequence()
}
