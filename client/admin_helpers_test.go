package client_test

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// adminRig is an Admin that reaches a node through a relay.
type adminRig struct {
	*client.Admin
	t     *testing.T
	node  *nodetest.Machine
	relay *clienttest.Relay
	old   bool // The relay claims only the versions of Kafka 2.8.
}

// adminTest runs a test with the newest versions of the protocol, and with those of Kafka 2.8.
func adminTest(t *testing.T, test func(*testing.T, *adminRig)) {
	for name, old := range map[string]bool{"newest": false, "2.8": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &adminRig{t: t, node: nodetest.Start(t, map[string]string{"num.partitions": "3"}), old: old}
				r.relay = clienttest.NewRelay(t, r.node.Net, nodetest.Addr)
				r.intercept(func(*clienttest.Call) {})
				r.Admin = adminOn(t, []string{r.relay.Addr}, r.node.Net)
				test(t, r)
			})
		})
	}
}

// adminScripted runs a test on three scripted brokers.
func adminScripted(t *testing.T, test func(*testing.T, *client.Admin, *clienttest.Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		brokers := clienttest.NewCluster(t, network, 3)
		test(t, adminOn(t, brokers.Addrs, network), brokers)
	})
}

func adminOn(t *testing.T, brokers []string, network *memnet.Network) *client.Admin {
	t.Helper()
	a, err := client.NewAdmin(client.AdminConfig{
		Brokers: brokers, Connection: client.Connection{Dial: network.Dial}, Logger: slog.New(slog.DiscardHandler),
	})
	adminOK(t, err)
	t.Cleanup(a.Close)
	return a
}

func (r *adminRig) intercept(hook func(*clienttest.Call)) {
	r.relay.Intercept(func(c *clienttest.Call) {
		if c.Key != kmsg.ApiVersions || !r.old {
			hook(c)
		} else if resp, ok := c.Serve().(*kmsg.ApiVersionsResponse); ok {
			release := kversion.V2_8_0()
			resp.ApiKeys = slices.DeleteFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return !release.HasKey(k.ApiKey) })
			for i, k := range resp.ApiKeys {
				newest, _ := release.LookupMaxKeyVersion(k.ApiKey)
				resp.ApiKeys[i].MaxVersion = min(k.MaxVersion, newest)
			}
		}
	})
}

// loseNextReply lets the next request of a kind through, runs meanwhile, and closes the connection.
func (r *adminRig) loseNextReply(key kmsg.Key, meanwhile func()) {
	next := r.relay.Count(key) + 1
	r.intercept(func(c *clienttest.Call) {
		if c.Key == key && c.N == next {
			c.Serve()
			meanwhile()
			c.Close()
		}
	})
}

func adminOK(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func adminFails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// adminFailsFor checks that exactly the given things failed, each in the given way.
func adminFailsFor[K string | int32 | client.TopicPartition](t *testing.T, err error, want map[K]error) {
	t.Helper()
	partial, ok := errors.AsType[*client.PartialError[K]](err)
	if !ok || !maps.EqualFunc(partial.Failed, want, errors.Is) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func adminEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func adminTP(topic string, partition int32) client.TopicPartition {
	return client.TopicPartition{Topic: topic, Partition: partition}
}
