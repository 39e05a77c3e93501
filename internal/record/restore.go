package record

import (
	"bytes"
	"fmt"
)

// Same reports whether two batches are equal but for their leader epochs.
func (b Batch) Same(other Batch) bool {
	return b.BaseOffset() == other.BaseOffset() && bytes.Equal(b[magicAt:], other[magicAt:])
}

// Disown makes a batch one of no producer and no transaction.
func (b Batch) Disown() {
	b.setAttributes(b.attributes() &^ transactionalBit)
	b.SetProducer(-1, -1, -1)
}

// Placeholder returns a batch that takes up an offset and has no record, like one that compaction has emptied.
func Placeholder(offset int64) Batch {
	b := make(Batch, HeaderSize)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(-1)
	b[magicAt] = magic
	b.putInt64(baseTimestampAt, noTimestamp)
	b.putInt64(maxTimestampAt, noTimestamp)
	b.Disown()
	return b
}

// CheckRestored is [Coder.Validate] for a batch that a log has held before. It may have gaps, and no rule of
// a topic applies, but it must be readable and of no producer.
func (c *Coder) CheckRestored(b Batch) error {
	if err := b.CheckCRC(); err != nil {
		return err
	}
	if b.ProducerID() >= 0 || b.IsTransactional() || b.IsControl() {
		return fmt.Errorf("%w: a restored batch cannot belong to a producer or a transaction", ErrInvalid)
	}
	next, last := b.BaseOffset(), b.LastOffset()
	if next < 0 || last < next || last >= maxRestoredOffset {
		return fmt.Errorf("%w: it cannot have the offsets %d to %d", ErrInvalid, next, last)
	}
	for r, err := range c.Records(b) {
		if err != nil {
			return err
		}
		if r.Offset < next || r.Offset > last || r.Timestamp > b.MaxTimestamp() {
			return fmt.Errorf("%w: the record at offset %d is out of order, or does not agree with the header", ErrInvalid, r.Offset)
		}
		next = r.Offset + 1
	}
	return nil
}

// maxRestoredOffset leaves a log room to grow for ever.
const maxRestoredOffset = 1 << 62
