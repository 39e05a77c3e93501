package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client/internal/accumulator"
	"github.com/klamm-io/klamm/client/internal/cluster"
)

// maxTopicNameBytes is Kafka's limit. A far longer name would spoil the metadata request for every topic.
const maxTopicNameBytes = 249

// Partitions returns the layout of a topic. If that is not yet known it waits, as the first send
// would, or for as long as ctx allows if MaxBlock is [Off].
func (p *Producer) Partitions(ctx context.Context, topic string) (TopicLayout, error) {
	if p.acc.Closed() {
		return TopicLayout{}, ErrClosed
	}
	layout, err := p.awaitLayout(ctx, topic, 1, cmp.Or(p.limits.MaxBlock, accumulator.Never))
	if err != nil {
		return TopicLayout{}, fmt.Errorf("list the partitions of topic %q: %w", topic, err)
	}
	return TopicLayout{Leaders: slices.Clone(layout.Leaders), Available: slices.Clone(layout.Available)}, nil
}

// locate checks where a record is to go, and finds the partitions of its topic.
func (p *Producer) locate(ctx context.Context, s *sending, r *Record) (err error) {
	switch {
	case r.Partition.number < 0:
		return fmt.Errorf("partition %d is negative", r.Partition.number)
	case !r.Timestamp.IsZero() && r.Timestamp.UnixMilli() < 0:
		return fmt.Errorf("timestamp %v is before 1970", r.Timestamp)
	}
	if topic := p.acc.Topic(r.Topic); topic != nil {
		s.layout = topic.Layout()
		if s.layout != nil && s.layout.Snapshot == p.cluster.Snapshot() && int(r.Partition.number) < len(s.layout.Leaders) {
			return nil
		}
	}
	s.layout, err = p.awaitLayout(ctx, r.Topic, int(r.Partition.number)+1, accumulator.After(s.Start, p.limits.MaxBlock)-p.acc.Now())
	return err
}

// awaitLayout returns a topic's layout once the topic is known to have so many partitions.
func (p *Producer) awaitLayout(ctx context.Context, topic string, partitions int, maxWait time.Duration) (*accumulator.Layout, error) {
	switch {
	case topic == "":
		return nil, cluster.Refusal(kerr.InvalidTopicException.Code, new("the topic's name is empty"))
	case len(topic) > maxTopicNameBytes:
		return nil, cluster.Refusal(kerr.InvalidTopicException.Code,
			new(fmt.Sprintf("the topic's name has %d bytes, and the limit is %d", len(topic), maxTopicNameBytes)))
	}
	snapshot := p.cluster.Snapshot()
	known := snapshot.Topic(topic)
	if known == nil || len(known.Partitions) < partitions {
		var err error
		if known, err = p.awaitTopic(ctx, topic, partitions, maxWait); err != nil {
			return nil, err
		}
	}
	return p.acc.AddTopic(topic).SetLayout(snapshot, known), nil
}

func (p *Producer) awaitTopic(ctx context.Context, topic string, partitions int, maxWait time.Duration) (*cluster.Topic, error) {
	defer func(start time.Time) { p.metadataWait.Add(int64(time.Since(start))) }(time.Now())
	ctx, cancel := context.WithTimeoutCause(ctx, maxWait, fmt.Errorf("MaxBlock (%v) has passed", p.limits.MaxBlock))
	defer cancel()
	defer context.AfterFunc(p.closing, cancel)()
	known, err := p.cluster.WaitTopic(ctx, topic, partitions)
	if err != nil && p.acc.Closed() {
		return nil, ErrClosed
	}
	return known, err
}
