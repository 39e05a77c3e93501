package transport_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/transport"
)

func swallowDial(ctx context.Context, _, _ string) (net.Conn, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestReadyDoesNotWaitForTheDial(t *testing.T) {
	inBubble(t, transport.Config{Dial: swallowDial}, func(w *world) {
		start, wake := time.Now(), make(chan struct{}, 1)
		if ok, err := w.Ready(w.broker(0), wake); ok || err != nil {
			w.Fatalf("Ready = %v, %v", ok, err)
		}
		if err := w.Send(w.broker(0), metadataCall()); !errors.Is(err, transport.ErrNotReady) || !transport.Retriable(err) {
			w.Fatalf("Send = %v", err)
		}
		w.wantElapsed(start, 0)
		synctest.Wait()
		if err := w.LastError(); err == nil || !strings.Contains(err.Error(), w.brokers.Addrs[0]+": connect: no answer yet") {
			w.Fatalf("LastError = %v", err)
		}
		<-wake
		_, err := w.Ready(w.broker(0), nil)
		w.wantError(err, w.broker(0), transport.StepConnect, transport.ErrTimeout, "")
		if events := w.disconnects(); len(events) != 1 {
			w.Fatalf("one attempt was reported as %v", events)
		}
	})
}

func TestSimultaneousDemandMakesOneConnectionForEachPurpose(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		var callers sync.WaitGroup
		for i := range 40 {
			to := w.broker(0)
			to.Purpose = []transport.Purpose{transport.General, transport.Heartbeat}[i%2]
			callers.Go(func() {
				if err := w.ask(to); err != nil {
					w.Error(err)
				}
			})
		}
		callers.Wait()
		if got := w.brokers.Traffic().Accepted; got != 2 {
			w.Fatalf("made %d connections, want 2", got)
		}
	})
}

func TestRefusedAddressIsARetriableFailure(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.brokers.StopBroker(0)
		err := w.ask(w.broker(0))
		w.wantError(err, w.broker(0), transport.StepConnect, syscall.ECONNREFUSED, "broker 0")
		if !transport.Retriable(err) || transport.MaybeSent(err) || !errors.Is(w.LastError(), err) {
			w.Fatalf("Retriable = %v, MaybeSent = %v, LastError = %v", transport.Retriable(err), transport.MaybeSent(err), w.LastError())
		}
		w.brokers.StartBroker(0)
		w.mustAsk(w.broker(0))
		if err := w.LastError(); err != nil {
			w.Fatalf("LastError = %v after the broker was reached", err)
		}
	})
}

func TestBootstrapListIsChecked(t *testing.T) {
	for address, want := range map[string]string{
		"localhost:9092": "", "[::1]:9092": "",
		"localhost": "must be host:port", ":9092": "must be host:port", "a b:1": "must be host:port",
		"a:0": "port from 1", "a:65536": "port from 1", "a:http": "port from 1",
		"PLAINTEXT://a:1": "no scheme", "a:1,b:2": "an entry of its own",
	} {
		err := transport.CheckAddresses([]string{"good:1", address})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", address, err, want)
		}
	}
	lookUp := func(_ context.Context, host string) ([]string, error) {
		if host == "good" {
			return []string{"127.0.0.1"}, nil
		}
		return nil, &net.DNSError{Name: host, IsNotFound: host != "slow"}
	}
	for second, passes := range map[string]bool{"good:1": true, "slow:1": true, "127.0.0.1:1": true, "typo:1": false} {
		if err := transport.CheckResolvable([]string{"gone:1", second}, lookUp); (err == nil) != passes {
			t.Errorf("%q: got %v", second, err)
		}
	}
}

func TestSetupTimeoutDoublesUpToItsCapAndResets(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		timesOut := func(want time.Duration) {
			w.Helper()
			w.wantError(w.ask(w.broker(0)), w.broker(0), transport.StepVersions, transport.ErrTimeout, "")
			dials := w.dialTimes()
			if got := time.Since(dials[len(dials)-1]); !near(got, want, 30*time.Second) {
				w.Fatalf("gave up after %v, want about %v", got, want)
			}
		}
		w.brokers.Intercept((*clienttest.Call).Hang)
		for i := range 4 {
			timesOut(10 * time.Second << i)
		}
		w.brokers.Intercept(nil)
		w.mustAsk(w.broker(0))
		w.Disconnect(w.broker(0))
		w.brokers.Intercept((*clienttest.Call).Hang)
		timesOut(10 * time.Second)
	})
}

func TestPeerThatHangsUpIsRedialledWithBackoff(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.brokers.Intercept((*clienttest.Call).Close)
		for range 9 {
			w.wantError(w.ask(w.broker(0)), w.broker(0), transport.StepVersions, io.EOF, "needs TLS")
		}
		dials := w.dialTimes()
		for i := range 8 {
			if gap, want := dials[i+1].Sub(dials[i]), 50*time.Millisecond<<i; !near(gap, want, time.Second) {
				w.Errorf("gap %d is %v, want about %v", i, gap, min(want, time.Second))
			}
		}
		w.brokers.Intercept(nil)
		w.mustAsk(w.broker(0))
		w.brokers.CloseConnections()
		synctest.Wait()
		start := time.Now()
		w.mustAsk(w.broker(0))
		if got := time.Since(start); !near(got, 50*time.Millisecond, time.Second) {
			w.Errorf("a ready connection left a backoff of %v", got)
		}
	})
}

func TestBackoffWithoutACapIsConstant(t *testing.T) {
	for _, failures := range []int{0, 1, 5, 1 << 30} {
		if got := (transport.Backoff{Base: time.Second}).Delay(failures); got != time.Second {
			t.Errorf("Delay(%d) = %v", failures, got)
		}
	}
	if got := (transport.Backoff{Base: time.Second, Max: time.Hour}).Delay(1 << 30); !near(got, time.Hour, time.Hour) {
		t.Errorf("the delay after very many failures is %v", got)
	}
}

func TestTLS(t *testing.T) {
	type setting func(server, client *tls.Config, stranger *clienttest.Certificate)
	mutual := func(server, client *tls.Config) {
		server.ClientAuth, server.ClientCAs = tls.RequireAndVerifyClientCert, client.RootCAs
	}
	for name, c := range map[string]struct {
		set   setting
		step  transport.Step
		words string
	}{
		"trusted": {set: func(_, _ *tls.Config, _ *clienttest.Certificate) {}},
		"own check of the address": {set: func(_, client *tls.Config, _ *clienttest.Certificate) {
			client.VerifyConnection = func(state tls.ConnectionState) error {
				return state.PeerCertificates[0].VerifyHostname(state.ServerName)
			}
		}},
		"client certificate": {set: func(server, client *tls.Config, _ *clienttest.Certificate) {
			mutual(server, client)
			client.Certificates = server.Certificates
		}},
		"untrusted": {func(_, client *tls.Config, stranger *clienttest.Certificate) {
			client.RootCAs = stranger.Pool
		}, transport.StepTLS, "unknown authority"},
		"wrong name": {func(_, client *tls.Config, _ *clienttest.Certificate) {
			client.ServerName = "other.test"
		}, transport.StepTLS, "other.test"},
		"no client certificate in 1.3": {func(server, client *tls.Config, _ *clienttest.Certificate) {
			mutual(server, client)
		}, transport.StepVersions, "certificate required"},
		"no client certificate in 1.2": {func(server, client *tls.Config, _ *clienttest.Certificate) {
			mutual(server, client)
			server.MaxVersion = tls.VersionTLS12
		}, transport.StepTLS, "remote error"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cert := clienttest.NewCertificate(t)
				server, client := cert.Server(), cert.Client()
				c.set(server, client, clienttest.NewCertificate(t))
				w := newWorld(t, memnet.New(), transport.Config{TLS: client})
				to, start := at(clienttest.NewTLSRelay(t, w.net, w.brokers.Addrs[0], server).Addr), time.Now()
				err := w.ask(to)
				w.wantElapsed(start, 0)
				counts := w.Stats().Connections
				if c.step == "" {
					if err != nil || counts.HandshakesPassed != 1 {
						t.Fatalf("got %v and %+v", err, counts)
					}
					return
				}
				w.wantError(err, to, c.step, transport.ErrAuthentication, c.words)
				if transport.Retriable(err) || counts.HandshakesFailed != 1 {
					t.Fatalf("Retriable = %v, and counts are %+v", transport.Retriable(err), counts)
				}
			})
		})
	}
}

func TestWrongProtocolIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		tls    bool
		answer string
		step   transport.Step
		words  string
	}{
		"plaintext to TLS":       {false, "\x15\x03\x03\x00\x02\x02\x50", transport.StepVersions, "speaks TLS"},
		"plaintext to HTTP":      {false, "HTTP/1.1 400 Bad Request\r\n\r\n", transport.StepVersions, "speaks HTTP"},
		"plaintext to SSH":       {false, "SSH-2.0-x\r\n", transport.StepVersions, `"SSH-"`},
		"TLS to HTTP":            {true, "HTTP/1.1 400 Bad Request\r\n\r\n", transport.StepTLS, "does not speak TLS"},
		"TLS to one that leaves": {true, "", transport.StepTLS, "port without TLS"},
	} {
		t.Run(name, func(t *testing.T) {
			var cfg transport.Config
			if c.tls {
				cfg.TLS = &tls.Config{}
			}
			inBubble(t, cfg, func(w *world) {
				to := w.peer(func(conn net.Conn) {
					_, _ = conn.Read(make([]byte, 1))
					_, _ = io.WriteString(conn, c.answer)
				})
				err := w.ask(to)
				w.wantError(err, to, c.step, nil, c.words)
				if dropped := c.answer == ""; transport.Retriable(err) != dropped || errors.Is(err, transport.ErrProtocol) == dropped {
					w.Fatalf("%v: Retriable = %v", err, transport.Retriable(err))
				}
			})
		})
	}
}

func TestEachAPIUsesTheHighestCommonVersion(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.brokers.SetVersions(kmsg.Metadata, 4, 9)
		w.brokers.SetVersions(kmsg.ListGroups, 0, -1)
		version := func(lowest, highest int16) (int16, error) {
			req := kmsg.NewPtrMetadataRequest()
			_, err := w.Do(w.Context(), w.broker(0), transport.Request{Request: req, Min: lowest, Max: highest})
			return req.Version, err
		}
		for highest, want := range map[int16]int16{0: 9, 12: 9, 7: 7} {
			if got, err := version(0, highest); got != want || err != nil {
				w.Errorf("up to v%d: got v%d, %v; want v%d", highest, got, err, want)
			}
		}
		_, tooOld := version(0, 3)
		_, tooNew := version(10, 0)
		_, absent := w.Do(w.Context(), w.broker(0), kmsg.NewPtrListGroupsRequest())
		for _, err := range []error{tooOld, tooNew, absent, w.Send(w.broker(0), metadataCall())} {
			if !errors.Is(err, kerr.UnsupportedVersion) || transport.Retriable(err) {
				w.Errorf("got %v, want a final UNSUPPORTED_VERSION", err)
			}
		}
		if got := w.brokers.Count(kmsg.Metadata); got != 3 {
			w.Errorf("the broker saw %d requests, want 3", got)
		}

		w.brokers.SetVersions(kmsg.Metadata, 4, 11)
		w.Disconnect(w.broker(0))
		if got, err := version(0, 0); got != 11 || err != nil {
			w.Errorf("after an upgrade: got v%d, %v", got, err)
		}
	})
}

func TestRefusedApiVersionsIsRetriedAtTheVersionNamed(t *testing.T) {
	for want, named := range map[int16][]kmsg.ApiVersionsResponseApiKey{2: {{ApiKey: 18, MaxVersion: 2}}, 0: nil} {
		inBubble(t, transport.Config{}, func(w *world) {
			w.brokers.Intercept(func(c *clienttest.Call) {
				if c.Key == kmsg.ApiVersions && c.N == 1 {
					refusal := kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: named}
					c.Send(replyTo(c.Bytes[4:], refusal.AppendTo(nil)))
				}
			})
			w.mustAsk(w.broker(0))
			if calls := w.brokers.Calls(kmsg.ApiVersions); len(calls) != 2 || calls[1].Request.GetVersion() != want {
				w.Fatalf("got %d requests, want a second at v%d", len(calls), want)
			}
		})
	}
}
