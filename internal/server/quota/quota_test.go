package quota

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

const produced = metadata.ProducerByteRate

// node has a burst of half a second, and of ten seconds for partitions.
type node struct {
	*Quotas
	t      testing.TB
	latest atomic.Pointer[metadata.Image]
	log    strings.Builder
}

func newNode(t testing.TB) *node {
	n := &node{t: t}
	n.latest.Store(metadata.Empty())
	cfg := config.Quotas{Windows: 10, Window: time.Second, MutationWindows: 5, MutationWindow: 2 * time.Second}
	n.Quotas = New(cfg, n.latest.Load, slog.New(slog.NewTextHandler(&n.log, nil)))
	return n
}

func inBubble(t *testing.T, test func(*testing.T, *node)) {
	synctest.Test(t, func(t *testing.T) { test(t, newNode(t)) })
}

// entityOf reads "user/client-id" or "//ip", where * is the default and an empty part is left out.
func entityOf(text string) (entity metadata.QuotaEntity) {
	for i, name := range strings.Split(text, "/") {
		entity[i] = metadata.QuotaName{Present: name != "", Name: strings.Trim(name, "*")}
	}
	return entity
}

func (n *node) set(entity string, key metadata.QuotaKey, value float64) {
	before := n.latest.Load()
	record := &metadata.QuotaRecord{Entity: entityOf(entity), Values: before.Quotas().Of(entityOf(entity))}
	record.Values[key] = value
	after, _, err := before.Apply(before.Index+1, record)
	if err != nil {
		n.t.Fatal(err)
	}
	n.latest.Store(after)
}

func (n *node) connect(user, clientID string) *Client {
	c := new(Client)
	n.Identify(c, auth.Principal("User:"+user), clientID)
	return c
}

func TestTheClosestOfEightLevelsAppliesAndSaysWhoShares(t *testing.T) {
	levels := []struct {
		entity                   string
		acrossUsers, acrossNames bool
	}{
		{"alice/app", false, false}, {"alice/*", false, false}, {"alice/", false, true},
		{"*/app", false, false}, {"*/*", false, false}, {"*/", false, true},
		{"/app", true, false}, {"/*", true, false},
	}
	for first, level := range levels {
		inBubble(t, func(t *testing.T, n *node) {
			for i := first; i < len(levels); i++ {
				n.set(levels[i].entity, produced, float64(100*(i+1)))
			}
			if pause := n.connect("alice", "app").Charge(produced, float64(150*(first+1))); pause != time.Second {
				t.Errorf("%s: a second and a half of it gave a pause of %v, want 1s", level.entity, pause)
			}
			shares := func(user, clientID string) bool { return n.connect(user, clientID).Charge(produced, 0) > 0 }
			got := []bool{shares("alice", "app"), shares("bob", "app"), shares("alice", "other")}
			if want := []bool{true, level.acrossUsers, level.acrossNames}; !slices.Equal(got, want) {
				t.Errorf("%s is shared with the same names, another user and another client id: %v, want %v", level.entity, got, want)
			}
		})
	}
}

func TestEachKeyFindsItsOwnLevelAndBurst(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.set("alice/app", produced, 100)
		n.set("/*", metadata.ControllerMutationRate, 2)
		c := n.connect("alice", "app")
		got := []time.Duration{c.Charge(produced, 250), c.Charge(metadata.ControllerMutationRate, 26), c.Charge(metadata.ConsumerByteRate, 1e9)}
		if want := []time.Duration{2 * time.Second, 3 * time.Second, 0}; !slices.Equal(got, want) {
			t.Errorf("the pauses are %v, want %v", got, want)
		}
		if !n.connect("bob", "").Has(metadata.ControllerMutationRate) {
			t.Error("a client with no id escapes the default")
		}
	})
}

func TestExtremeQuotasGiveBoundedPauses(t *testing.T) {
	for rate, want := range map[float64]time.Duration{math.SmallestNonzeroFloat64: maxPause, math.MaxFloat64: 0} {
		inBubble(t, func(t *testing.T, n *node) {
			n.set("*/", metadata.ControllerMutationRate, rate)
			if got := n.connect("alice", "").Charge(metadata.ControllerMutationRate, 10_000); got != want {
				t.Errorf("at %v the pause is %v, want %v", rate, got, want)
			}
		})
	}
}

func TestWaitersGoInOrderAndOneThatGivesUpPaysNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.set("alice/", produced, 100)
		n.connect("alice", "").Charge(produced, 150)
		start, outcomes := time.Now(), make([]string, 3)
		var waiting sync.WaitGroup
		for i, patience := range []time.Duration{time.Hour, 1500 * time.Millisecond, time.Hour} {
			waiting.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				_, err := n.connect("alice", "").Take(ctx, produced, 100)
				outcomes[i] = fmt.Sprint(time.Since(start), errors.Is(err, context.DeadlineExceeded))
			})
			synctest.Wait()
		}
		if pause, taken := n.connect("alice", "").TryTake(produced, 1); taken || pause != 4*time.Second {
			t.Errorf("a latecomer got %v and a pause of %v, want false and 4s", taken, pause)
		}
		waiting.Wait()
		if want := []string{"1s false", "1.5s true", "2s false"}; !slices.Equal(outcomes, want) {
			t.Errorf("got %q, want %q", outcomes, want)
		}
	})
}

func TestAWaiterNoticesAChangeOfQuota(t *testing.T) {
	for name, change := range map[string]func(*node){
		"raised":     func(n *node) { n.set("alice/", produced, 1e9) },
		"removed":    func(n *node) { n.set("alice/", produced, 0) },
		"overridden": func(n *node) { n.set("alice/app", produced, 1) },
	} {
		inBubble(t, func(t *testing.T, n *node) {
			n.set("alice/", produced, 1)
			c, start := n.connect("alice", "app"), time.Now()
			c.Charge(produced, 1e6)
			time.AfterFunc(2500*time.Millisecond, func() { change(n) })
			if _, err := c.Take(t.Context(), produced, 1); err != nil || time.Since(start) != 3*time.Second {
				t.Errorf("%s: got %v after %v, want nil after 3s", name, err, time.Since(start))
			}
		})
	}
}

func TestBucketsAreBoundedAndIdleOnesAreForgotten(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.buckets.limit = 10
		n.set("/*", produced, 100)
		debtor, idler := n.connect("alice", "debtor"), n.connect("alice", "idler")
		debtor.Charge(produced, 10_050)
		idler.Charge(produced, 1)
		var pause time.Duration
		for i := range 108 {
			pause = n.connect("alice", fmt.Sprint(i)).Charge(produced, 10)
		}
		if len(n.buckets.byOwner) != 11 || pause != 9500*time.Millisecond {
			t.Errorf("there are %d buckets and a pause of %v; want 11, of which the last hundred clients share one", len(n.buckets.byOwner), pause)
		}
		time.Sleep(time.Minute)
		if n.connect("alice", "new").Charge(produced, 1); len(n.buckets.byOwner) != 2 {
			t.Errorf("there are %d buckets, want the debtor's and the new one", len(n.buckets.byOwner))
		}
		idler.Charge(produced, 150)
		for id, want := range map[string]time.Duration{"debtor": 40 * time.Second, "idler": time.Second} {
			if got := n.connect("alice", id).Charge(produced, 0); got != want {
				t.Errorf("a new connection of %s owes %v, want %v", id, got, want)
			}
		}
	})
}

func TestTheLogNamesWhoIsThrottledAndIsNotFlooded(t *testing.T) {
	inBubble(t, func(t *testing.T, n *node) {
		n.set("alice/*", produced, 100)
		for range 100 {
			n.connect("alice", "a\nb").Report(produced, time.Second)
		}
		const want = `user=alice client_id="a\nb" quota=producer_byte_rate limit=100 set_for="user=\"alice\" client-id=<default>" pause=1s`
		if got := n.log.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, want) {
			t.Errorf("the log has %s, want one line with %s", got, want)
		}
		for i := range 100 {
			n.connect("alice", fmt.Sprint(i, strings.Repeat("x", 30_000))).Report(produced, time.Second)
		}
		if got := n.log.String(); strings.Count(got, "\n") != 10 || len(got) > 5000 {
			t.Errorf("the log has %d lines and %d bytes, want 10 short ones", strings.Count(got, "\n"), len(got))
		}
	})
}

func TestAQuotaThatRefusesNothingAllocatesNothing(t *testing.T) {
	n := newNode(t)
	n.set("*/*", produced, 1e15)
	c := n.connect("alice", "app")
	if allocations := testing.AllocsPerRun(100, func() {
		n.Identify(c, "User:alice", "app")
		c.TryTake(produced, float64(c.Portion(produced)))
		c.Charge(produced, 1)
	}); allocations > 0 {
		t.Errorf("a request allocates %v times", allocations)
	}
}

func TestAnAddressHasItsOwnConnectionRateOrTheDefault(t *testing.T) {
	n := newNode(t)
	want := func(addr string, want float64) {
		t.Helper()
		if got := ConnectionRate(n.latest.Load(), netip.MustParseAddr(addr)); got != want {
			t.Errorf("%s may open %v connections a second, want %v", addr, got, want)
		}
	}
	want("192.0.2.1", math.Inf(1))
	n.set("//192.0.2.1", metadata.ConnectionCreationRate, 5)
	want("192.0.2.2", math.Inf(1))
	n.set("//*", metadata.ConnectionCreationRate, 7)
	want("::ffff:192.0.2.1", 5)
	want("192.0.2.2", 7)
}
