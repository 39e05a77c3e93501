package client_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/client"
)

// typedLayout has four partitions, of which 1 has no leader.
var typedLayout = client.TopicLayout{Leaders: []int32{0, -1, 0, 0}, Available: []int32{0, 2, 3}}

func typedPlace(t *testing.T, p client.Partitioner, r client.Record, layout client.TopicLayout, times int) (numbers []int32) {
	t.Helper()
	for range times {
		choice, err := p.Partition(r, layout)
		number, chosen := choice.Number()
		if err != nil || !chosen {
			t.Fatalf("got %v, %v", choice, err)
		}
		numbers = append(numbers, number)
	}
	return numbers
}

func typedDistinct(numbers []int32) []int32 {
	return slices.Compact(slices.Sorted(slices.Values(numbers)))
}

func TestRoundRobinIsExactWhenEachRecordOpensABatch(t *testing.T) {
	cfg := client.ProducerConfig{Partitioner: client.RoundRobinPartitioner(), BatchBytes: client.Off}
	typedTest(t, 4, cfg, func(t *testing.T, ctx context.Context, r *typedRig) {
		r.node.CreateTopic("u", 4, nil)
		counts := map[client.TopicPartition]int{}
		for range 4 * 5 {
			for _, topic := range []string{"t", "u"} {
				typedCounts.Named(topic).SendFunc(ctx, r.p, "same key", 1, func(meta client.Metadata, _ error) {
					counts[client.TopicPartition{Topic: meta.Topic, Partition: meta.Partition}]++
				})
			}
		}
		typedOK(t, r.p.Flush(ctx))
		typedEqual(t, slices.Collect(maps.Values(counts)), slices.Repeat([]int{5}, 8))
	})
}

func TestRoundRobinSkipsPartitionsWithoutALeader(t *testing.T) {
	typedEqual(t, typedPlace(t, client.RoundRobinPartitioner(), client.Record{}, typedLayout, 4), []int32{0, 2, 3, 0})
	noLeaders := client.TopicLayout{Leaders: []int32{-1, -1}}
	typedEqual(t, typedPlace(t, client.RoundRobinPartitioner(), client.Record{}, noLeaders, 3), []int32{0, 1, 0})
}

// The hashes are the published check values of FNV-1a and CRC-32. The interop module compares with the libraries.
func TestForeignPartitionersHashOverAllPartitions(t *testing.T) {
	layout := client.TopicLayout{Leaders: make([]int32, 1000), Available: []int32{0}}
	place := func(p client.Partitioner, key string) int32 {
		return typedPlace(t, p, client.Record{Key: []byte(key)}, layout, 1)[0]
	}
	for _, p := range []client.Partitioner{client.SaramaPartitioner(), client.KafkaGoHashPartitioner()} {
		typedEqual(t, place(p, ""), (1<<32-0x811c9dc5)%1000)
		typedEqual(t, place(p, "foobar"), (1<<32-0xbf9cf968)%1000)
		typedEqual(t, place(p, "fo"), 0x6222e842%1000)
	}
	typedEqual(t, place(client.LibrdkafkaPartitioner(), "123456789"), 0xcbf43926%1000)
}

func TestSaramaPartitionerScattersKeylessRecordsOverLeaders(t *testing.T) {
	typedEqual(t, typedDistinct(typedPlace(t, client.SaramaPartitioner(), client.Record{}, typedLayout, 200)), typedLayout.Available)
}

func TestKafkaGoPartitionersTakeAllPartitionsInTurn(t *testing.T) {
	want := []int32{0, 1, 2, 3, 0}
	typedEqual(t, typedPlace(t, client.KafkaGoPartitioner(), client.Record{Key: []byte("k")}, typedLayout, 5), want)
	typedEqual(t, typedPlace(t, client.KafkaGoHashPartitioner(), client.Record{}, typedLayout, 5), want)
}

func TestLibrdkafkaPartitionerMovesNullAndEmptyKeysEveryTenMilliseconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := client.LibrdkafkaPartitioner()
		var stays []int32
		for range 200 {
			first := typedPlace(t, p, client.Record{}, typedLayout, 1)
			time.Sleep(9 * time.Millisecond)
			typedEqual(t, typedPlace(t, p, client.Record{Key: []byte{}}, typedLayout, 1), first)
			time.Sleep(time.Millisecond)
			stays = append(stays, first...)
		}
		typedEqual(t, typedDistinct(stays), typedLayout.Available)
	})
}

func TestOptionalPartitionersAllocateNothing(t *testing.T) {
	for _, p := range []client.Partitioner{
		client.RoundRobinPartitioner(), client.SaramaPartitioner(), client.KafkaGoHashPartitioner(), client.LibrdkafkaPartitioner(),
	} {
		for _, key := range [][]byte{nil, []byte("key")} {
			typedEqual(t, testing.AllocsPerRun(100, func() { _, _ = p.Partition(client.Record{Topic: "t", Key: key}, typedLayout) }), 0)
		}
	}
}
