package client

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Topic is the name of a topic, with the types of its keys and values. It holds no connection and no
// state, so it suits a package-level variable, and one [Producer] or [Consumer] serves many of them.
// It is safe for concurrent use.
type Topic[K, V any] struct {
	name  string
	codec *topicCodec[K, V]
}

type topicCodec[K, V any] struct {
	keys   Serializer[K]
	values Serializer[V]
	// Made once, because a method value may cost an allocation.
	appendKey   appendFunc[K]
	appendValue appendFunc[V]
}

// NewTopic describes a topic; [Admin.CreateTopics] creates one. For a topic without keys, use [NoKey].
// It panics if a serializer is nil.
func NewTopic[K, V any](name string, keys Serializer[K], values Serializer[V]) Topic[K, V] {
	if keys == nil || values == nil {
		panic(fmt.Sprintf("client.NewTopic(%q): a serializer is nil; for a topic without keys, use client.NoKey", name))
	}
	return Topic[K, V]{name, &topicCodec[K, V]{keys, values, keys.Append, values.Append}}
}

// Name returns the name of the topic.
func (t Topic[K, V]) Name() string { return t.name }

// Named returns a topic with the same serializers and another name.
func (t Topic[K, V]) Named(name string) Topic[K, V] { return Topic[K, V]{name, t.codec} }

// Send serializes a record and sends it as [Producer.Send] or [Transaction.Send] does. The key and value
// are not used after it returns. A serializer's error comes through the future.
//
// A key such as "" or 0 is a key like any other, so all records with it share one partition.
// See [NoKey] and [SendOptions.NullKey] for records that have none.
func (t Topic[K, V]) Send(ctx context.Context, to Destination, key K, value V) Future {
	return t.send(ctx, to, &typedRecord[K, V]{key: key, value: value}, nil)
}

// SendFunc is Send with a callback, on the terms of [Producer.SendFunc].
func (t Topic[K, V]) SendFunc(ctx context.Context, to Destination, key K, value V, callback func(Metadata, error)) {
	t.send(ctx, to, &typedRecord[K, V]{key: key, value: value}, callback)
}

// Delete sends a tombstone: a record whose value is null, which removes the key from a compacted topic.
// A reader sees [Message.Tombstone].
func (t Topic[K, V]) Delete(ctx context.Context, to Destination, key K) Future {
	return t.send(ctx, to, &typedRecord[K, V]{key: key, nullValue: true}, nil)
}

// DeleteFunc is Delete with a callback, on the terms of [Producer.SendFunc].
func (t Topic[K, V]) DeleteFunc(ctx context.Context, to Destination, key K, callback func(Metadata, error)) {
	t.send(ctx, to, &typedRecord[K, V]{key: key, nullValue: true}, callback)
}

// SendOptions holds what a typed record may have besides a key and a value. See [Topic.With].
type SendOptions struct {
	// Partition, Headers and Timestamp are as in a [Record].
	Partition Partition
	Headers   []Header
	Timestamp time.Time
	// NullKey sends the record without a key, whatever key is passed.
	NullKey bool
}

// With returns a sender that gives its records headers, a timestamp or a partition. It allocates
// nothing, so it may be called for each record:
//
//	orders.With(client.SendOptions{Headers: headers}).Send(ctx, p, o.ID, o)
func (t Topic[K, V]) With(options SendOptions) TopicSender[K, V] {
	return TopicSender[K, V]{t, options}
}

// TopicSender is a [Topic] with [SendOptions].
type TopicSender[K, V any] struct {
	topic   Topic[K, V]
	options SendOptions
}

// Send is [Topic.Send] with the options.
func (s TopicSender[K, V]) Send(ctx context.Context, to Destination, key K, value V) Future {
	return s.send(ctx, to, &typedRecord[K, V]{key: key, value: value}, nil)
}

// SendFunc is [Topic.SendFunc] with the options.
func (s TopicSender[K, V]) SendFunc(ctx context.Context, to Destination, key K, value V, callback func(Metadata, error)) {
	s.send(ctx, to, &typedRecord[K, V]{key: key, value: value}, callback)
}

// Delete is [Topic.Delete] with the options.
func (s TopicSender[K, V]) Delete(ctx context.Context, to Destination, key K) Future {
	return s.send(ctx, to, &typedRecord[K, V]{key: key, nullValue: true}, nil)
}

// DeleteFunc is [Topic.DeleteFunc] with the options.
func (s TopicSender[K, V]) DeleteFunc(ctx context.Context, to Destination, key K, callback func(Metadata, error)) {
	s.send(ctx, to, &typedRecord[K, V]{key: key, nullValue: true}, callback)
}

func (s TopicSender[K, V]) send(ctx context.Context, to Destination, r *typedRecord[K, V], callback func(Metadata, error)) Future {
	r.partition, r.headers, r.timestamp, r.nullKey = s.options.Partition, s.options.Headers, s.options.Timestamp, s.options.NullKey
	return s.topic.send(ctx, to, r, callback)
}

func (t Topic[K, V]) send(ctx context.Context, to Destination, r *typedRecord[K, V], callback func(Metadata, error)) Future {
	if to == nil {
		return refuse(t.name, callback)
	}
	p, tx := to.destination()
	if p == nil {
		return refuse(t.name, callback)
	}
	r.topic = t.name
	if t.codec == nil {
		return sendTyped(ctx, p, tx, r, appendUnknown[K], appendUnknown[V], callback)
	}
	return sendTyped(ctx, p, tx, r, t.codec.appendKey, t.codec.appendValue, callback)
}

var errZeroTopic = errors.New("this Topic has no serializers; make it with NewTopic")

func appendUnknown[T any]([]byte, string, []Header, T) ([]byte, error) { return nil, errZeroTopic }

// Decode returns a message with its key and value decoded. Use it with a consumer of several topics,
// or of a pattern: it does not check which topic the message came from.
//
// A null key or value gives the zero K or V. An error is a [*RecordError], and the message that comes
// with it has all but its key and value, so it can still be committed.
func (t Topic[K, V]) Decode(raw RawMessage) (Message[K, V], error) { return t.decode(&raw) }

func (t Topic[K, V]) decode(raw *RawMessage) (Message[K, V], error) {
	var (
		key   K
		value V
		err   error
	)
	if t.codec == nil {
		return undecoded[K, V](raw, errZeroTopic)
	}
	if raw.Key != nil {
		if key, err = t.codec.keys.Decode(raw.Key, raw.Topic, raw.Headers); err != nil {
			return undecoded[K, V](raw, fmt.Errorf("decode the key: %w", err))
		}
	}
	if raw.Value != nil {
		if value, err = t.codec.values.Decode(raw.Value, raw.Topic, raw.Headers); err != nil {
			return undecoded[K, V](raw, fmt.Errorf("decode the value: %w", err))
		}
	}
	return withContent(raw, key, value), nil
}

func undecoded[K, V any](raw *RawMessage, err error) (Message[K, V], error) {
	var none Message[K, V]
	return withContent(raw, none.Key, none.Value), &RecordError{Message: *raw, Err: err}
}

// owns returns an error for a record of another topic. That must end a loop: as a RecordError,
// a loop that skips bad records would commit its way through the whole of the other topic.
func (t Topic[K, V]) owns(raw *RawMessage) error {
	if raw.Topic == t.name {
		return nil
	}
	return fmt.Errorf("read topic %q: the consumer also reads %q; loop over the consumer itself, and use Topic.Decode", t.name, raw.Topic)
}
