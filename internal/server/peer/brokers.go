package peer

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

const defaultSilence = 3 * time.Second

var errClosing = errors.New("this broker is stopping")

// Options is what [Brokers] needs.
type Options struct {
	NodeID int32
	Links  *link.Links
	Image  func() *metadata.Image // The latest.
	// Silence is how long a broker that owes replies may ignore pings before its link is given up. The default is 3s.
	Silence time.Duration
	Logger  *slog.Logger
}

// Brokers carries calls from this broker to others, and serves theirs. It keeps one link to each broker that it has
// called, on which any number of calls are under way at once. Invariants:
//   - A call is sent at most once, and calls may be served in any order.
//   - No call waits for a call of another method.
//   - While no call is under way, nothing ticks.
type Brokers struct {
	opts       Options
	methods    map[string]*method // Fixed once Start is called.
	losses     rate.Sometimes
	running    context.Context // Ends when Close begins.
	stop       context.CancelCauseFunc
	goroutines sync.WaitGroup

	mu    sync.Mutex
	lines map[int32]*line
}

// NewBrokers returns Brokers that have no methods yet.
func NewBrokers(opts Options) *Brokers {
	opts.Logger, opts.Silence = cmp.Or(opts.Logger, slog.Default()), cmp.Or(opts.Silence, defaultSilence)
	b := &Brokers{
		opts: opts, methods: map[string]*method{}, lines: map[int32]*line{},
		losses: rate.Sometimes{First: 3, Interval: time.Minute},
	}
	b.running, b.stop = context.WithCancelCause(context.Background())
	return b
}

// Start begins to serve other brokers. Every method must have been made by then.
func (b *Brokers) Start() { b.opts.Links.Handle(link.Calls, b.serve) }

// Review fails the calls to brokers that have been fenced or replaced. Call it when the image's brokers change.
func (b *Brokers) Review() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id, l := range b.lines {
		broker, err := b.find(id)
		if err == nil && broker.Epoch != l.to.Epoch {
			err = errors.New("it has restarted")
		}
		if err != nil {
			l.cut(err)
		}
	}
}

// Close fails the calls to other brokers, cancels theirs, and waits for those to return.
func (b *Brokers) Close() {
	b.mu.Lock()
	b.stop(errClosing)
	b.mu.Unlock()
	b.goroutines.Wait()
}

// find returns the registration of a broker that may be called.
func (b *Brokers) find(id int32) (*metadata.Broker, error) {
	switch broker := b.opts.Image().Broker(id); {
	case b.running.Err() != nil:
		return nil, errClosing
	case broker == nil:
		return nil, errors.New("it is not registered")
	case broker.Fenced:
		return nil, errors.New("the controller has taken it for dead")
	default:
		return broker, nil
	}
}

// lineTo returns the line to a broker, which may still be dialing.
func (b *Brokers) lineTo(id int32) (*line, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l := b.lines[id]; l != nil && l.alive.Err() == nil {
		return l, nil
	}
	broker, err := b.find(id)
	if err != nil {
		return nil, errUnreachable(id, err)
	}
	l := newLine(b.running, broker, len(b.methods))
	b.lines[id] = l
	b.goroutines.Go(func() { l.watch(b.opts.Silence) })
	b.goroutines.Go(func() {
		l.cut(l.run(b.opts.Links))
		b.retire(l)
	})
	return l, nil
}

// retire forgets a line that was cut.
func (b *Brokers) retire(l *line) {
	b.mu.Lock()
	if b.lines[l.to.ID] == l {
		delete(b.lines, l.to.ID)
	}
	b.mu.Unlock()
	if l.owed() && b.running.Err() == nil {
		b.losses.Do(func() {
			b.opts.Logger.Info("calls to another broker have failed", "broker", l.to.ID, "reason", context.Cause(l.alive))
		})
	}
}

// errUnreachable is for a call that may or may not have run.
func errUnreachable(broker int32, cause error) error {
	return wire.Errorf(kerr.NetworkException, "broker %d did not answer: %v", broker, cause)
}
