package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/testcluster"
)

const (
	shareGroup   = "sharers"
	deadLetters  = "dlq.sharers"
	lockDuration = 2 * time.Second
)

func (s *simulation) prepareQueue() {
	ctx := s.t.Context()
	s.CreateTopics(client.TopicSpec{Name: deadLetters, Partitions: 1, Configs: map[string]string{"errors.deadletterqueue.group.enable": "true"}})
	s.require(s.Admin().AlterGroupConfigs(ctx, shareGroup, client.SetConfig("share.auto.offset.reset", "earliest"),
		client.SetConfig("share.isolation.level", "read_committed"), client.SetConfig("errors.deadletterqueue.topic.name", deadLetters)))
	s.require(s.Admin().SetShareOffsets(ctx, shareGroup, client.Offsets{partitions[0]: 0})) // That creates the topic.
	s.WaitHealthy()
	s.watchCoordinator(coordinatorOf(metadata.ShareStateTopic, shareGroup))
}

// sharer is a member of the share group.
type sharer struct {
	*process
	consumer *client.ShareConsumer
	// unconfirmed is what it has accepted and rejected since its last flush.
	unconfirmed []checker.Event
}

func (p *process) newSharer() *sharer {
	p.add(checker.Event{Kind: checker.Join, Group: shareGroup, Member: p.number})
	return &sharer{process: p, consumer: must(client.NewShareConsumer(client.ShareConsumerConfig{
		Brokers: p.Addrs(), Connection: p.connection(), Logger: p.Logger().With("process", p.number),
		Group: shareGroup, Topics: topics, MaxHold: choose(p.random, lockDuration/2, time.Minute),
		FetchMaxRecords: choose(p.random, 2, 50), FetchMaxBytes: 2000, FetchMaxWait: time.Second,
	}))}
}

// share runs one member after another.
func (w *workload) share(random *rand.Rand) error {
	return w.succession(random, func(p *process) error {
		s := p.newSharer()
		return p.live(s.consumer, []kmsg.Key{kmsg.ShareFetch, kmsg.ShareAcknowledge}, func(ctx context.Context) error { return s.read(ctx, s.handle) })
	})
}

func (s *sharer) read(ctx context.Context, handle func(context.Context, client.RawShareMessage)) error {
	for m, err := range s.consumer.Records(ctx) {
		if err != nil {
			return fmt.Errorf("share as member %d: %w", s.number, err)
		}
		s.add(s.event(checker.Deliver, m))
		handle(ctx, m)
	}
	return nil
}

func (s *sharer) event(kind checker.Kind, m client.RawShareMessage) checker.Event {
	return checker.Event{
		Kind: kind, Group: shareGroup, Member: s.number, Partition: nameOf(m.TopicPartition()), Offset: m.Offset,
		Record: recordOf(m.Message), Note: fmt.Sprint("delivery ", m.DeliveryCount),
	}
}

// handle sometimes outlasts a record's lock. It releases only early on, so that no record runs out of deliveries.
func (s *sharer) handle(ctx context.Context, m client.RawShareMessage) {
	if s.random.IntN(40) == 0 {
		sleep(ctx, s.random, 2*lockDuration)
	}
	if ctx.Err() != nil || m.DeliveryCount < 4 && s.random.IntN(4) == 0 {
		_ = m.Release() // If it is too late, the record comes again all the same.
		return
	}
	if s.settle(ctx, m); s.random.IntN(2) == 0 {
		s.flush(ctx)
	}
}

// settle gives a record the same verdict in every member, so that each one that is rejected needs a dead letter.
func (s *sharer) settle(_ context.Context, m client.RawShareMessage) {
	kind, settle := checker.Accept, m.Accept
	if m.Offset%5 == 3 {
		kind, settle = checker.Reject, m.Reject
	}
	s.add(s.event(kind, m))
	if settle() == nil {
		s.unconfirmed = append(s.unconfirmed, s.event(checker.Settled, m))
	}
}

func (s *sharer) flush(ctx context.Context) {
	if s.consumer.Flush(ctx) == nil {
		for _, e := range s.unconfirmed {
			s.add(e)
		}
	}
	s.unconfirmed = nil
}

// auditQueue has a last member settle all that is left.
func (w *workload) auditQueue(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	s := w.newProcess(w.random).newSharer()
	defer w.closeClient(s.consumer)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { w.check(s.read(ctx, s.settle)) })
	if err := w.awaitDrained(ctx); err != nil {
		return err
	}
	if err := w.noteLetters(ctx); err != nil {
		return err
	}
	for _, p := range partitions {
		w.add(checker.Event{Kind: checker.Drained, Group: shareGroup, Partition: nameOf(p)})
	}
	return nil
}

func (w *workload) awaitDrained(ctx context.Context) error {
	ends, err := w.admin.EndOffsets(ctx, topics...)
	if err != nil {
		return err
	}
	return testcluster.Poll(patience/2, func() error {
		groups, err := w.admin.ShareOffsets(ctx, shareGroup)
		for p, end := range ends {
			if at := groups[shareGroup][p]; err == nil && at.Start < end {
				return fmt.Errorf("the share group stays at %+v in %s, which ends at %d", at, nameOf(p), end)
			}
		}
		return err
	})
}

func (w *workload) noteLetters(ctx context.Context) error {
	ends, err := w.admin.EndOffsets(ctx, deadLetters)
	end := ends[client.TopicPartition{Topic: deadLetters}]
	if err != nil || end == 0 {
		return err
	}
	consumer := w.newConsumer(client.ConsumerConfig{Topics: []string{deadLetters}})
	defer w.closeClient(consumer)
	for m, err := range consumer.Records(ctx) {
		header := func(name string) string {
			value, _ := m.Header("__dlq.errors." + name)
			return string(value)
		}
		offset, malformed := strconv.ParseInt(header("offset"), 10, 64)
		if err != nil || malformed != nil {
			return fmt.Errorf("read the dead letters: %w", errors.Join(err, malformed))
		}
		w.add(checker.Event{Kind: checker.Letter, Group: shareGroup, Partition: header("topic") + "-" + header("partition"), Offset: offset, Note: header("message")})
		if m.Offset+1 >= end {
			break
		}
	}
	return nil
}
