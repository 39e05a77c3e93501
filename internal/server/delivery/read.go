package delivery

import (
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
	"github.com/klamm-io/klamm/internal/server/storage"
)

// take reads the batches that hold an offer and acquires their records. It reports whether to look again at once.
// It reads without the group's mutex: the seat is first in the queue, so nobody else acquires meanwhile.
func (f *fetch) take(s *seat, source *replica.Partition, next offer) (advanced bool, err error) {
	r := reading{fetch: f, first: next.first, replyBytes: f.bytes, wanted: min(f.Demand.MaxRecords, next.end-next.first)}
	f.batches = f.batches[:0]
	fetched, err := source.FetchWhile(next.first, isolationOf(&f.settings), r.want)
	if fetched.Records == nil {
		return len(f.batches) > 0, err
	}
	if f.bytes+fetched.Records.Len() != r.replyBytes { // The log was rewritten, and its headers shown again.
		fetched.Records.Release()
		return true, nil
	}
	aborted := storage.NewAbortSet(fetched.Aborted)
	for i := range r.transactional {
		t := &r.transactional[i]
		f.batches[t.index].Void = aborted.Has(t.header[:])
	}
	acquired, advanced := f.acquire(s, next.first)
	if !acquired {
		fetched.Records.Release()
		return advanced, nil
	}
	s.outcome.Records, s.readTo = append(s.outcome.Records, fetched.Records), f.batches[len(f.batches)-1].End
	f.bytes = r.replyBytes
	return true, nil
}

// acquire reports whether it locked any record of the batches, and whether it locked or skipped any.
func (f *fetch) acquire(s *seat, from int64) (acquired, advanced bool) {
	g, p := f.member.group, s.partition
	g.mu.Lock()
	defer g.mu.Unlock()
	if p.records == nil {
		return false, false
	}
	wanted, changes := f.Demand.MaxRecords, p.records.Changes()
	s.outcome.Acquired = p.records.Acquire(s.outcome.Acquired, f.member.owner, &f.Demand, from, f.batches)
	p.note()
	if acquired = f.Demand.MaxRecords < wanted; acquired {
		s.confirmed = p.ask()
	}
	advanced = acquired || p.records.Changes() > changes
	f.urgent = f.urgent || !advanced // The next record must go in a reply of its own.
	return acquired, advanced
}

// reading chooses batches by their headers.
type reading struct {
	*fetch
	first      int64
	replyBytes int   // With the batches chosen so far.
	wanted     int64 // The records still to find.
	// transactional holds the batches that may turn out to be aborted.
	transactional []transactionalBatch
}

type transactionalBatch struct {
	index  int // In batches.
	header [record.HeaderSize]byte
}

func (r *reading) want(header record.Batch) bool {
	const maxBatches = 20_000
	b := share.Batch{First: header.BaseOffset(), End: header.LastOffset() + 1, Void: header.IsControl() || header.Count() == 0}
	if n := len(r.batches); n > 0 && (r.wanted <= 0 || n == maxBatches) {
		return false
	}
	// The first batch of a reply goes whatever its size, or it would block the group for ever (KIP-74).
	if r.replyBytes > 0 && r.replyBytes+header.Size() > r.MaxBytes {
		r.urgent = r.urgent || r.bytes > 0
		return false
	}
	if r.replyBytes += header.Size(); !b.Void {
		r.wanted -= b.End - max(b.First, r.first)
	}
	if !b.Void && header.IsTransactional() && r.settings.ShareReadCommitted {
		r.transactional = append(r.transactional, transactionalBatch{len(r.batches), [record.HeaderSize]byte(header)})
	}
	r.batches = append(r.batches, b)
	return true
}
