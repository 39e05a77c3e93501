// Package clients puts stock Kafka clients and klamm's own behind one interface,
// so that a scenario is written once. Each keeps its default settings, except that
// a new group starts at the earliest offset and a producer waits for its replies.
package clients

import "context"

// Record is a record whose bytes are text, which every client can carry. A nil
// key or value is null. A producer leaves Partition and Offset to its client.
type Record struct {
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Key       *string  `json:"key"`
	Value     *string  `json:"value"`
	Headers   []Header `json:"headers"`
}

// Header is a record header.
type Header struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Client produces and consumes.
type Client interface {
	// Produce returns once every record is acknowledged.
	Produce(ctx context.Context, topic, codec string, records []Record) error
	// Consume reads as a member of group until ctx ends. Then it commits what
	// it passed to emit, leaves the group and returns nil. It may call emit
	// from several goroutines.
	Consume(ctx context.Context, topic, group string, emit func(Record)) error
}

// Admin is a Client that also administers topics.
type Admin interface {
	CreateTopic(ctx context.Context, topic string, partitions int32, key, value string) error
	GrowTopic(ctx context.Context, topic string, partitions int32) error
	SetConfig(ctx context.Context, topic, key, value string) error
	Config(ctx context.Context, topic, key string) (string, error)
	// Topics lists the topics with their partition counts.
	Topics(ctx context.Context) (map[string]int, error)
	DeleteTopic(ctx context.Context, topic string) error
}

// Protocol is a way to be a member of a group.
type Protocol string

// The protocols. The first two are the values of group.protocol.
const (
	Classic  Protocol = "classic"
	Consumer Protocol = "consumer" // KIP-848
	Share    Protocol = "share"    // KIP-932. A member accepts every record, and starts where its group is set to.
)

// Versatile is a Client that has every Protocol.
type Versatile interface {
	// Using returns a client that consumes by that protocol.
	Using(Protocol) Client
}

// Copier is a Client that has transactions.
type Copier interface {
	// Copy reads count records of a topic at read_committed, as a member of the group of the same name,
	// and writes their values to a topic of one partition, in three transactions under that name:
	//  1. A producer writes them, and is then fenced by a second. The error of its commit is returned as refusal.
	//  2. The second writes them with the group's offsets, and aborts.
	//  3. It does the same again, and commits.
	Copy(ctx context.Context, from, to string, count int) (refusal string, err error)
}

// Kind is one client library or program.
type Kind struct {
	Name string
	// Codecs are the values of compression.type that it has.
	Codecs []string
	// New installs the client if need be, and points it at a broker.
	New func(ctx context.Context, addr string) (Client, error)
}

// codecs holds Kafka's names for the codecs, indexed by their ids in a batch.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// CodecName names the codec with the given id.
func CodecName(id uint8) string { return codecs[id] }

// All lists the clients.
func All() []Kind {
	return []Kind{
		{"java", codecs, newJava},
		{"kafka-tools", codecs, func(ctx context.Context, addr string) (Client, error) { return NewTools(ctx, addr) }},
		{"confluent-kafka", codecs, newConfluent},
		{"kcat", codecs, func(_ context.Context, addr string) (Client, error) { return Kcat{addr}, nil }},
		{"franz-go", codecs, func(_ context.Context, addr string) (Client, error) { return Franz{Addr: addr}, nil }},
		{"sarama", codecs, func(_ context.Context, addr string) (Client, error) { return saramaClient{addr}, nil }},
		{"kafka-go", codecs, func(_ context.Context, addr string) (Client, error) { return kafkaGo{addr}, nil }},
		{"kafkajs", []string{"none", "gzip"}, newKafkaJS},
		{"kafka-python", codecs, newKafkaPython},
		{"klamm", codecs, func(_ context.Context, addr string) (Client, error) { return Klamm{addr}, nil }},
	}
}

func bytesOf(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func textOf(b []byte) *string {
	if b == nil {
		return nil
	}
	return new(string(b))
}
