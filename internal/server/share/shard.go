package share

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxStates bounds the share partitions of one shard.
const maxStates = 200_000

var errTooManyStates = wire.Errorf(kerr.PolicyViolation,
	"the group's coordinator partition holds %d share partitions, which is the limit; delete unused share groups", maxStates)

// Shard is the [machine.Machine] for one partition of the share state topic. Its inputs are pointers to
// [Sync], [Describe], [Alter] and [Delete].
type Shard struct {
	groups map[string]map[PartitionID]stored
	states int

	turn       *machine.Turn // That of the input being handled.
	key, value []byte        // Scratch space for records.
}

// stored is a share partition as the coordinator has it.
type stored struct {
	State
	Fence
	changes uint64
}

// NewShard returns a shard with no state.
func NewShard() *Shard { return &Shard{groups: make(map[string]map[PartitionID]stored)} }

// Step implements [machine.Machine].
func (s *Shard) Step(turn *machine.Turn, call machine.Call, input any) {
	s.turn = turn
	switch in := input.(type) {
	case machine.Loaded, machine.TopicsDeleted:
		s.dropDeletedTopics()
	case machine.Tick:
	case *Sync:
		turn.Reply(call, s.sync(in), nil)
	case *Describe:
		turn.Reply(call, s.describe(in), nil)
	case *Alter:
		turn.Reply(call, s.alter(in), nil)
	case *Delete:
		turn.Reply(call, s.delete(in), nil)
	default:
		panic(fmt.Sprintf("share: input of unknown type %T", input))
	}
}

// Deadline implements [machine.Machine].
func (s *Shard) Deadline() time.Time { return time.Time{} }

func (s *Shard) dropDeletedTopics() {
	for _, group := range slices.Sorted(maps.Keys(s.groups)) {
		s.removeIf(group, func(id PartitionID) bool { return s.turn.Topics.TopicByID(id.Topic) == nil })
	}
}

// removeIf removes some of a group's states, in one batch if they fit, and returns which.
func (s *Shard) removeIf(group string, doomed func(PartitionID) bool) (ids []PartitionID) {
	for id := range s.groups[group] {
		if doomed(id) {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, PartitionID.Compare)
	s.reserve(group, len(ids))
	for _, id := range ids {
		s.remove(group, id)
	}
	return ids
}

// checkRoom refuses to add a state to a full shard.
func (s *Shard) checkRoom(group string, id PartitionID) error {
	if _, exists := s.groups[group][id]; !exists && s.states >= maxStates {
		return errTooManyStates
	}
	return nil
}

func (s *Shard) applyState(group string, id PartitionID, st stored) {
	states := s.groups[group]
	if states == nil {
		states = make(map[PartitionID]stored)
		s.groups[group] = states
	}
	before := len(states)
	states[id] = st
	s.states += len(states) - before
}

func (s *Shard) applyTombstone(group string, id PartitionID) {
	states := s.groups[group]
	before := len(states)
	delete(states, id)
	s.states += len(states) - before
	if len(states) == 0 {
		delete(s.groups, group)
	}
}
