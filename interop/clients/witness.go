package clients

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/checker"
)

// WitnessPartitions is how many partitions a witness's topic must have.
const WitnessPartitions = 6

// A Witness works on a topic of its own until ctx ends, and notes all that it does and learns, for the checker:
//   - An idempotent producer sends a record every few milliseconds, to each partition in turn. The value is its number.
//   - The one member of a group that is named after the topic reads, commits what it has read, and fetches the commit.
//   - An error that the library hands to the application is an event of kind [checker.Error].
//
// Partitions are named by [PartitionName]. Requests time out after two seconds, so that a short fault leads to retries.
type Witness func(ctx context.Context, addrs []string, topic string, note func(checker.Event)) error

// Witnesses returns the clients that can be one, by name.
func Witnesses() map[string]Witness {
	return map[string]Witness{
		"java":            witnessProgram(javaProgram, "Witness"),
		"confluent-kafka": witnessProgram(pythonProgram, "confluent_witness.py"),
		"franz-go":        franzWitness,
	}
}

// PartitionName names a partition in a witness's events.
func PartitionName(topic string, partition int32) string { return fmt.Sprint(topic, "-", partition) }

// witnessProgram runs a program that takes the addresses, the topic and the number
// of partitions as arguments, and prints an event a line, as JSON, until SIGTERM.
func witnessProgram(install func(context.Context, string) (program, error), name string) Witness {
	return func(ctx context.Context, addrs []string, topic string, note func(checker.Event)) error {
		p, err := install(ctx, name)
		if err != nil {
			return err
		}
		return p.follow(ctx, "", []string{strings.Join(addrs, ","), topic, strconv.Itoa(WitnessPartitions)}, func(line string) error {
			var e checker.Event
			err := json.Unmarshal([]byte(line), &e)
			if err == nil {
				note(e)
			}
			return err
		})
	}
}

type franzWitnessRun struct {
	client *kgo.Client
	topic  string
	note   func(checker.Event)
	tried  map[int32]int64 // The highest commits so far, since they must not fall after a rebalance.
}

func franzWitness(ctx context.Context, addrs []string, topic string, note func(checker.Event)) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
		kgo.ProduceRequestTimeout(time.Second), kgo.FetchMaxWait(500*time.Millisecond), kgo.RequestTimeoutOverhead(time.Second),
		kgo.MetadataMinAge(250*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	w := franzWitnessRun{client, topic, note, map[int32]int64{}}
	var producing sync.WaitGroup
	producing.Go(func() { w.produce(ctx) })
	for ctx.Err() == nil {
		w.consume(ctx)
		time.Sleep(50 * time.Millisecond)
	}
	producing.Wait()
	lastCall, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	return client.Flush(lastCall)
}

// failed notes an error, unless that only says that the run is over.
func (w franzWitnessRun) failed(ctx context.Context, doing string, err error) bool {
	if err != nil && ctx.Err() == nil {
		w.note(checker.Event{Kind: checker.Error, Note: fmt.Sprintf("%s: %v", doing, err)})
	}
	return err != nil
}

func (w franzWitnessRun) noteRecord(kind checker.Kind, r *kgo.Record) {
	number, err := strconv.Atoi(string(r.Value))
	if err != nil {
		number = -1 // Which was never sent.
	}
	w.note(checker.Event{Kind: kind, Partition: PartitionName(w.topic, r.Partition), Record: checker.Record{Number: number}, Offset: r.Offset})
}

func (w franzWitnessRun) noteCommit(kind checker.Kind, partition int32, offset int64) {
	w.note(checker.Event{Kind: kind, Partition: PartitionName(w.topic, partition), Group: w.topic, Offset: offset})
}

func (w franzWitnessRun) produce(ctx context.Context) {
	lasting := context.WithoutCancel(ctx)
	for number := 0; ctx.Err() == nil; number++ {
		r := &kgo.Record{Topic: w.topic, Partition: int32(number % WitnessPartitions), Value: []byte(strconv.Itoa(number))}
		w.noteRecord(checker.Send, r)
		w.client.Produce(lasting, r, func(r *kgo.Record, err error) {
			if !w.failed(lasting, "produce", err) {
				w.noteRecord(checker.Ack, r)
			}
		})
		time.Sleep(3 * time.Millisecond)
	}
}

func (w franzWitnessRun) consume(ctx context.Context) {
	fetches := w.client.PollFetches(ctx)
	w.failed(ctx, "poll", fetches.Err())
	last := map[int32]*kgo.Record{}
	for r := range fetches.RecordsAll() {
		w.noteRecord(checker.Read, r)
		if r.Offset >= w.tried[r.Partition] {
			w.tried[r.Partition], last[r.Partition] = r.Offset+1, r
		}
	}
	if len(last) == 0 {
		return
	}
	for partition := range last {
		w.noteCommit(checker.Commit, partition, w.tried[partition])
	}
	if !w.failed(ctx, "commit", w.client.CommitRecords(ctx, slices.Collect(maps.Values(last))...)) {
		for partition := range last {
			w.noteCommit(checker.Committed, partition, w.tried[partition])
		}
	}
	offsets, err := kadm.NewClient(w.client).FetchOffsets(ctx, w.topic)
	if !w.failed(ctx, "fetch the commits", errors.Join(err, offsets.Error())) {
		for partition := range int32(WitnessPartitions) {
			offset, ok := offsets.Lookup(w.topic, partition)
			if !ok {
				offset.At = -1
			}
			w.noteCommit(checker.FetchCommit, partition, offset.At)
		}
	}
}
