package faulttest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/brokertest"
	klamm "github.com/klamm-io/klamm/client"
)

const rollingPartitions = 3

func TestRollingRestartShowsApplicationsNoError(t *testing.T) {
	for name, controllers := range map[string]int{"combined roles": 0, "separate roles": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				c := brokertest.Start(t, brokertest.Nodes(3), brokertest.Controllers(controllers),
					brokertest.Topic(orders, rollingPartitions), brokertest.Setting("offsets.topic.num.partitions", "3"))
				for i, a := range c.Nodes() { // With a distance, to find a node dead is slower than for it to hand over.
					for _, b := range c.Nodes()[:i] {
						c.Delay(a, b, time.Millisecond)
					}
				}
				app := &application{t: t, cluster: c}
				app.start()
				for _, id := range c.Nodes() {
					time.Sleep(time.Second)
					c.Stop(id)
					for n := range int32(rollingPartitions) {
						if slices.Contains(c.InSync(orders, n), id) {
							t.Errorf("node %d stopped before it had handed over partition %d", id, n)
						}
					}
					time.Sleep(time.Second)
					c.Restart(id)
					c.WaitHealthy()
				}
				time.Sleep(11 * time.Second) // Leadership moves once more, back to the preferred replicas.
				app.finish()
			})
		})
	}
}

// application writes numbers, and reads them both alone and in a group. Any error, warning or stall fails its test.
type application struct {
	t       *testing.T
	cluster *brokertest.Cluster

	stopWriting, stopReading context.CancelFunc
	writer, readers          sync.WaitGroup
	written                  int64
	read                     [2]atomic.Int64
	assignments              atomic.Int32
}

func (a *application) Write(line []byte) (int, error) {
	a.t.Errorf("a client logged %s", strings.TrimSpace(string(line)))
	return len(line), nil
}

func (a *application) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(a, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (a *application) start() {
	var writing, reading context.Context
	writing, a.stopWriting = context.WithCancel(a.t.Context())
	reading, a.stopReading = context.WithCancel(a.t.Context())
	a.t.Cleanup(a.readers.Wait)
	a.t.Cleanup(a.writer.Wait)
	a.writer.Go(func() { a.report("write", a.produce(writing)) })
	for i, group := range []string{"", shippers} {
		a.readers.Go(func() { a.report("read", a.consume(reading, group, &a.read[i])) })
	}
}

func (a *application) report(what string, err error) {
	if err != nil {
		a.t.Errorf("%s: %v", what, err)
	}
}

// produce deals the numbers to the partitions in turn, so each has a known offset.
func (a *application) produce(ctx context.Context) error {
	producer, err := klamm.NewProducer(klamm.ProducerConfig{
		Brokers: a.cluster.Addrs(), Connection: klamm.Connection{Dial: a.cluster.Dial}, Logger: a.logger(),
	})
	if err != nil {
		return err
	}
	defer producer.Close(a.t.Context())
	for ; ctx.Err() == nil; a.written++ {
		began := time.Now()
		r := klamm.Record{Topic: orders, Partition: klamm.InPartition(int32(a.written % rollingPartitions)), Value: fmt.Append(nil, a.written)}
		if _, err := producer.Send(a.t.Context(), r).Wait(a.t.Context()); err != nil {
			return err
		}
		if took := time.Since(began); took > atOnce {
			return fmt.Errorf("record %d took %v", a.written, took)
		}
		time.Sleep(50 * time.Millisecond)
	}
	return nil
}

func (a *application) consume(ctx context.Context, group string, read *atomic.Int64) error {
	cfg := klamm.ConsumerConfig{
		Brokers: a.cluster.Addrs(), Connection: klamm.Connection{Dial: a.cluster.Dial}, Logger: a.logger(),
		Group: group, Topics: []string{orders}, Start: klamm.FromEarliest(),
	}
	if group != "" {
		cfg.OnAssigned = func(context.Context, []klamm.TopicPartition) error {
			a.assignments.Add(1)
			return nil
		}
	}
	consumer, err := klamm.NewConsumer(cfg)
	if err != nil {
		return err
	}
	defer func() { a.report("close", consumer.Close(a.t.Context())) }()
	var next [rollingPartitions]int64
	for m, err := range consumer.Records(ctx) {
		if ctx.Err() != nil {
			break
		}
		if err == nil && group != "" {
			err = consumer.Commit(ctx, m)
		}
		if err != nil {
			return err
		}
		if want := next[m.Partition]*rollingPartitions + int64(m.Partition); string(m.Value) != strconv.FormatInt(want, 10) {
			return fmt.Errorf("got %q, want %d", m.Value, want)
		}
		next[m.Partition]++
		read.Add(1)
	}
	return nil
}

func (a *application) finish() {
	a.stopWriting()
	a.writer.Wait()
	time.Sleep(time.Second)
	a.stopReading()
	a.readers.Wait()
	if alone, grouped := a.read[0].Load(), a.read[1].Load(); a.written == 0 || alone != a.written || grouped != a.written {
		a.t.Errorf("of %d records, the consumer read %d and the group %d", a.written, alone, grouped)
	}
	if count := a.assignments.Load(); count != 1 {
		a.t.Errorf("the group was assigned its partitions %d times", count)
	}
}
