package backup

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
)

// tail is the end of a partition, from a stable offset to the top of the ladder. Its batches wait in a file of their
// own until it is known which transactions are kept.
type tail struct {
	client.TopicPartition
	next int64   // The offset to fetch.
	ends []int64 // By rung.
	// overtaken says that compaction or deletion has removed some of it, for the sake of what came later.
	overtaken bool

	bytes  int64
	owners []*piece         // For each batch in the file; nil for one of no transaction.
	pieces []*piece         // In order of their first offsets.
	open   map[int64]*piece // By producer id.
}

func newTail(tp client.TopicPartition, from int64, ladder []client.Offsets) *tail {
	t := &tail{TopicPartition: tp, next: from, open: map[int64]*piece{}}
	for _, ends := range ladder {
		t.ends = append(t.ends, ends[tp])
	}
	return t
}

func (t *tail) path() string { return filepath.Join(tailsFolder, t.String()) }

// read fetches the tail, whatever has become of its transactions.
func (t *tail) read(ctx context.Context, b *backup) (err error) {
	top := slices.Max(t.ends)
	if t.next >= top {
		return nil
	}
	file, err := b.folder.OpenFile(t.path(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for t.next < top {
		reply, err := b.leaders.fetch(ctx, t.TopicPartition, t.next, readUncommitted)
		if errors.Is(err, kerr.OffsetOutOfRange) {
			t.overtaken = true
			return nil
		} else if err != nil {
			return err
		}
		data := reply.RecordBatches[:0]
		err = eachFetched(reply, t.next, func(batch record.Batch) error {
			if t.next < top && t.note(batch) {
				data = append(data, batch...)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if _, err := file.Write(data); err != nil {
			return err
		}
		t.bytes += int64(len(data))
	}
	return nil
}

// note follows the transactions through the next batch, and reports whether that has records to keep.
func (t *tail) note(b record.Batch) bool {
	t.overtaken = t.overtaken || b.BaseOffset() > t.next || b.Count() <= b.LastOffsetDelta()
	t.next = b.LastOffset() + 1
	p := t.open[b.ProducerID()]
	if marker, ok := b.Marker(); ok && p != nil {
		delete(t.open, b.ProducerID())
		p.rung = slices.IndexFunc(t.ends, func(end int64) bool { return b.BaseOffset() < end })
		p.committed = marker.Commit && p.rung >= 0
	}
	switch {
	case b.IsControl() || b.Count() == 0:
		return false
	case !b.IsTransactional():
		p = nil
	case p == nil:
		p = &piece{producerID: b.ProducerID(), producerEpoch: b.ProducerEpoch(), firstOffset: b.BaseOffset()}
		t.open[p.producerID], t.pieces = p, append(t.pieces, p)
	}
	t.owners = append(t.owners, p)
	return true
}

// each visits the batches that were read, each with its piece or nil.
func (t *tail) each(folder *os.Root, visit func(record.Batch, *piece) error) error {
	n := 0
	for b, err := range readBatches(folder, t.path(), 0, t.bytes) {
		if err == nil {
			err = visit(b, t.owners[n])
		}
		if n++; err != nil {
			return err
		}
	}
	return nil
}

// eachKept visits the batches that are of no transaction, or of one that is kept.
func (t *tail) eachKept(folder *os.Root, visit func(record.Batch) error) error {
	return t.each(folder, func(b record.Batch, p *piece) error {
		if p != nil && !p.kept() {
			return nil
		}
		return visit(b)
	})
}
