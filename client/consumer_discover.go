package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/fetcher"
	"github.com/klamm-io/klamm/client/internal/membership"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	// discoverInterval is how often a consumer with no group looks for new topics and partitions.
	discoverInterval = 5 * time.Second
	// absenceGrace is how long such a consumer keeps its place in a topic that seems to be gone. A broker that has
	// just started may know no topics, and one that is dropped is read from its start if it comes back.
	absenceGrace = time.Minute
)

// discover finds the partitions of a consumer that is no member of a group.
func (c *Consumer) discover() {
	find := c.followTopics
	if len(c.config.Partitions) > 0 {
		find = c.assignNamed
	}
	c.cluster.RunUntilFinal(c.life, c.rediscover, func() error { return find(c.life) }, func(err error) {
		failed := c.discovery.Load()
		if c.fetcher.Fail(err); cluster.Denied(err) {
			c.discovery.Store(newDiscovery())
		}
		failed.end(err)
	})
}

// discovery is one attempt to find the partitions.
type discovery struct {
	done chan struct{}
	once sync.Once
	err  error // Set before done is closed.
}

func newDiscovery() *discovery { return &discovery{done: make(chan struct{})} }

func (d *discovery) end(err error) {
	d.once.Do(func() {
		d.err = err
		close(d.done)
	})
}

func (c *Consumer) assignNamed(ctx context.Context) (err error) {
	partitions := internalPartitions(c.config.Partitions)
	committed := map[cluster.TopicPartition]membership.Offset{}
	if c.member != nil {
		if committed, err = c.member.Committed(ctx, partitions); err != nil {
			return err
		}
	}
	for _, tp := range partitions {
		if _, ok := committed[tp]; !ok {
			committed[tp] = membership.NoOffset
		}
	}
	c.assign(ctx, committed, c.config.Start.at)
	return nil
}

// followTopics keeps the assignment equal to the partitions of the subscribed topics, until ctx ends.
func (c *Consumer) followTopics(ctx context.Context) error {
	defer c.cluster.Hold(c.config.Topics...)()
	if c.config.Pattern != nil {
		defer c.cluster.HoldAll()()
	}
	snapshot, err := c.cluster.Update(ctx, c.config.Topics...)
	if err != nil {
		return err
	}
	ticker := time.NewTicker(discoverInterval)
	defer ticker.Stop()
	recent := recentTopics{}
	// A partition that appears later is read from its start, or its first records would be missed.
	for start := c.config.Start.at; ; start, snapshot = (fetcher.Position{}), c.cluster.Snapshot() {
		recent.update(snapshot)
		if err := c.follow(ctx, snapshot, recent, start); err != nil {
			return err
		}
		c.discovery.Load().end(nil)
		select {
		case <-snapshot.Changed():
		case <-ticker.C:
			c.cluster.Refresh()
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil
		}
	}
}

// follow adds the partitions that are new in a snapshot, and drops those that a topic no longer has.
func (c *Consumer) follow(ctx context.Context, snapshot *cluster.Snapshot, recent recentTopics, start fetcher.Position) error {
	added := map[cluster.TopicPartition]membership.Offset{}
	for name, topic := range snapshot.Topics {
		named := slices.Contains(c.config.Topics, name)
		if named && topic.Err != nil && !transport.Retriable(topic.Err) {
			return fmt.Errorf("read topic %q: %w", name, topic.Err)
		}
		if named || c.config.Pattern != nil && !topic.Internal && c.config.Pattern.MatchString(name) {
			for n := range topic.Partitions {
				added[cluster.TopicPartition{Topic: name, Partition: int32(n)}] = membership.NoOffset
			}
		}
	}
	var gone []cluster.TopicPartition
	for _, tp := range c.fetcher.Assignment() {
		if _, listed := added[tp]; !listed && recent.deleted(snapshot, tp) {
			gone = append(gone, tp)
		}
		delete(added, tp)
	}
	if len(gone) > 0 {
		c.revoke(ctx, gone, false)
	}
	if len(added) > 0 {
		c.assign(ctx, added, start)
	}
	return nil
}

// recentTopics has when each topic was last described, if that is within absenceGrace. It leaves out those with no id,
// whose absence is the only sign that they have been created again.
type recentTopics map[string]time.Time

func (r recentTopics) update(snapshot *cluster.Snapshot) {
	now := time.Now()
	for name, topic := range snapshot.Topics {
		if topic.Err == nil && topic.ID != [16]byte{} {
			r[name] = now
		}
	}
	maps.DeleteFunc(r, func(_ string, seen time.Time) bool { return now.Sub(seen) > absenceGrace })
}

// deleted tells a partition that is gone from one that a broker merely failed to describe.
func (r recentTopics) deleted(snapshot *cluster.Snapshot, tp cluster.TopicPartition) bool {
	topic := snapshot.Topics[tp.Topic]
	if topic == nil || errors.Is(topic.Err, ErrUnknownTopic) {
		return r[tp.Topic].IsZero()
	}
	return topic.Err == nil
}
