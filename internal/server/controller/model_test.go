package controller

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

const modelBrokers = 4

// model plays the brokers of one partition, and knows what the controller cannot: whose log holds all that is committed.
type model struct {
	*cluster
	random  *rand.Rand
	holds   map[int32]bool
	caching bool
	// inFlight are proposals that the controller has yet to see, or may see again.
	inFlight []ReplicaUpdates
}

func TestSafeReplicasHoldAllThatIsCommitted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{random: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), holds: map[int32]bool{}}
		m.cluster = newCluster(t, modelBrokers, on(m.someBrokers()...))
		for _, broker := range m.partition().Replicas {
			m.holds[broker] = true
		}
		m.caching = rapid.Bool().Draw(t, "write caching")
		m.set("write.caching", strconv.FormatBool(m.caching))
		for range 400 {
			before := m.partition()
			m.step(1 + m.random.Int32N(modelBrokers))
			m.followElection(before)
			m.check(before, m.partition())
		}
	})
}

func (m *model) someBrokers() (brokers []int32) {
	for _, n := range m.random.Perm(modelBrokers)[:1+m.random.IntN(modelBrokers)] {
		brokers = append(brokers, int32(n+1))
	}
	return brokers
}

func (m *model) step(broker int32) {
	p := m.partition()
	if m.image.Broker(broker) == nil {
		m.restart(broker)
		return
	}
	switch n := m.random.IntN(100); {
	case n < 45 && p.Leader != metadata.NoLeader:
		m.lead(p, broker)
	case n < 20:
		m.tip(broker, 0, map[bool]int64{true: 10, false: 5}[m.holds[broker]])
	case n < 55:
		m.unfence(broker)
	case n < 65:
		m.fence(m.someBrokers()...)
	case n < 68:
		m.stop(broker)
	case n < 76:
		m.restart(broker)
	case n < 84:
		m.holds[broker] = m.holds[broker] && (!m.caching || m.random.IntN(2) == 0)
		m.restart(broker, killed)
	case n < 88:
		m.lose(broker)
	default:
		m.operate(p)
	}
}

// lead does what a leader does. It counts a follower from the moment that it proposes it.
func (m *model) lead(p metadata.Partition, follower int32) {
	switch n := m.random.IntN(10); {
	case n < 3 && len(p.ISR) >= int(p.MinISR):
		counted := slices.Clone(p.ISR)
		for _, updates := range m.inFlight {
			if change := updates.ISRs[0]; change.PartitionEpoch == p.PartitionEpoch && len(change.Add) > 0 {
				counted = append(counted, change.Add[0].Broker)
			}
		}
		for broker := range m.holds {
			m.holds[broker] = m.holds[broker] && slices.Contains(counted, broker)
		}
	case n < 6 && slices.Contains(p.Replicas, follower):
		m.holds[follower] = true
		m.inFlight = append(m.inFlight, m.proposal([]int32{follower}, nil))
	case n == 6:
		m.inFlight = append(m.inFlight, m.proposal(nil, []int32{follower}))
	case len(m.inFlight) > 0:
		m.inFlight = m.inFlight[max(0, len(m.inFlight)-2):]
		_ = m.update(m.inFlight[m.random.IntN(len(m.inFlight))]) // The sender may be stale.
	}
}

func (m *model) lose(broker int32) {
	switch m.random.IntN(4) {
	case 0:
		m.restart(broker, wiped)
	case 1:
		m.restart(broker, suspect)
	case 2:
		m.run(func(d *draft) { d.unregister(broker) })
	case 3:
		m.damage(broker)
		if p := m.partition(); slices.Equal(slices.Concat(p.ISR, p.Eligible, lastKnown(p)), []int32{broker}) {
			return // The last copy is kept as it is.
		}
	}
	m.holds[broker] = false
}

func (m *model) operate(before metadata.Partition) {
	switch m.random.IntN(6) {
	case 0:
		m.set("min.insync.replicas", strconv.Itoa(1+m.random.IntN(3)))
	case 1:
		m.elect(ElectLeadersRequest{All: true})
	case 2:
		if len(before.ISR)+len(before.Eligible)+len(lastKnown(before)) == 0 {
			m.elect(ElectLeadersRequest{All: true, Unclean: true})
			m.holds = map[int32]bool{m.partition().Leader: true}
		}
	case 3:
		_ = m.move() // It may be refused.
	default:
		_ = m.move(m.someBrokers()...) // A broker may be unregistered.
	}
	if p := m.partition(); len(before.ISR)+len(before.Eligible) > 0 && len(p.ISR)+len(p.Eligible) == 0 {
		m.t.Fatalf("an operator dropped the last safe copy of %s", describe(before))
	}
}

func lastKnown(p metadata.Partition) []int32 {
	if p.Vacancy == nil {
		return nil
	}
	return p.Vacancy.LastKnown
}

// followElection deletes removed replicas, and accepts a loss only if write caching left no safe copy to choose.
func (m *model) followElection(before metadata.Partition) {
	p := m.partition()
	if m.caching && p.Leader != metadata.NoLeader && !m.holds[p.Leader] {
		candidates := slices.Concat(before.ISR, before.Eligible, lastKnown(before))
		if !slices.ContainsFunc(candidates, func(broker int32) bool { return m.holds[broker] }) {
			m.holds = map[int32]bool{p.Leader: true}
		}
	}
	for broker := range m.holds {
		m.holds[broker] = m.holds[broker] && slices.Contains(p.Replicas, broker)
	}
}

func (m *model) check(before, p metadata.Partition) {
	active := func(broker int32) bool { return m.image.Broker(broker).Active() }
	safe, vacant := slices.Concat(p.ISR, p.Eligible), p.Leader == metadata.NoLeader
	all := slices.Concat(safe, lastKnown(p))
	for rule, holds := range map[string]bool{
		"safe replicas hold what is committed":     every(safe, func(broker int32) bool { return m.holds[broker] }),
		"the sets are of replicas":                 every(all, in(p.Replicas)),
		"the sets are disjoint":                    len(countBy(all, func(broker int32) int32 { return broker })) == len(all),
		"a leader is in sync, or nobody is":        vacant && len(p.ISR) == 0 || slices.Contains(p.ISR, p.Leader),
		"a leader is not fenced":                   vacant || !m.image.Broker(p.Leader).Fenced,
		"followers in sync are active":             every(without(p.ISR, p.Leader), active),
		"an active safe replica means a live lead": !slices.ContainsFunc(safe, active) || active(p.Leader),
		"nobody is eligible beside a full ISR":     len(p.ISR) < int(p.MinISR) || len(p.Eligible) == 0,
		"MinISR can be reached":                    p.MinISR >= 1 && int(p.MinISR) <= replicationFactor(&p),
		"only a vacant partition has a vacancy":    vacant == (p.Vacancy != nil),
		"a change raises the partition epoch":      p.Equal(&before) || p.PartitionEpoch > before.PartitionEpoch,
		"a new leader or a removal raises the leader epoch": p.LeaderEpoch > before.LeaderEpoch ||
			p.LeaderEpoch == before.LeaderEpoch && p.Leader == before.Leader && every(before.Replicas, in(p.Replicas)),
		"it is settled": !drafts(m.image, func(d *draft) { d.editTopic(m.image.Topic("t"), nil) }),
	} {
		if !holds {
			m.t.Fatalf("not so: %s\nbefore: %s\nafter: %s\nholding: %v", rule, describe(before), describe(p), m.holds)
		}
	}
}
