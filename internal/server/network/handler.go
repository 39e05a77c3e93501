package network

import (
	"crypto/tls"
	"errors"
	"net"
	"net/netip"

	"github.com/klamm-io/klamm/internal/wire"
)

// ErrEnded means that a connection is over for a reason that needs no log line, such as that the peer has gone or
// the server is stopping. A [Session] may return it too.
var ErrEnded = errors.New("connection ended")

// Handler gives meaning to the frames that a [Server] reads.
type Handler interface {
	// Open begins the session of a new connection.
	Open(conn ConnInfo) Session
}

// ConnInfo describes a connection.
type ConnInfo struct {
	Listener string // Its name.
	Local    net.Addr
	Host     netip.Addr // The peer's, as [hosts.Of] gives it.
	// TLS is nil for cleartext, which on a TLS listener can only be handed over: see [Options.NodeKey].
	TLS *tls.ConnectionState
}

// Session serves one connection. Its methods are called from one goroutine.
//
// An error or a panic closes the connection, once the replies that it is already owed have been written.
type Session interface {
	// Classify is called for each frame, before its body is read.
	Classify(key, version int16) (Class, error)
	// Handle serves one request. It appends a reply to [Request.Reply], or calls [Request.Defer],
	// or does neither if the request has no reply.
	Handle(r *Request) error
	// Close is the last call. Every [Deferred] of the session has been finished by then.
	Close()
}

// Class says how to admit a request.
type Class struct {
	// MaxBytes caps the frame, below [Options.MaxRequestBytes]. Zero adds no cap.
	MaxBytes int
	// DecodedBytes, if set, bounds the memory that decoding a frame of some size takes. That is charged to the
	// budget beside the frame, before the request runs.
	DecodedBytes func(frameBytes int) int
	// Pipelined lets the request run while earlier replies are still owed. Any other request waits until
	// those have been written.
	Pipelined bool
	// HandOver, if set, is given the connection and the request in place of [Session.Handle], with no wait for a
	// slot. The server then forgets the connection, which is the one that the listener accepted, or TLS over that.
	// The peer must send nothing more until it is answered. HandOver must not block, or keep the frame.
	HandOver func(conn net.Conn, frame []byte)
}

// Deferred is a reply that will be ready later. Its methods never block, and are called one at a time,
// but maybe while the session handles later requests on another goroutine.
type Deferred interface {
	// Ready reports whether the reply is complete. If it is not, Ready arranges for a non-blocking send
	// on wake when that may have changed. It is asked again after each send, and at other times.
	// The channel is the same for the life of the connection, and a late or needless send does no harm.
	Ready(wake chan<- struct{}) bool
	// Finish appends the reply to out. It is the last call, and is made exactly once: when the reply is
	// ready, when its timeout has passed, or when the connection has failed.
	Finish(out *wire.Buffer)
}
