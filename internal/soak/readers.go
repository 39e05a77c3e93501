package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
)

const (
	shareGroup = "sharers"
	// longestStay is how long a passing member may stay in a group that lasts.
	longestStay = 10 * time.Second
)

// The readers that must get every record.
const (
	loneReader = 1 + iota
	classicGroup
	consumerGroup
)

var protocols = map[int]client.GroupProtocol{classicGroup: client.ProtocolClassic, consumerGroup: client.ProtocolConsumer}

// startReaders gives each group one member that stays, and beside it one passing member after another.
func (l *load) startReaders() {
	l.repeat(func(ctx context.Context) error {
		return l.read(ctx, loneReader, l.consumerConfig("", checkedTopics...))
	})
	for _, member := range []func(context.Context) error{l.memberOf(classicGroup), l.memberOf(consumerGroup), l.copyRecords, l.share} {
		l.repeat(member)
		l.repeat(func(ctx context.Context) error {
			ctx, leave := context.WithTimeout(ctx, rand.N(longestStay))
			defer leave()
			if err := member(ctx); ctx.Err() == nil || !errors.Is(err, context.DeadlineExceeded) {
				return err
			}
			return nil
		})
	}
}

// repeat runs a client, and a second after each one ends, another.
func (l *load) repeat(run func(context.Context) error) {
	l.running.Go(func() {
		for ok := true; ok; ok = pause(l.ctx, time.Second) {
			l.check(run(l.ctx))
		}
	})
}

func (l *load) memberConfig(group string, protocol client.GroupProtocol, topics ...string) client.ConsumerConfig {
	config := l.consumerConfig(group, topics...)
	config.Protocol, config.SessionTimeout = protocol, sessionTimeout
	if protocol == client.ProtocolClassic {
		config.HeartbeatInterval = heartbeatInterval
	}
	return config
}

func (l *load) memberOf(group int) func(context.Context) error {
	config := l.memberConfig(fmt.Sprint(protocols[group], "-readers"), protocols[group], checkedTopics...)
	config.CommitInterval = time.Second
	config.OnAssigned = func(context.Context, []client.TopicPartition) error {
		l.tally.add(rebalances)
		return nil
	}
	return func(ctx context.Context) error { return l.read(ctx, group, config) }
}

func (l *load) read(ctx context.Context, reader int, config client.ConsumerConfig) error {
	consumer := must(client.NewConsumer(config))
	defer l.closeClient(consumer)
	for m, err := range consumer.Records(ctx) {
		if err != nil {
			return fmt.Errorf("reader %d: %w", reader, err)
		}
		l.ledger.read(reader, config.Group != "", m.TopicPartition().String(), entryOf(m))
	}
	return nil
}

// copyRecords is a member of the pipeline. A copy's value is the offset of its original.
func (l *load) copyRecords(ctx context.Context) error {
	transformer := must(client.NewTransformer(client.TransformerConfig{
		Consumer: l.memberConfig("copiers", client.ProtocolConsumer, aged), Producer: l.producerConfig(""), CommitInterval: time.Second / 2,
	}))
	defer l.closeClient(transformer)
	return transformer.Run(ctx, func(ctx context.Context, tx *client.Transaction, m client.RawMessage) error {
		tx.Send(ctx, client.Record{
			Topic: copies, Partition: client.InPartition(m.Partition), Headers: slices.Clone(m.Headers), Value: strconv.AppendInt(nil, m.Offset, 10),
		})
		return nil
	})
}

func (l *load) newSharer(group, topic string) *client.ShareConsumer {
	return must(client.NewShareConsumer(client.ShareConsumerConfig{
		Brokers: l.brokers, Connection: connection(), Logger: l.log, Group: group, Topics: []string{topic},
	}))
}

// share is a member of the share group. It releases a few records, so that they are delivered again.
func (l *load) share(ctx context.Context) error {
	consumer := l.newSharer(shareGroup, aged)
	defer l.closeClient(consumer)
	for m, err := range consumer.Records(ctx) {
		if err != nil {
			return fmt.Errorf("share: %w", err)
		}
		e := checker.Event{Kind: checker.Deliver, Group: shareGroup, Partition: m.TopicPartition().String(), Offset: m.Offset, Record: entryOf(m.Message).Record}
		l.ledger.add(e)
		settle := m.Release
		if m.DeliveryCount > 1 || rand.N(50) > 0 {
			e.Kind, settle = checker.Accept, m.Accept
			l.ledger.add(e)
		}
		_ = settle() // If it is too late, the record comes again.
	}
	return nil
}
