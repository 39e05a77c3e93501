package client

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/accumulator"
	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/sender"
	"github.com/klamm-io/klamm/client/internal/transactor"
	"github.com/klamm-io/klamm/internal/record"
)

// ProducerConfig holds the settings of a [Producer]. Only Brokers is required: by default each
// record is stored once, in order, on every in-sync replica. Kafka's name for a setting is in brackets.
type ProducerConfig struct {
	// Brokers lists one or more of the cluster's brokers as host:port (bootstrap.servers).
	Brokers    []string
	Connection Connection
	// Logger gets warnings and errors. Nil means [slog.Default].
	Logger *slog.Logger

	// Acks is how far a record must get to count as sent (acks). The default is [AcksAll].
	Acks Acks
	// Idempotence keeps retries from repeating or reordering records (enable.idempotence).
	Idempotence Idempotence

	// TransactionalID names a [TransactionalProducer] across restarts (transactional.id). A producer
	// fences any earlier one with its id, and aborts what that has left open. A [Producer] takes none.
	TransactionalID string
	// TransactionTimeout is how long a transaction may stay open, from its first request, before the
	// coordinator aborts it (transaction.timeout.ms). If the producer dies, consumers of its partitions
	// wait that long. The default is 1 minute.
	TransactionTimeout time.Duration

	// Compression is the codec for batches (compression.type). The default is none.
	Compression Compression
	// CompressionLevel is 1 to 9 for gzip, 1 to 17 for lz4 and -131072 to 22 for zstd.
	// The default is the codec's own.
	CompressionLevel int

	// Linger is how long a batch that is not full waits for more records (linger.ms). [Future.Wait],
	// Flush and Close end the wait. The default is 5 ms; it can be [Off].
	Linger time.Duration
	// BatchBytes is the size at which a batch is full, as compressed (batch.size). A batch reserves
	// memory as it grows, so a high limit costs a quiet partition nothing. A larger record gets a
	// batch of its own. The default is 256 KiB; [Off] gives every record its own batch.
	BatchBytes int
	// MaxRequestBytes limits one record, uncompressed, and the batches of one request together
	// (max.request.size). The default is 1 MiB.
	MaxRequestBytes int
	// BufferBytes limits the memory for records that have no outcome yet (buffer.memory). It is taken
	// as needed. Callbacks take 32 bytes a record beside it, and interceptors 48. The default is 32 MiB.
	BufferBytes int
	// MaxBlock limits how long a send waits for metadata and for memory together (max.block.ms).
	// The default is 1 minute. With [Off] a send never waits, so call [Producer.Partitions] for
	// each topic first.
	MaxBlock time.Duration

	// DeliveryTimeout limits the time from the start of a batch to its outcome, retries included
	// (delivery.timeout.ms). It must be at least Linger plus Connection.RequestTimeout.
	// The default is 2 minutes, or that sum if it is more.
	DeliveryTimeout time.Duration
	// Retries limits how often a batch is sent again (retries). By default only DeliveryTimeout
	// does. It can be [Off].
	Retries int
	// RetryBackoff is the delay before the first retry. It doubles, give or take 20%, up to
	// RetryBackoffMax (retry.backoff.ms, retry.backoff.max.ms). The defaults are 100 ms and 1 s.
	// If only RetryBackoff is set, the delay is constant.
	RetryBackoff, RetryBackoffMax time.Duration
	// MaxInFlight limits the unanswered requests to one broker (max.in.flight.requests.per.connection).
	// The default is 5, which is also the most that idempotence allows. Without idempotence, only 1
	// keeps the order through retries.
	MaxInFlight int

	// Partitioner replaces the producer's own choice of partition (partitioner.class).
	Partitioner Partitioner
	// IgnoreKeys makes that own choice treat every record as if it had no key (partitioner.ignore.keys).
	IgnoreKeys bool
	// UniformPartitioning spreads records without a key evenly, even if some brokers are slow
	// (partitioner.adaptive.partitioning.enable=false).
	UniformPartitioning bool
	// AvailabilityTimeout keeps records without a key from a broker that has taken no request for
	// so long (partitioner.availability.timeout.ms). The default is [Off].
	AvailabilityTimeout time.Duration
	// DisableTopicCreation stops a send to an unknown topic from asking for it to be created.
	// Otherwise the broker's auto.create.topics.enable decides.
	DisableTopicCreation bool

	// Interceptors see each record and its outcome, in this order (interceptor.classes).
	Interceptors []ProducerInterceptor
}

// Acks is how far a record must get before it counts as sent.
type Acks int8

const (
	// AcksAll waits for every in-sync replica.
	AcksAll Acks = iota
	// AcksLeader waits for the leader alone. A record can be lost if the leader then fails.
	AcksLeader
	// AcksNone waits only for the socket. A record can be lost with no error, and has no known offset.
	AcksNone
)

// Idempotence says whether a producer numbers its records, so that a broker stores each once and in order.
type Idempotence int8

const (
	// IdempotenceAuto is on, unless Acks is not [AcksAll] or Retries is [Off].
	IdempotenceAuto Idempotence = iota
	// IdempotenceOn makes those settings an error.
	IdempotenceOn
	// IdempotenceOff lets a retry repeat a record, and reorder it too unless MaxInFlight is 1.
	IdempotenceOff
)

// Compression is a codec for batches.
type Compression int8

// Kafka's codecs.
const (
	NoCompression = Compression(record.None)
	Gzip          = Compression(record.Gzip)
	Snappy        = Compression(record.Snappy)
	LZ4           = Compression(record.LZ4)
	Zstd          = Compression(record.Zstd)
)

// String returns Kafka's name for the codec, such as "zstd".
func (c Compression) String() string { return record.Codec(c).String() }

const (
	defaultLinger          = 5 * time.Millisecond
	defaultBatchBytes      = 256 << 10
	defaultMaxRequestBytes = 1 << 20
	defaultBufferBytes     = 32 << 20
	defaultDeliveryTimeout = 2 * time.Minute

	// maxIdempotentInFlight is how many batches of a producer a broker remembers for each partition.
	maxIdempotentInFlight = 5
	// maxProduceBytes leaves room for the rest of a request within the protocol's 32-bit length.
	maxProduceBytes = 1 << 30
)

// producerSettings is a ProducerConfig that has been checked, for each of the producer's parts.
type producerSettings struct {
	cluster     cluster.Config
	accumulator accumulator.Config
	sender      sender.Config
	transactor  transactor.Config
}

func (cfg *ProducerConfig) check(transactional bool) (producerSettings, error) {
	s := &settings{owner: "ProducerConfig"}
	cc := s.cluster(cfg.Brokers, cfg.Connection, cfg.Logger)
	ac := accumulator.Config{
		Compression:         cfg.checkCompression(s),
		Linger:              s.optionalDuration("Linger", cfg.Linger, defaultLinger),
		MaxBlock:            s.optionalDuration("MaxBlock", cfg.MaxBlock, time.Minute),
		MaxRequestBytes:     s.number("MaxRequestBytes", cfg.MaxRequestBytes, defaultMaxRequestBytes, 1, maxProduceBytes),
		BufferBytes:         s.number("BufferBytes", cfg.BufferBytes, defaultBufferBytes, 1, math.MaxInt),
		Retries:             s.optionalNumber("Retries", cfg.Retries, math.MaxInt, math.MaxInt),
		RetryBackoff:        s.backoff("RetryBackoff", cfg.RetryBackoff, cfg.RetryBackoffMax, cc.RetryBackoff),
		MaxInFlight:         s.number("MaxInFlight", cfg.MaxInFlight, maxIdempotentInFlight, 1, math.MaxInt32),
		Idempotent:          cfg.checkIdempotence(s),
		Adaptive:            !cfg.UniformPartitioning,
		AvailabilityTimeout: s.optionalDuration("AvailabilityTimeout", cfg.AvailabilityTimeout, 0),
		Logger:              cc.Transport.Logger,
	}
	ac.BatchBytes = cfg.checkBatchBytes(s, &ac)
	ac.DeliveryTimeout = cfg.checkDeliveryTimeout(s, &ac, cc.Transport.RequestTimeout)
	if i := slices.Index(cfg.Interceptors, nil); i >= 0 {
		s.fail("Interceptors", "entry %d is nil", i)
	}
	if cfg.UniformPartitioning && ac.AvailabilityTimeout > 0 {
		s.fail("AvailabilityTimeout", "it steers records away from slow brokers, which UniformPartitioning forbids")
	}
	cc.AutoCreateTopics, cc.RetryBackoff, cc.Transport.MaxInFlight = !cfg.DisableTopicCreation, ac.RetryBackoff, ac.MaxInFlight
	sc := sender.Config{
		Acks: cfg.checkAcks(s), Codec: ac.Compression.Codec, RequestTimeout: cc.Transport.RequestTimeout, TransactionalID: cfg.TransactionalID,
	}
	tc := cfg.checkTransactions(s, &ac, transactional)
	return producerSettings{cc, ac, sc, tc}, s.err
}

func (cfg *ProducerConfig) checkTransactions(s *settings, ac *accumulator.Config, transactional bool) transactor.Config {
	switch id := cfg.TransactionalID; {
	case !transactional && id != "":
		s.fail("TransactionalID", "a Producer sends outside transactions; use NewTransactionalProducer")
	case !transactional && cfg.TransactionTimeout != 0:
		s.fail("TransactionTimeout", "a Producer sends outside transactions; use NewTransactionalProducer")
	case !transactional:
	case id == "":
		s.fail("TransactionalID", "is empty; give each running producer its own, and the same after a restart")
	case len(id) > math.MaxInt16:
		s.fail("TransactionalID", "has %d bytes, and the limit is %d", len(id), math.MaxInt16)
	case !ac.Idempotent:
		s.fail("Idempotence", "transactions need it, and so AcksAll and Retries too")
	}
	return transactor.Config{
		ID: cfg.TransactionalID, Timeout: s.milliseconds("TransactionTimeout", cfg.TransactionTimeout, time.Minute), Backoff: ac.RetryBackoff,
	}
}

func (cfg *ProducerConfig) checkAcks(s *settings) int16 {
	acks, ok := map[Acks]int16{AcksAll: -1, AcksLeader: 1, AcksNone: 0}[cfg.Acks]
	if !ok {
		s.fail("Acks", "%d is not AcksAll, AcksLeader or AcksNone", cfg.Acks)
	}
	return acks
}

func (cfg *ProducerConfig) checkIdempotence(s *settings) bool {
	switch {
	case cfg.Idempotence == IdempotenceOff:
		return false
	case cfg.Idempotence != IdempotenceAuto && cfg.Idempotence != IdempotenceOn:
		s.fail("Idempotence", "%d is not IdempotenceAuto, IdempotenceOn or IdempotenceOff", cfg.Idempotence)
	case cfg.Idempotence == IdempotenceAuto && (cfg.Acks != AcksAll || cfg.Retries == Off):
		return false
	case cfg.Acks != AcksAll:
		s.fail("Acks", "IdempotenceOn needs AcksAll")
	case cfg.Retries == Off:
		s.fail("Retries", "IdempotenceOn needs retries")
	case cfg.MaxInFlight > maxIdempotentInFlight:
		s.fail("MaxInFlight", "%d is above the %d that idempotence allows; lower it, or set IdempotenceOff", cfg.MaxInFlight, maxIdempotentInFlight)
	}
	return true
}

func (cfg *ProducerConfig) checkCompression(s *settings) record.Compression {
	levels, known := map[Compression][2]int{
		NoCompression: {}, Snappy: {}, Gzip: {1, 9}, LZ4: {1, 17}, Zstd: {-131072, 22},
	}[cfg.Compression]
	switch {
	case !known:
		s.fail("Compression", "%d is not NoCompression, Gzip, Snappy, LZ4 or Zstd", cfg.Compression)
	case cfg.CompressionLevel == 0:
	case levels == [2]int{}:
		s.fail("CompressionLevel", "compression %q has no levels", cfg.Compression)
	case cfg.CompressionLevel < levels[0] || cfg.CompressionLevel > levels[1]:
		s.fail("CompressionLevel", "%d is not among the levels of %v, %d to %d", cfg.CompressionLevel, cfg.Compression, levels[0], levels[1])
	}
	return record.Compression{Codec: record.Codec(cfg.Compression), Level: cfg.CompressionLevel}
}

// checkBatchBytes makes the default give way to a small buffer, so that several batches still fit in it.
func (cfg *ProducerConfig) checkBatchBytes(s *settings, ac *accumulator.Config) int {
	size := s.optionalNumber("BatchBytes", cfg.BatchBytes, min(defaultBatchBytes, ac.BufferBytes/8), maxProduceBytes)
	if size > ac.BufferBytes {
		s.fail("BatchBytes", "%d is above BufferBytes, %d", size, ac.BufferBytes)
	}
	return max(min(size, ac.MaxRequestBytes), 1)
}

func (cfg *ProducerConfig) checkDeliveryTimeout(s *settings, ac *accumulator.Config, requestTimeout time.Duration) time.Duration {
	least := accumulator.After(ac.Linger, requestTimeout)
	timeout := s.duration("DeliveryTimeout", cfg.DeliveryTimeout, defaultDeliveryTimeout)
	switch {
	case timeout >= least:
	case cfg.DeliveryTimeout != 0:
		s.fail("DeliveryTimeout", "%v is below Linger plus Connection.RequestTimeout, %v; raise it or lower those", timeout, least)
	default:
		ac.Logger.Warn("raising DeliveryTimeout to Linger plus Connection.RequestTimeout", "timeout", least)
	}
	return max(timeout, least)
}
