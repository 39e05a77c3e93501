package api_test

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/binary"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/testcert"
	"github.com/klamm-io/klamm/internal/testissuer"
)

// saslSettings give a node a SASL listener and the users admin and bob, of whom only admin may do anything.
func saslSettings(more ...string) map[string]string {
	settings := map[string]string{
		"listeners":                "SASL_PLAINTEXT://" + nodetest.Addr,
		"sasl.enabled.mechanisms":  "SCRAM-SHA-256,PLAIN",
		"sasl.scram.initial.users": "admin=admin-secret,bob=bob-secret",
		"authorizer.class.name":    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":              "User:admin",
	}
	for _, pair := range more {
		key, value, _ := strings.Cut(pair, "=")
		settings[key] = value
	}
	return settings
}

func withSASL(t *testing.T, test func(*testing.T, *nodetest.Machine), more ...string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, nodetest.Start(t, saslSettings(more...))) })
}

var (
	adminByPlain = sasl.Plain("admin", "admin-secret")
	// askAboutUsers needs a right that only admin has.
	askAboutUsers = new(kmsg.DescribeUserSCRAMCredentialsRequest)
)

func handshakeFor(mechanism string) *kmsg.SASLHandshakeRequest {
	return &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}
}

func shakeHands(c *nodetest.Conn, req *kmsg.SASLHandshakeRequest) error {
	return kerr.ErrorForCode(nodetest.Ask[*kmsg.SASLHandshakeResponse](c, req).ErrorCode)
}

// saslLogIn returns the last reply of a login.
func saslLogIn(t *testing.T, c *nodetest.Conn, m sasl.Mechanism) (last *kmsg.SASLAuthenticateResponse, _ error) {
	t.Helper()
	exchange, err := m.Start(t.Context())
	if err := errors.Join(err, shakeHands(c, handshakeFor(m.Name()))); err != nil {
		t.Fatal(err)
	}
	err = sasl.Run(exchange, func(message []byte) ([]byte, error) {
		last = nodetest.Ask[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: message})
		return last.SASLAuthBytes, kerr.ErrorForCode(last.ErrorCode)
	})
	return last, err
}

func loggedInAs(t *testing.T, c *nodetest.Conn, m sasl.Mechanism) *nodetest.Conn {
	t.Helper()
	if _, err := saslLogIn(t, c, m); err != nil {
		t.Fatalf("log in with %s: %v", m.Name(), err)
	}
	return c
}

func wantLoginRefused(t *testing.T, c *nodetest.Conn, m sasl.Mechanism) (message string) {
	t.Helper()
	last, err := saslLogIn(t, c, m)
	if !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Fatalf("a login with %s gave %v, want a refusal", m.Name(), err)
	}
	wantHungUp(t, c)
	return *last.ErrorMessage
}

// wantHungUp requires the node to close a connection with nothing more said, and well before any timeout.
func wantHungUp(t *testing.T, c *nodetest.Conn) {
	t.Helper()
	start := time.Now()
	if rest, _ := io.ReadAll(c); len(rest) > 0 || time.Since(start) > time.Second {
		t.Fatalf("the node sent %q, and closed the connection after %v", rest, time.Since(start))
	}
}

func isAdmin(c *nodetest.Conn) bool {
	return nodetest.Ask[*kmsg.DescribeUserSCRAMCredentialsResponse](c, askAboutUsers).ErrorCode == 0
}

func TestALoginGivesTheConnectionItsPrincipalAndEndsItsDeadline(t *testing.T) {
	withSASL(t, func(t *testing.T, m *nodetest.Machine) {
		admin := loggedInAs(t, m.Dial(), sasl.SCRAM(sasl.NameSCRAM256, "admin", "admin-secret"))
		bob := loggedInAs(t, m.Dial(), sasl.Plain("bob", "bob-secret"))
		time.Sleep(time.Minute)
		if !isAdmin(admin) || isAdmin(bob) {
			t.Error("want only admin to be allowed")
		}
		if err := shakeHands(bob, handshakeFor(sasl.NamePlain)); !errors.Is(err, kerr.IllegalSaslState) || isAdmin(bob) {
			t.Errorf("renewing a session that never ends gave %v", err)
		}
	})
}

func TestAfterTheFirstHandshakeVersionMessagesAreBare(t *testing.T) {
	withSASL(t, func(t *testing.T, m *nodetest.Machine) {
		logIn := func(mechanism sasl.Mechanism) (*nodetest.Conn, error) {
			c := m.Dial()
			exchange, err := mechanism.Start(t.Context())
			if err := errors.Join(err, shakeHands(c, &kmsg.SASLHandshakeRequest{Mechanism: mechanism.Name()})); err != nil {
				t.Fatal(err)
			}
			return c, sasl.Run(exchange, func(message []byte) ([]byte, error) {
				var size uint32
				_, err := c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
				if err := errors.Join(err, binary.Read(c, binary.BigEndian, &size)); err != nil {
					return nil, err
				}
				return io.ReadAll(io.LimitReader(c, int64(size)))
			})
		}
		for _, mechanism := range []sasl.Mechanism{adminByPlain, sasl.SCRAM(sasl.NameSCRAM256, "admin", "admin-secret")} {
			if c, err := logIn(mechanism); err != nil || !isAdmin(c) {
				t.Errorf("%s gave %v", mechanism.Name(), err)
			}
		}
		if _, err := logIn(sasl.Plain("admin", "wrong")); !errors.Is(err, io.EOF) {
			t.Errorf("a wrong password gave %v, want the connection to close", err)
		}
	})
}

func TestAFailedLoginIsDelayedWithoutHoldingASlot(t *testing.T) {
	withSASL(t, func(t *testing.T, m *nodetest.Machine) {
		admin, guesser, start := loggedInAs(t, m.Dial(), adminByPlain), m.Dial(), time.Now()
		guess := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00admin\x00guess")}
		_ = shakeHands(guesser, handshakeFor(sasl.NamePlain))
		guesser.Send(guess)
		guesser.Send(askAboutUsers)
		synctest.Wait()
		isAdmin(admin)
		wantElapsed(t, start, 0)

		told := nodetest.Reply[*kmsg.SASLAuthenticateResponse](guesser, guess).ErrorMessage
		wantElapsed(t, start, 3*time.Second)
		wantHungUp(t, guesser)
		if other := wantLoginRefused(t, m.Dial(), sasl.Plain("nobody", "guess")); other != *told {
			t.Errorf("a wrong password is told %q, and an unknown user %q", *told, other)
		}
	}, "num.io.threads=1", "connection.failed.authentication.delay.ms=3000")
}

func TestBeforeALoginNoOtherRequestIsEvenRead(t *testing.T) {
	withSASL(t, func(t *testing.T, m *nodetest.Machine) {
		begin := func(c *nodetest.Conn, size uint32, key kmsg.Key) {
			_, _ = c.Write(append(binary.BigEndian.AppendUint32(nil, size), 0, byte(key), 0, 1))
			wantHungUp(t, c)
		}
		for key := range kmsg.Key(kmsg.MaxKey + 1) {
			if key != kmsg.ApiVersions && key != kmsg.SASLHandshake {
				begin(m.Dial(), 100, key)
			}
		}
		begin(m.Dial(), 4097, kmsg.ApiVersions)
		for key, size := range map[kmsg.Key]uint32{kmsg.SASLAuthenticate: 4097, kmsg.Metadata: 100} {
			c := m.Dial()
			if resp := nodetest.Ask[*kmsg.ApiVersionsResponse](c, new(kmsg.ApiVersionsRequest)); len(resp.ApiKeys) == 0 {
				t.Fatalf("ApiVersions gave %+v", resp)
			}
			_ = shakeHands(c, handshakeFor(sasl.NamePlain))
			begin(c, size, key)
		}
		c := m.Dial()
		c.Send(&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: strings.Repeat("a", 2000), ClientSoftwareVersion: "1"})
		wantHungUp(t, c)
	}, "sasl.server.max.receive.size=4096")
}

func TestOnlyATokenMayBeLargeAndItsIssuerHoldsNothingUp(t *testing.T) {
	keys := testcert.File(t, "keys.json", []byte("not yet written"))
	withSASL(t, func(t *testing.T, m *nodetest.Machine) {
		admin, start := loggedInAs(t, m.Dial(), adminByPlain), time.Now()
		token := testissuer.InMemory(t).Token("admin", map[string]any{"groups": strings.Repeat("g", 100<<10)})
		large := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,\x01auth=Bearer " + token + "\x01\x01")}

		c := m.Dial()
		_ = shakeHands(c, handshakeFor(sasl.NamePlain))
		_, _ = c.Write(new(kmsg.RequestFormatter).AppendRequest(nil, large, 1))
		wantHungUp(t, c)

		c = m.Dial()
		_ = shakeHands(c, handshakeFor(sasl.NameOAuthBearer))
		synctest.Wait()
		c.Send(large)
		synctest.Wait()
		isAdmin(admin)
		wantElapsed(t, start, 0)
		if resp, err := c.Receive(large); err == nil {
			t.Errorf("with no keys to be had, the client was told %+v, and would not try again", resp)
		}
		wantElapsed(t, start, 3*time.Second)
	}, "num.io.threads=1", "sasl.enabled.mechanisms=PLAIN,OAUTHBEARER", "sasl.oauthbearer.expected.issuer=https://issuer.invalid",
		"sasl.oauthbearer.expected.audience=kafka", "sasl.oauthbearer.jwks.endpoint.url=file:"+filepath.ToSlash(keys))
}

func TestAHandshakeThatCannotBeServed(t *testing.T) {
	withSASL(t, func(t *testing.T, m *nodetest.Machine) {
		c := m.Dial()
		resp := nodetest.Ask[*kmsg.SASLHandshakeResponse](c, handshakeFor(sasl.NameSCRAM512))
		if resp.ErrorCode != kerr.UnsupportedSaslMechanism.Code || strings.Join(resp.SupportedMechanisms, " ") != "SCRAM-SHA-256 PLAIN" {
			t.Errorf("a mechanism that is not enabled gave %+v", resp)
		}
		wantHungUp(t, c)

		c = m.Dial()
		_ = shakeHands(c, handshakeFor(sasl.NamePlain))
		if err := shakeHands(c, handshakeFor(sasl.NamePlain)); !errors.Is(err, kerr.IllegalSaslState) {
			t.Errorf("a second handshake gave %v", err)
		}
		wantHungUp(t, c)

		c = nodetest.Start(t, nil).Dial()
		code := nodetest.Ask[*kmsg.SASLAuthenticateResponse](c, new(kmsg.SASLAuthenticateRequest)).ErrorCode
		if err := shakeHands(c, handshakeFor(sasl.NamePlain)); !errors.Is(err, kerr.IllegalSaslState) || code != kerr.IllegalSaslState.Code {
			t.Errorf("a listener without SASL gave %v and the code %d", err, code)
		}
	})
}

func TestASessionIsClosedOnceItHasEndedUnlessItIsRenewed(t *testing.T) {
	withSASL(t, func(t *testing.T, m *nodetest.Machine) {
		lapsed, late := loggedInAs(t, m.Dial(), adminByPlain), loggedInAs(t, m.Dial(), adminByPlain)
		time.Sleep(time.Minute - time.Millisecond)
		isAdmin(lapsed)
		time.Sleep(time.Millisecond)
		lapsed.Send(askAboutUsers)
		wantHungUp(t, lapsed)

		if last, err := saslLogIn(t, late, adminByPlain); err != nil || last.SessionLifetimeMillis != 60_000 || !isAdmin(late) {
			t.Errorf("a late renewal gave %+v and %v", last, err)
		}
		turncoat := loggedInAs(t, m.Dial(), sasl.Plain("bob", "bob-secret"))
		wantLoginRefused(t, turncoat, adminByPlain)
	}, "connections.max.reauth.ms=60000")
}

func TestRequestsMayBePipelinedAroundARenewal(t *testing.T) {
	withSASL(t, func(t *testing.T, m *nodetest.Machine) {
		c := loggedInAs(t, m.Dial(), adminByPlain)
		nodetest.Ask[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{
			Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "orders", NumPartitions: 1, ReplicationFactor: 1}},
		})
		slowRecordSyncs(m, 2*time.Second)
		produce, handshake := produceTo("orders", batchOf("x"), 0), handshakeFor(sasl.NamePlain)
		authenticate := &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00admin\x00admin-secret")}
		for _, req := range []kmsg.Request{produce, produce, handshake, authenticate, produce} {
			c.Send(req)
		}
		produced(t, c, produce, nil, 0)
		produced(t, c, produce, nil, 1)
		nodetest.Reply[*kmsg.SASLHandshakeResponse](c, handshake)
		nodetest.Reply[*kmsg.SASLAuthenticateResponse](c, authenticate)
		produced(t, c, produce, nil, 2)
	}, "connections.max.reauth.ms=1000")
}

func TestAStockClientWorksThroughRenewals(t *testing.T) {
	withSASL(t, func(t *testing.T, m *nodetest.Machine) {
		client := m.Client(kgo.SASL(scram.Auth{User: "admin", Pass: "admin-secret"}.AsSha256Mechanism()), kgo.RequestRetries(0))
		for range 4 {
			if resp, err := askAboutUsers.RequestWith(t.Context(), client); err != nil || len(resp.Results) != 2 {
				t.Fatalf("got %+v and %v", resp, err)
			}
			time.Sleep(6 * time.Second)
		}
	}, "connections.max.reauth.ms=10000")
}

func TestACertificateNamesTheClientOnlyWhereSASLDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testcert.NewAuthority(t)
		const certificatesOnly = "127.0.0.1:9093"
		m := nodetest.Start(t, saslSettings(
			"listeners=SASL_SSL://"+nodetest.Addr+",SSL://"+certificatesOnly, "ssl.client.auth=required",
			"listener.name.sasl_ssl.ssl.client.auth=required", "ssl.principal.mapping.rules=RULE:^CN=([a-z]+)$/$1/",
			"ssl.keystore.location="+testcert.File(t, "key.pem", ca.Issue(t, pkix.Name{CommonName: "node"}, "127.0.0.1").PEM(t)),
			"ssl.truststore.location="+testcert.File(t, "ca.pem", ca.PEM()),
		))
		dial := func(addr, name string) *nodetest.Conn {
			raw, err := m.Net.Dial(t.Context(), "tcp", addr)
			if err != nil {
				t.Fatal(err)
			}
			own := ca.Issue(t, pkix.Name{CommonName: name}).TLS()
			return nodetest.NewConn(t, tls.Client(raw, &tls.Config{RootCAs: ca.Pool(), ServerName: "127.0.0.1", Certificates: []tls.Certificate{own}}))
		}
		if !isAdmin(dial(certificatesOnly, "admin")) || isAdmin(dial(certificatesOnly, "bob")) {
			t.Error("want only admin's certificate to be allowed")
		}
		if isAdmin(loggedInAs(t, dial(nodetest.Addr, "admin"), sasl.Plain("bob", "bob-secret"))) {
			t.Error("the certificate won over the login")
		}
		for _, c := range []*nodetest.Conn{dial(certificatesOnly, "no rule fits"), dial(nodetest.Addr, "admin")} {
			c.Send(askAboutUsers)
			wantHungUp(t, c)
		}
	})
}
