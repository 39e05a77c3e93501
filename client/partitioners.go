package client

import (
	"hash/crc32"
	"hash/fnv"
	"math/rand/v2"
	"sync"
	"time"
)

// RoundRobinPartitioner returns a partitioner that ignores keys, and gives each topic's records in turn
// to its partitions that have a leader. The spread is exact, but the batches are smaller than by default.
func RoundRobinPartitioner() Partitioner { return new(roundRobinPartitioner) }

// SaramaPartitioner returns a partitioner that places records as sarama does by default. A key, even an
// empty one, is hashed with FNV-1a. A record without one goes to a random partition that has a leader.
func SaramaPartitioner() Partitioner { return saramaPartitioner{} }

// KafkaGoPartitioner returns a partitioner that places records as a Writer of kafka-go does by default:
// on all partitions in turn, whatever their keys. It counts turns for each topic, where kafka-go has one count.
func KafkaGoPartitioner() Partitioner { return new(kafkaGoPartitioner) }

// KafkaGoHashPartitioner returns a partitioner that places records as kafka-go's Hash balancer does:
// those with a key like [SaramaPartitioner], and the others like [KafkaGoPartitioner].
func KafkaGoHashPartitioner() Partitioner { return &kafkaGoPartitioner{hashKeys: true} }

// LibrdkafkaPartitioner returns a partitioner that places records as librdkafka does by default, and so
// confluent-kafka-go and kcat. A key is hashed with CRC-32. Records whose key is null or empty go to a
// random partition that has a leader, drawn anew every 10 ms.
func LibrdkafkaPartitioner() Partitioner { return new(librdkafkaPartitioner) }

type roundRobinPartitioner struct{ turns topicTurns }

func (p *roundRobinPartitioner) Partition(r Record, topic TopicLayout) (Partition, error) {
	return InPartition(topic.nthAvailable(p.turns.next(r.Topic))), nil
}

type saramaPartitioner struct{}

func (saramaPartitioner) Partition(r Record, topic TopicLayout) (Partition, error) {
	if r.Key == nil {
		return InPartition(topic.nthAvailable(rand.Uint64())), nil
	}
	return fnvPartition(r.Key, topic), nil
}

type kafkaGoPartitioner struct {
	hashKeys bool
	turns    topicTurns
}

func (p *kafkaGoPartitioner) Partition(r Record, topic TopicLayout) (Partition, error) {
	if p.hashKeys && r.Key != nil {
		return fnvPartition(r.Key, topic), nil
	}
	return InPartition(int32(p.turns.next(r.Topic) % uint64(topic.Count()))), nil
}

// fnvPartition reads the hash as signed and drops the sign of the remainder, as sarama and kafka-go do.
func fnvPartition(key []byte, topic TopicLayout) Partition {
	hash := fnv.New32a()
	hash.Write(key)
	remainder := int32(hash.Sum32()) % topic.Count()
	return InPartition(max(remainder, -remainder))
}

// librdkafkaStay is the default of librdkafka's sticky.partitioning.linger.ms.
const librdkafkaStay = 10 * time.Millisecond

type librdkafkaPartitioner struct {
	mu    sync.Mutex
	draw  uint64 // Shared by all topics.
	until time.Time
}

func (p *librdkafkaPartitioner) Partition(r Record, topic TopicLayout) (Partition, error) {
	if len(r.Key) > 0 {
		return InPartition(int32(crc32.ChecksumIEEE(r.Key) % uint32(topic.Count()))), nil
	}
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !now.Before(p.until) {
		p.draw, p.until = rand.Uint64(), now.Add(librdkafkaStay)
	}
	return InPartition(topic.nthAvailable(p.draw)), nil
}

// nthAvailable counts round the partitions that have a leader, or round all of them if none has.
func (t TopicLayout) nthAvailable(n uint64) int32 {
	if len(t.Available) == 0 {
		return int32(n % uint64(t.Count()))
	}
	return t.Available[n%uint64(len(t.Available))]
}

// maxTopicTurns bounds the memory of a producer that goes through topics without end.
const maxTopicTurns = 1 << 16

// topicTurns counts the records of each topic.
type topicTurns struct {
	mu     sync.Mutex
	counts map[string]uint64
}

func (t *topicTurns) next(topic string) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	turn, known := t.counts[topic]
	if !known && (t.counts == nil || len(t.counts) == maxTopicTurns) {
		t.counts = make(map[string]uint64)
	}
	t.counts[topic] = turn + 1
	return turn
}
