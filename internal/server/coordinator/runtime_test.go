package coordinator

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/storage"
)

func TestRepliesWaitForTheHighWatermark(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		first := b.send(write("a"))
		b.expect(first, unanswered)
		between := b.send(read{})
		b.expect(between, unanswered)
		second := b.send(write("b"))

		b.log.change(func() { b.log.offsets.HighWatermark = 1 })
		b.expect(first, "a")
		b.expect(between, "a")
		b.expect(second, unanswered)
		b.log.commit()
		b.expect(second, "ab")
		b.expect(b.send(read{}), "ab")
	})
}

func TestCallsThatQueueUpShareOneAppend(t *testing.T) {
	onBench(t, func(b *bench) {
		b.log.readDelay = time.Millisecond
		b.elect(thisNode)
		b.send(write("a"))
		b.send(write("b"))
		last := b.send(write("c"))
		time.Sleep(time.Millisecond)
		b.log.commit()
		b.expect(last, "abc")
		if got := len(b.log.batches); got != 1 {
			b.t.Errorf("appended %d batches, want 1", got)
		}
	})
}

func TestCallsWaitForASlowLoadOnlyBriefly(t *testing.T) {
	onBench(t, func(b *bench) {
		b.log.readDelay = 3 * loadPatience
		b.elect(thisNode)
		early := b.send(write("a"))
		time.Sleep(loadPatience - time.Nanosecond)
		b.expect(early, unanswered)
		time.Sleep(time.Nanosecond)
		b.expect(early, kerr.CoordinatorLoadInProgress)
		b.expect(b.send(read{}), kerr.CoordinatorLoadInProgress)

		time.Sleep(2 * loadPatience)
		synctest.Wait()
		b.expect(b.send(read{}), "")
	})
}

func TestShardLastsForOneLeaderEpoch(t *testing.T) {
	onBench(t, func(b *bench) {
		b.expect(b.send(read{}), kerr.NotCoordinator)
		b.elect(thisNode)
		held, waiting := b.send(write("a")), b.send(sleep(time.Hour))
		b.elect(otherNode)
		b.expect(held, kerr.NotCoordinator)
		b.expect(waiting, kerr.NotCoordinator)
		b.expect(b.send(read{}), kerr.NotCoordinator)

		// What the new shard replays may not be committed yet either.
		b.elect(thisNode)
		replayed := b.send(read{})
		b.expect(replayed, unanswered)
		b.log.commit()
		b.expect(replayed, "a")
		if b.logged.Len() > 0 {
			b.t.Errorf("a change of leader logged %q", b.logged.String())
		}
	})
}

func TestHighWatermarkOfALaterEpochReleasesNothing(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		held := b.send(write("a"))
		b.log.change(func() { b.log.epoch, b.log.offsets.HighWatermark = 2, 1 })
		b.expect(held, kerr.NotCoordinator)
		time.Sleep(time.Minute)
		b.expect(b.send(read{}), kerr.NotCoordinator)
	})
}

func TestOtherMetadataChangesLeaveAShardAlone(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		waiting := b.send(sleep(time.Hour))
		b.apply(b.image.Load(), metadata.Delta{Deleted: []*metadata.Topic{{Name: "x"}}})
		b.expect(b.send(read{}), "-x")
		b.expect(waiting, unanswered)
	})
}

func TestFailedAppendDropsWhatWasNotWritten(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		held, waiting := b.send(write("a")), b.send(sleep(time.Hour))
		b.log.change(func() { b.log.appendErr = storage.ErrDiskFull })
		b.expect(b.send(write("b")), kerr.CoordinatorLoadInProgress)
		b.expect(held, kerr.CoordinatorLoadInProgress)
		b.expect(waiting, kerr.CoordinatorLoadInProgress)

		time.Sleep(minRetryPause)
		b.log.commit()
		b.expect(b.send(read{}), "a")
		if logged := b.logged.String(); !strings.Contains(logged, storage.ErrDiskFull.Error()) {
			b.t.Errorf("logged %q, want the cause", logged)
		}
	})
}

func TestDamagedPartitionIsUnavailableUntilRepaired(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		b.send(write("a"))
		b.log.commit()
		flip := func() { b.log.batches[0][len(b.log.batches[0])-2] ^= 1 }
		b.log.change(flip)
		b.elect(thisNode)
		b.expect(b.send(read{}), errDamaged)
		time.Sleep(time.Hour)
		b.expect(b.send(read{}), errDamaged)
		if logged := b.logged.String(); strings.Count(logged, "\n") != 1 || !strings.Contains(logged, "topic=notes partition=0") {
			b.t.Errorf("logged %q, want one line that names the partition", logged)
		}

		b.log.change(flip)
		time.Sleep(maxRetryPause)
		synctest.Wait()
		b.expect(b.send(read{}), "a")
	})
}

func TestReplyThatIsNotCommittedInTimeFails(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		b.send(sleep(time.Hour))
		held := b.send(write("a"))
		time.Sleep(commitTimeout - time.Nanosecond)
		b.expect(held, unanswered)
		time.Sleep(time.Nanosecond)
		b.expect(held, errCommitTimeout)
	})
}

func TestMachineIsTickedAtEachDeadline(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		late := b.send(sleep(time.Hour))
		synctest.Wait()
		early := b.send(sleep(time.Minute))
		time.Sleep(time.Minute - time.Nanosecond)
		b.expect(early, unanswered)
		time.Sleep(time.Nanosecond)
		b.expect(early, "awake")
		b.expect(late, unanswered)
		time.Sleep(59 * time.Minute)
		b.expect(late, "awake")
	})
}

func TestIdleShardHasNoGoroutine(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		waiting := b.send(sleep(time.Hour))
		b.send(write("a"))
		b.log.commit()
		b.goroutines.Wait() // Otherwise the bubble deadlocks.
		b.expect(waiting, unanswered)
	})
}

func TestSlowLogFillsTheInboxAndThenRefuses(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		b.send(write("a"))
		for range maxHeldReplies - 1 {
			b.send(read{})
		}
		synctest.Wait()
		var last future[string]
		for range maxInboxCalls {
			last = b.send(read{})
		}
		b.expect(b.send(read{}), errOverloaded)
		b.log.commit()
		b.expect(last, "a")
	})
}

func TestCloseAnswersEveryCall(t *testing.T) {
	for _, readDelay := range []time.Duration{0, time.Millisecond} {
		onBench(t, func(b *bench) {
			b.log.readDelay = readDelay
			b.elect(thisNode)
			held, waiting := b.send(write("a")), b.send(sleep(time.Hour))
			synctest.Wait()
			b.close()
			b.expect(held, kerr.NotCoordinator)
			b.expect(waiting, kerr.NotCoordinator)
			b.elect(thisNode)
			b.expect(b.send(read{}), kerr.NotCoordinator)
		})
	}
}

func TestEveryCallIsAnsweredOnceThroughElections(t *testing.T) {
	onBench(t, func(b *bench) {
		const callers, calls = 4, 200
		var answers atomic.Int32
		var calling sync.WaitGroup
		for range callers {
			calling.Go(func() {
				for i := range calls {
					b.submit("key", []any{write("a"), read{}, sleep(time.Millisecond)}[i%3], func(any, error) { answers.Add(1) })
					time.Sleep(time.Millisecond)
				}
			})
		}
		for i := range int32(calls) {
			if time.Sleep(time.Millisecond); i%5 == 0 {
				b.elect([]int32{thisNode, thisNode, otherNode}[i%3])
			} else {
				b.log.commit()
			}
		}
		calling.Wait()
		if b.close(); answers.Load() != callers*calls {
			b.t.Errorf("got %d answers to %d calls", answers.Load(), callers*calls)
		}
	})
}

func TestCallerCanGiveUpWaiting(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		ctx, cancel := context.WithTimeout(b.t.Context(), time.Second)
		defer cancel()
		if _, err := ask[string](ctx, b.runtime, "key", sleep(time.Minute)); !errors.Is(err, kerr.NotCoordinator) {
			b.t.Errorf("got %v, want NOT_COORDINATOR", err)
		}
		time.Sleep(time.Minute) // The reply that nobody reads must not block the shard.
		b.expect(b.send(read{}), "")
	})
}

func TestPartitionForAgreesWithJava(t *testing.T) {
	for key, want := range map[string]int{
		"":                   0,
		"hello":              99162322 % 50,
		"hello, world":       640608884 % 50, // The hash is negative.
		"polygenelubricants": 0,              // The hash is the least integer.
		"é":                  233 % 50,
		"😀":                  1772899 % 50,
	} {
		if got := PartitionFor(key, 50); got != want {
			t.Errorf("PartitionFor(%q) = %d, want %d", key, got, want)
		}
	}
}

// An alarm counts elapsed time, so it rings before a deadline by the clock if that has been set back.
func TestDeadlineIsKeptAfterAnAlarmThatRangEarly(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		waiting := b.send(sleep(time.Minute))
		b.expect(waiting, unanswered)
		(*b.shards.Load())[0].alarm.Reset(time.Second)
		time.Sleep(time.Minute)
		b.expect(waiting, "awake")
	})
}
