package client_test

import (
	"context"
	"errors"
	"fmt"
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

func TestFinishedRecordsAreCommittedPeriodically(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 5)
		c := w.relayed(client.ConsumerConfig{Group: "g"})
		consumerTake(t, c, 4)
		time.Sleep(time.Minute)
		w.wantCommitted(0, 3)
		if n := w.relay.Count(kmsg.OffsetCommit); n != 1 || c.Stats().Commits != 1 {
			t.Errorf("%d commits were sent for one offset", n)
		}
	})
}

func TestManualCommitStoresOnlyWhatItIsGiven(t *testing.T) {
	for name, partitions := range map[string][]client.TopicPartition{"member": nil, "assigned": {{Topic: "t"}}} {
		t.Run(name, func(t *testing.T) {
			consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
				w.fill(0, 0, 6)
				cfg := client.ConsumerConfig{Group: "g", Partitions: partitions, CommitInterval: client.Off}
				c := w.consumer(cfg)
				got := consumerTake(t, c, 5)
				time.Sleep(time.Minute)
				w.wantCommitted(0, -1)
				consumerMust(t, c.Commit(t.Context(), got[2], got[0]))
				consumerMust(t, c.Commit(t.Context(), got[1]))
				consumerMust(t, c.Close(t.Context()))
				w.wantCommitted(0, 3)
				if err := c.Commit(t.Context()); !errors.Is(err, client.ErrClosed) {
					t.Errorf("Commit after Close: %v", err)
				}

				c = w.consumer(cfg)
				consumerMust(t, c.Commit(t.Context(), consumerTake(t, c, 1)[0]))
				consumerWant(t, c, 4, 5)
			})
		})
	}
}

func TestRevocationWaitsForTheBodyAndCommits(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 10)
		var events []string // The hooks and the body take turns, so this needs no lock.
		note := func(name string) func(context.Context, []client.TopicPartition) error {
			return func(_ context.Context, partitions []client.TopicPartition) error {
				events = append(events, fmt.Sprint(name, partitions))
				return nil
			}
		}
		eager := []client.Assignor{client.AssignRange}
		a := w.consumer(client.ConsumerConfig{Group: "g", Assignors: eager, OnAssigned: note("assigned"), OnRevoked: note("revoked"), OnLost: note("lost")})
		b := w.consumer(client.ConsumerConfig{Group: "g", Assignors: eager})
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
		defer cancel()
		var others []client.RawMessage
		var other sync.WaitGroup
		var mine []int64
		for m, err := range a.Records(ctx) {
			if err != nil {
				break
			}
			if m.Offset == 1 {
				other.Go(func() { others, _ = consumerDrain(b, 3*time.Minute) })
				time.Sleep(2 * time.Minute) // Far beyond the session timeout.
			}
			mine, events = append(mine, m.Offset), append(events, fmt.Sprint(m.Offset))
		}
		other.Wait()
		if want := []string{"assigned[t-0]", "0", "1", "revoked[t-0]"}; !slices.Equal(events[:4], want) {
			t.Errorf("events were %q, want them to begin with %q", events, want)
		}
		if all := append(mine, consumerOffsets(others)...); !slices.Equal(all, consumerSpan(0, 10)) {
			t.Errorf("the members read %v and %v, want each record once", mine, consumerOffsets(others))
		}
	})
}

func TestOnAssignedMaySeek(t *testing.T) {
	groupTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 5)
		var c *client.Consumer
		c = w.consumer(client.ConsumerConfig{Group: "g", OnAssigned: func(ctx context.Context, partitions []client.TopicPartition) error {
			time.Sleep(time.Second)
			return c.Seek(ctx, client.FromOffset(3), partitions...)
		}})
		if err := c.SeekAll(t.Context(), client.FromLatest()); !errors.Is(err, client.ErrNotAssigned) {
			t.Errorf("Seek before joining: %v", err)
		}
		consumerWant(t, c, 3, 4)
	})
}

func TestFailedHookEndsTheLoopAndPreventsTheCommit(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 5)
		failure := errors.New("cannot save")
		fail := func(context.Context, []client.TopicPartition) error { return failure }
		c := w.consumer(client.ConsumerConfig{Group: "g", OnRevoked: fail})
		consumerTake(t, c, 3)
		if err := c.Close(t.Context()); !errors.Is(err, failure) {
			t.Errorf("Close returned %v", err)
		}
		w.wantCommitted(0, -1)
		if got, err := consumerDrain(w.consumer(client.ConsumerConfig{Group: "g", OnAssigned: fail}), time.Minute); len(got) > 0 || !errors.Is(err, failure) {
			t.Errorf("read %d records, and then %v", len(got), err)
		}
	})
}

func TestLateFinishDoesNotUndoTheNextOwnersCommit(t *testing.T) {
	groupTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 50)
		lost := make(chan []client.TopicPartition, 1)
		a := w.relayed(client.ConsumerConfig{Group: "g", OnLost: func(_ context.Context, partitions []client.TopicPartition) error {
			lost <- partitions
			return nil
		}})
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		for m, err := range a.Records(ctx) {
			if err != nil || m.Offset < 10 {
				continue
			}
			if m.Offset > 10 {
				t.Fatalf("read offset %d of a partition that was lost", m.Offset)
			}
			w.relay.Intercept(func(call *clienttest.Call) { call.Close() })
			b := w.consumer(client.ConsumerConfig{Group: "g"})
			_, err := consumerDrain(b, 2*time.Minute)
			consumerMust(t, errors.Join(err, b.Close(ctx)))
			w.wantCommitted(0, 50)
			w.relay.Intercept(nil)
			if err := a.Commit(ctx, m); !errors.Is(err, client.ErrPartitionLost) {
				t.Errorf("the late commit returned %v", err)
			}
		}
		consumerMust(t, a.Close(t.Context()))
		w.wantCommitted(0, 50)
		if len(lost) == 0 {
			t.Error("OnLost was not called")
		}
	})
}

func TestFetchedRecordsOfAKilledMemberAllComeAgain(t *testing.T) {
	groupTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 100)
		consumerTake(t, w.relayed(client.ConsumerConfig{Group: "g"}), 1)
		time.Sleep(time.Minute)
		w.relay.Intercept(func(call *clienttest.Call) { call.Close() })
		got := consumerTake(t, w.consumer(client.ConsumerConfig{Group: "g"}), 100)
		if !slices.Equal(consumerOffsets(got), consumerSpan(0, 100)) {
			t.Errorf("the next member read %v", consumerOffsets(got))
		}
	})
}

func TestTopicCreatedBetweenJoinAndSyncIsRead(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		syncing, created := make(chan struct{}), make(chan struct{})
		w.relay.Intercept(func(call *clienttest.Call) {
			if call.Key == kmsg.SyncGroup && call.N == 1 {
				close(syncing)
				call.Await(created)
			}
		})
		c := w.relayed(client.ConsumerConfig{Group: "g", Topics: []string{"late"}})
		consumerWant(t, c)
		<-syncing
		w.CreateTopic("late", 2, nil)
		close(created)
		w.Produce("late", 0, "a")
		w.Produce("late", 1, "b")
		if got, err := consumerDrain(c, time.Minute); len(got) != 2 {
			t.Fatalf("read %d records of 2, %v", len(got), err)
		}
		_, err := w.admin.CreatePartitions(t.Context(), 1, "late")
		consumerMust(t, err)
		w.Produce("late", 2, "c")
		if m := consumerTake(t, c, 1)[0]; string(m.Value) != "c" {
			t.Errorf("read %q from the grown topic", m.Value)
		}
	})
}

func TestSurvivorTakesOverAtOnceFromClosedMembers(t *testing.T) {
	groupTest(t, 3, func(t *testing.T, w *consumerWorld) {
		var members [3]*client.Consumer
		var loops, closing sync.WaitGroup
		for i := range members {
			members[i] = w.consumer(client.ConsumerConfig{Group: "g"})
			loops.Go(func() {
				if _, err := consumerDrain(members[i], time.Hour); !errors.Is(err, client.ErrClosed) {
					t.Errorf("the loop ended with %v", err)
				}
			})
		}
		time.Sleep(time.Minute)
		start := time.Now()
		for _, c := range members[1:] {
			closing.Go(func() {
				if err := consumerClose(c, time.Minute); err != nil || time.Since(start) > time.Second {
					t.Errorf("Close returned %v after %v", err, time.Since(start))
				}
			})
		}
		closing.Wait()
		time.Sleep(7 * time.Second)
		if got := members[0].Assignment(); len(got) != 3 {
			t.Errorf("the survivor has %v", got)
		}
		consumerMust(t, members[0].Close(t.Context()))
		loops.Wait()
	})
}

func TestCloseDoesNotWaitForAJoinOrABody(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 5)
		cfg := client.ConsumerConfig{Group: "g", Assignors: []client.Assignor{client.AssignRange}, CommitInterval: time.Hour}
		slow, joining := w.consumer(cfg), w.consumer(cfg)
		for m, err := range slow.Records(t.Context()) {
			if err != nil || m.Offset < 2 {
				continue
			}
			consumerWant(t, joining)
			start := time.Now()
			consumerMust(t, errors.Join(consumerClose(joining, time.Minute), consumerClose(slow, time.Minute)))
			if took := time.Since(start); took > time.Second {
				t.Errorf("closing took %v", took)
			}
		}
		w.wantCommitted(0, 2)
	})
}

func TestCloseIsOnTimeAndReportsAFailedCommit(t *testing.T) {
	for name, hook := range map[string]func(*clienttest.Call){
		"silence": func(call *clienttest.Call) { call.Hang() },
		"refusal": func(call *clienttest.Call) {
			if resp, ok := call.Serve().(*kmsg.OffsetCommitResponse); ok {
				resp.Topics[0].Partitions[0].ErrorCode = kerr.GroupAuthorizationFailed.Code
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			groupTest(t, 1, func(t *testing.T, w *consumerWorld) {
				w.fill(0, 0, 5)
				c := w.relayed(client.ConsumerConfig{Group: "g"})
				consumerTake(t, c, 3)
				synctest.Wait()
				w.relay.Intercept(hook)
				start := time.Now()
				err := consumerClose(c, 2*time.Second)
				if took := time.Since(start); took > 2*time.Second || err == nil || !strings.Contains(err.Error(), "commit") {
					t.Errorf("Close returned %v after %v", err, took)
				}
			})
		})
	}
}

func TestCloseIsOnTimeWhenAHookIsStuck(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		release := make(chan struct{})
		defer close(release)
		c := w.consumer(client.ConsumerConfig{Group: "g", OnRevoked: func(context.Context, []client.TopicPartition) error {
			<-release
			return nil
		}})
		consumerWant(t, c)
		start := time.Now()
		if err := consumerClose(c, time.Second); !errors.Is(err, client.ErrTimeout) || time.Since(start) != time.Second {
			t.Errorf("Close returned %v after %v", err, time.Since(start))
		}
	})
}

func TestMessageFromBeforeASeekDoesNotMoveTheOffsetBack(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 9)
		c := w.consumer(client.ConsumerConfig{Group: "g", CommitInterval: client.Off})
		got := consumerTake(t, c, 5)
		consumerMust(t, c.Commit(t.Context(), got[4]))
		consumerMust(t, c.SeekAll(t.Context(), client.FromOffset(7)))
		consumerMust(t, c.Commit(t.Context(), got[1]))
		w.wantCommitted(0, 7)
	})
}

func TestSecondCloseWaitsForTheLastCommit(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 3)
		c := w.consumer(client.ConsumerConfig{Group: "g", CommitInterval: time.Hour, OnRevoked: func(context.Context, []client.TopicPartition) error {
			time.Sleep(2 * time.Second)
			return nil
		}})
		consumerWant(t, c, 0, 1, 2)
		go func() { _ = consumerClose(c, time.Minute) }()
		time.Sleep(time.Millisecond)
		if err := consumerClose(c, time.Second); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a second Close that ran out of time returned %v", err)
		}
		consumerMust(t, consumerClose(c, time.Minute))
		w.wantCommitted(0, 3)
	})
}
