package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
)

const (
	group     = "readers"
	producers = 2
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
)

var (
	racks      = []string{"a", "b", "c"}
	partitions = []client.TopicPartition{
		{Topic: plain, Partition: 0}, {Topic: plain, Partition: 1}, {Topic: plain, Partition: 2},
		{Topic: trimmed, Partition: 0}, {Topic: keyed, Partition: 0},
	}
)

func (s *simulation) createTopics() {
	const segmentBytes = "internal.segment.bytes"
	specs := []client.TopicSpec{
		{Name: plain, Partitions: 3, Configs: map[string]string{segmentBytes: "4096"}},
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
		if err := s.Admin().AlterBrokerConfigs(s.t.Context(), client.AllBrokers, rate); err != nil {
			s.t.Fatal(err)
		}
	}
}

func partitionName(topic string, partition int32) string {
	return topic + "-" + strconv.Itoa(int(partition))
}

func nameOf(p client.TopicPartition) string { return partitionName(p.Topic, p.Partition) }

// workload is a set of clients that note all that they do and see.
type workload struct {
	*simulation
	admin *client.Admin

	clients sync.WaitGroup
	// Clients begin no step once working has ended, and give up the one in hand once waiting has.
	working, waiting         context.Context
	stopWorking, stopWaiting context.CancelFunc

	mu sync.Mutex
	// settled is each producer's last acknowledged offset in the trimmed topic. A trim past that could leave a new
	// replica with no trace of the producer, and Kafka's protocol then cannot tell a retry.
	settled [producers]int64
}

func startWorkload(s *simulation) *workload {
	w := &workload{simulation: s}
	w.waiting, w.stopWaiting = context.WithCancel(context.Background())
	w.working, w.stopWorking = context.WithCancel(w.waiting)
	w.admin = must(client.NewAdmin(client.AdminConfig{Brokers: s.Addrs(), Connection: w.connection(), Logger: s.Logger(), Timeout: time.Hour}))
	for id := range producers {
		w.launch(func(random *rand.Rand) error { return w.produce(id, random) })
	}
	w.launch(func(*rand.Rand) error { return w.follow(1, "") })
	w.launch(func(random *rand.Rand) error { return w.follow(2, choose(random, racks...)) })
	w.launch(w.consumeInGroup)
	w.launch(w.administer)
	return w
}

func (w *workload) connection() client.Connection {
	return client.Connection{Dial: w.Dial, RequestTimeout: 4 * time.Second, SetupTimeout: time.Second, SetupTimeoutMax: 2 * time.Second}
}

func (w *workload) launch(run func(*rand.Rand) error) {
	random := rand.New(rand.NewPCG(w.random.Uint64(), 0))
	w.clients.Go(func() { w.check(run(random)) })
}

// check notes an error, unless it comes of the workload's own end.
func (w *workload) check(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		w.note(checker.Error, "%v", err)
	}
}

// pause reports whether the workload goes on after it.
func (w *workload) pause(random *rand.Rand, longest time.Duration) bool {
	select {
	case <-time.After(time.Duration(random.Int64N(int64(longest)))):
		return true
	case <-w.working.Done():
		return false
	}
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
func (w *workload) produce(id int, random *rand.Rand) error {
	producer := w.newProducer(choose(random, 200, 900))
	for number, hurried := 0, 0; w.working.Err() == nil; hurried-- {
		longest := pace
		if hurried > 0 {
			longest = stirTime / 2
		}
		select {
		case <-w.stirs:
			hurried = 4
		case <-time.After(time.Duration(random.Int64N(int64(longest)))):
		}
		for range 1 + random.IntN(6) {
			to, key := choose(random, partitions...), ""
			if to.Topic == keyed {
				key = strconv.Itoa(number/50*keys + random.IntN(keys)) // Keys fall out of use, so that some stay deleted.
			}
			w.send(producer, to, checker.Record{Producer: id, Number: number}, key, key != "" && random.IntN(3) == 0)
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

// send names the record in a header, because a tombstone has no value.
func (w *workload) send(producer *client.Producer, to client.TopicPartition, record checker.Record, key string, tombstone bool) {
	name := fmt.Appendf(nil, "%d %d", record.Producer, record.Number)
	r := client.Record{Topic: to.Topic, Partition: client.InPartition(to.Partition), Headers: []client.Header{{Key: "r", Value: name}}}
	if key != "" {
		r.Key = []byte(key)
	}
	if !tombstone {
		r.Value = name
	}
	if w.variant == bulky && to.Topic != keyed && record.Number%20 == 0 {
		r.Value = append(make([]byte, bulkBytes), name...)
	}
	w.history.Add(checker.Event{Kind: checker.Send, Partition: nameOf(to), Record: record, Key: key, Tombstone: tombstone})
	producer.SendFunc(w.waiting, r, func(stored client.Metadata, err error) {
		if err != nil {
			if w.waiting.Err() == nil {
				w.note(checker.Error, "send %v to %s: %v", record, nameOf(to), err)
			}
			return
		}
		w.history.Add(checker.Event{Kind: checker.Ack, Partition: nameOf(to), Record: record, Offset: stored.Offset})
		if to.Topic == trimmed && record.Producer < producers {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.settled[record.Producer] = stored.Offset
		}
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
	for w.pause(random, pace) {
		if err := choose(random, w.trim, w.trim, w.askForProducerID, w.passThroughTopic)(); err != nil {
			return err
		}
	}
	return nil
}

func (w *workload) trim() error {
	w.mu.Lock()
	offset := min(w.settled[0], w.settled[1])
	w.mu.Unlock()
	at := client.TopicPartition{Topic: trimmed}
	w.history.Add(checker.Event{Kind: checker.Trim, Partition: nameOf(at), Offset: offset})
	if _, err := w.admin.Trim(w.waiting, client.Offsets{at: offset}); err != nil {
		return fmt.Errorf("trim to %d: %w", offset, err)
	}
	w.history.Add(checker.Event{Kind: checker.Trimmed, Partition: nameOf(at), Offset: offset})
	return nil
}

func (w *workload) askForProducerID() error {
	resp, err := w.admin.Request(w.waiting, kmsg.NewPtrInitProducerIDRequest())
	if granted, ok := resp.(*kmsg.InitProducerIDResponse); ok && err == nil && granted.ErrorCode == 0 {
		w.history.Add(checker.Event{Kind: checker.Grant, ProducerID: granted.ProducerID})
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
