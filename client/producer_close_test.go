package client_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestFlushReturnsAfterTheCallbacksOfEarlierSends(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		start, called := time.Now(), 0
		r.flush()
		for i := 1; i <= 500; i++ {
			r.SendFunc(t.Context(), client.Record{Topic: "t"}, func(client.Metadata, error) { called++ })
			r.flush()
			if stored := len(r.cluster.Batches("t", 0)); called != i || stored != i {
				t.Fatalf("after flush %d: %d callbacks, %d stored", i, called, stored)
			}
		}
		producerWantElapsed(t, start, 0)
	})
}

func TestLaterSendsDoNotExtendAFlush(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.onProduce(func(_ int, c *clienttest.Call) { c.Sleep(10 * time.Second) })
		r.to(0, "before")
		time.AfterFunc(time.Second, func() { r.to(0, "after") })
		start := time.Now()
		r.flush()
		producerWantElapsed(t, start, 10*time.Second)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		producerWantError(t, r.Flush(ctx), "flush", client.ErrTimeout, context.DeadlineExceeded)
		r.flush()
	})
}

func TestCallbackCannotDeadlockItsProducer(t *testing.T) {
	producerOnScript(t, 1, 2, client.ProducerConfig{BufferBytes: 4096}, func(t *testing.T, r *producerRig) {
		r.onProduce(func(_ int, c *clienttest.Call) { c.Sleep(time.Second) })
		ctx, done := context.Background(), make(chan []client.Future)
		r.SendFunc(ctx, client.Record{Topic: "t"}, func(client.Metadata, error) {
			start := time.Now()
			var futures []client.Future
			for range 3 { // More than the buffer holds.
				futures = append(futures, r.to(1, strings.Repeat("a", 3000)))
			}
			_, waitErr := futures[0].Wait(ctx)
			if flushErr := r.Flush(ctx); !errors.Is(waitErr, client.ErrInCallback) || !errors.Is(flushErr, client.ErrInCallback) {
				t.Errorf("Wait: %v; Flush: %v", waitErr, flushErr)
			}
			_ = r.Close(ctx)
			producerWantElapsed(t, start, 0)
			done <- futures
		})
		for _, f := range <-done {
			synctest.Wait()
			_ = r.failed(f, "before the record was acknowledged", client.ErrClosed)
		}
	})
}

func TestFlushBesideASlowCallbackWaitsForIt(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.SendFunc(t.Context(), client.Record{Topic: "t"}, func(client.Metadata, error) { time.Sleep(time.Minute) })
		producerPause(time.Second + 5*time.Millisecond)
		start := time.Now()
		r.flush()
		producerWantElapsed(t, start, 59*time.Second)
	})
}

func TestCloseDeliversWhatIsBufferedWithoutLinger(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{Linger: time.Minute}, func(t *testing.T, r *producerRig) {
		start := time.Now()
		r.to(0, "a")
		if err := r.Close(t.Context()); err != nil {
			t.Fatal(err)
		}
		producerWantElapsed(t, start, 0)
		r.wantValues(0, "a")
		synctest.Wait()
		if open := r.cluster.Traffic().Open; open != 0 {
			t.Errorf("%d connections are open", open)
		}
	})
}

func TestCloseOnASilentNetworkReturnsOnTimeWithEveryOutcome(t *testing.T) {
	producerOnNode(t, 1, client.ProducerConfig{BufferBytes: 1 << 20}, func(t *testing.T, r *producerRig) {
		r.warm(1)
		defer r.relay.Stall()()
		var sent, failed atomic.Int64
		count := func(_ client.Metadata, err error) {
			if errors.Is(err, client.ErrClosed) {
				failed.Add(1)
			}
		}
		send := func(topic string) {
			sent.Add(1)
			r.SendFunc(t.Context(), client.Record{Topic: topic, Value: make([]byte, 10_000)}, count)
		}
		go send("waits for metadata")
		for r.Stats().BufferWaiters == 0 {
			go send("t")
			synctest.Wait()
		}

		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		producerWantError(t, r.Close(ctx), "gave up on", client.ErrTimeout)
		if ctx.Err() != nil || failed.Load() != sent.Load() {
			t.Errorf("context: %v; %d of %d records have failed", ctx.Err(), failed.Load(), sent.Load())
		}

		_ = r.failed(r.to(0, "a"), "closed", client.ErrClosed)
		_, err := r.Partitions(t.Context(), "t")
		for _, err := range []error{err, r.Flush(t.Context()), r.Close(t.Context())} {
			producerWantError(t, err, "closed", client.ErrClosed)
		}
	})
}

func TestCloseDoesNotWaitPastItsDeadlineForACallback(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		release := make(chan struct{})
		defer close(release)
		r.SendFunc(t.Context(), client.Record{Topic: "t"}, func(client.Metadata, error) { <-release })
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		producerWantError(t, r.Close(ctx), "still running", client.ErrTimeout)
		producerWantElapsed(t, start, 2*time.Second)
	})
}

func TestFailingBrokerBlocksSendsAndBoundsTheHeap(t *testing.T) {
	cfg := client.ProducerConfig{BufferBytes: 8 << 20, DeliveryTimeout: 12 * time.Second, Connection: client.Connection{RequestTimeout: time.Second}}
	producerOnScript(t, 1, 4, cfg, func(t *testing.T, r *producerRig) {
		r.onProduce(func(_ int, c *clienttest.Call) { c.RefuseProduce(kerr.RequestTimedOut) })
		before, start := liveHeap(), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		var futures []client.Future
		for value := make([]byte, 10_000); ctx.Err() == nil; {
			futures = append(futures, r.Send(ctx, client.Record{Topic: "t", Value: value}))
		}
		r.cluster.Forget()
		if grown := liveHeap() - before; grown > 11<<20 || len(futures) > 840 || len(futures) < 500 {
			t.Errorf("%d records were taken, and the heap grew by %d bytes", len(futures), grown)
		}
		_ = r.failed(futures[len(futures)-1], "room in the buffer", client.ErrTimeout)
		for _, f := range futures[:len(futures)-1] {
			_ = r.failed(f, "REQUEST_TIMED_OUT", client.ErrTimeout)
			producerWantElapsed(t, start, 12*time.Second)
		}
	})
}

type countingInterceptor struct{ sends, outcomes int }

func (i *countingInterceptor) OnSend(ctx context.Context, r client.Outgoing) (context.Context, client.Outgoing, error) {
	i.sends++
	return ctx, r, nil
}

func (i *countingInterceptor) OnOutcome(context.Context, client.Metadata, error) { i.outcomes++ }

func TestSendAfterCloseReachesItsCallbackAndNoInterceptor(t *testing.T) {
	hooks := new(countingInterceptor)
	producerOnScript(t, 1, 1, client.ProducerConfig{Interceptors: []client.ProducerInterceptor{hooks}}, func(t *testing.T, r *producerRig) {
		if err := r.Close(t.Context()); err != nil {
			t.Fatal(err)
		}
		var got error
		r.SendFunc(t.Context(), client.Record{Topic: "t"}, func(_ client.Metadata, err error) { got = err })
		producerWantError(t, got, "closed", client.ErrClosed)
		if *hooks != (countingInterceptor{}) {
			t.Errorf("a closed interceptor was called: %+v", *hooks)
		}
	})
}
