// Package clienttest has peers that misbehave on request, for tests of the client: a [Cluster] of
// scripted brokers, and a [Relay] in front of a real one. Both hand each request to a hook as a [Call].
//
// They run on a memnet.Network, inside a testing/synctest bubble, or on loopback if that network is
// nil. Like Kafka they serve each connection's requests one at a time and in order. All that they
// start is stopped when the test ends.
package clienttest

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// readAhead is how many requests of a connection are read while an earlier one is being served.
	readAhead     = 32
	maxFrameBytes = 256 << 20
)

// Traffic counts what clients have done. Bytes are those of whole frames, before any encryption.
type Traffic struct {
	Accepted, Open           int // Connections.
	RequestBytes, ReplyBytes int64
}

// server is what a Cluster and a Relay have in common.
type server struct {
	t       testing.TB
	network *memnet.Network
	arrived func(*Call)               // Sees each request as soon as it has been read.
	serve   func(*Call) kmsg.Response // The usual reply, or nil for none.
	hook    atomic.Pointer[func(*Call)]
	ctx     context.Context // Ends with the test.
	running sync.WaitGroup

	mu      sync.Mutex
	conns   map[*conn]struct{}
	counts  map[kmsg.Key]int
	traffic Traffic
	stalled chan struct{} // Nil unless reading is stalled.
}

// conn is a client's connection.
type conn struct {
	net.Conn
	id       int
	broker   int32
	ctx      context.Context // Ends when this side closes the connection.
	close    context.CancelFunc
	gone     chan struct{} // Closed when either side has.
	upstream net.Conn      // A relay's connection to the real broker.
}

func (s *server) start(t testing.TB, network *memnet.Network) {
	// The test's own context ends before its cleanups, in which clients still say goodbye.
	ctx, stop := context.WithCancel(context.Background())
	s.t, s.network, s.ctx = t, network, ctx
	s.conns, s.counts = map[*conn]struct{}{}, map[kmsg.Key]int{}
	t.Cleanup(func() {
		stop()
		s.running.Wait()
	})
}

// Intercept shows every later request to hook, in place of any earlier hook; nil removes it.
// The hook runs on its connection's goroutine, and may block.
func (s *server) Intercept(hook func(*Call)) { s.hook.Store(&hook) }

// Count returns how many requests of a kind have arrived.
func (s *server) Count(key kmsg.Key) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[key]
}

// Traffic returns the counts so far.
func (s *server) Traffic() Traffic {
	s.mu.Lock()
	defer s.mu.Unlock()
	traffic := s.traffic
	traffic.Open = len(s.conns)
	return traffic
}

// CloseConnections closes every open connection. New ones are still accepted.
func (s *server) CloseConnections() { s.closeIf(func(*conn) bool { return true }) }

func (s *server) closeIf(match func(*conn) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		if match(c) {
			c.close()
			_ = c.Close()
		}
	}
}

// Stall stops reading requests until resume is called. Connections stay open and new ones are
// accepted, so clients hear nothing, and their writes block once the network's buffers are full.
func (s *server) Stall() (resume func()) {
	stalled := make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stalled = stalled
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stalled = nil
		close(stalled)
	})
}

func (s *server) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if s.network == nil {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return s.network.Dial(ctx, network, address)
}

// listen serves an address as one broker.
func (s *server) listen(address string, broker int32, secure *tls.Config) net.Listener {
	s.t.Helper()
	listen := net.Listen
	if s.network != nil {
		listen = s.network.Listen
	}
	l, err := listen("tcp", address)
	if err != nil {
		s.t.Fatal(err)
	}
	s.closeWith(s.ctx, l)
	s.running.Go(func() {
		for {
			socket, err := l.Accept()
			if err != nil {
				return
			}
			c := s.open(socket, broker)
			s.running.Go(func() { s.converse(c, secure) })
		}
	})
	return l
}

func (s *server) closeWith(ctx context.Context, c io.Closer) {
	s.running.Go(func() {
		<-ctx.Done()
		_ = c.Close()
	})
}

func (s *server) open(socket net.Conn, broker int32) *conn {
	c := &conn{Conn: socket, broker: broker, gone: make(chan struct{})}
	c.ctx, c.close = context.WithCancel(s.ctx)
	s.closeWith(c.ctx, socket)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.traffic.Accepted++
	c.id, s.conns[c] = s.traffic.Accepted, struct{}{}
	return c
}

// converse serves a connection. Requests that arrived before the client left are still served.
func (s *server) converse(c *conn, secure *tls.Config) {
	defer c.close()
	stream := c.Conn
	if secure != nil {
		stream = tls.Server(stream, secure)
	}
	calls := make(chan *Call, readAhead)
	s.running.Go(func() {
		s.read(c, stream, calls)
		s.mu.Lock()
		delete(s.conns, c)
		s.mu.Unlock()
		close(c.gone)
		close(calls)
	})
	for call := range calls {
		if hook := s.hook.Load(); hook != nil && *hook != nil && c.ctx.Err() == nil {
			(*hook)(call)
		}
		if !call.settled && c.ctx.Err() == nil {
			call.Reply(call.Serve())
		}
	}
}

func (s *server) read(c *conn, stream net.Conn, calls chan<- *Call) {
	for {
		frame, err := readFrame(stream, func() { s.awaitResume(c) })
		if err != nil {
			return
		}
		header, clientID, body, err := wire.ParseRequest(frame[4:])
		if err != nil {
			return
		}
		req, err := wire.DecodeRequest(header, body)
		if err != nil {
			s.t.Errorf("a client sent a bad request: %v", err)
			return
		}
		call := &Call{
			Request: req, Key: kmsg.Key(header.Key), CorrelationID: header.CorrelationID, ClientID: string(clientID),
			Broker: c.broker, Conn: c.id, At: time.Now(), Bytes: frame,
			server: s, conn: c, stream: stream,
		}
		s.mu.Lock()
		s.counts[call.Key]++
		call.N = s.counts[call.Key]
		s.traffic.RequestBytes += int64(len(frame))
		s.mu.Unlock()
		if s.arrived != nil {
			s.arrived(call)
		}
		calls <- call
	}
}

func (s *server) awaitResume(c *conn) {
	s.mu.Lock()
	stalled := s.stalled
	s.mu.Unlock()
	if stalled != nil {
		select {
		case <-stalled:
		case <-c.ctx.Done():
		}
	}
}

// readFrame returns a frame with its length prefix. It calls begun between the prefix and the rest.
func readFrame(r io.Reader, begun func()) ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size > maxFrameBytes {
		return nil, wire.ErrMalformed
	}
	begun()
	frame := append(make([]byte, 0, 4+size), prefix[:]...)[:4+size]
	_, err := io.ReadFull(r, frame[4:])
	return frame, err
}
