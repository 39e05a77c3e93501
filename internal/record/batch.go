// Package record reads, checks and builds Kafka's record batches (magic 2). Invariants:
//   - No input makes it panic, or hold more memory than [Coder] allows.
//   - A batch that [Coder.Validate] returns can be read by every consumer that knows its codec.
//   - A method that changes bytes under the CRC also renews the CRC.
package record

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Positions of the header's fields, all big-endian.
const (
	baseOffsetAt      = 0
	lengthAt          = 8 // The length counts the bytes from leaderEpochAt on.
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17 // The CRC-32C covers the bytes from attributesAt on.
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57

	// HeaderSize is the number of bytes before a batch's first record.
	HeaderSize = 61
)

// Bits of the attributes field.
const (
	codecBits        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
	deleteHorizonBit = 0x40
)

const (
	magic       = 2
	noTimestamp = -1
)

// Batch is one record batch, as it is on the wire and on disk. The getters, SetBaseOffset and
// SetLeaderEpoch need only its first [HeaderSize] bytes.
type Batch []byte

// Split cuts the first batch off b, without checking its CRC.
// It returns [ErrShort] if b ends inside that batch.
func Split(b []byte) (first Batch, rest []byte, err error) {
	if err := Batch(b).CheckHeader(); err != nil {
		return nil, b, err
	}
	size := Batch(b).Size()
	if size > len(b) {
		return nil, b, ErrShort
	}
	return b[:size:size], b[size:], nil
}

// CheckHeader reports whether b plausibly starts with a batch.
// It returns [ErrShort] if b ends inside the header.
func (b Batch) CheckHeader() error {
	if len(b) < HeaderSize {
		return ErrShort
	}
	if b.Magic() != magic {
		return fmt.Errorf("%w: magic is %d, not %d", ErrCorrupt, b.Magic(), magic)
	}
	if length := b.int32At(lengthAt); length < HeaderSize-leaderEpochAt || length > math.MaxInt32-leaderEpochAt {
		return fmt.Errorf("%w: impossible length %d", ErrCorrupt, length)
	}
	return nil
}

// CheckCRC checks the CRC of a whole batch.
func (b Batch) CheckCRC() error {
	if stored, computed := uint32(b.int32At(crcAt)), b.checksum(); stored != computed {
		return fmt.Errorf("%w: CRC is %08x, but the bytes sum to %08x", ErrCorrupt, stored, computed)
	}
	return nil
}

// BaseOffset is the offset that the records' deltas count from.
func (b Batch) BaseOffset() int64 { return b.int64At(baseOffsetAt) }

// LastOffset is the last offset that the batch covers, even if compaction has removed that record.
func (b Batch) LastOffset() int64 { return b.BaseOffset() + int64(b.LastOffsetDelta()) }

// LastOffsetDelta is LastOffset less BaseOffset.
func (b Batch) LastOffsetDelta() int32 { return b.int32At(lastOffsetDeltaAt) }

// Size is the size of the whole batch in bytes, according to its header.
func (b Batch) Size() int { return leaderEpochAt + int(b.int32At(lengthAt)) }

// LeaderEpoch is the epoch of the leader that appended the batch.
func (b Batch) LeaderEpoch() int32 { return b.int32At(leaderEpochAt) }

// Magic is the version of the batch's format.
func (b Batch) Magic() int8 { return int8(b[magicAt]) }

// Codec is the compression of the records.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecBits) }

// BaseTimestamp is the time that the records' deltas count from.
func (b Batch) BaseTimestamp() int64 { return b.int64At(baseTimestampAt) }

// MaxTimestamp is the latest time of any record, or -1 if none has one.
func (b Batch) MaxTimestamp() int64 { return b.int64At(maxTimestampAt) }

// ProducerID is negative unless the producer is idempotent.
func (b Batch) ProducerID() int64 { return b.int64At(producerIDAt) }

// ProducerEpoch is the epoch of the producer id.
func (b Batch) ProducerEpoch() int16 { return int16(binary.BigEndian.Uint16(b[producerEpochAt:])) }

// BaseSequence is the producer's sequence number for BaseOffset.
func (b Batch) BaseSequence() int32 { return b.int32At(baseSequenceAt) }

// LastSequence is the producer's sequence number for LastOffset, or -1 if the batch has none.
// Sequences wrap from the largest int32 to 0.
func (b Batch) LastSequence() int32 {
	if b.BaseSequence() < 0 {
		return -1
	}
	return (b.BaseSequence() + b.LastOffsetDelta()) & math.MaxInt32
}

// Count is the number of records.
func (b Batch) Count() int32 { return b.int32At(countAt) }

// IsTransactional reports whether the batch belongs to a transaction.
func (b Batch) IsTransactional() bool { return b.attributes()&transactionalBit != 0 }

// IsControl reports whether the batch holds a marker instead of a producer's records.
func (b Batch) IsControl() bool { return b.attributes()&controlBit != 0 }

// IsLogAppendTime reports whether MaxTimestamp stands for the time of every record.
func (b Batch) IsLogAppendTime() bool { return b.attributes()&logAppendTimeBit != 0 }

// DeleteHorizon returns the time from which the batch's tombstones may go, if compaction has set
// one (KIP-534).
func (b Batch) DeleteHorizon() (int64, bool) {
	if b.attributes()&deleteHorizonBit == 0 {
		return noTimestamp, false
	}
	return b.BaseTimestamp(), true
}

// SetBaseOffset moves the batch to an offset. The field is outside the CRC.
func (b Batch) SetBaseOffset(offset int64) { b.putInt64(baseOffsetAt, offset) }

// SetLeaderEpoch stamps the batch with its leader's epoch. The field is outside the CRC.
func (b Batch) SetLeaderEpoch(epoch int32) { b.putInt32(leaderEpochAt, epoch) }

// SetProducer marks a whole batch as an idempotent producer's.
func (b Batch) SetProducer(id int64, epoch int16, baseSequence int32) {
	b.putProducer(id, epoch, baseSequence)
	b.seal()
}

func (b Batch) putProducer(id int64, epoch int16, baseSequence int32) {
	b.putInt64(producerIDAt, id)
	binary.BigEndian.PutUint16(b[producerEpochAt:], uint16(epoch))
	b.putInt32(baseSequenceAt, baseSequence)
}

// SetTransactional marks a whole batch as part of its producer's transaction.
func (b Batch) SetTransactional() {
	b.setAttributes(b.attributes() | transactionalBit)
	b.seal()
}

// seal makes the length and the CRC agree with the bytes.
func (b Batch) seal() { b.sealWith(b.checksum()) }

func (b Batch) sealWith(checksum uint32) {
	b.putInt32(lengthAt, int32(len(b)-leaderEpochAt))
	b.putInt32(crcAt, int32(checksum))
}

func (b Batch) checksum() uint32 { return extendSum(0, b[attributesAt:]) }

func (b Batch) attributes() uint16     { return binary.BigEndian.Uint16(b[attributesAt:]) }
func (b Batch) setAttributes(a uint16) { binary.BigEndian.PutUint16(b[attributesAt:], a) }
func (b Batch) setCodec(c Codec)       { b.setAttributes(b.attributes()&^codecBits | uint16(c)) }

func (b Batch) int32At(at int) int32     { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64     { return int64(binary.BigEndian.Uint64(b[at:])) }
func (b Batch) putInt32(at int, v int32) { binary.BigEndian.PutUint32(b[at:], uint32(v)) }
func (b Batch) putInt64(at int, v int64) { binary.BigEndian.PutUint64(b[at:], uint64(v)) }
