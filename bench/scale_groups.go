package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

const partitionsOfMember = 4

var memberCounts = sizes{{50, "50 members"}, {500, "500 members"}}

// groupEvent is a change of members, which has a row for its time and one for the broker's work.
type groupEvent struct{ time, cpu metric }

func newGroupEvent(name string) groupEvent {
	return groupEvent{twice(name, elapsed), twice(name+", broker CPU", elapsed)}
}

var (
	classicGrows = newGroupEvent("Classic group gains one")
	classicLoses = newGroupEvent("Classic group loses one")
)

func groupRows() []metric {
	rows := memberCounts.rows(classicGrows.time, classicGrows.cpu, classicLoses.time, classicLoses.cpu, consumerForms)
	return append(rows, memberCounts[1].row(consumerGrows))
}

// timeEvent records how long a change takes, and how much of the broker's CPU.
func (t sizedTrial) timeEvent(e groupEvent, change func() error) error {
	cpu := t.broker.total(harness.CPUSeconds)
	if err := t.timeOnce(e.time, change); err != nil {
		return err
	}
	t.report(e.cpu, reading{value: t.broker.total(harness.CPUSeconds) - cpu})
	return nil
}

// dialMembers returns a connection for each member, once the group's coordinator is ready.
func (t *trial) dialMembers(ctx context.Context, count int) (conns []*conn, err error) {
	if _, err := t.admin.committedOffset(ctx, t.topic, t.topic); err != nil {
		return nil, err
	}
	conns = make([]*conn, count)
	for i := range conns {
		if conns[i], err = t.dial(ctx); err != nil {
			return nil, err
		}
	}
	return conns, t.settle(false)
}

// classicMember is a consumer of a classic group. A stock one hears of a rebalance with its next heartbeat, within
// three seconds whatever the broker. This one sends that heartbeat at once, so that the time is the broker's.
type classicMember struct {
	*conn
	group, id  string
	generation int32
	partitions []int32
}

// classicRebalances forms a group, and then has one member join and leave it again and again.
func classicRebalances(ctx context.Context, t sizedTrial) error {
	const repeats = 15
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	if err := t.prepareTopic(ctx, 1); err != nil { // The coordinator does not read a classic assignment.
		return err
	}
	conns, err := t.dialMembers(ctx, t.count+1)
	if err != nil {
		return err
	}
	var all []*classicMember
	for _, c := range conns {
		all = append(all, &classicMember{conn: c, group: t.topic})
	}
	rest, extra, partitions := all[:t.count], all[t.count], t.count*partitionsOfMember
	// One goes first, since Kafka prolongs its initial delay for a crowd.
	if err := settleClassic(ctx, nil, rest[:1], partitions); err != nil {
		return err
	}
	if err := settleClassic(ctx, rest[:1], rest[1:], partitions); err != nil {
		return err
	}
	for start, n := time.Now(), 0; n < repeats || t.warming && time.Since(start) < t.duration; n++ {
		err := t.timeEvent(classicGrows, func() error { return settleClassic(ctx, rest, all[t.count:], partitions) })
		if err != nil {
			return err
		}
		err = t.timeEvent(classicLoses, func() error {
			if err := extra.leave(extra); err != nil {
				return err
			}
			return settleClassic(ctx, rest, nil, partitions)
		})
		if err != nil {
			return err
		}
	}
	return extra.leave(rest...)
}

// settleClassic returns once the members, old and new, are in one generation and have each partition just once.
func settleClassic(ctx context.Context, old, newcomers []*classicMember, partitions int) error {
	var members errgroup.Group
	all := slices.Concat(old, newcomers)
	start := func(some []*classicMember) {
		for _, m := range some {
			members.Go(func() error { return m.settle(ctx, len(all), partitions) })
		}
	}
	start(newcomers)
	if len(old) > 0 {
		if err := old[0].awaitRebalance(ctx); err != nil {
			return err
		}
	}
	start(old)
	if err := members.Wait(); err != nil {
		return err
	}
	var owned []int32
	for _, m := range all {
		if m.generation != all[0].generation {
			return fmt.Errorf("the members are in generations %d and %d", all[0].generation, m.generation)
		}
		owned = append(owned, m.partitions...)
	}
	if slices.Sort(owned); !slices.Equal(owned, span(0, partitions)) {
		return fmt.Errorf("the members do not have each of %d partitions once, and have %d in all", partitions, len(owned))
	}
	return nil
}

// settle takes part in rebalances until one has so many members.
func (m *classicMember) settle(ctx context.Context, members, partitions int) error {
	for inGeneration := m.id != ""; ; {
		if inGeneration {
			if err := m.awaitRebalance(ctx); err != nil {
				return err
			}
		}
		assignment, err := m.rejoin(partitions)
		if inGeneration = err == nil; !inGeneration && !errors.Is(err, kerr.RebalanceInProgress) && !errors.Is(err, kerr.MemberIDRequired) {
			return err
		}
		if inGeneration && string(assignment.UserData) == fmt.Sprint(members) {
			topic, err := only(assignment.Topics, nil)
			m.partitions = topic.Partitions
			return err
		}
	}
}

func (m *classicMember) awaitRebalance(ctx context.Context) error {
	return retry(ctx, func() error {
		resp, err := call[*kmsg.HeartbeatResponse](m.conn, &kmsg.HeartbeatRequest{Version: 3, Group: m.group, Generation: m.generation, MemberID: m.id})
		switch {
		case err != nil || resp.ErrorCode == kerr.RebalanceInProgress.Code:
			return err
		case resp.ErrorCode == 0:
			return fmt.Errorf("the group does not rebalance: %w", kerr.RequestTimedOut)
		}
		return codeError(kmsg.Heartbeat, resp.ErrorCode)
	})
}

// rejoin goes through one rebalance. The leader deals out the partitions, and tells everyone how many members there are.
func (m *classicMember) rejoin(partitions int) (assignment kmsg.ConsumerMemberAssignment, _ error) {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{m.group}}
	joined, err := call[*kmsg.JoinGroupResponse](m.conn, &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, SessionTimeoutMillis: 45_000, RebalanceTimeoutMillis: 300_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "roundrobin", Metadata: subscription.AppendTo(nil)}},
	})
	m.id, m.generation = cmp.Or(joined.MemberID, m.id), joined.Generation
	if err := errors.Join(err, codeError(kmsg.JoinGroup, joined.ErrorCode)); err != nil {
		return assignment, err
	}
	req := &kmsg.SyncGroupRequest{Group: m.group, Generation: m.generation, MemberID: m.id}
	for i, member := range joined.Members {
		topic := kmsg.ConsumerMemberAssignmentTopic{Topic: m.group}
		for p := i; p < partitions; p += len(joined.Members) {
			topic.Partitions = append(topic.Partitions, int32(p))
		}
		dealt := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{topic}, UserData: fmt.Append(nil, len(joined.Members))}
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: member.MemberID, MemberAssignment: dealt.AppendTo(nil)})
	}
	synced, err := call[*kmsg.SyncGroupResponse](m.conn, req)
	if err := errors.Join(err, codeError(kmsg.SyncGroup, synced.ErrorCode)); err != nil {
		return assignment, err
	}
	err = assignment.ReadFrom(synced.MemberAssignment)
	return assignment, err
}

// leave takes members out of the group.
func (m *classicMember) leave(members ...*classicMember) error {
	req := &kmsg.LeaveGroupRequest{Group: m.group}
	for _, each := range members {
		req.Members, each.id = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: each.id}), ""
	}
	resp, err := call[*kmsg.LeaveGroupResponse](m.conn, req)
	code := func(m kmsg.LeaveGroupResponseMember) int16 { return m.ErrorCode }
	return errors.Join(err, codeError(kmsg.LeaveGroup, resp.ErrorCode), succeeded(kmsg.LeaveGroup, resp.Members, len(members), code))
}
