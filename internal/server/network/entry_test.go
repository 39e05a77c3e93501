package network

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/server/hosts"
	"github.com/klamm-io/klamm/internal/testcert"
	"github.com/klamm-io/klamm/internal/turns"
)

// tlsPair returns the settings of a server, and of a client that trusts it.
func tlsPair(t *testing.T) (server, client *tls.Config) {
	ca := testcert.NewAuthority(t)
	leaf := ca.Issue(t, pkix.Name{CommonName: "broker"}, "broker")
	return &tls.Config{Certificates: []tls.Certificate{leaf.TLS()}, ClientCAs: ca.Pool()},
		&tls.Config{RootCAs: ca.Pool(), ServerName: "broker"}
}

func (c client) over(cfg *tls.Config) client { return client{tls.Client(c.Conn, cfg), c.t} }

func TestTLSCarriesLargeRequestsAndRepliesThatWait(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		server, trusting := tlsPair(t)
		g.handle = func(r *Request, id int) error {
			size := len(r.Frame)
			r.Yield()
			time.Sleep(time.Minute) // Long enough for a read ahead to be started, and interrupted.
			appendReply(r.Reply(), id, size)
			return nil
		}
		c := g.listen(Listener{Name: "tls", TLS: server}).dial(1).over(trusting)
		for _, size := range []int{minRequestBytes, 1 << 20, 20_000} {
			c.send(request(ordered, 1, size))
			_, body, err := c.receive()
			wantEqual(t, "error", err, nil)
			wantEqual(t, "reply's size", len(body), size)
		}
	})
}

func TestAFailedOrStalledHandshakeCostsOnlyItsConnection(t *testing.T) {
	withRig(t, Options{LoginTimeout: 3 * time.Second}, func(t *testing.T, g *rig) {
		server, trusting := tlsPair(t)
		d := g.listen(Listener{Name: "tls", TLS: server})
		var stalled []client
		for range handshakeCores() + 1 {
			stalled = append(stalled, d.dial(1, []byte{0x16, 3, 1, 1, 0, 1}))
		}
		d.dial(1, ping).wantClosed()
		g.wantLog("did not begin a TLS handshake")

		good := d.dial(1).over(trusting)
		good.send(ping)
		wantEqual(t, "wait of a good client", timed(func() { good.served() }), 0)
		wantEqual(t, "life of a stalled one", timed(stalled[0].wantClosed), 3*time.Second)
		g.wantLog("connections.max.login.ms")

		time.Sleep(time.Hour)
		good.send(ping)
		good.served()
		g.wantHandled(1, 1)
	})
}

func TestAClientWithoutTheRequiredCertificateIsToldSo(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		server, trusting := tlsPair(t)
		server.ClientAuth = tls.RequireAndVerifyClientCert
		c := g.listen(Listener{Name: "tls", TLS: server}).dial(1).over(trusting)
		c.send(ping)
		if _, _, err := c.receive(); err == nil || err.Error() != "remote error: tls: certificate required" {
			t.Errorf("got %v, want the alert", err)
		}
		time.Sleep(alertLinger)
		g.wantLog("TLS handshake failed")
		g.wantHandled()
	})
}

func TestAClientThatLeavesInItsHandshakeIsNotLogged(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		server, trusting := tlsPair(t)
		d, hello := g.listen(Listener{Name: "tls", TLS: server}), firstFlight(trusting)
		d.dial(1, hello[:100]).leave()
		d.dial(1, hello).leave()
		time.Sleep(alertLinger)
		wantEqual(t, "log", g.logs(), "")
	})
}

func TestAHandshakeIsBoundedInSize(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		server, trusting := tlsPair(t)
		server.ClientAuth = tls.RequestClientCert
		huge := server.Certificates[0]
		huge.Certificate = append(huge.Certificate, make([]byte, 2*maxHandshakeBytes))
		trusting.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &huge, nil }
		g.listen(Listener{Name: "tls", TLS: server}).dial(1).over(trusting).offer(ping)
		time.Sleep(alertLinger)
		g.wantLog(errBigHandshake.Error())
	})
}

func TestHandshakesTakeTurnsToCompute(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		server, trusting := tlsPair(t)
		var computing atomic.Int64
		finish := make(chan struct{})
		server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
			computing.Add(1)
			<-finish
			return nil, nil
		}
		d := g.listen(Listener{Name: "tls", TLS: server})
		var clients []client
		for range handshakeCores() + 3 {
			c := d.dial(1).over(trusting)
			clients = append(clients, c)
			go c.offer(ping)
		}
		synctest.Wait()
		wantEqual(t, "handshakes that compute", int(computing.Load()), handshakeCores())
		close(finish)
		synctest.Wait()
		for _, c := range clients {
			c.served()
		}
	})
}

func TestAFloodOfHandshakesDoesNotKeepAnotherAddressWaiting(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		const work, turnsOfFlood = time.Millisecond, 200
		server, trusting := tlsPair(t)
		trusting.CurvePreferences = []tls.CurveID{tls.X25519}
		server.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if time.Sleep(work); hosts.Of(hello.Conn.RemoteAddr()).As4()[3] == 1 {
				return nil, errors.New("it is of the flood")
			}
			return nil, nil
		}
		g.handshakes = turns.New(1)
		d, hello := g.listen(Listener{Name: "tls", TLS: server}), firstFlight(trusting)
		for range turnsOfFlood {
			d.dial(1, hello)
		}
		good := d.dial(2).over(trusting)
		if took := timed(func() { good.send(ping); good.served() }); took > turnsOfFlood/2*work {
			t.Errorf("another address waited for %d turns", took/work)
		}
	})
}

// firstFlight returns what a TLS client sends before it reads.
func firstFlight(cfg *tls.Config) []byte {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, cfg).Handshake() }()
	flight := make([]byte, ownBufferBytes)
	return flight[:must(far.Read(flight))]
}

// logInOnTwo is a handle function that takes the request with id 2 for a login.
func logInOnTwo(r *Request, id int) error {
	if id == 2 {
		r.LoggedIn()
	}
	return echo(r, id)
}

func TestAConnectionMustLogInInTime(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.handle = logInOnTwo
		d := g.listen(Listener{Name: "sasl", Login: true})
		member, talker := d.dial(1, requests(ordered, 2)), d.dial(1)
		member.wantReplies(2)
		time.Sleep(9 * time.Second)
		talker.send(ping)
		talker.served()
		wantEqual(t, "time left", timed(talker.wantClosed), time.Second)
		time.Sleep(time.Hour)
		member.send(ping)
		member.served()
	})
}

func TestAFloodThatDoesNotLogInCrowdsOutOnlyItself(t *testing.T) {
	withRig(t, Options{}, func(_ *testing.T, g *rig) {
		g.handle = logInOnTwo
		g.limit(func(l *Limits) { l.Server.Open = 1000 })
		d := g.listen(Listener{Name: "sasl", Login: true})
		member, slow := d.dial(1, requests(ordered, 2)), d.dial(2)
		member.wantReplies(2)
		var flood []client
		for range lobbyLimit(1000) - 1 {
			flood = append(flood, d.dial(1))
		}
		d.dial(1).wantClosed()
		g.wantLog("its address has the most")

		d.dial(3, ping).served()
		flood[0].wantClosed()
		time.Sleep(lobbyGrace)
		d.dial(1, ping).served()
		flood[1].wantClosed()
		flood[2].wantSilence()
		for _, c := range []client{member, slow} {
			c.send(ping)
			c.served()
		}
	})
}

func TestAFloodThatDoesNotLogInCannotKeepTheLastPlaces(t *testing.T) {
	for name, limit := range map[string]func(*Limits){
		"of the server": func(l *Limits) { l.Server.Open = 3 },
		"of a listener": func(l *Limits) { l.Listeners = map[string]ConnectionLimits{"sasl": {3, Unlimited}} },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Options{}, func(t *testing.T, g *rig) {
				g.handle = logInOnTwo
				g.limit(limit)
				d := g.listen(Listener{Name: "sasl", Login: true})
				member := d.dial(1, requests(ordered, 2))
				member.wantReplies(2)
				oldest := d.dial(1)
				for range 10 {
					d.dial(1)
				}
				wantEqual(t, "another address's wait", timed(func() { d.dial(2, ping).served() }), 0)
				oldest.wantClosed()
				member.send(ping)
				member.served()
			})
		})
	}
}

func TestStrangersOnTheListenerOfNodesPutOutAsFewClientsAsTheyCan(t *testing.T) {
	withRig(t, Options{}, func(_ *testing.T, g *rig) {
		g.handle = logInOnTwo
		clients := g.listen(Listener{Name: "clients", Login: true})
		nodes := g.listen(Listener{Name: "nodes", Login: true, ForNodes: true})
		member := clients.dial(1, requests(ordered, 2))
		member.wantReplies(2)
		time.Sleep(time.Second)
		guest := clients.dial(1)
		g.limit(func(l *Limits) { l.Server.Open = 2 })
		nodes.dial(2, ping).served()
		guest.wantClosed()

		for range lobbyLimit(2) - 1 {
			clients.dial(2)
		}
		nodes.dial(2).wantClosed() // The lobby is full, so it needs no place.
		member.send(ping)
		member.served()
	})
}

func TestThoseWhoHaveNotLoggedInTakeNoMemoryFromThoseWhoHave(t *testing.T) {
	const budget = 1 << 20
	withRig(t, Options{RequestBudgetBytes: budget, ReplyBudgetBytes: budget}, func(t *testing.T, g *rig) {
		held, release := context.WithCancel(t.Context())
		defer release()
		g.handle = func(r *Request, id int) error {
			if id == 3 {
				r.KeptBytes = budget / 4
				r.Yield()
				<-held.Done()
			}
			return logInOnTwo(r, id)
		}
		d := g.listen(Listener{Name: "sasl", Login: true})
		sender, waiter := d.dial(1, requests(ordered, 2)), d.dial(1, requests(ordered, 2, 3))
		sender.wantReplies(2)
		waiter.wantReplies(2)
		for range 8 {
			d.dial(2, requests(ordered, 3))
			go d.dial(2).offer(request(ordered, 1, budget/4)[:budget/4])
		}
		waiter.wantSilence()
		release()
		synctest.Wait()
		wantEqual(t, "wait of a large request", timed(func() { sender.send(request(ordered, 1, budget/2)); sender.served() }), 0)
	})
}

// bareSession takes each classified request for a handshake, after which it expects a bare frame.
type bareSession struct {
	handleFunc
	bare   bool
	frames chan []byte
}

func (s *bareSession) Open(ConnInfo) Session { return s }

func (s *bareSession) Handle(r *Request) error {
	if s.bare = !s.bare; s.bare {
		r.ExpectBare(10)
	} else {
		s.frames <- bytes.Clone(r.Frame)
	}
	return nil
}

func TestABareFrameMayBeShortButNotLong(t *testing.T) {
	session := new(bareSession)
	withRig(t, Options{Handler: session}, func(t *testing.T, g *rig) {
		session.frames = make(chan []byte)
		bare := func(text string) []byte {
			return append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...)
		}
		c := g.dial()
		for _, text := range []string{"", "\x01", "0123456789"} {
			c.send(ping, bare(text))
			wantEqual(t, "frame", string(<-session.frames), text)
		}
		c.send(ping, bare("0123456789a"))
		c.wantClosed()
		g.wantLog("the limit is 10")
	})
}

func TestATLSConnectionIsHandedOverWithItsTLS(t *testing.T) {
	handler := new(handingOver)
	withRig(t, Options{Handler: handler, NodeKey: capped}, func(t *testing.T, g *rig) {
		handler.conns = make(chan net.Conn, 1)
		server, trusting := tlsPair(t)
		peer := g.listen(Listener{Name: "tls", TLS: server, Login: true}).dial(1).over(trusting)
		peer.send(requests(capped, 1))
		conn := <-handler.conns
		time.Sleep(time.Hour)
		peer.send([]byte("still here"))
		_ = peer.Close()
		wantEqual(t, "bytes", string(must(io.ReadAll(conn))), "still here")
	})
}
