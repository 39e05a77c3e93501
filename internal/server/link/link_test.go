package link_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/link/linktest"
)

const address = "127.0.0.1:9092"

func newLinks(t *testing.T, network *memnet.Network, self link.Identity) *link.Links {
	links := link.New(link.Options{
		Dial: network.Dial, Self: func() link.Identity { return self }, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(links.Close)
	return links
}

func listen(t *testing.T, network *memnet.Network) net.Listener {
	listener, err := network.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// pair returns a dialer, and a node that echoes the frames of Join and Raft links.
func pair(t *testing.T, from, to link.Identity) (dialer, acceptor *link.Links) {
	network := memnet.New()
	acceptor = newLinks(t, network, to)
	acceptor.Handle(link.Join, echo)
	acceptor.Handle(link.Raft, echo)
	t.Cleanup(linktest.Serve(acceptor, listen(t, network)))
	return newLinks(t, network, from), acceptor
}

func echo(c *link.Conn) {
	for {
		frame, err := c.Receive(1 << 20)
		if err != nil || c.Send(frame) != nil {
			return
		}
	}
}

func TestOnlyNodesThatBelongTogetherAreLinked(t *testing.T) {
	of := func(cluster string, lineage uint64) link.Identity {
		return link.Identity{ClusterID: cluster, Lineage: lineage, NodeID: 7, Directory: [16]byte{255}}
	}
	for name, c := range map[string]struct {
		from, to link.Identity
		purpose  link.Purpose
		cause    link.Cause
		text     string
	}{
		"members":                 {of("a", 1), of("a", 1), link.Raft, 0, ""},
		"a newcomer joins":        {of("", 0), of("a", 1), link.Join, 0, ""},
		"newcomers form":          {of("", 0), of("", 0), link.Join, 0, ""},
		"a newcomer speaks Raft":  {of("", 0), of("a", 0), link.Raft, link.NotAllowed, "must join one first"},
		"a member finds it wiped": {of("a", 0), of("", 0), link.Raft, 0, "no cluster yet"},
		"another cluster":         {of("b", 0), of("a", 0), link.Join, link.OtherCluster, `belongs to cluster "a"`},
		"a long cluster id":       {of(strings.Repeat("b", 1500), 0), of("a", 0), link.Join, link.OtherCluster, "bbb"},
		"left out of a recovery":  {of("a", 0), of("a", 1), link.Raft, link.OlderLineage, "cluster recover"},
		"calling one left out":    {of("a", 1), of("a", 0), link.Raft, link.NewerLineage, "cluster recover"},
		"no handler":              {of("a", 0), of("a", 0), link.Control, 0, "takes no control link now"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dialer, _ := pair(t, c.from, c.to)
				conn, err := dialer.Open(t.Context(), address, c.purpose)
				var cause link.Cause
				if refusal, ok := errors.AsType[*link.Refusal](err); ok {
					cause = refusal.Cause
				}
				switch {
				case cause != c.cause, (err == nil) != (c.text == ""), err != nil && !strings.Contains(err.Error(), c.text):
					t.Errorf("got cause %d, %v; want cause %d, %q", cause, err, c.cause, c.text)
				case err == nil && conn.Peer != c.to:
					t.Errorf("the peer is %+v, want %+v", conn.Peer, c.to)
				}
			})
		})
	}
}

func TestFramesOfManySendersStayWholeUntilTheLinkCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dialer, acceptor := pair(t, link.Identity{}, link.Identity{})
		ctx, cancel := context.WithCancel(t.Context())
		conn, err := dialer.Open(ctx, address, link.Join)
		cancel()
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		const senders, size = 8, 300_000
		var sends sync.WaitGroup
		for i := range senders {
			sends.Go(func() { _ = conn.Send([]byte(strings.Repeat(string(rune('a'+i)), size))) })
		}
		for range senders {
			if frame, err := conn.Receive(size); err != nil || bytes.Count(frame, frame[:1]) != size {
				t.Fatalf("got a mixed frame of %d bytes, %v", len(frame), err)
			}
		}
		sends.Wait()
		acceptor.Close()
		if _, err := conn.Receive(size); !errors.Is(err, io.EOF) {
			t.Errorf("after the peer closed: %v, want EOF", err)
		}
	})
}

func TestOpenTellsADeadAddressFromASilentOrForeignOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		dialer := newLinks(t, network, link.Identity{})
		want := func(refused bool, text string) {
			t.Helper()
			_, err := dialer.Open(t.Context(), address, link.Join)
			if err == nil || link.IsRefusedDial(err) != refused || !strings.Contains(err.Error(), text) {
				t.Errorf("got %v, want %q", err, text)
			}
		}
		want(true, "refused")
		listener := listen(t, network)
		go func() {
			conn, _ := listener.Accept()
			_, _ = conn.Write([]byte("HTTP/1.1 400 Bad Request\r\n"))
		}()
		want(false, "did not answer as a klamm node does")
		want(false, "accepted the connection, but did not answer")
	})
}

func FuzzAccept(f *testing.F) {
	f.Add([]byte("\x7d\x00\x00\x00" + `{"Purpose":2,"From":{"ClusterID":"a"}}`))
	f.Add([]byte("\x7d\x00\x00\x00" + `{"Purpose":200,"From":{"ClusterID":"\u0000"}}`))
	f.Add([]byte(knock))
	f.Add([]byte("\x7d\x00\x00\x02{"))
	f.Fuzz(func(t *testing.T, request []byte) {
		links := newLinks(t, memnet.New(), link.Identity{ClusterID: "a"})
		near, far := net.Pipe()
		links.Accept(far, request, link.Caller{})
		if _, err := (&link.Conn{Conn: near}).Receive(link.MaxHelloBytes); err != nil {
			t.Errorf("no answer that a dialer could read: %v", err)
		}
	})
}
