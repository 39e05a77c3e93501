package cli

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/inspect"
)

const (
	// stampBytes begin each value: the run's mark, which tells its records from others', and when it was due.
	stampBytes = 16
	// benchSilence is how long the consumers may get nothing while records are missing.
	benchSilence = 30 * time.Second
)

var errAllArrived = errors.New("all records have arrived")

// A load is one run of the benchmark.
type load struct {
	*benchFlags
	session *session
	mark    uint64
	filler  []byte
	began   time.Time
	bar     *progress

	claimed, acknowledged, arrived atomic.Int64
}

// run returns the result so far if it is interrupted.
func (f *benchFlags) run(cmd *cobra.Command, s *session) (*benchResult, error) {
	l := &load{benchFlags: f, session: s, mark: rand.Uint64(), filler: benchFiller(f.size)}
	ends, err := s.admin.EndOffsets(cmd.Context(), f.topic)
	if err != nil {
		return nil, err
	} else if f.consumers > len(ends) {
		return nil, usageErrorf("--consumers is %d, but the topic has only %s to share", f.consumers, inspect.Plural(len(ends), "partition"))
	}
	producers, consumers, err := l.connect(cmd.Context(), ends)
	defer func() {
		now, cancel := context.WithCancel(cmd.Context())
		cancel() // Nothing that they still hold is worth a wait.
		for _, c := range consumers {
			_ = c.Close(now)
		}
		for _, p := range producers {
			_ = p.Close(now)
		}
	}()
	if err != nil {
		return nil, err
	}

	// Ctrl-C ends the sending. What has been sent gets a little longer.
	ctx, cancel := lingering(cmd.Context())
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	sent, read := newMeters(len(producers)), newMeters(len(consumers))
	l.bar, l.began = newProgress(cmd, l.expected(), recordCount), time.Now()
	defer l.bar.end()
	var reading sync.WaitGroup
	for i, c := range consumers {
		reading.Go(func() { stop(l.consume(ctx, c, read[i])) })
	}
	var sending errgroup.Group
	for i, p := range producers {
		sending.Go(func() error { return l.produce(ctx, cmd.Context(), stop, p, sent[i]) })
	}
	if err = sending.Wait(); err == nil {
		err = l.awaitArrivals(ctx)
	}
	stop(err)
	reading.Wait()
	if err := context.Cause(ctx); !errors.Is(err, errAllArrived) {
		return nil, err
	}
	return &benchResult{Topic: f.topic, Partitions: len(ends), RecordBytes: f.size, Produce: l.sum(sent), Consume: l.sum(read)}, nil
}

// expected is how many records there will be, or zero if that is not known.
func (l *load) expected() int64 {
	if timed := int64(float64(l.rate) * l.duration.Seconds()); timed > 0 && (l.records == 0 || timed < int64(l.records)) {
		return timed
	}
	return int64(l.records)
}

// benchFiller returns text that compresses to about half, and is long enough that a batch repeats none of it.
func benchFiller(size int) []byte {
	var text []byte
	for len(text) < size+4<<20 {
		text = fmt.Appendf(text, `{"id":"%016x","n":%d}`, rand.Uint64(), rand.Uint32())
	}
	return text
}

// connect starts the clients, and has them learn the topic before the clock runs.
func (l *load) connect(ctx context.Context, ends client.Offsets) (producers []*client.Producer, consumers []*client.Consumer, _ error) {
	s := l.session
	for range l.producers {
		cfg := client.ProducerConfig{Brokers: s.brokers, Connection: s.connection, Logger: s.logger, Acks: l.acks, Compression: l.compression}
		if l.rate > 0 { // Or the latency would be little but the linger.
			cfg.Linger = client.Off
		}
		p, err := client.NewProducer(cfg)
		if err == nil {
			producers = append(producers, p)
			_, err = p.Partitions(ctx, l.topic)
		}
		if err != nil {
			return producers, consumers, err
		}
	}
	shares := make([][]client.TopicPartition, l.consumers)
	for i, tp := range ends.Partitions() {
		if l.consumers > 0 {
			shares[i%l.consumers] = append(shares[i%l.consumers], tp)
		}
	}
	for _, share := range shares {
		c, err := client.NewConsumer(client.ConsumerConfig{
			Brokers: s.brokers, Connection: s.connection, Logger: s.logger, Partitions: share, ReadUncommitted: true, MaxBatchRecords: outputBatchRecords,
		})
		if err == nil {
			consumers = append(consumers, c)
			err = c.SeekAll(ctx, client.FromLatest())
		}
		if err != nil {
			return producers, consumers, err
		}
	}
	return producers, consumers, nil
}

// produce sends until the run is over or interrupted, and waits for the outcomes. A failure goes to fail.
func (l *load) produce(ctx, interrupted context.Context, fail func(error), p *client.Producer, m *meter) error {
	var receipts sync.Pool
	value, place := make([]byte, l.size), 0
	binary.BigEndian.PutUint64(value, l.mark)
	for due, ok := l.next(interrupted); ok && ctx.Err() == nil; due, ok = l.next(interrupted) {
		binary.BigEndian.PutUint64(value[8:], uint64(due))
		if place += copy(value[stampBytes:], l.filler[place:]); place > len(l.filler)-l.size {
			place = 0
		}
		r, reused := receipts.Get().(*benchReceipt)
		if !reused {
			r = new(benchReceipt)
			r.callback = func(_ client.Metadata, err error) {
				if err != nil {
					fail(err)
					return
				}
				m.note(r.due, time.Since(l.began))
				l.bar.set(l.acknowledged.Add(1))
				receipts.Put(r)
			}
		}
		r.due = due
		p.SendFunc(ctx, client.Record{Topic: l.topic, Value: value}, r.callback)
	}
	return p.Flush(ctx)
}

// A benchReceipt is reused, because a closure would be allocated for every record.
type benchReceipt struct {
	due      time.Duration
	callback func(client.Metadata, error)
}

// next waits until another record is due, and returns when that was. Counting from then, and not from
// when the producer was free to take it, charges a stall to every record that it held up.
func (l *load) next(ctx context.Context) (due time.Duration, ok bool) {
	n, now := l.claimed.Add(1)-1, time.Since(l.began)
	if due = now; l.rate > 0 {
		due = time.Duration(float64(n) / float64(l.rate) * float64(time.Second))
	}
	if l.records > 0 && n >= int64(l.records) || l.duration > 0 && max(due, now) >= l.duration && n > 0 {
		return 0, false
	}
	if due > now {
		select {
		case <-time.After(due - now):
		case <-ctx.Done():
		}
		due = time.Since(l.began) // A timer that is late is no fault of the cluster's.
	}
	return due, ctx.Err() == nil
}

func (l *load) consume(ctx context.Context, c *client.Consumer, m *meter) error {
	mark := binary.BigEndian.AppendUint64(nil, l.mark)
	for batch, err := range c.Batches(ctx) {
		if err != nil {
			return err
		}
		now, before := time.Since(l.began), m.latencies.TotalCount()
		for i := range batch {
			if value := batch[i].Value; len(value) >= stampBytes && bytes.HasPrefix(value, mark) {
				m.note(time.Duration(binary.BigEndian.Uint64(value[8:])), now)
			}
		}
		l.arrived.Add(m.latencies.TotalCount() - before)
	}
	return nil
}

// awaitArrivals returns errAllArrived once the consumers have all that was acknowledged.
func (l *load) awaitArrivals(ctx context.Context) error {
	l.bar.note("reading the last ones")
	last, lastAt := int64(0), time.Now()
	for l.consumers > 0 && l.arrived.Load() < l.acknowledged.Load() {
		if arrived := l.arrived.Load(); arrived > last {
			last, lastAt = arrived, time.Now()
		} else if time.Since(lastAt) > benchSilence {
			return fmt.Errorf("%s were acknowledged, but only %d arrived, and none for %v", recordCount(l.acknowledged.Load()), last, benchSilence)
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errAllArrived
}
