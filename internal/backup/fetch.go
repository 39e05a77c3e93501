package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/wire"
)

type fetched = kmsg.FetchResponseTopicPartition

// The isolation levels of a fetch.
const (
	readUncommitted int8 = iota
	readCommitted
)

// catchUp copies partitions up to their stable offsets as they are now.
func (b *backup) catchUp(ctx context.Context, parts []part) error {
	topics := map[string]bool{}
	for _, p := range parts {
		topics[p.Topic] = true
	}
	ends, err := b.Admin.StableOffsets(ctx, slices.Collect(maps.Keys(topics))...)
	if err != nil {
		return err
	}
	for _, p := range parts {
		p.End = max(p.End, ends[p.TopicPartition])
	}
	return eachPart(ctx, parts, nil, b.copyStable)
}

// copyStable brings a partition's file up to its End, which is a stable offset, or on to a later one.
func (b *backup) copyStable(ctx context.Context, p part) error {
	if p.next = max(p.next, p.Start); p.next >= p.End {
		return nil
	}
	if p.fetches == 0 {
		p.began = time.Now()
	}
	err := b.appendTo(p, func(c *copier) error {
		for ; p.next < p.End; p.fetches++ {
			if err := b.copyNext(ctx, c); err != nil {
				return err
			}
		}
		return nil
	})
	p.End = p.next
	if p.fetches > 1 && p.of.compacted() && outlasts(time.Since(p.began), p.of.retention(tombstoneRetention)) {
		b.warnings.add(fmt.Sprintf("a partition of topic %q took longer to copy than its %s, so the backup may have "+
			"keys that were deleted meanwhile; raise that, and take another", p.Topic, tombstoneRetention))
	}
	return err
}

func (b *backup) copyNext(ctx context.Context, c *copier) error {
	reply, err := b.leaders.fetch(ctx, c.TopicPartition, c.next, readCommitted)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		return b.skipDeleted(ctx, c)
	} else if err != nil {
		return err
	}
	// Compaction may have removed a key's record in favour of one past the end that was planned.
	if c.of.compacted() {
		c.End = max(c.End, reply.LastStableOffset)
	}
	return c.add(reply)
}

// appendTo opens a partition's file for as long as write runs.
func (b *backup) appendTo(p part, write func(*copier) error) error {
	file, err := b.folder.OpenFile(p.path(), os.O_WRONLY|os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	c := &copier{part: p, file: file, coder: b.coder}
	if err = write(c); err == nil {
		err = c.flush()
	}
	return errors.Join(err, file.Close())
}

// seal makes a partition's file reach its End, and puts it on disk.
func (b *backup) seal(_ context.Context, p part) error {
	if p.End == 0 {
		return nil
	}
	return b.appendTo(p, func(c *copier) error {
		if p.written < p.End {
			c.pending = record.Placeholder(p.End - 1)
		}
		return errors.Join(c.flush(), c.file.Sync())
	})
}

// skipDeleted starts the file again, after the records that retention has removed during the backup.
func (b *backup) skipDeleted(ctx context.Context, c *copier) error {
	starts, err := b.Admin.StartOffsets(ctx, c.Topic)
	if err != nil {
		return err
	}
	if starts[c.TopicPartition] <= c.next {
		return errors.New("it has become shorter during the backup; take another")
	}
	c.Start, c.next = starts[c.TopicPartition], starts[c.TopicPartition]
	c.Bytes, c.CRC, c.written = 0, 0, 0
	return c.file.Truncate(0)
}

// fetch returns at least one batch.
func (l *leaders) fetch(ctx context.Context, tp client.TopicPartition, offset int64, isolation int8) (reply *fetched, err error) {
	req, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = tp.Partition, offset, requestBytes
	req.ReplicaID, req.IsolationLevel, req.MaxBytes = -1, isolation, requestBytes
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	err = l.ask(ctx, tp, req, func(resp kmsg.Response) error {
		r := resp.(*kmsg.FetchResponse)
		if len(r.Topics) == 0 || len(r.Topics[0].Partitions) == 0 {
			return cmp.Or(kerr.ErrorForCode(r.ErrorCode), errLeftOut)
		}
		if reply = &r.Topics[0].Partitions[0]; reply.ErrorCode == 0 && len(reply.RecordBatches) == 0 {
			return kerr.OffsetNotAvailable // A new leader has yet to learn what is committed.
		}
		return kerr.ErrorForCode(reply.ErrorCode)
	})
	return reply, err
}

// eachFetched visits the whole batches of a reply that reach an offset. There must be one.
func eachFetched(reply *fetched, offset int64, visit func(record.Batch) error) error {
	first := offset
	for rest := reply.RecordBatches; len(rest) > 0; {
		batch, after, err := record.Split(rest)
		if errors.Is(err, record.ErrShort) && offset > first { // Kafka may end a reply inside a batch.
			break
		}
		if err == nil {
			err = batch.CheckCRC()
		}
		if err == nil && batch.LastOffset() >= offset {
			offset = batch.LastOffset() + 1
			err = visit(batch)
		}
		if rest = after; err != nil {
			return err
		}
	}
	if offset == first {
		return errLeftOut
	}
	return nil
}

// writeBytes is how much a copier gathers into one write.
const writeBytes = 256 << 10

// copier appends batches to a partition's file.
type copier struct {
	part
	file    *os.File
	coder   *record.Coder
	pending []byte
}

// add keeps the batches that a reader of committed records would see.
func (c *copier) add(reply *fetched) error {
	aborts := wire.NewAborts(reply.AbortedTransactions)
	err := eachFetched(reply, c.next, func(b record.Batch) error {
		if c.next = b.LastOffset() + 1; aborts.Next(b) || b.IsControl() || b.Count() == 0 {
			return nil
		}
		return c.keep(b)
	})
	return errors.Join(err, c.flush())
}

// keep takes a batch without its producer's id, which another cluster would give to another producer, whose records it
// would then take for duplicates. The first also loses its deleted records, which a compacted topic could not hide again.
func (c *copier) keep(b record.Batch) (err error) {
	if b.BaseOffset() < c.written {
		return nil
	}
	c.Transactional = c.Transactional || b.IsTransactional()
	b.Disown()
	if c.written = b.LastOffset() + 1; b.BaseOffset() < c.Start {
		if b, err = c.coder.Filter(nil, b, func(r record.Record) bool { return r.Offset >= c.Start }, -1); err != nil {
			return err
		}
	}
	if c.pending = append(c.pending, b...); len(c.pending) < writeBytes {
		return nil
	}
	return c.flush()
}

func (c *copier) flush() error {
	_, err := c.file.WriteAt(c.pending, c.Bytes)
	c.Bytes, c.CRC, c.pending = c.Bytes+int64(len(c.pending)), updateCRC(c.CRC, c.pending), c.pending[:0]
	return err
}
