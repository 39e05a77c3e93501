package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
)

const (
	group = "readers"
	// auditor is the producer of the last record in each partition.
	auditor   = 0
	keys      = 6
	bulkBytes = 300 << 10
	// stirTime is about how long a producer stays busy once it is stirred.
	stirTime = 40 * time.Millisecond
	// pace is the longest pause between a client's steps.
	pace = 2 * time.Second
)

// The topics. Nothing is ever deleted from plain, so that no loss can hide there.
const (
	plain   = "plain"
	trimmed = "trimmed"
	keyed   = "keyed"

	plainPartitions = 3
	segmentBytes    = "internal.segment.bytes"
)

var (
	racks      = []string{"a", "b", "c"}
	topics     = []string{plain, trimmed, keyed}
	partitions = []client.TopicPartition{
		{Topic: plain, Partition: 0}, {Topic: plain, Partition: 1}, {Topic: plain, Partition: 2},
		{Topic: trimmed, Partition: 0}, {Topic: keyed, Partition: 0},
	}
)

func (s *simulation) createTopics() {
	specs := []client.TopicSpec{
		{Name: plain, Partitions: plainPartitions, Configs: map[string]string{segmentBytes: "4096"}},
		{Name: trimmed, Partitions: 1, Configs: map[string]string{segmentBytes: "1024"}},
		{Name: keyed, Partitions: 1, Configs: map[string]string{
			segmentBytes: "1024", "cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "1000",
		}},
	}
	for _, spec := range specs {
		switch {
		case s.variant == bulky && spec.Name != keyed:
			spec.Configs[segmentBytes] = strconv.Itoa(4 * bulkBytes)
		case s.variant == cached:
			spec.Configs["write.caching"] = "true"
		case s.variant == throttled:
			spec.Configs["leader.replication.throttled.replicas"], spec.Configs["follower.replication.throttled.replicas"] = "*", "*"
		}
	}
	s.CreateTopics(specs...)
	if s.variant == throttled {
		rate := client.SetConfig(choose(s.random, "leader", "follower")+".replication.throttled.rate", "3000")
		s.require(s.Admin().AlterBrokerConfigs(s.t.Context(), client.AllBrokers, rate))
	}
}

func partitionName(topic string, partition int32) string {
	return topic + "-" + strconv.Itoa(int(partition))
}

func nameOf(p client.TopicPartition) string { return partitionName(p.Topic, p.Partition) }

// workload is a set of clients that note all that they do and see.
type workload struct {
	*simulation
	admin   *client.Admin
	numbers atomic.Int64 // Of clients and transactions.

	clients sync.WaitGroup
	// Clients begin no step once working has ended, and give up the one in hand once waiting has.
	working, waiting         context.Context
	stopWorking, stopWaiting context.CancelFunc

	mu sync.Mutex
	// settled is each producer's last acknowledged offset in the trimmed topic. A trim past that could leave a new
	// replica with no trace of the producer, and Kafka's protocol then cannot tell a retry.
	settled map[int]int64
}

func startWorkload(s *simulation) *workload {
	w := &workload{simulation: s, settled: map[int]int64{}}
	w.waiting, w.stopWaiting = context.WithCancel(context.Background())
	w.working, w.stopWorking = context.WithCancel(w.waiting)
	w.admin = must(client.NewAdmin(client.AdminConfig{Brokers: s.Addrs(), Connection: w.connection(), Logger: s.Logger(), Timeout: time.Hour}))
	for _, run := range append(steps((*workload).produce, (*workload).follow), s.theme.clients...) {
		random := rand.New(rand.NewPCG(s.random.Uint64(), 0))
		w.clients.Go(func() { w.check(run(w, random)) })
	}
	return w
}

func (w *workload) nextNumber() int { return int(w.numbers.Add(1)) }

func (w *workload) connection() client.Connection {
	return client.Connection{Dial: w.Dial, RequestTimeout: 4 * time.Second, SetupTimeout: time.Second, SetupTimeoutMax: 2 * time.Second}
}

// check notes an error, unless it comes of the workload's own end.
func (w *workload) check(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		w.note(checker.Error, "%v", err)
	}
}

// pause reports whether the workload goes on after it.
func (w *workload) pause(random *rand.Rand, longest time.Duration) bool {
	return sleep(w.working, random, longest)
}

// rhythm paces a producer: it is slow, but for a moment after a stir.
type rhythm struct {
	*workload
	random  *rand.Rand
	longest time.Duration
	hurried int
}

func (w *workload) newRhythm(random *rand.Rand, longest time.Duration) *rhythm {
	return &rhythm{workload: w, random: random, longest: longest}
}

// wait reports whether the workload goes on after it.
func (r *rhythm) wait() bool {
	longest := r.longest
	if r.hurried--; r.hurried > 0 {
		longest = stirTime / 2
	}
	select {
	case <-r.stirs:
		r.hurried = 4
	case <-time.After(time.Duration(r.random.Int64N(int64(longest)))):
	}
	return r.working.Err() == nil
}

// finish lets every client complete its step, which on a healthy cluster it must.
func (w *workload) finish() {
	w.stopWorking()
	defer time.AfterFunc(patience, func() {
		w.note(checker.Unhealthy, "a client is still waiting, %v after the cluster became healthy", patience)
		w.stopWaiting()
	}).Stop()
	w.clients.Wait()
}

func (w *workload) close() {
	w.stopWaiting()
	w.clients.Wait()
	w.admin.Close()
}

func (w *workload) newProducer(batchBytes int) *client.Producer {
	return must(client.NewProducer(client.ProducerConfig{
		Brokers: w.Addrs(), Connection: w.connection(), Logger: w.Logger(),
		BatchBytes: batchBytes, DeliveryTimeout: time.Hour, MaxBlock: time.Hour,
	}))
}

// produce sends bursts without waiting for them, so that retries meet later batches.
func (w *workload) produce(random *rand.Rand) error {
	id, producer := w.nextNumber(), w.newProducer(choose(random, 200, 900))
	w.settle(id, 0)
	for number, rhythm := 0, w.newRhythm(random, pace); rhythm.wait(); {
		for range 1 + random.IntN(6) {
			w.deliver(producer, chooseSend(random, checker.Record{Producer: id, Number: number}))
			number++
		}
	}
	return w.closeProducer(producer)
}

func (w *workload) closeProducer(producer *client.Producer) error {
	if err := producer.Close(w.waiting); err != nil && w.waiting.Err() == nil {
		return fmt.Errorf("close a producer: %w", err)
	}
	return nil
}

// outgoing is a record that is yet to be sent.
type outgoing struct {
	to          client.TopicPartition
	record      checker.Record
	key         string
	tombstone   bool
	transaction int
}

func chooseSend(random *rand.Rand, record checker.Record) outgoing {
	out := outgoing{to: choose(random, partitions...), record: record}
	if out.to.Topic == keyed {
		out.key = strconv.Itoa(record.Number/50*keys + random.IntN(keys)) // Keys fall out of use, so that some stay deleted.
		out.tombstone = random.IntN(3) == 0
	}
	return out
}

// deliver sends a record that must arrive.
func (w *workload) deliver(producer *client.Producer, out outgoing) {
	w.send(producer, out, func(offset int64, err error) {
		if err != nil && w.waiting.Err() == nil {
			w.note(checker.Error, "send %v to %s: %v", out.record, nameOf(out.to), err)
		}
		if err == nil && out.to.Topic == trimmed {
			w.settle(out.record.Producer, offset)
		}
	})
}

func (w *workload) settle(producer int, offset int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.settled[producer] = offset
}

// sender is a producer or a transaction.
type sender interface {
	SendFunc(context.Context, client.Record, func(client.Metadata, error))
}

// send names the record in a header, because a tombstone has no value.
func (w *workload) send(by sender, out outgoing, done func(offset int64, err error)) {
	name := fmt.Appendf(nil, "%d %d", out.record.Producer, out.record.Number)
	r := client.Record{Topic: out.to.Topic, Partition: client.InPartition(out.to.Partition), Headers: []client.Header{{Key: "r", Value: name}}}
	if out.key != "" {
		r.Key = []byte(out.key)
	}
	if !out.tombstone {
		r.Value = name
	}
	if w.variant == bulky && out.to.Topic != keyed && out.record.Number%20 == 19 {
		r.Value = append(make([]byte, bulkBytes), name...)
	}
	w.add(checker.Event{
		Kind: checker.Send, Partition: nameOf(out.to), Record: out.record, Key: out.key, Tombstone: out.tombstone, Transaction: out.transaction,
	})
	by.SendFunc(w.waiting, r, func(stored client.Metadata, err error) {
		if err == nil {
			w.add(checker.Event{Kind: checker.Ack, Partition: nameOf(out.to), Record: out.record, Offset: stored.Offset})
		}
		done(stored.Offset, err)
	})
}

func recordOf(m client.RawMessage) (record checker.Record) {
	name, _ := m.Header("r")
	if _, err := fmt.Sscan(string(name), &record.Producer, &record.Number); err != nil {
		return checker.Record{Producer: -1} // A phantom.
	}
	return record
}

// administer trims, asks for producer ids, and creates and deletes a topic, while the faults go on.
func (w *workload) administer(random *rand.Rand) error {
	time.Sleep(time.Millisecond) // For every producer to be known.
	for w.pause(random, pace) {
		if err := choose(random, w.trim, w.trim, w.askForProducerID, w.passThroughTopic)(); err != nil {
			return err
		}
	}
	return nil
}

func (w *workload) trim() error {
	w.mu.Lock()
	offset := slices.Min(slices.Collect(maps.Values(w.settled)))
	w.mu.Unlock()
	at := client.TopicPartition{Topic: trimmed}
	w.add(checker.Event{Kind: checker.Trim, Partition: nameOf(at), Offset: offset})
	if _, err := w.admin.Trim(w.waiting, client.Offsets{at: offset}); err != nil {
		return fmt.Errorf("trim to %d: %w", offset, err)
	}
	w.add(checker.Event{Kind: checker.Trimmed, Partition: nameOf(at), Offset: offset})
	return nil
}

func (w *workload) askForProducerID() error {
	resp, err := w.admin.Request(w.waiting, kmsg.NewPtrInitProducerIDRequest())
	if granted, ok := resp.(*kmsg.InitProducerIDResponse); ok && err == nil && granted.ErrorCode == 0 {
		w.add(checker.Event{Kind: checker.Grant, ProducerID: granted.ProducerID})
	}
	return nil
}

// passThroughTopic only keeps the metadata changing. Either call may fail, as when an earlier one comes late.
func (w *workload) passThroughTopic() error {
	if w.admin.CreateTopics(w.working, client.TopicSpec{Name: "passing", Partitions: 1, ReplicationFactor: 3}) != nil {
		_ = w.admin.DeleteTopics(w.working, "passing")
	}
	return nil
}

// must is for calls that fail only on a bad setting.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
