package interop

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/interop/clients"
)

// placeOurs returns the partition that one of our partitioners gives a key.
func placeOurs(t *testing.T, p client.Partitioner, key []byte, partitions int32) int32 {
	t.Helper()
	choice, err := p.Partition(client.Record{Topic: "t", Key: key}, client.TopicLayout{Leaders: make([]int32, partitions)})
	must(t, err)
	number, _ := choice.Number()
	return number
}

// partitionerKeys returns keys of 0 to 39 bytes.
func partitionerKeys() (keys [][]byte) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 2000 {
		key := make([]byte, i%40)
		_, _ = random.Read(key) // It never fails.
		keys = append(keys, key)
	}
	return keys
}

var partitionerCounts = []int32{1, 2, 7, 12, 1000}

func TestKeysGoWhereSaramaPutsThem(t *testing.T) {
	ours, theirs := client.SaramaPartitioner(), sarama.NewConfig().Producer.Partitioner("t")
	for _, count := range partitionerCounts {
		for _, key := range partitionerKeys() {
			want, err := theirs.Partition(&sarama.ProducerMessage{Key: sarama.ByteEncoder(key)}, count)
			must(t, err)
			must(t, equal(fmt.Sprintf("key %x among %d", key, count), placeOurs(t, ours, key, count), want))
		}
	}
}

func TestRecordsGoWhereKafkaGoPutsThem(t *testing.T) {
	keys := partitionerKeys()
	for i := 1; i < len(keys); i += 3 {
		keys[i] = nil
	}
	byDefault := kafkago.NewWriter(kafkago.WriterConfig{Brokers: []string{"127.0.0.1:0"}}).Balancer // It dials nothing.
	for theirs, ours := range map[kafkago.Balancer]client.Partitioner{
		byDefault: client.KafkaGoPartitioner(), &kafkago.Hash{}: client.KafkaGoHashPartitioner(),
	} {
		for _, count := range partitionerCounts {
			partitions := make([]int, count)
			for i := range partitions {
				partitions[i] = i
			}
			for _, key := range keys {
				want := int32(theirs.Balance(kafkago.Message{Key: key}, partitions...))
				must(t, equal(fmt.Sprintf("%T: key %x among %d", theirs, key, count), placeOurs(t, ours, key, count), want))
			}
		}
	}
}

func TestKeysGoWhereLibrdkafkaPutsThem(t *testing.T) {
	const partitions = 7
	b := startBroker(t)
	tp, kcat := b.createTopic(t, "placed", partitions), clients.Kcat{Addr: b.Addr}
	keys := slices.DeleteFunc(partitionerKeys(), func(key []byte) bool { return len(key) == 0 })
	var input strings.Builder
	for _, key := range keys {
		fmt.Fprintf(&input, "%x:value\n", key)
	}
	prints(t)(kcat.Run(bounded(t), input.String(), "-P", "-t", tp.name, "-K", ":"))
	output, err := kcat.Run(bounded(t), "", "-C", "-t", tp.name, "-e", "-f", `%k %p\n`)
	must(t, err)
	must(t, equal("records", strings.Count(output, "\n"), len(keys)))
	for line := range strings.Lines(output) {
		key, want, _ := strings.Cut(strings.TrimSpace(line), " ")
		must(t, equal("key "+key, fmt.Sprint(placeOurs(t, client.LibrdkafkaPartitioner(), []byte(key), partitions)), want))
	}
}
