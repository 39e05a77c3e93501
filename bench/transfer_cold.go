package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

var (
	coldCatchUpRate     = metric{"Catch-up read from disk", bandwidth, targets{times(2)}}
	besideCatchUpP99    = metric{"Cached fetch beside a catch-up, p99", elapsed, targets{times(2)}}
	coldScatteredRate   = metric{"Scattered 14 KB reads from disk", fetches, targets{times(2)}}
	besideScatteredP99  = metric{"Cached fetch beside scattered reads, p99", elapsed, targets{times(2)}}
	restartedColdRate   = metric{"First read after a restart, from disk", bandwidth, targets{times(2)}}
	restartedCachedRate = metric{"First read after a restart, cached", bandwidth, targets{times(2)}}

	coldRows = []metric{coldCatchUpRate, besideCatchUpP99, coldScatteredRate, besideScatteredP99, restartedColdRate, restartedCachedRate}
)

// coldBacklog is a topic that Bulk has filled.
type coldBacklog struct {
	*trial
	producer *producer
	batches  int // In each partition.
}

// readUncached fills one topic, and reads it once in each way.
func readUncached(ctx context.Context, t *trial) error {
	producers, err := t.newProducers(ctx, bulk)
	if err != nil {
		return err
	}
	if err := t.fill(producers, t.scaledInput(gb)); err != nil {
		return err
	}
	b := coldBacklog{t, producers[0], int(acknowledged(producers)) / bulk.partitions / bulk.batchRecords}
	for _, pass := range []struct {
		rate, beside   metric
		readers        func(context.Context) ([]worker, error)
		restart, evict bool
	}{
		{readers: b.readersInOrder, evict: true}, // Not recorded: the disk is slower just after the topic was written.
		{rate: coldCatchUpRate, beside: besideCatchUpP99, readers: b.readersInOrder, evict: true},
		{rate: coldScatteredRate, beside: besideScatteredP99, readers: b.readersAtRandom, evict: true},
		{rate: restartedColdRate, readers: b.readersInOrder, restart: true, evict: true},
		{rate: restartedCachedRate, readers: b.readersInOrder, restart: true},
	} {
		if err := b.prepare(ctx, pass.restart, pass.evict); err != nil {
			return err
		}
		readers, err := pass.readers(ctx)
		if err != nil {
			return err
		}
		u, hot, err := b.timeBesideHotReader(ctx, readers)
		if err != nil {
			return err
		}
		if pass.rate.name != "" {
			t.record(pass.rate, u.reading(map[unit]int{bandwidth: bulk.recordBytes, fetches: 1}[pass.rate.unit]))
		}
		if pass.beside.name != "" {
			t.record(pass.beside, reading{value: harness.Quantile(hot, 0.99)})
		}
	}
	return nil
}

// prepare restarts only klamm, which then checks what it reads. Kafka would not, and would lose its compiled code.
func (b coldBacklog) prepare(ctx context.Context, restart, evict bool) error {
	process := b.broker.processes[0]
	if restart && !b.system.isKafka() {
		if err := process.Restart(ctx); err != nil {
			return err
		}
	}
	if evict {
		if err := evictSegments(process.DataDir, b.topic, bulk.partitions*b.batches*b.producer.batchBytes); err != nil {
			return err
		}
	}
	return b.settle(evict)
}

// readersInOrder returns four consumers that share the partitions, and count records.
func (b coldBacklog) readersInOrder(ctx context.Context) (readers []worker, _ error) {
	share := bulk.partitions / 4
	for first := 0; first < bulk.partitions; first += share {
		c, err := b.newConsumer(ctx, b.producer, first, share)
		if err != nil {
			return nil, err
		}
		readers = append(readers, func(m *meter) error {
			for left := share * b.batches * bulk.batchRecords; left > 0; {
				records, err := c.fetchSome()
				if err != nil {
					return err
				}
				left -= records
				m.done.Add(int64(records))
			}
			return nil
		})
	}
	return readers, nil
}

// readersAtRandom returns a consumer for each partition, which fetches an eighth of its batches and counts them.
func (b coldBacklog) readersAtRandom(ctx context.Context) (readers []worker, _ error) {
	random := rand.New(rand.NewPCG(1, 1))
	for partition := range bulk.partitions {
		c, err := b.newConsumer(ctx, b.producer, partition, 1)
		if err != nil {
			return nil, err
		}
		chosen := random.Perm(b.batches)[:max(1, b.batches/8)]
		readers = append(readers, func(m *meter) error {
			for _, batch := range chosen {
				if err := c.fetchBatch(batch); err != nil {
					return err
				}
				m.done.Add(1)
			}
			return nil
		})
	}
	return readers, nil
}

// timeBesideHotReader runs the readers to their end. Meanwhile another fetches one batch over and over, and hot has
// the seconds that each of those fetches took.
func (b coldBacklog) timeBesideHotReader(ctx context.Context, readers []worker) (u usage, hot []float64, _ error) {
	c, err := b.newConsumer(ctx, b.producer, 0, 1)
	if err != nil {
		return u, nil, err
	}
	if err := c.fetchBatch(0); err != nil {
		return u, nil, err
	}
	var m meter
	var cold, beside errgroup.Group
	stop := b.startStopwatch()
	for _, read := range readers {
		cold.Go(func() error { return read(&m) })
	}
	beside.Go(func() error {
		for len(hot) == 0 || m.running() {
			pause(thinkTime)
			start := time.Now()
			if err := c.fetchBatch(0); err != nil {
				return err
			}
			hot = append(hot, time.Since(start).Seconds())
		}
		return nil
	})
	err = cold.Wait()
	u = stop(m.done.Load())
	m.stopping.Store(true)
	err = errors.Join(err, beside.Wait())
	return u, hot, err
}

// fetchSome makes one Fetch, which must bring records.
func (c *consumer) fetchSome() (records int, err error) {
	if err := c.send(c.frame); err != nil {
		return 0, err
	}
	if records, err = c.receiveRecords(false); err == nil && records == 0 {
		err = errors.New("a Fetch of stored records returned none")
	}
	return records, err
}

// fetchBatch fetches just the nth batch of the consumer's one partition.
func (c *consumer) fetchBatch(n int) error {
	const maxBytesAt = 16 // After the offset and the log's start.
	binary.BigEndian.PutUint64(c.offsets[0], uint64(n*c.batchRecords))
	binary.BigEndian.PutUint32(c.offsets[0][maxBytesAt:maxBytesAt+4], uint32(c.batchBytes))
	records, err := c.fetchSome()
	if err == nil && records != c.batchRecords {
		err = fmt.Errorf("a Fetch of one batch returned %d records", records)
	}
	return err
}

// evictSegments takes a topic's records out of the page cache, and checks that about as many bytes are gone as it has.
// It leaves the indexes of both brokers, because Kafka's are mapped and would stay.
func evictSegments(dataDir, topic string, topicBytes int) error {
	const slackBytes = 8 << 20 // klamm has the end of each partition in memory.
	names, err := filepath.Glob(filepath.Join(dataDir, topic+"-*", "*.log"))
	if err != nil {
		return err
	}
	gone := 0
	for _, name := range names {
		bytes, err := evictFile(name)
		if err != nil {
			return fmt.Errorf("evict %s: %w", name, err)
		}
		gone += bytes
	}
	if gone < topicBytes-slackBytes {
		return fmt.Errorf("only %d of the topic's %d bytes have left the page cache; give -dir a folder on a disk", gone, topicBytes)
	}
	return nil
}

// evictFile returns how much of the file is then not in the page cache.
func evictFile(name string) (uncachedBytes int, _ error) {
	f, err := os.Open(name)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	if err := errors.Join(f.Sync(), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)); err != nil { // Dirty pages would stay.
		return 0, err
	}
	return countUncached(f)
}

func countUncached(f *os.File) (bytes int, _ error) {
	info, err := f.Stat()
	if err != nil || info.Size() == 0 {
		return 0, err
	}
	mapped, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, err
	}
	pageBytes := os.Getpagesize()
	pages := make([]byte, (len(mapped)+pageBytes-1)/pageBytes)
	//nolint:gosec // Package unix has no Mincore for Linux.
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
		err = errno
	}
	for _, state := range pages {
		if state&1 == 0 {
			bytes += pageBytes
		}
	}
	return bytes, errors.Join(err, unix.Munmap(mapped))
}
