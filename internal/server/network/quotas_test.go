package network

import (
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

var ping = requests(ordered, 1)

// limit changes some limits of a rig that has none.
func (g *rig) limit(change func(*Limits)) {
	limits := slots(8)
	change(&limits)
	g.SetLimits(limits)
}

// served checks that the ping that a client has sent is answered.
func (c client) served() client {
	c.t.Helper()
	c.wantReplies(1)
	return c
}

func (c client) leave() {
	_ = c.Close()
	synctest.Wait()
}

func TestAnAddressAtItsLimitIsClosedAtOnceAndOthersGoOn(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.limit(func(l *Limits) {
			l.PerAddress = 2
			l.Overrides = map[netip.Addr]int{netip.MustParseAddr("192.0.2.3"): 3, netip.MustParseAddr("192.0.2.4"): 0}
		})
		d := g.listen(Listener{Name: "clients"})
		for host, allowed := range map[byte]int{1: 2, 2: 2, 3: 3, 4: 0} {
			for range allowed {
				d.dial(host, ping).served()
			}
			wantEqual(t, "wait for the refusal", timed(d.dial(host).wantClosed), 0)
		}
		g.wantLog("max.connections.per.ip")
	})
}

func TestEveryKindOfCloseFreesOnePlace(t *testing.T) {
	for name, end := range map[string]func(client){
		"the client leaves": client.leave,
		"a bad request":     func(c client) { c.send(requests(unknown, 2)) },
		"silence":           func(client) { time.Sleep(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Options{IdleTimeout: time.Minute}, func(_ *testing.T, g *rig) {
				g.limit(func(l *Limits) { l.PerAddress, l.Server.Open = 1, 1 })
				d := g.listen(Listener{Name: "clients"})
				end(d.dial(1, ping).served())
				synctest.Wait()
				d.dial(1, ping).served()
				d.dial(1).wantClosed()
				d.dial(2, ping).wantSilence()
			})
		})
	}
}

func TestAtTheLimitConnectionsWaitTheirTurn(t *testing.T) {
	for name, limit := range map[string]func(*Limits){
		"of the server": func(l *Limits) { l.Server.Open = 1 },
		"of a listener": func(l *Limits) { l.Listeners = map[string]ConnectionLimits{"clients": {1, Unlimited}} },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Options{}, func(_ *testing.T, g *rig) {
				g.limit(limit)
				d := g.listen(Listener{Name: "clients"})
				first, quitter, second, third := d.dial(1, ping).served(), d.dial(1), d.dial(1, ping), d.dial(1, ping)
				time.Sleep(time.Hour)
				second.wantSilence()
				quitter.leave()
				first.leave()
				second.served()
				third.wantSilence()
				g.SetLimits(slots(8))
				third.served()
			})
		})
	}
}

func TestAFullListenerDoesNotHoldUpAnother(t *testing.T) {
	withRig(t, Options{}, func(_ *testing.T, g *rig) {
		g.limit(func(l *Limits) { l.Listeners = map[string]ConnectionLimits{"full": {0, Unlimited}} })
		g.listen(Listener{Name: "full"}).dial(1, ping).wantSilence()
		g.listen(Listener{Name: "free"}).dial(1, ping).served()
	})
}

func TestTheListenerOfNodesTakesThePlaceOfTheQuietestClient(t *testing.T) {
	withRig(t, Options{}, func(_ *testing.T, g *rig) {
		g.limit(func(l *Limits) { l.Server.Open = 2 })
		clients, nodes := g.listen(Listener{Name: "clients"}), g.listen(Listener{Name: "nodes", ForNodes: true})
		busy, quiet := clients.dial(1, ping).served(), clients.dial(1, ping).served()
		time.Sleep(time.Second)
		busy.send(ping)
		busy.served()

		nodes.dial(2, ping).served()
		quiet.wantClosed()
		busy.wantSilence()
		nodes.dial(2, ping).served()
		busy.wantClosed()
		nodes.dial(2, ping).wantSilence()
		g.wantLog("its place went to a newcomer")
	})
}

func TestANodeNeedsNoPlaceButCannotBeServedAsAClient(t *testing.T) {
	handler := new(handingOver)
	withRig(t, Options{Handler: handler, NodeKey: capped}, func(_ *testing.T, g *rig) {
		handler.conns = make(chan net.Conn, 1)
		g.limit(func(l *Limits) { l.Server.Open = 0 })
		g.listen(Listener{Name: "clients"}).dial(1, requests(capped, 1))
		<-handler.conns
	})
	withRig(t, Options{NodeKey: capped}, func(_ *testing.T, g *rig) {
		g.limit(func(l *Limits) { l.Server.Open = 0 })
		g.listen(Listener{Name: "clients"}).dial(1, requests(capped, 1)).wantClosed()
		g.wantHandled()
	})
}

func TestAcceptingIsPacedToTheRate(t *testing.T) {
	for name, c := range map[string]struct {
		listener Listener
		limit    func(*Limits)
		want     time.Duration
	}{
		"of the server":            {Listener{}, func(l *Limits) { l.Server.Rate = 10 }, 2 * time.Second},
		"of a listener":            {Listener{}, func(l *Limits) { l.Listeners = map[string]ConnectionLimits{"": {Unlimited, 5}} }, 5 * time.Second},
		"of none, by a window":     {Listener{}, func(l *Limits) { l.Server.Rate = 0 }, 30 * time.Second},
		"but not that of the rest": {Listener{ForNodes: true}, func(l *Limits) { l.Server.Rate = 10 }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Options{}, func(t *testing.T, g *rig) {
				g.limit(c.limit)
				d := g.listen(c.listener)
				took := timed(func() {
					for range 30 {
						d.dial(1, ping).served()
					}
				})
				wantEqual(t, "time for 30 connections", took.Round(time.Millisecond), c.want)
			})
		})
	}
}

func TestAnAddressOverItsRateIsHeldAndThenClosed(t *testing.T) {
	rateOf := func(address netip.Addr) float64 {
		return map[byte]float64{1: 2, 2: Unlimited}[address.As4()[3]]
	}
	withRig(t, Options{RateOf: rateOf}, func(t *testing.T, g *rig) {
		d := g.listen(Listener{Name: "clients"})
		d.dial(1, ping).served()
		d.dial(1, ping).served()
		over := d.dial(1, ping)
		wantEqual(t, "another address's wait", timed(func() { d.dial(2, ping).served() }), 0)
		wantEqual(t, "hold", timed(over.wantClosed), 500*time.Millisecond)
		d.dial(1, ping).served() // The one that was closed used up nothing.
		wantEqual(t, "hold at a rate of zero", timed(d.dial(3, ping).wantClosed), time.Second)
		g.wantHandled(1, 1, 1, 1)
		g.wantLog("connection_creation_rate")
	})
}

func TestResizingTheHandlerPoolLosesNoRequest(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		finish := make(chan struct{})
		g.handle = func(r *Request, id int) error {
			<-finish
			return echo(r, id)
		}
		wantRunning := func(want int) {
			t.Helper()
			synctest.Wait()
			wantEqual(t, "running requests", g.load().BusyHandlers, want)
		}
		g.SetLimits(slots(2))
		var clients []client
		for range 8 {
			clients = append(clients, g.dial(ping))
		}
		wantRunning(2)
		g.SetLimits(slots(4))
		wantRunning(4)
		g.SetLimits(slots(2))
		for _, want := range []int{3, 2, 2, 2} {
			finish <- struct{}{}
			wantRunning(want)
		}
		close(finish)
		for _, c := range clients {
			c.served()
		}
	})
}
