package interop

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/interop/clients"
)

func TestTopicsAreAdministered(t *testing.T) {
	b := startBroker(t)
	// Several clients list topics and then describe them, which fails if one is
	// deleted in between.
	var listing sync.RWMutex
	b.eachClient(t, func(t *testing.T, kind clients.Kind, client clients.Client) {
		admin, ok := client.(clients.Admin)
		if !ok {
			must(t, equal("the client with no admin calls", kind.Name, "kcat"))
			return
		}
		const key = "retention.ms"
		name := kind.Name
		// Kafka answers an admin call before its broker has applied the change.
		await := func(partitions int, value string) {
			eventually(t, func() error {
				return errors.Join(b.hasPartitions(t, name, partitions), b.hasConfig(t, name, key, value))
			})
		}

		must(t, admin.CreateTopic(bounded(t), name, 2, key, "3600000"))
		await(2, "3600000")
		mustMention(t, admin.CreateTopic(bounded(t), name, 2, key, "1"), "already exists")

		must(t, admin.GrowTopic(bounded(t), name, 5))
		must(t, admin.SetConfig(bounded(t), name, key, "7200000"))
		await(5, "7200000")
		value, err := admin.Config(bounded(t), name, key)
		must(t, errors.Join(err, equal(key, value, "7200000")))

		listing.RLock()
		counts, err := admin.Topics(bounded(t))
		listing.RUnlock()
		must(t, errors.Join(err, equal("partitions listed", counts[name], 5)))

		listing.Lock()
		defer listing.Unlock()
		must(t, admin.DeleteTopic(bounded(t), name))
		eventually(t, func() error { return b.hasPartitions(t, name, 0) })
	})
}

// hasConfig checks a topic's setting on every broker.
func (b *broker) hasConfig(t *testing.T, name, key, want string) (err error) {
	t.Helper()
	for _, addr := range b.addrs() {
		err = errors.Join(err, checkConfig(bounded(t), addr, kmsg.ConfigResourceTypeTopic, name, key, want))
	}
	return err
}

func checkConfig(ctx context.Context, addr string, kind kmsg.ConfigResourceType, name, key, want string) error {
	resp, err := rig.Ask[*kmsg.DescribeConfigsResponse](ctx, addr, &kmsg.DescribeConfigsRequest{
		Version: 2, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: []string{key}}},
	})
	got := ""
	for _, resource := range resp.Resources {
		for _, config := range resource.Configs {
			if config.Value != nil {
				got = *config.Value
			}
		}
	}
	return errors.Join(err, equal(key, got, want))
}
