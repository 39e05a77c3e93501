package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

type typedOrder struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

var (
	typedOrders = client.NewTopic("t", client.String, client.JSON[typedOrder]())
	typedCounts = client.NewTopic("t", client.String, client.Int32)
)

// typedRig is a producer on a node that has the topic "t".
type typedRig struct {
	t    *testing.T
	node *nodetest.Machine
	p    *client.Producer
}

func typedTest(t *testing.T, partitions int32, cfg client.ProducerConfig, test func(*testing.T, context.Context, *typedRig)) {
	synctest.Test(t, func(t *testing.T) {
		node := nodetest.Start(t, nil)
		node.CreateTopic("t", partitions, nil)
		cfg.Brokers, cfg.Connection.Dial, cfg.Logger = []string{nodetest.Addr}, node.Net.Dial, slog.New(slog.DiscardHandler)
		p, err := client.NewProducer(cfg)
		typedOK(t, err)
		t.Cleanup(func() { typedOK(t, p.Close(context.Background())) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		test(t, ctx, &typedRig{t, node, p})
	})
}

func (r *typedRig) consumer(cfg client.ConsumerConfig) *client.Consumer {
	cfg.Brokers, cfg.Connection.Dial = []string{nodetest.Addr}, r.node.Net.Dial
	if cfg.Topics == nil {
		cfg.Topics = []string{"t"}
	}
	c, err := client.NewConsumer(cfg)
	typedOK(r.t, err)
	r.t.Cleanup(func() { typedOK(r.t, c.Close(context.Background())) })
	return c
}

// sendCounts sends a record for each character: one that decodes for '.', and one that does not for 'x'.
func (r *typedRig) sendCounts(partition int32, pattern string) {
	for _, kind := range pattern {
		value := map[rune]string{'.': "good", 'x': "bad"}[kind]
		r.p.Send(r.t.Context(), client.Record{Topic: "t", Partition: client.InPartition(partition), Value: []byte(value)})
	}
	typedOK(r.t, r.p.Flush(r.t.Context()))
}

func typedOK(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func typedEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func typedRead[K, V any](t *testing.T, ctx context.Context, topic client.Topic[K, V], c *client.Consumer, n int) (got []client.Message[K, V]) {
	t.Helper()
	for m, err := range topic.Records(ctx, c) {
		typedOK(t, err)
		if got = append(got, m); len(got) == n {
			break
		}
	}
	return got
}

func typedFinished(c *client.Consumer, topic string, partition int32) int64 {
	return c.Stats().Partitions[client.TopicPartition{Topic: topic, Partition: partition}].Finished
}

func TestTypedRecordArrivesWithItsHeadersTimeAndPartition(t *testing.T) {
	typedTest(t, 3, client.ProducerConfig{}, func(t *testing.T, ctx context.Context, r *typedRig) {
		order, at, headers := typedOrder{"a", 250}, time.Now().Add(-time.Hour), []client.Header{{Key: "trace", Value: []byte("7")}}
		sender := typedOrders.With(client.SendOptions{Partition: client.InPartition(2), Headers: headers, Timestamp: at})
		var offsets []int64
		note := func(meta client.Metadata, _ error) { offsets = append(offsets, meta.Offset) }
		sender.Send(ctx, r.p, "a", order)
		sender.SendFunc(ctx, r.p, "a", order, note)
		sender.Delete(ctx, r.p, "a")
		sender.DeleteFunc(ctx, r.p, "a", note)
		typedOK(t, r.p.Flush(ctx))
		typedEqual(t, offsets, []int64{1, 3})

		for i, got := range typedRead(t, ctx, typedOrders, r.consumer(client.ConsumerConfig{}), 4) {
			want := client.Message[string, typedOrder]{Topic: "t", Partition: 2, Offset: int64(i), Timestamp: at, Key: "a", Headers: headers}
			if want.Tombstone = i >= 2; !want.Tombstone {
				want.Value = order
			}
			typedEqual(t, got, want)
		}
	})
}

func TestTypedNullStaysDistinctFromEmpty(t *testing.T) {
	typedTest(t, 1, client.ProducerConfig{}, func(t *testing.T, ctx context.Context, r *typedRig) {
		texts, raws := client.NewTopic("t", client.String, client.String), client.NewTopic("t", client.Bytes, client.Bytes)
		texts.Send(ctx, r.p, "", "")
		texts.Delete(ctx, r.p, "")
		texts.With(client.SendOptions{NullKey: true}).Send(ctx, r.p, "unsent", "")
		raws.Send(ctx, r.p, nil, nil)
		raws.Send(ctx, r.p, []byte{}, []byte{})
		typedOK(t, r.p.Flush(ctx))

		want := [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}, {false, false}}
		var stored, asBytes, asText [][2]bool
		for _, rec := range r.node.Records("t", 0) {
			stored = append(stored, [2]bool{rec.Key == nil, rec.Value == nil})
		}
		for _, m := range typedRead(t, ctx, raws, r.consumer(client.ConsumerConfig{}), len(want)) {
			asBytes = append(asBytes, [2]bool{m.Key == nil, m.Value == nil})
		}
		for _, m := range typedRead(t, ctx, texts, r.consumer(client.ConsumerConfig{}), len(want)) {
			asText = append(asText, [2]bool{m.NullKey, m.Tombstone})
		}
		typedEqual(t, [][][2]bool{stored, asBytes, asText}, [][][2]bool{want, want, want})
	})
}

func TestTombstoneIsToldFromAZeroValue(t *testing.T) {
	typedTest(t, 1, client.ProducerConfig{}, func(t *testing.T, ctx context.Context, r *typedRig) {
		var sizes []int
		note := func(meta client.Metadata, _ error) { sizes = append(sizes, meta.ValueSize) }
		typedCounts.SendFunc(ctx, r.p, "k", 0, note)
		typedCounts.DeleteFunc(ctx, r.p, "k", note)
		typedOK(t, r.p.Flush(ctx))
		got := typedRead(t, ctx, typedCounts, r.consumer(client.ConsumerConfig{}), 2)
		typedEqual(t, sizes, []int{4, -1})
		typedEqual(t, []bool{got[0].Tombstone, got[1].Tombstone}, []bool{false, true})
	})
}

func TestKeylessTypedTopicSpreads(t *testing.T) {
	typedTest(t, 4, client.ProducerConfig{BatchBytes: 1024, UniformPartitioning: true}, func(t *testing.T, ctx context.Context, r *typedRig) {
		lines := client.NewTopic("t", client.NoKey, client.String)
		used := map[[2]int]bool{}
		for range 400 {
			lines.SendFunc(ctx, r.p, nil, strings.Repeat("x", 600), func(meta client.Metadata, _ error) {
				used[[2]int{int(meta.Partition), meta.KeySize}] = true
			})
		}
		typedOK(t, r.p.Flush(ctx))
		typedEqual(t, used, map[[2]int]bool{{0, -1}: true, {1, -1}: true, {2, -1}: true, {3, -1}: true})
	})
}

// typedContext is a serializer whose bytes and values show what it was told.
type typedContext struct{}

func (typedContext) Append(dst []byte, topic string, headers []client.Header, v string) ([]byte, error) {
	return fmt.Appendf(dst, "%s, written to %s with %s", v, topic, headers[0].Key), nil
}

func (typedContext) Decode(data []byte, topic string, headers []client.Header) (string, error) {
	return fmt.Sprintf("%s, read from %s with %s", data, topic, headers[0].Key), nil
}

func TestSerializersSeeTopicAndHeaders(t *testing.T) {
	typedTest(t, 1, client.ProducerConfig{}, func(t *testing.T, ctx context.Context, r *typedRig) {
		topic := client.NewTopic("other", typedContext{}, typedContext{}).Named("t")
		topic.With(client.SendOptions{Headers: []client.Header{{Key: "h"}}}).Send(ctx, r.p, "key", "value")
		m := typedRead(t, ctx, topic, r.consumer(client.ConsumerConfig{}), 1)[0]
		const story = ", written to t with h, read from t with h"
		typedEqual(t, []string{m.Key, m.Value}, []string{"key" + story, "value" + story})
	})
}

func TestTypedValueThatCannotBeWrittenFailsAlone(t *testing.T) {
	typedTest(t, 1, client.ProducerConfig{}, func(t *testing.T, ctx context.Context, r *typedRig) {
		numbers := client.NewTopic("t", client.NoKey, client.JSON[float64]())
		numbers.Send(ctx, r.p, nil, 1)
		if _, err := numbers.Send(ctx, r.p, nil, math.NaN()).Wait(ctx); err == nil || !strings.Contains(err.Error(), "serialize the value") {
			t.Errorf("got error %v", err)
		}
		numbers.Send(ctx, r.p, nil, 2)
		typedOK(t, r.p.Flush(ctx))
		typedEqual(t, r.node.Values("t", 0), []string{"1", "2"})
	})
}

func TestZeroTopicFailsCleanly(t *testing.T) {
	typedTest(t, 1, client.ProducerConfig{}, func(t *testing.T, ctx context.Context, r *typedRig) {
		var zero client.Topic[string, string]
		if _, err := zero.Send(ctx, r.p, "k", "v").Wait(ctx); !errors.Is(err, client.ErrInvalidTopic) {
			t.Errorf("got error %v", err)
		}
		_, sendErr := zero.Named("t").Send(ctx, r.p, "k", "v").Wait(ctx)
		_, decodeErr := zero.Decode(client.RawMessage{})
		for _, err := range []error{sendErr, decodeErr} {
			if err == nil || !strings.Contains(err.Error(), "NewTopic") {
				t.Errorf("got error %v", err)
			}
		}
	})
}

func TestNewTopicWithoutASerializerNamesTheRemedy(t *testing.T) {
	defer func() {
		if cause := fmt.Sprint(recover()); !strings.Contains(cause, "NoKey") {
			t.Errorf("got panic %s", cause)
		}
	}()
	client.NewTopic[string]("t", nil, client.String)
}

func TestTypedSendsAllocateNothingPerRecord(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes pools drop what they hold")
	}
	typedTest(t, 1, client.ProducerConfig{}, func(t *testing.T, ctx context.Context, r *typedRig) {
		ids, numbers := client.NewTopic("t", client.UUID, client.Bytes), client.NewTopic("t", client.Int16, client.Float32)
		flags, gauges := client.NewTopic("t", client.NoKey, client.Bool), client.NewTopic("t", client.Int64, client.Float64)
		headers, value, callback := []client.Header{{Key: "h"}}, []byte("value"), func(client.Metadata, error) {}
		perRound := testing.AllocsPerRun(300, func() {
			typedOrders.Send(ctx, r.p, "key", typedOrder{"a", 1000})
			typedCounts.With(client.SendOptions{Headers: headers}).SendFunc(ctx, r.p, "key", 1000, callback)
			typedCounts.Delete(ctx, r.p, "key")
			ids.Send(ctx, r.p, typedUUID, value)
			numbers.Send(ctx, r.p, 1000, 1.5)
			flags.Send(ctx, r.p, nil, true)
			gauges.Send(ctx, r.p, 1000, 1.5)
		})
		typedEqual(t, perRound, 0)
		typedOK(t, r.p.Flush(ctx))
	})
}

// typedLoops gives both loops one form: a batch as its offsets, and a record that cannot be decoded as "x" and its offset.
var typedLoops = map[string]func(context.Context, *client.Consumer, func(string, error) bool){
	"Records": func(ctx context.Context, c *client.Consumer, body func(string, error) bool) {
		for m, err := range typedCounts.Records(ctx, c) {
			if !body(typedStep(err, m)) {
				return
			}
		}
	},
	"Batches": func(ctx context.Context, c *client.Consumer, body func(string, error) bool) {
		for batch, err := range typedCounts.Batches(ctx, c) {
			if !body(typedStep(err, batch...)) {
				return
			}
		}
	},
}

func typedStep(err error, messages ...client.Message[string, int32]) (step string, _ error) {
	if bad, ok := errors.AsType[*client.RecordError](err); ok && string(bad.Message.Value) == "bad" {
		return fmt.Sprint("x", bad.Message.Offset), nil
	}
	for _, m := range messages {
		step += fmt.Sprint(m.Offset)
	}
	return step, err
}

func typedEachLoop(t *testing.T, pattern string, test func(t *testing.T, ctx context.Context, r *typedRig, loop string)) {
	for loop := range typedLoops {
		t.Run(loop, func(t *testing.T) {
			typedTest(t, 1, client.ProducerConfig{}, func(t *testing.T, ctx context.Context, r *typedRig) {
				r.sendCounts(0, pattern)
				test(t, ctx, r, loop)
			})
		})
	}
}

func TestTypedLoopGoesOnPastRecordsThatCannotBeDecoded(t *testing.T) {
	typedEachLoop(t, "x..xx....x", func(t *testing.T, ctx context.Context, r *typedRig, loop string) {
		c := r.consumer(client.ConsumerConfig{MaxBatchRecords: 3})
		var steps []string
		typedLoops[loop](ctx, c, func(step string, err error) bool {
			if !errors.Is(err, context.DeadlineExceeded) {
				typedOK(t, err)
				steps = append(steps, step)
			}
			return true
		})
		want := map[string]string{"Records": "x0 1 2 x3 x4 5 6 7 8 x9", "Batches": "x0 12 x3 x4 567 8 x9"}
		typedEqual(t, strings.Join(steps, " "), want[loop])
		typedEqual(t, typedFinished(c, "t", 0), 10)
	})
}

func TestLeavingATypedLoopAtABadRecordFinishesOnlyThoseBefore(t *testing.T) {
	typedEachLoop(t, "..x.", func(t *testing.T, ctx context.Context, r *typedRig, loop string) {
		c := r.consumer(client.ConsumerConfig{})
		typedLoops[loop](ctx, c, func(step string, _ error) bool { return step != "x2" })
		typedEqual(t, typedFinished(c, "t", 0), 2)
		typedLoops[loop](ctx, c, func(step string, _ error) bool {
			typedEqual(t, step, "x2")
			return false
		})
	})
}

func TestTypedLoopFinishesNothingOnceItsContextHasEnded(t *testing.T) {
	for _, pattern := range []string{"..x", "x.."} {
		typedEachLoop(t, pattern, func(t *testing.T, ctx context.Context, r *typedRig, loop string) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			c := r.consumer(client.ConsumerConfig{})
			var errs []error
			typedLoops[loop](ctx, c, func(_ string, err error) bool {
				cancel()
				errs = append(errs, err)
				return true
			})
			if !slices.EqualFunc(errs, []error{nil, context.Canceled}, errors.Is) {
				t.Errorf("the loop yielded %v", errs)
			}
			typedEqual(t, typedFinished(c, "t", 0), 0)
		})
	}
}

func TestSeekAtABadRecordHolds(t *testing.T) {
	typedEachLoop(t, ".x.", func(t *testing.T, ctx context.Context, r *typedRig, loop string) {
		c := r.consumer(client.ConsumerConfig{})
		var steps []string
		typedLoops[loop](ctx, c, func(step string, _ error) bool {
			if steps = append(steps, step); len(steps) == 2 {
				typedOK(t, c.SeekAll(ctx, client.FromOffset(0)))
				time.Sleep(time.Second) // The partition is fetched again meanwhile.
			}
			return len(steps) < 5
		})
		typedEqual(t, strings.Join(steps, " "), "0 x1 0 x1 2")
	})
}

func TestTypedLoopEndsAtARecordOfAnotherTopic(t *testing.T) {
	typedEachLoop(t, "", func(t *testing.T, ctx context.Context, r *typedRig, loop string) {
		r.node.CreateTopic("other", 1, nil)
		r.node.Produce("other", 0, "good", "good")
		c := r.consumer(client.ConsumerConfig{Topics: []string{"t", "other"}})
		var errs []error
		typedLoops[loop](ctx, c, func(_ string, err error) bool {
			errs = append(errs, err)
			return true
		})
		if len(errs) != 1 || !strings.Contains(fmt.Sprint(errs[0]), `also reads "other"`) {
			t.Errorf("the loop yielded %v", errs)
		}
		typedEqual(t, typedFinished(c, "other", 0), 0)
	})
}

func TestTypedBatchesFinishEveryPartitionThatTheyMix(t *testing.T) {
	typedTest(t, 3, client.ProducerConfig{}, func(t *testing.T, ctx context.Context, r *typedRig) {
		for partition, pattern := range []string{"...", "x..", "..x"} {
			r.sendCounts(int32(partition), pattern)
		}
		c := r.consumer(client.ConsumerConfig{})
		got := map[int32][]int64{}
		for batch, err := range typedCounts.Batches(ctx, c) {
			if _, err := typedStep(err); !errors.Is(err, context.DeadlineExceeded) {
				typedOK(t, err)
			}
			for _, m := range batch {
				got[m.Partition] = append(got[m.Partition], m.Offset)
			}
		}
		typedEqual(t, got, map[int32][]int64{0: {0, 1, 2}, 1: {1, 2}, 2: {0, 1}})
		for partition := range int32(3) {
			typedEqual(t, typedFinished(c, "t", partition), 3)
		}
	})
}

func TestDecodeNamesTheFieldAndKeepsThePlace(t *testing.T) {
	raw := client.RawMessage{Topic: "any", Partition: 1, Offset: 7, Key: []byte("k"), Value: []byte("v")}
	m, err := client.NewTopic("t", client.Int64, client.String).Decode(raw)
	typedEqual(t, m, client.Message[int64, string]{Topic: "any", Partition: 1, Offset: 7})
	typedEqual(t, fmt.Sprint(err), `topic "any" partition 1 offset 7: decode the key: an int64 takes 8 bytes, not 1`)
}
