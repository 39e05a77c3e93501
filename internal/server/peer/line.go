package peer

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// quietTicks is how many times within Options.Silence a line that is owed results looks for a sign of life.
const quietTicks = 3

// line is the caller's end of one link to a broker. Once cut, it stays so.
type line struct {
	to    *metadata.Broker
	alive context.Context
	cut   context.CancelCauseFunc
	out   *outbox
	slots []chan struct{} // By method; each holds a token for each call that is owed a result.
	busy  chan struct{}   // Wakes watch.
	heard atomic.Bool     // Since watch last looked.

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]pendingCall
}

type pendingCall struct {
	slot   chan struct{}
	result chan []byte
}

func newLine(running context.Context, to *metadata.Broker, methods int) *line {
	l := &line{to: to, out: newOutbox(), busy: make(chan struct{}, 1), pending: map[uint64]pendingCall{}}
	l.alive, l.cut = context.WithCancelCause(running)
	for range methods {
		l.slots = append(l.slots, make(chan struct{}, maxMethodCalls))
	}
	return l
}

// run opens the link and serves it until it is lost, and says why.
func (l *line) run(links *link.Links) error {
	conn, err := links.Open(l.alive, l.to.ReplicationAddress, link.Calls)
	if err != nil {
		return err
	}
	if conn.Peer.NodeID != l.to.ID {
		_ = conn.Close()
		return fmt.Errorf("node %d has its address %q", conn.Peer.NodeID, l.to.ReplicationAddress)
	}
	l.heard.Store(true)
	return converse(l.alive, conn, l.out, l.take)
}

func (l *line) take(f frame) error {
	l.heard.Store(true)
	if f.kind == pingFrame {
		return nil
	}
	l.mu.Lock()
	call, ok := l.pending[f.id]
	delete(l.pending, f.id)
	l.mu.Unlock()
	if f.kind != resultFrame || !ok {
		return errMalformed
	}
	<-call.slot
	call.result <- f.body
	return nil
}

// call sends a request and waits for its result. A call that is given up keeps its slot until the other broker has
// ended it too, so that one never has more than the limit under way.
func (l *line) call(ctx context.Context, m *method, request []byte) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if l.out.awaitRoom(ctx) != nil {
		return nil, cmp.Or(context.Cause(ctx), l.failure())
	}
	call := pendingCall{slot: l.slots[m.index], result: make(chan []byte, 1)}
	select {
	case call.slot <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-l.alive.Done():
		return nil, l.failure()
	}
	l.mu.Lock()
	l.lastID++
	id := l.lastID
	l.pending[id] = call
	l.mu.Unlock()
	l.out.put(frame{callFrame, id, request})
	notify.Send(l.busy)

	select {
	case result := <-call.result:
		return result, nil
	case <-ctx.Done():
		l.out.put(frame{kind: cancelFrame, id: id})
		return nil, context.Cause(ctx)
	case <-l.alive.Done():
		return nil, l.failure()
	}
}

func (l *line) failure() error { return errUnreachable(l.to.ID, context.Cause(l.alive)) }

// owed reports whether any call lacks its result.
func (l *line) owed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.pending) > 0
}

// watch cuts the line if the broker owes results and answers not even a ping. The controller cannot tell of that,
// since the path between two brokers can fail while both still reach it.
func (l *line) watch(silence time.Duration) {
	for {
		select {
		case <-l.busy:
		case <-l.alive.Done():
			return
		}
		for quiet, owed := 0, true; owed; {
			select {
			case <-time.After(silence / quietTicks):
			case <-l.alive.Done():
				return
			}
			if owed = l.owed(); l.heard.Swap(false) || !owed {
				quiet = 0
			} else if quiet++; quiet < quietTicks {
				l.out.put(frame{kind: pingFrame})
			} else {
				l.cut(fmt.Errorf("it has been silent for %v", silence))
				return
			}
		}
	}
}
