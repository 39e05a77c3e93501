package client

import (
	"context"
	"log/slog"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/fetcher"
	"github.com/klamm-io/klamm/client/internal/membership"
	"github.com/klamm-io/klamm/internal/transport"
)

// ConsumerConfig holds the settings of a [Consumer]. It needs Brokers, and one of Topics, Pattern and Partitions.
// Any other field that is zero takes its default.
type ConsumerConfig struct {
	// Brokers has the host:port of one or more of the cluster's brokers.
	Brokers    []string
	Connection Connection
	// Logger gets warnings and errors. Default: [slog.Default].
	Logger *slog.Logger

	// Group is the consumer group, whose members share the partitions of Topics and Pattern, and which stores how far
	// they have read. With no Group the consumer reads all those partitions, and commits nothing.
	Group string
	// Topics are the topics to read. They need not exist yet, and may gain partitions later.
	Topics []string
	// Pattern adds each topic whose name it matches, now or later, except the cluster's internal ones.
	// It may match any part of the name unless it is anchored with ^ and $.
	Pattern *regexp.Regexp
	// Partitions names exactly what to read, in place of Topics and Pattern. With a Group the consumer then uses the
	// group's offsets, but does not join it.
	Partitions []TopicPartition
	// Start is where to begin in a partition that has no committed offset. Default: [FromEarliest].
	// In a group it holds for partitions that are added later too, so [FromLatest] may miss their first records.
	Start Position
	// ReadUncommitted also gives the records of transactions that are open or were aborted (isolation.level).
	// By default a partition is read only up to its first open transaction, and aborted records are left out.
	ReadUncommitted bool

	// CommitInterval is how often finished records are committed. They are also committed when a partition is revoked,
	// and by Close. With [Off], only [Consumer.Commit] commits. Default: 5 s.
	CommitInterval time.Duration
	// Protocol is how the group shares out its partitions. Default: [ProtocolClassic].
	Protocol GroupProtocol
	// InstanceID makes the consumer a static member (KIP-345): it keeps its partitions through a restart that takes
	// less than SessionTimeout, and does not leave the group when it closes. Each member needs an id of its own.
	InstanceID string
	// Assignors are the ways of sharing partitions that this member offers, best first. See [Assignor] for the default.
	// They are for [ProtocolClassic].
	Assignors []Assignor
	// ServerAssignor is the way that this member asks the coordinator to share them, under [ProtocolConsumer]:
	// [AssignUniform], [AssignRange], or another that the brokers have. By default the brokers choose.
	ServerAssignor Assignor
	// SessionTimeout is how long the group waits for a heartbeat before it drops the member, and how long the member
	// reads on with no answer. Under [ProtocolConsumer] it is only the latter, so keep it no higher than the group's
	// consumer.session.timeout.ms. Default: 45 s.
	SessionTimeout time.Duration
	// HeartbeatInterval is the time between heartbeats, which go on however slow the loop is. It bounds how soon the
	// member hears of a rebalance. Default: 3 s, or a third of SessionTimeout if that is less.
	// It is for [ProtocolClassic]; the other follows the group's consumer.heartbeat.interval.ms.
	HeartbeatInterval time.Duration
	// RebalanceTimeout is how long a rebalance waits for this member, and so for its loop's body. Default: 5 min.
	RebalanceTimeout time.Duration

	// OnAssigned is called with partitions that the consumer has gained, before it gives out any of their records.
	// It may call [Consumer.Seek].
	//
	// This hook and the next two run one at a time, on a goroutine of the consumer's, and never beside the body of a
	// loop unless Close has been called. They must not call Close. An error from one ends this and every later loop.
	OnAssigned func(ctx context.Context, partitions []TopicPartition) error
	// OnRevoked is called with partitions that the consumer is about to give up, in a rebalance or in Close. It may call
	// [Consumer.Commit]. Their finished records are committed after it returns, unless it fails.
	OnRevoked func(ctx context.Context, partitions []TopicPartition) error
	// OnLost is called in place of OnRevoked if the group has dropped the member. Others may be reading the partitions
	// already, and it is too late to commit. The consumer joins again by itself.
	OnLost func(ctx context.Context, partitions []TopicPartition) error
	// OnDataLoss is called, on the loop's goroutine, when records are gone from a log. If it returns nil the loop goes
	// on; it may call [Consumer.Seek] to choose where. By default the loop ends with the [DataLossError].
	OnDataLoss func(ctx context.Context, loss *DataLossError) error
	// Interceptors see each record and each commit, in this order.
	Interceptors []ConsumerInterceptor

	// BufferBytes bounds the records that the consumer holds, both as fetched and as decompressed. It is exceeded only
	// by a batch that does not fit. Default: 64 MiB.
	BufferBytes int
	// MaxBatchRecords is the most records that [Consumer.Batches] yields at once. Default: 500.
	MaxBatchRecords int
	// FetchMinBytes is how much a broker gathers before it answers, for up to FetchMaxWait. Default: 1.
	FetchMinBytes int
	// FetchMaxWait is how long a broker waits for FetchMinBytes. The wait is cut short, at the cost of a new
	// connection, when a seek, a resume or a rebalance brings another partition to read. Default: 500 ms.
	FetchMaxWait time.Duration
	// FetchMaxBytes bounds one reply, as does a third of the broker's share of BufferBytes. Default: 4 MiB.
	FetchMaxBytes int
	// FetchPartitionBytes bounds one partition's part of a reply. A larger batch is still read. Default: 1 MiB.
	FetchPartitionBytes int
	// Rack is where the consumer runs, in the terms of the brokers' broker.rack. A leader may then send it to an
	// in-sync follower in that rack (KIP-392), which saves traffic between racks and adds a little delay.
	// Kafka does so only if its replica.selector.class is set. By default only leaders are read.
	Rack string
	// RetryBackoff is the wait after a failed request. It doubles up to RetryBackoffMax. Defaults: 100 ms and 1 s.
	RetryBackoff, RetryBackoffMax time.Duration
}

// consumerSettings is a ConsumerConfig that has been checked, divided among the parts that use it.
type consumerSettings struct {
	cluster         cluster.Config
	fetcher         fetcher.Config
	member          membership.Config
	commitInterval  time.Duration // Zero if only Commit commits.
	maxBatchRecords int
}

func (cfg *ConsumerConfig) check() (consumerSettings, error) {
	s := &settings{owner: "ConsumerConfig"}
	out := consumerSettings{cluster: s.cluster(cfg.Brokers, cfg.Connection, cfg.Logger)}
	cfg.checkSubscription(s)
	out.fetcher = cfg.fetcherConfig(s, out.cluster.Transport.MaxReplyBytes)
	out.member = cfg.memberConfig(s)
	out.cluster.RetryBackoff = out.fetcher.Backoff
	out.fetcher.Logger, out.member.Logger = out.cluster.Transport.Logger, out.cluster.Transport.Logger
	out.maxBatchRecords = s.number("MaxBatchRecords", cfg.MaxBatchRecords, 500, 1, math.MaxInt32)
	if interval := s.optionalDuration("CommitInterval", cfg.CommitInterval, 5*time.Second); cfg.Group != "" {
		out.commitInterval = interval
	} else if cfg.CommitInterval > 0 {
		s.fail("CommitInterval", "needs a Group to commit to")
	}
	if i := slices.Index(cfg.Interceptors, nil); i >= 0 {
		s.fail("Interceptors", "number %d is nil", i)
	}
	return out, s.err
}

// joins reports whether the consumer is a member of its group.
func (cfg *ConsumerConfig) joins() bool { return cfg.Group != "" && len(cfg.Partitions) == 0 }

func (cfg *ConsumerConfig) checkSubscription(s *settings) {
	switch subscribes := len(cfg.Topics) > 0 || cfg.Pattern != nil; {
	case subscribes && len(cfg.Partitions) > 0:
		s.fail("Partitions", "cannot be set along with Topics or Pattern")
	case !subscribes && len(cfg.Partitions) == 0:
		s.fail("Topics", "is empty; set it, Pattern or Partitions to say what to read")
	case slices.Contains(cfg.Topics, ""):
		s.fail("Topics", "has an empty name")
	}
	for _, tp := range cfg.Partitions {
		if tp.Topic == "" || tp.Partition < 0 {
			s.fail("Partitions", "there can be no partition %d of topic %q", tp.Partition, tp.Topic)
		}
	}
	if err := cfg.Start.at.Check(); err != nil {
		s.fail("Start", "%w", err)
	}
}

func (cfg *ConsumerConfig) fetcherConfig(s *settings, maxReplyBytes int) fetcher.Config {
	c := fetcher.Config{
		BufferBytes:     s.number("BufferBytes", cfg.BufferBytes, 64<<20, 1<<10, math.MaxInt),
		MaxBytes:        s.fetchMaxBytes(cfg.FetchMaxBytes, maxReplyBytes),
		PartitionBytes:  s.number("FetchPartitionBytes", cfg.FetchPartitionBytes, 1<<20, 1, math.MaxInt32),
		MaxWait:         s.milliseconds("FetchMaxWait", cfg.FetchMaxWait, 500*time.Millisecond),
		Rack:            cfg.Rack,
		ReadUncommitted: cfg.ReadUncommitted,
		Backoff: s.backoff("RetryBackoff", cfg.RetryBackoff, cfg.RetryBackoffMax,
			transport.Backoff{Base: 100 * time.Millisecond, Max: time.Second}),
	}
	if len(cfg.Rack) > math.MaxInt16 {
		s.fail("Rack", "has %d bytes, and the limit is %d", len(cfg.Rack), math.MaxInt16)
	}
	c.MinBytes = s.number("FetchMinBytes", cfg.FetchMinBytes, 1, 1, c.MaxBytes)
	return c
}

func (cfg *ConsumerConfig) memberConfig(s *settings) membership.Config {
	c := membership.Config{
		Group: cfg.Group, InstanceID: cfg.InstanceID, Topics: cfg.Topics, Pattern: cfg.Pattern,
		Assignors:        s.assignors("Assignors", cfg.Assignors),
		SessionTimeout:   s.milliseconds("SessionTimeout", cfg.SessionTimeout, 45*time.Second),
		RebalanceTimeout: s.milliseconds("RebalanceTimeout", cfg.RebalanceTimeout, 5*time.Minute),
	}
	c.HeartbeatInterval = s.duration("HeartbeatInterval", cfg.HeartbeatInterval, min(3*time.Second, c.SessionTimeout/3))
	if c.HeartbeatInterval >= c.SessionTimeout {
		s.fail("HeartbeatInterval", "must be less than SessionTimeout, which is %v, not %v", c.SessionTimeout, c.HeartbeatInterval)
	}
	cfg.checkProtocol(s, &c)
	for _, field := range []struct {
		name string
		set  bool
	}{
		{"Protocol", cfg.Protocol != ""},
		{"InstanceID", cfg.InstanceID != ""},
		{"Assignors", len(cfg.Assignors) > 0},
		{"SessionTimeout", cfg.SessionTimeout != 0},
		{"HeartbeatInterval", cfg.HeartbeatInterval != 0},
		{"RebalanceTimeout", cfg.RebalanceTimeout != 0},
		{"OnLost", cfg.OnLost != nil},
	} {
		if field.set && !cfg.joins() {
			s.fail(field.name, "is only for a member of a group; set Group, with Topics or Pattern")
		}
	}
	return c
}

// fetchMaxBytes leaves room for what else a reply has in it.
func (s *settings) fetchMaxBytes(value, maxReplyBytes int) int {
	if value > maxReplyBytes/2 {
		s.fail("FetchMaxBytes", "must be at most half of Connection.MaxReplyBytes, which is %d, not %d", maxReplyBytes, value)
	}
	return min(s.number("FetchMaxBytes", value, 4<<20, 1, math.MaxInt32), maxReplyBytes/2)
}

// milliseconds returns a field that is sent to brokers as a 32-bit count of milliseconds.
func (s *settings) milliseconds(field string, value, byDefault time.Duration) time.Duration {
	const longest = math.MaxInt32 * time.Millisecond
	d := s.duration(field, value, byDefault)
	if d < time.Millisecond || d > longest {
		s.fail(field, "must be from 1ms to %v, not %v", longest, value)
	}
	return d
}
