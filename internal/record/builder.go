package record

import (
	"encoding/binary"
	"math/bits"
)

// Builder encodes records into an uncompressed batch. The zero value is an empty batch.
type Builder struct {
	buf           []byte // Room for the header, then the records.
	count         int32
	baseTimestamp int64
	maxTimestamp  int64
}

// Add copies a record into the batch. A nil key or value is null.
func (b *Builder) Add(timestampMillis int64, key, value []byte, headers ...Header) {
	if b.count == 0 {
		b.buf = append(b.buf[:0], make([]byte, HeaderSize)...)
		b.baseTimestamp, b.maxTimestamp = timestampMillis, noTimestamp
	}
	tailBytes := varintSize(int64(b.count)) + fieldSize(key) + fieldSize(value) + varintSize(int64(len(headers)))
	for _, h := range headers {
		tailBytes += fieldSize(h.Key) + fieldSize(h.Value)
	}

	buf := appendRecordHead(b.buf, timestampMillis-b.baseTimestamp, tailBytes)
	buf = binary.AppendVarint(buf, int64(b.count))
	buf = appendNullable(appendNullable(buf, key), value)
	buf = binary.AppendVarint(buf, int64(len(headers)))
	for _, h := range headers {
		buf = appendNullable(appendField(buf, h.Key), h.Value)
	}
	b.buf = buf
	b.count++
	b.maxTimestamp = max(b.maxTimestamp, timestampMillis)
}

// Count is the number of records added.
func (b *Builder) Count() int { return int(b.count) }

// Size is the size of the batch in bytes, or 0 while it has no record.
func (b *Builder) Size() int { return len(b.buf) }

// Build returns the batch, at offset 0 and with no producer, or nil if it has no record.
// The batch is valid until the next Add or Reset.
func (b *Builder) Build() Batch {
	if b.count == 0 {
		return nil
	}
	batch := Batch(b.buf)
	batch.SetBaseOffset(0)
	batch.SetLeaderEpoch(-1)
	batch[magicAt] = magic
	batch.setAttributes(0)
	batch.putInt32(lastOffsetDeltaAt, b.count-1)
	batch.putInt64(baseTimestampAt, b.baseTimestamp)
	batch.putInt64(maxTimestampAt, b.maxTimestamp)
	batch.putInt32(countAt, b.count)
	batch.SetProducer(-1, -1, -1)
	return batch
}

// Reset empties the builder and keeps its memory.
func (b *Builder) Reset() { *b = Builder{buf: b.buf[:0]} }

// Compress overwrites dst, which may be nil, with the batch b in another codec.
func (c *Coder) Compress(dst []byte, b Batch, as Compression) (Batch, error) {
	plain, w, err := c.expand(b)
	if err != nil {
		return nil, err
	}
	if w == nil {
		w = c.acquire()
	}
	defer c.release(w)
	return w.assemble(dst, b, plain, as)
}

// appendRecordHead appends a record's fields up to its timestamp, which tailBytes more will follow.
func appendRecordHead(dst []byte, timestampDelta int64, tailBytes int) []byte {
	dst = binary.AppendVarint(dst, int64(1+varintSize(timestampDelta)+tailBytes))
	dst = append(dst, 0)
	return binary.AppendVarint(dst, timestampDelta)
}

func appendField(dst, field []byte) []byte {
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

func appendNullable(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return appendField(dst, field)
}

// fieldSize also holds for null, since -1 and 0 both take one byte.
func fieldSize(field []byte) int { return varintSize(int64(len(field))) + len(field) }

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }
