package network

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// handingOver is a Handler that gives away the connections on which a capped request comes.
type handingOver struct {
	handleFunc
	conns chan net.Conn
}

func (h *handingOver) Open(ConnInfo) Session { return h }

func (h *handingOver) Classify(key, _ int16) (Class, error) {
	if key != capped {
		return Class{}, nil
	}
	return Class{HandOver: func(conn net.Conn, _ []byte) { h.conns <- conn }}, nil
}

func TestHandedOverConnectionNeedsNoSlotAndOutlivesTheServer(t *testing.T) {
	handler := &handingOver{handleFunc: func(r *Request) error {
		<-r.Context().Done()
		return nil
	}}
	withRig(t, Options{Handler: handler, IdleTimeout: time.Minute}, func(t *testing.T, g *rig) {
		g.SetLimits(slots(1))
		handler.conns = make(chan net.Conn, 1)
		g.dial(requests(ordered, 0))
		synctest.Wait()
		peer := g.dial(requests(capped, 1))
		conn := <-handler.conns
		if _, ok := conn.(countingConn); !ok {
			t.Errorf("got a %T, want what the listener accepted", conn)
		}
		synctest.Wait()
		wantEqual(t, "load", g.load(), load{Connections: 1, BusyHandlers: 1})

		time.Sleep(time.Hour)
		g.Close()
		peer.send([]byte("still here"))
		_ = peer.Close()
		wantEqual(t, "bytes", string(must(io.ReadAll(conn))), "still here")
	})
}

func TestHandOverIsRefusedIfItWouldLoseBytes(t *testing.T) {
	withRig(t, Options{Handler: new(handingOver)}, func(_ *testing.T, g *rig) {
		g.dial(requests(capped, 1), []byte("early")).wantClosed()
		g.wantLog("did not wait for the answer")
	})
}

func TestAwaitQuietWaitsForTheLastByte(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		await := func() { g.AwaitQuiet(t.Context(), time.Second) }
		wantEqual(t, "wait with no connection", timed(await), 0)
		c := g.dial()
		time.Sleep(time.Minute)
		time.AfterFunc(700*time.Millisecond, func() { c.send(requests(ordered, 1)) })
		wantEqual(t, "wait", timed(await), 1700*time.Millisecond)
	})
}
