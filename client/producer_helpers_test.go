package client_test

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// producerRig is a producer in a bubble, with a topic "t" on scripted brokers or on a real one behind a relay.
type producerRig struct {
	*client.Producer
	t       *testing.T
	log     *capturedLog
	cluster *clienttest.Cluster
	relay   *clienttest.Relay
	machine *nodetest.Machine
}

func producerOnScript(t *testing.T, brokers, partitions int, cfg client.ProducerConfig, test func(*testing.T, *producerRig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &producerRig{t: t, cluster: clienttest.NewCluster(t, memnet.New(), brokers)}
		r.cluster.SetTopic("t", partitions)
		cfg.Brokers, cfg.Connection.Dial = r.cluster.Addrs, r.cluster.Dial
		r.run(cfg, test)
	})
}

func producerOnNode(t *testing.T, partitions int32, cfg client.ProducerConfig, test func(*testing.T, *producerRig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &producerRig{t: t, machine: nodetest.Start(t, nil)}
		r.machine.CreateTopic("t", partitions, nil)
		r.relay = clienttest.NewRelay(t, r.machine.Net, nodetest.Addr)
		cfg.Brokers, cfg.Connection.Dial = []string{r.relay.Addr}, r.relay.Dial
		r.run(cfg, test)
	})
}

func (r *producerRig) run(cfg client.ProducerConfig, test func(*testing.T, *producerRig)) {
	r.log = new(capturedLog)
	cfg.Logger = slog.New(slog.NewTextHandler(r.log, nil))
	var err error
	if r.Producer, err = client.NewProducer(cfg); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() {
		_ = r.Close(r.t.Context()) // The context has ended, so this gives up what is left.
		synctest.Wait()
		if s := r.Stats(); s.BufferAvailableBytes != s.BufferBytes || s.RequestsInFlight != 0 {
			r.t.Errorf("after Close, %d of %d bytes are free and %d requests in flight", s.BufferAvailableBytes, s.BufferBytes, s.RequestsInFlight)
		}
	})
	test(r.t, r)
}

// to sends a value to a partition of "t".
func (r *producerRig) to(partition int32, value string) client.Future {
	return r.Send(r.t.Context(), client.Record{Topic: "t", Partition: client.InPartition(partition), Value: []byte(value)})
}

func (r *producerRig) stored(f client.Future) client.Metadata {
	r.t.Helper()
	meta, err := f.Wait(r.t.Context())
	if err != nil {
		r.t.Fatal(err)
	}
	return meta
}

func (r *producerRig) failed(f client.Future, mention string, kinds ...error) error {
	r.t.Helper()
	meta, err := f.Wait(r.t.Context())
	producerWantError(r.t, err, mention, kinds...)
	if meta.Offset != -1 {
		r.t.Errorf("a failed record has offset %d", meta.Offset)
	}
	return err
}

func (r *producerRig) flush() {
	r.t.Helper()
	if err := r.Flush(r.t.Context()); err != nil {
		r.t.Fatal(err)
	}
}

// warm makes the connections to the leaders of the first partitions, with one record for each.
func (r *producerRig) warm(partitions int32) {
	for p := range partitions {
		r.stored(r.to(p, "warm"))
	}
}

// onProduce shows hook each Produce request from now on, counted from 1.
func (r *producerRig) onProduce(hook func(n int, c *clienttest.Call)) {
	var server interface {
		Intercept(func(*clienttest.Call))
		Count(kmsg.Key) int
	} = r.relay
	if r.cluster != nil {
		server = r.cluster
	}
	before := server.Count(kmsg.Produce)
	server.Intercept(func(c *clienttest.Call) {
		if c.Key == kmsg.Produce {
			hook(c.N-before, c)
		}
	})
}

// values returns what a partition has stored.
func (r *producerRig) values(topic string, partition int32) (values []string) {
	if r.machine != nil {
		return r.machine.Values(topic, partition)
	}
	coder := record.NewCoder()
	for _, batch := range r.cluster.Batches(topic, partition) {
		for rec, err := range coder.Records(batch) {
			if err != nil {
				r.t.Fatal(err)
			}
			values = append(values, string(rec.Value))
		}
	}
	return values
}

func (r *producerRig) wantValues(partition int32, want ...string) {
	r.t.Helper()
	if got := r.values("t", partition); !slices.Equal(got, want) {
		r.t.Errorf("partition %d has %d values %.300q, want %d: %.300q", partition, len(got), strings.Join(got, " "), len(want), strings.Join(want, " "))
	}
}

// producedBatches returns the batches of a Produce request, by partition.
func producedBatches(c *clienttest.Call) map[int32]record.Batch {
	batches := make(map[int32]record.Batch)
	for _, topic := range c.Request.(*kmsg.ProduceRequest).Topics {
		for _, p := range topic.Partitions {
			batches[p.Partition] = p.Records
		}
	}
	return batches
}

// producerAnswer is the first partition's part of the usual reply, for a hook to change.
func producerAnswer(c *clienttest.Call) *kmsg.ProduceResponseTopicPartition {
	return &c.Serve().(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

func producerWantError(t *testing.T, err error, mention string, kinds ...error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), mention) {
		t.Fatalf("got error %v, want one that mentions %q", err, mention)
	}
	for _, kind := range kinds {
		if !errors.Is(err, kind) {
			t.Errorf("error %q does not match %q", err, kind)
		}
	}
}

func producerWantElapsed(t *testing.T, since time.Time, want time.Duration) {
	t.Helper()
	if got := time.Since(since); got != want {
		t.Errorf("took %v, want %v", got, want)
	}
}

func producerNumbers(n int) []string {
	numbers := make([]string, n)
	for i := range numbers {
		numbers[i] = strconv.Itoa(i)
	}
	return numbers
}

func producerPause(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

type capturedLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *capturedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *capturedLog) count(phrase string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), phrase)
}

func (l *capturedLog) has(phrase string) bool { return l.count(phrase) > 0 }
