package console

import (
	"context"
	"fmt"
	"slices"

	"github.com/klamm-io/klamm/client"
)

// search returns the wanted records of a batch from offset low to before high, in the order of the scan, and the
// farthest rank of any record there. It stops at one more than a page holds, which is enough to fill the lane.
func (s *scan) search(ctx context.Context, l *lane, b storedBatch, low, high int64) (found []hit, farthest int64, err error) {
	farthest = l.horizon
	var m client.RawMessage
	for r, err := range s.coder.Records(b.Batch) {
		if err != nil {
			return nil, 0, fmt.Errorf("at offset %d: %w", b.BaseOffset(), err)
		}
		s.examined += int64(len(r.Key) + len(r.Value) + len(r.Headers))
		if r.Offset < low || r.Offset >= high {
			continue
		}
		farthest = max(farthest, s.signed(r.Timestamp))
		if s.filter != nil {
			setMessage(&m, r)
			if wanted := s.filter.Match(&m); ctx.Err() != nil {
				return nil, 0, errSlowSearch
			} else if !wanted {
				continue
			}
		}
		if len(found) > recordsPerPage {
			if !s.backward {
				break
			}
			found = found[1:]
		}
		found = append(found, hit{lane: l, offset: r.Offset, rank: s.signed(r.Timestamp)})
	}
	if s.backward {
		slices.Reverse(found)
	}
	return found, farthest, nil
}

// offer puts a hit on the page. If that pushes one off, its lane goes back to just before it.
func (s *scan) offer(h hit) {
	i, _ := slices.BinarySearchFunc(s.hits, h, s.compare)
	if s.hits = slices.Insert(s.hits, i, h); len(s.hits) <= recordsPerPage {
		return
	}
	last := s.hits[recordsPerPage]
	s.hits = s.hits[:recordsPerPage]
	last.lane.full, last.lane.at = true, last.offset
	if s.backward {
		last.lane.at++
	}
}

// drawRows gives a row to the hits that have none, which are all in b. Most that are found never get this far.
func (s *scan) drawRows(b storedBatch) error {
	bare := map[int64]*hit{}
	for i, h := range s.hits {
		if h.row == nil {
			bare[h.offset] = &s.hits[i]
		}
	}
	if len(bare) == 0 {
		return nil
	}
	for r, err := range s.coder.Records(b.Batch) {
		if err != nil {
			return err
		}
		if h := bare[r.Offset]; h != nil {
			h.row = newRecordRow(s.partition(h.lane.partition), r)
			h.row.Aborted, h.row.Held = b.aborted, r.Offset >= h.lane.stable()
		}
	}
	return nil
}
