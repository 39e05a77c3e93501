package replica_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
)

func TestSilentFollowerIsDroppedInSecondsButOnlyByTheController(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.cut(1, 3)
		time.Sleep(time.Minute)
		f.wantProposal(nil, nil) // It lacks nothing.
		ack := f.produce(replica.AcksAll, "a")
		time.Sleep(5 * time.Second)
		f.wantProposal(nil, ids(3))
		f.await(ack, func() { f.setISR(1, 2) }, nil)
	})
}

func TestSlowFollowerIsDroppedAfterTheLagTime(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		defer f.nodes[3].holdSyncs()()
		f.produce(replica.AcksAll, "a")
		time.Sleep(28 * time.Second)
		f.wantProposal(nil, nil)
		time.Sleep(4 * time.Second)
		f.wantProposal(nil, ids(3))
	})
}

func TestFollowerThatIsAlwaysALittleBehindStaysInSync(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.net.Delay("1", "2", 200*time.Millisecond)
		for range 1000 {
			f.produce(replica.AcksAll, "a")
		}
		f.wantProposal(nil, nil)
	})
}

func TestFollowerOfABusyLeaderJoins(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.net.Delay("1", "2", 120*time.Millisecond)
		f.produce(replica.AcksLeader, "a", "b")
		f.setISR(1)
		for range 30 {
			f.produce(replica.AcksLeader, "c") // Alone in sync, the leader commits each before the follower has it.
		}
		f.wantProposal(ids(2), nil)
	})
}

func TestHighWatermarkWaitsForAProposedFollowerUntilTheControllerHasAnswered(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1), func(f *fixture) {
		f.wantProposal(ids(2), nil)
		f.nodes[2].stop()
		ack := f.produce(replica.AcksAll, "a")
		time.Sleep(time.Minute)
		f.await(ack, func() { f.setISR(1) }, nil)
	})
}

func TestFencedFollowerIsProposedOnceItIsUnfenced(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		broker := *f.image.Broker(2)
		broker.Fenced = true
		f.apply(&metadata.BrokerRecord{Broker: broker})
		f.setISR(1)
		f.commit("a")
		f.wantProposal(nil, nil)
		broker.Fenced = false
		f.apply(&metadata.BrokerRecord{Broker: broker})
		f.wantProposal(ids(2), nil)
	})
}

func TestDeposedLeaderThatHasNotHeardAcknowledgesNothing(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.commit("a")
		old := f.leader()
		f.nodes[1].deaf = true
		f.elect(2, 3)
		_, ack, err := old.Produce(newBatch("lost"), replica.AcksAll)
		f.must(err)
		f.commit("b")
		time.Sleep(time.Minute)
		f.await(&ack, func() { f.nodes[1].hear(); settle() }, kerr.NotLeaderForPartition)
		f.wantValues(1, "0:a", "1:b")
	})
}

func TestReplicasOfALeaderlessPartitionReportWhereTheyEnd(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.commit("a")
		f.cut(1, 2)
		f.produce(replica.AcksLeader, "b")
		f.change(func(p *metadata.Partition) {
			p.Leader, p.LeaderEpoch, p.ISR = metadata.NoLeader, 1, nil
			p.Vacancy = &metadata.Vacancy{Tips: []metadata.Tip{{Broker: 2, End: 1}}}
		})
		if tips := f.reported().Tips; len(tips) != 1 || tips[0].End != 2 || tips[0].LastEpoch != 0 || tips[0].LeaderEpoch != 1 {
			f.t.Errorf("the tips are %+v, want only that of broker 1", tips)
		}
	})
}

func TestLeaderThatIsCutOffFromEverybodySendsItsProducersAway(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		heal := f.cut(1, 2)
		f.nodes[1].outOfContact.Store(true)
		f.await(f.produce(replica.AcksAll, "a"), func() { time.Sleep(4 * time.Second) }, kerr.NotLeaderForPartition)
		_, _, err := f.leader().Produce(newBatch("b"), replica.AcksAll)
		f.want(err, kerr.NotLeaderForPartition)
		heal()
		f.nodes[1].outOfContact.Store(false)
		f.commit("c")
	})
}
