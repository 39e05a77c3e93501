package client

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	deadLetterPrefix     = "dead-letter."
	deadLetterErrorBytes = 2 << 10
	// deadLetterRequestBytes is high, so that it is the topic's own limit that decides what fits.
	deadLetterRequestBytes = 64 << 20
)

// deadLetters writes to a dead-letter topic. It has a producer of its own, so that no setting of another's, such as
// AcksNone, can make a record count as stored when it is not.
type deadLetters struct {
	topic, group string
	producer     *Producer
}

func newDeadLetters(topic string, cfg *ConsumerConfig) (*deadLetters, error) {
	p, err := NewProducer(ProducerConfig{
		Brokers: cfg.Brokers, Connection: cfg.Connection, Logger: cfg.Logger,
		MaxRequestBytes: deadLetterRequestBytes, BufferBytes: deadLetterRequestBytes,
	})
	if err != nil {
		return nil, fmt.Errorf("make the producer for dead-letter topic %q: %w", topic, err)
	}
	return &deadLetters{topic: topic, group: cfg.Group, producer: p}, nil
}

// send returns once the record is acknowledged. It gets a new timestamp, or retention might delete it at once.
func (d *deadLetters) send(ctx context.Context, m *RawMessage, attempts int, cause error) error {
	// A record that was replayed from a dead-letter topic says only how it failed this time.
	headers := slices.DeleteFunc(slices.Clone(m.Headers), func(h Header) bool { return strings.HasPrefix(h.Key, deadLetterPrefix) })
	add := func(name, value string) {
		headers = append(headers, Header{Key: deadLetterPrefix + name, Value: []byte(value)})
	}
	add("topic", m.Topic)
	add("partition", strconv.Itoa(int(m.Partition)))
	add("offset", strconv.FormatInt(m.Offset, 10))
	if !m.Timestamp.IsZero() {
		add("timestamp", strconv.FormatInt(m.Timestamp.UnixMilli(), 10))
	}
	if d.group != "" {
		add("group", d.group)
	}
	add("attempts", strconv.Itoa(attempts))
	text := cause.Error()
	add("error", strings.ToValidUTF8(text[:min(len(text), deadLetterErrorBytes)], ""))

	if _, err := d.producer.Send(ctx, Record{Topic: d.topic, Key: m.Key, Value: m.Value, Headers: headers}).Wait(ctx); err != nil {
		return fmt.Errorf("send to dead-letter topic %q: %w", d.topic, err)
	}
	return nil
}

// close does not wait long: a record that is still on its way was given up on, and is not finished.
func (d *deadLetters) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = d.producer.Close(ctx)
}
