package txn

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// Add puts partitions into a producer's transaction, all or none, and begins one if none is ongoing.
// The reply is [Absent].
type Add struct {
	ID         string
	Producer   Producer
	Partitions []Candidate
	// VerifyOnly adds nothing, and finds out what the producer has added.
	VerifyOnly bool
}

// Candidate is a partition that is to be written in a transaction.
type Candidate struct {
	Partition
	// TopicID must be the coordinator's idea of it too. If its metadata lagged, it would take a new topic
	// for a deleted one, and send it no marker.
	TopicID [16]byte
}

// Absent holds the indexes, in order, of those of a request's partitions that are not in the transaction.
type Absent []int32

func (in *Add) transactionalID() string { return in.ID }

func (in *Add) serve(s *Shard, t *transaction) (any, error) {
	if in.ID == "" {
		return nil, kerr.InvalidRequest
	}
	if err := t.check(in.Producer); err != nil {
		return nil, err
	}
	if t.prepared() {
		return nil, errWait
	}
	var absent Absent
	for i, c := range in.Partitions {
		topic := s.turn.Topics.Topic(c.Topic)
		if topic == nil || topic.ID != c.TopicID || uint(c.Partition.Partition) >= uint(len(topic.Partitions)) {
			return nil, kerr.UnknownTopicOrPartition
		}
		if _, found := slices.BinarySearchFunc(t.partitions, c.Partition, comparePartitions); !found {
			absent = append(absent, int32(i))
		}
	}
	if in.VerifyOnly || len(absent) == 0 {
		return absent, nil
	}
	return Absent(nil), t.add(in.Partitions, absent)
}

func (t *transaction) add(candidates []Candidate, absent Absent) error {
	next, turn := t.durable, t.shard.turn
	next.partitions = append(make([]Partition, 0, len(t.partitions)+len(absent)), t.partitions...)
	for _, i := range absent {
		next.partitions = append(next.partitions, candidates[i].Partition)
	}
	slices.SortFunc(next.partitions, comparePartitions)
	if next.partitions = slices.Compact(next.partitions); len(next.partitions) < cap(next.partitions) {
		next.partitions = slices.Clone(next.partitions) // The room of the repeats would go uncounted.
	}
	if !turn.Reserve(maxRecordBytes(t.id, next.partitions)) {
		return wire.Errorf(kerr.PolicyViolation,
			"a list of the transaction's %d partitions does not fit in %d bytes; use fewer, or raise max.message.bytes of topic %s",
			len(next.partitions), turn.MaxBatchBytes, metadata.TransactionsTopic)
	}
	if err := turn.Memory.Claim(machine.Passing, listBytes(next.partitions)-listBytes(t.partitions), kerr.CoordinatorNotAvailable); err != nil {
		return err
	}
	if t.state != Ongoing {
		next.state, next.former, next.startedMs = Ongoing, NoProducer, turn.Now.UnixMilli()
	}
	t.become(next)
	return nil
}
