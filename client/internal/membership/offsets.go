package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	maxCommitByName  = 9
	maxCommitVersion = 10
	maxFetchVersion  = 7 // The last that is about one group.
)

// Offset is a group's place in a partition.
type Offset struct {
	// Offset is the next one to read, or -1 if none is committed.
	Offset int64
	// LeaderEpoch is that of the record before it, or -1.
	LeaderEpoch int32
	// TopicID, if it is set, keeps a commit from landing on a later topic of the same name.
	TopicID [16]byte
}

// Commit stores offsets, and returns the reason for each one that may not be stored, or nil. It
// goes on through failures that may pass, and through rebalances, until ctx ends.
func (m *Member) Commit(ctx context.Context, offsets map[cluster.TopicPartition]Offset) (failed map[cluster.TopicPartition]error) {
	pending := maps.Clone(offsets)
	settle := func(tp cluster.TopicPartition, err error) {
		delete(pending, tp)
		if err != nil {
			if failed == nil {
				failed = map[cluster.TopicPartition]error{}
			}
			failed[tp] = err
		}
	}

	var obstacle error
	_, tenures := m.session.holdings()
	for attempt := 1; ; attempt++ {
		at, owned := m.session.holdings()
		for tp, offset := range pending {
			if at.phase != outside && (owned[tp] == 0 || owned[tp] != tenures[tp]) {
				settle(tp, m.lost())
			} else if m.isDeleted(tp.Topic, offset.TopicID) {
				settle(tp, cluster.Refusal(kerr.UnknownTopicOrPartition.Code, nil))
			}
		}
		// While the member syncs, the new generation would vouch for partitions that it may not have.
		if len(pending) > 0 && at.phase != syncing {
			obstacle = m.commitOnce(ctx, at, pending, settle)
		}
		if len(pending) == 0 {
			return failed
		}
		select {
		case <-at.changed:
		case <-time.After(backoff.Delay(attempt)):
		case <-ctx.Done():
			for tp := range pending {
				settle(tp, cluster.Expired(ctx, cmp.Or(obstacle, cluster.Refusal(kerr.RebalanceInProgress.Code, nil))))
			}
			return failed
		}
	}
}

// isDeleted reports whether the topic with an id is known to be gone. Its name may be in use again, which a
// broker that takes commits only by name cannot tell.
func (m *Member) isDeleted(name string, id [16]byte) bool {
	t := m.cluster.Snapshot().Topic(name)
	if t == nil || id == [16]byte{} {
		return false
	}
	return errors.Is(t.Err, kerr.UnknownTopicOrPartition) || t.ID != [16]byte{} && t.ID != id
}

// lost returns the error for a partition that is not the member's.
func (m *Member) lost() error {
	if fatal := m.session.failure(); fatal != nil {
		return fmt.Errorf("%w: %w", ErrLost, fatal)
	}
	return ErrLost
}

// commitOnce commits under one standing, and settles each partition whose outcome is final.
// It returns what stands in the way of the others.
func (m *Member) commitOnce(ctx context.Context, at standing, offsets map[cluster.TopicPartition]Offset, settle func(cluster.TopicPartition, error)) (obstacle error) {
	req := transport.Request{Request: m.commitRequest(at, offsets), Max: maxCommitVersion}
	names := map[[16]byte]string{}
	for tp, offset := range offsets {
		if names[offset.TopicID] = tp.Topic; offset.TopicID == [16]byte{} {
			req.Max = maxCommitByName
		}
	}
	outcomes := map[cluster.TopicPartition]error{}
	_, failure := cluster.Call(ctx, m.cluster, m.route(transport.Commit), req, func(r *kmsg.OffsetCommitResponse) (again error) {
		clear(outcomes)
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == kerr.UnknownTopicID.Code {
					p.ErrorCode = kerr.UnknownTopicOrPartition.Code
				}
				err := cluster.Refusal(p.ErrorCode, nil)
				// A deleted topic does not come back, though its error says that it may.
				if transport.Retriable(err) && !errors.Is(err, kerr.UnknownTopicOrPartition) {
					again = err
					continue
				}
				outcomes[cluster.TopicPartition{Topic: cmp.Or(t.Topic, names[t.TopicID]), Partition: p.Partition}] = err
			}
		}
		return again
	})
	for tp := range offsets {
		err, answered := outcomes[tp]
		switch {
		case !answered:
			settle(tp, cmp.Or(failure, errLeftOut))
		case !errors.Is(err, kerr.RebalanceInProgress) && !errors.Is(err, kerr.FencedInstanceID) && !isExpulsion(err):
			settle(tp, err)
		case at.phase == outside:
			settle(tp, fmt.Errorf("the group has members, and only they can commit: %w", err))
		default:
			obstacle = err
		}
	}
	m.session.heard(at, obstacle)
	return obstacle
}

var errLeftOut = fmt.Errorf("%w: the reply leaves out a partition", transport.ErrProtocol)

func (m *Member) commitRequest(at standing, offsets map[cluster.TopicPartition]Offset) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.Generation, req.MemberID = m.cfg.Group, at.generation, at.id
	if at.phase != outside {
		req.InstanceID = m.instanceID()
	}
	noMetadata := new("")
	for _, tp := range slices.SortedFunc(maps.Keys(offsets), cluster.TopicPartition.Compare) {
		id := offsets[tp].TopicID
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != tp.Topic || req.Topics[n-1].TopicID != id {
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: tp.Topic, TopicID: id})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{
			Partition: tp.Partition, Offset: offsets[tp].Offset, LeaderEpoch: offsets[tp].LeaderEpoch, Timestamp: -1, Metadata: noMetadata,
		})
	}
	return req
}

// Committed returns the group's offset for each partition. It waits for the outcome of any
// transaction that is committing one (KIP-447), and goes on through failures until ctx ends.
func (m *Member) Committed(ctx context.Context, partitions []cluster.TopicPartition) (map[cluster.TopicPartition]Offset, error) {
	committed := make(map[cluster.TopicPartition]Offset, len(partitions))
	if len(partitions) == 0 {
		return committed, nil // A request for none would be taken for all.
	}
	req := &kmsg.OffsetFetchRequest{Group: m.cfg.Group, RequireStable: true}
	for _, tp := range slices.SortedFunc(slices.Values(partitions), cluster.TopicPartition.Compare) {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != tp.Topic {
			req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: tp.Topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, tp.Partition)
	}
	bounded := transport.Request{Request: req, Max: maxFetchVersion}
	_, err := cluster.Call(ctx, m.cluster, m.route(transport.Commit), bounded, func(r *kmsg.OffsetFetchResponse) error {
		listed, err := offsetsIn(r)
		if err != nil {
			return err
		}
		for _, tp := range partitions {
			offset, ok := listed[tp]
			if !ok {
				return errLeftOut // To take that for "none" could skip records.
			}
			committed[tp] = offset
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("fetch the committed offsets: %w", err)
	}
	return committed, nil
}

func offsetsIn(r *kmsg.OffsetFetchResponse) (map[cluster.TopicPartition]Offset, error) {
	if r.ErrorCode != 0 {
		return nil, cluster.Refusal(r.ErrorCode, nil)
	}
	offsets := map[cluster.TopicPartition]Offset{}
	for _, t := range r.Topics {
		for _, p := range t.Partitions {
			offset := Offset{Offset: -1, LeaderEpoch: -1}
			switch {
			case p.ErrorCode == 0 && p.Offset >= 0:
				offset = Offset{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch}
			case p.ErrorCode != 0:
				return nil, fmt.Errorf("topic %q: %w", t.Topic, cluster.Refusal(p.ErrorCode, nil))
			}
			offsets[cluster.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = offset
		}
	}
	return offsets, nil
}
