package group

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/klamm-io/klamm/internal/record"
)

// Producer is the transactional producer on whose behalf offsets are committed.
type Producer struct {
	ID    int64
	Epoch int16
}

// pendingOffset is a position whose transaction is still open. Of a partition's records the last in the log
// wins, whenever its transaction ends, since that is the one that compaction keeps.
type pendingOffset struct {
	committed
	producerID int64
	overtaken  bool // A later record has taken effect.
}

// offsetPlace is where an open transaction has written.
type offsetPlace struct {
	group *group
	TopicPartition
}

// ReplayPending implements [machine.Transactional].
func (s *Shard) ReplayPending(producerID int64, r record.Record) error {
	if len(r.Key) < 2 || binary.BigEndian.Uint16(r.Key) > offsetKeyVersion || r.Value == nil {
		return errors.New("it is part of a transaction, but not an offset")
	}
	return s.replayOffset(r, &Producer{ID: producerID})
}

// EndTransaction implements [machine.Transactional].
func (s *Shard) EndTransaction(producerID int64, commit bool) {
	for _, place := range s.transactions[producerID] {
		place.group.settle(place.TopicPartition, producerID, commit)
	}
	delete(s.transactions, producerID)
}

func (g *group) applyPending(tp TopicPartition, c committed, producerID int64) {
	s, list := g.shard, g.pendingOffsets[tp]
	if i := indexOfProducer(list, producerID); i >= 0 {
		g.countOffset(-1, list[i].pendingWeight(tp.Topic))
		list = slices.Delete(list, i, i+1)
	} else {
		put(&s.transactions, producerID, append(s.transactions[producerID], offsetPlace{g, tp}))
	}
	g.countOffset(+1, c.pendingWeight(tp.Topic))
	put(&g.pendingOffsets, tp, append(list, pendingOffset{committed: c, producerID: producerID}))
	s.groups[g.id] = g
}

// settle ends one pending offset, unless a tombstone already has.
func (g *group) settle(tp TopicPartition, producerID int64, commit bool) {
	list := g.pendingOffsets[tp]
	i := indexOfProducer(list, producerID)
	if i < 0 {
		return
	}
	if commit && !list[i].overtaken {
		g.setOffset(tp, list[i].committed)
		overtake(list[:i])
	}
	g.countOffset(-1, list[i].pendingWeight(tp.Topic))
	if len(list) == 1 {
		delete(g.pendingOffsets, tp)
	} else {
		g.pendingOffsets[tp] = slices.Delete(list, i, i+1)
	}
}

func overtake(earlier []pendingOffset) {
	for i := range earlier {
		earlier[i].overtaken = true
	}
}

func indexOfProducer(list []pendingOffset, producerID int64) int {
	return slices.IndexFunc(list, func(p pendingOffset) bool { return p.producerID == producerID })
}

// hasPlaceFor reports whether a commit would replace an offset, and so add none. The producer may be nil.
func (g *group) hasPlaceFor(tp TopicPartition, producer *Producer) bool {
	if producer != nil {
		return indexOfProducer(g.pendingOffsets[tp], producer.ID) >= 0
	}
	_, exists := g.offsets[tp.Topic][tp.Partition]
	return exists
}

// latestOffset returns the position that the partition will have if every open transaction commits.
func (g *group) latestOffset(tp TopicPartition) (c committed, exists bool) {
	list := g.pendingOffsets[tp]
	if last := len(list) - 1; last >= 0 && !list[last].overtaken {
		return list[last].committed, true
	}
	c, exists = g.offsets[tp.Topic][tp.Partition]
	return c, exists
}

func (g *group) hasOffsets() bool { return len(g.offsets) > 0 || len(g.pendingOffsets) > 0 }
