package client_test

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

// Here records do fail, so expiry, splits and new epochs meet retries and each other.
func TestOutcomesAgreeWithTheLogWhenFaultsCombine(t *testing.T) {
	const partitions, records = 3, 600
	for seed := range uint64(20) {
		cfg := client.ProducerConfig{
			BatchBytes: 200, DeliveryTimeout: 1500 * time.Millisecond, Connection: client.Connection{RequestTimeout: time.Second},
		}
		producerOnNode(t, partitions, cfg, func(t *testing.T, r *producerRig) {
			r.warm(partitions)
			r.onProduce(mixedProduceFaults(seed))
			futures := make([]client.Future, records)
			for i := range futures {
				futures[i] = r.to(int32(i%partitions), strconv.Itoa(i))
				if i%30 == 0 {
					time.Sleep(100 * time.Millisecond)
				}
			}
			time.Sleep(time.Minute) // Delayed requests reach the broker too.

			offsets := make(map[int]int64)
			for p := range int32(partitions) {
				last := -1
				for i, value := range r.values("t", p)[1:] {
					n, _ := strconv.Atoi(value)
					if n <= last {
						t.Fatalf("seed %d: record %d is stored after %d", seed, n, last)
					}
					offsets[n], last = int64(i+1), n
				}
			}
			for n, f := range futures {
				meta, err := f.Wait(t.Context())
				offset, stored := offsets[n]
				if err == nil && meta.Offset != offset || err != nil && stored && !errors.Is(err, client.ErrOutcomeUnknown) {
					t.Fatalf("seed %d: record %d is at offset %d (stored: %t), but its outcome is %d, %v", seed, n, offset, stored, meta.Offset, err)
				}
			}
		})
	}
}

func mixedProduceFaults(seed uint64) func(int, *clienttest.Call) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return func(_ int, c *clienttest.Call) {
		mu.Lock()
		fault := random.IntN(30)
		mu.Unlock()
		switch fault {
		case 0:
			c.Close()
		case 1:
			c.Serve()
			c.Close()
		case 2:
			c.Sleep(1200 * time.Millisecond)
		case 3:
			c.RefuseProduce(kerr.NotLeaderForPartition)
		case 4:
			c.RefuseProduce(kerr.InvalidRecord)
		case 5:
			c.RefuseProduce(kerr.MessageTooLarge)
		case 6:
			producerAnswer(c).ErrorCode = kerr.NotEnoughReplicasAfterAppend.Code
		}
	}
}

// A request can be served after its connection has timed out, and after the retries of its batches.
func TestLateRequestDoesNotDoubleABatchThatFollowsAGap(t *testing.T) {
	cfg := client.ProducerConfig{BatchBytes: client.Off, Connection: client.Connection{RequestTimeout: time.Second}}
	producerOnNode(t, 1, cfg, func(t *testing.T, r *producerRig) {
		r.warm(1)
		var late, retries atomic.Int64
		release := make(chan struct{})
		r.onProduce(func(n int, c *clienttest.Call) {
			if n == 1 {
				late.Store(int64(c.Conn))
				c.Await(release)
			} else if int64(c.Conn) != late.Load() {
				switch retries.Add(1) {
				case 1:
					c.RefuseProduce(kerr.InvalidRecord)
				case 2:
					c.Serve()
					close(release)
					c.Sleep(time.Millisecond)
				}
			}
		})
		futures := []client.Future{r.to(0, "a"), r.to(0, "b")}
		for _, f := range futures {
			_ = r.failed(f, "may be in the log", client.ErrOutcomeUnknown)
		}
		r.stored(r.to(0, "c"))
		r.wantValues(0, "warm", "a", "b", "c")
	})
}
