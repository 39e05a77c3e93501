package replica_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
)

const producerID = 7

// send writes a value in the producer's transaction.
func (f *fixture) send(epoch int16, sequence int32, value string) {
	f.t.Helper()
	b := newBatch(value)
	b.SetProducer(producerID, epoch, sequence)
	b.SetTransactional()
	_, _, err := f.leader().ProduceVerified(b, replica.AcksAll, f.leader().Offsets().End)
	f.must(err)
	settle()
}

func (f *fixture) mark(epoch int16, commit bool, serial int64) *replica.Ack {
	f.t.Helper()
	_, ack, err := f.leader().WriteMarker(record.Marker{ProducerID: producerID, ProducerEpoch: epoch, Commit: commit}, serial)
	f.must(err)
	settle()
	return &ack
}

func (f *fixture) replica(broker int32) *replica.Partition {
	f.t.Helper()
	p, err := f.nodes[broker].Topic("orders").Replica(0)
	f.must(err)
	return p
}

// wantStable checks a replica's last stable offset, and the aborts that a consumer is told of on its way there.
func (f *fixture) wantStable(broker int32, want int64, aborted ...storage.Abort) {
	f.t.Helper()
	p := f.replica(broker)
	fetched, err := p.Fetch(p.Offsets().Start, replica.ReadCommitted, 1<<20, true)
	if f.must(err); fetched.Records != nil {
		fetched.Records.Release()
	}
	if fetched.LastStable != want || !slices.Equal(fetched.Aborted, aborted) {
		f.t.Fatalf("broker %d has %+v and the aborts %v, want %d and %v", broker, fetched.Offsets, fetched.Aborted, want, aborted)
	}
}

func TestATransactionIsStableOnEveryReplicaOnceItsMarkerIsCommitted(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.commit("plain")
		f.send(0, 0, "aborted")
		release := f.nodes[3].holdSyncs()
		ack := f.mark(1, false, 0)
		late := f.mark(1, false, 0)
		f.wantStable(1, 1)
		f.wantStable(2, 1)
		changed := make(chan struct{}, 1)
		defer f.replica(2).Watch(changed)()

		f.await(late, release, nil)
		if f.must(ack.Finish()); len(changed) == 0 {
			t.Error("a consumer that waits on a follower is not woken")
		}
		for broker := range f.nodes {
			f.wantStable(broker, 3, storage.Abort{ProducerID: producerID, FirstOffset: 1, MarkerOffset: 2})
		}
	})
}

func TestANewLeadersHighWatermarkIsNotHeldBackByAnOpenTransaction(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.send(0, 0, "open")
		f.commit("plain")
		f.nodes[3].stop()
		f.elect(2, 1, 3)
		if got := f.leader().Offsets(); got.HighWatermark != 2 || got.LastStable != 0 {
			t.Errorf("the offsets are %+v", got)
		}
	})
}

func TestAMarkerThatOnlyADeposedLeaderHadDoesNotCount(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.send(0, 0, "first")
		heal := f.cut(1, 2)
		f.mark(1, false, 0)
		f.elect(2, 1)
		heal()
		f.wantStable(1, 0)
		f.elect(1, 2)
		f.send(0, 1, "second")
		f.must(f.mark(1, true, 0).Finish())
		f.wantStable(1, 3)
		f.wantStable(2, 3)
	})
}

func TestAFollowerThatBeginsInsideATransactionLearnsHowItEnds(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1), func(f *fixture) {
		f.nodes[2].stop()
		f.elect(1)
		f.send(0, 0, "deleted")
		f.send(0, 1, "copied")
		f.must(f.nodes[1].DeleteBefore(t.Context(), []replica.Trim{{Partition: f.leader(), Offset: 1}})[0].Err)
		f.nodes[2].start()
		f.setISR(1, 2)
		f.wantStable(1, 1)
		f.wantStable(2, 1)
		f.mark(1, false, 0)
		f.wantStable(2, 3, storage.Abort{ProducerID: producerID, FirstOffset: 1, MarkerOffset: 2})
	})
}

func TestAReplicaThatWasDownGetsTheMarkerOfRecordsThatTheLeaderHasDropped(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.apply(&metadata.TopicConfigsRecord{TopicID: ordersID, Configs: map[string]string{
			"cleanup.policy": "compact", "delete.retention.ms": "1", "max.compaction.lag.ms": "1000",
		}})
		f.send(0, 0, "aborted")
		f.nodes[2].stop()
		f.setISR(1)
		f.mark(1, false, 0)
		f.send(1, 0, "committed")
		f.mark(2, true, 1)
		f.nodes[1].compact()
		f.wantValues(1, "1:\x00\x00\x00\x00\x00\x00", "2:committed", "3:\x00\x00\x00\x00\x00\x00")

		f.nodes[2].start()
		f.setISR(1, 2)
		f.wantStable(2, 4, storage.Abort{ProducerID: producerID, FirstOffset: 0, MarkerOffset: 1})
		time.Sleep(time.Minute)
		f.wantValues(1, "2:committed", "3:\x00\x00\x00\x00\x00\x00")
	})
}

func TestWithWriteCachingAReplicaThatIsDownHoldsBackEveryTombstone(t *testing.T) {
	withOrders(t, ids(1, 2), ids(1, 2), func(f *fixture) {
		f.deleteKey()
		configs := maps.Clone(f.image.Topic("orders").Configs)
		configs["write.caching"] = "true"
		f.apply(&metadata.TopicConfigsRecord{TopicID: ordersID, Configs: configs})
		f.nodes[2].stop()
		f.nodes[1].compact()
		f.wantValues(1, "1:", "2:kept")
	})
}

func TestFetchWhileEndsAtTheFirstBatchThatIsRefused(t *testing.T) {
	withOrders(t, ids(1), ids(1), func(f *fixture) {
		f.commit("a", "b", "c", "d")
		fetched, err := f.leader().FetchWhile(1, replica.ReadCommitted, func(b record.Batch) bool { return b.BaseOffset() < 3 })
		f.must(err)
		defer fetched.Records.Release()
		if fetched.Records.Len() != 2*len(newBatch("b")) || !fetched.More {
			t.Errorf("got %d bytes, and more: %t", fetched.Records.Len(), fetched.More)
		}
	})
}
