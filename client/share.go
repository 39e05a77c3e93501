package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/membership"
	"github.com/klamm-io/klamm/client/internal/sharefetcher"
)

// ShareConsumer reads topics as a queue, as a member of a share group (KIP-932). The members share each partition's
// records, so there may be more of them than partitions, and records have no order. It needs klamm, or Kafka 4.1 or
// later; before 4.2 locks cannot be renewed. It is safe for concurrent use, and may run many loops at once.
//
// The broker locks each record for one member, and counts its deliveries. A record comes again until it is accepted
// or rejected, or has used up the group's share.delivery.count.limit, after which it is dropped as if rejected.
//
// Where a new group starts is the group's setting share.auto.offset.reset, which by default is the END of each
// partition. See [Admin.AlterGroupConfigs] and [Admin.SetShareOffsets].
type ShareConsumer struct {
	cluster *cluster.Cluster
	fetcher *sharefetcher.Fetcher
	member  *membership.Member

	closed atomic.Bool
	done   chan struct{} // Closed when the first Close returns.
}

// NewShareConsumer checks cfg and returns a ShareConsumer, which must be closed. It does not wait for a broker, and
// it joins its group only when its first loop begins.
func NewShareConsumer(cfg ShareConsumerConfig) (*ShareConsumer, error) {
	checked, err := cfg.check()
	if err != nil {
		return nil, err
	}
	c := &ShareConsumer{cluster: cluster.New(checked.cluster), done: make(chan struct{})}
	c.fetcher = sharefetcher.New(c.cluster, checked.fetcher)
	c.member = membership.New(c.cluster, checked.member, shareListener{c.fetcher})
	return c, nil
}

// Records yields records, and waits for more when there are none. An error is the last thing that it yields: that of
// ctx when it ends, [ErrClosed], [ErrCorruptBatch], or a failure that retrying would not cure. After a refused login,
// or the lack of a right, the next loop tries again.
//
// A record is accepted when the body asks for the next one while ctx is live, unless the body has settled it with a
// method of [ShareMessage]. After a break, a return or a panic it is released. Its lock is renewed while the body
// runs, for up to [ShareConsumerConfig.MaxHold].
//
// Acknowledgements are sent in the background. One that fails is logged, and returned by the next
// [ShareConsumer.Flush] or [ShareConsumer.Close].
func (c *ShareConsumer) Records(ctx context.Context) iter.Seq2[RawShareMessage, error] {
	return func(yield func(RawShareMessage, error) bool) {
		l, err := c.fetcher.Open()
		if err != nil {
			yield(RawShareMessage{}, err)
			return
		}
		defer l.Close()
		c.member.Start()
		var headers headerDecoder
		for err = l.Next(ctx); err == nil; err = l.Next(ctx) {
			if !yield(shareMessage(&l.Delivery, &headers), nil) {
				return
			}
		}
		yield(RawShareMessage{}, err)
	}
}

func shareMessage(d *sharefetcher.Delivery, headers *headerDecoder) (m RawShareMessage) {
	m.Topic, m.Partition, m.DeliveryCount, m.receipt = d.Topic, d.Partition, int(d.Count), d.Receipt
	if fillMessage(&m.Message, &d.Record, headers); d.Last {
		headers.reset()
	}
	return m
}

// ShareRecords is [ShareConsumer.Records] with keys and values decoded as by [Topic.Decode].
//
// A record that cannot be decoded comes as a [*RecordError], along with a message that can be settled. To go on with
// the loop rejects it, and to leave releases it. Any other error is the last thing that is yielded. A record of
// another topic is such an error: for a consumer of several topics, use Decode.
func (t Topic[K, V]) ShareRecords(ctx context.Context, c *ShareConsumer) iter.Seq2[ShareMessage[K, V], error] {
	return func(yield func(ShareMessage[K, V], error) bool) {
		for raw, err := range c.Records(ctx) {
			if err == nil {
				err = t.owns(&raw.Message)
			}
			if err != nil {
				yield(ShareMessage[K, V]{}, err)
				return
			}
			m, err := t.decode(&raw.Message)
			if !yield(ShareMessage[K, V]{m, raw.DeliveryCount, raw.receipt}, err) {
				return
			}
			if err != nil && ctx.Err() == nil {
				_ = raw.Reject() // The body may have settled it, and Flush reports a failure.
			}
		}
	}
}

// Flush waits until the brokers have answered for every record that has been settled. It returns an [*AckError] if
// any acknowledgement has failed since the last Flush. The record in a loop's hand is not settled by it.
func (c *ShareConsumer) Flush(ctx context.Context) error { return c.fetcher.Flush(ctx) }

// Close ends the loops with [ErrClosed], flushes, releases every record that is not settled, leaves the group and
// closes all connections. It returns when ctx ends at the latest, so do not pass the one that stopped the loop.
// Later calls wait for the first, and do not repeat its error.
//
// It does not wait for the body of a loop, whose record then comes again.
func (c *ShareConsumer) Close(ctx context.Context) error {
	if c.closed.Swap(true) {
		return awaitClose(ctx, c.done)
	}
	defer close(c.done)
	defer c.cluster.Close()
	if err := errors.Join(c.fetcher.Close(ctx), c.member.Close(ctx)); err != nil {
		return fmt.Errorf("close consumer: %w", err)
	}
	return nil
}

// Assignment returns the partitions that the consumer takes records from, sorted. Other members may have them too.
func (c *ShareConsumer) Assignment() []TopicPartition {
	return publicPartitions(c.fetcher.Assignment())
}

// ShareConsumerStats is a share consumer's state at one moment. Its counts are of records, and run from its creation.
type ShareConsumerStats struct {
	// Delivered counts what loops have been given, and Redelivered those of them that were not on their first delivery.
	Delivered, Redelivered int64
	// These count what brokers have confirmed.
	Accepted, Released, Rejected int64
	// Unacknowledged counts those that were accepted or rejected, and then were in an [AckError].
	Unacknowledged int64
	// Buffered is how many are locked for the consumer, and waiting for a loop.
	Buffered int
	Network  NetworkStats
}

// Stats returns the consumer's state. It asks no broker.
func (c *ShareConsumer) Stats() ShareConsumerStats {
	t, buffered := c.fetcher.Stats()
	return ShareConsumerStats{
		Delivered: t.Delivered, Redelivered: t.Redelivered, Accepted: t.Accepted, Released: t.Released, Rejected: t.Rejected,
		Unacknowledged: t.Unacknowledged, Buffered: buffered, Network: c.cluster.Network().Stats(),
	}
}

// shareListener applies the group's decisions to a share consumer.
type shareListener struct{ fetcher *sharefetcher.Fetcher }

func (l shareListener) Assigned(_ context.Context, partitions map[cluster.TopicPartition]membership.Offset) {
	l.fetcher.SetAssigned(true, slices.Collect(maps.Keys(partitions)))
}

func (l shareListener) Revoked(_ context.Context, partitions []cluster.TopicPartition, _ bool) {
	l.fetcher.SetAssigned(false, partitions)
}

func (l shareListener) Failed(err error) { l.fetcher.Fail(err) }
