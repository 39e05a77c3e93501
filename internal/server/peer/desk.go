package peer

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/wire"
)

var errTooManyCalls = errors.New("the caller has more calls under way than it may")

// desk is the serving end of one link from a broker.
type desk struct {
	brokers *Brokers
	open    context.Context // Ends with the link.
	out     *outbox
	serving sync.WaitGroup

	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc // Of the calls under way.
	counts  []int                         // Of the same, by method.
}

// serve answers the calls of one link.
func (b *Brokers) serve(conn *link.Conn) {
	b.mu.Lock()
	if b.running.Err() != nil {
		b.mu.Unlock()
		return
	}
	b.goroutines.Add(1)
	b.mu.Unlock()
	defer b.goroutines.Done()

	d, closeDesk := newDesk(b)
	defer closeDesk()
	_ = converse(d.open, conn, d.out, d.take) // The caller sees any failure.
}

// newDesk also returns what cancels the desk's calls and waits for them.
func newDesk(b *Brokers) (*desk, func()) {
	open, end := context.WithCancel(b.running)
	d := &desk{brokers: b, open: open, out: newOutbox(), cancels: map[uint64]context.CancelFunc{}, counts: make([]int, len(b.methods))}
	return d, func() {
		end()
		d.serving.Wait()
	}
}

func (d *desk) take(f frame) error {
	if err := d.out.awaitRoom(d.open); err != nil {
		return err
	}
	switch f.kind {
	case callFrame:
		return d.begin(f)
	case pingFrame:
		d.out.put(frame{kind: pingFrame})
	case cancelFrame:
		d.mu.Lock()
		cancel := d.cancels[f.id]
		d.mu.Unlock()
		if cancel != nil {
			cancel()
		}
	default:
		return errMalformed
	}
	return nil
}

// begin serves a call on a goroutine of its own.
func (d *desk) begin(f frame) error {
	var name string
	request, err := decode(f.body, &name)
	if err != nil {
		return err
	}
	m := d.brokers.methods[name]
	if m == nil {
		unknown := wire.Errorf(kerr.UnsupportedVersion, "broker %d has no call %.50q; upgrade it", d.brokers.opts.NodeID, name)
		d.out.put(frame{resultFrame, f.id, refusal(unknown)})
		return nil
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.counts[m.index] >= maxMethodCalls {
		return errTooManyCalls
	}
	ctx, cancel := context.WithCancel(d.open)
	d.cancels[f.id] = cancel
	d.counts[m.index]++
	d.serving.Go(func() {
		defer cancel()
		result := m.answer(ctx, request)
		d.mu.Lock()
		delete(d.cancels, f.id)
		d.counts[m.index]--
		d.mu.Unlock()
		d.out.put(frame{resultFrame, f.id, result})
	})
	return nil
}
