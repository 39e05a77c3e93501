package client

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// eachCoordinatorOf visits the coordinators of groups or transactional ids at once, and again for those that have
// moved. An error from visit stands for all the names that it was given.
func eachCoordinatorOf[V any](ctx context.Context, a *Admin, kind cluster.KeyType, names []string,
	visit func(to transport.Node, names []string, out *outcomes[string, V]) error,
) (map[string]V, map[string]error) {
	return persist(ctx, a, names, func(open []string, out *outcomes[string, V]) {
		found, served := a.coordinatorsOf(ctx, kind, open), map[transport.Node][]string{}
		for _, name := range open {
			if node, err := found.get(name); err != nil {
				out.fail(err, name)
			} else {
				served[node] = append(served[node], name)
			}
		}
		concurrently(slices.Collect(maps.Keys(served)), func(to transport.Node) {
			if err := visit(to, served[to], out); err != nil {
				out.fail(err, served[to]...)
			}
			_, err := out.get(served[to][0])
			a.suspectCoordinator(to, err)
		})
	})
}

// suspectCoordinator has the next lookup go to another broker after a failure that may pass.
// A coordinator that is cut off from its cluster would name itself again.
func (a *Admin) suspectCoordinator(coordinator transport.Node, err error) {
	if worthRetrying(err) {
		a.cluster.Network().Shun(coordinator)
	}
}

// coordinatorsOf takes one request from Kafka 3.0 on (KIP-699), and one for each name before that.
func (a *Admin) coordinatorsOf(ctx context.Context, kind cluster.KeyType, names []string) *outcomes[string, transport.Node] {
	out := newOutcomes[string, transport.Node]()
	find := func(names ...string) (all bool) {
		req := &kmsg.FindCoordinatorRequest{CoordinatorType: int8(kind), CoordinatorKey: names[0], CoordinatorKeys: names}
		resp, err := cluster.Call[*kmsg.FindCoordinatorResponse](ctx, a.cluster, cluster.AnyBroker(), req, nil)
		if err != nil {
			out.fail(err, names...)
			return true
		}
		if resp.Version < 4 {
			out.set(names[0], transport.Node{ID: resp.NodeID, Address: hostPort(resp.Host, resp.Port)}, cluster.Refusal(resp.ErrorCode, resp.ErrorMessage))
			return false
		}
		for _, c := range resp.Coordinators {
			out.set(c.Key, transport.Node{ID: c.NodeID, Address: hostPort(c.Host, c.Port)}, cluster.Refusal(c.ErrorCode, c.ErrorMessage))
		}
		return true
	}
	if !find(names...) {
		concurrently(names[1:], func(name string) { find(name) })
	}
	return out
}

// fromEveryBroker gathers what the brokers coordinate, in order of name. If some cannot be asked, it returns what the
// others have, and an error that names those brokers' addresses.
func fromEveryBroker[V any](ctx context.Context, a *Admin, what string, list func(transport.Node) (map[string]V, error)) ([]V, error) {
	// What a lost broker had goes to the others, so each attempt asks all that there are by then.
	const all = "all"
	var found map[string]V
	var failed map[string]error
	_, ended := persist(ctx, a, []string{all}, func(_ []string, out *outcomes[string, struct{}]) {
		resp, err := a.metadata(ctx, metadataRequest(nil))
		if err != nil {
			out.fail(err, all)
			return
		}
		if listed, failures := listOnce(clusterInfo(resp).Brokers, list); found == nil || ctx.Err() == nil {
			found, failed = listed, failures // An attempt that was cut short says less than the one before.
		}
		out.set(all, struct{}{}, nil)
		for _, err := range failed {
			if worthRetrying(err) {
				out.fail(err, all)
			}
		}
	})
	if found == nil {
		return nil, fmt.Errorf("list %s: %w", what, ended[all])
	}
	for address, err := range failed {
		if ctx.Err() != nil && worthRetrying(err) {
			failed[address] = cluster.Expired(ctx, err)
		}
	}
	return inOrder(slices.Sorted(maps.Keys(found)), found), partial("list the "+what+" of broker", failed)
}

// listOnce asks each broker once. It returns what they have by name, and the failures by address.
func listOnce[V any](brokers []BrokerInfo, list func(transport.Node) (map[string]V, error)) (map[string]V, map[string]error) {
	found, failed := newOutcomes[string, V](), newOutcomes[string, struct{}]()
	concurrently(brokers, func(b BrokerInfo) {
		listed, err := list(transport.Node{ID: b.ID, Address: b.Address})
		failed.set(b.Address, struct{}{}, err)
		for name, value := range listed { // One that is moving may be listed twice.
			found.set(name, value, nil)
		}
	})
	return found.values, failed.failed
}
