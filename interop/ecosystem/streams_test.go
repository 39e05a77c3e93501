package ecosystem

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestStreamsCountsExactlyWhileBrokersAndItAreKilled(t *testing.T) {
	skipUnlessSlow(t)
	argv := java(t, install(t, "streams"), "WordCount")
	b, cluster := startCluster(t)
	b.createTopic("words", 4, nil)
	b.createTopic("counts", 3, nil)
	argv = append(argv, b.bootstrap(), t.TempDir())
	stopFeeding := feedWords(t, b)

	app := startProgram(t, "streams", argv...)
	killApp := func() {
		b.awaitOpenTransaction("counts")
		app.kill()
		app = startProgram(t, "streams", argv...)
		awaitNewCounts(t, b, "a kill of the application")
	}
	awaitNewCounts(t, b, "the start")
	killApp()
	for _, n := range cluster.Nodes { // Each leader and each coordinator dies at least once.
		b.awaitOpenTransaction("counts")
		n.Kill()
		awaitNewCounts(t, b, fmt.Sprint("a kill of node ", n.ID))
		relaunch(t, cluster, n)
	}
	b.awaitOpenTransaction("counts")
	for _, n := range cluster.Nodes {
		n.Kill()
	}
	app.kill()
	relaunch(t, cluster, cluster.Nodes...)
	app = startProgram(t, "streams", argv...)
	awaitNewCounts(t, b, "a kill of everything")
	for b.countAborted("counts") == 0 { // Each kill may have come just after a commit.
		killApp()
	}

	fed := stopFeeding()
	want := map[string][]string{}
	for _, word := range fed {
		want[word] = append(want[word], fmt.Sprint(len(want[word])+1))
	}
	b.awaitGroup("word-count", "words", b.highWatermarks("words"))
	got := map[string][]string{}
	for _, r := range b.awaitCommitted("counts", len(fed)) {
		got[string(r.Key)] = append(got[string(r.Key)], string(r.Value))
	}
	must(t, same("the counts of each word", got, want))
	t.Logf("%d words counted, and %d counts aborted", len(fed), b.countAborted("counts"))
}

// feedWords writes words at a steady rate. The function that it returns stops that, and returns all that were written.
func feedWords(t *testing.T, b *brokers) (stop func() []string) {
	ctx, cancel := context.WithCancel(t.Context())
	var (
		feeding sync.WaitGroup
		words   []string
	)
	feeding.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			var batch []*kgo.Record
			for range 10 {
				word := fmt.Sprint("word-", len(words)%23)
				words, batch = append(words, word), append(batch, &kgo.Record{Topic: "words", Value: []byte(word)})
			}
			if err := b.client.ProduceSync(t.Context(), batch...).FirstErr(); err != nil && !t.Failed() {
				t.Errorf("write words: %v", err)
			}
		}
	})
	t.Cleanup(func() {
		b.client.Close() // Nothing else ends a write to dead brokers.
		feeding.Wait()
	})
	return func() []string {
		cancel()
		feeding.Wait()
		return words
	}
}

// awaitNewCounts returns once every partition has stable records that were written after the call.
func awaitNewCounts(t *testing.T, b *brokers, after string) {
	t.Helper()
	const margin = 100 // More than the markers of the transactions that were open.
	start, before := time.Now(), b.highWatermarks("counts")
	eventually(t, func(context.Context) error {
		for partition, stable := range b.lastStable("counts") {
			if err := atLeast(fmt.Sprintf("after %s, the last stable offset of partition %d", after, partition), stable, before[partition]+margin); err != nil {
				return err
			}
		}
		return nil
	})
	t.Logf("counting %v after %s", time.Since(start).Round(time.Second), after)
}

func relaunch(t *testing.T, cluster *rig.Cluster, nodes ...*rig.Node) {
	t.Helper()
	for _, n := range nodes {
		must(t, n.Launch())
	}
	must(t, cluster.AwaitHealthy(t.Context()))
}
