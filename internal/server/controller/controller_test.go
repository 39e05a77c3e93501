package controller

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/quorum"
)

// instantQuorum commits at once, and is told who leads and who is down.
type instantQuorum struct {
	Quorum

	mu                                    sync.Mutex
	leads                                 bool
	down                                  []int32
	failure                               error
	image                                 *metadata.Image
	calls                                 int
	leaderChanged, downChanged, published chan struct{}

	deciding sync.Mutex
}

func broadcast(ch *chan struct{}) {
	close(*ch)
	*ch = make(chan struct{})
}

func (q *instantQuorum) with(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls++
	f()
}

func (q *instantQuorum) Commit(_ context.Context, decide func(*metadata.Image) []metadata.Record) (index uint64, err error) {
	q.deciding.Lock()
	defer q.deciding.Unlock()
	if leader, _ := q.Leader(); !leader.Self {
		return 0, quorum.ErrNotLeader
	}
	records := decide(q.Image())
	q.with(func() {
		if err = q.failure; err == nil && len(records) > 0 {
			q.image, _, err = q.image.Apply(q.image.Index+1, records...)
			broadcast(&q.published)
		}
		index = q.image.Index
	})
	return index, err
}

func (q *instantQuorum) Image() (image *metadata.Image) {
	q.with(func() { image = q.image })
	return image
}

func (q *instantQuorum) Await(ctx context.Context, index uint64) error {
	for ctx.Err() == nil {
		var published chan struct{}
		if q.with(func() { published = q.published }); q.Image().Index >= index {
			return nil
		}
		select {
		case <-published:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (q *instantQuorum) Leader() (leader quorum.Leader, changed <-chan struct{}) {
	q.with(func() { leader.Self, changed = q.leads, q.leaderChanged })
	return leader, changed
}

func (q *instantQuorum) Down() (down []int32, changed <-chan struct{}) {
	q.with(func() { down, changed = q.down, q.downChanged })
	return down, changed
}

func (q *instantQuorum) RemoveNode(context.Context, int32) error {
	if down, _ := q.Down(); len(down) == 0 {
		return kerr.InvalidRequest
	}
	return nil
}

// node is a running controller. Its cluster is for reading the image as of the last call of settle.
type node struct {
	*Controller
	*cluster
	quorum *instantQuorum
	log    bytes.Buffer
}

func inBubble(t *testing.T, from *cluster, test func(*testing.T, *node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{cluster: from, quorum: &instantQuorum{
			leads: true, image: from.image,
			leaderChanged: make(chan struct{}), downChanged: make(chan struct{}), published: make(chan struct{}),
		}}
		n.t = t
		n.Controller = New(Options{Quorum: n.quorum, Config: from.config, Logger: slog.New(slog.NewTextHandler(&n.log, nil))})
		defer n.Close()
		n.settle(0)
		test(t, n)
	})
}

func (n *node) settle(wait time.Duration) {
	time.Sleep(wait)
	synctest.Wait()
	n.image = n.quorum.Image()
}

func (n *node) setDown(ids ...int32) {
	n.quorum.with(func() { n.quorum.down = ids; broadcast(&n.quorum.downChanged) })
	n.settle(0)
}

func (n *node) setLeads(leads bool) {
	n.quorum.with(func() { n.quorum.leads = leads; broadcast(&n.quorum.leaderChanged) })
	n.settle(0)
}

func (n *node) wantLogged(text string, times int) {
	n.t.Helper()
	if got := strings.Count(n.log.String(), text); got != times {
		n.t.Errorf("%q is logged %d times, want %d:\n%s", text, got, times, &n.log)
	}
}

func TestTheDeadAreFencedAtOnceInOneEntry(t *testing.T) {
	inBubble(t, newCluster(t, 3, on(1, 2, 3), plain("u", 100)), func(t *testing.T, n *node) {
		before := n.image.Index
		n.setDown(1, 2)
		n.setDown(1, 2)
		n.want("leader 3, isr [3], eligible [1 2]")
		n.wantLogged("fenced brokers", 1)
		if entries := n.image.Index - before; entries != 1 {
			t.Errorf("it took %d entries", entries)
		}
	})
}

func TestOnlyTheLeaderDecides(t *testing.T) {
	inBubble(t, newCluster(t, 2, on(1, 2)), func(t *testing.T, n *node) {
		n.setLeads(false)
		n.setDown(1)
		n.want("leader 1, isr [1 2]")
		if _, err := n.AllocateProducerIDs(t.Context(), None{}); !errors.Is(err, quorum.ErrNotLeader) {
			t.Errorf("got %v", err)
		}
		n.setLeads(true)
		n.want("leader 2, isr [2]")
	})
}

func TestAFencingThatFailsIsTriedAgain(t *testing.T) {
	inBubble(t, newCluster(t, 2, on(1, 2)), func(_ *testing.T, n *node) {
		n.quorum.with(func() { n.quorum.failure = kerr.KafkaStorageError })
		n.setDown(1)
		n.quorum.with(func() { n.quorum.failure = nil })
		n.settle(fenceRetryDelay)
		n.want("leader 2, isr [2]")
		n.wantLogged("fenced brokers", 1)
	})
}

func TestABrokerIsActiveOnlyOnceTheQuorumHearsIt(t *testing.T) {
	inBubble(t, newCluster(t, 2, on(1)), func(t *testing.T, n *node) {
		n.setDown(1)
		sender, err := n.Register(t.Context(), registration(n.image, 1))
		n.must(err)
		_, err = n.Unfence(t.Context(), sender)
		wantErrors(t, []error{err}, kerr.BrokerNotAvailable)
		n.settle(0)
		n.want("leader -1, isr [], eligible [1]")

		go func() { _, _ = n.Unfence(t.Context(), sender) }()
		n.settle(time.Millisecond)
		n.setDown()
		n.want("leader 1, isr [1]")
	})
}

func TestAWaitingRegistrationDoesNotDisplaceALaterRun(t *testing.T) {
	inBubble(t, newCluster(t, 2, on(1)), func(t *testing.T, n *node) {
		n.setDown(1)
		dead, live := registration(n.image, 1), registration(n.image, 1)
		live.Broker.Incarnation[15]++
		go func() { _, _ = n.Register(t.Context(), dead) }()
		n.settle(time.Millisecond)
		n.quorum.with(func() { n.quorum.down = nil }) // The waiting call has yet to notice.
		sender, err := n.Register(t.Context(), live)
		n.must(err)
		n.setDown()
		if got := n.sender(1); got != sender {
			t.Errorf("the broker's run is %v, want %v", got, sender)
		}
	})
}

func TestLeadershipReturnsAfterAWholeIntervalInSync(t *testing.T) {
	for enabled, want := range map[bool]string{true: "leader 1, isr [1 2]", false: "leader 2, isr [1 2]"} {
		c := newCluster(t, 2, on(1, 2))
		c.config.AutoLeaderRebalance = enabled
		interval := c.config.LeaderImbalanceCheckInterval
		c.restart(1)
		c.expand(1)
		inBubble(t, c, func(t *testing.T, n *node) {
			n.settle(interval)
			_, err := n.UpdateReplicas(t.Context(), n.proposal(nil, []int32{1}))
			n.settle(0)
			_, again := n.UpdateReplicas(t.Context(), n.proposal([]int32{1}, nil))
			n.must(err, again)
			n.settle(interval)
			n.want("leader 2, isr [1 2]")
			n.settle(interval)
			n.want(want)
		})
	}
}

func TestALoneNodeIsIdleUntilAnotherJoins(t *testing.T) {
	inBubble(t, newCluster(t, 1, plain("t", 1)), func(t *testing.T, n *node) {
		calls := n.quorum.calls
		time.Sleep(time.Hour)
		if synctest.Wait(); n.quorum.calls != calls {
			t.Error("it woke up")
		}
		for _, id := range []int32{2, 3} {
			_, err := n.Register(t.Context(), registration(n.image, id))
			n.must(err)
			n.settle(0)
		}
		_, err := n.UpdateReplicas(t.Context(), n.proposal([]int32{2}, nil))
		n.must(err)
		n.settle(0)
		n.want("leader 1, isr [1 2], adding [3] removing []")
		n.wantLogged("registered a broker", 2)
	})
}

func TestAnOperatorsUncleanElectionWaitsToHearFromReplicas(t *testing.T) {
	c := newCluster(t, 3, on(1, 2, 3))
	c.set("min.insync.replicas", "1")
	c.shrink(2, 3)
	c.fence(1)
	c.tip(2, 0, 5)
	inBubble(t, c, func(t *testing.T, n *node) {
		go func() { _, _ = n.ElectLeaders(t.Context(), ElectLeadersRequest{Unclean: true, All: true}) }()
		n.settle(tipPatience / 2)
		tips := []TipReport{{n.id(), n.partition().LeaderEpoch, 0, 6}}
		_, err := n.UpdateReplicas(t.Context(), ReplicaUpdates{Sender: n.sender(3), Tips: tips})
		n.must(err)
		n.settle(0)
		n.want("leader 3, isr [3]")
		n.wantLogged("first=[t-0]", 1)
	})
}

func TestOnlyABrokerThatTheQuorumLetsGoIsUnregistered(t *testing.T) {
	inBubble(t, newCluster(t, 2, on(1)), func(t *testing.T, n *node) {
		unregister := func() error {
			_, err := n.UnregisterBroker(t.Context(), NodeRequest{NodeID: 1})
			return err
		}
		live := unregister()
		n.setDown(1)
		wantErrors(t, []error{live, unregister(), unregister()}, kerr.InvalidRequest, nil, kerr.BrokerIDNotRegistered)
		n.settle(0)
		n.want("leader -1, isr []")
	})
}

func TestProducerIDsAreNeverHandedOutTwice(t *testing.T) {
	inBubble(t, newCluster(t, 1), func(t *testing.T, n *node) {
		a, errA := n.AllocateProducerIDs(t.Context(), None{})
		b, errB := n.AllocateProducerIDs(t.Context(), None{})
		if n.must(errA, errB); a.Count == 0 || b.First != a.First+a.Count {
			t.Errorf("the blocks are %+v and %+v", a, b)
		}
	})
}

func TestValidationAndOversizedRequestsChangeNothing(t *testing.T) {
	inBubble(t, newCluster(t, 1, on(1)), func(t *testing.T, n *node) {
		ctx, before := t.Context(), n.image
		created, errA := n.CreateTopics(ctx, CreateTopicsRequest{Topics: []NewTopic{plain("u", 2)}, ValidateOnly: true})
		_, errB := n.CreatePartitions(ctx, CreatePartitionsRequest{[]NewPartitions{{Topic: "t", Count: 2}}, true})
		_, errC := n.AlterConfigs(ctx, AlterConfigsRequest{Changes: []ConfigChange{{Topic: "t", Changes: set("flush.ms", "1")}}, ValidateOnly: true})
		n.must(errA, errB, errC, created.Topics[0].Err)

		var topics []NewTopic
		padded := strings.Repeat(" ", maxRequestBytes/config.MaxNewPartitions) + "1"
		for i := range config.MaxNewPartitions {
			topics = append(topics, configured(fmt.Sprint("u", i), "flush.ms", padded))
		}
		_, err := n.CreateTopics(ctx, CreateTopicsRequest{Topics: topics})
		wantErrors(t, []error{err}, errTooLarge)
		if n.settle(0); n.image != before {
			t.Error("the image changed")
		}
	})
}
