package membership

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/transport"
)

func static(id string) func(*Config) { return func(c *Config) { c.InstanceID = id } }

func topics(names ...string) func(*Config) { return func(c *Config) { c.Topics = names } }

func TestCooperativeRebalanceRevokesOnlyWhatMoves(t *testing.T) {
	inWorld(t, 6, func(t *testing.T, w *world) {
		a, b, c := w.join(), w.join(), w.join()
		a.expect(2, 4, 0)
		b.expect(2, 1, 0)
		c.expect(2, 0, 0)
	})
}

func TestEagerRebalanceRevokesEverything(t *testing.T) {
	inWorld(t, 6, func(t *testing.T, w *world) {
		a, b := w.join(offering(assign.RoundRobin)), w.join()
		a.expect(3, 6, 0)
		b.expect(3, 0, 0)
	})
}

func TestGroupTurnsEagerAndBackWithNothingLost(t *testing.T) {
	inWorld(t, 6, func(t *testing.T, w *world) {
		a, b := w.join(), w.join()
		eager := w.join(offering(assign.Range))
		a.expect(2, 3+3, 0)
		b.expect(2, 3, 0)
		eager.expect(2, 0, 0)

		if err := eager.quit(); err != nil {
			t.Fatal(err)
		}
		settle()
		w.join()
		a.expect(2, 6+2+1, 0)
		b.expect(2, 3+2+1, 0)
	})
}

func TestSlowRevocationKeepsTheSessionAndCommits(t *testing.T) {
	for _, assignor := range []assign.Assignor{assign.Range, assign.CooperativeSticky} {
		inWorld(t, 2, func(t *testing.T, w *world) {
			a := w.join(offering(assignor))
			w.locked(func() {
				a.onRevoke = func(_ context.Context, partitions []partition) {
					time.Sleep(sessionTimeout + 5*time.Second)
					if err := a.commit(7, partitions...); err != nil {
						t.Error(err)
					}
				}
			})
			b := w.join()
			time.Sleep(time.Minute)
			if got := b.partitions(); len(got) != 1 || b.has[got[0]].Offset != 7 {
				t.Errorf("%s: the newcomer has %v, want one partition at offset 7", assignor.Name, b.has)
			}
		})
	}
}

func TestSurvivorTakesOverFromMembersThatCloseTogether(t *testing.T) {
	inWorld(t, 6, func(t *testing.T, w *world) {
		a, b, survivor := w.join(), w.join(), w.join()
		closed := make(chan error)
		go func() { closed <- a.quit() }()
		if err := errors.Join(b.quit(), <-closed); err != nil {
			t.Fatal(err)
		}
		time.Sleep(4 * time.Second)
		survivor.expect(6, 0, 0)
	})
}

func TestCloseDuringAJoinLeavesAtOnce(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		slow, release := w.join(offering(assign.Range)), make(chan struct{})
		w.locked(func() { slow.onRevoke = func(context.Context, []partition) { <-release } })
		waiting, start := w.join(), time.Now()
		if err := waiting.quit(); err != nil || time.Since(start) > 0 {
			t.Errorf("Close returned %v after %v", err, time.Since(start))
		}
		close(release)
		time.Sleep(time.Second)
		slow.expect(2, 2, 0)
	})
}

func TestCloseWaitsForTheIDThatItMustLeaveWith(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		brief := w.newMember()
		brief.relay.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.JoinGroup {
				c.Serve()
				c.Sleep(500 * time.Millisecond)
			}
		})
		brief.Start()
		time.Sleep(400 * time.Millisecond)
		if err := brief.quit(); err != nil || brief.relay.Count(kmsg.LeaveGroup) != 1 {
			t.Fatalf("Close returned %v after %d LeaveGroup requests", err, brief.relay.Count(kmsg.LeaveGroup))
		}
		w.join().expect(2, 0, 0)
	})
}

func TestCloseOnASilentNetworkReturnsOnTime(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		a := w.join()
		defer a.relay.Stall()()
		if err := a.commit(1, t0); !errors.Is(err, transport.ErrTimeout) {
			t.Errorf("Commit returned %v", err)
		}
		start := time.Now()
		if err := a.quit(); !errors.Is(err, transport.ErrTimeout) || time.Since(start) != 2*time.Second {
			t.Errorf("Close returned %v after %v", err, time.Since(start))
		}
	})
}

func TestMemberThatIsCutOffLetsGoBeforeAnotherTakesOver(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		a, b := w.join(), w.join()
		w.locked(func() { w.overlap = true }) // Both sessions end in the same instant.
		resume := a.relay.Stall()
		time.Sleep(sessionTimeout)
		a.expect(0, 0, 1)
		settle()
		if err := b.commit(50, t0); err != nil {
			t.Fatal(err)
		}
		resume()
		time.Sleep(time.Minute)
		if err := a.commit(11, t0); !errors.Is(err, ErrLost) || w.committed(t0) != 50 {
			t.Errorf("the late commit gave %v, and left the offset at %d", err, w.committed(t0))
		}
		if w.generation(a) != w.generation(b) {
			t.Error("the member did not come back")
		}
	})
}

func TestLateCommitOfAnEvictedMemberChangesNothing(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		a, late := w.join(offering(assign.Range), func(c *Config) { c.HeartbeatInterval = 14 * time.Second }), make(chan error, 1)
		release := make(chan struct{})
		w.locked(func() {
			w.overlap = true
			a.onRevoke = func(context.Context, []partition) {
				<-release
				late <- a.commit(11, t0)
			}
		})
		b := w.join()
		time.Sleep(51 * time.Second) // Past the rebalance timeout, and before a heartbeat can tell.
		if err := b.commit(50, t0); err != nil {
			t.Error(err)
		}
		w.locked(func() { a.onRevoke = nil })
		close(release)
		if err := <-late; !errors.Is(err, ErrLost) || w.committed(t0) != 50 {
			t.Errorf("the late commit gave %v, and left the offset at %d", err, w.committed(t0))
		}
	})
}

func TestCommitRidesOutARebalance(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		a, done := w.join(), make(chan error, 2)
		a.relay.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.JoinGroup || c.Key == kmsg.SyncGroup {
				c.Serve()
				go func() { done <- a.commit(int64(c.Key), t0) }()
				c.Sleep(time.Second)
			}
		})
		w.join()
		if err := errors.Join(<-done, <-done); err != nil || w.committed(t0) == 0 {
			t.Errorf("commits gave %v, and the offset is %d", err, w.committed(t0))
		}
		a.expect(1, 0, 0)
	})
}

func TestOutsiderCommitsOnlyToAnEmptyGroup(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		outsider, t1 := w.newMember(), partition{Topic: "t", Partition: 1}
		if err := outsider.commit(5, t0); err != nil {
			t.Fatal(err)
		}
		got, err := outsider.Committed(t.Context(), []partition{t0, t1})
		if err != nil || got[t0].Offset != 5 || got[t1] != (Offset{Offset: -1, LeaderEpoch: -1}) {
			t.Errorf("Committed returned %v, %v", got, err)
		}
		if err := outsider.commit(5, partition{Topic: "absent"}); !errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, transport.ErrTimeout) {
			t.Errorf("a commit for an unknown topic gave %v", err)
		}
		w.join()
		if err := outsider.commit(6, t0); !errors.Is(err, kerr.UnknownMemberID) {
			t.Errorf("a commit to a live group gave %v", err)
		}
	})
}

func TestLeaderNoticesATopicCreatedBetweenJoinAndSync(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		a := w.newMember(topics("late"))
		a.relay.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.SyncGroup && c.N == 1 {
				w.CreateTopic("late", 2, nil)
				c.Sleep(3 * time.Second) // The member's metadata catches up before it has its assignment.
			}
		})
		a.Start()
		settle()
		a.expect(2, 0, 0)
		if _, err := w.admin.UpdatePartitions(t.Context(), 5, "late"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(topicRefresh + time.Second)
		a.expect(5, 0, 0)
	})
}

func TestLeaderWatchesTopicsThatOnlyOthersWant(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.CreateTopic("other", 1, nil)
		_, follower := w.join(), w.join(topics("other"))
		if _, err := w.admin.UpdatePartitions(t.Context(), 3, "other"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(topicRefresh + 5*time.Second)
		follower.expect(3, 0, 0)
	})
}

func TestPatternFollowsTopicsAsTheyComeAndGo(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		pattern := func(c *Config) { c.Pattern = regexp.MustCompile(`^(logs|__)`) }
		a, b := w.join(pattern), w.join(pattern)
		w.CreateTopic("logs-1", 4, nil)
		w.CreateTopic("metrics", 4, nil)
		time.Sleep(topicRefresh + 5*time.Second)
		a.expect(3, 1, 0)
		b.expect(3, 0, 0)
		if _, err := w.admin.DeleteTopic(t.Context(), "logs-1"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(topicRefresh + 10*time.Second)
		a.expect(1, 3, 0)
		b.expect(1, 2, 0)
	})
}

func TestStaticMemberRestartsWithoutARebalance(t *testing.T) {
	inWorld(t, 4, func(t *testing.T, w *world) {
		leader, follower := w.join(static("a")), w.join(static("b"))
		before := w.generation(leader)
		for id, p := range map[string]*probe{"a": leader, "b": follower} {
			if err := p.quit(); err != nil {
				t.Fatal(err)
			}
			p = w.join(static(id))
			if p.expect(2, 0, 0); w.generation(p) != before {
				t.Errorf("%s came back in generation %d, want %d", id, w.generation(p), before)
			}
		}
	})
}

func TestStaticMemberThatRestartsWithOtherTopicsGetsThem(t *testing.T) {
	for _, assignor := range []assign.Assignor{assign.Range, assign.CooperativeSticky} {
		inWorld(t, 2, func(t *testing.T, w *world) {
			w.CreateTopic("other", 3, nil)
			leader, follower := w.join(offering(assignor)), w.join(static("b"))
			if err := follower.quit(); err != nil {
				t.Fatal(err)
			}
			if follower = w.join(static("b"), topics("other")); len(leader.partitions()) != 2 || len(follower.partitions()) != 3 {
				t.Errorf("%s: the members have %v and %v", assignor.Name, leader.partitions(), follower.partitions())
			}
		})
	}
}

func TestSecondHolderOfAnInstanceIDFencesTheFirst(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.overlap = true
		first, second := w.join(static("a")), w.join(static("a"))
		if err := first.failed(); !errors.Is(err, kerr.FencedInstanceID) || len(first.partitions()) > 0 {
			t.Errorf("the first has %v, and failed with %v", first.partitions(), err)
		}
		second.expect(2, 0, 0)
	})
}

func TestRefusalsThatWillNotPassStopTheMember(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		w.join(offering(assign.Range))
		for want, option := range map[string]func(*Config){
			`offers ["roundrobin"]`:          offering(assign.RoundRobin),
			"SessionTimeout is 1s":           func(c *Config) { c.SessionTimeout = time.Second },
			`topic "no good": INVALID_TOPIC`: topics("no good"),
		} {
			if err := w.join(option).failed(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("failed with %v, want %s", err, want)
			}
		}
	})
}

func TestReplyThatLeavesOutAnOffsetIsNotTakenForNone(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		a := w.newMember()
		a.relay.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.OffsetFetch {
				c.Serve().(*kmsg.OffsetFetchResponse).Topics = nil
			}
		})
		a.Start()
		settle()
		if err := a.failed(); !errors.Is(err, transport.ErrProtocol) || len(a.partitions()) > 0 {
			t.Errorf("the member has %v, and failed with %v", a.partitions(), err)
		}
	})
}

func TestMemberKeepsItsPartitionsThroughABrokerRestart(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		a := w.join()
		w.Kill()
		settle()
		w.MustBoot()
		time.Sleep(2 * sessionTimeout)
		a.expect(2, 0, 0)
		if err := a.commit(3, t0); err != nil {
			t.Error(err)
		}
	})
}

func TestHeartbeatsAbandonASilentConnection(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		a := w.join(func(c *Config) { c.SessionTimeout, c.HeartbeatInterval = 9*time.Second, time.Second })
		next := a.relay.Count(kmsg.Heartbeat) + 1
		a.relay.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.Heartbeat && c.N == next {
				c.Hang()
			}
		})
		time.Sleep(time.Minute)
		a.expect(1, 0, 0)
	})
}

func TestGroupSettlesThoughRepliesAreLost(t *testing.T) {
	inWorld(t, 6, func(t *testing.T, w *world) {
		var members []*probe
		for i := range 3 {
			p := w.newMember()
			p.relay.Intercept(func(c *clienttest.Call) {
				// A lost first JoinGroup reply leaves an id behind, which holds the group up until it expires.
				if c.Key != kmsg.ApiVersions && c.N%3 == i {
					c.Serve()
					c.Close()
				}
			})
			p.Start()
			members = append(members, p)
		}
		time.Sleep(3 * time.Minute)
		for i, p := range members {
			if len(p.partitions()) != 2 || p.failed() != nil {
				t.Errorf("member %d has %v, and failed with %v", i, p.partitions(), p.failed())
			}
		}
	})
}

func TestVersionsOfKafka28AreEnough(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		a, b := w.newMember(), w.newMember(static("b"))
		for _, p := range []*probe{a, b} {
			p.relay.Intercept(func(c *clienttest.Call) {
				if r, ok := c.Serve().(*kmsg.ApiVersionsResponse); ok {
					for i, key := range r.ApiKeys {
						highest, _ := kversion.V2_8_0().LookupMaxKeyVersion(key.ApiKey)
						r.ApiKeys[i].MaxVersion = min(key.MaxVersion, max(highest, key.MinVersion))
					}
				}
			})
			p.Start()
			settle()
		}
		kept := a.partitions()
		if err := errors.Join(a.commit(9, kept...), a.quit()); err != nil {
			t.Fatal(err)
		}
		settle()
		if b.expect(2, 0, 0); b.has[kept[0]].Offset != 9 {
			t.Errorf("the survivor has %v, want %v at offset 9", b.has, kept)
		}
	})
}
