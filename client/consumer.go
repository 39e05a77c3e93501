package client

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/fetcher"
	"github.com/klamm-io/klamm/client/internal/membership"
	"github.com/klamm-io/klamm/internal/notify"
)

var (
	// ErrNotAssigned means that a call names a partition that the consumer is not reading.
	ErrNotAssigned = fetcher.ErrNotAssigned
	// ErrPartitionLost means that a commit came too late: the partition has been given to another member, or has been
	// moved, since the record was read. The record will be read again unless someone has committed past it.
	ErrPartitionLost = membership.ErrLost
	// ErrCorruptBatch means that a batch failed its CRC check or is malformed. The partition stays where it is, and the
	// next loop fetches the batch again. Use [Consumer.Seek] to go on without it.
	ErrCorruptBatch = fetcher.ErrCorruptBatch
	// ErrInstanceInUse means that a running member has the [ConsumerConfig.InstanceID]. Under [ProtocolConsumer] it is
	// the newcomer that fails, and not, as with [ErrFencedInstance], the member that was there first.
	ErrInstanceInUse = refusalOf(kerr.UnreleasedInstanceID)
)

// DataLossError says that records are gone from a partition: retention deleted them before they were read, or the
// log was cut short after they were read. It ends the loop, unless there is a [ConsumerConfig.OnDataLoss].
// Each loss is reported once, and the next loop goes on from Resume. Its fields are:
//
//	Topic     string
//	Partition int32
//	Offset    int64 // Where reading had got to.
//	Resume    int64 // Where it goes on: the start of the log, or the place at which it was truncated.
//	Truncated bool  // A new leader lacks the records from Resume on. If false, the error matches ErrOffsetOutOfRange.
//
// A topic that is deleted and created again is read from its start, with a warning in the log.
type DataLossError = fetcher.DataLossError

// Consumer reads records, by itself or as a member of a group. It runs one loop at a time: [Consumer.Records],
// [Consumer.Batches], their typed forms on [Topic], or Process. Its other methods may be called from any goroutine,
// and from the body of the loop.
//
// Delivery is at least once. A record is finished when the loop asks for the next one while its context is live, or
// when it is passed to [Consumer.Commit], and only finished records are committed. After a break, a return or a
// panic the record comes again, in the next loop or to the partition's next owner.
//
// It reads as Kafka's read_committed does: a transaction's records come once it has committed, and never if it
// aborts. See [ConsumerConfig.ReadUncommitted].
//
// Broker restarts, changes of leader and rebalances are dealt with inside, and show as nothing but a pause.
// A refused login, or the lack of a right, ends the loop, and the next loop tries again.
type Consumer struct {
	config   ConsumerConfig
	settings consumerSettings
	logger   *slog.Logger
	cluster  *cluster.Cluster
	fetcher  *fetcher.Fetcher
	member   *membership.Member // Nil if there is no group.

	life     context.Context // Ends when Close begins.
	end      context.CancelFunc
	starting sync.Once
	closed   atomic.Bool   // Close has begun.
	released atomic.Bool   // Close has given up the partitions.
	done     chan struct{} // Closed when the first Close returns.
	tasks    sync.WaitGroup

	discovery  atomic.Pointer[discovery] // The latest.
	rediscover chan struct{}             // Asks for another after a denial.

	handover   *semaphore.Weighted // Held while the assignment changes.
	releaseErr error               // Of a revocation that Close had to wait for. Guarded by handover.
	committing *semaphore.Weighted // Held for each commit. Taken after handover.
	drain      atomic.Pointer[drainFunc]

	commits, failedCommits atomic.Int64
}

// NewConsumer checks cfg and returns a Consumer, which must be closed. It does not wait for a broker, and it joins its
// group only when its first loop begins. From then until Close it holds its partitions, even between loops.
func NewConsumer(cfg ConsumerConfig) (*Consumer, error) {
	cfg.Topics, cfg.Partitions = slices.Clone(cfg.Topics), slices.Clone(cfg.Partitions)
	cfg.Interceptors = slices.Clone(cfg.Interceptors)
	checked, err := cfg.check()
	if err != nil {
		return nil, err
	}
	c := &Consumer{
		config:     cfg,
		settings:   checked,
		logger:     checked.fetcher.Logger,
		cluster:    cluster.New(checked.cluster),
		done:       make(chan struct{}),
		rediscover: make(chan struct{}, 1),
		handover:   semaphore.NewWeighted(1),
		committing: semaphore.NewWeighted(1),
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.discovery.Store(newDiscovery())
	c.fetcher = fetcher.New(c.cluster, checked.fetcher)
	if cfg.Group != "" {
		c.member = membership.New(c.cluster, checked.member, groupListener{c})
	}
	return c, nil
}

// start sets about getting partitions, unless that has been done and not denied, or the consumer is closed.
func (c *Consumer) start() {
	if c.config.joins() && !c.closed.Load() {
		c.member.Start()
	}
	notify.Send(c.rediscover)
	c.starting.Do(func() {
		if !c.config.joins() {
			c.tasks.Go(c.discover)
		}
		if c.settings.commitInterval > 0 {
			c.tasks.Go(c.commitPeriodically)
		}
	})
}

// Assignment returns the partitions that the consumer is reading, sorted by topic and number.
func (c *Consumer) Assignment() []TopicPartition { return publicPartitions(c.fetcher.Assignment()) }

// Pause stops the loop from getting records of the partitions, from its next step on, while the consumer keeps them
// and stays in its group. It may name partitions that are assigned later, and lasts through rebalances.
func (c *Consumer) Pause(partitions ...TopicPartition) {
	c.fetcher.SetPaused(true, internalPartitions(partitions))
}

// Resume undoes [Consumer.Pause] or [Consumer.PauseAll] for the partitions.
func (c *Consumer) Resume(partitions ...TopicPartition) {
	c.fetcher.SetPaused(false, internalPartitions(partitions))
}

// PauseAll pauses every partition, those that are assigned later too.
func (c *Consumer) PauseAll() { c.fetcher.SetAllPaused(true) }

// ResumeAll ends every pause.
func (c *Consumer) ResumeAll() { c.fetcher.SetAllPaused(false) }

func publicPartitions(partitions []cluster.TopicPartition) []TopicPartition {
	out := make([]TopicPartition, len(partitions))
	for i, tp := range partitions {
		out[i] = TopicPartition(tp)
	}
	return out
}

func internalPartitions(partitions []TopicPartition) []cluster.TopicPartition {
	out := make([]cluster.TopicPartition, len(partitions))
	for i, tp := range partitions {
		out[i] = cluster.TopicPartition(tp)
	}
	return out
}
