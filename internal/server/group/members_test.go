package group

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// consumer is one run of an application that keeps to the rules of its protocol.
type consumer struct {
	t *rapid.T
	w *world
	Identity
	classic  *assign.Assignor // Nil for the consumer protocol.
	topics   []string
	pattern  string
	epoch    int32
	told     partitionSet // Its last assignment.
	using    partitionSet // That, and what it has yet to give up.
	restate  bool         // Its next heartbeat says everything.
	next     func(lost bool)
	plan     map[string][]byte // As a leader.
	syncedAt int32
}

// send calls then with the reply, or with an error if that is lost.
func (c *consumer) send(input any, lost bool, then func(machine.Reply)) {
	c.w.submit(waiter{label: fmt.Sprintf("%T %s", input, c.MemberID), then: func(r machine.Reply) {
		if lost {
			r = machine.Reply{Err: kerr.NetworkException}
		}
		then(r)
	}}, input)
}

func (c *consumer) take(assignment partitionSet) {
	c.told, c.using = assignment, sortedSet(slices.Concat(c.using, assignment))
}

func (c *consumer) release() {
	c.restate = c.restate || !slices.Equal(c.using, c.told)
	c.using = c.told
}

func (c *consumer) lose() { c.told, c.using = nil, nil }

func (c *consumer) beat(lost bool) {
	in := &MemberHeartbeat{
		Type: Consumer, Group: "g", Identity: c.Identity, Epoch: c.epoch, RebalanceTimeout: -1, MaySee: func(string) bool { return true },
	}
	if c.restate || c.epoch == 0 {
		in.Topics, in.Pattern, in.Owned, in.RebalanceTimeout = c.topics, new(c.pattern), c.using.list(), 30*time.Second
	}
	c.send(in, lost, func(r machine.Reply) {
		switch beat, _ := r.Value.(Beat); {
		case r.Err == nil:
			c.epoch, c.restate = beat.Epoch, false
			if beat.Assignment != nil {
				c.take(setOf(beat.Assignment))
				c.restate = true
			}
		case errors.Is(r.Err, kerr.UnknownMemberID), errors.Is(r.Err, kerr.GroupIDNotFound):
			c.epoch = 0
			c.lose()
		case !errors.Is(r.Err, kerr.NetworkException) && !errors.Is(r.Err, kerr.UnreleasedInstanceID):
			c.t.Fatalf("%s got %v", c.MemberID, r.Err)
		}
	})
}

func (c *consumer) join(lost bool) {
	if c.release(); !c.classic.Cooperative {
		c.lose()
	}
	metadata := c.classic.EncodeSubscription(assign.Subscription{Topics: c.topics, Owned: c.using.named(c.w.image), Generation: c.syncedAt})
	c.next = nil
	c.send(&Join{
		Group: "g", Identity: c.Identity, SessionTimeout: 45 * time.Second, RebalanceTimeout: 30 * time.Second,
		ProtocolType: consumerProtocolType, Protocols: []Protocol{{Name: c.classic.Name, Metadata: metadata}},
		Nonce: c.w.nonce(), RequireMemberID: true, CanSkipAssignment: true,
	}, lost, func(r machine.Reply) {
		joined, _ := r.Value.(*Joined)
		if joined != nil {
			c.MemberID = joined.MemberID
		}
		if c.goOn(r.Err, c.sync) {
			c.epoch, c.plan = joined.Generation, c.lead(joined.Members)
		}
	})
}

func (c *consumer) lead(joined []JoinedMember) map[string][]byte {
	var members []assign.Member
	for _, m := range joined {
		members = append(members, assign.Member{ID: m.MemberID, Subscription: must(assign.DecodeSubscription(m.Metadata))})
	}
	sizes, plan := map[string]int32{}, map[string][]byte{}
	for topic := range c.w.image.Topics() {
		sizes[topic.Name] = int32(len(topic.Partitions))
	}
	for id, partitions := range c.classic.Assign(members, sizes) {
		plan[id] = assign.EncodeAssignment(partitions)
	}
	return plan
}

func (c *consumer) sync(lost bool) {
	c.next = nil
	c.send(&Sync{Group: "g", Identity: c.Identity, Generation: c.epoch, Assignments: c.plan}, lost, func(r machine.Reply) {
		if !c.goOn(r.Err, c.heartbeat) {
			return
		}
		c.take(setOfNamed(c.w.image, must(assign.DecodeAssignment(r.Value.(*Synced).Assignment))))
		if c.syncedAt = c.epoch; !slices.Equal(c.using, c.told) {
			c.next = c.join
		}
	})
}

func (c *consumer) heartbeat(bool) {
	c.send(&Heartbeat{Group: "g", Identity: c.Identity, Generation: c.epoch}, false, func(r machine.Reply) { c.goOn(r.Err, c.heartbeat) })
}

// goOn has a classic member take the next step or, after an error, join again.
func (c *consumer) goOn(err error, next func(bool)) bool {
	switch c.next = c.join; {
	case err == nil:
		c.next = next
	case errors.Is(err, kerr.UnknownMemberID), errors.Is(err, kerr.FencedInstanceID):
		c.MemberID = ""
		c.lose()
	case errors.Is(err, kerr.IllegalGeneration):
		c.lose()
	}
	return err == nil
}

func (c *consumer) leave() {
	c.lose()
	ignore := func(machine.Reply) {}
	switch {
	case c.classic == nil && c.InstanceID != nil:
		c.send(&MemberHeartbeat{Type: Consumer, Group: "g", Identity: c.Identity, Epoch: staticLeaveEpoch}, false, ignore)
	case c.classic == nil:
		c.send(&MemberHeartbeat{Type: Consumer, Group: "g", Identity: c.Identity, Epoch: leaveEpoch}, false, ignore)
	case c.InstanceID == nil:
		c.send(&Leave{Group: "g", Members: []Identity{c.Identity}}, false, ignore)
	}
}

func (c *consumer) subscribe() {
	c.topics = rapid.SampledFrom([][]string{{"x"}, {"x"}, {"x", "y"}, {"y", "z"}}).Draw(c.t, "topics")
	if c.classic == nil {
		c.pattern = rapid.SampledFrom([]string{"", "", "[xz]"}).Draw(c.t, "pattern")
	}
	c.rouse()
}

// rouse has the member state its subscription, as it does when that or its topics change.
func (c *consumer) rouse() {
	if c.restate = true; c.classic != nil && c.next != nil {
		c.next = c.join
	}
}

func (c *consumer) wants(topic string) bool {
	return slices.Contains(c.topics, topic) || c.pattern != "" && regexp.MustCompile(c.pattern).MatchString(topic)
}

// ousted reports whether the group has gone on without the member, which a real one learns from its own timeouts.
func (c *consumer) ousted() bool {
	g := c.w.shard.groups["g"]
	switch {
	case g == nil:
		return true
	case g.modern != nil:
		return g.modern.members[c.MemberID] == nil
	}
	m := g.members[c.MemberID]
	return m == nil || g.state == CompletingRebalance && !m.owesSync && m.syncCall == machine.NoCall
}

// application is the consumers of one group. Half of its places are static.
type application struct {
	t       *rapid.T
	w       *world
	classic *assign.Assignor
	places  [4]*consumer
	started int
}

func (a *application) running() []*consumer {
	return slices.DeleteFunc(slices.Clone(a.places[:]), func(c *consumer) bool { return c == nil })
}

func (a *application) start(place int) {
	a.started++
	c := &consumer{t: a.t, w: a.w, syncedAt: assign.NoGeneration}
	if place%2 == 1 {
		c.InstanceID = new(fmt.Sprint("instance", place))
	}
	if rapid.Bool().Draw(a.t, "classic") {
		c.classic, c.next = a.classic, c.join
	} else {
		c.MemberID, c.next = fmt.Sprint("member", a.started), c.beat
	}
	c.subscribe()
	a.places[place] = c
}

func (a *application) reload() {
	if rapid.Bool().Draw(a.t, "compact") {
		a.w.log = compacted(a.w.log)
	}
	for _, waiting := range a.w.waiting {
		waiting.then(machine.Reply{Err: kerr.NotCoordinator})
	}
	a.w.reload()
}

func (a *application) act() {
	t, w := a.t, a.w
	place := rapid.IntRange(0, len(a.places)-1).Draw(t, "place")
	c := a.places[place]
	switch action := rapid.IntRange(0, 29).Draw(t, "action"); {
	case c == nil:
		a.start(place)
	case action == 29:
		a.places[place] = nil // It is killed.
	case action >= 27:
		c.leave()
		a.places[place] = nil
	case action == 26:
		c.subscribe()
	case action == 25:
		w.run(rapid.SampledFrom([]string{"create-topic z", "delete-topic z", "grow-topic x"}).Draw(t, "topic"))
	case action == 24:
		a.reload()
	case action >= 22:
		w.advance(rapid.SampledFrom([]time.Duration{time.Second, 16 * time.Second}).Draw(t, "time"))
	case action >= 20 && c.classic == nil:
		c.release()
	case c.next == nil:
	case action == 19 && len(w.waiting) == 0: // A crash keeps only some of a step's records.
		before := len(w.log)
		c.next(true)
		w.log = w.log[:rapid.IntRange(before, len(w.log)).Draw(t, "kept")]
		a.reload()
	default:
		c.next(action >= 16)
	}
}

// users returns who uses each partition, and fails the test if two use the same.
func (a *application) users() map[partitionID]*consumer {
	users := map[partitionID]*consumer{}
	for _, c := range a.running() {
		if c.ousted() {
			c.lose()
		}
		for _, p := range c.using {
			if other := users[p]; other != nil && a.w.image.TopicByID(p.topic) != nil {
				a.t.Fatalf("%s and %s both use %v after:\n%s", other.MemberID, c.MemberID, p, a.w.story())
			}
			users[p] = c
		}
	}
	return users
}

// settle lets the members work undisturbed, for long enough that those that have gone time out.
func (a *application) settle() {
	for round := range 40 {
		for _, c := range a.running() {
			if round == 0 || round == 25 {
				c.rouse()
			}
			if c.classic == nil {
				c.release()
			}
			if c.next != nil {
				c.next(false)
			}
			a.users()
		}
		a.w.advance(4 * time.Second)
	}
}

func TestPartitionsHaveOneOwnerAndAllFindOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := runAll("create-topic x partitions=5", "create-topic y partitions=3")
		w.run("configure-group consumer.assignment.interval.ms=" + rapid.SampledFrom([]string{"0", "0", "1000"}).Draw(t, "interval"))
		a := &application{t: t, w: w, classic: rapid.SampledFrom([]*assign.Assignor{&assign.Range, &assign.CooperativeSticky}).Draw(t, "assignor")}
		for range rapid.IntRange(30, 200).Draw(t, "actions") {
			a.act()
			a.users()
		}
		a.settle()

		users := a.users()
		for topic := range w.image.Topics() {
			wanted := slices.ContainsFunc(a.running(), func(c *consumer) bool { return c.wants(topic.Name) })
			for n := range topic.Partitions {
				if user := users[partitionID{topic.ID, int32(n)}]; wanted != (user != nil) || wanted && !user.wants(topic.Name) {
					t.Fatalf("%s/%d is wanted: %v, and used by %+v after:\n%s", topic.Name, n, wanted, user, w.story())
				}
			}
		}
		if groups := w.shard.list(); len(users) > 0 && groups[0].State != Stable {
			t.Fatalf("the group is %v after:\n%s", groups, w.story())
		}
		if diff := cmp.Diff(durable(w.shard), durable(replayed(w.config, compacted(w.log)))); diff != "" {
			t.Fatalf("-live +replayed:\n%s", diff)
		}
	})
}
