package fetcher

import (
	"context"
	"fmt"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/record"
)

// visitRecords is how many records a stream gives out before it lets the next one have a turn, at the end of a batch.
const visitRecords = 512

// Reader gives out records to one loop. It visits one stream at a time: [Reader.Wait] or [Reader.More] begins a
// visit, and [Reader.Next] steps through it. The stream learns how far a visit got only when it ends.
type Reader struct {
	fetcher       *Fetcher
	expandedBytes int // Of the batches read since Wait, which the loop may all still hold.
	visit
}

type visit struct {
	// Record stands at the record that Next found. Only Next may move it.
	Record record.Reader

	stream    *Stream
	batches   []byte       // The rest of the stream's first chunk, from the open batch on.
	aborted   []int64      // As in that chunk.
	batch     record.Batch // The open one, if any.
	position  int64
	end       int64 // After the open batch.
	delivered int64
	count     int
	over      bool
	err       error
}

// Open begins a loop, of which there may be one at a time. Records that earlier loops left unfinished come again.
func (f *Fetcher) Open() (*Reader, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.loop.open {
		f.forgetDenial()
	}
	if f.err != nil {
		return nil, f.err
	}
	if f.loop.open {
		return nil, ErrLoopRunning
	}
	f.loop.open, f.loop.started = true, true
	for _, s := range f.streams {
		if at := s.resumeAt(); at < s.delivered || s.reported || cluster.Denied(s.fault) {
			s.refetch(at)
		}
		s.held = false
		f.offer(s)
	}
	f.replan()
	return &Reader{fetcher: f}, nil
}

// Close ends the loop.
func (r *Reader) Close() {
	f := r.fetcher
	f.mu.Lock()
	defer f.mu.Unlock()
	if s := r.stream; s != nil && s.finished.Load() < r.delivered {
		// Leave the stream as the visit found it, so that the unfinished records need not be fetched again.
		r.visit = visit{stream: s, batches: r.unread(), position: s.position, delivered: s.delivered, count: r.count}
	}
	r.rest()
	f.loop.open = false
}

// unread returns the chunk that is being visited, as it was at the start.
func (r *Reader) unread() []byte {
	if r.stream.retired {
		return nil
	}
	return r.stream.chunks[0].batches
}

// rest ends the visit, and lets a suspension go ahead.
func (r *Reader) rest() {
	f := r.fetcher
	r.leave()
	r.setExpanded(0)
	if f.loop.busy = false; f.loop.suspensions > 0 {
		f.changed.Broadcast()
	}
}

// Stream returns the stream that is being visited.
func (r *Reader) Stream() *Stream { return r.stream }

// Wait says that the loop is done with the records that it has had, and blocks until a visit may have more.
// After a [DataLossError] it may be called again.
func (r *Reader) Wait(ctx context.Context) error {
	f := r.fetcher
	if r.stream != nil && !r.over && !f.interrupted.Load() && ctx.Err() == nil {
		r.setExpanded(r.openExpandedBytes())
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() != nil && f.err == nil {
		return f.cluster.Unanswered(ctx, f.lastErr) // The visit is left to Close, since its last record may be unfinished.
	}
	r.rest()
	var failure error
	settled := notify.Await(ctx, &f.changed, func() bool {
		ready := f.loop.suspensions == 0 && f.first() != nil
		if failure = f.err; failure == nil && !ready {
			failure = f.unreachable()
		}
		return failure != nil || ready && ctx.Err() == nil
	})
	if failure != nil {
		return failure
	}
	if !settled {
		return f.cluster.Unanswered(ctx, f.lastErr)
	}
	f.interrupted.Store(false)
	f.loop.busy = true
	s := f.take()
	if len(s.chunks) == 0 {
		return f.report(s)
	}
	r.enter(s)
	return nil
}

// More begins another visit while the loop still holds the records of this one. It returns false if that would mean
// waiting, or holding too much.
func (r *Reader) More() bool {
	f := r.fetcher
	f.mu.Lock()
	defer f.mu.Unlock()
	r.leave()
	if s := f.first(); s == nil || len(s.chunks) == 0 || f.interrupted.Load() || r.full() {
		return false
	}
	r.enter(f.take())
	return true
}

// Linger is Wait for a loop that has work in hand on the records that it has had, and so holds off a suspension.
// It returns false when the loop should wind that work up and call Wait: ctx has ended, a suspension is waiting,
// or there is an error to report.
func (r *Reader) Linger(ctx context.Context) bool {
	f := r.fetcher
	f.mu.Lock()
	defer f.mu.Unlock()
	r.leave()
	r.setExpanded(0)
	due := func() bool { return f.err != nil || f.loop.suspensions > 0 || ctx.Err() != nil }
	notify.Await(ctx, &f.changed, func() bool { return due() || f.first() != nil })
	if due() || len(f.first().chunks) == 0 {
		return false
	}
	f.interrupted.Store(false)
	r.enter(f.take())
	return true
}

// Next moves r.Record to the visit's next record. It never blocks.
func (r *Reader) Next() bool {
	for !r.over && !r.fetcher.interrupted.Load() {
		if !r.Record.Next() {
			r.over = !r.nextBatch()
			continue
		}
		switch offset := r.Record.Offset; {
		case offset >= r.end:
			r.over, r.err = true, fmt.Errorf("it has a record at offset %d, but ends before %d", offset, r.end)
		case offset >= r.position: // A batch may begin before the offset that was asked for.
			r.position, r.delivered = offset+1, offset+1
			r.count++
			return true
		}
	}
	return false
}

// nextBatch moves past the open batch, and opens the next that may have records to give out.
func (r *Reader) nextBatch() bool {
	if r.batch != nil {
		if r.err = r.Record.Err(); r.err != nil {
			return false
		}
		r.pass(r.batch)
		r.batch, r.Record = nil, record.Reader{} // Frees one expansion before the next.
	}
	for len(r.batches) > 0 && r.count < visitRecords && !r.full() {
		b := record.Batch(r.batches)
		b = b[:b.Size()]
		if b.LastOffset() >= r.position {
			if r.err = b.CheckCRC(); r.err != nil {
				return false
			}
			if !r.hides(b) {
				return r.open(b)
			}
		}
		r.pass(b)
	}
	return false
}

func (r *Reader) open(b record.Batch) bool {
	if r.Record, r.err = r.fetcher.coder.Open(b); r.err != nil {
		return false
	}
	r.batch, r.end = b, b.LastOffset()+1
	r.setExpanded(r.expandedBytes + r.openExpandedBytes())
	return true
}

// pass moves past every offset that a batch covers, since compaction may have removed its last records.
func (r *Reader) pass(b record.Batch) {
	r.batches = r.batches[len(b):]
	r.position = max(r.position, b.LastOffset()+1)
}

func (r *Reader) openExpandedBytes() int {
	if r.batch == nil || r.batch.Codec() == record.None {
		return 0
	}
	return r.Record.Size()
}

func (r *Reader) setExpanded(bytes int) {
	if bytes != r.expandedBytes {
		r.expandedBytes = bytes
		r.fetcher.expandedBytes.Store(int64(bytes))
	}
}

func (r *Reader) full() bool { return r.expandedBytes >= r.fetcher.config.BufferBytes/expandedShare }

func (r *Reader) enter(s *Stream) {
	r.fetcher.loop.stream = s
	c := &s.chunks[0]
	r.visit = visit{stream: s, batches: c.batches, aborted: c.aborted, position: max(s.position, s.finished.Load()), delivered: s.delivered}
}

// leave ends the visit, if there is one, and sends its stream to the back of the line.
func (r *Reader) leave() {
	f, s, v := r.fetcher, r.stream, r.visit
	if s == nil {
		return
	}
	r.visit, f.loop.stream = visit{}, nil
	f.totals.Records += int64(v.count)
	if s.retired {
		return
	}
	s.position, s.delivered = v.position, v.delivered
	switch {
	case v.err != nil:
		s.refetch(s.position)
		s.fault = corrupt(s.TopicPartition, s.position, v.err)
	case len(v.batches) == 0:
		s.dropChunk()
	default:
		s.chunks[0].batches = v.batches
	}
	if f.offer(s); len(f.ready) == 0 || !s.active() {
		f.replan() // Only stopped streams may be holding the memory that a Fetch waits for.
	}
}
