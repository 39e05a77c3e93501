package client

import (
	"slices"

	"github.com/klamm-io/klamm/internal/assign"
)

// Assignor is a way of dividing partitions among the members of a group. Each member offers some, in order of
// preference, and the group votes among those that all its members offer. Under [ProtocolConsumer] the
// coordinator does the dividing instead: see [ConsumerConfig.ServerAssignor].
//
// By default a consumer offers [AssignCooperativeSticky], [AssignRange] and [AssignRoundRobin]. So it can join a group
// whose members use the defaults of Java, librdkafka, sarama, kafka-go or franz-go, and the group turns cooperative by
// itself once they have all been replaced. It may turn back at any time.
type Assignor string

const (
	// AssignCooperativeSticky evens out the number of partitions per member, and moves as few as it can. During a
	// rebalance members go on reading all but the partitions that move.
	AssignCooperativeSticky Assignor = "cooperative-sticky"
	// AssignRange gives each member a run of each topic's partitions. Topics of equal size put the same partition
	// number on the same member, which suits joins by key. Under [ProtocolClassic] a rebalance stops all members.
	AssignRange Assignor = "range"
	// AssignRoundRobin deals the partitions of all topics to the members in turn. A rebalance stops all members.
	AssignRoundRobin Assignor = "roundrobin"
	// AssignUniform is the coordinator's counterpart of AssignCooperativeSticky, and is only for [ProtocolConsumer].
	AssignUniform Assignor = "uniform"
)

// assignors checks a list of assignors, and returns the default one for an empty list.
func (s *settings) assignors(field string, chosen []Assignor) (offered []assign.Assignor) {
	known := []assign.Assignor{assign.CooperativeSticky, assign.Range, assign.RoundRobin}
	if len(chosen) == 0 {
		return known
	}
	for i, name := range chosen {
		switch at := slices.IndexFunc(known, func(a assign.Assignor) bool { return a.Name == string(name) }); {
		case at < 0:
			s.fail(field, "%q is not one of %q, %q and %q", name, AssignCooperativeSticky, AssignRange, AssignRoundRobin)
		case slices.Contains(chosen[:i], name):
			s.fail(field, "lists %q twice", name)
		default:
			offered = append(offered, known[at])
		}
	}
	return offered
}
