package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/wire"
)

// Restore is like [Partition.Produce] with [AcksAll], but the batches keep their offsets. Those that the log has
// already are not stored again. Any other whose offsets are taken gets OFFSET_OUT_OF_RANGE.
func (p *Partition) Restore(batches []record.Batch) (Ack, error) {
	present, err := p.countPresent(batches)
	if err != nil {
		return Ack{}, err
	}
	for _, b := range batches[present:] {
		add := func() (storage.AppendResult, error) { return p.log.AppendAt(b, p.epoch) }
		if _, _, err := p.append(AcksAll, add); err != nil {
			return Ack{}, err
		}
	}
	return Ack{partition: p, offset: batches[len(batches)-1].LastOffset() + 1, acks: AcksAll}, nil
}

// countPresent returns how many of the first batches are in the log.
func (p *Partition) countPresent(batches []record.Batch) (n int, err error) {
	end := p.log.Offsets().End
	for stored, err := range p.log.Batches(batches[0].BaseOffset(), end) {
		if err != nil {
			return 0, err
		}
		if n == len(batches) || !stored.Same(batches[n]) {
			break
		}
		n++
	}
	if n < len(batches) && batches[n].BaseOffset() < end {
		err = wire.Errorf(kerr.OffsetOutOfRange, "the partition ends at offset %d, and has other records at %d", end, batches[n].BaseOffset())
	}
	return n, p.checkRead(err)
}
