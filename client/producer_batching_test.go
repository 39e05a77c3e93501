package client_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestWaitAndFlushNeverSitOutALinger(t *testing.T) {
	for _, linger := range []time.Duration{0, 10 * time.Second} {
		producerOnScript(t, 1, 1, client.ProducerConfig{Linger: linger}, func(t *testing.T, r *producerRig) {
			start := time.Now()
			for _, n := range producerNumbers(20) {
				r.stored(r.to(0, n))
			}
			r.to(0, "20")
			r.flush()
			producerWantElapsed(t, start, 0)
			r.wantValues(0, producerNumbers(21)...)
		})
	}
}

func TestLoneRecordLeavesAfterItsLinger(t *testing.T) {
	for linger, want := range map[time.Duration]time.Duration{0: 5 * time.Millisecond, time.Second: time.Second, client.Off: 0} {
		producerOnScript(t, 1, 1, client.ProducerConfig{Linger: linger}, func(t *testing.T, r *producerRig) {
			r.warm(1)
			for _, idle := range []time.Duration{0, time.Millisecond, time.Minute} {
				producerPause(idle)
				start, done := time.Now(), make(chan struct{})
				r.SendFunc(t.Context(), client.Record{Topic: "t"}, func(client.Metadata, error) { close(done) })
				<-done
				producerWantElapsed(t, start, want)
			}
		})
	}
}

func TestFullBatchLeavesAtOnceAndOthersRideAlong(t *testing.T) {
	producerOnScript(t, 2, 3, client.ProducerConfig{Linger: time.Minute, BatchBytes: 1000}, func(t *testing.T, r *producerRig) {
		r.to(1, "another broker")
		r.to(2, "the same broker")
		large := strings.Repeat("larger than a batch", 100)
		r.to(0, large)
		synctest.Wait()
		r.wantValues(0, large)
		r.wantValues(1)
		r.wantValues(2, "the same broker")
		if n := r.cluster.Count(kmsg.Produce); n != 1 {
			t.Errorf("%d requests", n)
		}
	})
}

func TestBatchesGrowUpToBatchBytes(t *testing.T) {
	for batchBytes, want := range map[int]int32{20_000: 19, client.Off: 1} {
		producerOnScript(t, 1, 1, client.ProducerConfig{BatchBytes: batchBytes}, func(t *testing.T, r *producerRig) {
			for range 19 * 5 {
				r.to(0, strings.Repeat("a", 1000))
			}
			r.flush()
			if first := r.cluster.Batches("t", 0)[0]; first.Count() != want {
				t.Errorf("the first batch has %d records, want %d", first.Count(), want)
			}
			for _, b := range r.cluster.Batches("t", 0) {
				if b.Count() > want {
					t.Errorf("a batch has %d records in %d bytes", b.Count(), len(b))
				}
			}
		})
	}
}

func TestBatchesFormWithoutLingerWhileTheBrokerIsBusy(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{Linger: client.Off}, func(t *testing.T, r *producerRig) {
		r.warm(1)
		r.onProduce(func(_ int, c *clienttest.Call) { c.Sleep(time.Second) })
		for range 100 {
			r.to(0, "a")
			synctest.Wait()
		}
		if s := r.Stats(); s.RequestsInFlight != 5 {
			t.Errorf("%d requests in flight", s.RequestsInFlight)
		}
		r.flush()
		if n := r.cluster.Count(kmsg.Produce); n != 1+5+1 {
			t.Errorf("%d requests", n)
		}
	})
}

func TestThousandsOfOpenBatchesFitTheDefaultBuffer(t *testing.T) {
	const partitions = 5000
	producerOnScript(t, 1, partitions, client.ProducerConfig{Linger: time.Minute}, func(t *testing.T, r *producerRig) {
		for p := range int32(partitions) {
			r.to(p, strings.Repeat("a", 100))
		}
		synctest.Wait()
		if s := r.Stats(); s.Requests != 0 || s.BufferAvailableBytes < s.BufferBytes/2 {
			t.Errorf("%d requests, %d bytes free", s.Requests, s.BufferAvailableBytes)
		}
	})
}

func TestWaitingForMemoryEndsTheLinger(t *testing.T) {
	producerOnScript(t, 1, 3, client.ProducerConfig{Linger: time.Minute, BufferBytes: 2048, BatchBytes: 2048}, func(t *testing.T, r *producerRig) {
		start := time.Now()
		for p := range int32(3) {
			r.to(p, strings.Repeat("a", 900))
		}
		producerWantElapsed(t, start, 0)
	})
}

func TestConcurrentSendersKeepTheirOrderInASmallBuffer(t *testing.T) {
	const senders, each = 16, 500
	producerOnScript(t, 2, 2, client.ProducerConfig{BufferBytes: 8 << 10}, func(t *testing.T, r *producerRig) {
		var wg sync.WaitGroup
		for s := range senders {
			wg.Go(func() {
				for i := range each {
					r.to(int32(s%2), fmt.Sprint(s, " ", i))
				}
			})
		}
		wg.Wait()
		r.flush()
		next := make(map[string]int)
		for _, value := range append(r.values("t", 0), r.values("t", 1)...) {
			sender, number, _ := strings.Cut(value, " ")
			if number != strconv.Itoa(next[sender]) {
				t.Fatalf("got %q, want number %d", value, next[sender])
			}
			next[sender]++
		}
		if s := r.Stats(); s.RecordsSent != senders*each || s.BufferAvailableBytes != s.BufferBytes {
			t.Errorf("%+v", s)
		}
	})
}

func TestNoPartitionStarvesWhenARequestHoldsOneBatch(t *testing.T) {
	producerOnScript(t, 1, 4, client.ProducerConfig{MaxRequestBytes: 1000, MaxInFlight: 1}, func(t *testing.T, r *producerRig) {
		var order []int32
		r.onProduce(func(_ int, c *clienttest.Call) {
			c.Sleep(time.Second)
			for p := range producedBatches(c) {
				order = append(order, p)
			}
		})
		for i := range int32(40) {
			r.to(i/10, strings.Repeat("a", 800))
		}
		r.flush()
		if n := r.cluster.Count(kmsg.Produce); n != 40 {
			t.Fatalf("%d requests", n)
		}
		for round := range slices.Chunk(order[2:34], 4) {
			if !slices.Equal(slices.Sorted(slices.Values(round)), []int32{0, 1, 2, 3}) {
				t.Fatalf("partitions were served in the order %v", order)
			}
		}
	})
}

func TestDeadBrokerHoldsUpNoOther(t *testing.T) {
	producerOnScript(t, 2, 3, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.cluster.SetLeader("t", 2, -1, 1)
		r.warm(2)
		r.cluster.StopBroker(1)
		stuck, leaderless := r.to(1, "a"), r.to(2, "a")
		producerPause(time.Second)
		start := time.Now()
		r.stored(r.to(0, "a"))
		producerWantElapsed(t, start, 0)
		r.cluster.SetLeader("t", 1, 0, 1)
		r.cluster.SetLeader("t", 2, 0, 2)
		r.stored(stuck)
		r.stored(leaderless)
	})
}

func TestProducerCodecsAreReadByAnotherClient(t *testing.T) {
	for _, cfg := range []client.ProducerConfig{
		{}, {Compression: client.Gzip, CompressionLevel: 1}, {Compression: client.Snappy}, {Compression: client.LZ4}, {Compression: client.Zstd},
	} {
		noise := make([]byte, 512-86) // It fills its buffer, and grows when it is compressed.
		_, _ = rand.Read(noise)
		want := append([]string{string(noise)}, producerNumbers(5000)...)
		var sent kmsg.FetchResponseTopicPartition
		producerOnScript(t, 1, 2, cfg, func(_ *testing.T, r *producerRig) {
			r.stored(r.to(0, want[0]))
			for _, n := range want[1:] {
				r.to(0, n)
				r.to(1, n)
			}
			r.flush()
			sent.RecordBatches = slices.Concat(r.cluster.Batches("t", 0)...)
		})

		// The other client's zstd decoder has a finalizer, and so cannot be used inside a bubble.
		read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &sent, kgo.DefaultDecompressor(), nil)
		if read.Err != nil || len(read.Records) != len(want) {
			t.Fatalf("%v: read %d records: %v", cfg.Compression, len(read.Records), read.Err)
		}
		for i, rec := range read.Records {
			if codec := client.Compression(rec.Attrs.CompressionType()); codec != cfg.Compression || string(rec.Value) != want[i] {
				t.Fatalf("%v: record %d is %q, in %v", cfg.Compression, i, rec.Value, codec)
			}
		}
	}
}

func TestCompressibleDataComesToPackMoreThanBatchBytes(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{Compression: client.Snappy, BatchBytes: 4096}, func(t *testing.T, r *producerRig) {
		for range 10_000 {
			r.to(0, strings.Repeat("a", 200))
			synctest.Wait()
		}
		r.flush()
		batches := r.cluster.Batches("t", 0)
		first, late := batches[0], batches[len(batches)-2]
		if first.Count()*200 > 4096 || late.Count()*200 < 4*4096 || len(late) > 4096 {
			t.Errorf("%d records at first, and later %d in %d bytes", first.Count(), late.Count(), len(late))
		}
	})
}

func TestProduceVersionFollowsTheBroker(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{Compression: client.Zstd}, func(t *testing.T, r *producerRig) {
		r.cluster.Imitate(kversion.V2_8_0())
		r.warm(1)
		if v := r.cluster.Calls(kmsg.Produce)[0].Request.GetVersion(); v != 9 {
			t.Errorf("Produce v%d", v)
		}
	})
	for _, c := range []struct {
		cfg        client.ProducerConfig
		key        kmsg.Key
		maxVersion int16
	}{
		{client.ProducerConfig{}, kmsg.Produce, 2},
		{client.ProducerConfig{Compression: client.Zstd}, kmsg.Produce, 6},
		{client.ProducerConfig{}, kmsg.InitProducerID, -1},
	} {
		producerOnScript(t, 1, 1, c.cfg, func(t *testing.T, r *producerRig) {
			r.cluster.SetVersions(c.key, 0, c.maxVersion)
			start := time.Now()
			_ = r.failed(r.to(0, "a"), c.key.Name(), client.ErrUnsupportedVersion)
			producerWantElapsed(t, start, 0)
		})
	}
}

func TestAcksDecideWhatASendWaitsFor(t *testing.T) {
	for acks, onWire := range map[client.Acks]int16{client.AcksAll: -1, client.AcksLeader: 1, client.AcksNone: 0} {
		producerOnScript(t, 1, 1, client.ProducerConfig{Acks: acks}, func(t *testing.T, r *producerRig) {
			r.onProduce(func(_ int, c *clienttest.Call) { c.Sleep(time.Second) })
			start := time.Now()
			offset := r.stored(r.to(0, "a")).Offset
			if waited := time.Since(start) > 0; waited != (acks != client.AcksNone) || waited != (offset == 0) {
				t.Errorf("acks %d: offset %d after %v", onWire, offset, time.Since(start))
			}
			producerPause(time.Second)
			if got := r.cluster.Calls(kmsg.Produce)[0].Request.(*kmsg.ProduceRequest).Acks; got != onWire {
				t.Errorf("acks %d, want %d", got, onWire)
			}
			r.wantValues(0, "a")
		})
	}
}

func TestProducerStatsAgreeWithAKnownWorkload(t *testing.T) {
	producerOnScript(t, 1, 2, client.ProducerConfig{Compression: client.Gzip}, func(t *testing.T, r *producerRig) {
		r.onProduce(func(n int, c *clienttest.Call) {
			if c.Sleep(time.Second); n == 1 {
				c.Close()
			} else {
				c.Throttle(3 * time.Second)
			}
		})
		for i := range int32(100) {
			r.to(i%2, strings.Repeat("a", 50))
		}
		_ = r.failed(r.to(-1, "a"), "negative")
		producerPause(time.Minute)

		s := r.Stats()
		batchBytes := int64(len(r.cluster.Batches("t", 0)[0]) + len(r.cluster.Batches("t", 1)[0]))
		got := [...]int64{s.RecordsSent, s.RecordsRetried, s.RecordsFailed, s.Batches, s.BatchBytes, s.UncompressedBytes, int64(s.QueueTime)}
		if want := [...]int64{100, 100, 1, 2, batchBytes, 2 * (61 + 50*57), int64(10 * time.Millisecond)}; got != want {
			t.Errorf("got %v, want %v", got, want)
		}
		if s.Requests != int64(r.cluster.Count(kmsg.Produce)) || s.Network.ThrottleTime < 3*time.Second || s.MetadataAge < 50*time.Second {
			t.Errorf("%+v", s)
		}
	})
}

func TestSendAllocatesNothingForARecord(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		ctx, key, callback := t.Context(), []byte("key"), func(client.Metadata, error) {}
		r.warm(1)
		if n := testing.AllocsPerRun(1000, func() {
			r.Send(ctx, client.Record{Topic: "t", Key: key, Value: key})
			r.SendFunc(ctx, client.Record{Topic: "t", Value: key}, callback)
		}); n != 0 {
			t.Errorf("%v allocations", n)
		}
	})
}
