package client_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestRetriableRefusalsAreRetriedAndOthersFailAtOnce(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		refuseOnce := func(err *kerr.Error) client.Future {
			r.onProduce(func(n int, c *clienttest.Call) {
				if n == 1 {
					c.RefuseProduce(err)
				}
			})
			return r.to(0, "a")
		}
		for _, err := range []*kerr.Error{
			kerr.RequestTimedOut, kerr.NotLeaderForPartition, kerr.LeaderNotAvailable, kerr.UnknownTopicOrPartition,
			kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend, kerr.CorruptMessage, kerr.KafkaStorageError,
		} {
			r.stored(refuseOnce(err))
		}
		for _, kind := range []*kerr.Error{kerr.InvalidTimestamp, kerr.TopicAuthorizationFailed, kerr.InvalidRequiredAcks} {
			if err := r.failed(refuseOnce(kind), "partition 0", kind); errors.Is(err, client.ErrOutcomeUnknown) {
				t.Errorf("a clear refusal says: %v", err)
			}
		}
		if meta := r.stored(refuseOnce(kerr.DuplicateSequenceNumber)); meta.Offset != -1 {
			t.Errorf("a duplicate with no offset has %d", meta.Offset)
		}
	})
}

func TestRetryDelayDoublesUntilRetriesRunOut(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{Retries: 6}, func(t *testing.T, r *producerRig) {
		r.onProduce(func(_ int, c *clienttest.Call) { c.RefuseProduce(kerr.NotEnoughReplicas) })
		_ = r.failed(r.to(0, "a"), "NOT_ENOUGH_REPLICAS", client.ErrNotEnoughReplicas)
		calls := r.cluster.Calls(kmsg.Produce)
		if len(calls) != 7 {
			t.Fatalf("%d attempts", len(calls))
		}
		for i, millis := range []float64{100, 200, 400, 800, 1000, 1000} {
			if got := calls[i+1].At.Sub(calls[i].At); math.Abs(got.Seconds()*1000/millis-1) > 0.201 {
				t.Errorf("retry %d came after %v, want about %v ms", i+1, got, millis)
			}
		}
	})
}

func TestRetryFollowsANamedLeaderWithoutBackoff(t *testing.T) {
	producerOnScript(t, 2, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.warm(1)
		r.cluster.SetLeader("t", 0, 1, 1)
		r.onProduce(func(_ int, c *clienttest.Call) {
			if c.Broker == 0 {
				leader := &producerAnswer(c).CurrentLeader
				leader.LeaderID, leader.LeaderEpoch = 1, 1
			}
		})
		start := time.Now()
		r.stored(r.to(0, "a"))
		producerWantElapsed(t, start, 0)
	})
}

func TestMutedPartitionKeepsOrderWithoutIdempotence(t *testing.T) {
	cfg := client.ProducerConfig{Idempotence: client.IdempotenceOff, MaxInFlight: 1, BatchBytes: client.Off}
	producerOnScript(t, 2, 2, cfg, func(t *testing.T, r *producerRig) {
		r.onProduce(func(n int, c *clienttest.Call) {
			if n == 1 {
				c.Sleep(900 * time.Millisecond)
			}
		})
		r.to(0, "0")
		producerPause(200 * time.Millisecond)
		r.cluster.SetLeader("t", 0, 1, 1)
		r.cluster.SetTopic("refresh", 1)
		r.stored(r.Send(t.Context(), client.Record{Topic: "t", Partition: client.InPartition(1)}))
		if _, err := r.Partitions(t.Context(), "refresh"); err != nil {
			t.Fatal(err)
		}
		r.to(0, "1")
		producerPause(200 * time.Millisecond)
		r.wantValues(0)
		r.flush()
		r.wantValues(0, "0", "1")
	})
}

func TestDamagedProduceReplyIsRetried(t *testing.T) {
	producerOnNode(t, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.onProduce(func(n int, c *clienttest.Call) {
			if n == 1 {
				producerAnswer(c).Partition = 5
			}
		})
		r.stored(r.to(0, "a"))
		r.wantValues(0, "a")
		if s := r.Stats(); s.RecordsRetried != 1 {
			t.Errorf("%d retries", s.RecordsRetried)
		}
	})
}

// sendNumbers sends numbered records to each partition in turn, and checks that each has one
// outcome, in order, with its true offset.
func (r *producerRig) sendNumbers(each int, partitions int32) {
	outcomes := make([]int64, partitions)
	check := func(meta client.Metadata, err error) {
		if err != nil || meta.Offset != outcomes[meta.Partition] {
			if !r.t.Failed() {
				r.t.Errorf("outcome %d: %+v, %v", outcomes[meta.Partition], meta, err)
			}
		}
		outcomes[meta.Partition]++
	}
	numbers := producerNumbers(each)
	for _, n := range numbers {
		value := []byte(n)
		for p := range partitions {
			r.SendFunc(r.t.Context(), client.Record{Topic: "t", Partition: client.InPartition(p), Value: value}, check)
		}
	}
	if err := r.Close(r.t.Context()); err != nil {
		r.t.Fatal(err)
	}
	for p := range partitions {
		if outcomes[p] != int64(each) {
			r.t.Errorf("partition %d had %d outcomes", p, outcomes[p])
		}
		r.wantValues(p, numbers...)
	}
}

func TestRefusedAndLostBatchesAreStoredOnceInOrder(t *testing.T) {
	for first := range 2 {
		producerOnNode(t, 1, client.ProducerConfig{BatchBytes: 500}, func(_ *testing.T, r *producerRig) {
			r.onProduce(func(n int, c *clienttest.Call) {
				switch (n - 1) % 11 {
				case 7 * first:
					c.RefuseProduce(kerr.NotLeaderForPartition)
				case 7 - 7*first:
					c.Serve()
					c.Close()
				}
			})
			r.sendNumbers(10_000, 1)
		})
	}
}

func TestMillionRecordsCrossAFaultyRelayOnceEachAndInOrder(t *testing.T) {
	cfg := client.ProducerConfig{BatchBytes: 4 << 10, BufferBytes: 256 << 10, DeliveryTimeout: time.Hour, MaxBlock: time.Hour}
	producerOnNode(t, 4, cfg, func(t *testing.T, r *producerRig) {
		var mu sync.Mutex
		faults := make(map[int]int)
		r.relay.Intercept(func(c *clienttest.Call) {
			random := rand.New(rand.NewPCG(uint64(c.Key), uint64(c.N)))
			fault := random.IntN(40)
			if c.Key != kmsg.Produce && fault > 5 {
				return
			}
			mu.Lock()
			faults[min(fault, 9)]++
			mu.Unlock()
			producerFault(c, fault, random)
		})
		r.sendNumbers(250_000, 4)
		mu.Lock()
		defer mu.Unlock()
		if len(faults) != 10 {
			t.Errorf("not every kind of fault came up: %v", faults)
		}
	})
}

func producerFault(c *clienttest.Call, fault int, random *rand.Rand) {
	switch fault {
	case 0: // The request is cut off.
		c.Close()
	case 1: // The request vanishes.
		c.Hang()
	case 2: // The reply is cut off.
		if reply := c.Serve(); reply != nil {
			frame := c.Frame(reply)
			c.Send(frame[:random.IntN(len(frame))])
		}
		c.Close()
	case 3: // The reply vanishes.
		c.Serve()
		c.Hang()
	case 4: // The request is late, perhaps later than its own retry.
		c.Sleep(time.Duration(random.Int64N(int64(40 * time.Second))))
	case 5: // The reply is late.
		c.Serve()
		c.Sleep(time.Duration(random.Int64N(int64(40 * time.Second))))
	case 6:
		c.RefuseProduce(kerr.NotLeaderForPartition)
	case 7: // One partition is stored, but said to have failed.
		if c.Serve() != nil {
			producerAnswer(c).ErrorCode = kerr.RequestTimedOut.Code
		}
	case 8: // The reply goes missing, and the next one takes its place.
		c.Serve()
		c.Withhold()
	}
}

func TestFirstBatchOfAnEpochFliesAlone(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{BatchBytes: client.Off}, func(t *testing.T, r *producerRig) {
		r.onProduce(func(n int, c *clienttest.Call) { // This broker, like Kafka's with a new producer, accepts any sequence.
			if c.Sleep(time.Second); n == 1 {
				c.RefuseProduce(kerr.NotLeaderForPartition)
			}
		})
		for _, n := range producerNumbers(8) {
			r.to(0, n)
		}
		r.flush()
		r.wantValues(0, producerNumbers(8)...)
		for i, b := range r.cluster.Batches("t", 0) {
			if b.ProducerID() != 1 || b.ProducerEpoch() != 0 || b.BaseSequence() != int32(i) {
				t.Errorf("batch %d: producer %d, epoch %d, sequence %d", i, b.ProducerID(), b.ProducerEpoch(), b.BaseSequence())
			}
		}
	})
}

func TestProducerRaisesItsEpochAfterAGap(t *testing.T) {
	for _, refusal := range []*kerr.Error{kerr.InvalidRecord, kerr.UnknownProducerID} {
		producerOnNode(t, 1, client.ProducerConfig{BatchBytes: client.Off}, func(t *testing.T, r *producerRig) {
			r.warm(1)
			r.onProduce(func(n int, c *clienttest.Call) {
				if n == 1 {
					c.Sleep(time.Second)
					c.RefuseProduce(refusal)
				}
			})
			refused := r.to(0, "refused")
			want := append([]string{"warm", "refused"}, producerNumbers(8)...)
			for _, n := range want[2:] {
				r.to(0, n)
			}
			if _, err := refused.Wait(t.Context()); err != nil {
				want = slices.Delete(want, 1, 2)
			}
			r.flush()
			r.wantValues(0, want...)
			records := r.machine.Records("t", 0)
			if (len(want) == 9) != (refusal == kerr.InvalidRecord) || records[1].ProducerEpoch != 1 || records[len(want)-1].ProducerEpoch != 1 {
				t.Errorf("after %v: %d records, epoch %d", refusal, len(want), records[1].ProducerEpoch)
			}
		})
	}
}

func TestProducerFetchesANewIDWhenEpochsRunOut(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.cluster.Intercept(func(c *clienttest.Call) {
			switch {
			case c.Key == kmsg.InitProducerID && c.N == 1:
				c.Serve().(*kmsg.InitProducerIDResponse).ProducerEpoch = math.MaxInt16
			case c.Key == kmsg.Produce && c.N == 2:
				c.RefuseProduce(kerr.OutOfOrderSequenceNumber)
			}
		})
		r.warm(1)
		r.warm(1)
		if b := r.cluster.Batches("t", 0)[1]; b.ProducerID() != 2 || b.ProducerEpoch() != 0 || b.BaseSequence() != 0 {
			t.Errorf("producer %d, epoch %d, sequence %d", b.ProducerID(), b.ProducerEpoch(), b.BaseSequence())
		}
	})
}

func TestOversizeBatchIsSplitWithoutSpendingRetries(t *testing.T) {
	for _, codec := range []client.Compression{client.NoCompression, client.LZ4} {
		producerOnNode(t, 1, client.ProducerConfig{Compression: codec, Retries: 1}, func(t *testing.T, r *producerRig) {
			r.machine.CreateTopic("small", 1, map[string]string{"max.message.bytes": "600"})
			want, called := producerNumbers(1000), 0
			var futures []client.Future
			for i, n := range want {
				rec := client.Record{Topic: "small", Value: []byte(n), Headers: []client.Header{{Key: "n", Value: []byte(n)}}}
				if i%2 == 0 {
					futures = append(futures, r.Send(t.Context(), rec))
					continue
				}
				r.SendFunc(t.Context(), rec, func(meta client.Metadata, err error) {
					if called++; err != nil || meta.Offset != int64(i) {
						t.Errorf("record %d: offset %d, %v", i, meta.Offset, err)
					}
				})
			}
			r.flush()
			for i, f := range futures {
				if meta := r.stored(f); meta.Offset != int64(2*i) {
					t.Fatalf("record %d has offset %d", 2*i, meta.Offset)
				}
			}
			for i, rec := range r.machine.Records("small", 0) {
				if string(rec.Value) != want[i] || string(rec.Headers[0].Value) != want[i] || rec.ProducerEpoch != 0 {
					t.Fatalf("record %d: %+v", i, rec)
				}
			}
			splits := r.Stats().Splits
			for _, n := range want {
				r.Send(t.Context(), client.Record{Topic: "small", Value: []byte(n)})
			}
			r.flush()
			if called != 500 || splits == 0 || r.Stats().Splits != splits {
				t.Errorf("%d callbacks; %d splits, and %d once the limit was known", called, splits, r.Stats().Splits)
			}
		})
	}
}

func TestSendAfterAnIdleCloseIsStoredAndAnOversizeOneFails(t *testing.T) {
	producerOnNode(t, 1, client.ProducerConfig{Retries: client.Off}, func(t *testing.T, r *producerRig) {
		r.machine.CreateTopic("small", 1, map[string]string{"max.message.bytes": "600"})
		r.warm(1)
		r.relay.CloseConnections()
		synctest.Wait()
		r.stored(r.to(0, "a"))
		var futures []client.Future
		for _, size := range []int{10, 1000, 10} {
			futures = append(futures, r.Send(t.Context(), client.Record{Topic: "small", Value: make([]byte, size)}))
		}
		_ = r.failed(futures[1], "MESSAGE_TOO_LARGE", client.ErrMessageTooLarge)
		r.stored(futures[0])
		r.stored(futures[2])
	})
}

func TestEachPartitionAndEachNamedRecordFailsOnItsOwn(t *testing.T) {
	producerOnNode(t, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.machine.CreateTopic("keyed", 1, map[string]string{"cleanup.policy": "compact"})
		r.warm(1)
		sound := r.Send(t.Context(), client.Record{Topic: "keyed", Key: []byte("k")})
		keyless := r.Send(t.Context(), client.Record{Topic: "keyed"})
		r.stored(r.to(0, "in the same request"))
		if err := r.failed(sound, "shared a batch", client.ErrSharedBatch); errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("the sound record is called invalid: %v", err)
		}
		if err := r.failed(keyless, "key", kerr.InvalidRecord); errors.Is(err, client.ErrSharedBatch) {
			t.Errorf("the keyless record is called sound: %v", err)
		}
		if n := len(r.machine.Records("keyed", 0)); n != 0 || r.relay.Count(kmsg.Produce) != 2 {
			t.Errorf("%d records stored, %d requests", n, r.relay.Count(kmsg.Produce))
		}
	})
}

func TestRecordsExpireOnTimeWhereverTheyAre(t *testing.T) {
	cfg := client.ProducerConfig{DeliveryTimeout: 45 * time.Second}
	producerOnScript(t, 3, 4, cfg, func(t *testing.T, r *producerRig) {
		r.cluster.SetLeader("t", 3, -1, 1)
		r.warm(3)
		r.cluster.StopBroker(2)
		r.onProduce(func(_ int, c *clienttest.Call) {
			if c.Broker == 0 {
				c.Hang()
			} else {
				c.RefuseProduce(kerr.NotEnoughReplicas)
			}
		})
		synctest.Wait()
		start := time.Now()
		futures := []client.Future{r.to(0, "in flight"), r.to(1, "refused"), r.to(2, "unreachable"), r.to(3, "leaderless")}
		for i, mention := range []string{"may be in the log", "NOT_ENOUGH_REPLICAS", "DeliveryTimeout", "no leader"} {
			if err := r.failed(futures[i], mention, client.ErrTimeout); errors.Is(err, client.ErrOutcomeUnknown) != (i == 0) {
				t.Errorf("partition %d: %v", i, err)
			}
			producerWantElapsed(t, start, 45*time.Second)
		}
	})
}

func TestReplyAfterExpiryCausesNoSecondOutcome(t *testing.T) {
	producerOnNode(t, 1, client.ProducerConfig{DeliveryTimeout: 30*time.Second + 5*time.Millisecond}, func(t *testing.T, r *producerRig) {
		r.onProduce(func(n int, c *clienttest.Call) {
			if n <= 2 {
				c.Sleep(20 * time.Second)
			}
			if n == 1 {
				c.RefuseProduce(kerr.NotEnoughReplicas)
			}
		})
		var outcomes []error
		r.SendFunc(t.Context(), client.Record{Topic: "t", Value: []byte("late")}, func(_ client.Metadata, err error) { outcomes = append(outcomes, err) })
		r.flush()
		r.stored(r.to(0, "next"))
		r.wantValues(0, "late", "next")
		if len(outcomes) != 1 || !errors.Is(outcomes[0], client.ErrOutcomeUnknown) {
			t.Errorf("outcomes: %v", outcomes)
		}
	})
}

func TestExpiredBatchKeepsItsBufferWhileItsWriteIsStalled(t *testing.T) {
	cfg := client.ProducerConfig{Linger: 20 * time.Second, DeliveryTimeout: 50 * time.Second, BatchBytes: 1 << 20}
	producerOnScript(t, 1, 1, cfg, func(t *testing.T, r *producerRig) {
		r.cluster.SetTopic("other", 1)
		r.stored(r.Send(t.Context(), client.Record{Topic: "other", Value: []byte("o")}))
		r.onProduce(func(n int, c *clienttest.Call) {
			if n == 1 { // The retry then begins late enough to outlive its batch.
				c.Sleep(10 * time.Second)
				c.RefuseProduce(kerr.NotEnoughReplicas)
			}
		})
		ours := strings.Repeat("t", 900_000)
		stalled := r.to(0, ours)
		producerPause(25 * time.Second)
		resume := r.cluster.Stall()
		producerPause(26 * time.Second)
		_ = r.failed(stalled, "DeliveryTimeout", client.ErrOutcomeUnknown)
		theirs := r.Send(t.Context(), client.Record{Topic: "other", Value: []byte(strings.Repeat("o", 900_000))})
		resume()
		r.stored(theirs)
		r.wantValues(0, ours)
	})
}

func TestCancelledSendsReturnAtOnceAndLaterOnesAreStored(t *testing.T) {
	for _, stopped := range []bool{true, false} {
		producerOnNode(t, 1, client.ProducerConfig{BufferBytes: 2048}, func(t *testing.T, r *producerRig) {
			r.warm(1)
			release := make(chan struct{})
			if stopped {
				r.machine.Kill()
			} else {
				r.onProduce(func(_ int, c *clienttest.Call) { c.Serve(); c.Await(release) })
			}
			ctx, cancel := context.WithCancel(t.Context())
			value, errs := []byte(strings.Repeat("a", 1500)), make(chan error)
			for range 11 {
				go func() {
					_, err := r.Send(ctx, client.Record{Topic: "t", Value: value}).Wait(ctx)
					errs <- err
				}()
			}
			producerPause(time.Second)
			cancel()
			start, unknown := time.Now(), 0
			for range 11 {
				err := <-errs
				if producerWantError(t, err, "canceled", context.Canceled); errors.Is(err, client.ErrOutcomeUnknown) {
					unknown++
				}
			}
			producerWantElapsed(t, start, 0)
			if close(release); stopped {
				r.machine.MustBoot()
			}
			if meta := r.stored(r.to(0, "later")); meta.Offset != 2 || unknown != 1 {
				t.Errorf("%d outcomes were unknown, and the later record has offset %d", unknown, meta.Offset)
			}
			r.wantValues(0, "warm", string(value), "later")
		})
	}
}

func TestBrokersInternalErrorLeavesTheOutcomeUnknown(t *testing.T) {
	producerOnScript(t, 1, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.onProduce(func(_ int, c *clienttest.Call) { producerAnswer(c).ErrorCode = kerr.UnknownServerError.Code })
		_ = r.failed(r.to(0, "a"), "may be in the log", kerr.UnknownServerError, client.ErrOutcomeUnknown)
		r.wantValues(0, "a")
	})
}

// The halves would have sequences that the broker cannot match with the whole that it has.
func TestStoredBatchIsNotDoubledByASplit(t *testing.T) {
	producerOnNode(t, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.warm(1)
		r.onProduce(func(n int, c *clienttest.Call) {
			switch n {
			case 1:
				c.Serve()
				c.Close()
			case 2: // The topic's limit has been lowered meanwhile.
				c.RefuseProduce(kerr.MessageTooLarge)
			}
		})
		futures := []client.Future{r.to(0, "a"), r.to(0, "b")}
		for _, f := range futures {
			if _, err := f.Wait(t.Context()); err != nil && !errors.Is(err, client.ErrOutcomeUnknown) {
				t.Error(err)
			}
		}
		r.stored(r.to(0, "c"))
		r.wantValues(0, "warm", "a", "b", "c")
	})
}

func TestRecreatedTopicTakesRecordsOnceAndInOrder(t *testing.T) {
	producerOnNode(t, 1, client.ProducerConfig{BatchBytes: client.Off}, func(t *testing.T, r *producerRig) {
		r.warm(1)
		admin, err := client.NewAdmin(client.AdminConfig{Brokers: []string{r.relay.Addr}, Connection: client.Connection{Dial: r.relay.Dial}})
		if err != nil {
			t.Fatal(err)
		}
		defer admin.Close()
		if err := admin.DeleteTopics(t.Context(), "t"); err != nil {
			t.Fatal(err)
		}
		r.machine.CreateTopic("t", 1, nil)
		for _, n := range producerNumbers(10) {
			r.to(0, n)
		}
		r.flush()
		r.wantValues(0, producerNumbers(10)...)
	})
}

func TestOversizeBatchIsStillSplitAfterALostRequest(t *testing.T) {
	producerOnNode(t, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.warm(1)
		r.onProduce(func(n int, c *clienttest.Call) {
			switch n {
			case 1:
				c.Close()
			case 2:
				c.RefuseProduce(kerr.MessageTooLarge)
			}
		})
		r.to(0, "a")
		r.to(0, "b")
		r.flush()
		r.wantValues(0, "warm", "a", "b")
	})
}
