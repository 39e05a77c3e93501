package replica

import (
	"cmp"
	"iter"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/storage"
)

// Isolation says how far a consumer may read. The values are the protocol's.
type Isolation int8

// The values of a consumer's isolation.level setting.
const (
	ReadUncommitted Isolation = 0
	ReadCommitted   Isolation = 1
)

// Limit returns the offset below which a consumer may read.
func (o Offsets) Limit(isolation Isolation) int64 {
	if isolation == ReadCommitted {
		return o.LastStable
	}
	return o.HighWatermark
}

// Fetched is what a consumer gets from a partition.
type Fetched struct {
	Offsets
	// The aborted transactions are listed only for [ReadCommitted].
	storage.Selection
}

// Fetch returns whole batches, from the one that holds offset, up to maxBytes.
// With atLeastOne it returns the first batch whatever its size.
func (p *Partition) Fetch(offset int64, isolation Isolation, maxBytes int, atLeastOne bool) (Fetched, error) {
	return p.fetch(storage.Query{Offset: offset, MaxBytes: maxBytes, AtLeastOne: atLeastOne}, isolation)
}

// FetchWhile is Fetch for the batches before the first whose header want refuses. See [storage.Query].
func (p *Partition) FetchWhile(offset int64, isolation Isolation, want func(header record.Batch) bool) (Fetched, error) {
	return p.fetch(storage.Query{Offset: offset, While: want}, isolation)
}

func (p *Partition) fetch(q storage.Query, isolation Isolation) (f Fetched, err error) {
	f.Offsets = p.Offsets()
	q.Limit, q.ListAborts = f.Limit(isolation), isolation == ReadCommitted
	if f.Start <= q.Offset && q.Offset < q.Limit {
		f.Selection, err = p.log.Read(q)
	} else if err = p.log.Err(); err == nil && (q.Offset < f.Start || q.Offset > f.End) {
		err = p.outOfRange()
	} else if q.Limit < f.HighWatermark {
		p.noteHeld(q.Limit)
	}
	if err != nil && !p.Leads() {
		err = kerr.NotLeaderForPartition // The leader may have what this replica lacks.
	}
	if err = p.checkRead(err); err != nil && f.Records != nil {
		f.Records.Release()
		f.Selection = storage.Selection{}
	}
	return f, err
}

// outOfRange is the answer for an offset that the log lacks. A leader that may have been deposed cannot know that its
// successor lacks it too, and a consumer would reset its position on its word.
func (p *Partition) outOfRange() error {
	if !p.manager.opts.InContact() {
		return kerr.NotLeaderForPartition
	}
	return kerr.OffsetOutOfRange
}

// checkRead follows a look at the log, and returns its error. If the epoch has ended, the log may have been
// rewritten, and a consumer that believed the answer could skip records or read them twice.
func (p *Partition) checkRead(err error) error { return cmp.Or(p.Err(), err) }

// Batches yields the batches from an offset to the end of the log, committed or not.
func (p *Partition) Batches(from int64) iter.Seq2[record.Batch, error] {
	return p.log.Batches(from, p.log.Offsets().End)
}
