package membership

import (
	"context"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/assign"
)

// beginJoin returns the member's id and its claim. Interrupt is called once this round is in vain.
func (s *session) beginJoin(interrupt context.CancelFunc) (id string, claim assign.Subscription) {
	s.change(func() {
		s.now.phase, s.interrupt = joining, interrupt
		id, claim = s.now.id, assign.Subscription{Owned: assign.Partitions{}, Generation: s.now.generation}
		for tp := range s.owned {
			claim.Owned[tp.Topic] = append(claim.Owned[tp.Topic], tp.Partition)
		}
		if s.fatal != nil {
			interrupt()
		}
	})
	for _, numbers := range claim.Owned {
		slices.Sort(numbers)
	}
	return id, claim
}

// joined records a new generation. In one that the member missed, anyone may have had its partitions.
func (s *session) joined(id string, generation int32, mayJump bool) {
	s.change(func() {
		if step := generation - s.now.generation; step != 0 && step != 1 && !mayJump {
			clear(s.owned)
		}
		s.now.id, s.now.generation, s.now.phase, s.contact = id, generation, syncing, time.Now()
	})
}

// synced records the member's assignment, and returns the partitions that it holds besides. Under
// an eager assignor there are none, because their next owners do not wait: they are lost.
func (s *session) synced(assigned assign.Partitions, cooperative bool) (surplus []cluster.TopicPartition) {
	s.change(func() {
		s.now.phase = steady
		if s.now.generation == assign.NoGeneration {
			return // The session ran out while the reply was on its way.
		}
		for tp := range s.owned {
			switch {
			case assigned.Has(tp.Topic, tp.Partition):
			case cooperative:
				surplus = append(surplus, tp)
			default:
				delete(s.owned, tp)
			}
		}
		s.tenures++
		for topic, numbers := range assigned {
			for _, n := range numbers {
				if tp := (cluster.TopicPartition{Topic: topic, Partition: n}); s.owned[tp] == 0 {
					s.owned[tp] = s.tenures
				}
			}
		}
	})
	return surplus
}

// joinFailed ends a join that brought no assignment.
func (s *session) joinFailed(err error, cooperative bool) {
	s.change(func() {
		if s.now.phase == syncing && !cooperative {
			clear(s.owned) // The plan may have reached the others.
		}
		s.now.phase = steady
		s.obey(err)
	})
}
