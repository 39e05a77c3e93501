package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/transport"
)

// minMetadataVersion is the first that can ask for a topic without creating it.
const minMetadataVersion = 4

func (c *Cluster) refreshLoop() {
	var (
		last    time.Time // When the latest refresh ended.
		backoff time.Duration
		futile  int // Refreshes in a row that brought no news.
	)
	for c.waitUntilDue(last, backoff) {
		asked, news := c.refresh()
		if futile++; news {
			futile = 0
		} else if futile%futileRounds == 0 {
			c.network.Shun(asked)
		}
		last, backoff = time.Now(), c.cfg.RetryBackoff.Delay(futile)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	final := *c.Snapshot()
	final.Err = transport.ErrClosed
	c.publish(final)
}

// waitUntilDue returns false if the Cluster is closed first.
func (c *Cluster) waitUntilDue(last time.Time, backoff time.Duration) bool {
	for c.ctx.Err() == nil {
		c.mu.Lock()
		demand, inUse, failing := c.demand, c.inUse(), !c.failingSince.IsZero()
		c.mu.Unlock()

		var due <-chan time.Time
		switch pause, watching := c.watchInterval(); {
		case demand == atOnce && !failing:
			return true
		case watching && !failing:
			if demand != byAge {
				pause = min(pause, backoff)
			}
			due = time.After(pause - min(time.Since(last), pause))
		case demand != byAge:
			due = time.After(backoff - min(time.Since(last), backoff))
		case inUse:
			due = time.After(c.cfg.MaxAge - time.Since(last))
		}
		select {
		case <-due:
			return true
		case <-c.wake:
		case <-c.ctx.Done():
		}
	}
	return false
}

// refresh makes one attempt to fetch metadata, publishes the outcome, and reports whether it was news.
func (c *Cluster) refresh() (node transport.Node, news bool) {
	// Connect first, so that the request covers the topics that are asked for meanwhile.
	node, err := c.anyBroker(c.ctx)
	req, round := c.begin()
	var reply *kmsg.MetadataResponse
	if err == nil {
		node, reply, err = c.fetchMetadata(node, req)
	}
	if c.ctx.Err() != nil {
		return node, false
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	next := *c.Snapshot()
	if err == nil {
		c.failingSince, c.rebootstrap = time.Time{}, false
		next, news = c.merge(req, reply)
	} else {
		c.failed(err)
	}
	next.Err, next.round, next.takenAt = err, round, time.Now()
	c.publish(next)
	if err == nil {
		c.curtailUnlisted()
	}
	return node, news
}

// begin starts a round, and returns the request for the topics that are still in use.
func (c *Cluster) begin() (*kmsg.MetadataRequest, uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.started++
	c.demand = byAge
	now := time.Now()
	for name, t := range c.topics {
		if t.used.Swap(false) || t.holds > 0 {
			t.lastUsed = now
		}
		t.named = t.named && now.Sub(t.lastUsed) < c.cfg.TopicMaxIdle
		if !t.named && c.allHolds == 0 {
			delete(c.topics, name)
		}
	}

	req := kmsg.NewPtrMetadataRequest()
	if c.allHolds == 0 {
		req.AllowAutoTopicCreation = c.cfg.AutoCreateTopics
		req.Topics = make([]kmsg.MetadataRequestTopic, 0, len(c.topics)) // Nil would ask for all.
		for _, name := range slices.Sorted(maps.Keys(c.topics)) {
			req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
	}
	return req, c.started
}

func (c *Cluster) fetchMetadata(node transport.Node, req *kmsg.MetadataRequest) (transport.Node, *kmsg.MetadataResponse, error) {
	node, resp, err := c.askAny(c.ctx, node, transport.Request{Request: req, Min: minMetadataVersion})
	if err != nil {
		return node, nil, err
	}
	reply := resp.(*kmsg.MetadataResponse)
	if err := checkMetadata(reply); err != nil {
		// Another broker may know better, and this one would be chosen again while it was connected.
		c.network.Disconnect(transport.Target{Node: node})
		return node, nil, &transport.Error{Node: node, Step: transport.StepReceive, Err: err}
	}
	return node, reply, nil
}

// checkMetadata refuses a reply that cannot serve as a picture of the cluster.
func checkMetadata(reply *kmsg.MetadataResponse) error {
	if err := Refusal(reply.ErrorCode, nil); err != nil {
		return err
	}
	if len(reply.Brokers) == 0 {
		return errors.New("its metadata lists no brokers")
	}
	for _, b := range reply.Brokers {
		if b.NodeID < 0 {
			return fmt.Errorf("%w: its metadata lists a broker with id %d", transport.ErrProtocol, b.NodeID)
		}
	}
	for _, t := range reply.Topics {
		if t.Topic == nil {
			return fmt.Errorf("%w: its metadata lists a topic with no name", transport.ErrProtocol)
		}
		seen := make([]bool, len(t.Partitions))
		for _, p := range t.Partitions {
			if p.Partition < 0 || int(p.Partition) >= len(seen) || seen[p.Partition] {
				return fmt.Errorf("%w: its metadata lists partition %d out of place among the %d of topic %q", transport.ErrProtocol, p.Partition, len(seen), *t.Topic)
			}
			seen[p.Partition] = true
		}
	}
	return nil
}

// failed arranges the next attempt, and gives up the known brokers if it is time to (KIP-1102).
// The caller holds mu.
func (c *Cluster) failed(err error) {
	if c.failingSince.IsZero() {
		c.failingSince = time.Now()
	}
	if c.inUse() {
		c.want(afterBackoff)
	}
	if c.cfg.RebootstrapAfter > 0 && !c.rebootstrap &&
		(errors.Is(err, kerr.RebootstrapRequired) || time.Since(c.failingSince) >= c.cfg.RebootstrapAfter) {
		c.rebootstrap = true
		clear(c.coordinators)
		c.network.DisconnectAll()
	}
}
