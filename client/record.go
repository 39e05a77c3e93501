package client

import (
	"strconv"
	"time"
)

// Record is what a [Producer] sends. Only Topic is required. The producer copies what it needs, so
// the caller may reuse the slices as soon as the send returns.
type Record struct {
	Topic string
	// Partition is chosen by the producer, unless it is set with [InPartition].
	Partition Partition
	// A nil Key or Value is null, which differs from empty. Records with equal keys go to the same
	// partition. A null Value is a tombstone, which deletes its key from a compacted topic.
	Key, Value []byte
	Headers    []Header
	// Timestamp is kept to the millisecond, and must not be before 1970. Zero means now.
	Timestamp time.Time
}

// Header is a named value that travels with a record. Headers keep their order, and names may repeat.
type Header struct {
	Key   string
	Value []byte // Nil is null, which differs from empty.
}

// Partition says where in its topic a record goes. The zero value leaves the choice to the producer.
type Partition struct {
	number int32
	set    bool
}

// InPartition names a partition. They are numbered from 0.
func InPartition(number int32) Partition { return Partition{number: number, set: true} }

// Number returns the number given to [InPartition], or false for the zero value.
func (p Partition) Number() (int32, bool) { return p.number, p.set }

// TopicPartition names one partition of one topic.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String returns the form that Kafka's tools print, such as "orders-3".
func (tp TopicPartition) String() string { return tp.Topic + "-" + strconv.Itoa(int(tp.Partition)) }

// Metadata says what became of a record that was sent. It comes with a failure too, so test the error.
type Metadata struct {
	Topic string
	// Partition is -1 if the record failed before one was chosen.
	Partition int32
	// Offset is -1 after a failure, with [AcksNone], and if the broker recognised a resent record
	// but no longer knew where it had put it.
	Offset int64
	// Timestamp is the record's own, or the broker's if the topic uses append time.
	Timestamp time.Time
	// KeySize and ValueSize are in bytes, as serialized, and -1 for null.
	KeySize, ValueSize int
}
