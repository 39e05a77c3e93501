package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/transport"
)

// GroupSummary is a group as [Admin.ListGroups] gives it.
type GroupSummary struct {
	Name string
	// State is Kafka's word, such as "Empty", "PreparingRebalance" or "Stable".
	State string
	// ProtocolType is "consumer" for consumers, and empty for a group that has only ever stored offsets.
	ProtocolType string
	Coordinator  int32
}

// GroupInfo describes a group and its members.
type GroupInfo struct {
	GroupSummary
	// Assignor shares out the partitions, such as "range".
	Assignor string
	// Members are in order of ID.
	Members []MemberInfo
}

// MemberInfo describes a member of a group.
type MemberInfo struct {
	ID string
	// InstanceID is set for a static member.
	InstanceID     string
	ClientID, Host string
	// Assignment is in order. It is empty unless the group is one of consumers.
	Assignment []TopicPartition
}

// ListGroups returns every group that the caller may see, in order of name. If some brokers cannot
// be asked, it returns the groups of the others, and an error that names those brokers' addresses.
func (a *Admin) ListGroups(ctx context.Context) ([]GroupSummary, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	// The groups of a broker that is lost go to the others, so each attempt asks all that there are by then.
	const all = "all"
	var groups map[string]GroupSummary
	var failed map[string]error
	_, ended := persist(ctx, a, []string{all}, func(_ []string, out *outcomes[string, struct{}]) {
		resp, err := a.metadata(ctx, metadataRequest(nil))
		if err != nil {
			out.fail(err, all)
			return
		}
		if listed, failures := a.listGroupsOf(ctx, clusterInfo(resp).Brokers); groups == nil || ctx.Err() == nil {
			groups, failed = listed, failures // An attempt that was cut short says less than the one before.
		}
		out.set(all, struct{}{}, nil)
		for _, err := range failed {
			if worthRetrying(err) {
				out.fail(err, all)
			}
		}
	})
	if groups == nil {
		return nil, fmt.Errorf("list groups: %w", ended[all])
	}
	for address, err := range failed {
		if ctx.Err() != nil && worthRetrying(err) {
			failed[address] = cluster.Expired(ctx, err)
		}
	}
	return inOrder(slices.Sorted(maps.Keys(groups)), groups), partial("list the groups of broker", failed)
}

// listGroupsOf asks each broker once. It returns the groups by name, and the failures by address.
func (a *Admin) listGroupsOf(ctx context.Context, brokers []BrokerInfo) (map[string]GroupSummary, map[string]error) {
	groups, failed := newOutcomes[string, GroupSummary](), newOutcomes[string, struct{}]()
	concurrently(brokers, func(b BrokerInfo) {
		resp, err := ask[*kmsg.ListGroupsResponse](ctx, a, transport.Node{ID: b.ID, Address: b.Address}, kmsg.NewPtrListGroupsRequest())
		if err == nil {
			err = cluster.Refusal(resp.ErrorCode, nil)
		}
		if failed.set(b.Address, struct{}{}, err); err != nil {
			return
		}
		for _, g := range resp.Groups { // One that is moving may be listed twice.
			groups.set(g.Group, GroupSummary{Name: g.Group, State: g.GroupState, ProtocolType: g.ProtocolType, Coordinator: b.ID}, nil)
		}
	})
	return groups.values, failed.failed
}

// DescribeGroup returns one group, of the classic protocol or of KIP-848. It fails with
// [ErrUnknownGroup] if there is none.
func (a *Admin) DescribeGroup(ctx context.Context, name string) (GroupInfo, error) {
	groups, err := a.DescribeGroups(ctx, name)
	if err != nil {
		return GroupInfo{}, err
	}
	return groups[0], nil
}

// DescribeGroups is [Admin.DescribeGroup] for several groups, which it returns in the order given.
func (a *Admin) DescribeGroups(ctx context.Context, names ...string) ([]GroupInfo, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	groups, failed := eachCoordinator(ctx, a, names, func(to transport.Node, names []string, out *outcomes[string, GroupInfo]) error {
		return a.describeGroups(ctx, to, names, out)
	})
	return inOrder(names, groups), partial("describe group", failed)
}

func (a *Admin) describeGroups(ctx context.Context, to transport.Node, names []string, out *outcomes[string, GroupInfo]) error {
	resp, err := ask[*kmsg.DescribeGroupsResponse](ctx, a, to, &kmsg.DescribeGroupsRequest{Groups: names})
	if err != nil {
		return err
	}
	var others []string
	for _, g := range resp.Groups {
		// Before v6, a group that the classic protocol does not know is called dead.
		if g.ErrorCode == kerr.GroupIDNotFound.Code || g.ErrorCode == 0 && g.State == "Dead" {
			others = append(others, g.Group)
		} else {
			out.set(g.Group, classicGroup(g, to.ID), cluster.Refusal(g.ErrorCode, g.ErrorMessage))
		}
	}
	if len(others) == 0 {
		return nil
	}
	modern, err := ask[*kmsg.ConsumerGroupDescribeResponse](ctx, a, to, &kmsg.ConsumerGroupDescribeRequest{Groups: others})
	if errors.Is(err, kerr.UnsupportedVersion) {
		err = errNoSuchGroup
	}
	if err != nil {
		out.fail(err, others...)
		return nil
	}
	for _, g := range modern.Groups {
		if g.ErrorCode == kerr.UnsupportedVersion.Code { // The protocol is switched off.
			out.fail(errNoSuchGroup, g.Group)
		} else {
			out.set(g.Group, modernGroup(g, to.ID), cluster.Refusal(g.ErrorCode, g.ErrorMessage))
		}
	}
	return nil
}

var errNoSuchGroup = cluster.Refusal(kerr.GroupIDNotFound.Code, nil)

func classicGroup(g kmsg.DescribeGroupsResponseGroup, coordinator int32) GroupInfo {
	info := GroupInfo{GroupSummary{g.Group, g.State, g.ProtocolType, coordinator}, g.Protocol, nil}
	for _, m := range g.Members {
		member := MemberInfo{ID: m.MemberID, InstanceID: orEmpty(m.InstanceID), ClientID: m.ClientID, Host: m.ClientHost}
		// The bytes come from another client. A group is worth describing even if they make no sense.
		if assignment, err := assign.DecodeAssignment(m.MemberAssignment); err == nil && g.ProtocolType == assign.ProtocolType {
			for topic, partitions := range assignment {
				member.assign(topic, partitions)
			}
		}
		info.Members = append(info.Members, member)
	}
	return info.sorted()
}

func modernGroup(g kmsg.ConsumerGroupDescribeResponseGroup, coordinator int32) GroupInfo {
	info := GroupInfo{GroupSummary{g.Group, g.State, assign.ProtocolType, coordinator}, g.AssignorName, nil}
	for _, m := range g.Members {
		member := MemberInfo{ID: m.MemberID, InstanceID: orEmpty(m.InstanceID), ClientID: m.ClientID, Host: m.ClientHost}
		for _, t := range m.Assignment.TopicPartitions {
			member.assign(t.Topic, t.Partitions)
		}
		info.Members = append(info.Members, member)
	}
	return info.sorted()
}

func (m *MemberInfo) assign(topic string, partitions []int32) {
	for _, n := range partitions {
		m.Assignment = append(m.Assignment, TopicPartition{Topic: topic, Partition: n})
	}
}

func (g GroupInfo) sorted() GroupInfo {
	slices.SortFunc(g.Members, func(x, y MemberInfo) int { return strings.Compare(x.ID, y.ID) })
	for _, m := range g.Members {
		slices.SortFunc(m.Assignment, TopicPartition.Compare)
	}
	return g
}

// DeleteGroups deletes groups with their offsets. One that has members fails with [ErrGroupNotEmpty],
// and one that does not exist with [ErrUnknownGroup], unless the reply to an earlier attempt was lost.
func (a *Admin) DeleteGroups(ctx context.Context, names ...string) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	var doubtful sync.Map
	_, failed := eachCoordinator(ctx, a, names, func(to transport.Node, names []string, out *outcomes[string, struct{}]) error {
		resp, err := ask[*kmsg.DeleteGroupsResponse](ctx, a, to, &kmsg.DeleteGroupsRequest{Groups: names})
		if err != nil {
			if mayHaveApplied(err) {
				for _, name := range names {
					doubtful.Store(name, true)
				}
			}
			return err
		}
		for _, g := range resp.Groups {
			err := cluster.Refusal(g.ErrorCode, g.ErrorMessage)
			if _, again := doubtful.Load(g.Group); again && errors.Is(err, ErrUnknownGroup) {
				err = nil
			}
			out.set(g.Group, struct{}{}, err)
		}
		return nil
	})
	return partial("delete group", failed)
}

// eachCoordinator visits the coordinators of groups at once, and again for those that have moved.
// An error from visit stands for all the groups that it was given.
func eachCoordinator[V any](ctx context.Context, a *Admin, groups []string,
	visit func(to transport.Node, groups []string, out *outcomes[string, V]) error,
) (map[string]V, map[string]error) {
	return persist(ctx, a, groups, func(open []string, out *outcomes[string, V]) {
		found, served := a.findCoordinators(ctx, open), map[transport.Node][]string{}
		for _, group := range open {
			if node, err := found.get(group); err != nil {
				out.fail(err, group)
			} else {
				served[node] = append(served[node], group)
			}
		}
		concurrently(slices.Collect(maps.Keys(served)), func(to transport.Node) {
			if err := visit(to, served[to], out); err != nil {
				out.fail(err, served[to]...)
			}
			_, err := out.get(served[to][0])
			a.doubtCoordinator(to, err)
		})
	})
}

// doubtCoordinator has the next lookup go to another broker after a failure that may pass.
// A coordinator that is cut off from its cluster would name itself again.
func (a *Admin) doubtCoordinator(coordinator transport.Node, err error) {
	if worthRetrying(err) {
		a.cluster.Network().Shun(coordinator)
	}
}

// findCoordinators takes one request from Kafka 3.0 on (KIP-699), and one for each group before that.
func (a *Admin) findCoordinators(ctx context.Context, groups []string) *outcomes[string, transport.Node] {
	out := newOutcomes[string, transport.Node]()
	find := func(groups ...string) (all bool) {
		req := &kmsg.FindCoordinatorRequest{CoordinatorKey: groups[0], CoordinatorKeys: groups}
		resp, err := cluster.Call[*kmsg.FindCoordinatorResponse](ctx, a.cluster, cluster.AnyBroker(), req, nil)
		if err != nil {
			out.fail(err, groups...)
			return true
		}
		if resp.Version < 4 {
			out.set(groups[0], transport.Node{ID: resp.NodeID, Address: hostPort(resp.Host, resp.Port)}, cluster.Refusal(resp.ErrorCode, resp.ErrorMessage))
			return false
		}
		for _, c := range resp.Coordinators {
			out.set(c.Key, transport.Node{ID: c.NodeID, Address: hostPort(c.Host, c.Port)}, cluster.Refusal(c.ErrorCode, c.ErrorMessage))
		}
		return true
	}
	if !find(groups...) {
		concurrently(groups[1:], func(group string) { find(group) })
	}
	return out
}

// concurrently calls do for each item, some at a time, and waits for all.
func concurrently[T any](items []T, do func(T)) {
	var calls errgroup.Group
	calls.SetLimit(64)
	for _, item := range items {
		calls.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = calls.Wait()
}
