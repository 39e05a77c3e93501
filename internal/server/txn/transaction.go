package txn

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// State is where a transactional id stands. It prints under the name that Kafka reports.
type State = kmsg.TransactionState

// The states that a transactional id can be found in.
const (
	Empty          = kmsg.TransactionStateEmpty // Its producer has begun nothing yet.
	Ongoing        = kmsg.TransactionStateOngoing
	PrepareCommit  = kmsg.TransactionStatePrepareCommit // Decided, with markers still to write.
	PrepareAbort   = kmsg.TransactionStatePrepareAbort
	CompleteCommit = kmsg.TransactionStateCompleteCommit
	CompleteAbort  = kmsg.TransactionStateCompleteAbort
)

// Producer is a producer id at one epoch.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer stands for none.
var NoProducer = Producer{ID: -1, Epoch: -1}

// spentEpoch is never given to a client, so that there is always an epoch left to fence one with.
const spentEpoch = math.MaxInt16

func (p Producer) next() Producer { return Producer{p.ID, p.Epoch + 1} }

// Partition names a partition.
type Partition struct {
	Topic     string
	Partition int32
}

func comparePartitions(a, b Partition) int {
	return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

// durable is what the log holds of a transactional id.
type durable struct {
	state State
	// producer is the one that may use the transactional id.
	producer Producer
	// former is what that same producer may still call itself, because it has missed the reply that renamed it,
	// or has timed out. It is NoProducer once the new name has been used, or another producer has taken over.
	former Producer
	// marked is what the markers of a prepared transaction carry.
	marked               Producer
	partitions           []Partition // Sorted. Replaced, never changed.
	timeout              time.Duration
	startedMs, updatedMs int64
}

func (d *durable) prepared() bool  { return d.state == PrepareCommit || d.state == PrepareAbort }
func (d *durable) committed() bool { return d.state == PrepareCommit || d.state == CompleteCommit }
func (d *durable) aborted() bool   { return d.state == PrepareAbort || d.state == CompleteAbort }

// renew replaces a producer id whose epochs are spent.
func (d *durable) renew(unusedID *int64) error {
	if d.producer.Epoch < spentEpoch {
		return nil
	}
	if unusedID == nil {
		return ErrNeedProducerID
	}
	d.producer = Producer{ID: *unusedID}
	return nil
}

// transaction is a transactional id, and its latest transaction.
type transaction struct {
	durable
	shard *Shard
	id    string

	// timer aborts an ongoing transaction, turns away those who wait for a prepared one, and expires an idle id.
	timer   machine.Timer
	markers *Markers // Those that are being written.
	waiting []waitingCall
}

func (s *Shard) newTransaction(id string) *transaction {
	t := &transaction{shard: s, id: id}
	t.timer.Fire = t.timeUp
	s.transactions[id] = t
	s.bytes += idBytes + len(id)
	return t
}

// idBytes estimates the memory of a transactional id. It pays for a short list of partitions,
// so that most transactions go on when the budget is exhausted.
const idBytes, prepaidListBytes = 1536, 1024

// listBytes is what a transaction's partitions take beyond that.
func listBytes(partitions []Partition) int {
	const partitionBytes = 24
	size := partitionBytes * len(partitions)
	for _, p := range partitions {
		size += len(p.Topic)
	}
	return max(size-prepaidListBytes, 0)
}

func (t *transaction) set(next durable) {
	t.shard.bytes += listBytes(next.partitions) - listBytes(t.partitions)
	t.durable = next
}

func (t *transaction) forget() {
	t.shard.bytes -= idBytes + len(t.id) + listBytes(t.partitions)
	delete(t.shard.transactions, t.id)
}

// check returns nil if p may use the transactional id, which may be nil.
func (t *transaction) check(p Producer) error {
	switch {
	case t == nil || p.ID != t.producer.ID && p.ID != t.former.ID || p.ID < 0:
		return kerr.InvalidProducerIDMapping
	case p != t.producer || p.Epoch == spentEpoch:
		return kerr.ProducerFenced
	}
	return nil
}

// become is the one way in which a live transactional id changes.
func (t *transaction) become(next durable) {
	next.updatedMs = t.shard.turn.Now.UnixMilli()
	t.shard.write(t.id, &next)
	t.set(next)
	t.carryOn()
}

// carryOn starts what the state calls for, unless it is under way.
func (t *transaction) carryOn() {
	switch s := t.shard; {
	case t.state == Ongoing:
		s.timers.Start(&t.timer, time.UnixMilli(t.startedMs).Add(t.timeout))
	case !t.prepared():
		s.timers.Start(&t.timer, time.UnixMilli(t.updatedMs).Add(s.config.IDExpiration))
	case t.markers == nil:
		s.timers.Stop(&t.timer)
		t.markers = &Markers{ID: t.id, Producer: t.marked, Commit: t.committed(), Partitions: t.partitions}
		s.turn.Emit(t.markers)
	}
}

func (t *transaction) timeUp() {
	switch {
	case t.state == Ongoing:
		t.shard.turn.Emit(TimedOut{ID: t.id, Timeout: t.timeout})
		t.abortAndFence(t.producer) // It may come back, since nobody else has the id (KIP-588).
	case t.prepared():
		t.turnAwayWaiting()
	default:
		t.shard.write(t.id, nil)
		t.forget()
	}
}

// abortAndFence ends the ongoing transaction against its producer's will.
func (t *transaction) abortAndFence(former Producer) {
	next := t.durable
	next.state, next.producer, next.former = PrepareAbort, t.producer.next(), former
	next.marked = next.producer
	t.become(next)
}
