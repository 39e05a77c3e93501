package membership

import (
	"context"
	"errors"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/clienttest"
)

func modern(c *Config) {
	c.Protocol, c.MemberID, c.Assignors, c.HeartbeatInterval = Consumer, NewMemberID(), nil, sessionTimeout/3
}

func TestPartitionMovesOnlyOnceItsRevocationHasCommitted(t *testing.T) {
	inWorld(t, 4, func(t *testing.T, w *world) {
		a := w.join(modern)
		w.locked(func() {
			a.onRevoke = func(_ context.Context, partitions []partition) {
				time.Sleep(sessionTimeout + 5*time.Second)
				if _, err := a.Vouch(t.Context(), partitions); err != nil {
					t.Errorf("Vouch during the revocation: %v", err)
				}
				if err := a.commit(7, partitions...); err != nil {
					t.Error(err)
				}
			}
		})
		b := w.join(modern)
		b.expect(0, 0, 0)
		time.Sleep(time.Minute)
		a.expect(2, 2, 0)
		b.expect(2, 0, 0)
		moved := b.partitions()
		w.locked(func() {
			if got := b.has[moved[0]].Offset; got != 7 {
				t.Errorf("the next owner starts at %d", got)
			}
		})
		if _, err := a.Vouch(t.Context(), moved); !errors.Is(err, ErrLost) {
			t.Errorf("Vouch for partitions that have moved: %v", err)
		}
	})
}

func TestMemberThatOutstaysTheRebalanceTimeoutCannotCommit(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		w.overlap = true
		a, outcome := w.join(modern), make(chan error, 1)
		w.locked(func() {
			a.onRevoke = func(_ context.Context, partitions []partition) {
				w.locked(func() { a.onRevoke = nil })
				time.Sleep(2 * time.Minute)
				outcome <- a.commit(7, partitions...)
			}
		})
		b := w.join(modern)
		if err := <-outcome; !errors.Is(err, ErrLost) {
			t.Errorf("the late commit returned %v", err)
		}
		settle()
		a.expect(1, 1, 1)
		b.expect(1, 1, 0)
	})
}

func TestPartitionIsNotHandedOnWhileItsOffsetIsBeingFetched(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		a := w.newMember(modern)
		a.relay.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.OffsetFetch && c.N == 1 {
				c.Serve()
				c.Sleep(8 * time.Second)
			}
		})
		a.Start()
		time.Sleep(time.Second)
		b := w.join(modern)
		settle()
		a.expect(1, 0, 0)
		b.expect(1, 0, 0)
	})
}

func TestOffsetRequestsOutlastAStaleEpoch(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		a := w.newMember(modern)
		a.relay.Intercept(func(c *clienttest.Call) {
			switch req := c.Request.(type) {
			case *kmsg.OffsetFetchRequest:
				if !req.RequireStable || req.Groups[0].MemberEpoch <= 0 {
					t.Errorf("the fetch is %+v", req)
				}
				if c.N == 1 {
					req.Groups[0].MemberEpoch++
				}
			case *kmsg.OffsetCommitRequest:
				if c.N == 1 {
					req.Generation++
				}
			}
		})
		a.Start()
		settle()
		if err := a.commit(3, t0); err != nil || w.committed(t0) != 3 {
			t.Errorf("the commit returned %v, and stored %d", err, w.committed(t0))
		}
		if fetches, commits := a.relay.Count(kmsg.OffsetFetch), a.relay.Count(kmsg.OffsetCommit); fetches != 2 || commits != 2 {
			t.Errorf("%d fetches and %d commits", fetches, commits)
		}
		a.expect(2, 0, 0)
	})
}

func TestFencedMemberLosesItsPartitionsAndJoinsAgain(t *testing.T) {
	for _, refusal := range []*kerr.Error{kerr.FencedMemberEpoch, kerr.UnknownMemberID, kerr.GroupIDNotFound} {
		t.Run(refusal.Message, func(t *testing.T) {
			inWorld(t, 2, func(t *testing.T, w *world) {
				a := w.join(modern)
				var refused atomic.Bool
				a.relay.Intercept(func(c *clienttest.Call) {
					if c.Key == kmsg.ConsumerGroupHeartbeat && !refused.Swap(true) {
						c.Reply(&kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: refusal.Code})
					}
				})
				settle()
				a.expect(2, 0, 2)
			})
		})
	}
}

func TestSteadyHeartbeatsLeaveOutTheClaim(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		a := w.join(modern)
		before := a.relay.Count(kmsg.ConsumerGroupHeartbeat)
		a.relay.Intercept(func(c *clienttest.Call) {
			if req, ok := c.Request.(*kmsg.ConsumerGroupHeartbeatRequest); ok && (req.Topics != nil || req.SubscribedTopicNames != nil) {
				t.Errorf("a heartbeat is %+v", req)
			}
		})
		time.Sleep(time.Minute)
		if n := a.relay.Count(kmsg.ConsumerGroupHeartbeat) - before; n < 11 || n > 14 {
			t.Errorf("%d heartbeats in a minute, at the group's interval of 5 s", n)
		}
	})
}

func TestTopicsAreFollowedAsTheyComeGrowAndAreReplaced(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		a := w.join(modern, func(c *Config) { c.Topics, c.Pattern = []string{"named"}, regexp.MustCompile("^p|offsets") })
		after := func(_ any, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(topicRefresh + 10*time.Second)
		}
		a.expect(0, 0, 0)
		after(w.admin.CreateTopics(t.Context(), 1, 1, nil, "named", "p1"))
		a.expect(2, 0, 0)
		after(w.admin.CreatePartitions(t.Context(), 2, "p1"))
		a.expect(4, 0, 0)
		if _, err := w.admin.DeleteTopic(t.Context(), "p1"); err != nil {
			t.Fatal(err)
		}
		after(w.admin.CreateTopics(t.Context(), 2, 1, nil, "p1"))
		a.expect(3, 3, 0)
	})
}

func TestStaticMemberRecoversFromALostReplyToItsJoin(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		a := w.newMember(modern, static("a"))
		a.relay.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.ConsumerGroupHeartbeat && c.N == 1 {
				c.Serve()
				c.Close()
			}
		})
		a.Start()
		settle()
		a.expect(2, 0, 0)
	})
}

func TestStaticMemberWaitsForItsLastRunButNotForALiveOne(t *testing.T) {
	inWorld(t, 2, func(t *testing.T, w *world) {
		crashed := w.join(modern, static("a"))
		crashed.relay.Intercept(func(c *clienttest.Call) { c.Close() })
		next := w.join(modern, static("a"))
		time.Sleep(sessionTimeout)
		next.expect(2, 0, 0)

		twin := w.join(modern, static("a"))
		time.Sleep(2 * sessionTimeout)
		if err := twin.failed(); !errors.Is(err, kerr.UnreleasedInstanceID) || twin.quit() != nil {
			t.Errorf("the twin failed with %v", err)
		}
		next.expect(2, 0, 0)
	})
}

func TestRefusedJoinNamesTheRemedy(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		old := w.newMember(modern)
		old.relay.Intercept(func(c *clienttest.Call) {
			if r, ok := c.Serve().(*kmsg.ApiVersionsResponse); ok {
				r.ApiKeys = slices.DeleteFunc(r.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == kmsg.ConsumerGroupHeartbeat.Int16() })
			}
		})
		old.Start()
		odd := w.join(modern, func(c *Config) { c.ServerAssignor = "odd" })
		w.join(modern)
		clashing := w.join(modern, func(c *Config) { c.Protocol = Share })
		for p, want := range map[*probe]string{old: "use ProtocolClassic", odd: "UNSUPPORTED_ASSIGNOR", clashing: "the name is taken"} {
			if err := p.failed(); err == nil || !strings.Contains(err.Error(), want) || p.quit() != nil {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestClassicMemberLosesNothingWhileItsGroupIsConvertedAndBack(t *testing.T) {
	inWorld(t, 6, func(t *testing.T, w *world) {
		old := w.join()
		newer := []*probe{w.newMember(modern), w.newMember(modern)}
		for _, p := range newer {
			p.Start() // Together, so that the old member skips an epoch.
		}
		settle()
		old.expect(2, 4, 0)
		if err := errors.Join(newer[0].quit(), newer[1].quit()); err != nil {
			t.Fatal(err)
		}
		settle()
		old.expect(6, 4, 0)
	})
}

// The world fails the test if two members ever have one partition.
func TestMembersOfBothProtocolsComeAndGoThoughRepliesAreLost(t *testing.T) {
	for seed := range uint64(2) {
		inWorld(t, 12, func(t *testing.T, w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			var members []*probe
			var calm atomic.Bool
			for len(members) != 4 || random.IntN(4) > 0 {
				if len(members) > 1+random.IntN(4) {
					at := random.IntN(len(members))
					_ = members[at].quit() // Its goodbye may be lost.
					members = slices.Delete(members, at, at+1)
				} else {
					p := w.newMember([]func(*Config){modern, modern, static(NewMemberID()), func(*Config) {}}[random.IntN(4)])
					p.relay.Intercept(func(c *clienttest.Call) {
						if c.Key == kmsg.ConsumerGroupHeartbeat && c.N%3 == 1 && !calm.Load() {
							c.Serve()
							c.Close()
						}
					})
					p.Start()
					members = append(members, p)
				}
				time.Sleep(time.Duration(random.IntN(4000)) * time.Millisecond)
			}
			calm.Store(true)
			time.Sleep(2 * time.Minute)
			for i, p := range members {
				if len(p.partitions()) != 3 || p.failed() != nil {
					t.Errorf("seed %d: member %d has %v, and failed with %v", seed, i, p.partitions(), p.failed())
				}
			}
		})
	}
}
