package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// batchRecords is how many records each batch of the broker's log has.
func (t *trial) batchRecords() int64 {
	const framingBytes = 10 // Of one record, about.
	return int64(t.BatchBytes / (t.RecordBytes + framingBytes))
}

// logEnd is where every partition ends: so far out that no pass reaches back to the start.
func (t *trial) logEnd() int64 { return t.batchRecords() << 32 }

// consume makes passes over the end of the log, and returns the last. Since a pass reads to the end, no library is
// charged for records that it fetched ahead and did not yield. Each pass is sized by the CPU time of the one before,
// and not by the clock, because a library may idle before its first fetch.
func (t *trial) consume(l library) (usage, error) {
	batches := int64(1)
	for _, next := range []time.Duration{t.Warmup, t.Duration} {
		got, err := t.readLast(l, batches)
		if err != nil {
			return usage{}, err
		}
		batches = max(1, batches*int64(next)/int64(max(got.CPU, time.Microsecond)))
	}
	return t.readLast(l, batches)
}

// readLast reads so many batches of each partition with a new client.
func (t *trial) readLast(l library, batches int64) (usage, error) {
	p := &pass{start: t.logEnd() - batches*t.batchRecords(), end: t.logEnd(), recordBytes: t.RecordBytes, cursors: make([]cursor, t.Partitions)}
	p.unfinished.Store(int32(t.Partitions))
	ctx, cancel := context.WithCancel(context.Background()) // As a real program's would be, it can end.
	defer cancel()
	var closeClient func()
	got, err := t.meter(func() (records int64, err error) {
		closeClient, err = l.consume(ctx, t, p)
		for i := range p.cursors {
			records += p.cursors[i].read
		}
		return records, err
	})
	if err != nil {
		return usage{}, err
	}
	closeClient()
	if want := (p.end - p.start) * int64(t.Partitions); got.Records != want {
		return usage{}, fmt.Errorf("read %d records of %d", got.Records, want)
	}
	return got, nil
}

// pass is a reading of the same offsets in each partition. A partition may have a goroutine of its own.
type pass struct {
	start, end  int64
	recordBytes int
	cursors     []cursor
	unfinished  atomic.Int32 // Partitions.
}

type cursor struct {
	read int64
	_    [56]byte // Fills the cache line.
}

// see checks and counts a record.
func (p *pass) see(partition int32, offset int64, key, value []byte) error {
	c := &p.cursors[partition]
	if offset != p.start+c.read || len(key)+len(value) != p.recordBytes {
		return fmt.Errorf("partition %d gave %d bytes at offset %d, not %d at %d", partition, len(key)+len(value), offset, p.recordBytes, p.start+c.read)
	}
	if c.read++; offset == p.end-1 {
		p.unfinished.Add(-1)
	}
	return nil
}

func (p *pass) over() bool { return p.unfinished.Load() == 0 }

func (p *pass) overIn(partition int32) bool { return p.start+p.cursors[partition].read == p.end }
