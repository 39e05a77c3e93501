package txn

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Describe asks about one transactional id. The reply is a [Description].
type Describe struct{ ID string }

// Description is a transactional id and its latest transaction.
type Description struct {
	ID        string
	State     State
	Producer  Producer
	Timeout   time.Duration
	StartedMs int64 // -1 if its producer has begun none.
	// Partitions are sorted. There are none once the markers are written.
	Partitions []Partition
}

func (t *transaction) description() Description {
	return Description{
		ID: t.id, State: t.state, Producer: t.producer, Timeout: t.timeout, StartedMs: t.startedMs, Partitions: t.partitions,
	}
}

func (s *Shard) describe(in *Describe) (Description, error) {
	if in.ID == "" {
		return Description{}, kerr.InvalidRequest
	}
	t := s.transactions[in.ID]
	if t == nil {
		return Description{}, kerr.TransactionalIDNotFound
	}
	return t.description(), nil
}

// List asks for the transactional ids that pass every filter. A nil filter passes all. The reply is a [][Description].
type List struct {
	States      map[State]bool
	ProducerIDs map[int64]bool
	// LongerThanMs, unless negative, passes the transactions that began more than that long ago.
	LongerThanMs int64
}

func (s *Shard) list(in *List) (listed []Description) {
	nowMs := s.turn.Now.UnixMilli()
	for _, t := range s.transactions {
		switch {
		case in.States != nil && !in.States[t.state]:
		case in.ProducerIDs != nil && !in.ProducerIDs[t.producer.ID]:
		case in.LongerThanMs >= 0 && nowMs-t.startedMs <= in.LongerThanMs:
		default:
			listed = append(listed, t.description())
		}
	}
	slices.SortFunc(listed, func(a, b Description) int { return strings.Compare(a.ID, b.ID) })
	return listed
}
