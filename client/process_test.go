package client_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

var errProcessBroken = errors.New("broken")

// processing is Process, running in the background.
type processing struct {
	consumer *client.Consumer
	cancel   context.CancelFunc
	wait     func() error

	mu       sync.Mutex
	finished []int64 // Offsets, as their handlers succeeded.
}

func processStart(t *testing.T, c *client.Consumer, cfg client.ProcessConfig, handler func(context.Context, client.RawMessage) error) *processing {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	p := &processing{consumer: c, cancel: cancel, wait: sync.OnceValue(func() error { return <-result })}
	go func() {
		result <- c.Process(ctx, cfg, func(ctx context.Context, m client.RawMessage) error {
			err := handler(ctx, m)
			if err == nil {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.finished = append(p.finished, m.Offset)
			}
			return err
		})
	}()
	t.Cleanup(func() { _ = p.wait() })
	return p
}

func (p *processing) stop() error {
	p.cancel()
	if err := p.wait(); !errors.Is(err, context.Canceled) {
		return fmt.Errorf("process ended with %w", err)
	}
	return consumerClose(p.consumer, 5*time.Second)
}

func (p *processing) done() []int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.finished)
}

func (p *processing) wantDone(t *testing.T, want ...int64) {
	t.Helper()
	if got := slices.Sorted(slices.Values(p.done())); !slices.Equal(got, want) {
		t.Fatalf("finished %v, want %v", got, want)
	}
}

// processFill appends a record to a partition of "t" for each letter, with that letter as its key.
func processFill(w *consumerWorld, partition int32, keys string) {
	var records []*kgo.Record
	for _, key := range keys {
		records = append(records, &kgo.Record{Topic: "t", Partition: partition, Key: []byte{byte(key)}, Value: []byte("v")})
	}
	w.write(records...)
}

func processSleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func processInstantly(context.Context, client.RawMessage) error { return nil }

var processGroup = client.ConsumerConfig{Group: "g"}

func TestProcessRunsKeylessRecordsSideBySideUpToItsLimit(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 25)
		p := processStart(t, w.consumer(processGroup), client.ProcessConfig{Concurrency: 10}, func(ctx context.Context, _ client.RawMessage) error {
			return processSleep(ctx, time.Minute)
		})
		time.Sleep(90 * time.Second)
		p.wantDone(t, consumerSpan(0, 10)...)
		time.Sleep(2 * time.Minute)
		p.wantDone(t, consumerSpan(0, 25)...)
		w.wantCommitted(0, 25)
	})
}

func TestProcessGoesPastASlowKeyButDoesNotCommitPastIt(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		processFill(w, 0, "asbsab")
		p := processStart(t, w.consumer(processGroup), client.ProcessConfig{}, func(ctx context.Context, m client.RawMessage) error {
			if m.Offset == 1 {
				return processSleep(ctx, time.Hour)
			}
			return nil
		})
		time.Sleep(time.Minute)
		processFill(w, 0, "sa")
		time.Sleep(time.Minute)
		p.wantDone(t, 0, 2, 4, 5, 7)
		w.wantCommitted(0, 1)
		time.Sleep(time.Hour)
		if got := p.done()[5:]; !slices.Equal(got, []int64{1, 3, 6}) {
			t.Errorf("the slow key ran as %v", got)
		}
		w.wantCommitted(0, 8)
	})
}

func TestProcessRetriesWithBackoffAheadOfTheKey(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		processFill(w, 0, "aab")
		var tries []time.Time
		cfg := client.ProcessConfig{Concurrency: 1, RetryBackoff: time.Second, RetryBackoffMax: time.Minute}
		p := processStart(t, w.consumer(processGroup), cfg, func(_ context.Context, m client.RawMessage) error {
			if m.Offset > 0 {
				return nil
			}
			switch tries = append(tries, time.Now()); len(tries) {
			case 1, 2:
				return errProcessBroken
			case 3:
				panic("out of range")
			}
			return nil
		})
		time.Sleep(time.Minute)
		if got := p.done(); !slices.Equal(got, []int64{2, 0, 1}) {
			t.Fatalf("records finished as %v", got)
		}
		for i, want := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second} {
			if got := tries[i+1].Sub(tries[i]); (got - want).Abs() > want/5 {
				t.Errorf("retry %d came after %v, want about %v", i+1, got, want)
			}
		}
	})
}

func TestProcessStopsAtARecordThatFailsForGood(t *testing.T) {
	for name, c := range map[string]struct {
		fail     func() error
		attempts int
		text     string
	}{
		"error":     {func() error { return errProcessBroken }, 3, "broken"},
		"permanent": {func() error { return fmt.Errorf("wrapped: %w", client.Permanent(errProcessBroken)) }, 1, "wrapped: broken"},
		"panic":     {func() error { panic("oops") }, 3, "panic: oops"},
	} {
		consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
			processFill(w, 0, "abb")
			consumer := w.consumer(processGroup)
			p := processStart(t, consumer, client.ProcessConfig{Retries: 2}, func(_ context.Context, m client.RawMessage) error {
				if m.Offset == 1 {
					return c.fail()
				}
				return nil
			})
			failure, ok := errors.AsType[*client.ProcessError](p.wait())
			if !ok || failure.Message.Offset != 1 || failure.Attempts != c.attempts || !strings.Contains(failure.Error(), c.text) {
				t.Fatalf("%s: Process returned %v", name, p.wait())
			}
			p.wantDone(t, 0)
			consumerMust(t, consumer.Commit(t.Context()))
			w.wantCommitted(0, 1)
			consumerWant(t, consumer, 1, 2)
		})
	}
}

func TestProcessStopsIfAHandlerEndsItsGoroutine(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		processFill(w, 0, "a")
		err := w.consumer(processGroup).Process(t.Context(), client.ProcessConfig{}, func(context.Context, client.RawMessage) error {
			runtime.Goexit()
			return nil
		})
		if err == nil || !strings.Contains(err.Error(), "without returning") {
			t.Errorf("Process returned %v", err)
		}
	})
}

func TestDeadLetterIsAcknowledgedBeforeItsRecordIsFinished(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.CreateTopic("dead", 1, nil)
		processFill(w, 0, "a")
		w.write(&kgo.Record{Topic: "t", Key: []byte("a"), Timestamp: time.UnixMilli(1234), Headers: []kgo.RecordHeader{
			{Key: "trace", Value: []byte("7")}, {Key: "dead-letter.error", Value: []byte("earlier")},
		}})
		processFill(w, 0, "a")
		w.relay.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.Produce {
				c.Sleep(20 * time.Second)
			}
		})
		p := processStart(t, w.relayed(processGroup), client.ProcessConfig{Retries: 1, DeadLetterTopic: "dead"}, func(_ context.Context, m client.RawMessage) error {
			if m.Tombstone {
				return errProcessBroken
			}
			return nil
		})
		time.Sleep(18 * time.Second)
		p.wantDone(t, 0)
		w.wantCommitted(0, 1)
		time.Sleep(10 * time.Second)
		p.wantDone(t, 0, 2)
		w.wantCommitted(0, 3)

		letters := w.Records("dead", 0)
		var headers []string
		for _, h := range letters[0].Headers {
			headers = append(headers, strings.TrimPrefix(h.Key, "dead-letter")+"="+string(h.Value))
		}
		const want = "trace=7 .topic=t .partition=0 .offset=1 .timestamp=1234 .group=g .attempts=2 .error=broken"
		if got := strings.Join(headers, " "); len(letters) != 1 || got != want || string(letters[0].Key) != "a" || letters[0].Value != nil {
			t.Errorf("%d dead letters, the first with key %q, value %q and headers %s", len(letters), letters[0].Key, letters[0].Value, got)
		}
	})
}

func TestProcessStopsIfTheDeadLetterTopicRefuses(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.CreateTopic("dead", 1, map[string]string{"max.message.bytes": "100"})
		processFill(w, 0, "a")
		consumer := w.consumer(processGroup)
		err := consumer.Process(t.Context(), client.ProcessConfig{Retries: client.Off, DeadLetterTopic: "dead"}, func(context.Context, client.RawMessage) error {
			return errProcessBroken
		})
		if !errors.Is(err, errProcessBroken) || !errors.Is(err, kerr.MessageTooLarge) {
			t.Errorf("Process returned %v", err)
		}
		consumerWant(t, consumer, 0)
	})
}

func TestTypedProcessDoesNotRetryWhatItCannotDecode(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.Produce("t", 0, "7", "seven")
		var sum atomic.Int64
		numbers := client.NewTopic("t", client.String, client.JSON[int64]())
		err := numbers.Process(t.Context(), w.consumer(processGroup), client.ProcessConfig{}, func(_ context.Context, m client.Message[string, int64]) error {
			sum.Add(m.Value)
			return nil
		})
		failure, _ := errors.AsType[*client.ProcessError](err)
		if _, undecodable := errors.AsType[*client.RecordError](err); !undecodable || failure.Attempts != 1 || sum.Load() != 7 {
			t.Errorf("Process returned %v with a sum of %d", err, sum.Load())
		}
	})
}

func TestTypedProcessDoesNotDeadLetterAnotherTopic(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.Produce("t", 0, "x")
		consumer, other := w.consumer(processGroup), client.NewTopic("other", client.Bytes, client.Bytes)
		err := other.Process(t.Context(), consumer, client.ProcessConfig{DeadLetterTopic: "dead"}, processInstantly)
		if err == nil || !strings.Contains(err.Error(), `also reads "t"`) {
			t.Errorf("Process returned %v", err)
		}
		consumerWant(t, consumer, 0)
	})
}

func TestCancelledProcessClosesItsGapsAndStartsNothingElse(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		processFill(w, 0, "aaabaa")
		started := make(chan struct{})
		p := processStart(t, w.consumer(processGroup), client.ProcessConfig{}, func(ctx context.Context, m client.RawMessage) error {
			if m.Offset == 3 {
				close(started)
			}
			return processSleep(ctx, time.Second)
		})
		<-started
		consumerMust(t, p.stop())
		p.wantDone(t, 0, 1, 2, 3)
		w.wantCommitted(0, 4)
	})
}

func TestCloseDrainsProcess(t *testing.T) {
	groupTest(t, 1, func(t *testing.T, w *consumerWorld) {
		processFill(w, 0, "aa")
		p := processStart(t, w.consumer(processGroup), client.ProcessConfig{}, func(ctx context.Context, _ client.RawMessage) error {
			return processSleep(ctx, 5*time.Second)
		})
		time.Sleep(3 * time.Second)
		consumerMust(t, consumerClose(p.consumer, time.Minute))
		if err := p.wait(); !errors.Is(err, client.ErrClosed) {
			t.Errorf("Process returned %v", err)
		}
		w.wantCommitted(0, 1)
	})
}

func TestRevocationGivesUpOnAStuckHandlerAndCommitsBelowIt(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		eager := client.ConsumerConfig{Group: "g", Assignors: []client.Assignor{client.AssignRange}, CommitInterval: time.Hour}
		var stuck atomic.Bool
		cancelled, release := make(chan time.Time, 1), make(chan struct{})
		first := processStart(t, w.consumer(eager), client.ProcessConfig{DrainTimeout: 8 * time.Second}, func(ctx context.Context, m client.RawMessage) error {
			if m.Offset == 1 && !stuck.Swap(true) {
				<-ctx.Done()
				cancelled <- time.Now()
				<-release
				return ctx.Err()
			}
			return nil
		})
		processFill(w, 0, "abb")
		time.Sleep(10 * time.Second)

		eager.Topics = []string{"elsewhere"} // So the partition comes straight back.
		start := time.Now()
		processStart(t, w.consumer(eager), client.ProcessConfig{}, processInstantly)
		if waited := (<-cancelled).Sub(start); waited < 8*time.Second || waited > 12*time.Second {
			t.Errorf("the handler was cancelled after %v", waited)
		}
		time.Sleep(time.Minute)
		w.wantCommitted(0, 1)
		first.wantDone(t, 0) // The key still waits for the handler that was left behind.
		close(release)
		time.Sleep(time.Second)
		first.wantDone(t, 0, 1, 2)
	})
}

func TestHandlersOfALostPartitionAreCancelled(t *testing.T) {
	groupTest(t, 1, func(t *testing.T, w *consumerWorld) {
		processFill(w, 0, "a")
		cancelled := make(chan struct{}, 2)
		processStart(t, w.relayed(processGroup), client.ProcessConfig{}, func(ctx context.Context, _ client.RawMessage) error {
			<-ctx.Done()
			cancelled <- struct{}{}
			return ctx.Err()
		})
		time.Sleep(10 * time.Second)
		defer w.relay.Stall()()
		time.Sleep(45 * time.Second)
		if len(cancelled) != 1 {
			t.Error("the handler outlived the session")
		}
	})
}

func TestProcessHoldsAStuckPartitionWithinItsBuffer(t *testing.T) {
	consumerTest(t, 8, func(t *testing.T, w *consumerWorld) {
		const room, batch = 200, 10 // In records.
		consumer := w.consumer(client.ConsumerConfig{Group: "g", MaxBatchRecords: batch})
		taken := func() int { return int(consumer.Stats().Records) }
		processFill(w, 0, strings.Repeat("s", 1000))
		var mended atomic.Bool
		cfg := client.ProcessConfig{BufferBytes: room * 515, Retries: math.MaxInt}
		p := processStart(t, consumer, cfg, func(_ context.Context, m client.RawMessage) error {
			if m.Key[0] == 's' && !mended.Load() {
				return errProcessBroken
			}
			return nil
		})
		time.Sleep(time.Minute)
		if taken() > room/2+batch {
			t.Errorf("took %d records of the stuck partition", taken())
		}
		processFill(w, 1, strings.Repeat("a", 1000))
		time.Sleep(time.Minute)
		w.wantCommitted(1, 1000)

		for partition := range int32(8) {
			processFill(w, partition, strings.Repeat("s", 100))
		}
		time.Sleep(time.Minute)
		if held := taken() - 1000; held > room+batch {
			t.Errorf("holds %d records with every partition stuck", held)
		}
		mended.Store(true)
		time.Sleep(time.Minute)
		if got := len(p.done()); got != 2800 {
			t.Errorf("finished %d records, want 2800", got)
		}
	})
}

func TestBadProcessSettingsNameTheField(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		consumer := w.consumer(processGroup)
		for field, cfg := range map[string]client.ProcessConfig{
			"Concurrency":     {Concurrency: -1},
			"BufferBytes":     {BufferBytes: -1},
			"Retries":         {Retries: -2},
			"RetryBackoff":    {RetryBackoff: -time.Second},
			"DrainTimeout":    {DrainTimeout: time.Hour},
			"DeadLetterTopic": {DeadLetterTopic: "t"},
		} {
			if err := consumer.Process(t.Context(), cfg, processInstantly); err == nil || !strings.HasPrefix(err.Error(), "ProcessConfig."+field+":") {
				t.Errorf("a bad %s gave %v", field, err)
			}
		}
	})
}
