package brokertest_test

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/testcert"
	"github.com/klamm-io/klamm/internal/testissuer"
)

const (
	protocols  = "listener.security.protocol.map"
	authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
)

type settings = map[string]string

func options(all ...settings) (options []brokertest.Option) {
	merged := settings{}
	for _, some := range all {
		maps.Copy(merged, some)
	}
	for key, value := range merged {
		options = append(options, brokertest.Setting(key, value))
	}
	return options
}

// certified returns the settings and the client's side of TLS, all with the one certificate of User:CN=node.
func certified(t *testing.T) (settings, *tls.Config) {
	ca := testcert.NewAuthority(t)
	leaf := ca.Issue(t, pkix.Name{CommonName: "node"}, "127.0.0.1")
	return settings{
		"ssl.keystore.type": "PEM", "ssl.keystore.key": string(leaf.KeyPEM(t)), "ssl.keystore.certificate.chain": string(leaf.ChainPEM()),
		"ssl.truststore.type": "PEM", "ssl.truststore.certificates": string(ca.PEM()),
	}, &tls.Config{RootCAs: ca.Pool(), Certificates: []tls.Certificate{leaf.TLS()}}
}

// loggingIn has the nodes use a mechanism on both their listeners.
func loggingIn(protocol, mechanism, module, credentials string) settings {
	s := settings{
		protocols: fmt.Sprintf("INSIDE:%s,CONTROLLER:%[1]s", protocol), "sasl.enabled.mechanisms": mechanism,
		"sasl.mechanism.inter.broker.protocol": mechanism, "sasl.mechanism.controller.protocol": mechanism,
		"inter.broker.listener.name": "INSIDE",
	}
	for _, listener := range []string{"inside", "controller"} {
		key := fmt.Sprintf("listener.name.%s.%s.sasl.jaas.config", listener, strings.ToLower(mechanism))
		s[key] = fmt.Sprintf("org.apache.kafka.common.security.%s required %s;", module, credentials)
	}
	return s
}

func TestASecuredClusterFormsGrowsAndOutlivesCrashes(t *testing.T) {
	certificate, trust := certified(t)
	const node = `username="node" password="for nodes"`
	acls := settings{"authorizer.class.name": authorizer, "super.users": "User:node;User:CN=node"}
	for name, c := range map[string]struct {
		options []brokertest.Option
		client  client.Connection
	}{
		"a cluster secret": {
			options(certificate, acls, settings{
				protocols: "OUTSIDE:SASL_SSL", "sasl.enabled.mechanisms": "SCRAM-SHA-512", "sasl.scram.initial.users": "node=for nodes",
			}),
			client.Connection{TLS: trust, SASL: client.SCRAMSHA512("node", "for nodes")},
		},
		"certificates": {
			options(certificate, settings{protocols: "INSIDE:SSL,CONTROLLER:SSL", "ssl.client.auth": "required"}),
			client.Connection{TLS: trust},
		},
		"PLAIN": {
			options(loggingIn("SASL_PLAINTEXT", "PLAIN", "plain.PlainLoginModule", node+` user_node="for nodes"`)),
			client.Connection{SASL: client.Plain("node", "for nodes")},
		},
		"SCRAM over TLS": {
			options(certificate, acls, loggingIn("SASL_SSL", "SCRAM-SHA-256", "scram.ScramLoginModule", node)),
			client.Connection{TLS: trust, SASL: client.SCRAMSHA256("node", "for nodes")},
		},
		"a controller apart, with a protocol of its own": {
			append(options(certificate, acls, loggingIn("SASL_PLAINTEXT", "SCRAM-SHA-512", "scram.ScramLoginModule", node), settings{
				protocols: "INSIDE:SASL_PLAINTEXT,CONTROLLER:SSL", "ssl.client.auth": "required",
			}), brokertest.Controllers(1)),
			client.Connection{SASL: client.SCRAMSHA512("node", "for nodes")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := connect(t, brokertest.Start(t, append(c.options, brokertest.Nodes(3), brokertest.Topic(topic, 1))...), c.client)
				f.produce(1)
				old, began := f.Leader(topic, 0), time.Now()
				f.Kill(old)
				if f.Leader(topic, 0); time.Since(began) > time.Second {
					t.Errorf("a dead leader was replaced only after %v", time.Since(began))
				}
				f.produce(1)
				f.CutPower(f.Nodes()...)
				f.Restart(f.Nodes()...)
				f.AddNode()
				f.WaitHealthy()
				f.produce(1)
				f.wantEnd(3)
			})
		})
	}
}

func TestNodesLogInToEachOtherWithTokens(t *testing.T) {
	issuer := testissuer.Start(t)
	issuer.AddClient("node", "for nodes")
	cluster := brokertest.Start(t, append(options(
		loggingIn("SASL_PLAINTEXT", "OAUTHBEARER", "oauthbearer.OAuthBearerLoginModule", `clientId="node" clientSecret="for nodes"`),
		settings{
			"sasl.oauthbearer.token.endpoint.url": issuer.TokenURL, "sasl.oauthbearer.jwks.endpoint.url": issuer.JWKSURL,
			"sasl.oauthbearer.expected.audience": testissuer.Audience, "sasl.oauthbearer.expected.issuer": issuer.URL,
		},
	), brokertest.Nodes(3), brokertest.Topic(topic, 1))...)
	f := connect(t, cluster, client.Connection{SASL: client.OAuthClientCredentials(issuer.TokenURL, "node", "for nodes")})
	f.produce(1)
	f.wantEnd(1)
}

func TestTheClustersOwnAccessGivesClientsNone(t *testing.T) {
	inBubble(t, func(f fixture) {
		if err := f.send(time.Minute); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			f.t.Errorf("got %v", err)
		}
		f.Coordinator("billing")
	}, brokertest.Setting("authorizer.class.name", authorizer))
}
