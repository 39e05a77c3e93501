package node_test

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcert"
)

// fateOf tells what becomes of a connection's next request within ten seconds.
func fateOf(c *nodetest.Conn) string {
	req := kmsg.NewPtrApiVersionsRequest()
	_, _ = c.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 0)) // The node may have closed it already.
	_ = c.SetReadDeadline(time.Now().Add(10 * time.Second))
	switch _, err := c.Read(make([]byte, 4096)); {
	case err == nil:
		return "served"
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "waits"
	}
	return "closed"
}

func wantFate(t *testing.T, c *nodetest.Conn, want string) {
	t.Helper()
	if got := fateOf(c); got != want {
		t.Fatalf("the connection's fate is %q, want %q", got, want)
	}
}

// setOnBroker changes a setting of node 1, and waits until the node has acted on it.
func setOnBroker(t *testing.T, c *nodetest.Conn, name, value string) {
	t.Helper()
	resp := nodetest.Ask[*kmsg.IncrementalAlterConfigsResponse](c, &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1",
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
		}},
	})
	if r := resp.Resources[0]; r.ErrorCode != 0 {
		t.Fatalf("set %s: code %d: %s", name, r.ErrorCode, *r.ErrorMessage)
	}
	synctest.Wait()
}

func TestConnectionLimitsChangeWhileRunningAndOutlastARestart(t *testing.T) {
	for _, c := range []struct{ name, value, fate string }{
		{"max.connections", "1", "waits"},
		{"listener.name.plaintext.max.connections", "1", "waits"},
		{"max.connections.per.ip", "1", "closed"},
		{"max.connections.per.ip.overrides", "127.0.0.1:1", "closed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := nodetest.Start(t, map[string]string{"max.connections.per.ip": "10"})
				setOnBroker(t, m.Dial(), c.name, c.value)
				wantFate(t, m.Dial(), c.fate)

				mustStop(t, m)
				m.MustBoot()
				first := m.Dial()
				synctest.Wait()
				wantFate(t, m.Dial(), c.fate)
				setOnBroker(t, first, c.name, strings.TrimSuffix(c.value, "1")+"5")
				wantFate(t, m.Dial(), "served")
			})
		})
	}
}

func TestAListenerIsSparedTheNodesLimitsOnlyIfOtherNodesNeedIt(t *testing.T) {
	for want, settings := range map[string]props{"waits": nil, "served": {"cluster.secret": oldSecret}} {
		synctest.Test(t, func(t *testing.T) {
			const other = "127.0.0.1:9193"
			m := nodetest.Start(t, merged(settings, props{
				"listeners": "PLAINTEXT://" + nodetest.Addr + ",OTHER://" + other, "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,OTHER:PLAINTEXT",
				"max.connections": "1", "max.connections.per.ip": "10",
			}))
			raw, err := m.Net.Dial(t.Context(), "tcp", other)
			if err != nil {
				t.Fatal(err)
			}
			wantFate(t, nodetest.NewConn(t, raw), "served")
			wantFate(t, m.Dial(), want)
		})
	}
}

func TestTheQuotaOfAnAddressLimitsItsNewConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, nil)
		nodetest.Ask[*kmsg.AlterClientQuotasResponse](m.Dial(), &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
			Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "ip", Name: new("127.0.0.1")}},
			Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "connection_creation_rate", Value: 2}},
		}}})
		for _, want := range []string{"served", "served", "closed", "served"} {
			wantFate(t, m.Dial(), want)
		}
	})
}

const withTLS = "127.0.0.1:9193"

func keystoreOf(t *testing.T, ca *testcert.Authority, name string) string {
	return testcert.File(t, name+".pem", ca.Issue(t, pkix.Name{CommonName: name}, "localhost").PEM(t))
}

func wantCertificate(t *testing.T, m *nodetest.Machine, ca *testcert.Authority, want string) {
	t.Helper()
	raw, err := m.Net.Dial(t.Context(), "tcp", withTLS)
	if err != nil {
		t.Error(err)
		return
	}
	defer raw.Close()
	conn := tls.Client(raw, &tls.Config{RootCAs: ca.Pool(), ServerName: "localhost"})
	if err := conn.Handshake(); err != nil {
		t.Error(err)
	} else if got := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; got != want {
		t.Errorf("the certificate is %q, want %q", got, want)
	}
}

func TestAListenerTakesAKeyStoreThatIsSetWhileItRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testcert.NewAuthority(t)
		m := nodetest.Start(t, map[string]string{
			"listeners": "PLAINTEXT://" + nodetest.Addr + ",SSL://" + withTLS, "ssl.keystore.location": keystoreOf(t, ca, "old"),
		})
		wantCertificate(t, m, ca, "old")
		setOnBroker(t, m.Dial(), "listener.name.ssl.ssl.keystore.location", keystoreOf(t, ca, "new"))
		wantCertificate(t, m, ca, "new")
		mustStop(t, m)
		m.MustBoot()
		wantCertificate(t, m, ca, "new")
	})
}

func TestANodeThatWaitsForItsClusterUsesTheStoresThatWereSetAtRunTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, c := testcert.NewAuthority(t), newCluster(t)
		first := c.add(props{
			"listeners": "PLAINTEXT://" + address(0) + ",SSL://" + withTLS, "ssl.keystore.location": keystoreOf(t, ca, "old"), "cluster.secret": oldSecret,
		})
		first.MustBoot()
		for range 2 {
			c.add(props{"cluster.secret": oldSecret, "cluster.join": address(0)}).MustBoot()
		}
		c.await("three voters", func(image *metadata.Image) bool { return voters(image) == 3 })
		setOnBroker(t, first.Dial(), "listener.name.ssl.ssl.keystore.location", keystoreOf(t, ca, "new"))
		time.Sleep(time.Second)
		c.together((*nodetest.Machine).Stop)

		c.together(func(m *nodetest.Machine) error {
			if m != first.Machine {
				time.Sleep(time.Second)
				wantCertificate(t, m, ca, "new")
				time.Sleep(time.Second)
			}
			return m.Boot()
		})
	})
}
