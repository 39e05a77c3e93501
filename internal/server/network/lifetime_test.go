package network

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
)

// waitThenEcho waits as a long fetch does.
func waitThenEcho(r *Request, id int, wait time.Duration) error {
	r.Yield()
	notify.Sleep(r.Context(), wait)
	return echo(r, id)
}

func TestWaitEndsWhenThePeerHasGone(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.handle = func(r *Request, id int) error { return waitThenEcho(r, id, time.Hour) }
		early, late := g.dial(requests(ordered, 0)), g.dial(requests(ordered, 1))
		early.Close()
		time.Sleep(peerWatchDelay)
		synctest.Wait()
		wantEqual(t, "connections", g.load().Connections, 1)
		time.Sleep(time.Minute)
		late.Close()
		wantEqual(t, "the log", g.logs(), "")
		wantEqual(t, "connections", g.load().Connections, 0)
	})
}

func TestWritesThatArrivedBeforeACloseAreHandled(t *testing.T) {
	withRig(t, Options{}, func(_ *testing.T, g *rig) {
		g.handle = func(r *Request, id int) error {
			if id == 0 {
				return waitThenEcho(r, id, time.Hour) // Its reply cannot be sent.
			}
			return nil
		}
		c := g.dial(requests(ordered, 0), requests(pipelined, 1))
		time.Sleep(time.Second)
		c.send(requests(pipelined, 2), request(pipelined, 3, 1000), request(pipelined, 4, 1000)[:500])
		c.Close()
		g.wantHandled(0, 1, 2, 3)
	})
}

func TestRequestsSentDuringAWaitAreKept(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.handle = func(r *Request, id int) error { return waitThenEcho(r, id, time.Minute) }
		c := g.dial(requests(ordered, 0))
		took := timed(func() {
			time.Sleep(time.Second)
			c.send(requests(ordered, 1), request(ordered, 2, 3*ownBufferBytes), requests(ordered, 3))
			c.wantReplies(0, 1, 2, 3)
		})
		wantEqual(t, "four full waits", took, 4*time.Minute)
	})
}

func TestShortWaitsRarelyStartTheWatch(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.handle = func(r *Request, id int) error { return waitThenEcho(r, id, time.Millisecond) }
		c := g.dial()
		for id := range 1000 {
			c.send(requests(ordered, id))
			c.wantReplies(id)
		}
		if n := g.deadlines.Load(); n > 10 {
			t.Errorf("1000 waits changed the deadline %d times", n)
		}
	})
}

func TestIdleConnectionIsClosed(t *testing.T) {
	withRig(t, Options{IdleTimeout: time.Minute}, func(t *testing.T, g *rig) {
		g.handle = func(r *Request, seconds int) error {
			return waitThenEcho(r, seconds, time.Duration(seconds)*time.Second)
		}
		wantEqual(t, "silent", timed(g.dial().wantClosed), time.Minute)
		wantEqual(t, "stalled in a frame", timed(g.dial(request(ordered, 0, 90_000)[:9000]).wantClosed), time.Minute)

		c := g.dial()
		for range 5 {
			time.Sleep(50 * time.Second)
			c.send(requests(ordered, 0))
			c.wantReplies(0)
		}
		c.send(requests(ordered, 200)) // A request that waits is not idle.
		c.wantReplies(200)
		wantEqual(t, "after its last reply", timed(c.wantClosed), time.Minute)
	})
}

func TestConnectionThatNeverReadsIsIdle(t *testing.T) {
	withRig(t, Options{IdleTimeout: time.Minute}, func(t *testing.T, g *rig) {
		g.handle = replyWithIDBytes
		g.dial(requests(ordered, 1<<20))
		time.Sleep(time.Minute)
		synctest.Wait()
		wantEqual(t, "load", g.load(), load{})
	})
}

func TestCloseEndsWaitsAndWritesTheirReplies(t *testing.T) {
	withRig(t, Options{MaxQueuedRequests: 1}, func(t *testing.T, g *rig) {
		g.SetLimits(slots(1))
		g.handle = func(r *Request, id int) error {
			if id == 0 {
				r.Yield()
			}
			<-r.Context().Done()
			time.Sleep(time.Millisecond)
			return echo(r, id)
		}
		var clients []client
		for _, frames := range [][]byte{
			requests(ordered, 0, 9), requests(ordered, 1), // Waiting, and running.
			requests(ordered, 2), requests(ordered, 3), // In the queue, and behind it.
			nil, request(ordered, 4, 90_000)[:9000], // Idle, and inside a frame.
		} {
			clients = append(clients, g.dial(frames))
			time.Sleep(time.Second)
		}
		wantEqual(t, "stopping", timed(g.Close), time.Millisecond)
		clients[0].wantReplies(0)
		clients[1].wantReplies(1)
		for _, c := range clients {
			c.wantClosed()
		}
		wantEqual(t, "the log", g.logs(), "")
		must(g.network.Listen("tcp", "localhost:9092"))
	})
}

func TestCloseWaitsBrieflyForRepliesOwed(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.handle = func(r *Request, id int) error {
			if id > 1 {
				return replyWithIDBytes(r, id)
			}
			return g.deferToDisk(r, id)
		}
		c := g.dial(requests(pipelined, 0, 1))
		g.dial(requests(ordered, 1<<20)) // It never reads.
		synctest.Wait()
		time.AfterFunc(stopGrace/2, func() { g.disk.syncTo(1) })
		wantEqual(t, "stopping", timed(g.Close), stopGrace)
		c.wantReplies(0)
		c.wantClosed()
	})
}

type failingListener struct {
	net.Listener
	failures int
}

func (l *failingListener) Accept() (net.Conn, error) {
	if l.failures > 0 {
		l.failures--
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestAcceptorPausesAndGoesOnAfterAnError(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.Serve(Listener{Name: "second"}, &failingListener{must(g.network.Listen("tcp", "localhost:9093")), 3})
		c := client{must(g.network.Dial(t.Context(), "tcp", "localhost:9093")), t}
		c.send(requests(ordered, 0))
		wantEqual(t, "three pauses", timed(func() { c.wantReplies(0) }), 7*minAcceptPause)
		g.wantLog("cannot accept a connection")

		g.Serve(Listener{Name: "third"}, &failingListener{must(g.network.Listen("tcp", "localhost:9094")), 1000})
		time.Sleep(time.Minute)
		wantEqual(t, "stopping", timed(g.Close), 0)
		if _, err := g.network.Dial(t.Context(), "tcp", "localhost:9094"); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a stopped listener gave %v", err)
		}
	})
}
