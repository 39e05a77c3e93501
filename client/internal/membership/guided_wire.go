package membership

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// minHeartbeatVersion leaves out the previews of both protocols.
const minHeartbeatVersion = 1

// exchange sends a heartbeat. A nil claim says that nothing has changed.
func (m *guided) exchange(ctx context.Context, route cluster.Route, epoch int32, c *claim) (d direction, err error) {
	if m.cfg.Protocol == Share {
		d, err = m.shareHeartbeat(ctx, route, epoch, c)
	} else {
		d, err = m.consumerHeartbeat(ctx, route, epoch, c)
	}
	if err == nil && epoch >= joinEpoch && (d.epoch <= joinEpoch || d.interval <= 0) {
		err = fmt.Errorf("%w: the reply lacks a member epoch or a heartbeat interval", transport.ErrProtocol)
	}
	d.interval = min(d.interval, m.cfg.HeartbeatInterval)
	return d, err
}

func (m *guided) consumerHeartbeat(ctx context.Context, route cluster.Route, epoch int32, c *claim) (direction, error) {
	req := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	req.Group, req.MemberID, req.MemberEpoch, req.InstanceID = m.cfg.Group, m.cfg.MemberID, epoch, m.instanceID()
	if c != nil { // A nil list would mean "no change".
		req.RackID, req.ServerAssignor = unlessEmpty(&m.cfg.Rack), unlessEmpty(&m.cfg.ServerAssignor)
		req.RebalanceTimeoutMillis = int32(m.cfg.RebalanceTimeout.Milliseconds())
		req.SubscribedTopicNames = append([]string{}, c.topics...)
		req.Topics = make([]kmsg.ConsumerGroupHeartbeatRequestTopic, 0, len(c.held))
		for id, numbers := range c.held {
			req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: id, Partitions: numbers})
		}
	}
	bounded := transport.Request{Request: req, Min: minHeartbeatVersion}
	r, err := cluster.Call(ctx, m.cluster, route, bounded, func(r *kmsg.ConsumerGroupHeartbeatResponse) error {
		return cluster.Refusal(r.ErrorCode, r.ErrorMessage)
	})
	if err != nil {
		return direction{}, err
	}
	d := newDirection(r.MemberEpoch, r.HeartbeatIntervalMillis, r.Assignment != nil)
	if r.Assignment != nil {
		for _, t := range r.Assignment.Topics {
			d.target.add(t.TopicID, t.Partitions)
		}
	}
	return d, nil
}

// shareHeartbeat says nothing of partitions, which the members of a share group need not hand over.
func (m *guided) shareHeartbeat(ctx context.Context, route cluster.Route, epoch int32, c *claim) (direction, error) {
	req := &kmsg.ShareGroupHeartbeatRequest{GroupID: m.cfg.Group, MemberID: m.cfg.MemberID, MemberEpoch: epoch}
	if c != nil {
		req.RackID, req.SubscribedTopicNames = unlessEmpty(&m.cfg.Rack), c.topics
	}
	bounded := transport.Request{Request: req, Min: minHeartbeatVersion}
	r, err := cluster.Call(ctx, m.cluster, route, bounded, func(r *kmsg.ShareGroupHeartbeatResponse) error {
		return cluster.Refusal(r.ErrorCode, r.ErrorMessage)
	})
	if err != nil {
		return direction{}, err
	}
	d := newDirection(r.MemberEpoch, r.HeartbeatIntervalMillis, r.Assignment != nil)
	if r.Assignment != nil {
		for _, t := range r.Assignment.TopicPartitions {
			d.target.add(t.TopicID, t.Partitions)
		}
	}
	return d, nil
}

func newDirection(epoch, intervalMillis int32, hasTarget bool) direction {
	d := direction{epoch: epoch, interval: time.Duration(intervalMillis) * time.Millisecond}
	if hasTarget {
		d.target = assignment{}
	}
	return d
}

func (a assignment) add(id [16]byte, numbers []int32) {
	numbers = slices.DeleteFunc(append(a[id], numbers...), func(n int32) bool { return n < 0 })
	if slices.Sort(numbers); len(numbers) > 0 {
		a[id] = slices.Compact(numbers)
	}
}
