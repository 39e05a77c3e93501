package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/checker"
)

// patience bounds each wait for something that must happen.
const patience = 2 * time.Minute

// topic is a topic of the workload, and how it is written to.
type topic struct {
	name       string
	partitions int32
	settings   map[string]string
	// A producer sends up to burst records at once, each with up to valueBytes of padding.
	burst, valueBytes int
	batchBytes        int32
	keys              int // How many there are, if the topic is compacted.
	life              int // Tells apart the topics that have had this name.
}

func (t topic) partition(n int32) string { return fmt.Sprintf("%s#%d-%d", t.name, t.life, n) }

// The small segments roll every few bursts. Bulk writes are large enough to bypass the journal.
var (
	plain   = smallTopic("plain", 3, 0, "cleanup.policy", "delete")
	keyed   = smallTopic("keyed", 2, 10, "cleanup.policy", "compact", "min.cleanable.dirty.ratio", "0.01")
	passing = smallTopic("passing", 2, 0)
	bulk    = topic{
		name: "bulk", partitions: 1, burst: 1, valueBytes: 400 << 10, batchBytes: 1_000_000,
		settings: map[string]string{"segment.bytes": "1048576"},
	}
	lasting = []topic{plain, keyed, bulk}
)

func smallTopic(name string, partitions int32, keys int, settings ...string) topic {
	t := topic{
		name: name, partitions: partitions, burst: 20, valueBytes: 200, batchBytes: 1024, keys: keys,
		settings: map[string]string{"internal.segment.bytes": "4096"},
	}
	for i := 0; i < len(settings); i += 2 {
		t.settings[settings[i]] = settings[i+1]
	}
	return t
}

// workload is a set of franz-go clients that keep a broker busy through its restarts, and note all that they see.
type workload struct {
	seed uint64
	// pace is the usual pause between the steps of a client.
	pace    time.Duration
	connect []kgo.Opt

	history checker.History
	acks    atomic.Int64
	serial  atomic.Int64 // Numbers the clients.

	clients  sync.WaitGroup
	stopping context.Context // Ends when no more steps are to be begun.
	stop     context.CancelFunc

	mu       sync.Mutex
	failures []error
}

// start creates the topics and sets the clients going.
func (w *workload) start() error {
	w.stopping, w.stop = context.WithCancel(context.Background())
	admin := w.newClient()
	defer admin.Close()
	for _, t := range lasting {
		if err := admin.create(t); err != nil {
			return err
		}
	}
	for _, t := range []topic{plain, plain, keyed, keyed} {
		w.repeat(1, w.newProducer(t), func(c *client) error { return c.produce(t) })
	}
	w.repeat(4, w.newProducer(bulk), func(c *client) error { return c.produce(bulk) })
	w.repeat(1, w.newConsumer(), (*client).consume)
	w.repeat(8, w.newClient(), (*client).trim)
	w.repeat(2, w.newClient(), (*client).askForProducerID)
	w.repeat(4, w.newClient(), (*client).passThroughTopic)
	return nil
}

// repeat runs a client's step until the workload stops or the step fails, with so many paces in between.
func (w *workload) repeat(paces time.Duration, c *client, step func(*client) error) {
	w.clients.Go(func() {
		defer c.Close()
		for w.stopping.Err() == nil {
			if err := step(c); err != nil {
				w.fail(err)
				return
			}
			// Whole paces, so that clients often act at the same moment.
			w.pause(w.pace * paces * time.Duration(c.random.IntN(3))) //nolint:durationcheck // Only one is a time.
		}
	})
}

func (w *workload) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-w.stopping.Done():
	}
}

func (w *workload) fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.failures = append(w.failures, err)
	}
}

func (w *workload) noteFault(format string, args ...any) {
	w.history.Add(checker.Event{Kind: checker.Fault, Note: fmt.Sprintf(format, args...)})
}

// awaitAcks waits until so many more records are acknowledged, and reports whether they were.
func (w *workload) awaitAcks(count int64) bool {
	goal, deadline := w.acks.Load()+count, time.Now().Add(patience)
	for w.acks.Load() < goal {
		if time.Now().After(deadline) {
			w.fail(errors.New("the producers make no progress"))
			return false
		}
		time.Sleep(w.pace)
	}
	return true
}

// finish lets every client complete its step.
func (w *workload) finish() {
	w.stop()
	w.clients.Wait()
}

// audit reads back all that the broker has, once the workload has finished.
func (w *workload) audit() {
	c := w.newClient()
	defer c.Close()
	for _, t := range lasting {
		w.fail(c.scan(t))
	}
	w.fail(c.fetchCommits(readers, lasting...))
}

// judge fails the test, and saves the history, if a client met an error or the checker finds anything.
func (w *workload) judge(t *testing.T) {
	t.Helper()
	const maxShown = 10
	findings := checker.Check(w.history.Events())
	if len(findings) == 0 && len(w.failures) == 0 {
		return
	}
	for _, finding := range findings[:min(len(findings), maxShown)] {
		t.Error(finding)
	}
	for _, err := range w.failures[:min(len(w.failures), maxShown)] {
		t.Error(err)
	}
	file, err := os.CreateTemp("", fmt.Sprintf("klamm-history-%d-*.jsonl", w.seed))
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(w.history.Save(file), file.Close()); err != nil {
		t.Fatal(err)
	}
	t.Errorf("seed %d has %d findings and %d errors; its history is in %s", w.seed, len(findings), len(w.failures), file.Name())
}

// checkVariety fails the test if some kind of event never happened, which would leave the checker nothing to find.
func (w *workload) checkVariety(t *testing.T) {
	t.Helper()
	counts := map[checker.Kind]int{}
	for _, e := range w.history.Events() {
		if e.Group != visitors {
			counts[e.Kind]++
		}
		if e.Kind == checker.Fault {
			t.Log(e.Note)
		}
	}
	t.Logf("events: %v", counts)
	for _, kind := range []checker.Kind{checker.Ack, checker.Read, checker.Trimmed, checker.Committed, checker.Grant, checker.Scan} {
		if counts[kind] == 0 {
			t.Errorf("the history has no event of kind %q", kind)
		}
	}
}

// client is one of a workload's clients. One goroutine uses it.
type client struct {
	*kgo.Client
	admin  *kadm.Client
	w      *workload
	id     int
	random *rand.Rand

	steps     int              // Records sent, or topics passed through.
	committed map[string]int64 // The highest offset that it has tried to commit in each partition.
}

func (w *workload) newClient(opts ...kgo.Opt) *client {
	opts = append(opts, w.connect...)
	kafka, err := kgo.NewClient(append(opts,
		kgo.RetryBackoffFn(func(int) time.Duration { return w.pace }), kgo.MetadataMinAge(10*time.Millisecond),
		kgo.DisableClientMetrics(), kgo.AlwaysRetryEOF(), kgo.FetchMaxWait(time.Second),
	)...)
	if err != nil {
		panic(err) // The options are constants.
	}
	id := w.serial.Add(1)
	return &client{
		Client: kafka, admin: kadm.NewClient(kafka), w: w, id: int(id),
		random: rand.New(rand.NewPCG(w.seed, uint64(id))), committed: map[string]int64{},
	}
}

// insist repeats a call until it succeeds, or the broker refuses it for good.
func (c *client) insist(what string, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		err := call(ctx)
		if err == nil {
			return nil
		}
		if refusal, ok := errors.AsType[*kerr.Error](err); ok && !refusal.Retriable || ctx.Err() != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
		time.Sleep(c.w.pace)
	}
}
