package api_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// Clients do not split these requests, so a connection that is closed on one would be closed on every retry.
func TestRequestsAboutEveryTopicOfALargeClusterAreAnswered(t *testing.T) {
	var (
		fetch    = &kmsg.FetchRequest{Version: 12, SessionEpoch: -1}
		meta     = &kmsg.MetadataRequest{Version: 12}
		list     = &kmsg.ListOffsetsRequest{Version: 7}
		epochs   = &kmsg.OffsetForLeaderEpochRequest{Version: 4}
		offsets  = &kmsg.OffsetFetchRequest{Version: 7, Group: "g"}
		trim     = &kmsg.DeleteRecordsRequest{Version: 2}
		dirs     = &kmsg.DescribeLogDirsRequest{Version: 4}
		describe = &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 1}
		configs  = &kmsg.DescribeConfigsRequest{Version: 4}
	)
	for i := range 10_000 {
		name := fmt.Sprint(strings.Repeat("tenant.", 15), i)
		fetch.Topics = append(fetch.Topics, kmsg.FetchRequestTopic{Topic: name, Partitions: make([]kmsg.FetchRequestTopicPartition, 1)})
		meta.Topics = append(meta.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		list.Topics = append(list.Topics, kmsg.ListOffsetsRequestTopic{Topic: name})
		epochs.Topics = append(epochs.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: name})
		offsets.Topics = append(offsets.Topics, kmsg.OffsetFetchRequestTopic{Topic: name})
		trim.Topics = append(trim.Topics, kmsg.DeleteRecordsRequestTopic{Topic: name})
		dirs.Topics = append(dirs.Topics, kmsg.DescribeLogDirsRequestTopic{Topic: name})
		describe.Topics = append(describe.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
		configs.Resources = append(configs.Resources,
			kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
	}
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		for _, req := range []kmsg.Request{fetch, meta, list, epochs, offsets, trim, dirs, describe, configs} {
			nodetest.Ask[kmsg.Response](m.Dial(), req)
		}
	})
}

func TestCommitOfTenThousandPartitionsSurvivesACrash(t *testing.T) {
	const topic, group, partitions = "orders.payments.settled", "settlement-reconciler", 10_000
	onGroupNode(t, nil, func(n *groupNode) {
		n.CreateTopic(topic, partitions, nil)
		commit := offsetCommitOf(8, group, 7, topic)
		for p := range int32(partitions - 1) {
			commit.Topics[0].Partitions = append(commit.Topics[0].Partitions,
				kmsg.OffsetCommitRequestTopicPartition{Partition: p + 1, Offset: 7})
		}
		code := nodetest.Ask[*kmsg.OffsetCommitResponse](n.conn, commit).Topics[0].Partitions[0].ErrorCode
		n.wantCode("OffsetCommit", code, nil)
		n.Crash(1)
		n.boot()
		if got := len(n.offsets(8, group, nil)); got != partitions {
			n.t.Errorf("the group has %d offsets, want %d", got, partitions)
		}
	})
}

func TestDeleteRecordsSyncsItsPartitionsSideBySide(t *testing.T) {
	const partitions, syncTime = 50, 10 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		m.CreateTopic("x", partitions, nil)
		client := m.Client()
		var ends kadm.Offsets
		for p := range int32(partitions) {
			if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "x", Partition: p}).FirstErr(); err != nil {
				t.Fatal(err)
			}
			ends.AddOffset("x", p, 1, -1)
		}
		var syncs atomic.Int64
		m.Disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync {
				syncs.Add(1)
				time.Sleep(syncTime)
			}
			return nil
		})
		defer m.Disk.SetHook(nil)
		start := time.Now()
		deleted, err := kadm.NewClient(client).DeleteRecords(t.Context(), ends)
		if err != nil || deleted.Error() != nil || len(deleted["x"]) != partitions {
			t.Fatalf("DeleteRecords gave %v, %v", deleted, err)
		}
		if took := time.Since(start); took > 10*syncTime {
			t.Errorf("%d syncs of %v took %v", syncs.Load(), syncTime, took)
		}
	})
}
