package replica_test

import (
	"maps"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// deleteKey commits a value and its tombstone to a compacted topic, and a record with another key after them.
func (f *fixture) deleteKey() {
	f.apply(&metadata.TopicConfigsRecord{TopicID: ordersID, Configs: map[string]string{
		"cleanup.policy": "compact", "delete.retention.ms": "1", "max.compaction.lag.ms": "1000",
	}})
	f.commit("doomed")
	for _, r := range [][2][]byte{{[]byte("key"), nil}, {[]byte("other"), []byte("kept")}} {
		var b record.Builder
		b.Add(time.Now().UnixMilli(), r[0], r[1])
		_, _, err := f.leader().Produce(b.Build(), replica.AcksAll)
		f.must(err)
	}
	settle()
}

func (n *node) compact() {
	n.store.Start()
	time.Sleep(time.Minute)
}

func TestIdleFollowersLearnThatEveryReplicaHasATombstone(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.deleteKey()
		f.nodes[3].stop()
		f.elect(1, 2)
		f.nodes[2].compact()
		f.wantValues(2, "1:", "2:kept")
		f.nodes[3].start()
		time.Sleep(time.Minute)
		f.wantValues(2, "2:kept")
	})
}

func TestRebuildingReplicaKeepsNoValueWhoseTombstoneItsNextLeaderHasDropped(t *testing.T) {
	withOrders(t, ids(1, 2, 3), ids(1, 2, 3), func(f *fixture) {
		f.deleteKey()
		f.nodes[2].compact()
		f.wantValues(2, "2:kept")
		f.apply(&metadata.BrokerConfigsRecord{BrokerID: 1, Configs: map[string]string{"leader.replication.throttled.rate": "1"}})
		configs := maps.Clone(f.image.Topic("orders").Configs)
		configs["leader.replication.throttled.replicas"] = "*"
		f.apply(&metadata.TopicConfigsRecord{TopicID: ordersID, Configs: configs})

		n := f.nodes[3]
		n.stop()
		f.change(func(p *metadata.Partition) { p.LeaderEpoch, p.ISR, p.Rebuilding = 1, ids(1, 2), ids(3) })
		n.disk = memfs.New()
		n.start()
		f.wantValues(3, "0:doomed")
		n.stop()
		f.elect(2)
		n.start()
		f.wantValues(3, "2:kept")
	})
}
