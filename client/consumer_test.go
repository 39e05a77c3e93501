package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestConsumerReadsEveryFieldInEveryCodec(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		var want []client.RawMessage
		fields := [][]byte{nil, {}, bytes.Repeat([]byte("x"), 200)}
		for _, codec := range []kgo.CompressionCodec{
			kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
		} {
			var records []*kgo.Record
			for i := range 27 {
				m := client.RawMessage{
					Topic: "t", Offset: int64(len(want)), Timestamp: time.UnixMilli(int64(1000 + i)), Key: fields[i%3], NullKey: i%3 == 0,
					Value: fields[i/3%3], Tombstone: i/3%3 == 0, Headers: []client.Header{{Key: "h", Value: fields[i/9]}, {Value: []byte("y")}},
				}
				want = append(want, m)
				records = append(records, &kgo.Record{
					Topic: "t", Key: m.Key, Value: m.Value, Timestamp: m.Timestamp,
					Headers: []kgo.RecordHeader{{Key: "h", Value: fields[i/9]}, {Value: []byte("y")}},
				})
			}
			consumerMust(t, w.Client(kgo.ProducerBatchCompression(codec)).ProduceSync(t.Context(), records...).FirstErr())
		}
		got := consumerTake(t, w.consumer(client.ConsumerConfig{}), len(want))
		for _, m := range got {
			_, _ = append(m.Key, "spoil"...), append(m.Headers, client.Header{Key: "spoil"})
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestMessageCloneSharesNoBytes(t *testing.T) {
	b := []byte("abc")
	m := client.RawMessage{Key: b[:1], Value: b[1:2], Headers: []client.Header{{Key: "h"}, {Key: "h", Value: b[2:]}}}.Clone()
	clear(b)
	if header, _ := m.Header("h"); string(m.Key)+string(m.Value)+string(header) != "abc" || m.Headers[0].Value != nil {
		t.Errorf("the clone changed with the original: %+v", m)
	}
}

func TestUnfinishedRecordComesAgain(t *testing.T) {
	for name, leave := range map[string]func(cancel func()) bool{
		"break":  func(func()) bool { return true },
		"panic":  func(func()) bool { panic("in the body") },
		"cancel": func(cancel func()) bool { cancel(); return false },
	} {
		t.Run(name, func(t *testing.T) {
			consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
				w.fill(0, 0, 6)
				c := w.consumer(client.ConsumerConfig{Group: "g"})
				func() {
					defer func() { _ = recover() }()
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					for m, err := range c.Records(ctx) {
						if err != nil || m.Offset == 3 && leave(cancel) {
							break
						}
					}
				}()
				consumerMust(t, c.Commit(t.Context()))
				w.wantCommitted(0, 3)

				start := time.Now()
				if m := consumerTake(t, c, 1)[0]; m.Offset != 3 || time.Since(start) > 0 {
					t.Fatalf("the next loop began at %d after %v, want 3 at once", m.Offset, time.Since(start))
				}
				consumerWant(t, c, 3, 4, 5)
				consumerMust(t, c.Close(t.Context()))
				w.wantCommitted(0, 6)
			})
		})
	}
}

func TestBatchesAreBoundedAndFinishedWhole(t *testing.T) {
	consumerTest(t, 3, func(t *testing.T, w *consumerWorld) {
		for p := range int32(3) {
			w.fill(p, 0, 10)
		}
		c := w.consumer(client.ConsumerConfig{MaxBatchRecords: 12})
		seen := map[int32][]int64{}
		read := func(breakAt int) (sizes []int) {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			for batch, err := range c.Batches(ctx) {
				if err != nil || len(sizes) == breakAt {
					break
				}
				sizes = append(sizes, len(batch))
				for _, m := range batch {
					seen[m.Partition] = append(seen[m.Partition], m.Offset)
				}
			}
			return sizes
		}
		if sizes := append(read(1), read(-1)...); sizes[0] != 12 || slices.Max(sizes) > 12 || slices.Min(sizes) == 0 {
			t.Errorf("batches of %v, want none empty or above 12, and the first full", sizes)
		}
		for p := range int32(3) {
			if !slices.Equal(seen[p], consumerSpan(0, 10)) {
				t.Errorf("partition %d gave %v", p, seen[p])
			}
		}
	})
}

// Whatever mix of loops, exits and pauses a caller uses, the finished records are the log: once each, and in order.
func TestLoopsFinishEachRecordOnce(t *testing.T) {
	consumerTest(t, 4, func(t *testing.T, w *consumerWorld) {
		const each = 1500
		for n := 0; n < each; n += 100 {
			for p := range int32(4) {
				w.fill(p, n, n+100)
			}
		}
		for seed := range uint64(8) {
			random := rand.New(rand.NewPCG(seed, 0))
			c := w.consumer(client.ConsumerConfig{BufferBytes: 2 << (10 + seed), MaxBatchRecords: 1 + random.IntN(300)})
			var next [4]int64
			handle := func(err error, messages ...client.RawMessage) bool {
				if err != nil || random.IntN(400) < min(len(messages), 100) {
					return false
				}
				for _, m := range messages {
					if m.Offset != next[m.Partition] {
						t.Fatalf("seed %d: partition %d gave offset %d, want %d", seed, m.Partition, m.Offset, next[m.Partition])
					}
					next[m.Partition]++
				}
				if random.IntN(100) == 0 {
					c.ResumeAll()
					c.Pause(consumerPartition(random.Int32N(4)))
				}
				return true
			}
			for loops := 0; next != [4]int64{each, each, each, each}; loops++ {
				if loops > 1000 {
					t.Fatalf("seed %d: stuck at %v", seed, next)
				}
				ctx, cancel := context.WithTimeout(t.Context(), 2200*time.Millisecond)
				if c.ResumeAll(); random.IntN(2) == 0 {
					c.Records(ctx)(func(m client.RawMessage, err error) bool { return handle(err, m) })
				} else {
					c.Batches(ctx)(func(batch []client.RawMessage, err error) bool { return handle(err, batch...) })
				}
				cancel()
			}
			consumerMust(t, c.Close(t.Context()))
		}
	})
}

func TestConsumerRunsOneLoopAtATime(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 1)
		c := w.consumer(client.ConsumerConfig{})
		for _, err := range c.Records(t.Context()) {
			consumerMust(t, err)
			if _, err := consumerDrain(c, time.Second); err == nil || !strings.Contains(err.Error(), "already has a loop") {
				t.Errorf("a second loop ended with %v", err)
			}
			break
		}
	})
}

func TestConsumerStartsAndSeeksAnywhere(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		for n := range int64(4) {
			w.write(&kgo.Record{Topic: "t", Timestamp: time.Unix(n*10, 0)})
		}
		seeker := w.consumer(client.ConsumerConfig{})
		for first, at := range []client.Position{
			client.FromEarliest(), client.FromOffset(1), client.FromTime(time.Unix(11, 0)), client.FromTime(time.Unix(30, 0)), client.FromLatest(),
		} {
			consumerWant(t, w.consumer(client.ConsumerConfig{Start: at}), consumerSpan(int64(first), 4)...)
			consumerMust(t, seeker.SeekAll(t.Context(), at))
			consumerWant(t, seeker, consumerSpan(int64(first), 4)...)
		}

		consumerMust(t, seeker.SeekAll(t.Context(), client.FromTime(time.Unix(99, 0))))
		w.fill(0, 4, 5)
		consumerWant(t, seeker, 4)
		if err := seeker.Seek(t.Context(), client.FromOffset(-1), []client.TopicPartition(nil)...); err != nil {
			t.Errorf("a seek of no partitions gives %v, and should do nothing", err)
		}
		if err := seeker.Seek(t.Context(), client.FromEarliest(), consumerPartition(7)); !errors.Is(err, client.ErrNotAssigned) {
			t.Errorf("seeking in a partition that is not assigned: %v", err)
		}
		if err := seeker.SeekAll(t.Context(), client.FromOffset(-1)); err == nil {
			t.Error("a negative offset was accepted")
		}
	})
}

func TestSeekInTheBodyTakesEffectAtOnce(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 6)
		c := w.consumer(client.ConsumerConfig{Group: "g"})
		var got []int64
		for m, err := range c.Records(t.Context()) {
			consumerMust(t, err)
			if got = append(got, m.Offset); len(got) == 4 {
				consumerMust(t, c.Commit(t.Context(), m))
				consumerMust(t, c.Seek(t.Context(), client.FromOffset(1), m.TopicPartition()))
			} else if len(got) == 6 {
				break
			}
		}
		if want := []int64{0, 1, 2, 3, 1, 2}; !slices.Equal(got, want) {
			t.Errorf("read %v, want %v", got, want)
		}
		consumerMust(t, c.Close(t.Context()))
		w.wantCommitted(0, 2)
	})
}

func TestPausedPartitionGivesWayAndLosesNothing(t *testing.T) {
	consumerTest(t, 2, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 3000)
		c := w.consumer(client.ConsumerConfig{BufferBytes: 4 << 10}) // Less than the paused partition's batch.
		consumerTake(t, c, 2)
		c.Pause(consumerPartition(0))
		w.fill(1, 0, 2)
		consumerWant(t, c, 0, 1)

		c.PauseAll()
		w.fill(1, 2, 3)
		consumerWant(t, c)
		c.Resume(consumerPartition(0))
		consumerWant(t, c, consumerSpan(1, 3000)...)
		c.ResumeAll()
		consumerWant(t, c, 2)
	})
}

func TestConsumerFindsNewTopicsAndPartitions(t *testing.T) {
	for _, group := range []string{"", "g"} {
		consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
			c := w.consumer(client.ConsumerConfig{Group: group, Topics: []string{"named"}, Pattern: regexp.MustCompile("^(logs-|__)")})
			consumerWant(t, c)
			for _, topic := range []string{"named", "logs-a", "other"} {
				w.CreateTopic(topic, 1, nil)
				w.Produce(topic, 0, topic)
			}
			_, err := w.admin.CreatePartitions(t.Context(), 1, "logs-a")
			consumerMust(t, err)
			w.Produce("logs-a", 1, "grown")

			messages, err := consumerDrain(c, 6*time.Minute)
			var got []string
			for _, m := range messages {
				got = append(got, string(m.Value))
			}
			if slices.Sort(got); err != nil || !slices.Equal(got, []string{"grown", "logs-a", "named"}) {
				t.Errorf("group %q: read %q, %v", group, got, err)
			}
		})
	}
}

func TestRecreatedTopicIsReadFromItsStart(t *testing.T) {
	for name, cfg := range map[string]client.ConsumerConfig{
		"topic": {}, "partition": {Partitions: []client.TopicPartition{{Topic: "t"}}}, "group": {Group: "g"},
	} {
		t.Run(name, func(t *testing.T) {
			consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
				w.fill(0, 0, 2)
				c := w.consumer(cfg)
				consumerWant(t, c, 0, 1)
				_, err := w.admin.DeleteTopic(t.Context(), "t")
				consumerMust(t, err)
				w.CreateTopic("t", 1, nil)
				w.kafka = w.Client()
				w.fill(0, 0, 4)
				consumerWant(t, c, 0, 1, 2, 3)
			})
		})
	}
}

func TestStartThatMovesBeforeTheFirstFetchIsNoLoss(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 8)
		w.relay.Intercept(func(call *clienttest.Call) {
			if call.Key == kmsg.Fetch && call.N == 1 {
				var before kadm.Offsets
				before.AddOffset("t", 0, 6, -1)
				if _, err := w.admin.DeleteRecords(t.Context(), before); err != nil {
					t.Error(err)
				}
			}
		})
		consumerWant(t, w.relayed(client.ConsumerConfig{Group: "g"}), 6, 7)
	})
}

func TestDeletedRecordsAreNeverSkippedInSilence(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 8)
		var before kadm.Offsets
		before.AddOffset("t", 0, 6, -1)
		_, err := w.admin.DeleteRecords(t.Context(), before)
		consumerMust(t, err)

		for _, offset := range []int64{2, 50} {
			c := w.consumer(client.ConsumerConfig{Start: client.FromOffset(offset)})
			_, err = consumerDrain(c, time.Minute)
			loss, _ := errors.AsType[*client.DataLossError](err)
			if !errors.Is(err, client.ErrOffsetOutOfRange) || *loss != (client.DataLossError{Topic: "t", Offset: offset, Resume: 6}) {
				t.Fatalf("from offset %d the loop ended with %v", offset, err)
			}
			consumerWant(t, c, 6, 7)
		}

		var c *client.Consumer
		c = w.consumer(client.ConsumerConfig{Start: client.FromOffset(2), OnDataLoss: func(ctx context.Context, loss *client.DataLossError) error {
			return c.SeekAll(ctx, client.FromOffset(loss.Resume+1))
		}})
		consumerWant(t, c, 7)
		if n := c.Stats().DataLosses; n != 1 {
			t.Errorf("%d losses were counted", n)
		}
	})
}

func TestConsumerReadsOnThroughRestartsAndCuts(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		c := w.relayed(client.ConsumerConfig{Group: "g"})
		done := make(chan struct{})
		go func() {
			defer close(done)
			if got, err := consumerDrain(c, 3*time.Minute); err != nil || !slices.Equal(consumerOffsets(got), consumerSpan(0, 20)) {
				t.Errorf("read %v, %v", consumerOffsets(got), err)
			}
		}()
		for i, upset := range []func(){w.relay.CloseConnections, func() { _ = w.Stop() }, w.Kill, func() {}} {
			w.fill(0, i*5, i*5+5)
			time.Sleep(7 * time.Second)
			upset()
			if time.Sleep(10 * time.Second); w.Node == nil {
				w.MustBoot()
			}
		}
		<-done
		w.wantCommitted(0, 20)
	})
}

func TestConsumerSurvivesSeededFaults(t *testing.T) {
	consumerTest(t, 3, func(t *testing.T, w *consumerWorld) {
		for n := 0; n < 1000; n += 20 {
			for p := range int32(3) {
				w.fill(p, n, n+20)
			}
		}
		w.relay.Intercept(func(call *clienttest.Call) {
			switch rand.New(rand.NewPCG(uint64(call.Key), uint64(call.N))).IntN(12) {
			case 0:
				call.Close()
			case 1:
				call.Serve()
				call.Close()
			case 2:
				if resp := call.Serve(); resp != nil {
					frame := call.Frame(resp)
					call.Send(frame[:len(frame)/2])
				}
				call.Close()
			case 3:
				call.Sleep(time.Second)
			}
		})
		var next [3]int64
		for _, m := range consumerTake(t, w.relayed(client.ConsumerConfig{FetchPartitionBytes: 100}), 3000) {
			if m.Offset != next[m.Partition] {
				t.Fatalf("partition %d gave offset %d, want %d", m.Partition, m.Offset, next[m.Partition])
			}
			next[m.Partition]++
		}
	})
}

func TestFetchSessionSendsOnlyChanges(t *testing.T) {
	consumerTest(t, 20, func(t *testing.T, w *consumerWorld) {
		requests := make(chan *kmsg.FetchRequest, 1000)
		w.relay.Intercept(func(call *clienttest.Call) {
			if req, ok := call.Request.(*kmsg.FetchRequest); ok {
				if call.N == 30 {
					req.SessionID++ // As if the broker had evicted it.
				}
				requests <- req
			}
		})
		c := w.relayed(client.ConsumerConfig{})
		consumerWant(t, c)
		w.fill(3, 0, 1)
		consumerWant(t, c, 0)
		c.Pause(consumerPartition(5))
		consumerWant(t, c)

		var got []string
		for len(requests) > 0 {
			switch req := <-requests; {
			case len(req.Topics) > 0 && req.Topics[0].TopicID != [16]byte{}:
				got = append(got, fmt.Sprintf("full=%v %d", req.SessionEpoch == 0, len(req.Topics[0].Partitions)))
			case len(req.ForgottenTopics) > 0:
				got = append(got, fmt.Sprint("forget ", req.ForgottenTopics[0].Partitions))
			}
		}
		if want := []string{"full=true 20", "full=false 1", "full=true 20", "forget [5]"}; !slices.Equal(got, want) {
			t.Errorf("requests were %q, want %q", got, want)
		}
	})
}

func TestConsumerFetchesAheadButNotFar(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		for n := range 10 {
			w.fill(0, n, n+1)
		}
		c := w.consumer(client.ConsumerConfig{FetchPartitionBytes: 1})
		consumerTake(t, c, 3)
		synctest.Wait()
		got := c.Stats()
		want := client.PartitionStats{Finished: 2, Committed: -1, HighWatermark: 10, End: 10, Lag: 8}
		if got.Fetches != 4 || got.Records != 3 || got.BufferedBytes != got.FetchedBytes/2 || got.Partitions[consumerPartition(0)] != want {
			t.Errorf("stats are %+v, want 4 fetches with 2 buffered, 3 records and %+v", got, want)
		}
	})
}

type consumerTagger struct {
	tag     string
	commits []map[client.TopicPartition]int64
	closed  bool
}

func (i *consumerTagger) OnConsume(_ context.Context, m client.RawMessage) (client.RawMessage, error) {
	m.Value, m.Offset = append(m.Value, i.tag...), 99
	switch i.tag {
	case "panic":
		panic("in the interceptor")
	case "error":
		return m, errors.New("refused by the interceptor")
	}
	return m, nil
}

func (i *consumerTagger) OnCommit(offsets map[client.TopicPartition]int64, err error) {
	if err == nil {
		i.commits = append(i.commits, offsets)
	}
}

func (i *consumerTagger) Close() error { i.closed = true; return nil }

func TestConsumerInterceptorsRunInOrderAndMayFail(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 2)
		last := &consumerTagger{tag: "b"}
		c := w.consumer(client.ConsumerConfig{Group: "g", Interceptors: []client.ConsumerInterceptor{
			&consumerTagger{tag: "a"}, &consumerTagger{tag: "panic"}, &consumerTagger{tag: "error"}, last,
		}})
		if m := consumerTake(t, c, 2)[1]; string(m.Value) != "1ab" || m.Offset != 1 {
			t.Errorf("got value %q at offset %d, want 1ab at 1", m.Value, m.Offset)
		}
		consumerMust(t, c.Close(t.Context()))
		if !last.closed || len(last.commits) != 1 || last.commits[0][consumerPartition(0)] != 1 {
			t.Errorf("the last interceptor is %+v, want it closed after a commit of 1", last)
		}
		if !w.log.has("panic: in the interceptor") || !w.log.has("refused by the interceptor") {
			t.Error("the failures were not logged")
		}
	})
}

func TestConsumerNamesTheAddressThatItCannotReach(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		for _, group := range []string{"", "g"} {
			c := w.consumer(client.ConsumerConfig{Brokers: []string{"127.0.0.1:1"}, Connection: client.Connection{Dial: w.Net.Dial}, Group: group})
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			for _, err := range c.Records(ctx) {
				if !errors.Is(err, client.ErrTimeout) || !strings.Contains(err.Error(), "127.0.0.1:1: connect") {
					t.Errorf("group %q: the loop ended with %v", group, err)
				}
			}
			cancel()
		}
	})
}

// The bubble fails the test if a goroutine is left.
func TestClosedConsumersLeaveNothingBehind(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 1)
		for i := range 100 {
			cfg := client.ConsumerConfig{Group: []string{"", "g"}[i%2]}
			var c *client.Consumer
			switch i % 5 {
			case 0:
				c = w.relayed(cfg)
			case 1:
				cfg.Brokers, cfg.Connection.Dial = []string{"127.0.0.1:1"}, w.Net.Dial
				c = w.consumer(cfg)
				_, _ = consumerDrain(c, time.Second)
			default:
				c = w.relayed(cfg)
				consumerTake(t, c, 1)
			}
			consumerMust(t, errors.Join(c.Close(t.Context()), c.Close(t.Context())))
			_, loopErr := consumerDrain(c, time.Second)
			if seekErr := c.SeekAll(t.Context(), client.FromLatest()); !errors.Is(loopErr, client.ErrClosed) || !errors.Is(seekErr, client.ErrClosed) {
				t.Fatalf("after Close a loop gave %v, and Seek %v", loopErr, seekErr)
			}
		}
		time.Sleep(time.Second)
		if open := w.relay.Traffic().Open; open != 0 {
			t.Errorf("%d connections are still open", open)
		}
	})
}

func TestBadConsumerSettingIsNamed(t *testing.T) {
	type config = client.ConsumerConfig
	for field, spoil := range map[string]func(*config){
		"Brokers":           func(c *config) { c.Brokers = nil },
		"Topics":            func(c *config) { c.Topics = nil },
		"Partitions":        func(c *config) { c.Partitions = []client.TopicPartition{{Topic: "t"}} },
		"Start":             func(c *config) { c.Start = client.FromOffset(-2) },
		"CommitInterval":    func(c *config) { c.Group, c.CommitInterval = "", time.Second },
		"InstanceID":        func(c *config) { c.Group, c.InstanceID = "", "a" },
		"SessionTimeout":    func(c *config) { c.SessionTimeout = 45000 },
		"HeartbeatInterval": func(c *config) { c.HeartbeatInterval = time.Minute },
		"Interceptors":      func(c *config) { c.Interceptors = []client.ConsumerInterceptor{nil} },
		"BufferBytes":       func(c *config) { c.BufferBytes = client.Off },
		"FetchMinBytes":     func(c *config) { c.FetchMinBytes, c.FetchMaxBytes = 2, 1 },
		"MaxBatchRecords":   func(c *config) { c.MaxBatchRecords = -5 },
	} {
		cfg := config{Brokers: []string{"127.0.0.1:1"}, Group: "g", Topics: []string{"t"}}
		spoil(&cfg)
		if _, err := client.NewConsumer(cfg); err == nil || !strings.HasPrefix(err.Error(), "ConsumerConfig."+field+": ") {
			t.Errorf("with a bad %s the error is %v", field, err)
		}
	}
}
