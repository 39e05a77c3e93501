package client

import "fmt"

// Partitioner chooses the partition of each record that does not name its own. It is asked once for
// each record, on the goroutine that sends it, so it must be safe for concurrent use. If it is also an
// [io.Closer], closing the producer closes it.
//
// Without one, a record with a key goes where Kafka's Java client would put it, and records without
// one stay on a partition for a batch or so and then move on, favouring the shorter queues.
type Partitioner interface {
	// Partition sees the record as serialized, and must not keep or change its slices. Returning the
	// zero Partition leaves this record to the producer's own choice. An error, or a partition that
	// the topic lacks, fails the record.
	Partition(r Record, topic TopicLayout) (Partition, error)
}

// ValuePartitioner is a [Partitioner] that also wants the key and value from before serialization.
// The producer calls PartitionValue in place of Partition, which may cost two allocations a record.
type ValuePartitioner interface {
	Partitioner
	// PartitionValue receives key and value in the form that [Outgoing] describes.
	PartitionValue(key, value any, r Record, topic TopicLayout) (Partition, error)
}

// TopicLayout is what the producer knows of a topic's partitions. Its slices are shared: do not change them.
type TopicLayout struct {
	// Leaders holds the id of each partition's leader, or -1 while it has none. It is never empty.
	Leaders []int32
	// Available lists the partitions that have a leader, in order. It may be empty.
	Available []int32
}

// Count is the number of partitions, with or without a leader.
func (t TopicLayout) Count() int32 { return int32(len(t.Leaders)) }

func (p *Producer) choosePartition(s *sending, r *Record) (err error) {
	choice := r.Partition
	if !choice.set && p.partitioner != nil {
		if choice, err = p.askPartitioner(s, r); err != nil {
			return err
		}
	}
	if choice.set {
		s.Partition = choice.number
	} else if r.Key != nil && !p.ignoreKeys {
		s.Partition = s.layout.PartitionOf(r.Key)
	}
	return nil
}

func (p *Producer) askPartitioner(s *sending, r *Record) (choice Partition, err error) {
	layout := TopicLayout{Leaders: s.layout.Leaders, Available: s.layout.Available}
	if p.valuePartitioner != nil {
		choice, err = p.valuePartitioner.PartitionValue(s.typedKey, s.typedValue, *r, layout)
	} else {
		choice, err = p.partitioner.Partition(*r, layout)
	}
	switch {
	case err != nil:
		return choice, fmt.Errorf("choose a partition: %w", err)
	case choice.number < 0 || choice.number >= layout.Count():
		return choice, fmt.Errorf("the partitioner chose partition %d, but the topic has 0 to %d", choice.number, layout.Count()-1)
	}
	return choice, nil
}
