package client

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/transport"
)

// GroupInfo describes a group and its members.
type GroupInfo struct {
	GroupSummary
	// Assignor shares out the partitions, such as "range".
	Assignor string
	// Epoch rises with each change of members or subscriptions, and AssignmentEpoch is the Epoch for which the
	// targets were made. A classic group has neither.
	Epoch, AssignmentEpoch int32
	// Members are in order of ID.
	Members []MemberInfo
	// Operations are those that the caller may do on the group.
	Operations []Operation
}

// MemberInfo describes a member of a group.
type MemberInfo struct {
	ID string
	// InstanceID is set for a static member.
	InstanceID     string
	ClientID, Host string
	// Assignment is in order. It is empty unless the group is one of consumers.
	Assignment []TopicPartition

	// The rest is not set in a classic group.

	// Epoch is the latest AssignmentEpoch that the member has reached.
	Epoch int32
	Rack  string
	// Topics, in order, and Pattern are the subscription. A [Consumer] lists the topics that match its pattern.
	Topics  []string
	Pattern string
	// Target, in a [GroupConsumer], is what Assignment will be once all have handed over their partitions.
	Target []TopicPartition
	// Classic marks a member of a [GroupConsumer] that still uses [ProtocolClassic].
	Classic bool
}

// DescribeGroup returns one group, of any [GroupType]. It fails with [ErrUnknownGroup] if there is none.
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
	groups, failed := eachCoordinatorOf(ctx, a, cluster.GroupKey, names, func(to transport.Node, names []string, out *outcomes[string, GroupInfo]) error {
		return a.describeGroups(ctx, to, names, out)
	})
	return inOrder(names, groups), partial("describe group", failed)
}

var errNoSuchGroup = cluster.Refusal(kerr.GroupIDNotFound.Code, nil)

// A describer asks a coordinator about groups of one type, and reports on each.
type describer func(ctx context.Context, to transport.Node, names []string, report func(GroupInfo, error)) error

// describeGroups tries each type in turn, since each has a request of its own that knows no other. Classic comes
// again at the end, because a group may turn back into one meanwhile.
func (a *Admin) describeGroups(ctx context.Context, to transport.Node, names []string, out *outcomes[string, GroupInfo]) error {
	for round, describe := range []describer{a.describeClassic, a.describeConsumer, a.describeShare, a.describeClassic} {
		var others []string
		err := describe(ctx, to, names, func(g GroupInfo, err error) {
			if errors.Is(err, ErrUnknownGroup) || errors.Is(err, kerr.UnsupportedVersion) { // The type may be switched off.
				others = append(others, g.Name)
			} else {
				g.Coordinator = to.ID
				out.set(g.Name, g.sorted(), err)
			}
		})
		switch {
		case err == nil:
			names = others
		case round == 0:
			return err
		case !errors.Is(err, kerr.UnsupportedVersion):
			out.fail(err, names...)
			return nil
		}
		if len(names) == 0 {
			break
		}
	}
	out.fail(errNoSuchGroup, names...)
	return nil
}

func (a *Admin) describeClassic(ctx context.Context, to transport.Node, names []string, report func(GroupInfo, error)) error {
	resp, err := ask[*kmsg.DescribeGroupsResponse](ctx, a, to, &kmsg.DescribeGroupsRequest{Groups: names, IncludeAuthorizedOperations: true})
	if err != nil {
		return err
	}
	for _, g := range resp.Groups {
		info := GroupInfo{
			GroupSummary: GroupSummary{Name: g.Group, Type: GroupClassic, State: g.State, ProtocolType: g.ProtocolType},
			Assignor:     g.Protocol, Operations: authorizedOperations(g.AuthorizedOperations),
		}
		for _, m := range g.Members {
			member := MemberInfo{ID: m.MemberID, InstanceID: orEmpty(m.InstanceID), ClientID: m.ClientID, Host: m.ClientHost}
			// The bytes come from another client. A group is worth describing even if they make no sense.
			if assignment, err := assign.DecodeAssignment(m.MemberAssignment); err == nil && g.ProtocolType == assign.ProtocolType {
				for topic, numbers := range assignment {
					member.Assignment = appendPartitions(member.Assignment, topic, numbers)
				}
			}
			info.Members = append(info.Members, member)
		}
		if g.ErrorCode == 0 && g.State == "Dead" { // Before v6, that is what an unknown group is called.
			g.ErrorCode = kerr.GroupIDNotFound.Code
		}
		report(info, cluster.Refusal(g.ErrorCode, g.ErrorMessage))
	}
	return nil
}

func (a *Admin) describeConsumer(ctx context.Context, to transport.Node, names []string, report func(GroupInfo, error)) error {
	resp, err := ask[*kmsg.ConsumerGroupDescribeResponse](ctx, a, to, &kmsg.ConsumerGroupDescribeRequest{Groups: names, IncludeAuthorizedOperations: true})
	if err != nil {
		return err
	}
	for _, g := range resp.Groups {
		info := GroupInfo{
			GroupSummary: GroupSummary{Name: g.Group, Type: GroupConsumer, State: g.State, ProtocolType: assign.ProtocolType},
			Assignor:     g.AssignorName, Epoch: g.Epoch, AssignmentEpoch: g.AssignmentEpoch, Operations: authorizedOperations(g.AuthorizedOperations),
		}
		for _, m := range g.Members {
			member := MemberInfo{
				ID: m.MemberID, InstanceID: orEmpty(m.InstanceID), ClientID: m.ClientID, Host: m.ClientHost,
				Epoch: m.MemberEpoch, Rack: orEmpty(m.RackID), Topics: m.SubscribedTopics, Pattern: orEmpty(m.SubscribedTopicRegex),
				Classic: m.MemberType == 0,
			}
			for _, t := range m.Assignment.TopicPartitions {
				member.Assignment = appendPartitions(member.Assignment, t.Topic, t.Partitions)
			}
			for _, t := range m.TargetAssignment.TopicPartitions {
				member.Target = appendPartitions(member.Target, t.Topic, t.Partitions)
			}
			info.Members = append(info.Members, member)
		}
		report(info, cluster.Refusal(g.ErrorCode, g.ErrorMessage))
	}
	return nil
}

func (a *Admin) describeShare(ctx context.Context, to transport.Node, names []string, report func(GroupInfo, error)) error {
	resp, err := ask[*kmsg.ShareGroupDescribeResponse](ctx, a, to, &kmsg.ShareGroupDescribeRequest{GroupIDs: names, IncludeAuthorizedOperations: true})
	if err != nil {
		return err
	}
	for _, g := range resp.Groups {
		info := GroupInfo{
			GroupSummary: GroupSummary{Name: g.GroupID, Type: GroupShare, State: g.GroupState, ProtocolType: string(GroupShare)},
			Assignor:     g.Assignor, Epoch: g.GroupEpoch, AssignmentEpoch: g.AssignmentEpoch, Operations: authorizedOperations(g.AuthorizedOperations),
		}
		for _, m := range g.Members {
			member := MemberInfo{
				ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost,
				Epoch: m.MemberEpoch, Rack: orEmpty(m.RackID), Topics: m.SubscribedTopicNames,
			}
			for _, t := range m.Assignment.TopicPartitions {
				member.Assignment = appendPartitions(member.Assignment, t.Topic, t.Partitions)
			}
			info.Members = append(info.Members, member)
		}
		report(info, cluster.Refusal(g.ErrorCode, g.ErrorMessage))
	}
	return nil
}

func appendPartitions(to []TopicPartition, topic string, numbers []int32) []TopicPartition {
	for _, n := range numbers {
		to = append(to, TopicPartition{Topic: topic, Partition: n})
	}
	return to
}

func (g GroupInfo) sorted() GroupInfo {
	slices.SortFunc(g.Members, func(x, y MemberInfo) int { return strings.Compare(x.ID, y.ID) })
	for _, m := range g.Members {
		slices.SortFunc(m.Assignment, TopicPartition.Compare)
		slices.SortFunc(m.Target, TopicPartition.Compare)
		slices.Sort(m.Topics)
	}
	return g
}
