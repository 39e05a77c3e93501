package client

import (
	"bytes"
	"fmt"
	"slices"
	"time"
)

// Message is a record that a [Consumer] has read, with a key of type K and a value of type V.
//
// Its bytes point into the reply that carried it. That memory is never reused, so a message may be kept and handed
// to other goroutines, but it keeps the whole reply alive: use [Message.Clone] to keep a few out of many.
type Message[K, V any] struct {
	Topic     string
	Partition int32
	// Tombstone is true if the value is null, which in a compacted topic deletes the key.
	Tombstone bool
	// NullKey is true if the record has no key, which a decoded Key cannot show.
	NullKey bool
	Offset  int64
	// Timestamp has a precision of one millisecond. It is the zero time if the record has none.
	Timestamp time.Time
	Key       K
	Value     V
	Headers   []Header
}

// RawMessage is a message that has not been decoded. A nil key or value is null, which differs from empty.
type RawMessage = Message[[]byte, []byte]

// TopicPartition names the partition that the message came from.
func (m Message[K, V]) TopicPartition() TopicPartition {
	return TopicPartition{Topic: m.Topic, Partition: m.Partition}
}

// Header returns the value of the last header with the given key, and whether there is one.
func (m Message[K, V]) Header(key string) ([]byte, bool) {
	for _, h := range slices.Backward(m.Headers) {
		if h.Key == key {
			return h.Value, true
		}
	}
	return nil, false
}

// Clone returns a message with its own copy of the headers, and of a key or value of type []byte.
// Keys and values of other types are copied as by assignment.
func (m Message[K, V]) Clone() Message[K, V] {
	for _, field := range []any{&m.Key, &m.Value} {
		if b, ok := field.(*[]byte); ok {
			*b = bytes.Clone(*b)
		}
	}
	m.Headers = slices.Clone(m.Headers)
	for i := range m.Headers {
		m.Headers[i].Value = bytes.Clone(m.Headers[i].Value)
	}
	return m
}

// withContent returns raw with its key and value decoded.
func withContent[K, V any](raw *RawMessage, key K, value V) Message[K, V] {
	return Message[K, V]{
		Topic: raw.Topic, Partition: raw.Partition, Tombstone: raw.Tombstone, NullKey: raw.NullKey,
		Offset: raw.Offset, Timestamp: raw.Timestamp, Key: key, Value: value, Headers: raw.Headers,
	}
}

// Committable is a [Message] of any type. See [Consumer.Commit].
type Committable interface {
	// after returns the partition, and the offset that follows the record.
	after() (TopicPartition, int64)
}

func (m Message[K, V]) after() (TopicPartition, int64) { return m.TopicPartition(), m.Offset + 1 }

// RecordError is a record whose key or value cannot be decoded. It is the one error after which a loop may go on,
// and going on finishes the record like any other.
type RecordError struct {
	Message RawMessage // The record as it was read.
	Err     error
}

func (e *RecordError) Error() string {
	return fmt.Sprintf("topic %q partition %d offset %d: %v", e.Message.Topic, e.Message.Partition, e.Message.Offset, e.Err)
}

func (e *RecordError) Unwrap() error { return e.Err }
