package record

import "encoding/binary"

// Marker ends a producer's transaction in one partition. It is stored as a control batch of one record, whose key is
// a version and a type, both int16, and whose value is a version and the int32 epoch of the coordinator.
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	CoordinatorEpoch int32
	Commit           bool
}

// The types of control record that are markers.
const (
	abortType  = 0
	commitType = 1
)

const (
	markerKeySize   = 4
	markerValueSize = 6
)

// Batch returns the marker's control batch, at offset 0.
func (m Marker) Batch(nowMs int64) Batch {
	var (
		key     [markerKeySize]byte
		value   [markerValueSize]byte
		builder Builder
	)
	if m.Commit {
		binary.BigEndian.PutUint16(key[2:], commitType)
	}
	binary.BigEndian.PutUint32(value[2:], uint32(m.CoordinatorEpoch))
	builder.Add(nowMs, key[:], value[:])
	return builder.build(transactionalBit|controlBit, m.ProducerID, m.ProducerEpoch, -1)
}

// Marker reads the marker that a whole batch holds. It reports false for any other batch, and so for a control batch
// that is empty or of an unknown type.
func (b Batch) Marker() (m Marker, ok bool) {
	if !b.IsControl() || b.Codec() != None || b.Count() != 1 {
		return m, false
	}
	var at layout
	plain := b[HeaderSize:]
	if !at.next(plain) || at.key.length < markerKeySize || at.value.length < markerValueSize {
		return m, false
	}
	kind := binary.BigEndian.Uint16(at.key.in(plain)[2:])
	if kind != abortType && kind != commitType {
		return m, false
	}
	return Marker{
		ProducerID: b.ProducerID(), ProducerEpoch: b.ProducerEpoch(), Commit: kind == commitType,
		CoordinatorEpoch: int32(binary.BigEndian.Uint32(at.value.in(plain)[2:])),
	}, true
}
