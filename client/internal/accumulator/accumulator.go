// Package accumulator gathers a producer's records into batches, and tracks each batch to its outcome.
//
// It has three sides. Any goroutine may append, which locks only that partition's open batch, and
// passes each new batch on through the inbox. The Sender's goroutine owns all else: the [Backlog]
// of unfinished batches, their order and their sequences. A third goroutine runs the callbacks.
// Invariants:
//   - A batch has exactly one outcome, and those of a partition are delivered in the order of appending.
//   - A buffer returns to the pool once, when its batch has an outcome and no request refers to it.
//   - While all goes well, no step looks at a partition that has nothing to send.
package accumulator

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"golang.org/x/sys/cpu"

	"github.com/klamm-io/klamm/client/internal/bufferpool"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/transport"
)

// Config holds the settings of an accumulator, with defaults filled in.
type Config struct {
	BatchBytes, BufferBytes, MaxRequestBytes int
	Compression                              record.Compression
	Linger, MaxBlock, DeliveryTimeout        time.Duration

	Idempotent           bool
	MaxInFlight, Retries int
	RetryBackoff         transport.Backoff

	// Adaptive weights the choice of a partition for keyless records by the length of its queue.
	Adaptive bool
	// AvailabilityTimeout leaves a broker that is stalled for longer out of that choice. 0 is no limit.
	AvailabilityTimeout time.Duration

	Logger *slog.Logger
	Notify Notify
}

// Notify tells the outcome of a record to its callback and, if intercepted is not nil, to the
// interceptors. Both are as in the [Record]. It must not panic.
type Notify func(intercepted context.Context, ticket Ticket, callback any)

// RecordAccumulator takes records from any number of goroutines, and hands their batches to its [Backlog].
type RecordAccumulator struct {
	config      Config
	maxRawBytes int // The most that a batch of several records holds before compression.
	pool        *bufferpool.BufferPool
	coder       *record.Coder
	dispatcher  *dispatcher
	wake        chan struct{}

	start      time.Time
	wallOffset atomic.Int64 // Added to Now, it gives nanoseconds since 1970.
	closed     atomic.Bool
	usedQueues atomic.Int64
	topics     topicSet
	stalled    atomic.Pointer[map[int32]time.Duration] // Since when each broker has not taken ready data. Copied on write.

	// Every send reads the fields above, so those that change often keep to other cache lines.
	_        cpu.CacheLinePad
	unseen   ledger
	counters counters
	_        cpu.CacheLinePad

	mu     sync.Mutex // May be taken while a queue's is held.
	inbox  inbox
	wakeAt time.Duration // When the Sender will look at the inbox unasked.
}

// maxCompressionGain bounds how far a good compression ratio lets a batch outgrow BatchBytes.
const maxCompressionGain = 16

// New returns an accumulator. Its [Backlog] must be run until it has finished.
func New(config Config) *RecordAccumulator {
	a := &RecordAccumulator{
		config: config, maxRawBytes: config.BatchBytes, coder: record.NewCoder(),
		wake: make(chan struct{}, 1), start: time.Now(), wakeAt: Never,
	}
	if config.Compression.Codec != record.None {
		roomy := min(maxCompressionGain*int64(config.BatchBytes), int64(config.MaxRequestBytes), int64(config.BufferBytes/8))
		a.maxRawBytes = max(config.BatchBytes, int(roomy))
	}
	a.pool = bufferpool.New(config.BufferBytes, a.maxRawBytes, a.Wake)
	a.dispatcher = newDispatcher(config.Notify)
	a.unseen.logger = config.Logger
	a.wallOffset.Store(a.start.UnixNano())
	a.topics.inUse.Store(&map[string]*Topic{})
	a.topics.idle = map[string]weak.Pointer[Topic]{}
	a.stalled.Store(&map[int32]time.Duration{})
	return a
}

// Close refuses new batches, releases those who wait for memory and ends all lingering.
// It reports whether this was the first call.
func (a *RecordAccumulator) Close() bool {
	first := !a.closed.Swap(true)
	a.mu.Lock()
	a.inbox.closed = true
	a.mu.Unlock()
	a.pool.Close()
	a.Wake()
	return first
}

// Closed reports whether Close has been called.
func (a *RecordAccumulator) Closed() bool { return a.closed.Load() }

// InCallback reports whether the caller is on the goroutine that delivers outcomes, and so must not wait for one.
func (a *RecordAccumulator) InCallback() bool { return a.dispatcher.isCaller() }

// Unseen returns an error for the failures since the last call that no callback or Wait has received.
func (a *RecordAccumulator) Unseen() error { return a.unseen.report() }
