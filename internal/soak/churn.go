package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/klamm-io/klamm/client"
)

// passing begins the name of all that is used once.
const passing = "passing-"

// startChurn runs visits, each with new connections and a new name, of which a node must in the end keep nothing.
// A restart may make one fail, as when a topic's creation is tried twice, so failures are only counted.
func (l *load) startChurn() {
	for _, churn := range []struct {
		deed     deed
		interval time.Duration
		visit    func(ctx context.Context, name string) error
	}{
		{producerIDs, 250 * time.Millisecond, l.passProducer},
		{txnIDs, 500 * time.Millisecond, l.passTransactionalID},
		{groups, 500 * time.Millisecond, l.passGroup},
		{shareGroups, 500 * time.Millisecond, l.passShareGroup},
		{topicNames, time.Second, l.passTopic},
	} {
		l.running.Go(func() {
			for pause(l.ctx, churn.interval) {
				ctx, cancel := context.WithTimeout(l.ctx, expiry/2)
				err := churn.visit(ctx, fmt.Sprint(passing, l.nextNumber()))
				if cancel(); err == nil {
					l.tally.add(churn.deed)
				} else if l.ctx.Err() == nil {
					l.tally.fail(churn.deed)
					l.log.Warn("a visit failed", "of", churn.deed, "error", err)
				}
			}
		})
	}
	l.repeat(l.followPassingTopics)
}

// leave closes a client, one time in four with no word to any node.
func (l *load) leave(c closer) {
	if rand.N(4) > 0 {
		l.closeClient(c)
		return
	}
	ctx, cancel := context.WithCancel(l.ctx)
	cancel()
	_ = c.Close(ctx) // It cannot succeed.
}

func (l *load) passProducer(ctx context.Context, name string) error {
	config := l.producerConfig("")
	config.Connection.ClientID = name
	producer := must(client.NewProducer(config))
	defer l.leave(producer)
	_, err := producer.Send(ctx, client.Record{Topic: scratch, Key: []byte(name)}).Wait(ctx)
	return err
}

// passTransactionalID may leave its transaction open.
func (l *load) passTransactionalID(ctx context.Context, name string) error {
	config := l.producerConfig(name)
	config.TransactionTimeout = sessionTimeout
	producer := must(client.NewTransactionalProducer(config))
	defer l.leave(producer)
	tx, err := producer.Begin(ctx)
	if err != nil {
		return err
	}
	if _, err := tx.Send(ctx, client.Record{Topic: scratch, Key: []byte(name)}).Wait(ctx); err != nil || rand.N(2) == 0 {
		return err
	}
	return tx.Commit(ctx)
}

// passGroup commits one record, and leaves the group to expire.
func (l *load) passGroup(ctx context.Context, name string) error {
	config := l.memberConfig(name, protocols[classicGroup+rand.N(2)], scratch)
	config.ReadUncommitted, config.FetchPartitionBytes = true, 1<<10
	consumer := must(client.NewConsumer(config))
	defer l.leave(consumer)
	for m, err := range consumer.Records(ctx) {
		if err != nil {
			return err
		}
		return consumer.Commit(ctx, m)
	}
	return nil
}

// passShareGroup takes one record. Share groups never expire, so it deletes the earlier ones that are empty.
func (l *load) passShareGroup(ctx context.Context, name string) error {
	all, err := l.admin.ListGroups(ctx)
	for _, g := range all {
		if g.Type == client.GroupShare && g.State == "Empty" && strings.HasPrefix(g.Name, passing) {
			err = errors.Join(err, l.admin.DeleteGroups(ctx, g.Name))
		}
	}
	if err != nil {
		l.log.Warn("some share groups stay for the next visit to delete", "error", err)
	}
	consumer := l.newSharer(name, scratch)
	defer l.leave(consumer)
	for m, err := range consumer.Records(ctx) {
		if err != nil {
			return err
		}
		return m.Accept()
	}
	return nil
}

// passTopic deletes the earlier topics, and has the lasting producer write to a new one.
func (l *load) passTopic(ctx context.Context, name string) error {
	all, err := l.admin.ListTopics(ctx)
	for _, topic := range slices.DeleteFunc(all, func(t client.TopicInfo) bool { return !strings.HasPrefix(t.Name, passing) }) {
		err = errors.Join(err, l.admin.DeleteTopics(ctx, topic.Name))
	}
	if err := errors.Join(err, l.admin.CreateTopics(ctx, client.TopicSpec{Name: name, Partitions: 2, ReplicationFactor: 3})); err != nil {
		return err
	}
	_, err = l.producer.Send(ctx, client.Record{Topic: name, Key: []byte(name)}).Wait(ctx)
	return err
}

// followPassingTopics is a lasting member whose partitions and offsets come and go with the topics.
func (l *load) followPassingTopics(ctx context.Context) error {
	config := l.memberConfig("followers", client.ProtocolConsumer)
	config.Pattern, config.CommitInterval = regexp.MustCompile("^"+passing), time.Second/4
	config.Connection.MetadataMaxAge = time.Second
	consumer := must(client.NewConsumer(config))
	defer l.closeClient(consumer)
	for _, err := range consumer.Records(ctx) {
		if err != nil {
			return fmt.Errorf("follow the passing topics: %w", err)
		}
	}
	return nil
}
