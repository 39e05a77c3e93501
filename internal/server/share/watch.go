package share

import "github.com/twmb/franz-go/pkg/kerr"

// maxWatches bounds the watches that no change has followed. To forget one costs its caller only another try.
const maxWatches = 1024

// Watch asks for the [Mark] that an [Alter] or a [Delete] must show. Whoever takes a mark, and then finds the group
// empty, cannot undo the work of a member that joins later, however late the change arrives.
type Watch struct {
	Group string
	Fresh Mark // A random one, for a group that has none.
}

// Mark stands for a time in which a group's state is not loaded, saved, altered or deleted. It is not stored, so it
// also ends with the shard. A change with a mark that has ended is FENCED_STATE_EPOCH.
type Mark [16]byte

func (s *Shard) watch(in *Watch) Mark {
	if mark, watched := s.marks[in.Group]; watched {
		return mark
	}
	if len(s.marks) >= maxWatches {
		clear(s.marks)
	}
	s.marks[in.Group] = in.Fresh
	return in.Fresh
}

// spend ends a group's mark, if that is the one shown.
func (s *Shard) spend(group string, shown Mark) error {
	if mark, watched := s.marks[group]; !watched || mark != shown {
		return kerr.FencedStateEpoch
	}
	delete(s.marks, group)
	return nil
}
