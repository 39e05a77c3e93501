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
	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	maxCommitByName  = 9
	maxCommitVersion = 10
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

// NoOffset is the place of a group that has committed nothing.
var NoOffset = Offset{Offset: -1, LeaderEpoch: -1}

// Credentials are what a commit shows the coordinator.
type Credentials struct {
	MemberID   string
	InstanceID *string
	Generation int32 // Or the member epoch. It is -1 outside the group.
}

// Vouch returns the present credentials, for a commit that another sends, as in a transaction. It fails with
// [ErrLost] unless each partition has been the member's ever since the listener was told of it.
func (m *Member) Vouch(ctx context.Context, partitions []cluster.TopicPartition) (Credentials, error) {
	for {
		switch at, unbroken := m.session.unbroken(partitions); {
		case at.phase != outside && !unbroken:
			return Credentials{}, m.lost()
		case at.phase != syncing:
			return m.credentials(at), nil
		default:
			select {
			case <-at.changed:
			case <-ctx.Done():
				return Credentials{}, cluster.Expired(ctx, cluster.Refusal(kerr.RebalanceInProgress.Code, nil))
			}
		}
	}
}

func (m *Member) credentials(at standing) Credentials {
	c := Credentials{MemberID: at.id, Generation: at.generation}
	if at.phase != outside {
		c.InstanceID = m.instanceID()
	}
	return c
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
		if !awaitChange(ctx, at, attempt) {
			for tp := range pending {
				settle(tp, cluster.Expired(ctx, cmp.Or(obstacle, cluster.Refusal(kerr.RebalanceInProgress.Code, nil))))
			}
			return failed
		}
	}
}

// awaitChange waits until it is worth repeating a request that was refused under a standing, unless ctx ends first.
func awaitChange(ctx context.Context, at standing, attempt int) bool {
	select {
	case <-at.changed:
	case <-time.After(backoff.Delay(attempt)):
	case <-ctx.Done():
		return false
	}
	return true
}

// heard takes in the coordinator's answer to a request about offsets.
func (m *Member) heard(at standing, err error) {
	m.session.heard(at, err)
	if errors.Is(err, kerr.StaleMemberEpoch) { // The reply with the next epoch is on its way, or was lost.
		notify.Send(m.hurry)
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
		case !concernsStanding(err):
			settle(tp, err)
		case at.phase == outside:
			settle(tp, fmt.Errorf("the group has members, and only they can commit: %w", err))
		default:
			obstacle = err
		}
	}
	m.heard(at, obstacle)
	return obstacle
}

// concernsStanding reports whether err is about the member's place in the group, and not about an offset.
func concernsStanding(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.StaleMemberEpoch) ||
		errors.Is(err, kerr.FencedInstanceID) || isExpulsion(err)
}

var errLeftOut = fmt.Errorf("%w: the reply leaves out a partition", transport.ErrProtocol)

func (m *Member) commitRequest(at standing, offsets map[cluster.TopicPartition]Offset) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	c := m.credentials(at)
	req.Group, req.Generation, req.MemberID, req.InstanceID = m.cfg.Group, c.Generation, c.MemberID, c.InstanceID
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
