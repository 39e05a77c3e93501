package api_test

import (
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func TestEveryAdvertisedVersionIsServedAndNoOther(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		answered := func(key, version int16) bool {
			c, req := m.Dial(), kmsg.RequestForKey(key)
			defer c.Close()
			req.SetVersion(version)
			if produce, ok := req.(*kmsg.ProduceRequest); ok {
				produce.Acks = 1
			}
			c.Send(req)
			_, err := c.Receive(req)
			if err != nil && !errors.Is(err, io.EOF) {
				t.Errorf("%s v%d: %v", kmsg.NameForKey(key), version, err)
			}
			return err == nil
		}
		listed := nodetest.Ask[*kmsg.ApiVersionsResponse](m.Dial(), kmsg.NewPtrApiVersionsRequest()).ApiKeys
		for key := range int16(kmsg.MaxKey + 1) {
			if kmsg.RequestForKey(key) == nil {
				continue
			}
			i := slices.IndexFunc(listed, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == key })
			for version := range kmsg.RequestForKey(key).MaxVersion() + 1 {
				want := i >= 0 && listed[i].MinVersion <= version && version <= listed[i].MaxVersion &&
					(key != kmsg.Produce.Int16() || version >= 3)
				if got := answered(key, version); got != want {
					t.Errorf("%s v%d: answered is %v, want %v", kmsg.NameForKey(key), version, got, want)
				}
			}
		}
	})
}

func TestAPIVersionsChecksWhomTheClientMeantToReach(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		cluster := m.Node.ClusterID()
		for _, tt := range []struct {
			name    string
			cluster *string
			node    int32
			want    error
		}{
			{"a-1.b", nil, -1, nil},
			{"a", &cluster, 1, nil},
			{"a b", nil, -1, kerr.InvalidRequest},
			{"a", nil, 1, kerr.InvalidRequest},
			{"a", &cluster, 2, kerr.RebootstrapRequired},
			{"a", new("other"), 1, kerr.RebootstrapRequired},
		} {
			resp := nodetest.Ask[*kmsg.ApiVersionsResponse](m.Dial(), &kmsg.ApiVersionsRequest{
				Version: 5, ClientSoftwareName: tt.name, ClientSoftwareVersion: "1", ClusterID: tt.cluster, NodeID: tt.node,
			})
			if got := kerr.ErrorForCode(resp.ErrorCode); !errors.Is(got, tt.want) {
				t.Errorf("%+v: got %v", tt, got)
			}
		}
	})
}

func TestListOffsetsKnowsEachSpecialTimestampFromItsVersion(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		m.Produce("orders", 0, "a", "b")
		list := func(version int16, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
			asked := kmsg.NewListOffsetsRequestTopicPartition()
			asked.Timestamp = timestamp
			req := &kmsg.ListOffsetsRequest{Version: version, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
				{Topic: "orders", Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}},
			}}
			return nodetest.Ask[*kmsg.ListOffsetsResponse](m.Dial(), req).Topics[0].Partitions[0]
		}
		for _, tt := range []struct {
			timestamp, offset int64
			version           int16
		}{{-3, 0, 7}, {-4, 0, 8}, {-5, -1, 9}, {-6, -1, 11}} {
			if got := list(tt.version, tt.timestamp); got.ErrorCode != 0 || got.Offset != tt.offset {
				t.Errorf("%+v: got %+v", tt, got)
			}
			if got := list(tt.version-1, tt.timestamp); got.ErrorCode != kerr.UnsupportedVersion.Code || got.Offset != -1 {
				t.Errorf("%+v, a version too early: got %+v", tt, got)
			}
		}
		for timestamp, want := range map[int64]int64{-1: 2, -2: 0, 0: 0, time.Now().UnixMilli() + 1: 2} {
			if got := list(0, timestamp).OldStyleOffsets; !slices.Equal(got, []int64{want}) {
				t.Errorf("v0 gives %v for timestamp %d, want %d", got, timestamp, want)
			}
		}
	})
}

func TestProducerIDsAreNeverGivenTwice(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		given := map[int64]bool{}
		for _, count := range []int{1100, 2} { // The first is more than a block.
			for c := m.Dial(); count > 0; count-- {
				resp := nodetest.Ask[*kmsg.InitProducerIDResponse](c, kmsg.NewPtrInitProducerIDRequest())
				if resp.ErrorCode != 0 || resp.ProducerID < 0 || given[resp.ProducerID] {
					t.Fatalf("after %d ids, got %+v", len(given), resp)
				}
				given[resp.ProducerID] = true
			}
			m.Crash(1)
			m.MustBoot()
		}
	})
}

func TestDescribeLogDirsAndProducers(t *testing.T) {
	withOrders(t, nil, func(t *testing.T, m *nodetest.Machine) {
		c, batch := m.Dial(), idempotentBatch(7, 0)
		mustProduce(t, c, produceTo("orders", batch, 1), nil, 0)

		dirs, err := kadm.NewClient(m.Client()).DescribeBrokerLogDirs(t.Context(), 1, nil)
		if err != nil || len(dirs) != 1 {
			t.Fatalf("DescribeLogDirs gave %+v, %v", dirs, err)
		}
		if got := dirs.SortedPartitions(); len(got) != 3 || got[0].Size != 0 || got[1].Size != int64(len(batch)) {
			t.Errorf("got %+v, want three partitions with one batch in the second", got)
		}
		named := nodetest.Ask[*kmsg.DescribeLogDirsResponse](c, &kmsg.DescribeLogDirsRequest{
			Version: 4, Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: "orders", Partitions: []int32{1, 1, 9}}, {Topic: "missing"}},
		}).Dirs[0]
		if len(named.Topics) != 1 || len(named.Topics[0].Partitions) != 1 || named.UsableBytes <= 0 {
			t.Errorf("got %+v, want one partition and the free space", named)
		}

		got := nodetest.Ask[*kmsg.DescribeProducersResponse](c, &kmsg.DescribeProducersRequest{
			Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "orders", Partitions: []int32{1, 1, 9}}},
		}).Topics[0].Partitions
		if len(got) != 2 || len(got[0].ActiveProducers) != 1 || got[0].ActiveProducers[0].ProducerID != 7 ||
			got[1].ErrorCode != kerr.UnknownTopicOrPartition.Code {
			t.Errorf("got %+v, want producer 7 once, and then an unknown partition", got)
		}
	})
}

func TestDataRequestsNeedTheirRights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, withACLs)
		m.CreateTopic("orders", 1, nil)
		m.Produce("orders", 0, "a")
		c, admin := m.Dial(), kadm.NewClient(m.Client())

		addACLs(t, c, "allow all topic *", "deny write topic *")
		mustProduce(t, c, produceTo("orders", batchOf("b"), 0), kerr.TopicAuthorizationFailed, -1)
		mustProduce(t, c, produceTo("missing", batchOf("b"), 0), kerr.TopicAuthorizationFailed, -1)

		addACLs(t, c, "deny delete topic *")
		var offsets kadm.Offsets
		offsets.AddOffset("orders", 0, 1, -1)
		if deleted, _ := admin.DeleteRecords(t.Context(), offsets); len(deleted) > 0 && deleted.Error() == nil {
			t.Errorf("DeleteRecords gave %+v", deleted)
		}
		mustFetch(t, c, fetchFrom("orders", 0, 0), "0:a")

		addACLs(t, c, "deny read topic orders")
		mustFetch(t, c, fetchFrom("orders", 0, 0), "0:TOPIC_AUTHORIZATION_FAILED")
	})
}
