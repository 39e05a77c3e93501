package replica

import (
	"context"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
)

// gatherHolds lets the holds of one transaction in its several partitions be returned together.
const gatherHolds = time.Second

// Hold is a transaction at which readers of committed records have been waiting.
type Hold struct {
	Topic      string
	Partition  int32
	Offset     int64 // The last stable offset.
	ProducerID int64

	partition *Partition
}

// Lasts reports whether the readers are still waiting there, as far as this node can tell.
func (h Hold) Lasts() bool {
	return h.partition.Err() == nil && h.partition.Offsets().LastStable == h.Offset
}

// noteHeld is for a reader that has reached a last stable offset below the high watermark.
func (p *Partition) noteHeld(lastStable int64) {
	if p.Leads() && lastStable >= p.heldBelow.Load() {
		p.manager.held.push(p, &p.held)
	}
}

// AwaitHolds returns the next holds that last for a given time, each once in a leader epoch. It is for one goroutine.
// It sets no timer until a reader has been held back, and takes about twice that time at most to notice.
func (m *Manager) AwaitHolds(ctx context.Context, patience time.Duration) (long []Hold, _ error) {
	for len(long) == 0 {
		select {
		case <-m.held.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if !notify.Sleep(ctx, gatherHolds) {
			return nil, ctx.Err()
		}
		holds := m.takeHolds()
		if len(holds) == 0 {
			continue
		}
		if !notify.Sleep(ctx, patience) {
			return nil, ctx.Err()
		}
		for _, h := range holds {
			if h.Lasts() {
				h.partition.heldBelow.Store(h.Offset + 1)
				long = append(long, h)
			}
		}
	}
	return long, nil
}

func (m *Manager) takeHolds() (holds []Hold) {
	for p := range m.held.drain {
		offsets, id := p.Offsets(), p.log.ID()
		producerID, held := p.log.Holder()
		if held && p.heldBelow.Load() <= offsets.LastStable && offsets.LastStable < offsets.HighWatermark {
			holds = append(holds, Hold{id.Topic, id.Partition, offsets.LastStable, producerID, p})
		}
	}
	return holds
}
