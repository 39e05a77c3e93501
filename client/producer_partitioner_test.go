package client_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestProducerHashesKeysAsJavaDoes(t *testing.T) {
	producerOnScript(t, 1, 12, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.cluster.SetLeader("t", 11, -1, 1) // It still counts.
		for key, want := range map[string]int32{"21": 0, "foobar": 6, "abc": 3, "a-little-bit-long-string": 8, "": 9} {
			if got := r.stored(r.Send(t.Context(), client.Record{Topic: "t", Key: []byte(key)})).Partition; got != want {
				t.Errorf("key %q went to %d, want %d", key, got, want)
			}
		}
	})
}

// producerChooser is a partitioner that obeys the record's value.
type producerChooser struct {
	asked  int
	closed bool
}

func (c *producerChooser) Close() error { c.closed = true; return nil }

func (c *producerChooser) Partition(r client.Record, topic client.TopicLayout) (client.Partition, error) {
	c.asked++
	if string(r.Value) == "error" {
		return client.Partition{}, errors.New("no idea")
	}
	return map[string]client.Partition{
		"last": client.InPartition(topic.Count() - 1), "beyond": client.InPartition(topic.Count()), "negative": client.InPartition(-1),
	}[string(r.Value)], nil
}

func TestPartitionComesFromRecordThenPartitionerThenKey(t *testing.T) {
	chooser := new(producerChooser)
	producerOnScript(t, 1, 12, client.ProducerConfig{Partitioner: chooser}, func(t *testing.T, r *producerRig) {
		send := func(value string) client.Future {
			return r.Send(t.Context(), client.Record{Topic: "t", Key: []byte("foobar"), Value: []byte(value)})
		}
		got := [3]int32{r.stored(r.to(2, "last")).Partition, r.stored(send("last")).Partition, r.stored(send("any")).Partition}
		if got != [3]int32{2, 11, 6} || chooser.asked != 2 {
			t.Errorf("partitions %v after %d questions", got, chooser.asked)
		}
		_ = r.failed(send("beyond"), "chose partition 12")
		_ = r.failed(send("negative"), "chose partition -1")
		_ = r.failed(send("error"), "no idea")
		if err := r.Close(t.Context()); err != nil || !chooser.closed {
			t.Errorf("Close: %v; partitioner closed: %v", err, chooser.closed)
		}
	})
}

// spread sends keyless records of 1,000 bytes, and returns how many each partition got.
func (r *producerRig) spread(records, partitions int, rec client.Record, pause time.Duration) []int {
	rec.Topic, rec.Value = "t", make([]byte, 1000)
	var futures []client.Future
	for range records {
		futures = append(futures, r.Send(r.t.Context(), rec))
		if pause > 0 {
			producerPause(pause)
		}
	}
	counts := make([]int, partitions)
	for _, f := range futures {
		counts[r.stored(f).Partition]++
	}
	return counts
}

func TestKeylessRecordsSpreadOverPartitionsWithLeaders(t *testing.T) {
	for _, c := range []struct {
		cfg client.ProducerConfig
		key []byte
	}{{client.ProducerConfig{}, nil}, {client.ProducerConfig{IgnoreKeys: true, BatchBytes: 16 << 10}, []byte("k")}} {
		producerOnScript(t, 2, 9, c.cfg, func(t *testing.T, r *producerRig) {
			r.cluster.SetLeader("t", 8, -1, 1)
			for p, n := range r.spread(20_000, 9, client.Record{Key: c.key}, 0) {
				if (n == 0) != (p == 8) || n > 10_000 {
					t.Errorf("partition %d got %d records", p, n)
				}
			}
		})
	}
}

func TestKeylessRecordsStickForOneOrTwoBatches(t *testing.T) {
	producerOnScript(t, 1, 1000, client.ProducerConfig{BatchBytes: 10_500}, func(t *testing.T, r *producerRig) {
		var futures []client.Future
		for range 2000 {
			futures = append(futures, r.Send(t.Context(), client.Record{Topic: "t", Value: make([]byte, 1000)}))
		}
		var runs []int
		last := int32(-1)
		for _, f := range futures {
			if p := r.stored(f).Partition; p != last {
				runs, last = append(runs, 0), p
			}
			runs[len(runs)-1]++
		}
		runs = slices.Sorted(slices.Values(runs[:len(runs)-1]))
		if shortest, long := runs[0], runs[len(runs)*9/10]; shortest < 10 || long > 20 { // A draw may repeat, but rarely.
			t.Errorf("a batch holds 10 records, and the runs were %v", runs)
		}
	})
}

func TestKeylessRecordsFavourTheFasterBroker(t *testing.T) {
	slowShare := func(cfg client.ProducerConfig) (share int) {
		cfg.BatchBytes, cfg.MaxInFlight = client.Off, 1
		producerOnScript(t, 2, 2, cfg, func(_ *testing.T, r *producerRig) {
			r.warm(2)
			release := make(chan struct{})
			time.AfterFunc(10*time.Second, func() { close(release) })
			r.onProduce(func(_ int, c *clienttest.Call) {
				if c.Broker == 1 {
					c.Await(release)
				}
			})
			share = r.spread(1000, 2, client.Record{}, time.Millisecond)[1]
		})
		return share
	}
	// The expected shares are 500 and about 43, and the bounds are many deviations from them.
	if uniform, adaptive := slowShare(client.ProducerConfig{UniformPartitioning: true}), slowShare(client.ProducerConfig{}); uniform < 350 || adaptive > 150 {
		t.Errorf("the slow broker got %d of 1,000 records with uniform choice, and %d with adaptive", uniform, adaptive)
	}
}

func TestKeylessRecordsAvoidAStalledBroker(t *testing.T) {
	cfg := client.ProducerConfig{BatchBytes: client.Off, MaxInFlight: 1, AvailabilityTimeout: time.Second}
	producerOnScript(t, 2, 4, cfg, func(t *testing.T, r *producerRig) {
		r.onProduce(func(n int, c *clienttest.Call) {
			if n == 1 {
				c.Sleep(10 * time.Second)
			}
		})
		r.to(1, "holds up broker 1")
		producerPause(time.Second)
		r.to(3, "ready, and cannot go")
		producerPause(2 * time.Second)
		if got := r.spread(500, 4, client.Record{}, 0); got[1]+got[3] > 0 {
			t.Errorf("while stalled: %v", got)
		}
		producerPause(10 * time.Second)
		if got := r.spread(500, 4, client.Record{}, 0); got[1]+got[3] == 0 {
			t.Errorf("after recovery: %v", got)
		}
	})
}

// producerByNumber is a partitioner that looks at a typed value.
type producerByNumber struct{ client.Partitioner }

func (producerByNumber) PartitionValue(_, value any, r client.Record, _ client.TopicLayout) (client.Partition, error) {
	if n, ok := value.(int32); ok && len(r.Value) == 4 {
		return client.InPartition(n), nil
	}
	return client.InPartition(0), nil
}

func TestHooksSeeATypedValueBeforeItIsSerialized(t *testing.T) {
	double := &producerHook{send: func(r client.Outgoing) (client.Outgoing, error) {
		if r.Value = 2 * r.Value.(int32); r.Key == "delete" {
			r.Value = nil
		}
		return r, nil
	}}
	cfg := client.ProducerConfig{Partitioner: producerByNumber{}, Interceptors: []client.ProducerInterceptor{double}}
	producerOnScript(t, 1, 8, cfg, func(t *testing.T, r *producerRig) {
		numbers := client.NewTopic("t", client.String, client.Int32)
		r.stored(numbers.Send(t.Context(), r.Producer, "k", 3))
		r.wantValues(6, "\x00\x00\x00\x06")
		if meta := r.stored(numbers.Send(t.Context(), r.Producer, "delete", 3)); meta.Partition != 0 || meta.ValueSize != -1 {
			t.Errorf("%+v", meta)
		}
	})
}
