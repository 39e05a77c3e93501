package node_test

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
	"github.com/klamm-io/klamm/internal/testcert"
)

const (
	oldSecret, newSecret = "the secret of last year", "the secret of this year"

	forClients, forBrokers, forControllers = "127.0.0.1:9092", "127.0.0.1:9093", "127.0.0.1:9094"
)

type props = map[string]string

var aclsOn = props{"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}

func merged(all ...props) props {
	sum := props{}
	for _, some := range all {
		maps.Copy(sum, some)
	}
	return sum
}

// keyed gives a node a certificate for User:CN=name.
func keyed(t *testing.T, ca *testcert.Authority, name string) props {
	leaf := ca.Issue(t, pkix.Name{CommonName: name}, "127.0.0.1")
	return props{
		"ssl.keystore.type": "PEM", "ssl.keystore.key": string(leaf.KeyPEM(t)), "ssl.keystore.certificate.chain": string(leaf.ChainPEM()),
		"ssl.truststore.type": "PEM", "ssl.truststore.certificates": string(ca.PEM()),
	}
}

// threeListeners is a node that takes others, with one protocol on all its listeners. It logs in as "node", and each
// user's password is its name.
func threeListeners(protocol string) props {
	const jaas = `org.apache.kafka.common.security.scram.ScramLoginModule required username="node" password="node";`
	return props{
		"listeners":                      "OUTSIDE://" + forClients + ",INSIDE://" + forBrokers + ",CONTROLLER://" + forControllers,
		"listener.security.protocol.map": fmt.Sprintf("OUTSIDE:%s,INSIDE:%[1]s,CONTROLLER:%[1]s", protocol),
		"controller.listener.names":      "CONTROLLER", "inter.broker.listener.name": "INSIDE",
		"sasl.enabled.mechanisms": "SCRAM-SHA-256", "sasl.scram.initial.users": "alice=alice,admin=admin",
		"sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-256", "sasl.mechanism.controller.protocol": "SCRAM-SHA-256",
		"listener.name.inside.scram-sha-256.sasl.jaas.config": jaas, "listener.name.controller.scram-sha-256.sasl.jaas.config": jaas,
	}
}

// pose opens a link to a machine's node, with some credentials and a cluster id.
func pose(t *testing.T, m *nodetest.Machine, as link.Credentials, clusterID, address string, p link.Purpose) (*link.Conn, error) {
	links := link.New(link.Options{
		Dial: m.Net.Dial, Self: func() link.Identity { return link.Identity{ClusterID: clusterID, NodeID: 2} },
		ToBrokers: as, ToControllers: as, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(links.Close)
	return links.Open(t.Context(), address, p)
}

func user(name string) link.Credentials {
	return link.Credentials{SASL: sasl.SCRAM(sasl.NameSCRAM256, name, name)}
}

func TestOnlyANodesPrincipalGetsALinkToASecuredNode(t *testing.T) {
	ca := testcert.NewAuthority(t)
	holding := func(names ...string) link.Credentials {
		var certificates []tls.Certificate
		for _, name := range names {
			certificates = append(certificates, ca.Issue(t, pkix.Name{CommonName: name}).TLS())
		}
		return link.Credentials{TLS: func(host string) *tls.Config {
			return &tls.Config{ServerName: host, RootCAs: ca.Pool(), Certificates: certificates}
		}}
	}
	type attempt struct {
		as               link.Credentials
		address, refusal string
	}
	var nobody link.Credentials
	scram, ssl := threeListeners("SASL_PLAINTEXT"), merged(threeListeners("SSL"), keyed(t, ca, "node"))
	for name, c := range map[string]struct {
		settings props
		attempts []attempt
	}{
		"SASL": {merged(scram, props{"super.users": "User:admin"}), []attempt{
			{nobody, forControllers, "has not passed"},
			{nobody, forBrokers, "has not passed"},
			{user("nobody"), forControllers, "JAAS line"},
			{user("alice"), forControllers, `"User:alice" is neither its own nor a super user`},
			{user("alice"), forBrokers, "super.users"},
			{user("node"), forClients, "only for clients"},
			{user("node"), forBrokers, ""},
			{user("admin"), forControllers, ""},
		}},
		"ACLs that allow everyone": {merged(scram, aclsOn, props{"super.users": "User:admin", "allow.everyone.if.no.acl.found": "true"}), []attempt{
			{user("alice"), forControllers, "lacks ClusterAction"},
			{user("node"), forBrokers, `"User:node" is not a super user`},
			{user("admin"), forBrokers, ""},
		}},
		"ACLs alone": {merged(threeListeners("PLAINTEXT"), aclsOn), []attempt{{nobody, forControllers, "User:ANONYMOUS"}}},
		"certificates": {merged(ssl, props{"ssl.client.auth": "requested"}), []attempt{
			{nobody, forControllers, "has not passed"},
			{holding(), forControllers, "User:ANONYMOUS"},
			{holding("alice"), forBrokers, "User:CN=alice"},
			{holding("node"), forBrokers, ""},
		}},
		"certificates that are required": {merged(ssl, props{"ssl.client.auth": "required"}), []attempt{{holding(), forControllers, "ssl.truststore"}}},
		"TLS that asks for nothing":      {ssl, []attempt{{nobody, forControllers, "has not passed"}, {holding(), forControllers, ""}}},
		"a cluster secret": {merged(scram, props{"cluster.secret": oldSecret, "super.users": "User:admin"}), []attempt{
			{nobody, forControllers, "cluster.secret"},
			{user("admin"), forBrokers, "cluster.secret"},
		}},
		"a cluster secret alone": {props{"cluster.secret": oldSecret}, []attempt{{nobody, forClients, "cluster.secret"}}},
		"no cluster settings":    {merged(aclsOn, props{"super.users": "User:ANONYMOUS"}), []attempt{{nobody, forClients, "cluster.secret"}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := nodetest.Start(t, c.settings)
				for i, a := range c.attempts {
					p := link.Replication
					if a.address == forControllers {
						p = link.Raft
					}
					for _, clusterID := range []string{m.Node.ClusterID(), "a guess"} {
						_, err := pose(t, m, a.as, clusterID, a.address, p)
						if a.refusal == "" {
							if err != nil {
								t.Errorf("attempt %d: %v", i, err)
							}
							break
						}
						if _, ok := errors.AsType[*link.Refusal](err); !ok || !strings.Contains(err.Error(), a.refusal) {
							t.Errorf("attempt %d: got %v, want the refusal %q", i, err, a.refusal)
						}
					}
				}
			})
		})
	}
}

func TestARefusalSaysNothingOfTheNode(t *testing.T) {
	for _, settings := range []props{threeListeners("SASL_PLAINTEXT"), {"cluster.secret": oldSecret}, aclsOn} {
		synctest.Test(t, func(t *testing.T) {
			m := nodetest.Start(t, settings)
			conn, _ := m.Net.Dial(t.Context(), "tcp", forClients)
			defer conn.Close()
			const hello = "\x7d\x00\x00\x00" + `{"Purpose":1,"From":{"ClusterID":"a guess"}}`
			_, _ = conn.Write(append([]byte{0, 0, 0, byte(len(hello))}, hello...))
			answer, _ := io.ReadAll(conn)
			if text := string(answer); !strings.Contains(text, "Refusal") || strings.Contains(text, m.Node.ClusterID()) || strings.Contains(text, "NodeID") {
				t.Errorf("it answered %q", text)
			}
		})
	}
}

func wantOpen(t *testing.T, conns map[string]*link.Conn, want string) {
	t.Helper()
	for name, conn := range conns {
		_ = conn.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
		if _, err := conn.Receive(0); errors.Is(err, io.EOF) == strings.Contains(want, name) {
			t.Errorf("the link of %s: %v; want only those of %s open", name, err, want)
		}
	}
}

func TestALinkEndsWhenItsUserOrItsRightIsWithdrawn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.Start(t, merged(threeListeners("SASL_PLAINTEXT"), aclsOn, props{"super.users": "User:node;User:admin"}))
		admin, err := client.NewAdmin(client.AdminConfig{
			Brokers: []string{forClients}, Connection: client.Connection{Dial: m.Net.Dial, SASL: client.SCRAMSHA256("node", "node")},
		})
		check := func(err error) {
			if t.Helper(); err != nil {
				t.Fatal(err)
			}
		}
		check(err)
		defer admin.Close()
		grant := client.Allow("User:alice", client.ClusterResource(), client.OpClusterAction)
		check(admin.CreateACLs(t.Context(), grant...))
		conns := map[string]*link.Conn{}
		for _, name := range []string{"alice", "admin", "node"} {
			conns[name], err = pose(t, m, user(name), m.Node.ClusterID(), forBrokers, link.Calls)
			check(err)
		}
		wantOpen(t, conns, "alice, admin, node")
		_, err = admin.DeleteACLs(t.Context(), grant[0].Filter())
		check(err)
		wantOpen(t, conns, "admin, node")
		check(admin.DeleteUser(t.Context(), "admin"))
		check(admin.DeleteUser(t.Context(), "node"))
		wantOpen(t, conns, "node")
	})
}

func TestALinkUnderAnOldPasswordEndsOnceItsNodeHasStarted(t *testing.T) {
	for name, wiped := range map[string]bool{"from old metadata": false, "from the first users": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster(t)
				for i := range 3 {
					settings := merged(threeListeners("SASL_PLAINTEXT"), props{
						"listeners":   fmt.Sprintf("OUTSIDE://%s,INSIDE://%s,CONTROLLER://%s", address(i), address(10+i), address(20+i)),
						"super.users": "User:admin;User:alice",
					})
					if i > 0 {
						settings["cluster.join"] = address(20)
					}
					c.add(settings).MustBoot()
				}
				c.await("three voters", func(image *metadata.Image) bool { return voters(image) == 3 })
				first, m := c.machines[0], c.machines[2]
				if m.kill(); wiped {
					m.Disk = memfs.New()
				}
				admin, err := client.NewAdmin(client.AdminConfig{
					Brokers: []string{address(0)}, Connection: client.Connection{Dial: m.Net.Dial, SASL: client.SCRAMSHA256("node", "node")},
				})
				wantError(t, err, "<nil>")
				defer admin.Close()
				wantError(t, admin.SetUser(t.Context(), "admin", "another"), "<nil>")

				for _, other := range c.machines[:2] {
					c.net.Delay(m.name, other.name, 20*time.Millisecond) // So that starting takes time.
				}
				booted := make(chan error, 1)
				go func() { booted <- m.Boot() }()
				synctest.Wait()
				conns := map[string]*link.Conn{}
				for _, name := range []string{"admin", "alice", "node"} {
					if conns[name], err = pose(t, first.Machine, user(name), first.Node.ClusterID(), address(22), link.Join); err != nil {
						t.Fatal(err)
					}
				}
				wantError(t, <-booted, "<nil>")
				wantOpen(t, conns, "alice, node")
			})
		})
	}
}

func TestANodeThatIsNotTrustedIsToldWhatToSet(t *testing.T) {
	ca := testcert.NewAuthority(t)
	mutual := func(port int) props {
		return props{
			"listeners":                      fmt.Sprintf("SSL://127.0.0.1:%d,CONTROLLER://127.0.0.1:%d", port+100, port),
			"listener.security.protocol.map": "SSL:SSL,CONTROLLER:SSL", "ssl.client.auth": "required",
			"controller.listener.names": "CONTROLLER", "inter.broker.listener.name": "SSL",
		}
	}
	first, second := merged(mutual(9092), keyed(t, ca, "first")), merged(mutual(9093), keyed(t, ca, "second"))
	both := props{"super.users": "User:CN=first;User:CN=second"}
	for name, c := range map[string]struct {
		first, second props
		want          string
	}{
		"another secret":       {props{"cluster.secret": oldSecret}, props{"cluster.secret": newSecret}, "differ in cluster.secret"},
		"no secret":            {props{"cluster.secret": oldSecret}, nil, "lacks its cluster.secret"},
		"the only secret":      {nil, props{"cluster.secret": oldSecret}, "only the caller has a cluster.secret"},
		"secured, with no way": {aclsOn, aclsOn, "cluster.secret"},
		"not a super user":     {merged(first, aclsOn), merged(second, aclsOn), `"User:CN=second" is not a super user`},
		"another authority":    {merged(first, both), merged(second, both, keyed(t, testcert.NewAuthority(t), "second")), "ssl.truststore"},
		"both are super users": {merged(first, both), merged(second, both), "<nil>"},
		"a controller that lacks the brokers' protocol": {
			merged(first, both, props{"process.roles": "controller", "listeners": "CONTROLLER://" + address(0)}),
			merged(second, both, props{
				"process.roles": "broker", "listeners": "PLAINTEXT://" + address(1), "inter.broker.listener.name": "PLAINTEXT",
				"initial.broker.registration.timeout.ms": "4900",
			}),
			"settings of the inter-broker listener",
		},
		"listening on localhost": {nil, props{"cluster.secret": oldSecret, "cluster.join": "192.0.2.1:9092"}, "listen on 0.0.0.0"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := newCluster(t)
				cluster.add(c.first).MustBoot()
				began := time.Now()
				wantError(t, cluster.add(merged(props{"cluster.join": address(0)}, c.second)).Boot(), c.want)
				if took := time.Since(began); took > 5*time.Second {
					t.Errorf("it took %v", took)
				}
			})
		})
	}
}

func TestWithASecretHostsJoinThroughAnyListener(t *testing.T) {
	ca := testcert.NewAuthority(t)
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		for i := range 3 {
			settings := merged(keyed(t, ca, "node"), aclsOn, props{
				"listeners": fmt.Sprintf("SASL_SSL://192.0.2.%d:9092", i+1), "sasl.enabled.mechanisms": "SCRAM-SHA-512", "cluster.secret": oldSecret,
			})
			if i > 0 {
				settings["cluster.join"] = fmt.Sprintf("192.0.2.%d:9092", i)
			}
			m := c.add(settings)
			m.Options.Listen = func(network, address string) (net.Listener, error) {
				l, err := m.host.Listen(network, address)
				return remoteListener{l}, err
			}
			m.MustBoot()
		}
		c.await("three voters", func(image *metadata.Image) bool { return voters(image) == 3 })
	})
}

func TestASecretIsRotatedWithNoDowntime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.add(props{"cluster.secret": oldSecret}).MustBoot()
		for range 2 {
			c.add(props{"cluster.secret": oldSecret, "cluster.join": address(0)}).MustBoot()
		}
		c.await("three voters", func(image *metadata.Image) bool { return voters(image) == 3 })
		c.createOrders(1)
		producer := c.client()
		for _, step := range [][2]config.Secret{{oldSecret, newSecret}, {newSecret, oldSecret}, {newSecret, ""}} {
			for _, m := range c.machines {
				if err := m.Stop(); err != nil {
					t.Fatal(err)
				}
				c.writeAll(producer, 1, "while a node is down")
				next := *m.Options.Config
				next.ClusterSecret, next.AlternateSecret, m.Options.Config = step[0], step[1], &next
				m.MustBoot()
				c.awaitThreeCopies()
			}
		}
	})
}

func TestALocalClusterWithASecuredListenerNeedsNoMoreSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.New(t, nil)
		local, err := startLocal(t, m, 3, "", merged(aclsOn, props{"listeners": "SASL_PLAINTEXT://:9092", "sasl.enabled.mechanisms": "SCRAM-SHA-256"}))
		if err != nil {
			t.Fatal(err)
		}
		defer local.Close()
		_, err = pose(t, m, link.Credentials{}, local.Nodes[0].ClusterID(), forClients, link.Raft)
		wantError(t, err, "cluster.secret")
	})
}
