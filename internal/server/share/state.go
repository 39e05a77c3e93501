// Package share keeps track of which records a share group has been given and has finished with (KIP-932).
// A [Partition] does so at the leader of a topic's partition, and a [Shard] stores its [State] at the coordinator.
// Neither reads a clock or does I/O. Invariants:
//   - A record is locked by at most one owner, and once it is done it is never offered again.
//   - A record becomes done only by an acknowledgement, by running out of deliveries, or by not being in the log.
//   - Each write is a partition's whole state, so it can be repeated, and compaction leaves one record a partition.
//   - Only whoever loaded a state last can write it, and nobody can once it has been altered or deleted.
//   - No state is altered or deleted if its group has used any since the [Watch] that came before.
package share

import (
	"bytes"
	"cmp"
)

// PartitionID names a partition of a topic.
type PartitionID struct {
	Topic     [16]byte
	Partition int32
}

// Compare orders by topic, and then by partition.
func (id PartitionID) Compare(other PartitionID) int {
	return cmp.Or(bytes.Compare(id.Topic[:], other.Topic[:]), cmp.Compare(id.Partition, other.Partition))
}

// Status is how far a record has come. The values are stored.
type Status uint8

const (
	// Available records wait for a member.
	Available Status = iota
	// Done records were accepted or archived, or do not exist.
	Done
	// Rejected records wait for their dead letters, because a member refused them.
	Rejected
	// Exhausted records wait for their dead letters, because they have had all their deliveries.
	Exhausted
	// acquired records are locked. That is never stored.
	acquired
)

// Run is the offsets from First up to End, whose records have all come equally far.
type Run struct {
	First, End int64
	Status     Status
	Deliveries int16 // 0 once Done.
}

func (r Run) len() int64 { return r.End - r.First }

// fresh reports whether the records are as if no member had seen them.
func (r Run) fresh() bool { return r.Status == Available && r.Deliveries == 0 }

// Dead reports whether the records wait for their dead letters (KIP-1191).
func (r Run) Dead() bool { return r.Status == Rejected || r.Status == Exhausted }

// State is the part of a share partition that outlives its leader.
type State struct {
	// Start is the first offset that is not done.
	Start int64
	// Runs follow one another from Start. The records after them are available, and have had no delivery.
	Runs []Run
}

// done counts the offsets from Start on that are done.
func (s State) done() (count int64) {
	for _, r := range s.Runs {
		if r.Status == Done {
			count += r.len()
		}
	}
	return count
}
