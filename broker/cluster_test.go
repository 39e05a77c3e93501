package broker_test

import (
	"slices"
	"testing"

	"github.com/klamm-io/klamm/broker"
)

func TestBrokerJoinsAClusterInTheSameProgram(t *testing.T) {
	cluster, err := broker.StartCluster(t.Context(), 2, broker.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cluster.Close(); err != nil {
			t.Error(err)
		}
		<-cluster.Done()
	})
	third := start(t, broker.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", Join: cluster.Addrs()[1:]})
	brokers, err := admin(t, third).ListBrokers(t.Context())
	if err != nil || third.ID() != 3 || !slices.Equal(brokers.NodeIDs(), []int32{1, 2, 3}) {
		t.Errorf("it joined as broker %d of %v, %v; want 3 of three", third.ID(), brokers.NodeIDs(), err)
	}
}
