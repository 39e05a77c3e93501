package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestAMoveCompletesOnceTheAddedReplicasAreInSync(t *testing.T) {
	c := newCluster(t, 4, on(1, 2))
	c.must(c.move(3, 4))
	c.expand(3)
	c.want("leader 1, isr [1 2 3], adding [3 4] removing [1 2]")
	c.wantReplicas(3, 4, 1, 2)
	c.expand(4)
	c.want("leader 3, isr [3 4]")
	c.wantReplicas(3, 4)
}

func TestANewOrderNeedsNoMove(t *testing.T) {
	c := newCluster(t, 2, on(1, 2))
	c.fence(1, 2)
	c.must(c.move(2, 1))
	c.want("leader -1, isr [], eligible [1 2]")
	c.wantReplicas(2, 1)
}

func TestARemovalWaitsForEnoughOfTheRest(t *testing.T) {
	c := newCluster(t, 3, on(1, 2, 3))
	c.shrink(2)
	c.must(c.move(1, 2))
	c.want("leader 1, isr [1 3], adding [] removing [3]")
	c.expand(2)
	c.want("leader 1, isr [1 2]")
}

func TestAReplacedMoveKeepsItsOriginalAndItsSafeCopies(t *testing.T) {
	c := newCluster(t, 4, on(1))
	c.must(c.move(2, 3))
	c.expand(2)
	c.must(c.move(4))
	c.want("leader 1, isr [1 2], adding [4] removing [2 1]")
	c.fence(1)
	wantErrors(t, []error{c.move()}, kerr.InvalidReplicaAssignment)
	c.unfence(1)
	c.expand(1)
	wantErrors(t, []error{c.move(), c.move()}, nil, kerr.NoReassignmentInProgress)
	c.want("leader 1, isr [1]")
	c.wantReplicas(1)
}

func TestARemovalKeepsTheEligibleReplicaThatBacksALoneLeader(t *testing.T) {
	c := newCluster(t, 4, on(1, 2, 3, 4))
	c.shrink(2)
	c.shrink(3)
	c.shrink(4)
	c.must(c.move(1, 2, 3))
	c.want("leader 1, isr [1], eligible [4], adding [] removing [4]")
	c.restart(1, wiped)
	c.expand(2)
	c.expand(3)
	c.want("leader 2, isr [2 3]")
	c.wantReplicas(1, 2, 3)
}

func TestACancelDoesNotLeaveOneCopyWhereThereAreTwo(t *testing.T) {
	c := newCluster(t, 5, on(1, 2, 3))
	c.must(c.move(1, 4, 5))
	c.expand(4)
	c.shrink(2)
	c.shrink(3)
	wantErrors(t, []error{c.move()}, kerr.InvalidReplicaAssignment)
	c.shrink(4)
	wantErrors(t, []error{c.move()}, kerr.InvalidReplicaAssignment)
	c.expand(2)
	c.must(c.move())
	c.want("leader 1, isr [1 2]")
}

func TestBadMovesAreRefused(t *testing.T) {
	c := newCluster(t, 3, on(1, 2))
	invalid, unknown := kerr.InvalidReplicaAssignment, kerr.UnknownTopicOrPartition
	wantErrors(t, c.reassign(ReassignRequest{Moves: []Move{
		{TopicPartition: first},
		{TopicPartition: first, Target: []int32{1, 1}},
		{TopicPartition: first, Target: []int32{1, 4}},
		{TopicPartition: first, Target: []int32{1, 2, 3}},
		{TopicPartition: TopicPartition{"t", 1}, Target: []int32{1, 2}},
		{TopicPartition: TopicPartition{"u", 0}, Cancel: true},
	}}), invalid, invalid, invalid, kerr.InvalidReplicationFactor, unknown, unknown)
	if got := c.partition().PartitionEpoch; got != 0 {
		t.Errorf("the partition epoch is %d", got)
	}
}

func TestATopicCanBeExtendedAndDeletedDuringAMove(t *testing.T) {
	c := newCluster(t, 4, on(1, 2))
	c.must(c.move(3, 4))
	c.must(c.extend(NewPartitions{Topic: "t", Count: 2})...)
	if got := c.replicas("t")[1]; len(got) != 2 {
		t.Errorf("the new partition is on %v", got)
	}
	late := c.proposal([]int32{3, 4}, nil)
	c.must(c.delete(TopicRef{Name: "t"})[0].Err, c.update(late))
	if got := c.image.PartitionCount(); got != 0 {
		t.Errorf("%d partitions are left", got)
	}
}
