package share

import "slices"

// Describe asks how far a group has come. Its reply is a []Progress, in order of partition.
type Describe struct{ Group string }

// Progress is how far a group has come in one partition.
type Progress struct {
	ID    PartitionID
	Start int64
	// Done counts the later offsets that are done too.
	Done int64
}

// Lag returns how many offsets before the end of the log are not done (KIP-1226).
func (p Progress) Lag(end int64) int64 { return max(end-p.Start-p.Done, 0) }

// TakeCensus asks how far all of a shard's groups have come. Its reply is a []Standing, in no order.
type TakeCensus struct{}

// Standing is a group, with what [Describe] tells of it.
type Standing struct {
	Group    string
	Progress []Progress
}

// Alter sets start offsets, and forgets all deliveries. Its reply is a []error, with an entry for each of Starts.
type Alter struct {
	Group  string
	Starts []Start
	Mark   Mark
}

// Start is a new start offset. NoOffset leaves the choice to share.auto.offset.reset.
type Start struct {
	ID     PartitionID
	Offset int64
}

// Delete removes a group's state of some topics, or of all. Its reply is a [][16]byte: the topics that had any.
type Delete struct {
	Group  string
	Topics [][16]byte
	All    bool
	Mark   Mark
}

func (s *Shard) census() []Standing {
	all := make([]Standing, 0, len(s.groups))
	for group := range s.groups {
		all = append(all, Standing{group, s.describe(group)})
	}
	return all
}

func (s *Shard) describe(group string) []Progress {
	all := make([]Progress, 0, len(s.groups[group]))
	for id, st := range s.groups[group] {
		if st.Start != NoOffset {
			all = append(all, Progress{ID: id, Start: st.Start, Done: st.done()})
		}
	}
	slices.SortFunc(all, func(a, b Progress) int { return a.ID.Compare(b.ID) })
	return all
}

// alter does not ask that the topics exist, since this node may have yet to hear of them.
func (s *Shard) alter(in *Alter) ([]error, error) {
	if err := s.spend(in.Group, in.Mark); err != nil {
		return nil, err
	}
	errs := make([]error, len(in.Starts))
	s.reserve(in.Group, len(in.Starts))
	for i, start := range in.Starts {
		if errs[i] = s.checkRoom(in.Group, start.ID); errs[i] == nil {
			st := s.stateOrNew(in.Group, start.ID)
			st.State, st.StateEpoch, st.changes = State{Start: start.Offset}, 0, 0
			s.write(in.Group, start.ID, st)
		}
	}
	return errs, nil
}

func (s *Shard) delete(in *Delete) (topics [][16]byte, err error) {
	if err := s.spend(in.Group, in.Mark); err != nil {
		return nil, err
	}
	named := make(map[[16]byte]bool, len(in.Topics))
	for _, topic := range in.Topics {
		named[topic] = true
	}
	for _, id := range s.removeIf(in.Group, func(id PartitionID) bool { return in.All || named[id.Topic] }) {
		topics = append(topics, id.Topic)
	}
	return slices.Compact(topics), nil
}
