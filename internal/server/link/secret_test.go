package link_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/link/linktest"
	"github.com/klamm-io/klamm/internal/testcert"
)

const (
	old, fresh config.Secret = "the secret of last year", "the secret of this year"

	knock = "\x7d\x00\x00\x01"
)

var member = link.Identity{ClusterID: "our-own-cluster", NodeID: 7654321}

// record keeps what is written to it, from any goroutine.
type record struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (r *record) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(p)
}

func (r *record) has(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Contains(r.text.String(), text)
}

// tapped copies both directions to a record.
type tapped struct {
	net.Conn
	wire *record
}

func (c tapped) Read(p []byte) (int, error)  { return io.TeeReader(c.Conn, c.wire).Read(p) }
func (c tapped) Write(p []byte) (int, error) { return io.MultiWriter(c.wire, c.Conn).Write(p) }

// holder is a node with secrets, which echoes the frames of Raft links.
type holder struct {
	*link.Links
	log, wire record
}

func newHolder(t *testing.T, host *memnet.Host, secrets ...config.Secret) *holder {
	h := new(holder)
	h.Links = link.New(link.Options{
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := host.Dial(ctx, network, address)
			return tapped{conn, &h.wire}, err
		},
		Self: func() link.Identity { return member }, Secrets: secrets, Logger: slog.New(slog.NewTextHandler(&h.log, nil)),
	})
	h.Handle(link.Raft, echo)
	t.Cleanup(h.Close)
	return h
}

func TestOnlyNodesThatShareASecretAreLinked(t *testing.T) {
	type secrets = []config.Secret
	for name, c := range map[string]struct {
		dialer, acceptor secrets
		linked           bool
	}{
		"the same":                     {secrets{old}, secrets{old}, true},
		"a rotation begins":            {secrets{old, fresh}, secrets{old}, true},
		"it is half done":              {secrets{fresh, old}, secrets{old, fresh}, true},
		"it ends":                      {secrets{fresh, old}, secrets{fresh}, true},
		"another":                      {secrets{old}, secrets{fresh}, false},
		"the dialer skipped a step":    {secrets{fresh, old}, secrets{old}, false},
		"the acceptor skipped a step":  {secrets{old}, secrets{fresh, old}, false},
		"the dialer has none":          {nil, secrets{old}, false},
		"the node that it calls lacks": {secrets{old}, nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := memnet.New()
				dialer, acceptor := newHolder(t, network.Boot("a"), c.dialer...), newHolder(t, network.Boot("b"), c.acceptor...)
				t.Cleanup(linktest.Serve(acceptor.Links, listen(t, network)))
				conn, err := dialer.Open(t.Context(), address, link.Raft)
				synctest.Wait()
				if c.linked {
					wantEcho(t, conn, err)
				} else if refusal, ok := errors.AsType[*link.Refusal](err); !ok || refusal.Cause != link.Unproven ||
					!strings.Contains(err.Error(), "cluster.secret") || !acceptor.log.has("cluster.secret") {
					t.Errorf("got %v and the log %q; want both to name the setting", err, &acceptor.log.text)
				}
				if len(c.dialer) > 0 && dialer.wire.has(member.ClusterID) || dialer.wire.has("records") {
					t.Error("the wire shows what the nodes said")
				}
				for _, r := range []*record{&dialer.wire, &dialer.log, &acceptor.log} {
					if r.has("the secret of") {
						t.Error("a secret is on the wire or in a log")
					}
				}
			})
		})
	}
}

func wantEcho(t *testing.T, conn *link.Conn, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	time.Sleep(time.Hour) // No deadline of the handshake is left.
	sent := bytes.Repeat([]byte("records"), 10_000)
	if err := conn.Send(sent); err != nil {
		t.Fatal(err)
	}
	if got, err := conn.Receive(len(sent)); err != nil || !bytes.Equal(got, sent) || conn.Peer != member {
		t.Errorf("got %d bytes back from %+v, %v", len(got), conn.Peer, err)
	}
}

// knockAt returns a connection on which the node has begun TLS.
func knockAt(t *testing.T, network *memnet.Network) net.Conn {
	t.Helper()
	conn, err := network.Dial(t.Context(), "tcp", address)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close() })
		_, err = conn.Write([]byte("\x00\x00\x00\x04" + knock))
	}
	if err == nil {
		_, err = link.ReadFrame(conn, link.MaxHelloBytes)
	}
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestAStrangerIsShownNoKeyToTryGuessesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		t.Cleanup(linktest.Serve(newHolder(t, network.Boot("b"), old).Links, listen(t, network)))
		own := testcert.NewAuthority(t).Issue(t, pkix.Name{CommonName: "stranger"}).TLS()
		conn := tls.Server(knockAt(t, network), &tls.Config{Certificates: []tls.Certificate{own}, ClientAuth: tls.RequestClientCert})
		if err := conn.Handshake(); err == nil || len(conn.ConnectionState().PeerCertificates) > 0 {
			t.Errorf("it was shown %d certificates, %v", len(conn.ConnectionState().PeerCertificates), err)
		}
	})
}

func TestAProofIsBoundedInSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		t.Cleanup(linktest.Serve(newHolder(t, network.Boot("b"), old).Links, listen(t, network)))
		conn, start := knockAt(t, network), time.Now()
		// Each is a TLS record of 8 KiB, and the first begins a ServerHello of 60 KiB.
		record := append([]byte{22, 3, 3, 0x20, 0, 2, 0, 0xf0, 0}, make([]byte, 8<<10-4)...)
		_, _ = conn.Write(bytes.Repeat(record, 3))
		if _, _ = io.Copy(io.Discard, conn); time.Since(start) > 0 {
			t.Errorf("the node waited %v for more", time.Since(start))
		}
	})
}

func TestCallersThatProveNothingAreBoundedAndKeepNoNodeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		t.Cleanup(linktest.Serve(newHolder(t, network.Boot("b"), old).Links, listen(t, network)))
		const limit, extra = 512, 20
		var open atomic.Int32
		for range limit + extra {
			conn := knockAt(t, network)
			open.Add(1)
			go func() {
				_, _ = io.Copy(io.Discard, conn)
				open.Add(-1)
			}()
		}
		if synctest.Wait(); open.Load() != limit {
			t.Errorf("%d are waiting, want %d", open.Load(), limit)
		}
		conn, err := newHolder(t, network.Boot("a"), old).Open(t.Context(), address, link.Raft)
		if wantEcho(t, conn, err); open.Load() != 0 {
			t.Errorf("%d are still waiting after an hour", open.Load())
		}
	})
}

func TestPatienceIsForEachStepOfASecuredHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		far := network.Boot("b")
		listener, _ := far.Listen("tcp", address)
		t.Cleanup(linktest.Serve(newHolder(t, far, old).Links, listener))
		dialer, target := newHolder(t, network.Boot("a"), old), link.Target{Address: address, Patience: time.Second}
		network.Delay("a", "b", 200*time.Millisecond)
		network.Delay("b", "a", 200*time.Millisecond)
		conn, err := dialer.OpenTo(t.Context(), target, link.Raft)
		wantEcho(t, conn, err)

		network.Cut("b", "a")
		began := time.Now()
		if _, err := dialer.OpenTo(t.Context(), target, link.Raft); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != time.Second {
			t.Errorf("got %v after %v, want a timeout after a second", err, time.Since(began))
		}
	})
}

func TestAnUnprovenNodeCannotSayThatTheClusterWasRebuilt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		listener := listen(t, network)
		go func() {
			const claim = `{"Refusal":{"Cause":3,"Reason":"go away"}}`
			conn, _ := listener.Accept()
			_, _ = conn.Write(append([]byte{0, 0, 0, byte(len(claim))}, claim...))
		}()
		_, err := newHolder(t, network.Boot("a"), old).Open(t.Context(), address, link.Raft)
		if refusal, ok := errors.AsType[*link.Refusal](err); !ok || refusal.Cause != link.Unproven {
			t.Errorf("got %#v", err)
		}
	})
}

func TestALinkEndsWithItsLoginOrItsRight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var withdrawn atomic.Bool
		acceptor := link.New(link.Options{
			Self: func() link.Identity { return member }, Logger: slog.New(slog.DiscardHandler),
			Gate: func(link.Caller, link.Purpose, bool) error {
				if withdrawn.Load() {
					return errors.New("no longer")
				}
				return nil
			},
		})
		defer acceptor.Close()
		acceptor.Handle(link.Raft, echo)
		open := func(until time.Time) net.Conn {
			near, far := net.Pipe()
			acceptor.Accept(far, []byte("\x7d\x00\x00\x00"+`{"Purpose":2,"From":{"ClusterID":"our-own-cluster"}}`), link.Caller{Until: until})
			if answer, err := link.ReadFrame(near, link.MaxHelloBytes); err != nil || bytes.Contains(answer, []byte("Refusal")) {
				t.Fatalf("got %s, %v", answer, err)
			}
			return near
		}
		began := time.Now()
		timed, lasting := open(began.Add(time.Hour)), open(time.Time{})
		acceptor.Review()
		time.AfterFunc(2*time.Hour, func() {
			withdrawn.Store(true)
			acceptor.Review()
		})
		for i, conn := range []net.Conn{timed, lasting} {
			if _, _ = io.Copy(io.Discard, conn); time.Since(began) != time.Duration(i+1)*time.Hour {
				t.Errorf("link %d ended after %v", i, time.Since(began))
			}
		}
	})
}
