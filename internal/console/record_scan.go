package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/recordtext"
)

const (
	recordsPerPage = 50
	// A scan stops when it has taken this long or read this much.
	scanTime  = 2 * time.Second
	scanBytes = 512 << 20
	// roundBytes bounds what a scan holds of the log at once, but for one larger batch in each request.
	roundBytes = 4 << 20
	// A lane's fetches grow between these sizes for as long as it goes on.
	minLaneBytes, maxLaneBytes = 16 << 10, 1 << 20
	maxStalls                  = 3
)

// A scan finds one page of records, going forward or backward in several partitions and merging them by time.
// Whenever it stops, the page has exactly the wanted records that lie between each lane's origin and where it is.
type scan struct {
	recordSource
	filter      *recordtext.Filter
	uncommitted bool
	backward    bool
	lanes       []*lane
	turns       chan struct{} // A search takes one for each round.

	hits []hit // In the order of the scan.

	deadline time.Time
	maxBytes int64
	// fetched counts the log's bytes as they are stored, and examined those of records as they are searched.
	fetched, examined int64
	moved             bool // Whether any lane has got anywhere.
}

// A hit is a record on the page.
type hit struct {
	lane   *lane
	offset int64
	// rank is the record's time, negated in a backward scan. A record that is out of order takes the rank of the
	// one before it, so that each partition keeps the order of its offsets.
	rank int64
	row  *recordRow
}

// signed turns a time into a number that grows along the scan.
func (s *scan) signed(n int64) int64 {
	if s.backward {
		return -n
	}
	return n
}

func (s *scan) compare(a, b hit) int {
	place := cmp.Or(cmp.Compare(a.lane.partition, b.lane.partition), cmp.Compare(a.offset, b.offset))
	if s.backward {
		place = -place
	}
	return cmp.Or(cmp.Compare(a.rank, b.rank), place)
}

// pending returns the lanes that may still have a record for the page, the likeliest first.
func (s *scan) pending() (lanes []*lane) {
	for _, l := range s.lanes {
		best := hit{lane: l, offset: l.at, rank: l.horizon}
		if l.open() && (len(s.hits) < recordsPerPage || s.compare(best, s.hits[recordsPerPage-1]) < 0) {
			lanes = append(lanes, l)
		}
	}
	slices.SortStableFunc(lanes, func(a, b *lane) int { return cmp.Compare(a.horizon, b.horizon) })
	return lanes
}

// spent reports whether the scan must stop. It first gets somewhere, so that going on always leads to the end.
func (s *scan) spent() bool {
	return s.moved && (max(s.fetched, s.examined) >= s.maxBytes || time.Now().After(s.deadline))
}

// run fills the page. It fails only if no partition can be read; otherwise the lanes have the errors.
func (s *scan) run(ctx context.Context, maxBytes int64) error {
	s.deadline, s.maxBytes = time.Now().Add(scanTime), maxBytes
	for lanes := s.pending(); len(lanes) > 0 && !s.spent(); lanes = s.pending() {
		if err := s.round(ctx, lanes); err != nil && !s.spent() || errors.Is(err, errSlowSearch) {
			return err
		}
	}
	for _, l := range s.lanes {
		if errors.Is(l.err, client.ErrTopicAuthorization) || errors.Is(l.err, client.ErrAuthentication) {
			return fmt.Errorf("read topic %q: %w", s.topic.Name, l.err)
		}
	}
	if len(s.hits) == 0 && !slices.ContainsFunc(s.lanes, func(l *lane) bool { return l.err == nil }) {
		return fmt.Errorf("read partition %d of topic %q: %w", s.lanes[0].partition, s.topic.Name, s.lanes[0].err)
	}
	return nil
}

var errSlowSearch = problemf(http.StatusUnprocessableEntity,
	"The search ran out of time within one batch of records. Use a simpler pattern, or plain text, or search with klamm find.")

// round fetches once for the lanes, and moves them on.
func (s *scan) round(ctx context.Context, lanes []*lane) error {
	asks := s.fetchRound(ctx, lanes)
	if s.filter != nil {
		if err := take(ctx, s.turns); err != nil {
			return err
		}
		defer func() { <-s.turns }()
	}
	for i, l := range lanes {
		if l.open() && !s.spent() {
			if l.err = s.advance(ctx, l, asks[i]); errors.Is(l.err, errSlowSearch) {
				return l.err
			}
		}
	}
	return nil
}

// advance moves a lane through what was fetched for it.
func (s *scan) advance(ctx context.Context, l *lane, ask *recordAsk) error {
	switch {
	case ask.err != nil:
		return ask.err
	case l.stalls >= maxStalls:
		return fmt.Errorf("broker %d sends no records from offset %d", l.leader, ask.offset)
	case len(ask.batches) == 0:
		return nil
	case s.backward:
		return s.retreat(ctx, l, ask)
	}
	for _, b := range ask.batches {
		if b.LastOffset() < l.at {
			return fmt.Errorf("broker %d sent offset %d in place of %d", l.leader, b.LastOffset(), l.at)
		}
		if err := s.cross(ctx, l, b, min(b.LastOffset()+1, l.limit)); err != nil || !l.open() || s.spent() {
			return err
		}
	}
	return nil
}

// retreat moves a lane backward. A log is read only forward, so the fetch began at a guess. If it fell short of the
// lane it is of no use, and the next begins nearer. Either way it tells how many offsets a fetch can span.
func (s *scan) retreat(ctx context.Context, l *lane, ask *recordAsk) error {
	const fill = 0.6 // The part of a fetch to aim for, since records vary in size.
	if reached := ask.batches[len(ask.batches)-1].LastOffset() + 1; reached <= ask.offset {
		return fmt.Errorf("broker %d sent offset %d in place of %d", l.leader, reached-1, ask.offset)
	} else if reached < l.at {
		l.span = max(1, min(l.at-reached, int64(fill*float64(reached-ask.offset))))
		return nil
	}
	began, used := l.at, 1
	for _, b := range slices.Backward(ask.batches) {
		if b.BaseOffset() < l.at {
			used += b.Size()
			if err := s.cross(ctx, l, b, max(b.BaseOffset(), l.limit)); err != nil || !l.open() || s.spent() {
				return err
			}
		}
	}
	l.at, s.moved = min(l.at, ask.offset), true // Compaction may have left nothing before the first batch.
	growth := min(8, fill*float64(l.fetchBytes)/float64(used))
	l.span = max(1, int64(min(growth*float64(began-l.at), float64(l.unread()))))
	return nil
}

// cross moves a lane over a batch to a position, and puts what it finds there on the page.
func (s *scan) cross(ctx context.Context, l *lane, b storedBatch, to int64) error {
	if b.IsControl() || b.Count() == 0 || b.aborted && !s.uncommitted {
		if b.aborted && l.aborted == nowhere {
			l.aborted = min(l.at, to)
		}
		l.at, s.moved = to, true
		return nil
	}
	found, farthest, err := s.search(ctx, l, b, min(l.at, to), max(l.at, to))
	if err != nil {
		return err
	}
	l.at, s.moved = to, true
	for _, h := range found {
		l.horizon = max(l.horizon, h.rank)
		h.rank = l.horizon
		if s.offer(h); l.full {
			break
		}
	}
	l.horizon = max(l.horizon, farthest)
	return s.drawRows(b)
}
