package client_test

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/record"
)

// consumerScript is scripted brokers that serve topic "t" from logs of the test's making, with no fetch sessions.
type consumerScript struct {
	*clienttest.Cluster
	t   *testing.T
	log capturedLog

	mu      sync.Mutex
	logs    map[int32][]record.Batch
	tamper  consumerTamper
	nearest map[string]int32 // The follower to which broker 0 refers each rack.
}

// consumerTamper may change a broker's answer for one partition.
type consumerTamper func(broker int32, asked kmsg.FetchRequestTopicPartition, answer *kmsg.FetchResponseTopicPartition)

func consumerScripted(t *testing.T, brokers, partitions int, test func(*testing.T, *consumerScript)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &consumerScript{Cluster: clienttest.NewCluster(t, memnet.New(), brokers), t: t, logs: map[int32][]record.Batch{}}
		s.SetTopic("t", partitions)
		s.setHook(func(*clienttest.Call) {})
		test(t, s)
	})
}

// setHook shows hook each request before a Fetch is answered.
func (s *consumerScript) setHook(hook func(*clienttest.Call)) {
	s.Intercept(func(call *clienttest.Call) {
		hook(call)
		if req, ok := call.Request.(*kmsg.FetchRequest); ok {
			resp, idle := s.answer(call.Broker, req)
			if idle {
				call.Sleep(time.Duration(req.MaxWaitMillis) * time.Millisecond)
			}
			call.Reply(resp)
		}
	})
}

func (s *consumerScript) answer(broker int32, req *kmsg.FetchRequest) (_ *kmsg.FetchResponse, idle bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	resp, total, idle := kmsg.NewPtrFetchResponse(), 0, true
	for _, topic := range req.Topics {
		answers := kmsg.FetchResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, asked := range topic.Partitions {
			p := kmsg.NewFetchResponseTopicPartition()
			p.Partition = asked.Partition
			for _, b := range s.logs[p.Partition] {
				if b.LastOffset() < asked.FetchOffset {
					continue
				}
				if total > 0 && (total+len(b) > int(req.MaxBytes) || len(p.RecordBatches)+len(b) > int(asked.PartitionMaxBytes)) {
					p.RecordBatches = append(p.RecordBatches, b[:40]...) // Kafka cuts the last batch short.
					break
				}
				p.RecordBatches, total = append(p.RecordBatches, b...), total+len(b)
			}
			if s.tamper != nil {
				s.tamper(broker, asked, &p)
			}
			if follower, ok := s.nearest[req.Rack]; ok && broker == 0 {
				p.RecordBatches, p.PreferredReadReplica = nil, follower
			}
			idle = idle && p.RecordBatches == nil && p.ErrorCode == 0 && p.PreferredReadReplica < 0
			answers.Partitions = append(answers.Partitions, p)
		}
		resp.Topics = append(resp.Topics, answers)
	}
	return resp, idle
}

func (s *consumerScript) store(partition int32, batches ...record.Batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logs[partition] = batches
}

func (s *consumerScript) setTamper(tamper consumerTamper) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tamper = tamper
}

func (s *consumerScript) consumer(start int64, cfg client.ConsumerConfig) *client.Consumer {
	cfg.Brokers, cfg.Connection.Dial, cfg.Start = s.Addrs, s.Dial, client.FromOffset(start)
	return consumerOpen(s.t, cfg, &s.log)
}

// consumerBatch returns a batch of count records from an offset.
func consumerBatch(offset int64, count int, value []byte) record.Batch {
	var builder record.Builder
	for range count {
		builder.Add(0, nil, value)
	}
	b := builder.Build()
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(0)
	return b
}

// consumerPatched sets one byte of a batch, and makes the CRC agree.
func consumerPatched(b record.Batch, at int, to byte) record.Batch {
	b[at] = to
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func TestConsumerStepsOverCompactedOffsetsAndMarkers(t *testing.T) {
	consumerScripted(t, 1, 1, func(t *testing.T, s *consumerScript) {
		coder := record.NewCoder()
		sparse, err := coder.Filter(nil, consumerBatch(0, 10, nil), func(r record.Record) bool { return r.Offset == 0 || r.Offset == 3 }, -1)
		consumerMust(t, err)
		empty, err := coder.Filter(nil, consumerBatch(10, 5, nil), func(record.Record) bool { return false }, -1)
		consumerMust(t, err)
		marker := consumerPatched(consumerBatch(21, 1, nil), 22, 0x30)
		s.store(0, sparse, empty, consumerBatch(20, 1, nil), marker)

		for _, partitionBytes := range []int{0, 1} {
			cfg, before := client.ConsumerConfig{FetchPartitionBytes: partitionBytes}, s.Count(kmsg.Fetch)
			c := s.consumer(0, cfg)
			consumerWant(t, c, 0, 3, 20)
			if at, fetches := c.Stats().Partitions[consumerPartition(0)].Finished, s.Count(kmsg.Fetch)-before; at != 22 || fetches > 25 {
				t.Errorf("finished at %d after %d fetches, want 22 after few", at, fetches)
			}
			consumerMust(t, c.Close(t.Context()))
			c = s.consumer(5, cfg)
			consumerWant(t, c, 20)
			consumerMust(t, c.Close(t.Context()))
		}
	})
}

func TestDamagedBatchEndsTheLoopAndIsFetchedAgain(t *testing.T) {
	for cause, damage := range map[string]func(record.Batch) record.Batch{
		"CRC":               func(b record.Batch) record.Batch { b[len(b)-2]++; return b },
		"impossible length": func(b record.Batch) record.Batch { b[11] = 1; return b },
		"Kafka 0.10":        func(b record.Batch) record.Batch { b[16] = 1; return b },
		"malformed":         func(b record.Batch) record.Batch { return consumerPatched(b, record.HeaderSize, 1) },
		"record at offset":  func(b record.Batch) record.Batch { return consumerPatched(b, record.HeaderSize+3, 100) },
		"gzip":              func(b record.Batch) record.Batch { return consumerPatched(b, 22, 1) },
	} {
		t.Run(cause, func(t *testing.T) {
			consumerScripted(t, 1, 1, func(t *testing.T, s *consumerScript) {
				value := []byte("value")
				s.store(0, consumerBatch(0, 2, value), damage(consumerBatch(2, 2, value)), consumerBatch(4, 1, value))
				c := s.consumer(0, client.ConsumerConfig{})
				for _, want := range [][]int64{{0, 1}, nil} {
					got, err := consumerDrain(c, time.Minute)
					if !slices.Equal(consumerOffsets(got), want) || !errors.Is(err, client.ErrCorruptBatch) ||
						!strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "at offset 2") {
						t.Fatalf("read %v, and then %v", consumerOffsets(got), err)
					}
				}
				s.store(0, consumerBatch(2, 3, value))
				consumerWant(t, c, 2, 3, 4)
			})
		})
	}
}

func TestConsumerFollowsTheLeaderAndDetectsTruncation(t *testing.T) {
	for name, release := range map[string]*kversion.Versions{"2.8": kversion.V2_8_0(), "newest": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			consumerScripted(t, 2, 1, func(t *testing.T, s *consumerScript) {
				s.Imitate(release)
				s.store(0, consumerBatch(0, 3, nil), consumerBatch(3, 2, nil))
				c := s.consumer(0, client.ConsumerConfig{})
				consumerWant(t, c, 0, 1, 2, 3, 4)

				// The new leader never had offsets 3 and 4, and has written others in their place.
				replacement := consumerBatch(3, 4, nil)
				replacement.SetLeaderEpoch(1)
				s.setTamper(func(broker int32, asked kmsg.FetchRequestTopicPartition, p *kmsg.FetchResponseTopicPartition) {
					if broker == 0 || asked.CurrentLeaderEpoch != 1 {
						p.RecordBatches, p.ErrorCode = nil, kerr.NotLeaderForPartition.Code
					} else if asked.LastFetchedEpoch == 0 && asked.FetchOffset > 3 {
						p.RecordBatches, p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = nil, 0, 3
					}
				})
				s.SetLeader("t", 0, 1, 1)
				s.store(0, consumerBatch(0, 3, nil), replacement)
				got, err := consumerDrain(c, time.Minute)
				want := client.DataLossError{Topic: "t", Offset: 5, Resume: 3, Truncated: true}
				if loss, ok := errors.AsType[*client.DataLossError](err); len(got) > 0 || !ok || *loss != want {
					t.Fatalf("read %v, and then %v", consumerOffsets(got), err)
				}
				consumerWant(t, c, 3, 4, 5, 6)
			})
		})
	}
}

func TestRefusedPartitionEndsTheLoopUntilItIsAllowed(t *testing.T) {
	consumerScripted(t, 1, 1, func(t *testing.T, s *consumerScript) {
		s.store(0, consumerBatch(0, 1, nil))
		s.setTamper(func(_ int32, _ kmsg.FetchRequestTopicPartition, p *kmsg.FetchResponseTopicPartition) {
			p.RecordBatches, p.ErrorCode = nil, kerr.TopicAuthorizationFailed.Code
		})
		c := s.consumer(0, client.ConsumerConfig{})
		if _, err := consumerDrain(c, time.Minute); !errors.Is(err, client.ErrTopicAuthorization) {
			t.Fatalf("the loop ended with %v", err)
		}
		s.setTamper(nil)
		consumerWant(t, c, 0)
	})
}

func TestUselessRepliesAreNotAskedForInATightLoop(t *testing.T) {
	consumerScripted(t, 1, 1, func(t *testing.T, s *consumerScript) {
		s.setTamper(func(_ int32, _ kmsg.FetchRequestTopicPartition, p *kmsg.FetchResponseTopicPartition) {
			p.RecordBatches = consumerBatch(0, 1, nil)
		})
		consumerWant(t, s.consumer(5, client.ConsumerConfig{}))
		if n := s.Count(kmsg.Fetch); n > 120 {
			t.Errorf("%d fetches in 8 s", n)
		}
	})
}

func TestNoPartitionStarves(t *testing.T) {
	consumerScripted(t, 3, 12, func(t *testing.T, s *consumerScript) {
		s.StopBroker(2)
		for p := range int32(12) {
			var batches []record.Batch
			for n := range int64(100) {
				batches = append(batches, consumerBatch(n, 1, make([]byte, 500*(1+p)))) // Each is more than a reply may have.
			}
			s.store(p, batches...)
		}
		c, counts := s.consumer(0, client.ConsumerConfig{BufferBytes: 1 << 10}), map[int32]int{}
		for m, err := range c.Records(t.Context()) {
			consumerMust(t, err)
			time.Sleep(time.Millisecond)
			if counts[m.Partition]++; counts[m.Partition] == 5 {
				break
			}
		}
		if len(counts) != 8 {
			t.Errorf("records by partition are %v, want some of each of the 8 that have a leader", counts)
		}
	})
}

// liveHeap leaves out what sits in pools, since how much that is depends on the cores that a goroutine has run on.
func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties the pools.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryBoundCountsExpandedBytes(t *testing.T) {
	const partitions, batches, records, recordBytes, bound = 20, 5, 50, 100_000, 16 << 20
	consumerScripted(t, 1, partitions, func(t *testing.T, s *consumerScript) {
		packed, err := record.NewCoder().Compress(nil, consumerBatch(0, records, make([]byte, recordBytes)), record.Compression{Codec: record.Zstd})
		consumerMust(t, err)
		log := make([]record.Batch, batches)
		for i := range log {
			log[i] = slices.Clone(packed)
			log[i].SetBaseOffset(int64(i * records))
		}
		for p := range int32(partitions) {
			s.store(p, log...)
		}
		before := liveHeap()
		check := func() {
			if grown := liveHeap() - before; grown > bound {
				t.Fatalf("the heap has grown by %d MB", grown>>20)
			}
		}

		c := s.consumer(0, client.ConsumerConfig{BufferBytes: bound})
		consumerTake(t, c, 1)
		time.Sleep(time.Minute)
		check()
		left, steps := partitions*batches*records, 0
		for batch, err := range c.Batches(t.Context()) {
			consumerMust(t, err)
			if steps++; steps%20 == 1 {
				check()
			}
			if left -= len(batch); left == 0 {
				break
			}
		}
	})
}

func TestConsumingAllocatesNothingPerRecord(t *testing.T) {
	const batches, records = 400, 500
	consumerScripted(t, 1, 1, func(t *testing.T, s *consumerScript) {
		var builder record.Builder
		for range records {
			builder.Add(0, []byte("key"), make([]byte, 20), record.Header{Key: []byte("trace"), Value: []byte("id")})
		}
		log := make([]record.Batch, batches)
		for i := range log {
			log[i] = slices.Clone(builder.Build())
			log[i].SetBaseOffset(int64(i * records))
		}
		s.store(0, log...)
		c := s.consumer(0, client.ConsumerConfig{})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for m, err := range c.Records(t.Context()) {
			if err != nil || m.Offset == batches*records-1 {
				consumerMust(t, err)
				break
			}
		}
		runtime.ReadMemStats(&after)
		if each := float64(after.Mallocs-before.Mallocs) / (batches * records); each > 0.02 {
			t.Errorf("%.3f allocations a record, the broker's included", each)
		}
	})
}
