package node_test

import (
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/node"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// startLocal runs a local cluster on a machine's disk and network.
func startLocal(t *testing.T, m *nodetest.Machine, count int, listen string, settings map[string]string) (*node.Local, error) {
	sources := config.Sources{DataDir: nodetest.DataDir, Listen: listen, Set: settings}
	cfg, _, err := config.Load(sources)
	if err != nil {
		t.Fatal(err)
	}
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	return node.StartLocal(t.Context(), node.Options{Config: cfg, FS: m.Disk, Listen: m.Net.Listen, Dial: m.Net.Dial, Logger: logger}, sources, count)
}

func TestLocalClusterRestartsGrowsAndRefillsAWipedNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.New(t, nil)
		run := func(count int, use func()) {
			t.Helper()
			local, err := startLocal(t, m, count, "localhost:9092", nil)
			if err != nil {
				t.Fatal(err)
			}
			if got := local.Addresses(); len(got) != count || got[count-1] != address(count-1) {
				t.Errorf("the nodes are at %v, want %d consecutive ports", got, count)
			}
			use()
			if err := local.Close(); err != nil {
				t.Fatal(err)
			}
			<-local.Done()
		}
		run(3, func() {
			if made, err := kadm.NewClient(m.Client()).CreateTopic(t.Context(), 1, -1, nil, "orders"); err != nil || made.ReplicationFactor != 3 {
				t.Errorf("made %+v, %v; want three replicas", made, err)
			}
			m.Produce("orders", 0, "a")
		})
		if err := vfs.RemoveAll(m.Disk, nodetest.DataDir+"/node1"); err != nil {
			t.Fatal(err)
		}
		run(4, func() { wantValues(t, m, "orders", 0, "a") })

		_, err := startLocal(t, m, 3, "localhost:9092", nil)
		wantError(t, err, "holds a cluster of 4 nodes")
		wantError(t, m.Boot(), "start it with --nodes 4")
	})
}

func TestLocalClusterRefusesWhatItCannotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.New(t, nil)
		refuse := func(count int, listen string, settings map[string]string, want string) {
			t.Helper()
			_, err := startLocal(t, m, count, listen, settings)
			wantError(t, err, want)
		}
		refuse(0, "localhost:9092", nil, "from 1 to 30 nodes")
		refuse(3, "localhost:65534", nil, "listen on a lower one")
		refuse(3, "192.0.2.1:9092", nil, "over loopback")
		refuse(3, "localhost:9092", map[string]string{"node.id": "4"}, "node.id describes one node")
		taken, _ := m.Net.Listen("tcp", address(2))
		refuse(3, "localhost:9092", nil, "cannot listen on "+address(2))
		_ = taken.Close()
		m.MustBoot() // Which needs the first port and an empty folder.
		refuse(3, "localhost:9192", nil, "belongs to a single node")
	})
}
