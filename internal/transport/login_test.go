package transport_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/sasl"
	"github.com/klamm-io/klamm/internal/transport"
)

const plainLogin = "\x00alice\x00right"

func password(text string) transport.Credentials {
	return func(context.Context) (sasl.Mechanism, error) { return sasl.Plain("alice", text), nil }
}

// door makes the scripted brokers treat logins and sessions as Kafka does.
type door struct {
	lifetime time.Duration
	inside   func(*clienttest.Call) // Sees the requests that are let in.

	mu      sync.Mutex
	expires map[int]time.Time // By connection.
	logins  []time.Time
}

func (w *world) requireLogin(lifetime time.Duration, inside func(*clienttest.Call)) *door {
	d := &door{lifetime: lifetime, inside: inside, expires: map[int]time.Time{}}
	w.brokers.Intercept(func(c *clienttest.Call) {
		if d.admits(c) && d.inside != nil {
			d.inside(c)
		}
	})
	return d
}

func (d *door) admits(c *clienttest.Call) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	expires, loggedIn := d.expires[c.Conn]
	switch req := c.Request.(type) {
	case *kmsg.ApiVersionsRequest:
	case *kmsg.SASLHandshakeRequest:
		resp := &kmsg.SASLHandshakeResponse{SupportedMechanisms: []string{sasl.NamePlain}}
		if req.Mechanism != sasl.NamePlain {
			resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		c.Reply(resp)
	case *kmsg.SASLAuthenticateRequest:
		if string(req.SASLAuthBytes) != plainLogin {
			c.Reply(&kmsg.SASLAuthenticateResponse{ErrorCode: kerr.SaslAuthenticationFailed.Code, ErrorMessage: new("wrong password")})
			c.Close()
			break
		}
		d.expires[c.Conn], d.logins = time.Now().Add(d.lifetime), append(d.logins, time.Now())
		c.Reply(&kmsg.SASLAuthenticateResponse{SessionLifetimeMillis: d.lifetime.Milliseconds()})
	default:
		if loggedIn && (d.lifetime == 0 || time.Now().Before(expires)) {
			return true
		}
		c.Close()
	}
	return false
}

func (d *door) loginTimes() []time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.logins)
}

func (w *world) wantRefusal(err error, words string) {
	w.Helper()
	if w.wantError(err, w.broker(0), transport.StepLogin, transport.ErrAuthentication, words); transport.Retriable(err) {
		w.Fatalf("%q would be retried", err)
	}
}

func (w *world) wantOneConnection() {
	w.Helper()
	if ended := w.disconnects(); len(ended) > 0 || len(w.dialTimes()) != 1 {
		w.Fatalf("dialled %d times, and connections ended with %v; want one that lasts", len(w.dialTimes()), ended)
	}
}

func TestARefusedLoginIsFinalAndBacksOff(t *testing.T) {
	inBubble(t, transport.Config{SASL: password("wrong")}, func(w *world) {
		w.requireLogin(0, nil)
		for start := time.Now(); time.Since(start) < 10*time.Second; {
			w.wantRefusal(w.ask(w.broker(0)), `refused the PLAIN login: "wrong password"`)
		}
		if dials := len(w.dialTimes()); dials > 20 {
			t.Fatalf("dialled %d times in 10s", dials)
		}
	})
}

func TestLoginMixUpsSayWhatToSet(t *testing.T) {
	inBubble(t, transport.Config{SASL: password("right")}, func(w *world) {
		w.wantRefusal(w.ask(w.broker(0)), "connect without SASL")
	})
	scram := func(context.Context) (sasl.Mechanism, error) {
		return sasl.SCRAM(sasl.NameSCRAM512, "alice", "right"), nil
	}
	inBubble(t, transport.Config{SASL: scram}, func(w *world) {
		w.requireLogin(0, nil)
		w.wantRefusal(w.ask(w.broker(0)), `not enabled the SASL mechanism SCRAM-SHA-512; use one of ["PLAIN"]`)
	})
	inBubble(t, transport.Config{}, func(w *world) {
		w.requireLogin(0, nil)
		w.wantError(w.ask(w.broker(0)), w.broker(0), transport.StepReceive, nil, "closed")
		for range 2 {
			w.wantRefusal(w.ask(w.broker(0)), `connect with SASL, using one of ["PLAIN"]`)
		}
	})
}

func TestABrokerThatHangsUpOnAHandshakeIsStillReached(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.brokers.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.SASLHandshake || c.Key == kmsg.Metadata && c.N == 1 {
				c.Close()
			}
		})
		for range 2 {
			if err := w.ask(w.broker(0)); !transport.Retriable(err) {
				t.Fatalf("got %v, want an error that may pass", err)
			}
		}
		w.mustAsk(w.broker(0))
	})
}

func TestADropOrALackOfCredentialsDuringALoginIsRetried(t *testing.T) {
	var calls atomic.Int32
	errDown := errors.New("the vault is down")
	flaky := func(ctx context.Context) (sasl.Mechanism, error) {
		if calls.Add(1) == 1 {
			return nil, errDown
		}
		return password("right")(ctx)
	}
	inBubble(t, transport.Config{SASL: flaky}, func(w *world) {
		w.brokers.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.SASLHandshake {
				c.Close()
			}
		})
		for _, cause := range []error{errDown, nil} {
			err := w.ask(w.broker(0))
			if w.wantError(err, w.broker(0), transport.StepLogin, cause, ""); !transport.Retriable(err) || errors.Is(err, transport.ErrAuthentication) {
				t.Fatalf("%q is taken for a refusal", err)
			}
		}
		w.requireLogin(0, nil)
		w.mustAsk(w.broker(0))
	})
}

func TestHandshakeV0CarriesBareFrames(t *testing.T) {
	inBubble(t, transport.Config{SASL: password("right")}, func(w *world) {
		versions := kmsg.ApiVersionsResponse{Version: 4, ApiKeys: []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.SASLHandshake.Int16()}}}
		got := make(chan string, 1)
		to := w.peer(func(conn net.Conn) {
			_, _ = conn.Write(replyTo(readRequest(conn), versions.AppendTo(nil)))
			_, _ = conn.Write(replyTo(readRequest(conn), new(kmsg.SASLHandshakeResponse).AppendTo(nil)))
			got <- string(readRequest(conn))
			_, _ = conn.Write(binary.BigEndian.AppendUint32(nil, 0))
			drain(conn)
		})
		w.must(w.Connect(w.Context(), to))
		if message := <-got; message != plainLogin {
			t.Fatalf("the broker got %q", message)
		}
	})
}

func TestRenewalsLoseAndReorderNoCall(t *testing.T) {
	for _, lifetime := range []time.Duration{600 * time.Millisecond, 5 * time.Second} {
		inBubble(t, transport.Config{SASL: password("right")}, func(w *world) {
			d := w.requireLogin(lifetime, func(c *clienttest.Call) { c.Sleep(10 * time.Millisecond) })
			const calls = 1200
			outcomes := make(chan error, calls)
			answered := 0
			for i := range calls {
				call := metadataCall()
				call.Done = func(err error) {
					if answered++; err == nil && answered != i+1 {
						err = fmt.Errorf("call %d came in place %d", i+1, answered)
					}
					outcomes <- err
				}
				w.send(w.broker(0), call)
			}
			for range calls {
				w.must(<-outcomes)
			}
			w.wantOneConnection()
			logins := d.loginTimes()
			if len(logins) < 3 {
				t.Fatalf("logged in %d times", len(logins))
			}
			for i := 2; i < len(logins); i++ {
				if gap := logins[i].Sub(logins[i-1]); gap < time.Second {
					t.Fatalf("renewed twice within %v, which Kafka refuses", gap)
				}
			}
		})
	}
}

func TestAnIdleConnectionIsRenewedUntilItsIdleLimit(t *testing.T) {
	inBubble(t, transport.Config{SASL: password("right"), MaxIdle: 5 * time.Minute}, func(w *world) {
		d := w.requireLogin(time.Minute, nil)
		w.mustAsk(w.broker(0))
		time.Sleep(5*time.Minute - time.Millisecond)
		w.wantOneConnection()
		for logins := append(d.loginTimes(), time.Now()); len(logins) > 1; logins = logins[1:] {
			if gap := logins[1].Sub(logins[0]); gap >= time.Minute {
				t.Fatalf("went %v without a login", gap)
			}
		}
		time.Sleep(time.Millisecond)
		if ended := w.disconnects(); len(ended) != 1 || !ended[0].Local() {
			t.Fatalf("connections ended with %v, want one that was idle", ended)
		}
	})
}

func TestALongPollMayOutlastItsSession(t *testing.T) {
	inBubble(t, transport.Config{SASL: password("right")}, func(w *world) {
		w.requireLogin(10*time.Second, func(c *clienttest.Call) {
			if c.N == 1 {
				c.Sleep(time.Minute)
			}
		})
		poll := metadataCall()
		poll.Wait = time.Minute
		first := w.send(w.broker(0), poll)
		w.mustAsk(w.broker(0)) // Sent behind the poll, it would be read after the session's end.
		w.must(<-first)
		w.wantOneConnection()
	})
}

func TestRequestsGoOnWhileCredentialsAreSlowOrFailing(t *testing.T) {
	var backAt atomic.Pointer[time.Time]
	slow := func(ctx context.Context) (sasl.Mechanism, error) {
		if at := backAt.Load(); at != nil && time.Now().Before(*at) {
			return nil, errors.Join(errors.New("the issuer is down"), transport.Sleep(ctx, 5*time.Second))
		}
		return password("right")(ctx)
	}
	inBubble(t, transport.Config{SASL: slow}, func(w *world) {
		d, start := w.requireLogin(time.Hour, nil), time.Now()
		w.mustAsk(w.broker(0))
		backAt.Store(new(start.Add(54 * time.Minute)))
		for time.Since(start) < 70*time.Minute {
			time.Sleep(17 * time.Second)
			asked := time.Now()
			w.mustAsk(w.broker(0))
			w.wantElapsed(asked, 0)
		}
		if w.wantOneConnection(); len(d.loginTimes()) != 2 {
			t.Fatalf("logged in at %v, want twice", d.loginTimes())
		}
	})
}

func TestARefusedRenewalFailsNoCallInFlight(t *testing.T) {
	var current atomic.Pointer[string]
	current.Store(new("right"))
	rotating := func(ctx context.Context) (sasl.Mechanism, error) { return password(*current.Load())(ctx) }
	inBubble(t, transport.Config{SASL: rotating}, func(w *world) {
		w.requireLogin(10*time.Second, func(c *clienttest.Call) { c.Sleep(9 * time.Second) })
		outcome := w.send(w.broker(0), metadataCall())
		current.Store(new("wrong"))
		w.must(<-outcome)
		w.wantRefusal(w.ask(w.broker(0)), "wrong password")
		current.Store(new("right"))
		w.mustAsk(w.broker(0))
	})
}

func TestCloseEndsARenewalThatWaitsForCredentials(t *testing.T) {
	var calls atomic.Int32
	hanging := func(ctx context.Context) (sasl.Mechanism, error) {
		if calls.Add(1) > 1 {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return password("right")(ctx)
	}
	inBubble(t, transport.Config{SASL: hanging}, func(w *world) {
		w.requireLogin(10*time.Second, nil)
		w.mustAsk(w.broker(0))
		time.Sleep(11 * time.Second)
		start := time.Now()
		w.Close()
		w.wantElapsed(start, 0)
	})
}
