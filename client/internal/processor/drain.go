package processor

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// cancelGrace is how long work has to notice that its context has ended.
const cancelGrace = time.Second

// Drain ends the work on partitions, and reports whether all of it has stopped.
//
// For half of the timeout it still runs the records that lie below one that has started, so that
// the finished ones have no gap among them, and none need come again. For the other half it waits
// for those that are running. Then it cancels them. Work on lost partitions is cancelled at once.
func (p *Processor) Drain(ctx context.Context, partitions []cluster.TopicPartition, lost bool) (stopped bool) {
	var tracks []*track
	p.mu.Lock()
	for _, tp := range partitions {
		for _, t := range p.tracks[tp] {
			tracks, p.leaving[t] = append(tracks, t), tp
		}
	}
	p.mu.Unlock()

	if !lost {
		p.cutAll(tracks, func(t *track) int64 { return t.started })
		await(ctx, tracks, p.cfg.DrainTimeout/2)
	}
	p.cutAll(tracks, func(*track) int64 { return -1 })
	if !lost {
		await(ctx, tracks, p.cfg.DrainTimeout/2)
	}
	for _, t := range tracks {
		t.cancel()
	}
	return await(ctx, tracks, cancelGrace)
}

// Close drains all partitions, and waits for all work to return, however long that takes. It
// returns the error that stopped the Processor, if there was one. No Add may come after it begins.
func (p *Processor) Close() error {
	p.mu.Lock()
	partitions := slices.Collect(maps.Keys(p.tracks))
	p.mu.Unlock()
	p.Drain(p.ctx, partitions, false)
	p.workers.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

func (p *Processor) cutAll(tracks []*track, cutoff func(*track) int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range tracks {
		p.cut(t, cutoff(t))
	}
	p.advance()
}

// cut closes a track, and drops the jobs above an offset that are not running.
func (p *Processor) cut(t *track, cutoff int64) {
	if !t.closed() && t.jobs.Len() == 0 {
		close(t.drained)
	}
	t.cutoff = min(t.cutoff, cutoff)
	for e := t.jobs.Back(); e != nil && e.Value.(*job).Offset > t.cutoff; {
		j := e.Value.(*job)
		if e = e.Prev(); j.state != running {
			p.drop(j)
		}
	}
}

// await reports whether the tracks were drained in time.
func await(ctx context.Context, tracks []*track, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, t := range tracks {
		select {
		case <-t.drained:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
