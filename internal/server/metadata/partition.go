package metadata

import "slices"

// NoLeader is the Leader of a partition that has none.
const NoLeader int32 = -1

// Partition says where a partition's copies are and which of them leads.
type Partition struct {
	Leader int32
	// LeaderEpoch rises whenever the leader changes or restarts, and whenever a replica is removed or loses its log.
	// PartitionEpoch rises with every change.
	LeaderEpoch, PartitionEpoch int32
	// MinISR is the size of ISR below which the high watermark stands still. It is kept here, and not worked out
	// from settings, because Eligible is safe only if the leader and the controller agree on it.
	MinISR int32
	// Replicas begins with the preferred leader.
	Replicas, ISR []int32
	// Eligible replicas left ISR while it was too small, so they still hold all that is committed (KIP-966).
	Eligible []int32
	// Replicated says that three replicas have been in sync together, which raises the default of MinISR to 2.
	Replicated bool
	// Reassignment is nil unless replicas are being moved.
	Reassignment *Reassignment
	// Vacancy is nil while the partition has a leader.
	Vacancy *Vacancy
}

// Reassignment is a move that is under way. Meanwhile Replicas holds both the old and the new.
type Reassignment struct {
	Original, Target []int32
}

// Adding returns the replicas that a move gives the partition.
func (p *Partition) Adding() []int32 {
	if p.Reassignment == nil {
		return nil
	}
	return except(p.Reassignment.Target, p.Reassignment.Original)
}

// Removing returns the replicas that the partition loses when its move completes.
func (p *Partition) Removing() []int32 {
	if p.Reassignment == nil {
		return nil
	}
	return except(p.Replicas, p.Reassignment.Target)
}

func except(brokers, others []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(brokers), func(id int32) bool { return slices.Contains(others, id) })
}

// Vacancy is what is known for choosing a leader when no replica is sure to hold all that is committed.
type Vacancy struct {
	// LastKnown replicas were in sync or eligible until an unclean stop, in which they may have lost cached writes.
	LastKnown []int32
	Tips      []Tip
}

// Tip is where a replica's log ends.
type Tip struct {
	Broker int32
	// LastEpoch is the leader epoch of the last batch, or -1.
	LastEpoch int32
	End       int64
}

func codePartition(c *codec, p *Partition) {
	c.int32(&p.Leader)
	c.int32(&p.LeaderEpoch)
	c.int32(&p.PartitionEpoch)
	c.int32(&p.MinISR)
	codeList(c, &p.Replicas, (*codec).int32)
	codeList(c, &p.ISR, (*codec).int32)
	codeList(c, &p.Eligible, (*codec).int32)
	c.bool(&p.Replicated)
	codeOptional(c, &p.Reassignment, func(c *codec, r *Reassignment) {
		codeList(c, &r.Original, (*codec).int32)
		codeList(c, &r.Target, (*codec).int32)
	})
	codeOptional(c, &p.Vacancy, func(c *codec, v *Vacancy) {
		codeList(c, &v.LastKnown, (*codec).int32)
		codeList(c, &v.Tips, func(c *codec, tip *Tip) {
			c.int32(&tip.Broker)
			c.int32(&tip.LastEpoch)
			c.int64(&tip.End)
		})
	})
}
