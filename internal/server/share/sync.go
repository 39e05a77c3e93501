package share

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// NoOffset stands for a start offset that is not known.
const NoOffset = -1

// ErrNewTopic refuses the load of a topic that is new to the group, unless [Sync.Begin] is set.
var ErrNewTopic = errors.New("the group has no state of the topic")

// Fence says who may write a state.
type Fence struct {
	LeaderEpoch int32
	// StateEpoch rises with each load that is sent within a leader epoch. It is 0 in a state that was altered since.
	StateEpoch int64
}

// Sync is all that one leader has to ask about one group for now. Its reply is a [Synced].
type Sync struct {
	Group string
	Loads []Load
	Saves []Save
	// Begin lets the loads be of topics of which the group has no state.
	Begin bool
}

// Load reads a state, and fences whoever did so before.
type Load struct {
	ID    PartitionID
	Fence Fence
	// Start is where share.auto.offset.reset has the partition start. If that is needed, NoOffset is OFFSET_NOT_AVAILABLE.
	Start int64
}

// Save confirms that a state is still the sender's, and replaces it if Changes is above that of the last save.
// A call that was given up may arrive after a later one.
type Save struct {
	ID      PartitionID
	Fence   Fence
	Changes uint64 // 0 if there is no State.
	State   State
}

// Synced has the outcome of each part of a [Sync], in its order.
type Synced struct {
	Loads []Loaded
	// Saves holds nil, FENCED_LEADER_EPOCH, FENCED_STATE_EPOCH, or POLICY_VIOLATION if there is no memory for more runs.
	Saves []error
}

// Loaded is the outcome of a [Load].
type Loaded struct {
	State State
	Err   error
}

func (s *Shard) sync(in *Sync) Synced {
	out := Synced{Loads: make([]Loaded, len(in.Loads)), Saves: make([]error, len(in.Saves))}
	for i, load := range in.Loads {
		out.Loads[i].State, out.Loads[i].Err = s.load(in.Group, load, in.Begin)
	}
	for i, save := range in.Saves {
		out.Saves[i] = s.save(in.Group, save)
	}
	return out
}

func (s *Shard) load(group string, in Load, mayBegin bool) (State, error) {
	topic := s.turn.Topics.TopicByID(in.ID.Topic)
	if topic == nil || in.ID.Partition < 0 || int(in.ID.Partition) >= len(topic.Partitions) {
		return State{}, kerr.UnknownTopicOrPartition
	}
	st := s.stateOrNew(group, in.ID)
	_, begun := s.topics[groupTopic{group, in.ID.Topic}]
	switch {
	case in.Fence.LeaderEpoch < max(st.LeaderEpoch, topic.Partitions[in.ID.Partition].LeaderEpoch):
		return State{}, kerr.FencedLeaderEpoch
	case in.Fence.LeaderEpoch == st.LeaderEpoch && in.Fence.StateEpoch <= st.StateEpoch:
		return State{}, kerr.FencedStateEpoch
	case !begun && !mayBegin:
		return State{}, ErrNewTopic
	case st.Start == NoOffset && in.Start == NoOffset:
		return State{}, kerr.OffsetNotAvailable
	case st.Start == NoOffset:
		st.Start = in.Start
	}
	if err := s.checkRoom(group, in.ID); err != nil {
		return State{}, err
	}
	st.Fence, st.changes = in.Fence, 0
	s.write(group, in.ID, st)
	delete(s.marks, group)
	return st.State, nil
}

func (s *Shard) save(group string, in Save) error {
	st, exists := s.groups[group][in.ID]
	switch {
	case in.Fence.LeaderEpoch < st.LeaderEpoch:
		return kerr.FencedLeaderEpoch
	case !exists || in.Fence != st.Fence:
		return kerr.FencedStateEpoch
	case in.Changes > st.changes:
		growth := stateBytes(group, in.State) - stateBytes(group, st.State)
		if err := s.turn.Memory.Claim(machine.Passing, growth, kerr.PolicyViolation); err != nil {
			return err
		}
		st.State, st.changes = in.State, in.Changes
		s.write(group, in.ID, st)
	}
	delete(s.marks, group) // Even a mere confirmation lets records go to a member.
	return nil
}
