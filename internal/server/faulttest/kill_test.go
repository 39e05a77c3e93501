//go:build !race

package faulttest

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

var kills = flag.Int("kills", 4, "how many times the real broker is killed")

// startBroker runs the real binary until the test ends.
func startBroker(t *testing.T, settings map[string]string) *rig.Broker {
	t.Helper()
	return startBrokerWith(t, rig.Options{Settings: settings})
}

func startBrokerWith(t *testing.T, opts rig.Options) *rig.Broker {
	t.Helper()
	opts.Dir = t.TempDir()
	broker, err := rig.StartKlamm(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the broker's log ends:\n%s", broker.Log())
		}
		broker.Kill()
	})
	return broker
}

// The page cache outlives a process, so even cached writes must survive.
func TestKillUnderLoadLosesNothing(t *testing.T) {
	for _, caching := range []string{"false", "true"} {
		t.Run("caching="+caching, func(t *testing.T) {
			t.Parallel()
			broker := startBroker(t, map[string]string{
				"log.write.caching": caching, "offsets.topic.num.partitions": "2",
				"log.cleaner.backoff.ms": "50", "log.retention.check.interval.ms": "50",
			})
			load := &workload{seed: *firstSeed, pace: 2 * time.Millisecond, connect: []kgo.Opt{kgo.SeedBrokers(broker.Addr)}}
			if err := load.start(); err != nil {
				t.Fatal(err)
			}
			killAndRestart := func() bool {
				load.noteFault("SIGKILL")
				broker.Kill()
				err := broker.Restart(t.Context())
				load.fail(err)
				return err == nil
			}
			random, up := rand.New(rand.NewPCG(load.seed, 0)), true
			for i := 0; i < *kills && up; i++ {
				up = load.awaitAcks(random.Int64N(2000)) && killAndRestart()
			}
			load.finish()
			if up && killAndRestart() {
				load.audit()
			}
			load.judge(t)
			load.checkVariety(t)
		})
	}
}
