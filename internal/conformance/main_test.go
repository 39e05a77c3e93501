package conformance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
)

// patience is how long a test waits for what must happen. A request that must not wait out its own
// timeout is given forever, so that it fails by this limit and needs no stopwatch.
const (
	patience      = time.Minute
	foreverMillis = 10 * 60 * 1000
)

var (
	brokerDir string
	broker    *rig.Broker  // Set by the first dial.
	cluster   *rig.Cluster // Set by the first test that needs it.
)

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	// The tests mostly wait, so the number of cores should not limit them. The command line still wins.
	if err := flag.Set("test.parallel", "64"); err != nil {
		return err
	}
	if brokerDir, err = os.MkdirTemp("", "klamm-conformance-"); err != nil {
		return err
	}
	defer os.RemoveAll(brokerDir)

	failed := m.Run() != 0
	if cluster != nil {
		for _, n := range cluster.Nodes {
			if failed {
				fmt.Fprintf(os.Stderr, "The log of node %d ends:\n%s\n", n.ID, n.Log())
			}
		}
		cluster.Close()
	}
	for _, b := range []*rig.Broker{broker, strict.Broker, lenient.Broker} {
		if b == nil {
			continue
		}
		if failed {
			fmt.Fprintf(os.Stderr, "The log of the broker at %s ends:\n%s\n", b.Addr, b.Log())
		}
		err = errors.Join(err, b.Stop())
	}
	return errors.Join(err, strict.checkLog(), lenient.checkLog())
}

// startBroker runs inside a test, not in TestMain: only there does the go command note the variables
// and the source files that rig reads, without which it would reuse a result that no longer holds.
var startBroker = sync.OnceValue(func() (err error) {
	broker, err = rig.Start(context.Background(), rig.Options{Dir: brokerDir, Settings: loneSettings()})
	return err
})

func loneSettings() map[string]string {
	settings := map[string]string{
		"num.partitions":                   "3",
		"offsets.topic.num.partitions":     "3",
		"group.initial.rebalance.delay.ms": "0",
		"group.min.session.timeout.ms":     "500",
		"log.cleaner.backoff.ms":           "100",
		"log.retention.check.interval.ms":  "100",

		"transaction.state.log.num.partitions":         "3",
		"share.coordinator.state.topic.num.partitions": "3",
		"group.consumer.min.session.timeout.ms":        "500",
		"group.consumer.min.heartbeat.interval.ms":     "100",
		"group.share.min.session.timeout.ms":           "500",
		"group.share.min.heartbeat.interval.ms":        "100",
		"group.share.min.record.lock.duration.ms":      "1000",
	}
	if rig.TestingKafka() {
		settings["log.initial.task.delay.ms"] = "0" // Or retention starts after 30 s.
		settings["transaction.abort.timed.out.transaction.cleanup.interval.ms"] = "100"
	}
	return settings
}

// startCluster starts three nodes that are both broker and controller, in the racks r1 to r3.
var startCluster = sync.OnceValue(func() (err error) {
	settings := map[string]string{
		"auto.leader.rebalance.enable":     "false", // The tests move leaders themselves.
		"offsets.topic.num.partitions":     "3",
		"offsets.topic.replication.factor": "3",

		"transaction.state.log.num.partitions":     "3",
		"transaction.state.log.replication.factor": "3",
	}
	security := rig.Security{Users: map[string]string{"alice": alicePassword}, ACLs: true}
	cluster, err = rig.StartCluster(context.Background(), rig.ClusterOptions{
		Options: rig.Options{Dir: filepath.Join(brokerDir, "cluster"), Settings: settings, Security: security}, DynamicQuorum: true,
	})
	return err
})

// restart kills the broker, starts it again, and returns a new connection.
func restart(t *testing.T) *client {
	t.Helper()
	broker.Kill()
	if err := broker.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	return dial(t)
}

// parallel marks t as parallel and returns a new connection.
func parallel(t *testing.T) *client {
	t.Helper()
	t.Parallel()
	return dial(t)
}
