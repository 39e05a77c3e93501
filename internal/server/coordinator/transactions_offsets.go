package coordinator

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/group"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/txn"
)

// OffsetsPartition returns the partition that holds a group's offsets.
func (t *Transactions) OffsetsPartition(groupID string) (txn.Candidate, error) {
	topic := t.replicas.Image().Topic(metadata.OffsetsTopic)
	if topic == nil {
		return txn.Candidate{}, kerr.CoordinatorNotAvailable
	}
	n := PartitionFor(groupID, len(topic.Partitions))
	return txn.Candidate{Partition: txn.Partition{Topic: topic.Name, Partition: int32(n)}, TopicID: topic.ID}, nil
}

// CommitOffsets stores positions that count only if the transaction commits. This node must coordinate the group.
// Unless the producer has added the group to its transaction itself, that is done here.
func (t *Transactions) CommitOffsets(ctx context.Context, id string, added bool, in *group.CommitOffsets) (group.Errors, error) {
	if in.Transaction.ID < 0 { // Verification may be off, and no marker could end such a transaction.
		return nil, kerr.InvalidProducerIDMapping
	}
	at, err := t.OffsetsPartition(in.Group)
	if err != nil {
		return nil, kerr.NotCoordinator
	}
	p, err := t.replicas.Partition(at.Topic, at.Partition.Partition)
	if err != nil {
		return nil, kerr.NotCoordinator
	}
	commit := &pendingCommit{partition: p, verifiedAt: storage.Unverified, offsets: in}
	if producer := txn.Producer(*in.Transaction); WouldOpen(p, producer) {
		add := txn.Add{ID: id, Producer: producer, Partitions: []txn.Candidate{at}, VerifyOnly: added}
		verdict := t.Verify(ctx, add, []*replica.Partition{p})[0]
		if verdict.Err != nil {
			return nil, verdict.Err
		}
		commit.verifiedAt = verdict.VerifiedAt
	}
	errs, err := ask[group.Errors](ctx, t.groups, in.Group, commit)
	t.groups.explain("TxnOffsetCommit", "group", in.Group, err)
	// The first says that a marker came in between. The coordinator knows what that means.
	if errors.Is(err, storage.ErrUnverified) || errors.Is(err, storage.ErrTooManyProducers) {
		err = kerr.CoordinatorLoadInProgress
	}
	return errs, err
}

// pendingCommit is the interlude for a commit of offsets in a transaction.
type pendingCommit struct {
	partition  *replica.Partition // In the epoch of verifiedAt.
	verifiedAt int64
	offsets    *group.CommitOffsets
}

func (c *pendingCommit) perform(s *shard, call machine.Call) error {
	// The log is asked first, because a refusal after the step would cost a reload. Only the shard writes to it.
	producer, err := c.offsets.Transaction, s.checkOwns(c.partition)
	if err == nil {
		err = c.partition.CheckTransaction(producer.ID, producer.Epoch, c.verifiedAt)
	}
	if err != nil {
		s.hold(machine.Reply{To: call, Err: err})
		return nil
	}
	s.stepMachine(call, c.offsets)
	return s.turn.End(func(b record.Batch) error {
		const noSequence = -1
		b.SetTransactional()
		b.SetProducer(producer.ID, producer.Epoch, noSequence)
		result, _, err := c.partition.ProduceVerified(b, replica.AcksAll, c.verifiedAt)
		return s.noteAppend(result, err)
	}, s.hold)
}

// endOfTransaction is the interlude for a marker in a partition of the offsets topic.
type endOfTransaction struct {
	partition *replica.Partition
	marker    record.Marker
	serial    int64
}

func (e *endOfTransaction) perform(s *shard, call machine.Call) error {
	s.hold(machine.Reply{To: call, Err: e.write(s)})
	return nil
}

func (e *endOfTransaction) write(s *shard) error {
	if err := s.checkOwns(e.partition); err != nil {
		return err
	}
	result, _, err := e.partition.WriteMarker(e.marker, e.serial)
	if err != nil || result.Duplicate {
		return err
	}
	applyMarker(s.machine, e.marker)
	return s.noteAppend(result, nil)
}

func applyMarker(m machine.Machine, marker record.Marker) {
	if m, ok := m.(machine.Transactional); ok {
		m.EndTransaction(marker.ProducerID, marker.Commit)
	}
}

// checkOwns refuses a partition that was looked up in another leader epoch than the shard's.
func (s *shard) checkOwns(p *replica.Partition) error {
	if s.log != partitionLog(p) || p.Err() != nil {
		return kerr.NotCoordinator
	}
	return nil
}
