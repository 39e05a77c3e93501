package api

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

func vantageAt(reached string) vantage {
	return vantage{nodeID: 1, listener: "A", reached: net.TCPAddrFromAddrPort(netip.MustParseAddrPort(reached))}
}

func TestHostOfAnotherBroker(t *testing.T) {
	for _, test := range []struct{ reached, advertised, replication, want string }{
		{"192.0.2.1:1", "kafka2", "192.0.2.2:1", "kafka2"},
		{"192.0.2.1:1", "", "192.0.2.2:1", "192.0.2.2"},
		{"127.0.0.1:1", "", "[2001:db8::2]:1", "2001:db8::2"},
		{"192.0.2.1:1", "", "127.0.0.1:1", "192.0.2.1"},
		{"127.0.0.1:1", "", "127.0.0.2:1", "127.0.0.2"},
	} {
		broker := &metadata.Broker{ID: 2, ReplicationAddress: test.replication, Endpoints: []metadata.Endpoint{{Listener: "A", Host: test.advertised}}}
		if got, ok := vantageAt(test.reached).endpoint(broker); !ok || got.Host != test.want {
			t.Errorf("%+v: got %q", test, got.Host)
		}
	}
}

// viewOf returns broker 1's view of some brokers.
func viewOf(tb testing.TB, brokers ...metadata.Broker) *view {
	tb.Helper()
	var records []metadata.Record
	for _, broker := range brokers {
		records = append(records, &metadata.BrokerRecord{Broker: broker})
	}
	image, _, err := metadata.Empty().Apply(1, records...)
	if err != nil {
		tb.Fatal(err)
	}
	return &view{image: image, live: vantageAt("127.0.0.1:1").liveBrokers(image), version: 12}
}

var onA = []metadata.Endpoint{{Listener: "A", Host: "h"}}

func TestAdminRequestsGoToABrokerThatWillStay(t *testing.T) {
	v := viewOf(t, metadata.Broker{ID: 0, Endpoints: onA, Fenced: true}, metadata.Broker{ID: 1, Endpoints: onA, Stopping: true},
		metadata.Broker{ID: 2}, metadata.Broker{ID: 3, Endpoints: onA})
	if got := vantageAt("127.0.0.1:1").adminBroker(v.image, v.live); got != 3 {
		t.Errorf("got broker %d, want 3", got)
	}
}

func TestLeaderThatLacksTheClientsListener(t *testing.T) {
	v := viewOf(t, metadata.Broker{ID: 2})
	for version, want := range map[int16]*kerr.Error{5: kerr.LeaderNotAvailable, 6: kerr.ListenerNotFound} {
		v.version = version
		if got := v.partitionMetadata(0, &metadata.Partition{Leader: 2, Replicas: []int32{2}}); got.ErrorCode != want.Code || got.Leader != -1 {
			t.Errorf("v%d: got %+v, want %v", version, got, want)
		}
	}
}

func TestPartitionWithNoLeaderNamesItsLastKnownReplicas(t *testing.T) {
	p := &metadata.Partition{Leader: metadata.NoLeader, Replicas: []int32{1, 2}, Vacancy: &metadata.Vacancy{LastKnown: []int32{2}}}
	got := describedPartition(viewOf(t).live, 0, p)
	if !slices.Equal(got.LastKnownELR, []int32{2}) || got.EligibleLeaderReplicas == nil || len(got.OfflineReplicas) != 2 {
		t.Errorf("got %+v", got)
	}
}

func BenchmarkMetadataOf50000Partitions(b *testing.B) {
	brokers := make([]metadata.Broker, 30)
	for i := range brokers {
		brokers[i] = metadata.Broker{ID: int32(i), Endpoints: onA, Fenced: i == 0}
	}
	v, topic := viewOf(b, brokers...), &metadata.Topic{Name: "wide"}
	for n := range int32(50_000) {
		replicas := []int32{n % 30, (n + 1) % 30, (n + 2) % 30}
		topic.Partitions = append(topic.Partitions, metadata.Partition{Leader: n % 30, Replicas: replicas, ISR: replicas})
	}
	for b.Loop() {
		v.topicMetadata(topic)
	}
}
