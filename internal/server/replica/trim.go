package replica

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/wire"
)

var errTrimBelowMinISR = wire.Errorf(kerr.NotEnoughReplicas,
	"fewer replicas are in sync than min.insync.replicas, so the records could come back after an election")

// Trim asks that a partition start at Offset, or at the high watermark if that is -1.
type Trim struct {
	Partition *Partition
	Offset    int64
}

// Trimmed is the outcome of a [Trim]. Start is -1 if Err is set.
type Trimmed struct {
	Start int64
	Err   error
}

// DeleteBefore moves the start of partitions that this node leads. It waits until that is durable on every
// in-sync replica, or until ctx ends.
func (m *Manager) DeleteBefore(ctx context.Context, trims []Trim) []Trimmed {
	outcomes := make([]Trimmed, len(trims))
	var cuts []storage.Cut
	var asked []int // The index in trims of each cut.
	for i, trim := range trims {
		offset, err := trim.resolve()
		if outcomes[i] = (Trimmed{-1, err}); err == nil {
			cuts, asked = append(cuts, storage.Cut{Log: trim.Partition.log, Offset: offset}), append(asked, i)
		}
	}
	for n, err := range m.opts.Store.DeleteBefore(cuts) {
		outcomes[asked[n]].Err = err
		trims[asked[n]].Partition.announceStart()
	}
	for _, i := range asked {
		if p := trims[i].Partition; outcomes[i].Err == nil {
			outcomes[i] = p.awaitTrim(ctx, p.log.Offsets().Start)
		}
	}
	return outcomes
}

func (t Trim) resolve() (offset int64, err error) {
	p := t.Partition
	highWatermark := p.Offsets().HighWatermark
	switch err := p.checkRead(p.log.Err()); {
	case err != nil:
		return 0, err
	case p.belowMinISR.Load():
		return 0, errTrimBelowMinISR
	case t.Offset < -1 || t.Offset > max(highWatermark, p.leading.epochStart):
		return 0, p.outOfRange()
	case t.Offset == -1 || t.Offset > highWatermark:
		return highWatermark, p.checkHighWatermarkKnown(highWatermark)
	}
	return t.Offset, nil
}

func (p *Partition) announceStart() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.announce()
	p.leading.promptFeeds()
}

func (p *Partition) awaitTrim(ctx context.Context, start int64) Trimmed {
	changed := make(chan struct{}, 1)
	defer p.Watch(changed)()
	for {
		switch done, err := p.trimmedEverywhere(start); {
		case err != nil:
			return Trimmed{-1, err}
		case done:
			return Trimmed{Start: start}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Trimmed{-1, kerr.RequestTimedOut}
		}
	}
}

// trimmedEverywhere reports whether no replica that could be elected has a record before start.
func (p *Partition) trimmedEverywhere(start int64) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.Err(); err != nil {
		return false, err
	}
	if p.belowMinISR.Load() {
		return false, errTrimBelowMinISR
	}
	for _, f := range p.leading.followers {
		// One that has yet to be proposed will not be until it has the new start.
		if (f.inSync || f.joining && p.leading.proposal != nil) && f.start < start {
			return false, nil
		}
	}
	return true, nil
}
