package record

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
)

// Builder encodes records into an uncompressed batch. The zero value is an empty batch.
type Builder struct {
	buf           []byte  // Room for the header, then the records.
	headers       Headers // Scratch space for Add.
	count         int32
	baseTimestamp int64
	maxTimestamp  int64
	sum           uint32 // The CRC of the first summedBytes of the records.
	summedBytes   int
}

// sumStepBytes is how much of a batch may await its CRC. That much is still in the cache of the core that wrote it,
// whereas a whole batch that has waited for its request must be read again from memory.
const sumStepBytes = 8 << 10

// maxRecordOverhead is the most that a record's length, attributes, timestamp delta and offset delta take.
const maxRecordOverhead = 5 + 1 + 10 + 5

// Entry is a record that is yet to join a batch. A nil key or value is null.
type Entry struct {
	Timestamp   int64 // Milliseconds since 1970.
	Key, Value  []byte
	Headers     Headers // As [AppendHeader] encodes them.
	HeaderCount int
}

// AppendHeader encodes one more header.
func AppendHeader(dst Headers, key string, value []byte) Headers {
	dst = append(binary.AppendVarint(dst, int64(len(key))), key...)
	return append(binary.AppendVarint(dst, nullableLength(value)), value...)
}

// MaxBatchSize is Kafka's upper bound on the size of a batch that holds only e.
func (e *Entry) MaxBatchSize() int { return HeaderSize + maxRecordOverhead + e.fieldsSize() }

func (e *Entry) fieldsSize() int {
	return fieldSize(e.Key) + fieldSize(e.Value) + varintSize(int64(e.HeaderCount)) + len(e.Headers)
}

// Add copies a record into the batch. A nil key or value is null.
func (b *Builder) Add(timestampMillis int64, key, value []byte, headers ...Header) {
	b.headers = b.headers[:0]
	for _, h := range headers {
		b.headers = AppendHeader(b.headers, string(h.Key), h.Value)
	}
	e := Entry{Timestamp: timestampMillis, Key: key, Value: value, Headers: b.headers, HeaderCount: len(headers)}
	b.AddWithin(&e, math.MaxInt)
}

// AddWithin copies a record into the batch, unless that would make it larger than maxBytes.
// An empty batch takes any record.
func (b *Builder) AddWithin(e *Entry, maxBytes int) bool {
	if b.count == 0 {
		b.buf = append(b.buf[:0], make([]byte, HeaderSize)...)
		b.baseTimestamp, b.maxTimestamp = e.Timestamp, noTimestamp
		maxBytes = math.MaxInt
	}
	timestampDelta := e.Timestamp - b.baseTimestamp
	length := 1 + varintSize(timestampDelta) + varintSize(int64(b.count)) + e.fieldsSize()
	at := len(b.buf)
	end := at + varintSize(int64(length)) + length
	if end > maxBytes {
		return false
	}
	if end > cap(b.buf) {
		b.buf = slices.Grow(b.buf, end-at)
	}

	b.buf = b.buf[:end]
	buf := b.buf
	at = putVarint(buf, at, int64(length))
	buf[at] = 0 // The attributes.
	at = putVarint(buf, at+1, timestampDelta)
	at = putVarint(buf, at, int64(b.count))
	at = putVarint(buf, at, nullableLength(e.Key))
	at += copy(buf[at:], e.Key)
	at = putVarint(buf, at, nullableLength(e.Value))
	at += copy(buf[at:], e.Value)
	at = putVarint(buf, at, int64(e.HeaderCount))
	if len(e.Headers) > 0 {
		copy(buf[at:], e.Headers)
	}
	b.count++
	b.maxTimestamp = max(b.maxTimestamp, e.Timestamp)
	if end-b.summedBytes > sumStepBytes {
		b.catchUpSum()
	}
	return true
}

func (b *Builder) catchUpSum() {
	records := b.buf[HeaderSize:]
	b.sum, b.summedBytes = extendSum(b.sum, records[b.summedBytes:]), len(records)
}

// checksum follows the writing of the header.
func (b *Builder) checksum() uint32 {
	if b.summedBytes == 0 {
		return Batch(b.buf).checksum()
	}
	b.catchUpSum()
	return joinSums(Batch(b.buf[:HeaderSize]).checksum(), b.sum, b.summedBytes)
}

// MoveTo copies what the batch has so far to the start of buf, and builds there from now on.
func (b *Builder) MoveTo(buf []byte) { b.buf = append(buf[:0], b.buf...) }

// Count is the number of records added.
func (b *Builder) Count() int { return int(b.count) }

// Size is the size of the batch in bytes, or 0 while it has no record.
func (b *Builder) Size() int { return len(b.buf) }

// Build returns the batch, at offset 0 and with no producer, or nil if it has no record.
// The batch is valid until the next Add or Reset.
func (b *Builder) Build() Batch { return b.BuildFor(-1, -1, -1) }

// BuildFor is Build for an idempotent producer.
func (b *Builder) BuildFor(producerID int64, epoch int16, baseSequence int32) Batch {
	return b.build(0, producerID, epoch, baseSequence)
}

// BuildInTransaction is BuildFor for a batch that belongs to the producer's transaction. A coordinator that writes on
// the producer's behalf gives the sequence -1.
func (b *Builder) BuildInTransaction(producerID int64, epoch int16, baseSequence int32) Batch {
	return b.build(transactionalBit, producerID, epoch, baseSequence)
}

func (b *Builder) build(attributes uint16, producerID int64, epoch int16, baseSequence int32) Batch {
	if b.count == 0 {
		return nil
	}
	batch := Batch(b.buf)
	batch.SetBaseOffset(0)
	batch.SetLeaderEpoch(-1)
	batch[magicAt] = magic
	batch.setAttributes(attributes)
	batch.putInt32(lastOffsetDeltaAt, b.count-1)
	batch.putInt64(baseTimestampAt, b.baseTimestamp)
	batch.putInt64(maxTimestampAt, b.maxTimestamp)
	batch.putInt32(countAt, b.count)
	batch.putProducer(producerID, epoch, baseSequence)
	batch.sealWith(b.checksum())
	return batch
}

// Reset empties the builder and keeps its memory.
func (b *Builder) Reset() { *b = Builder{buf: b.buf[:0], headers: b.headers[:0]} }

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

func nullableLength(field []byte) int64 {
	if field == nil {
		return -1
	}
	return int64(len(field))
}

// putVarint writes v at a place in buf, and returns the place that follows.
func putVarint(buf []byte, at int, v int64) int {
	u := zigzag(v)
	for ; u >= 0x80; u >>= 7 {
		buf[at] = byte(u) | 0x80
		at++
	}
	buf[at] = byte(u)
	return at + 1
}

func zigzag(v int64) uint64 { return uint64(v<<1 ^ v>>63) }

// fieldSize also holds for null, since -1 and 0 both take one byte.
func fieldSize(field []byte) int { return varintSize(int64(len(field))) + len(field) }

// varintSize tries the usual cases first, since counting bits is slow on some processors.
func varintSize(v int64) int {
	u := zigzag(v)
	switch {
	case u < 1<<7:
		return 1
	case u < 1<<14:
		return 2
	}
	return (bits.Len64(u) + 6) / 7
}
