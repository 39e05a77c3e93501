package clienttest_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// producer returns a function that sends one record with franz-go, which shares no code with the kit.
func producer(t *testing.T, opts ...kgo.Opt) func(partition int32, value string) error {
	t.Helper()
	c, err := kgo.NewClient(append(opts, kgo.DisableClientMetrics(), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return func(partition int32, value string) error {
		return c.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Partition: partition, Value: []byte(value)}).FirstErr()
	}
}

func TestAnotherClientFollowsAScriptedLeader(t *testing.T) {
	for _, release := range []*kversion.Versions{kversion.Stable(), kversion.V2_8_0()} {
		synctest.Test(t, func(t *testing.T) {
			cluster := clienttest.NewCluster(t, memnet.New(), 3)
			cluster.Imitate(release)
			cluster.SetTopic("t", 3)
			send := producer(t, kgo.SeedBrokers(cluster.Addrs...), kgo.Dialer(cluster.Dial))
			first := send(1, "a")
			cluster.StopBroker(1)
			cluster.SetLeader("t", 1, 2, 1)
			if err := errors.Join(first, send(1, "b")); err != nil {
				t.Fatal(err)
			}
			calls := cluster.Calls(kmsg.Produce)
			if len(calls) != 2 || calls[0].Broker != 1 || calls[1].Broker != 2 || len(cluster.Batches("t", 1)) != 2 {
				t.Errorf("got %d requests and %d batches, want one of each at brokers 1 and 2", len(calls), len(cluster.Batches("t", 1)))
			}
		})
	}
}

func TestAnotherClientSurvivesEachFaultOfARelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := nodetest.Start(t, nil)
		node.CreateTopic("t", 1, nil)
		cert := clienttest.NewCertificate(t)
		relay := clienttest.NewTLSRelay(t, node.Net, nodetest.Addr, cert.Server())
		faults := []func(*clienttest.Call){
			func(c *clienttest.Call) { c.RefuseProduce(kerr.NotLeaderForPartition) },
			func(c *clienttest.Call) { c.Serve(); c.Close() },
			func(c *clienttest.Call) { c.Send(c.Frame(c.Serve())[:9]); c.Close() },
			(*clienttest.Call).Hang,
		}
		relay.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.Produce && c.N <= len(faults) {
				faults[c.N-1](c)
			}
		})
		send := producer(t, kgo.SeedBrokers(relay.Addr), kgo.Dialer(tlsDialer(node.Net, cert)))
		if err := send(0, "once"); err != nil {
			t.Fatal(err)
		}
		if got := node.Values("t", 0); !slices.Equal(got, []string{"once"}) || relay.Count(kmsg.Produce) != len(faults)+1 {
			t.Errorf("the log has %q after %d requests", got, relay.Count(kmsg.Produce))
		}
	})
}

func TestScriptedBrokersServeOnLoopback(t *testing.T) {
	cluster := clienttest.NewCluster(t, nil, 1)
	cluster.SetTopic("t", 1)
	relay := clienttest.NewRelay(t, nil, cluster.Addrs[0])
	if err := producer(t, kgo.SeedBrokers(relay.Addr))(0, "a"); err != nil {
		t.Fatal(err)
	}
	if traffic := relay.Traffic(); relay.Count(kmsg.Produce) != 1 || traffic.RequestBytes == 0 || traffic.ReplyBytes == 0 {
		t.Errorf("the relay saw %d Produce requests and %+v", relay.Count(kmsg.Produce), traffic)
	}
}

func tlsDialer(n *memnet.Network, cert *clienttest.Certificate) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := n.Dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		config := cert.Client()
		config.ServerName = "localhost"
		return tls.Client(conn, config), nil
	}
}
