package share

import (
	"fmt"
	"maps"
	"math"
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
// [Sync], [Describe], [TakeCensus], [Watch], [Alter] and [Delete].
type Shard struct {
	groups map[string]map[PartitionID]stored
	topics map[groupTopic]topicStates
	marks  map[string]Mark // By group.
	states int
	bytes  int
	peak   machine.Peak

	turn       *machine.Turn // That of the input being handled.
	key, value []byte        // Scratch space for records.
}

// stored is a share partition as the coordinator has it.
type stored struct {
	State // Its Start is NoOffset if that is left to the next load.
	Fence
	changes uint64
	// firstSize is how many partitions the topic had when the group began on it.
	firstSize int32
}

type groupTopic struct {
	group string
	topic [16]byte
}

// topicStates sums up a group's states of one topic, which all have the same firstSize.
type topicStates struct{ count, firstSize int32 }

// NewShard returns a shard with no state.
func NewShard() *Shard {
	return &Shard{
		groups: make(map[string]map[PartitionID]stored), topics: make(map[groupTopic]topicStates), marks: make(map[string]Mark),
	}
}

// Step implements [machine.Machine].
func (s *Shard) Step(turn *machine.Turn, call machine.Call, input any) {
	s.turn = turn
	switch in := input.(type) {
	case machine.Loaded:
		s.dropTopics(func(id [16]byte) bool { return turn.Topics.TopicByID(id) == nil })
	case machine.TopicsDeleted: // Only those: an Alter may have named a topic that this node has yet to hear of.
		s.dropTopics(func(id [16]byte) bool { return turn.Topics.TopicByID(id) == nil && slices.Contains(in.IDs, id) })
	case machine.Tick:
	case *Sync:
		turn.Reply(call, s.sync(in), nil)
	case *Describe:
		turn.Reply(call, s.describe(in.Group), nil)
	case *TakeCensus:
		turn.Reply(call, s.census(), nil)
	case *Watch:
		turn.Reply(call, s.watch(in), nil)
	case *Alter:
		errs, err := s.alter(in)
		turn.Reply(call, errs, err)
	case *Delete:
		topics, err := s.delete(in)
		turn.Reply(call, topics, err)
	default:
		panic(fmt.Sprintf("share: input of unknown type %T", input))
	}
	if s.peak.Halved(s.bytes) {
		s.shrink()
	}
}

// Bytes implements [machine.Machine].
func (s *Shard) Bytes() int { return s.bytes }

// stateBytes estimates the memory of a state, as if it were its group's only one. It pays for some runs,
// so that most saves go on when the budget is exhausted.
func stateBytes(group string, st State) int {
	const overhead, runBytes, prepaidRuns = 512, 24, 32
	return overhead + len(group) + runBytes*max(len(st.Runs), prepaidRuns)
}

func (s *Shard) shrink() {
	for group, states := range s.groups {
		machine.Shrink(&states)
		s.groups[group] = states
	}
	machine.Shrink(&s.groups)
	machine.Shrink(&s.topics)
}

// Deadline implements [machine.Machine].
func (s *Shard) Deadline() time.Time { return time.Time{} }

func (s *Shard) dropTopics(deleted func(id [16]byte) bool) {
	for _, group := range slices.Sorted(maps.Keys(s.groups)) {
		s.removeIf(group, func(id PartitionID) bool { return deleted(id.Topic) })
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

// stateOrNew returns a partition's state, or what it would be at first. One that was added after the group began
// on its topic starts at 0, or the group would skip what was written there before any member heard of it.
func (s *Shard) stateOrNew(group string, id PartitionID) stored {
	st, exists := s.groups[group][id]
	if exists {
		return st
	}
	st.Start, st.firstSize = NoOffset, math.MaxInt32
	if siblings, begun := s.topics[groupTopic{group, id.Topic}]; begun {
		st.firstSize = siblings.firstSize
	} else if topic := s.turn.Topics.TopicByID(id.Topic); topic != nil {
		st.firstSize = int32(len(topic.Partitions))
	}
	if id.Partition >= st.firstSize {
		st.Start = 0
	}
	return st
}

// checkRoom refuses to add a state to a full shard.
func (s *Shard) checkRoom(group string, id PartitionID) error {
	switch _, exists := s.groups[group][id]; {
	case exists:
		return nil
	case s.states >= maxStates:
		return errTooManyStates
	}
	return s.turn.Memory.Claim(machine.Lasting, stateBytes(group, State{}), kerr.PolicyViolation)
}

func (s *Shard) applyState(group string, id PartitionID, st stored) {
	states := s.groups[group]
	if states == nil {
		states = make(map[PartitionID]stored)
		s.groups[group] = states
	}
	if old, exists := states[id]; exists {
		s.bytes -= stateBytes(group, old.State)
	} else {
		key := groupTopic{group, id.Topic}
		s.topics[key] = topicStates{count: s.topics[key].count + 1, firstSize: st.firstSize}
		s.states++
	}
	states[id] = st
	s.bytes += stateBytes(group, st.State)
}

func (s *Shard) applyTombstone(group string, id PartitionID) {
	states := s.groups[group]
	old, exists := states[id]
	if !exists {
		return
	}
	s.bytes -= stateBytes(group, old.State)
	if delete(states, id); len(states) == 0 {
		delete(s.groups, group)
	}
	key := groupTopic{group, id.Topic}
	if siblings := s.topics[key]; siblings.count > 1 {
		siblings.count--
		s.topics[key] = siblings
	} else {
		delete(s.topics, key)
	}
	s.states--
}
