package controller

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

func TestOnlyAReplicaThatLeftLastMayLeadAgain(t *testing.T) {
	c := newCluster(t, 3, on(1, 2, 3))
	c.fence(1)
	c.want("leader 2, isr [2 3]")
	c.fence(2)
	c.want("leader 3, isr [3], eligible [2]")
	c.fence(3)
	c.unfence(1)
	c.want("leader -1, isr [], eligible [2 3]")
	c.restart(2, killed)
	c.want("leader 2, isr [2], eligible [3]")
	c.expand(1)
	c.want("leader 2, isr [1 2]")
}

func TestALoneNodeLeadsAgainInANewEpochAfterOneEntry(t *testing.T) {
	for _, caching := range []string{"false", "true"} {
		c := newCluster(t, 1, on(1))
		c.set("write.caching", caching)
		c.restart(1)
		c.restart(1, killed)
		c.restart(1, killed, func(r *Registration) { r.Damaged = []PartitionID{c.id()} })
		c.want("leader 1, isr [1]")
		if got := c.partition().LeaderEpoch; got != 3 {
			t.Errorf("the leader epoch is %d after three starts", got)
		}
	}
}

func TestARepeatedRegistrationChangesNothing(t *testing.T) {
	c := newCluster(t, 1, on(1))
	again := Registration{Broker: *c.image.Broker(1)}
	if drafts(c.image, func(d *draft) { d.register(again, false) }) {
		t.Error("it made records")
	}
}

func TestAStoppingBrokerKeepsWhatNobodyElseCanLead(t *testing.T) {
	c := newCluster(t, 2, on(1, 2))
	c.shrink(2)
	c.stop(1)
	c.want("leader 1, isr [1]")
	c.expand(2)
	c.want("leader 2, isr [2]")
	c.expand(1)
	c.want("leader 2, isr [2]")
}

func TestALostLogLeadsOnlyByAnUncleanElection(t *testing.T) {
	for _, how := range []func(*Registration){wiped, suspect} {
		c := newCluster(t, 1, on(1))
		c.restart(1, how)
		c.tip(1, -1, 0)
		c.want("leader -1, isr []")
		wantErrors(t, c.elect(ElectLeadersRequest{Unclean: true, All: true}), nil)
		c.want("leader 1, isr [1]")
	}
}

func TestAfterLosingCachedWritesTheLongestLogLeads(t *testing.T) {
	c := newCluster(t, 3)
	for id := range int32(3) {
		c.restart(id+1, withDefault("log.write.caching", "true"))
	}
	c.must(c.create(on(1, 2, 3))...)
	c.fence(1, 2, 3)
	for id := range int32(3) {
		c.restart(id+1, killed, withDefault("log.write.caching", "false"))
	}
	c.tip(1, 4, 90)
	c.tip(2, 5, 20)
	c.want("leader -1, isr [], last known [1 2 3]")
	c.restart(2)
	c.tip(3, 5, 10)
	c.want("leader -1, isr [], last known [1 2 3]")
	c.tip(2, 5, 20)
	c.want("leader 2, isr [2]")
}

func TestTheLongestLogLeadsEvenIfAllRestartBeforeAnyIsFenced(t *testing.T) {
	c := newCluster(t, 4, on(1, 2, 3, 4))
	c.set("write.caching", "true")
	c.restart(4, killed)
	c.fence(4) // It is not waited for.
	c.restart(1, killed)
	c.restart(2, killed)
	c.want("leader 3, isr [3]")
	c.restart(3, killed)
	c.want("leader -1, isr [], last known [3 1 2]")
	c.tip(1, 0, 9)
	c.tip(2, 0, 7)
	c.tip(3, 0, 5)
	c.want("leader 1, isr [1]")
}

func TestAReplicaThatLostItsCacheDoesNotStandInForAWipedLeader(t *testing.T) {
	c := newCluster(t, 2, on(1, 2))
	c.set("write.caching", "true")
	c.restart(2, killed)
	c.restart(1, wiped)
	c.want("leader -1, isr []")
}

func TestTurningWriteCachingOffDoesNotVouchForAReplicaThatIsDown(t *testing.T) {
	c := newCluster(t, 2, on(1, 2))
	c.set("write.caching", "true")
	c.fence(1, 2)
	c.set("write.caching", "false")
	c.restart(1, killed)
	c.want("leader -1, isr [], last known [1 2]")
	c.restart(2)
	c.tip(1, 0, 5)
	c.tip(2, 0, 9)
	c.want("leader 2, isr [2]")
}

func TestOffsetsStaySafeOnBrokersThatCacheWrites(t *testing.T) {
	c := newCluster(t, 3)
	for id := range int32(3) {
		c.restart(id+1, withDefault("log.write.caching", "true"))
	}
	c.must(c.create(plain(metadata.OffsetsTopic, 1))...)
	c.fence(1, 2, 3)
	c.restart(1, killed)
	if p := c.image.Topic(metadata.OffsetsTopic).Partitions[0]; p.Leader != 1 {
		t.Errorf("the partition has %s", describe(p))
	}
}

func TestAReplicaIsRebuildingFromItsArrivalOrLossUntilItIsInSync(t *testing.T) {
	c := newCluster(t, 5, on(1, 2, 3, 4))
	want := func(brokers ...int32) {
		t.Helper()
		if got := c.partition().Rebuilding; !slices.Equal(got, brokers) {
			t.Fatalf("%v are rebuilding, want %v", got, brokers)
		}
	}
	c.restart(2, killed)
	c.restart(3, wiped)
	c.damage(4)
	c.must(c.move(1, 2, 3, 5))
	want(3, 4, 5)
	c.expand(3)
	c.must(c.move())
	want(4)
}

func TestADamagedReplicaLeavesUnlessItIsTheLast(t *testing.T) {
	c := newCluster(t, 3, on(1, 2, 3))
	c.damage(3)
	if p := c.partition(); p.LeaderEpoch != 1 {
		t.Errorf("the leader epoch is %d", p.LeaderEpoch)
	}
	c.restart(1, func(r *Registration) { r.Damaged = []PartitionID{c.id()} })
	c.want("leader 2, isr [2]")
	c.damage(2)
	c.want("leader 2, isr [2]")
}

func TestACurrentProposalIsAcknowledgedEvenIfRefused(t *testing.T) {
	c := newCluster(t, 2, on(1, 2))
	c.shrink(2)
	proposal := c.proposal([]int32{2}, nil)
	c.restart(2)
	for range 2 {
		c.must(c.update(proposal))
		c.want("leader 1, isr [1]")
		if got := c.partition().PartitionEpoch; got != 2 {
			t.Errorf("the partition epoch is %d, want 2", got)
		}
	}
	c.restart(1)
	wantErrors(t, []error{c.update(proposal)}, kerr.StaleBrokerEpoch)
}

func TestUpdatesOfUnknownPartitionsAreIgnored(t *testing.T) {
	c := newCluster(t, 2, on(1))
	ids := []PartitionID{{}, {c.id().TopicID, -1}, {c.id().TopicID, 1}, c.id()}
	if drafts(c.image, func(d *draft) { c.must(d.updateReplicas(ReplicaUpdates{Sender: c.sender(2), Damaged: ids})) }) {
		t.Error("they made records")
	}
}

func TestMinISRFollowsItsInputs(t *testing.T) {
	const key = "min.insync.replicas"
	c := newCluster(t, 4, on(1, 2, 3))
	c.wantMinISR(2)
	c.must(c.alter(ConfigChange{IsBroker: true, Broker: metadata.AllBrokers, Changes: set(key, "1")})...)
	c.wantMinISR(1)
	c.must(c.alter(ConfigChange{IsBroker: true, Broker: metadata.AllBrokers, Replace: true})...)
	c.restart(4, withDefault(key, "1"))
	c.wantMinISR(2)
	c.restart(3, withDefault(key, "9"))
	c.wantMinISR(3)
	c.shrink(2)
	c.want("leader 1, isr [1], eligible [2 3]")
	c.set(key, "1")
	c.want("leader 1, isr [1]")
}

func TestTheExtraCopyOfAMoveDoesNotRaiseMinISR(t *testing.T) {
	c := newCluster(t, 3, on(1, 2))
	c.must(c.move(1, 3))
	c.expand(3)
	c.wantMinISR(1)
}

func TestUncleanElectionBySettingWaitsForTheTipsOfActiveReplicas(t *testing.T) {
	c := newCluster(t, 3, on(1, 2, 3))
	c.set("min.insync.replicas", "1")
	c.shrink(2, 3)
	c.fence(1)
	c.set("unclean.leader.election.enable", "true")
	c.tip(2, 0, 5)
	c.want("leader -1, isr [], eligible [1]")
	c.tip(3, 0, 6)
	c.want("leader 3, isr [3]")
}

func TestElectionsThatAnOperatorAsksFor(t *testing.T) {
	c := newCluster(t, 2, assigned("t", []int32{1, 2}, []int32{2, 1}), assigned("lone", []int32{1}))
	c.fence(1)
	named := []TopicPartition{{"t", 0}, {"t", 1}, {"lone", 0}, {"t", 2}, {"u", 0}}
	unknown, needless, behind := kerr.UnknownTopicOrPartition, kerr.ElectionNotNeeded, kerr.PreferredLeaderNotAvailable
	wantErrors(t, c.elect(ElectLeadersRequest{Partitions: named}), behind, needless, behind, unknown, unknown)
	wantErrors(t, c.elect(ElectLeadersRequest{Partitions: named[1:3], Unclean: true}), needless, kerr.EligibleLeadersNotAvailable)
	c.unfence(1)
	c.expand(1)
	wantErrors(t, c.elect(ElectLeadersRequest{All: true}), nil)
	c.want("leader 1, isr [1 2]")
}

func TestFencingSpreadsLeadershipsEvenly(t *testing.T) {
	assignment := make([][]int32, 90)
	for n := range assignment {
		assignment[n] = []int32{1, 2, 3, 4}
	}
	c := newCluster(t, 4, assigned("t", assignment...))
	c.fence(1)
	leaders := countBy(c.image.Topic("t").Partitions, func(p metadata.Partition) int32 { return p.Leader })
	if leaders[2] != 30 || leaders[3] != 30 || leaders[4] != 30 {
		t.Errorf("leaderships are %v", leaders)
	}
}

func TestFencingCostsTheSameForEachPartition(t *testing.T) {
	cost := func(partitions int) float64 {
		c := newCluster(t, 30, plain("t", partitions))
		return testing.AllocsPerRun(1, func() { newDraft(c.image).fence([]int32{1}) })
	}
	if small, large := cost(900), cost(9000); large > 10*small {
		t.Errorf("%v allocations for 9,000 partitions, %v for 900", large, small)
	}
}
