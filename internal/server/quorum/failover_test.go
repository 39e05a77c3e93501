package quorum

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// withThree runs a test on three voters that have been at rest for a while.
func withThree(t *testing.T, test func(c *cluster, leader, a, b *machine), settings ...setting) {
	t.Helper()
	inCluster(t, func(c *cluster) {
		c.form(3, append(settings, voters(3))...)
		time.Sleep(time.Second + 30*time.Millisecond)
		leader := c.leader()
		followers := c.others(leader)
		test(c, leader, followers[0], followers[1])
	})
}

func (m *machine) findsDown(other *machine) bool {
	return slices.Contains(m.down(), other.config.NodeID)
}

func TestACommitReachesEveryMemberWithNoTick(t *testing.T) {
	withThree(t, func(c *cluster, leader, a, _ *machine) {
		learner := c.form(1, voters(3), brokerOnly)[0]
		c.settle("1v 2v 3v 4", 0)
		began := time.Now()
		c.must(leader.count())
		if synctest.Wait(); time.Since(began) != 0 || a.counted() != 1 || learner.counted() != 1 {
			t.Errorf("after %v the counts are %d and %d", time.Since(began), a.counted(), learner.counted())
		}
		if known, _ := learner.Leader(); known.Address != leader.address || known.Self || !errors.Is(a.count(), ErrNotLeader) {
			t.Errorf("the learner follows %+v", known)
		}
	})
}

func TestNothingIsAcknowledgedBeforeItIsSynced(t *testing.T) {
	withThree(t, func(c *cluster, leader, a, b *machine) {
		gateA, gateB := holdSyncs(a.disk), holdSyncs(b.disk)
		answer := make(chan error, 1)
		go func() { answer <- leader.count() }()
		if time.Sleep(500 * time.Millisecond); len(answer) > 0 || leader.counted() > 0 {
			t.Error("committed with one copy")
		}
		close(gateA)
		c.must(<-answer)
		close(gateB)
	})
}

func TestADeadLeaderIsReplacedInMilliseconds(t *testing.T) {
	for _, n := range []int{3, 5} {
		inCluster(t, func(c *cluster) {
			c.form(n, voters(n))
			for range 5 {
				time.Sleep(time.Second)
				old, began := c.leader(), time.Now()
				old.kill()
				next := c.leader(old)
				dead := next.findsDown(old)
				c.must(next.count())
				if took := time.Since(began); took > 50*time.Millisecond || !dead || len(next.down()) != 1 {
					t.Fatalf("%d voters took %v, and find %v down", n, took, next.down())
				}
				if c.start(old); time.Since(began) > 100*time.Millisecond || next.findsDown(old) {
					t.Fatalf("back after %v, with %v down", time.Since(began), next.down())
				}
			}
		})
	}
}

func TestASilentNodeIsOutOfContactAndThenDownAfterOneSession(t *testing.T) {
	for _, leads := range []bool{true, false} {
		withThree(t, func(c *cluster, leader, silent, other *machine) {
			if leads {
				silent = leader
			}
			silent.host.Pause()
			took := c.await("the node to be down", func() bool {
				return slices.ContainsFunc(c.others(silent), func(m *machine) bool { return m.findsDown(silent) })
			})
			if took < session-100*time.Millisecond || took > session+time.Second || silent.InContact() {
				t.Errorf("down after %v; in contact: %v", took, silent.InContact())
			}
			if down := c.leader(silent).down(); len(down) != 1 {
				t.Errorf("%v are down", down)
			}
			c.must(c.leader(silent).count())
			silent.host.Resume()
			c.settle("1v 2v 3v", 1)
			if down := c.leader().down(); len(down) > 0 || !other.InContact() {
				t.Errorf("%v are down", down)
			}
		})
	}
}

// The new leader has not heard from the old one for long, but the other voter has, and has just confirmed its lease.
func TestALeadersSilenceCountsFromWhenAnyVoterLastHeardIt(t *testing.T) {
	withThree(t, func(c *cluster, old, cutOff, other *machine) {
		c.network.Cut(old.name, cutOff.name)
		time.Sleep(2 * session)
		c.network.Delay(other.name, cutOff.name, 50*time.Millisecond)
		c.isolate(old)
		time.Sleep(time.Second)
		cutOff.post(c.t.Context(), func(c *core) error { return c.node.Campaign() })
		next := c.leader(old)
		if c.await("the old leader to be down", func() bool { return next.findsDown(old) }); old.InContact() {
			t.Error("it is still in contact")
		}
	})
}

func TestALeaderThatStallsBlamesNobody(t *testing.T) {
	alone(t, func(leader *machine) {
		leader.form(2, join(leader), brokerOnly)
		leader.post(leader.t.Context(), func(*core) error {
			time.Sleep(3 * session)
			return nil
		})
		_, changed := leader.Down()
		select {
		case <-changed:
			t.Errorf("%v are down", leader.down())
		case <-time.After(5 * session):
		}
		leader.settle("1v 2 3", 0)
	})
}

func TestACutOffLeaderConfirmsNothingAndItsEntriesAreOverwritten(t *testing.T) {
	withThree(t, func(c *cluster, old, _, _ *machine) {
		c.isolate(old)
		answers := make(chan error)
		go func() {
			_, err := old.Commit(c.t.Context(), nothing)
			answers <- err
		}()
		synctest.Wait()
		_, err := old.Commit(c.t.Context(), func(*metadata.Image) []metadata.Record {
			return []metadata.Record{&metadata.ProducerIDsRecord{Next: 1000}}
		})
		if read := <-answers; !errors.Is(err, ErrOutcomeUnknown) || !errors.Is(read, ErrNotLeader) {
			t.Errorf("the change got %v, and the read %v", err, read)
		}
		c.must(c.leader(old).count())
		c.heal()
		c.settle("1v 2v 3v", 1)
	})
}

func TestOneWayCutsAndHalfOpenLinksHeal(t *testing.T) {
	for name, harm := range map[string]func(c *cluster, leader, a *machine){
		"deaf":     func(c *cluster, leader, a *machine) { c.network.Cut(leader.name, a.name) },
		"mute":     func(c *cluster, leader, a *machine) { c.network.Cut(a.name, leader.name) },
		"rebooted": func(_ *cluster, _, a *machine) { a.cutPower(1) },
	} {
		withThree(t, func(c *cluster, leader, a, _ *machine) {
			harm(c, leader, a)
			if c.await("the node to be down", func() bool { return leader.findsDown(a) }); a.InContact() {
				t.Errorf("%s: it is in contact", name)
			}
			c.must(leader.count())
			if c.heal(); !a.isUp() {
				c.start(a)
			}
			if took := c.await("contact", a.InContact); took > 2*time.Second || a.counted() != 1 || leader.findsDown(a) {
				t.Errorf("%s: back after %v, with a count of %d", name, took, a.counted())
			}
		})
	}
}

func TestASlowPublishCostsContactButNotTheLeadership(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.form(3, voters(3))
		gate, slow := make(chan struct{}, 1), c.add(voters(3), brokerOnly)
		gate <- struct{}{}
		slow.onPublish = func() { <-gate }
		c.start(slow)
		leader := c.leader()
		const count = maxUnpublished + 5
		for range count {
			c.must(leader.count())
		}
		if time.Sleep(2 * session); slow.InContact() || len(leader.down()) > 0 {
			t.Errorf("in contact: %v; down: %v", slow.InContact(), leader.down())
		}
		close(gate)
		if c.settle("1v 2v 3v 4", count); len(slow.published()) > count/2 {
			t.Errorf("it kept %d images", len(slow.published()))
		}
	})
}

func TestALaggingNodeIsSentALargeSnapshotAndToldWhatWasDeleted(t *testing.T) {
	withThree(t, func(c *cluster, leader, a, _ *machine) {
		commit := func(record metadata.Record) {
			_, err := leader.Commit(c.t.Context(), func(*metadata.Image) []metadata.Record { return []metadata.Record{record} })
			c.must(err)
		}
		commit(&metadata.TopicRecord{Topic: metadata.Topic{Name: "gone", ID: [16]byte{1}}})
		synctest.Wait()
		c.isolate(a)
		time.Sleep(2 * session)
		commit(&metadata.RemoveTopicRecord{ID: [16]byte{1}})
		commit(&metadata.BrokerConfigsRecord{Configs: map[string]string{"large": strings.Repeat("x", 2*maxPartBytes)}})
		c.must(leader.count())
		time.Sleep(session) // The first entry waits for a dial, and is dropped when that fails.
		before := len(a.published())
		c.heal()
		c.settle("1v 2v 3v", 1)
		if deltas := a.published()[before:]; len(deltas) != 1 || len(deltas[0].Deleted) != 1 {
			t.Errorf("it published %+v", deltas)
		}
	}, snapshotAfter(1))
}

func TestANodeWithAFullDiskIsDownUntilThereIsRoom(t *testing.T) {
	for _, leads := range []bool{true, false} {
		withThree(t, func(c *cluster, leader, full, _ *machine) {
			if leads {
				full = leader
			}
			failAll(full.disk, memfs.OpWrite, syscall.ENOSPC)
			if err := leader.count(); leads {
				if !errors.Is(err, errDiskFull) {
					t.Errorf("got %v", err)
				}
				leader = c.leader(full)
				c.must(leader.count())
			}
			if c.await("the node to be down", func() bool { return leader.findsDown(full) }); full.InContact() {
				t.Error("it is in contact")
			}
			full.disk.SetHook(nil)
			c.settle("1v 2v 3v", 1)
			c.must(full.failure())
		})
	}
}

func TestAFullDiskTellsWhatWasWrittenFromWhatWasNot(t *testing.T) {
	withThree(t, func(c *cluster, leader, _, _ *machine) {
		c.isolate(leader)
		written := make(chan error)
		go func() { written <- leader.count() }()
		synctest.Wait()
		failAll(leader.disk, memfs.OpWrite, syscall.ENOSPC)
		if second, first := leader.count(), <-written; !errors.Is(first, ErrOutcomeUnknown) || !errors.Is(second, errDiskFull) {
			t.Errorf("got %v, then %v", first, second)
		}
		leader.disk.SetHook(nil)
		c.heal()
		c.settle("1v 2v 3v", 1) // The first was on its way.
	})
}

func TestALeaderHandsOverAtOnce(t *testing.T) {
	withThree(t, func(c *cluster, leader, a, b *machine) {
		a.kill()
		synctest.Wait()
		began := time.Now()
		c.must(errors.Join(b.HandOver(c.t.Context()), leader.HandOver(c.t.Context()), b.count()))
		leader.kill()
		synctest.Wait()
		if c.must(b.HandOver(c.t.Context())); time.Since(began) != 0 {
			t.Errorf("it took %v", time.Since(began))
		}
	})
}

func TestAConfirmationEndsWhenItsLeaderBecomesTheOnlyVoter(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.form(2, voters(2))
		leader := c.leader()
		other := c.others(leader)[0]
		c.network.Delay(leader.name, other.name, 10*time.Millisecond)
		go func() { _ = leader.RemoveVoter(c.t.Context(), other.config.NodeID, [16]byte{}) }() // The next call shows the outcome.
		time.Sleep(5 * time.Millisecond)
		time.AfterFunc(7*time.Millisecond, other.host.Pause) // It answers the change, and not the round that follows.
		ctx, cancel := context.WithTimeout(c.t.Context(), session)
		defer cancel()
		if _, err := leader.Commit(ctx, nothing); err != nil || strings.Count(leader.roster(), "v") != 1 {
			t.Errorf("got %v, with members %s", err, leader.roster())
		}
	})
}

func TestAnIdleLearnerHearsOneHeartbeatATickHoweverManyAskForLeases(t *testing.T) {
	withThree(t, func(c *cluster, leader, _, _ *machine) {
		learners := c.form(12, voters(3), brokerOnly)
		for i, m := range learners {
			c.network.Delay(m.name, leader.name, time.Duration(i)*time.Millisecond)
		}
		time.Sleep(time.Second)
		before := learners[0].writes.Load()
		time.Sleep(session)
		if writes := learners[0].writes.Load() - before; writes > 2*2*sessionTicks { // A frame is two writes.
			t.Errorf("it made %d writes in %d ticks", writes, sessionTicks)
		}
	})
}
