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
	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/transport"
)

// namingGrace is how long Close waits for the reply that brings the member's id.
const namingGrace = time.Second

// classic is the protocol in which all members join each generation, and one of them assigns the partitions.
// Its fields belong to the goroutine that joins.
type classic struct {
	*Member
	cooperative bool // The kind of the latest generation's assignor.
	converted   bool // That generation had no leader: the group is one of KIP-848, whose coordinator assigns.
}

// generation is what the member knows of one generation of the group.
type generation struct {
	// sizes has the number of partitions of each topic that the member subscribed to.
	sizes map[string]int32
	// led is the same for the topics of the leader's plan. It is nil for a follower.
	led map[string]int32
	// provisional is set if the member is to start another rebalance soon.
	provisional bool
	// inherited is set if the assignment may be one that was made for the member's previous run.
	inherited bool
	surplus   []cluster.TopicPartition
}

// round joins the group, and stays in the generation until there is cause to join again.
func (m *classic) round(ctx context.Context) error {
	m.reportLost()
	if !m.cooperative {
		_, owned := m.session.holdings()
		m.revoke(slices.Collect(maps.Keys(owned)))
	}
	// The rebalance may be for a new topic that this member's pattern matches too.
	sizes, err := m.subscribe(ctx, m.cfg.Pattern != nil)
	if err != nil {
		return err
	}

	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	id, claim := m.session.beginJoin(interrupt)
	claim.Topics = slices.Sorted(maps.Keys(sizes))
	m.reportLost()
	g := &generation{sizes: sizes, inherited: id == "" && m.cfg.InstanceID != ""}
	if err := m.enter(ctx, g, id, claim); err != nil {
		m.session.joinFailed(err, m.cooperative)
		return err
	}

	m.reportLost()
	m.revoke(g.surplus)
	if err := m.announce(ctx); err != nil || len(g.surplus) > 0 {
		return err // The next round hands the surplus on.
	}
	return m.watch(ctx, g)
}

// enter takes the member through JoinGroup and SyncGroup.
func (m *classic) enter(ctx context.Context, g *generation, id string, claim assign.Subscription) error {
	ctx, cancel := context.WithTimeout(ctx, m.cfg.RebalanceTimeout+m.cfg.SessionTimeout+patience)
	defer cancel()
	joined, err := m.join(ctx, id, claim)
	if err != nil {
		return fmt.Errorf("join: %w", err)
	}
	chosen := slices.IndexFunc(m.cfg.Assignors, func(a assign.Assignor) bool { return joined.Protocol != nil && a.Name == *joined.Protocol })
	if chosen < 0 || joined.Generation < 0 || joined.MemberID == "" {
		return fmt.Errorf("join: %w: the reply lacks a member id, a generation, or an assignor that was offered", transport.ErrProtocol)
	}
	assignor := m.cfg.Assignors[chosen]
	turnsEager := m.cooperative && !assignor.Cooperative
	m.cooperative = assignor.Cooperative
	// A converted group counts in epochs, and drops a member before it gives its partitions away. Once it has turned
	// back, only a static member can miss a generation and stay.
	mayJump := joined.LeaderID == "" || m.converted && m.cfg.InstanceID == ""
	m.converted = joined.LeaderID == ""
	m.session.joined(joined.MemberID, joined.Generation, mayJump)

	var plan assign.Plan
	if joined.LeaderID == joined.MemberID {
		if plan, err = m.lead(ctx, g, joined, assignor, turnsEager); err != nil {
			return fmt.Errorf("look up the members' topics: %w", err)
		}
	}
	assigned, err := m.sync(ctx, joined, plan)
	if err != nil {
		return fmt.Errorf("get the assignment: %w", err)
	}
	// A static member that restarts with other topics gets its old assignment back.
	for topic := range assigned {
		if _, subscribed := g.sizes[topic]; !subscribed {
			delete(assigned, topic)
			g.provisional = true
		}
	}
	g.surplus = m.session.synced(assigned, assignor.Cooperative)
	m.logger.Info("joined the group", "generation", joined.Generation, "member", joined.MemberID,
		"leader", g.led != nil, "assignor", assignor.Name, "partitions", assigned)
	return nil
}

func (m *classic) join(ctx context.Context, id string, claim assign.Subscription) (*kmsg.JoinGroupResponse, error) {
	req := &kmsg.JoinGroupRequest{
		Group: m.cfg.Group, MemberID: id, InstanceID: m.instanceID(), ProtocolType: assign.ProtocolType,
		SessionTimeoutMillis:   int32(m.cfg.SessionTimeout.Milliseconds()),
		RebalanceTimeoutMillis: int32(m.cfg.RebalanceTimeout.Milliseconds()),
	}
	for _, a := range m.cfg.Assignors {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: a.Name, Metadata: a.EncodeSubscription(claim)})
	}
	send := func(ctx context.Context) (*kmsg.JoinGroupResponse, error) {
		return cluster.Call(ctx, m.cluster, m.route(transport.Join), req, func(r *kmsg.JoinGroupResponse) error {
			return cluster.Refusal(r.ErrorCode, nil)
		})
	}
	if id != "" || m.cfg.InstanceID != "" {
		return send(ctx)
	}

	// The group waits for anyone to whom it has given an id (KIP-394), and only that id can leave.
	if _, err := m.cluster.Coordinator(ctx, m.cfg.Group); err != nil {
		return nil, err
	}
	naming, cancel := withGrace(ctx, namingGrace)
	defer cancel()
	reply, err := send(naming)
	if !errors.Is(err, kerr.MemberIDRequired) {
		if err != nil && naming.Err() != nil {
			err = m.cluster.Expired(ctx)
		}
		return reply, err
	}
	req.MemberID = reply.MemberID
	m.session.named(reply.MemberID)
	return send(ctx)
}

// withGrace returns a context that ends some time after its parent.
func withGrace(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		_ = transport.Sleep(ctx, grace) // Either way it is time.
		cancel()
	})
	return ctx, func() { stop(); cancel() }
}

// lead returns the plan for a generation, or nil if the group has one already (KIP-814).
func (m *classic) lead(ctx context.Context, g *generation, joined *kmsg.JoinGroupResponse, assignor assign.Assignor, turnsEager bool) (assign.Plan, error) {
	members, topics, holding := make([]assign.Member, len(joined.Members)), map[string]bool{}, false
	for i, raw := range joined.Members {
		subscription, err := assign.DecodeSubscription(raw.ProtocolMetadata)
		if err != nil {
			m.logger.Warn("a member of the group gets no partitions", "member", raw.MemberID, "error", err)
		}
		members[i] = assign.Member{ID: raw.MemberID, InstanceID: *cmp.Or(raw.InstanceID, new("")), Subscription: subscription}
		holding = holding || len(subscription.Owned) > 0
		for _, topic := range subscription.Topics {
			topics[topic] = true
		}
	}
	names := slices.Collect(maps.Keys(topics))
	snapshot, err := m.describe(ctx, names, false)
	if err != nil {
		return nil, err
	}
	g.led = sizesOf(snapshot, names)
	if joined.SkipAssignment {
		return nil, nil
	}
	g.inherited = false
	if turnsEager && holding {
		// The members joined expecting to keep their partitions, and an eager plan would give those
		// away under them. After one generation with no change, all know to let go before they join.
		g.provisional = true
		return assign.Keep(members, g.led), nil
	}
	return assignor.Assign(members, g.led), nil
}

func (m *classic) sync(ctx context.Context, joined *kmsg.JoinGroupResponse, plan assign.Plan) (assign.Partitions, error) {
	req := &kmsg.SyncGroupRequest{
		Group: m.cfg.Group, Generation: joined.Generation, MemberID: joined.MemberID, InstanceID: m.instanceID(),
		ProtocolType: new(assign.ProtocolType), Protocol: joined.Protocol,
	}
	for id, partitions := range plan {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: id, MemberAssignment: assign.EncodeAssignment(partitions)})
	}
	// A follower's request is held until the leader sends the plan, or is found to be gone.
	held := transport.Request{Request: req, Wait: m.cfg.SessionTimeout}
	reply, err := cluster.Call(ctx, m.cluster, m.route(transport.Join), held, func(r *kmsg.SyncGroupResponse) error {
		return cluster.Refusal(r.ErrorCode, nil)
	})
	if err != nil {
		return nil, err
	}
	return assign.DecodeAssignment(reply.MemberAssignment)
}

func (m *classic) heartbeat(ctx context.Context, at standing) error {
	req := &kmsg.HeartbeatRequest{Group: m.cfg.Group, MemberID: at.id, InstanceID: m.instanceID(), Generation: at.generation}
	_, err := cluster.Call(ctx, m.cluster, m.route(transport.Heartbeat), req, func(r *kmsg.HeartbeatResponse) error {
		return cluster.Refusal(r.ErrorCode, nil)
	})
	return err
}

// leave says nothing for a static member, whose partitions would otherwise go to the others.
func (m *classic) leave(ctx context.Context, id string) error {
	if m.cfg.InstanceID != "" {
		return nil
	}
	req := &kmsg.LeaveGroupRequest{
		Group: m.cfg.Group, MemberID: id,
		Members: []kmsg.LeaveGroupRequestMember{{MemberID: id, Reason: new("the consumer is closing")}},
	}
	_, err := cluster.Call(ctx, m.cluster, m.route(transport.Heartbeat), req, func(r *kmsg.LeaveGroupResponse) error {
		if r.ErrorCode == 0 && len(r.Members) > 0 {
			return cluster.Refusal(r.Members[0].ErrorCode, nil)
		}
		return cluster.Refusal(r.ErrorCode, nil)
	})
	return err
}
