package client

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// GroupType is the kind of a group.
type GroupType string

// The types of group. Kafka also lists groups of type "streams", which [Admin.DescribeGroup] does not know.
const (
	GroupClassic  GroupType = "classic"  // Of [ProtocolClassic], or one that has only stored offsets.
	GroupConsumer GroupType = "consumer" // With a member of [ProtocolConsumer], or last used by one.
	GroupShare    GroupType = "share"    // Of [ShareConsumer] members.
)

// GroupSummary is a group as [Admin.ListGroups] gives it.
type GroupSummary struct {
	Name string
	Type GroupType
	// State is Kafka's word, such as "Empty", "PreparingRebalance" or "Stable".
	State string
	// ProtocolType is "consumer" for consumers, "share" for a share group, and empty for a group that has only ever stored offsets.
	ProtocolType string
	Coordinator  int32
}

// ListGroups returns every group that the caller may see, in order of name. If some brokers cannot
// be asked, it returns the groups of the others, and an error that names those brokers' addresses.
func (a *Admin) ListGroups(ctx context.Context) ([]GroupSummary, error) {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	return fromEveryBroker(ctx, a, "groups", func(b transport.Node) (map[string]GroupSummary, error) {
		resp, err := ask[*kmsg.ListGroupsResponse](ctx, a, b, kmsg.NewPtrListGroupsRequest())
		if err != nil {
			return nil, err
		}
		if resp.ErrorCode != 0 {
			return nil, cluster.Refusal(resp.ErrorCode, nil)
		}
		groups := make(map[string]GroupSummary, len(resp.Groups))
		for _, g := range resp.Groups {
			kind := cmp.Or(GroupType(strings.ToLower(g.GroupType)), GroupClassic) // An old broker has no other.
			groups[g.Group] = GroupSummary{Name: g.Group, Type: kind, State: g.GroupState, ProtocolType: g.ProtocolType, Coordinator: b.ID}
		}
		return groups, nil
	})
}

// DeleteGroups deletes groups of any type with their offsets. One that has members fails with [ErrGroupNotEmpty],
// and one that does not exist with [ErrUnknownGroup], unless the reply to an earlier attempt was lost.
func (a *Admin) DeleteGroups(ctx context.Context, names ...string) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	var doubtful sync.Map
	_, failed := eachCoordinatorOf(ctx, a, cluster.GroupKey, names, func(to transport.Node, names []string, out *outcomes[string, struct{}]) error {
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
