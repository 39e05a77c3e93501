package network

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/tlsio"
	"github.com/klamm-io/klamm/internal/turns"
)

const (
	// maxHandshakeBytes bounds what a peer may send in a TLS handshake. A long chain of certificates is a quarter of it.
	maxHandshakeBytes = 64 << 10
	// alertLinger is how long a peer has to read why its handshake failed. Closing a socket with bytes unread
	// resets it, and then a client may see only the reset, and try again.
	alertLinger = 100 * time.Millisecond
)

var errBigHandshake = fmt.Errorf("the client sent more than %d bytes", maxHandshakeBytes)

// handshakeCores is how many TLS handshakes may compute at once. Anyone can ask for a signature, so together they
// get half of the cores, and those who are connected keep the rest.
func handshakeCores() int { return max(runtime.GOMAXPROCS(0)/2, 1) }

// serveTLS runs the server's side of a handshake whose first bytes have been read already.
func serveTLS(
	ctx context.Context, cores *turns.Pool, socket net.Conn, from netip.Addr, first []byte, cfg *tls.Config,
) (*tlsio.Conn, error) {
	raw := &handshakeConn{Conn: socket, ctx: ctx, cores: cores, from: from, early: slices.Clone(first), left: maxHandshakeBytes}
	defer raw.endTurn() // In case of a panic.
	conn := tlsio.Server(raw, cfg)
	err := conn.Handshake()
	raw.endTurn()
	raw.done = true
	if raw.peerGone {
		return nil, ErrEnded
	}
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
	cores *turns.Pool
	from  netip.Addr

	early          []byte
	left           int
	hasTurn, begun bool
	peerGone       bool // It hung up with no alert, as any client may that exits.
	done           bool
}

func (c *handshakeConn) Read(p []byte) (int, error) {
	if c.done {
		return c.read(p)
	}
	if len(c.early) == 0 {
		c.endTurn()
	}
	if c.left <= 0 {
		return 0, errBigHandshake
	}
	n, err := c.read(p)
	c.left, c.peerGone = c.left-n, err != nil
	if err != nil || c.hasTurn {
		return n, err
	}
	if err := c.cores.Take(c.ctx, c.from, c.begun); err != nil {
		return 0, err
	}
	c.hasTurn, c.begun = true, true
	return n, nil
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
	if c.done {
		return c.Conn.Write(p)
	}
	c.endTurn()
	n, err := c.Conn.Write(p)
	c.peerGone = err != nil
	return n, err
}

func (c *handshakeConn) endTurn() {
	if c.hasTurn {
		c.hasTurn = false
		c.cores.Release()
	}
}
