package backup

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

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
	c := copier{part: p, file: file, next: p.Start}
	for c.next < p.End {
		reply, err := b.fetch(ctx, p.TopicPartition, c.next)
		if errors.Is(err, kerr.OffsetOutOfRange) {
			err = b.skipDeleted(ctx, &c)
		} else if err == nil {
			err = c.add(reply)
		}
		if err != nil {
			return err
		}
		// Compaction may have removed a key's record in favour of one past the end that was planned.
		if reply != nil && b.compacted[p.Topic] {
			p.End = max(p.End, reply.LastStableOffset)
		}
	}
	if p.End = c.next; c.written < p.End {
		if err := c.write(record.Placeholder(p.End - 1)); err != nil {
			return err
		}
	}
	return file.Sync()
}

// skipDeleted goes on after the records that retention has removed during the backup.
func (b *backup) skipDeleted(ctx context.Context, c *copier) error {
	starts, err := b.Admin.StartOffsets(ctx, c.Topic)
	if err != nil {
		return err
	}
	if starts[c.TopicPartition] <= c.next {
		return errors.New("it has become shorter during the backup; take another")
	}
	c.Start, c.next = starts[c.TopicPartition], starts[c.TopicPartition]
	return nil
}

// fetch returns at least one batch.
func (b *backup) fetch(ctx context.Context, tp client.TopicPartition, offset int64) (reply *fetched, err error) {
	const readCommitted = 1
	req, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = tp.Partition, offset, requestBytes
	req.ReplicaID, req.IsolationLevel, req.MaxBytes = -1, readCommitted, requestBytes
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	err = b.leaders.ask(ctx, tp, req, func(resp kmsg.Response) error {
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
	file *os.File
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
		if !aborts.hide(batch) && batch.Count() > 0 && batch.BaseOffset() >= c.written {
			batch.Disown()
			c.written, kept = batch.LastOffset()+1, append(kept, batch...)
		}
	}
	if c.next == first {
		return errLeftOut
	}
	return c.write(kept)
}

func (c *copier) write(data []byte) error {
	c.Bytes, c.CRC = c.Bytes+int64(len(data)), updateCRC(c.CRC, data)
	_, err := c.file.Write(data)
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
