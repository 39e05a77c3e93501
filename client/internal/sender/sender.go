// Package sender is the producer's background loop. It turns an accumulator's ready batches into
// Produce requests, and their replies into outcomes. Invariants:
//   - The loop never waits for a broker, a callback or a large compression.
//   - It sleeps unless there is news or a deadline.
//   - Every drained batch is given back once, when no socket refers to it any more.
package sender

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/accumulator"
	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/transport"
	"github.com/klamm-io/klamm/internal/wire"
)

// Versions of Produce.
const (
	firstZstdVersion      = 7  // KIP-110.
	firstEnlistingVersion = 12 // From here on a request adds its partitions to its transaction (KIP-890).
)

// Config holds the settings of a Sender.
type Config struct {
	Acks            int16 // As in a Produce request.
	Codec           record.Codec
	RequestTimeout  time.Duration
	TransactionalID string // Empty unless every record is in a transaction.
}

// Sender sends the batches of one accumulator.
type Sender struct {
	config  Config
	acc     *accumulator.RecordAccumulator
	cluster *cluster.Cluster
	network *transport.NetworkClient

	requests, inFlight atomic.Int64

	// These belong to the goroutine that calls Run.
	backlog     *accumulator.Backlog
	helpers     sync.WaitGroup
	compressing map[*accumulator.Broker]bool
	identifying bool
	enlisting   bool
	idle        []*request
	spareEvents []func(now time.Duration)

	mu     sync.Mutex
	events []func(now time.Duration) // To be run by the loop. Bounded by the requests in flight.
}

// New returns a Sender, which must be run. It takes over the closing of c.
func New(config Config, acc *accumulator.RecordAccumulator, c *cluster.Cluster) *Sender {
	return &Sender{
		config: config, acc: acc, cluster: c, network: c.Network(),
		backlog: accumulator.NewBacklog(acc, c), compressing: make(map[*accumulator.Broker]bool),
	}
}

// Run returns when the accumulator is closed, every outcome has been delivered and no socket is left.
func (s *Sender) Run() {
	ctx, cancel := context.WithCancel(context.Background())
	s.loop(ctx)
	cancel()
	s.cluster.Close()
	s.helpers.Wait()
	s.runEvents(s.acc.Now()) // Frees the buffers of batches that failed in flight.
	s.backlog.Stop()
}

// Abort makes Run fail all that has no outcome yet. The accumulator must be closed.
func (s *Sender) Abort(err error) { s.post(func(time.Duration) { s.backlog.Abort(err) }) }

// Requests returns how many Produce requests have been sent, and how many of them have not ended.
func (s *Sender) Requests() (sent, inFlight int64) { return s.requests.Load(), s.inFlight.Load() }

func (s *Sender) loop(ctx context.Context) {
	armed, timer := accumulator.Never, time.NewTimer(accumulator.Never)
	defer timer.Stop()
	for {
		now := s.acc.Now()
		s.runEvents(now)
		s.backlog.Update(now)
		for _, broker := range s.backlog.Brokers() {
			s.serve(broker, now)
		}
		s.identify(ctx)
		s.enlist(ctx)
		s.backlog.ReleaseFlushes()
		if s.backlog.Finished() {
			return
		}

		// A timer that is set too early is left alone, because setting it costs more than an idle round.
		if until := s.backlog.SleepUntil(now, armed); until < armed {
			armed = until
			timer.Reset(until - s.acc.Now())
		}
		select {
		case <-s.backlog.Woken():
		case <-s.backlog.Changed():
		case <-timer.C:
			armed = accumulator.Never
		}
	}
}

// post has the loop run an event. Any goroutine may call it.
func (s *Sender) post(event func(now time.Duration)) {
	s.mu.Lock()
	s.events = append(s.events, event)
	s.mu.Unlock()
	s.acc.Wake()
}

func (s *Sender) runEvents(now time.Duration) {
	s.mu.Lock()
	events := s.events
	s.events = s.spareEvents[:0]
	s.mu.Unlock()
	for _, event := range events {
		event(now)
	}
	clear(events)
	s.spareEvents = events
}

// serve sends requests to a broker for as long as it has ready batches and can take them.
func (s *Sender) serve(broker *accumulator.Broker, now time.Duration) {
	for broker.Ready(now) {
		to := transport.Target{Node: broker.Node, Purpose: transport.Produce}
		version, ready, err := s.version(to)
		switch {
		case err != nil && !transport.Retriable(err):
			s.backlog.FailBroker(broker, err, now)
			return
		case !ready || s.compressing[broker] || s.backlog.NeedsProducerID() || s.backlog.Doomed():
			s.backlog.Block(broker, now)
			return
		}
		r := s.newRequest(broker, to, version)
		r.batches = s.backlog.Drain(r.batches, broker, now)
		s.start(r, now)
	}
}

// version returns the version of Produce to use, if the connection can take a request.
// If it cannot, the loop is woken when it is worth asking again.
func (s *Sender) version(to transport.Target) (version int16, ready bool, err error) {
	if ready, err := s.network.Ready(to, s.backlog.Woken()); !ready {
		return 0, false, err
	}
	lowest, highest := int16(wire.MinProduceVersion), int16(wire.MaxNamedProduceVersion)
	if s.config.Codec == record.Zstd {
		lowest = firstZstdVersion
	}
	if t := s.backlog.Transaction(); t != nil && t.Enlists() {
		highest = firstEnlistingVersion - 1
	} else if t != nil {
		lowest = firstEnlistingVersion
	}
	version, err = s.network.Version(to, kmsg.Produce.Int16(), lowest, highest)
	if err != nil {
		s.acc.Wake() // The connection may have ended since Ready.
	}
	return version, err == nil, err
}
