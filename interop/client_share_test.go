package interop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/klamm-io/klamm/client"
)

var shareFromTheStart = client.SetConfig("share.auto.offset.reset", "earliest")

// newShareConsumer returns a member of the group that is named after its topic.
func (b *broker) newShareConsumer(t *testing.T, name string) *client.ShareConsumer {
	t.Helper()
	consumer, err := client.NewShareConsumer(client.ShareConsumerConfig{
		Brokers: []string{b.Addr}, Group: name, Topics: []string{name}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	must(t, err)
	closeAtEnd(t, consumer)
	return consumer
}

// deliveries has the delivery counts with which each offset has come.
type deliveries struct {
	mu     sync.Mutex
	counts map[int64][]int
}

// consume notes each record, and then handles it, until the returned function is called.
func (d *deliveries) consume(t *testing.T, consumer *client.ShareConsumer, handle func(client.RawShareMessage) error) (stop func()) {
	return inBackground(t, func(ctx context.Context) {
		for m, err := range consumer.Records(ctx) {
			if err == nil {
				d.note(m)
				err = handle(m)
			}
			if err != nil && ctx.Err() == nil {
				t.Error(err)
			}
		}
	})
}

func (d *deliveries) note(m client.RawShareMessage) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.counts == nil {
		d.counts = map[int64][]int{}
	}
	d.counts[m.Offset] = append(d.counts[m.Offset], m.DeliveryCount)
}

func (d *deliveries) String() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return fmt.Sprint(d.counts)
}

// awaitShareLag waits until a group has so much left of its topic. Kafka's start offset may trail what has been
// acknowledged for as long as the group is idle, but its lag does not.
func awaitShareLag(t *testing.T, admin *client.Admin, name string, want int64) {
	t.Helper()
	eventually(t, func() error {
		lags, err := admin.Lag(bounded(t), name)
		if err != nil {
			return err
		}
		return errors.Join(equal("type", lags[0].Type, client.GroupShare), equal("partitions", len(lags[0].Partitions), 1), equal("lag", lags[0].Total, want))
	})
}

func sharesAPartition(t *testing.T, b *broker, name string) {
	tp, admin := b.createTopic(t, name, 1), b.configureGroup(t, name, shareFromTheStart)
	var got deliveries
	members := []*client.ShareConsumer{b.newShareConsumer(t, name), b.newShareConsumer(t, name)}
	for _, c := range slices.Concat(members, members) {
		got.consume(t, c, func(client.RawShareMessage) error { time.Sleep(time.Millisecond); return nil })
	}
	awaitBalance(t, admin, name, client.GroupShare, 2, 1)
	eventually(t, func() error {
		b.write(t, tp, 300)
		awaitShareLag(t, admin, name, 0)
		return equal("both members have had records", min(members[0].Stats().Accepted, members[1].Stats().Accepted) > 0, true)
	})
	got.mu.Lock()
	defer got.mu.Unlock()
	must(t, equal("records", len(got.counts), len(tp.log[0])))
	must(t, equal("deliveries", len(slices.Concat(slices.Collect(maps.Values(got.counts))...)), len(tp.log[0])))
}

func settlesEachWay(t *testing.T, b *broker, name string) {
	tp, admin := b.createTopic(t, name, 1), b.configureGroup(t, name, shareFromTheStart, client.SetConfig("share.delivery.count.limit", "3"))
	b.write(t, tp, 4)
	var got deliveries
	leaving := b.newShareConsumer(t, name)
	for m, err := range leaving.Records(bounded(t)) {
		must(t, err)
		got.note(m)
		break
	}
	must(t, leaving.Close(bounded(t)))

	staying := b.newShareConsumer(t, name)
	got.consume(t, staying, func(m client.RawShareMessage) error {
		switch m.Offset {
		case 1:
			return m.Reject()
		case 2:
			return m.Release()
		}
		return nil
	})
	awaitShareLag(t, admin, name, 0)
	must(t, staying.Flush(bounded(t)))
	must(t, equal("deliveries", got.String(), "map[0:[1 2] 1:[1] 2:[1 2 3] 3:[1]]"))
}

func renewsLocks(t *testing.T, b *broker, name string) {
	const lock = 5 * time.Second
	tp := b.createTopic(t, name, 1)
	admin := b.configureGroup(t, name, shareFromTheStart, client.SetConfig("share.record.lock.duration.ms", fmt.Sprint(lock.Milliseconds())))
	b.write(t, tp, 1)
	var got deliveries
	for range 2 {
		got.consume(t, b.newShareConsumer(t, name), func(m client.RawShareMessage) error {
			time.Sleep(lock + time.Second)
			return m.Renew(t.Context())
		})
	}
	awaitShareLag(t, admin, name, 0)
	must(t, equal("deliveries", got.String(), "map[0:[1]]"))
}

func passesTransactionMarkers(t *testing.T, b *broker, name string) {
	b.createTopic(t, name, 1)
	b.configureGroup(t, name, shareFromTheStart, client.SetConfig("share.isolation.level", "read_committed"))
	p := b.newTransactionalProducer(t, name, time.Minute)
	must(t, beginWith(t, p, name, "kept").Commit(bounded(t)))
	must(t, beginWith(t, p, name, "dropped").Abort(bounded(t)))
	must(t, beginWith(t, p, name, "kept").Commit(bounded(t)))
	var got deliveries
	consumer := b.newShareConsumer(t, name)
	got.consume(t, consumer, func(client.RawShareMessage) error { return nil })
	eventually(t, func() error { return equal("records accepted", consumer.Stats().Accepted, 2) })
	must(t, equal("deliveries", got.String(), "map[0:[1] 4:[1]]"))
}

func administersASharedOffset(t *testing.T, b *broker, name string) {
	ctx, tp, admin, only := bounded(t), b.createTopic(t, name, 1), b.configureGroup(t, name), client.TopicPartition{Topic: name}
	b.write(t, tp, 10)
	must(t, admin.SetShareOffsets(ctx, name, client.Offsets{only: 4}))
	offsets, err := admin.ShareOffsets(ctx, name)
	must(t, errors.Join(err, equal("start offset", offsets[name][only].Start, 4)))

	consumer := b.newShareConsumer(t, name)
	for m, err := range consumer.Records(ctx) {
		must(t, errors.Join(err, equal("first offset", m.Offset, 4), m.Accept()))
		break
	}
	mustBe(t, admin.SetShareOffsets(ctx, name, client.Offsets{only: 0}), client.ErrGroupNotEmpty)
	mustBe(t, admin.DeleteShareOffsets(ctx, name, name), client.ErrGroupNotEmpty)
	must(t, consumer.Close(ctx))
	awaitShareLag(t, admin, name, 5)
	groups, err := admin.ListGroups(ctx)
	must(t, err)
	must(t, equal("listed", slices.ContainsFunc(groups, func(g client.GroupSummary) bool { return g.Name == name && g.Type == client.GroupShare }), true))
	committed, err := admin.CommittedOffsets(ctx, name)
	must(t, errors.Join(err, equal("committed offsets", len(committed), 0)))

	must(t, admin.DeleteShareOffsets(ctx, name, name))
	mustBe(t, admin.DeleteShareOffsets(ctx, name, name), client.ErrUnknownTopic)
	offsets, err = admin.ShareOffsets(ctx, name, name+"-absent")
	must(t, errors.Join(err, equal("offsets", len(offsets[name])+len(offsets[name+"-absent"]), 0)))
	must(t, admin.DeleteGroups(ctx, name))
	_, err = admin.DescribeGroup(ctx, name)
	mustBe(t, err, client.ErrUnknownGroup)
}
