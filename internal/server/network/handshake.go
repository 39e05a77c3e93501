package network

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/tlsio"
)

const (
	// maxHandshakeBytes bounds what a peer may send in a TLS handshake. A long chain of certificates is a quarter of it.
	maxHandshakeBytes = 64 << 10
	// alertLinger is how long a peer has to read why its handshake failed. Closing a socket with bytes unread
	// resets it, and then a client may see only the reset, and try again.
	alertLinger = 100 * time.Millisecond
)

var errBigHandshake = fmt.Errorf("the client sent more than %d bytes", maxHandshakeBytes)

// handshakes holds a token for each TLS handshake that is computing. Anyone can ask for a signature, so together
// they get half of the cores, and those who are connected keep the rest.
type handshakes chan struct{}

func newHandshakes() handshakes { return make(handshakes, max(runtime.GOMAXPROCS(0)/2, 1)) }

// serve runs the server's side of a handshake whose first bytes have been read already.
func (h handshakes) serve(ctx context.Context, socket net.Conn, first []byte, cfg *tls.Config) (*tlsio.Conn, error) {
	raw := &handshakeConn{Conn: socket, ctx: ctx, turns: h, early: slices.Clone(first), left: maxHandshakeBytes}
	defer raw.endTurn() // In case of a panic.
	conn := tlsio.Server(raw, cfg)
	err := conn.Handshake()
	raw.endTurn()
	raw.done = true
	if err != nil && ctx.Err() == nil {
		_ = socket.SetReadDeadline(time.Now().Add(alertLinger))
		_, _ = io.CopyN(io.Discard, socket, maxHandshakeBytes)
	}
	return conn, err
}

// handshakeConn is a socket as TLS sees it. Until the handshake is done, it takes a turn after each read, and ends
// that before it next waits for the peer.
type handshakeConn struct {
	net.Conn
	ctx   context.Context
	turns handshakes

	early   []byte
	left    int
	hasTurn bool
	done    bool
}

func (c *handshakeConn) Read(p []byte) (int, error) {
	if c.done {
		return c.read(p)
	}
	c.endTurn()
	if c.left <= 0 {
		return 0, errBigHandshake
	}
	n, err := c.read(p)
	if c.left -= n; err != nil {
		return n, err
	}
	select {
	case c.turns <- struct{}{}:
		c.hasTurn = true
		return n, nil
	case <-c.ctx.Done():
		return 0, c.ctx.Err()
	}
}

func (c *handshakeConn) read(p []byte) (int, error) {
	if len(c.early) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.early)
	c.early = c.early[n:]
	return n, nil
}

func (c *handshakeConn) Write(p []byte) (int, error) {
	c.endTurn()
	return c.Conn.Write(p)
}

func (c *handshakeConn) endTurn() {
	if c.hasTurn {
		c.hasTurn = false
		<-c.turns
	}
}
