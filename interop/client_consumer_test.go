package interop

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/interop/clients"
)

// writeMinutely writes count records to partition 0, a minute apart, and returns the time of the first.
func (b *broker) writeMinutely(t *testing.T, name string, count int) time.Time {
	t.Helper()
	producer, first := b.newProducer(t), time.Now().Add(-time.Hour).Truncate(time.Second)
	for i := range count {
		at := first.Add(time.Duration(i) * time.Minute)
		producer.Send(bounded(t), client.Record{Topic: name, Partition: client.InPartition(0), Timestamp: at})
	}
	must(t, producer.Flush(bounded(t)))
	return first
}

func seeksByTime(t *testing.T, b *broker, name string) {
	b.createTopic(t, name, 1)
	first := b.writeMinutely(t, name, 10)
	consumer := b.newConsumer(t, client.ConsumerConfig{Topics: []string{name}, Start: client.FromTime(first.Add(5 * time.Minute))})
	must(t, equal("first offset", take(t, consumer, 1)[0].Offset, 5))

	for after, want := range map[time.Duration]int64{-time.Hour: 0, 2 * time.Minute: 2, 7*time.Minute + time.Millisecond: 8} {
		must(t, consumer.SeekAll(bounded(t), client.FromTime(first.Add(after))))
		m := take(t, consumer, 1)[0]
		must(t, errors.Join(equal(fmt.Sprint("offset after ", after), m.Offset, want),
			equal("its time", m.Timestamp.Sub(first), time.Duration(want)*time.Minute)))
	}

	must(t, consumer.SeekAll(bounded(t), client.FromTime(time.Now())))
	b.writeMinutely(t, name, 1)
	must(t, equal("offset after the last record's time", take(t, consumer, 1)[0].Offset, 10))
}

func followsAPattern(t *testing.T, b *broker, name string) {
	early, other := b.createTopic(t, name+".early", 2), b.createTopic(t, name+"-not", 1)
	b.write(t, other, 1)
	consumer := b.newConsumer(t, client.ConsumerConfig{Group: name, Pattern: regexp.MustCompile("^" + name + `\.`)})
	m := join(t, configured{consumer: consumer}, early)
	awaitRecords(t, b.write(t, early, 5), m)

	late := b.createTopic(t, name+".late", 1)
	b.write(t, late, 3)
	eventually(t, func() error { return equal("records received", len(m.records()), 13) })
	must(t, equal("assignment", fmt.Sprint(consumer.Assignment()), fmt.Sprintf("[%s-0 %[1]s-1 %s-0]", early.name, late.name)))
}

func keepsAStaticMembersPlace(t *testing.T, b *broker, name string) {
	tp := b.createTopic(t, name, 4)
	// With an eager assignor, any rebalance revokes partitions.
	cfg := client.ConsumerConfig{Group: name, Topics: []string{name}, Assignors: []client.Assignor{client.AssignRange}}
	var revocations atomic.Int32
	watching := cfg
	watching.OnRevoked = func(context.Context, []client.TopicPartition) error { revocations.Add(1); return nil }
	bystander := b.newConsumer(t, watching)
	watcher := join(t, configured{consumer: bystander}, tp)
	eventually(t, func() error { return b.settled(t, tp, 1) })

	cfg.InstanceID = "static"
	before := b.newConsumer(t, cfg)
	first := join(t, configured{consumer: before}, tp)
	eventually(t, func() error { return b.settled(t, tp, 2) })
	awaitRecords(t, b.write(t, tp, 5), watcher, first)
	assignment, revoked := fmt.Sprint(before.Assignment()), revocations.Load()

	first.leave()
	fresh := b.write(t, tp, 5)
	after := b.newConsumer(t, cfg)
	taken := take(t, after, len(fresh)/2)
	must(t, errors.Join(equal("assignment after the restart", fmt.Sprint(after.Assignment()), assignment),
		equal("first offset after the restart", taken[0].Offset, 5),
		equal("revocations at the other member", revocations.Load(), revoked), b.settled(t, tp, 2)))

	join(t, configured{consumer: b.newConsumer(t, cfg)}, tp)
	for _, err := range after.Records(bounded(t)) {
		if err != nil {
			mustBe(t, err, client.ErrFencedInstance)
		}
	}
}

func processesInKeyOrder(t *testing.T, b *broker, name string) {
	const keys, perKey, poison = 20, 50, 25
	b.createTopic(t, name, 3)
	dead := b.createTopic(t, name+".dead", 1)
	counts, producer := client.NewTopic(name, client.Int32, client.Int32), b.newProducer(t)
	for i := range int32(keys * perKey) {
		counts.Send(t.Context(), producer, i%keys, i/keys)
	}
	must(t, producer.Flush(bounded(t)))

	var mu sync.Mutex
	var seen [keys][]int32
	handle := func(_ context.Context, m client.Message[int32, int32]) error {
		mu.Lock()
		defer mu.Unlock()
		seen[m.Key] = append(seen[m.Key], m.Value)
		if m.Value == poison {
			return errors.New("poison")
		}
		return nil
	}
	consumer := b.newConsumer(t, client.ConsumerConfig{Group: name, Topics: []string{name}})
	stop := inBackground(t, func(ctx context.Context) {
		err := counts.Process(ctx, consumer, client.ProcessConfig{Retries: 1, DeadLetterTopic: dead.name}, handle)
		if !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
	eventually(t, func() error {
		offsets, err := b.admin.FetchOffsets(bounded(t), name)
		var total int64
		for _, committed := range offsets[name] {
			total += committed.At
		}
		return errors.Join(err, equal("records committed", total, keys*perKey))
	})
	stop()

	var want []int32
	for value := range int32(perKey) {
		want = append(want, value)
	}
	want = slices.Insert(want, poison, poison) // Its one retry.
	for key, got := range seen {
		must(t, equal(fmt.Sprint("values of key ", key), fmt.Sprint(got), fmt.Sprint(want)))
	}
	must(t, equal("dead letters", len(b.read(t, dead.name)), keys))
}

// followsARecreatedTopic makes the new topic longer than the old, so that the
// consumer's offset is valid in both.
func followsARecreatedTopic(t *testing.T, b *broker, name string) {
	admin, producer := b.newAdmin(t), b.newProducer(t)
	consumer := b.newConsumer(t, client.ConsumerConfig{Group: name, Topics: []string{name}})
	m := join(t, configured{consumer: consumer}, &topic{name: name})
	var want []string
	for life, count := range []int{5, 20} {
		if life > 0 {
			must(t, admin.DeleteTopics(bounded(t), name))
			// Kafka 2 takes fetches and commits only by name, so there the consumer must see the topic go.
			if strings.HasPrefix(os.Getenv("KLAMM_TEST_BROKER"), "kafka-2.") {
				eventually(t, func() error { return equal("partitions assigned", len(consumer.Assignment()), 0) })
			}
		}
		must(t, admin.CreateTopics(bounded(t), client.TopicSpec{Name: name, Partitions: 1}))
		for offset := range count {
			value := fmt.Sprintf("%d of life %d", offset, life)
			producer.Send(t.Context(), client.Record{Topic: name, Value: []byte(value)})
			want = append(want, value)
		}
		must(t, producer.Flush(bounded(t)))
		eventually(t, func() error {
			var got []string
			for _, r := range m.records() {
				got = append(got, *r.Value)
			}
			return equal("values received", fmt.Sprintf("%q", got), fmt.Sprintf("%q", want))
		})
	}
}

func TestClientCarriesOnAfterTheBrokerIsKilled(t *testing.T) {
	const partitions, perPhase = 3, 6000
	b := startBroker(t)
	tp, producer := b.createTopic(t, "survivor", partitions), b.newProducer(t)
	m := join(t, b.peer(t, "klamm"), tp)
	send := func() {
		for i := range perPhase {
			partition := i % partitions
			value := fmt.Sprint(len(tp.log[partition]))
			tp.expect(partition, clients.Record{Value: &value})
			producer.Send(t.Context(), client.Record{Topic: tp.name, Partition: client.InPartition(int32(partition)), Value: []byte(value)})
		}
	}
	send()
	awaitRecords(t, tp.records(), m)

	send()
	b.Kill() // Some of those records are in flight.
	send()
	must(t, b.Restart(t.Context()))
	b.connect(t)
	must(t, producer.Flush(bounded(t)))
	// Each value is its offset, so a repeat, a loss or a change of order would show.
	awaitRecords(t, tp.records(), m)
	eventually(t, func() error { return b.committed(t, tp) })
}
