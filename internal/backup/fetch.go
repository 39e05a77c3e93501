package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
)

type fetched = kmsg.FetchResponseTopicPartition

// copyPartition writes a partition's file, and fills in its part of the manifest.
func (b *backup) copyPartition(ctx context.Context, p part) (err error) {
	if p.End == 0 {
		return nil
	}
	file, err := b.folder.OpenFile(p.path(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	c, began, fetches := copier{part: p, file: file, coder: b.coder, next: p.Start}, time.Now(), 0
	for ; c.next < p.End; fetches++ {
		reply, err := b.leaders.fetch(ctx, p.TopicPartition, c.next)
		if errors.Is(err, kerr.OffsetOutOfRange) {
			err = b.skipDeleted(ctx, &c)
		} else if err == nil {
			err = c.add(reply)
		}
		if err != nil {
			return err
		}
		// Compaction may have removed a key's record in favour of one past the end that was planned.
		if reply != nil && p.of.compacted() {
			p.End = max(p.End, reply.LastStableOffset)
		}
	}
	if fetches > 1 && p.of.compacted() && outlasts(time.Since(began), p.of.retention(tombstoneRetention)) {
		b.warnings.add(fmt.Sprintf("a partition of topic %q took longer to copy than its %s, so the backup may have "+
			"keys that were deleted meanwhile; raise that, and take another", p.Topic, tombstoneRetention))
	}
	if p.End = c.next; c.written < p.End {
		if err := c.write(record.Placeholder(p.End - 1)); err != nil {
			return err
		}
	}
	return file.Sync()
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
func (l *leaders) fetch(ctx context.Context, tp client.TopicPartition, offset int64) (reply *fetched, err error) {
	const readCommitted = 1
	req, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = tp.Partition, offset, requestBytes
	req.ReplicaID, req.IsolationLevel, req.MaxBytes = -1, readCommitted, requestBytes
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

// copier appends what is fetched to a partition's file.
type copier struct {
	part
	file  *os.File
	coder *record.Coder
	// next is the offset to fetch, and written the one after the last batch in the file.
	next, written int64
}

// add keeps the batches that a reader of committed records would see. They lose their producers' ids, which
// another cluster would give to other producers, whose records it would then take for duplicates.
func (c *copier) add(reply *fetched) error {
	aborts := newAborts(reply.AbortedTransactions)
	first, kept := c.next, reply.RecordBatches[:0]
	for rest := reply.RecordBatches; len(rest) > 0; {
		batch, after, err := record.Split(rest)
		if errors.Is(err, record.ErrShort) && c.next > first { // Kafka may end a reply inside a batch.
			break
		}
		if err == nil {
			err = batch.CheckCRC()
		}
		if err != nil {
			return err
		}
		rest, c.next = after, max(c.next, batch.LastOffset()+1)
		if aborts.hide(batch) || batch.Count() == 0 || batch.BaseOffset() < c.written {
			continue
		}
		batch.Disown()
		if c.written = batch.LastOffset() + 1; batch.BaseOffset() >= c.Start {
			kept = append(kept, batch...)
		} else if err := c.writeFromStart(batch); err != nil {
			return err
		}
	}
	if c.next == first {
		return errLeftOut
	}
	return c.write(kept)
}

// writeFromStart writes the first batch without its deleted records, which a compacted topic could not hide again.
func (c *copier) writeFromStart(b record.Batch) error {
	b, err := c.coder.Filter(nil, b, func(r record.Record) bool { return r.Offset >= c.Start }, -1)
	if err != nil {
		return err
	}
	return c.write(b)
}

func (c *copier) write(data []byte) error {
	_, err := c.file.WriteAt(data, c.Bytes)
	c.Bytes, c.CRC = c.Bytes+int64(len(data)), updateCRC(c.CRC, data)
	return err
}

// aborts follows the aborted transactions through one reply.
type aborts struct {
	ahead []kmsg.FetchResponseTopicPartitionAbortedTransaction
	open  map[int64]bool // By producer id.
}

func newAborts(listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) aborts {
	slices.SortFunc(listed, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	return aborts{ahead: listed, open: map[int64]bool{}}
}

// hide reports whether the next batch is a marker or was aborted.
func (a *aborts) hide(b record.Batch) bool {
	for len(a.ahead) > 0 && a.ahead[0].FirstOffset <= b.LastOffset() {
		a.open[a.ahead[0].ProducerID], a.ahead = true, a.ahead[1:]
	}
	if b.IsControl() {
		delete(a.open, b.ProducerID())
		return true
	}
	return b.IsTransactional() && a.open[b.ProducerID()]
}
