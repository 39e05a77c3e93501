package client_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

type transformFunc = func(context.Context, *client.Transaction, client.RawMessage) error

// transformTest adds a topic "out", to which transformers copy "t".
func transformTest(t *testing.T, partitions int32, test func(*testing.T, *transactionWorld)) {
	t.Helper()
	transactionTest(t, partitions, func(t *testing.T, w *transactionWorld) {
		w.CreateTopic("out", 1, nil)
		test(t, w)
	})
}

// transformer returns one that is in group "g", and goes through the relay.
func (w *transactionWorld) transformer(cfg client.TransformerConfig) *client.Transformer {
	w.t.Helper()
	in := &cfg.Consumer
	in.Brokers, in.Connection.Dial, in.Group, in.Logger = []string{w.relay.Addr}, w.relay.Dial, "g", slog.New(slog.NewTextHandler(&w.log, nil))
	if in.Partitions == nil {
		in.Topics = []string{"t"}
	}
	transformer, err := client.NewTransformer(cfg)
	consumerMust(w.t, err)
	w.t.Cleanup(func() { _ = transformer.Close(w.t.Context()) })
	return transformer
}

func copyOut(ctx context.Context, tx *client.Transaction, m client.RawMessage) error {
	tx.Send(ctx, client.Record{Topic: "out", Value: m.Value})
	return nil
}

// copyOutBut stores each record, and calls trouble the first time that it has stored the one at an offset.
func copyOutBut(offset int64, trouble func() error) transformFunc {
	var met atomic.Bool
	return func(ctx context.Context, tx *client.Transaction, m client.RawMessage) error {
		_, err := tx.Send(ctx, client.Record{Topic: "out", Value: m.Value}).Wait(ctx)
		if err == nil && m.Offset == offset && !met.Swap(true) {
			return trouble()
		}
		return err
	}
}

func (w *transactionWorld) transformFor(d time.Duration, transformer *client.Transformer, transform transformFunc) {
	if err := transformer.Run(w.within(d), transform); !errors.Is(err, context.DeadlineExceeded) {
		w.t.Errorf("Run returned %v", err)
	}
}

// wantCopied checks that "out" has each number below end, once.
func (w *transactionWorld) wantCopied(end int) {
	w.t.Helper()
	got, want := w.read(client.ConsumerConfig{Topics: []string{"out"}}), producerNumbers(end)
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		w.t.Errorf("the output is %q, want the numbers below %d", got, end)
	}
}

func TestTransformerCommitsByCountAndByTime(t *testing.T) {
	transformTest(t, 1, func(t *testing.T, w *transactionWorld) {
		transformer := w.transformer(client.TransformerConfig{MaxRecords: 4, CommitInterval: 3 * time.Second})
		var running sync.WaitGroup
		running.Go(func() { w.transformFor(time.Minute, transformer, copyOut) })
		w.fill(0, 0, 9)
		time.Sleep(2 * time.Second)
		w.wantCommitted(0, 8)
		w.fill(0, 9, 10)
		time.Sleep(2 * time.Second)
		w.wantCommitted(0, 10)
		consumerMust(t, w.begin(w.producer("p"), "aborted").Abort(t.Context()))
		running.Wait()
		w.wantCommitted(0, 12)
		w.wantCopied(10)
		if in, out := transformer.Stats(); in.Commits < 4 || in.Commits > 5 || in.Partitions[consumerPartition(0)].Committed != 12 || out.RecordsSent != 10 {
			t.Errorf("the consumer's state is %+v, and the producer's %+v", in, out)
		}
	})
}

func TestTransformerIsBackAtItsCommittedOffsetsAfterAnAbort(t *testing.T) {
	failure := errors.New("the work failed")
	transformTest(t, 1, func(t *testing.T, w *transactionWorld) {
		w.fill(0, 0, 10)
		transformer := w.transformer(client.TransformerConfig{MaxRecords: 4, CommitInterval: 3 * time.Second})
		wantOutcome(t, transformer.Run(t.Context(), copyOutBut(6, func() error { return failure })), failure)
		w.wantCommitted(0, 4)
		func() {
			defer func() { wantOutcome(t, recover().(error), failure) }()
			_ = transformer.Run(t.Context(), copyOutBut(5, func() error { panic(failure) }))
		}()
		var seen []int64
		again := copyOutBut(9, func() error { return client.ErrTransactionAborted })
		w.transformFor(time.Minute, transformer, func(ctx context.Context, tx *client.Transaction, m client.RawMessage) error {
			seen = append(seen, m.Offset)
			return again(ctx, tx, m)
		})
		if want := []int64{4, 5, 6, 7, 8, 9, 8, 9}; !slices.Equal(seen, want) {
			t.Errorf("the third run saw offsets %v, want %v", seen, want)
		}
		w.wantCopied(10)
	})
}

func TestTransformerRetriesATimeoutButNotAFencing(t *testing.T) {
	transformTest(t, 1, func(t *testing.T, w *transactionWorld) {
		w.fill(0, 0, 5)
		cfg := client.TransformerConfig{Producer: client.ProducerConfig{TransactionalID: "p"}, Retries: client.Off}
		stall := func() error { time.Sleep(15 * time.Second); return nil }
		impatient := w.transformer(cfg)
		wantOutcome(t, impatient.Run(t.Context(), copyOutBut(2, stall)), client.ErrTransactionTimedOut, client.ErrTransactionAborted)
		w.wantCommitted(0, -1)
		fence := func() error { return w.newAdmin().FenceProducers(t.Context(), "p") }
		wantOutcome(t, impatient.Run(t.Context(), copyOutBut(2, fence)), client.ErrProducerFenced)
		w.wantCommitted(0, -1)
		consumerMust(t, impatient.Close(t.Context()))

		cfg.Retries = 0
		w.transformFor(time.Minute, w.transformer(cfg), copyOutBut(2, stall))
		w.wantCopied(5)
	})
}

func TestTransformerGivesUpOnARecordThatCannotBeSent(t *testing.T) {
	transformTest(t, 1, func(t *testing.T, w *transactionWorld) {
		w.fill(0, 0, 1)
		in, out := client.NewTopic("t", client.NoKey, client.String), client.NewTopic("out", client.NoKey, client.Bytes)
		transformer, calls := w.transformer(client.TransformerConfig{Retries: 2}), 0
		err := in.Transform(t.Context(), transformer, func(ctx context.Context, tx *client.Transaction, _ client.Message[client.Null, string]) error {
			calls++
			out.Send(ctx, tx, nil, make([]byte, 2<<20))
			return nil
		})
		if wantOutcome(t, err, client.ErrTransactionAborted, client.ErrMessageTooLarge); calls != 3 {
			t.Errorf("the record was tried %d times", calls)
		}
		err = client.NewTopic("t", client.String, client.Int64).Transform(t.Context(), transformer,
			func(context.Context, *client.Transaction, client.Message[string, int64]) error { return nil })
		if _, ok := errors.AsType[*client.RecordError](err); !ok {
			t.Errorf("a record that cannot be decoded gave %v", err)
		}
		w.wantCommitted(0, -1)
	})
}

func TestTransformerIsExactThroughLostReplies(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn} {
		t.Run(key.Name(), func(t *testing.T) {
			transformTest(t, 1, func(t *testing.T, w *transactionWorld) {
				w.fill(0, 0, 5)
				w.loseReplies(key, 2)
				cfg := client.TransformerConfig{MaxRecords: 2, Consumer: client.ConsumerConfig{Partitions: []client.TopicPartition{consumerPartition(0)}}}
				cfg.Producer.TransactionalID = "p"
				w.transformFor(10*time.Second, w.transformer(cfg), copyOut)
				w.wantCopied(5)
				w.wantCommitted(0, 5)
			})
		})
	}
}

func TestTransformerReadsOnOnlyOnceACommitInDoubtIsResolved(t *testing.T) {
	transformTest(t, 1, func(t *testing.T, w *transactionWorld) {
		w.fill(0, 0, 5)
		w.loseReplies(kmsg.EndTxn, math.MaxInt)
		transformer := w.transformer(client.TransformerConfig{MaxRecords: 2})
		for range 2 {
			wantInDoubt(t, transformer.Run(w.within(5*time.Second), copyOut), false)
		}
		w.loseReplies(kmsg.EndTxn, 0)
		w.transformFor(10*time.Second, transformer, copyOut)
		w.wantCopied(5)
	})
}

func TestTransformerOutlastsALongOutage(t *testing.T) {
	transformTest(t, 1, func(t *testing.T, w *transactionWorld) {
		w.fill(0, 0, 3)
		stopped := make(chan error, 1)
		var running sync.WaitGroup
		running.Go(func() {
			w.transformFor(12*time.Minute, w.transformer(client.TransformerConfig{}), copyOutBut(1, func() error {
				stopped <- w.Stop()
				return nil
			}))
		})
		consumerMust(t, <-stopped)
		time.Sleep(10 * time.Minute)
		w.MustBoot()
		running.Wait()
		w.wantCopied(3)
	})
}

func TestTransformerKeepsItsTransactionWhenOnlyItsGenerationIsOld(t *testing.T) {
	transformTest(t, 1, func(t *testing.T, w *transactionWorld) {
		w.fill(0, 0, 3)
		w.on(kmsg.TxnOffsetCommit, func(n int, c *clienttest.Call) {
			if n == 1 {
				c.Reply(&kmsg.TxnOffsetCommitResponse{Topics: []kmsg.TxnOffsetCommitResponseTopic{{
					Partitions: []kmsg.TxnOffsetCommitResponseTopicPartition{{ErrorCode: kerr.IllegalGeneration.Code}},
				}}})
			}
		})
		w.transformFor(5*time.Second, w.transformer(client.TransformerConfig{}), copyOut)
		if w.wantCopied(3); w.log.has("aborted") {
			t.Error("a transaction was aborted")
		}
	})
}

var groupSettings = map[string]client.ConsumerConfig{
	"cooperative": {},
	"eager":       {Assignors: []client.Assignor{client.AssignRange}},
	"consumer":    {Protocol: client.ProtocolConsumer},
}

func TestRebalanceWaitsForTheTransformersCommit(t *testing.T) {
	for name, consumer := range groupSettings {
		t.Run(name, func(t *testing.T) {
			transformTest(t, 4, func(t *testing.T, w *transactionWorld) {
				cfg := client.TransformerConfig{Consumer: consumer, CommitInterval: 4 * time.Second}
				var running sync.WaitGroup
				running.Go(func() { w.transformFor(45*time.Second, w.transformer(cfg), copyOut) })
				var second *client.Transformer
				for n := range 30 {
					w.fill(int32(n%4), n, n+1)
					if time.Sleep(time.Second); n == 5 {
						second = w.transformer(cfg)
						running.Go(func() { w.transformFor(40*time.Second, second, copyOut) })
					}
				}
				running.Wait()
				if in, _ := second.Stats(); in.Commits == 0 || w.log.has("aborted") {
					t.Errorf("the second transformer made %d commits, and %d transactions were aborted", in.Commits, w.log.count("aborted"))
				}
				w.wantCopied(30)
			})
		})
	}
}

func TestTransformerThatLostItsPartitionCannotCommit(t *testing.T) {
	for name, consumer := range groupSettings {
		t.Run(name, func(t *testing.T) {
			transformTest(t, 2, func(t *testing.T, w *transactionWorld) {
				w.fill(0, 0, 3)
				w.fill(1, 3, 6)
				consumer.RebalanceTimeout = 5 * time.Second
				cfg := client.TransformerConfig{Consumer: consumer, Producer: client.ProducerConfig{TransactionTimeout: 5 * time.Minute}}
				var running sync.WaitGroup
				stalled := cfg
				stalled.Consumer.Connection.ClientID = "stalled"
				w.transformFor(2*time.Minute, w.transformer(stalled), copyOutBut(1, func() error {
					w.on(kmsg.Heartbeat, func(_ int, c *clienttest.Call) {
						if c.ClientID == "stalled" { // It is left to the coordinator to refuse its offsets.
							c.Reply(new(kmsg.HeartbeatResponse))
						}
					})
					running.Go(func() { w.transformFor(2*time.Minute, w.transformer(cfg), copyOut) })
					time.Sleep(time.Minute)
					w.loseReplies(kmsg.Heartbeat, 0)
					return nil
				}))
				running.Wait()
				if w.wantCopied(6); !w.log.has("aborted") {
					t.Error("no transaction was aborted")
				}
			})
		})
	}
}

func TestCloseEndsRunAndAbortsItsTransaction(t *testing.T) {
	transformTest(t, 1, func(t *testing.T, w *transactionWorld) {
		w.fill(0, 0, 3)
		transformer := w.transformer(client.TransformerConfig{CommitInterval: 5 * time.Second})
		ended := make(chan error)
		go func() { ended <- transformer.Run(t.Context(), copyOut) }()
		time.Sleep(2 * time.Second)
		producerWantError(t, transformer.Run(t.Context(), copyOut), "loop")
		consumerMust(t, transformer.Close(t.Context()))
		producerWantError(t, <-ended, "", client.ErrClosed)
		w.wantCopied(0)
		w.wantCommitted(0, -1)
	})
}

func TestTransformerSettingsAreChecked(t *testing.T) {
	for mention, change := range map[string]func(*client.TransformerConfig){
		"Consumer.Group":           func(c *client.TransformerConfig) { c.Consumer.Group = "" },
		"Consumer.CommitInterval":  func(c *client.TransformerConfig) { c.Consumer.CommitInterval = time.Second },
		"Consumer.ReadUncommitted": func(c *client.TransformerConfig) { c.Consumer.ReadUncommitted = true },
		"Producer.TransactionalID": func(c *client.TransformerConfig) {
			c.Consumer.Topics, c.Consumer.Partitions = nil, []client.TopicPartition{consumerPartition(0)}
		},
		"at most half":             func(c *client.TransformerConfig) { c.CommitInterval = 6 * time.Second },
		"MaxRecords":               func(c *client.TransformerConfig) { c.MaxRecords = -1 },
		"ConsumerConfig.Topics":    func(c *client.TransformerConfig) { c.Consumer.Topics = nil },
		"ConsumerConfig.Brokers":   func(c *client.TransformerConfig) { c.Consumer.Brokers = nil },
		"ProducerConfig.Idempoten": func(c *client.TransformerConfig) { c.Producer.Acks = client.AcksNone },
	} {
		cfg := client.TransformerConfig{Consumer: client.ConsumerConfig{Brokers: []string{"localhost:9092"}, Group: "g", Topics: []string{"t"}}}
		change(&cfg)
		_, err := client.NewTransformer(cfg)
		producerWantError(t, err, mention)
	}
}
