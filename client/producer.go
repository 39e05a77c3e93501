package client

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/klamm-io/klamm/client/internal/accumulator"
	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/sender"
)

var (
	// ErrBufferFull means that a send found no memory within ProducerConfig.MaxBlock.
	// Such an error also matches [ErrTimeout].
	ErrBufferFull = errors.New("the producer's buffer is full")
	// ErrOutcomeUnknown marks an error after which the record may be in the log, or may yet get
	// there. To send it again is to risk a duplicate.
	ErrOutcomeUnknown = accumulator.ErrOutcomeUnknown
	// ErrSharedBatch means that nothing is wrong with the record, but the broker refused its batch
	// for another one. It was not stored, and may be sent again.
	ErrSharedBatch = sender.ErrSharedBatch
	// ErrInCallback is what [Producer.Flush] and [Future.Wait] return in place of a deadlock, when
	// one of the producer's own callbacks calls them.
	ErrInCallback = accumulator.ErrInCallback
)

// Producer sends records to a cluster. It gathers them into a batch for each partition, and sends
// the batches in the background. It is safe for concurrent use, and one serves a whole program.
//
// One goroutine's records to one partition are stored in the order of sending. Every record has
// exactly one outcome, which goes to the interceptors, then its callback, then its future. A failure
// that neither a callback nor a Wait receives is logged, and returned by the next Flush or Close.
type Producer struct {
	cluster *cluster.Cluster
	acc     *accumulator.RecordAccumulator
	sender  *sender.Sender
	limits  accumulator.Config
	logger  *slog.Logger

	interceptors     []ProducerInterceptor
	partitioner      Partitioner
	valuePartitioner ValuePartitioner // The same, if it is one.
	ignoreKeys       bool

	metadataWait atomic.Int64    // In nanoseconds.
	closing      context.Context // Ends when Close begins.
	beginClosing context.CancelFunc
	closed       chan struct{} // Closed when nothing of the producer runs any more.
}

// NewProducer returns a producer, which must be closed. It does not wait for a broker.
func NewProducer(cfg ProducerConfig) (*Producer, error) {
	checked, err := cfg.check(false)
	if err != nil {
		return nil, err
	}
	return startProducer(&cfg, &checked), nil
}

func startProducer(cfg *ProducerConfig, checked *producerSettings) *Producer {
	p := &Producer{
		cluster: cluster.New(checked.cluster), limits: checked.accumulator, logger: checked.accumulator.Logger,
		interceptors: slices.Clone(cfg.Interceptors), partitioner: cfg.Partitioner, ignoreKeys: cfg.IgnoreKeys,
		closed: make(chan struct{}),
	}
	p.valuePartitioner, _ = cfg.Partitioner.(ValuePartitioner)
	p.closing, p.beginClosing = context.WithCancel(context.Background())
	checked.accumulator.Notify = p.notify
	p.acc = accumulator.New(checked.accumulator)
	p.sender = sender.New(checked.sender, p.acc, p.cluster)
	go p.run()
	return p
}

func (p *Producer) run() {
	defer close(p.closed)
	p.sender.Run()
	for _, interceptor := range p.interceptors {
		p.closeHook(interceptor)
	}
	p.closeHook(p.partitioner)
}

// Send copies a record into the buffer and returns. It blocks only for a new topic's metadata and
// while the buffer is full. The ctx bounds that wait and reaches the interceptors; it never cancels
// a record that has been buffered. Any failure, early or late, comes through the future.
func (p *Producer) Send(ctx context.Context, r Record) Future { return p.sendBytes(ctx, nil, &r, nil) }

// SendFunc is Send with a callback, which runs exactly once, with the outcome.
//
// For a record that was buffered, it runs on a goroutine of the producer's, one at a time and in
// the order of each partition, so a slow callback delays the others. It may send, and such a send
// does not wait for memory. For a record that fails sooner, it runs on the caller's goroutine before
// SendFunc returns, and so perhaps beside another callback. A panic in it is logged.
func (p *Producer) SendFunc(ctx context.Context, r Record, callback func(Metadata, error)) {
	p.sendBytes(ctx, nil, &r, callback)
}

// Destination is where a [Topic] sends a record: a [*Producer] or a [*Transaction].
type Destination interface {
	// destination returns a nil producer if there is none, and a nil transaction for a plain send.
	destination() (*Producer, *accumulator.Transaction)
}

func (p *Producer) destination() (*Producer, *accumulator.Transaction) { return p, nil }

// Flush sends what is buffered without lingering, and waits until each record sent before the call
// has had its outcome. It returns an error if any record since the last Flush has failed and neither
// a callback nor a Wait has received that failure.
func (p *Producer) Flush(ctx context.Context) error {
	if p.acc.InCallback() {
		return ErrInCallback
	}
	flushed := p.acc.Flush()
	if flushed == nil {
		return ErrClosed
	}
	select {
	case <-flushed:
		return p.acc.Unseen()
	case <-ctx.Done():
		return errors.Join(fmt.Errorf("flush: %w", p.cluster.Expired(ctx)), p.acc.Unseen())
	}
}
