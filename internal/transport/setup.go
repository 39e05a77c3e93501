package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/tlsio"
)

const (
	softwareName    = "klamm"
	softwareVersion = "1"
	// apiVersionsVersion is the last version that needs no knowledge of the cluster.
	apiVersionsVersion = 4
	maxSetupReplyBytes = 1 << 20
)

// socket is a stream to a broker, and what has been learned on it.
type socket struct {
	cfg  *Config
	node Node

	stream net.Conn // Above TLS, if there is any.
	// close closes the connection below TLS, which could wait to send its farewell.
	close         func()
	frames        frameReader
	versions      versions
	correlationID int32
	setupTraffic  Traffic
	session       session
	// suspectLogin says that the broker may want a login, although there are no credentials.
	suspectLogin bool
}

// setupSteps make a connection ready. A step that talks to the broker uses [socket.exchange].
var setupSteps = []struct {
	name Step
	run  func(*socket, context.Context) error
}{
	{StepConnect, (*socket).dial},
	{StepTLS, (*socket).handshake},
	{StepVersions, (*socket).checkVersions},
	{StepLogin, (*socket).logIn},
}

// setUp runs the steps, and tells begin of each. If it fails, the socket is closed.
func (s *socket) setUp(ctx context.Context, timeout time.Duration, begin func(Step)) *Error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w after %v", ErrTimeout, timeout.Round(time.Millisecond)))
	defer cancel()
	for _, step := range setupSteps {
		begin(step.name)
		if err := s.interruptibly(ctx, step.run); err != nil {
			if s.close != nil {
				s.close()
			}
			return newError(s.node, step.name, err)
		}
	}
	return nil
}

func (s *socket) interruptibly(ctx context.Context, step func(*socket, context.Context) error) error {
	stop := func() bool { return true }
	if s.close != nil {
		stop = context.AfterFunc(ctx, s.close)
	}
	err := step(s, ctx)
	if !stop() || err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// dial leaves names to Go's dialer, which resolves one afresh each time and tries its addresses in turn.
func (s *socket) dial(ctx context.Context) error {
	dial := s.cfg.Dial
	if dial == nil {
		dial = (&net.Dialer{Control: s.cfg.setSocketBuffers}).DialContext
	}
	conn, err := dial(ctx, "tcp", s.node.Address)
	if err != nil {
		return err
	}
	s.stream, s.close = conn, sync.OnceFunc(func() { conn.Close() })
	s.frames = newFrameReader(conn)
	return nil
}

// setSocketBuffers runs before connecting, because that is when TCP agrees on its window scale.
func (c *Config) setSocketBuffers(_, _ string, raw syscall.RawConn) error {
	var failed error
	err := raw.Control(func(fd uintptr) {
		for option, size := range map[int]int{syscall.SO_SNDBUF: c.SendBufferBytes, syscall.SO_RCVBUF: c.ReceiveBufferBytes} {
			if size > 0 {
				failed = cmp.Or(failed, setSocketOption(fd, option, size))
			}
		}
	})
	return cmp.Or(err, failed)
}

func (s *socket) handshake(ctx context.Context) error {
	if s.cfg.TLS == nil {
		return nil
	}
	conn := tlsio.Client(s.stream, s.tlsConfig())
	err := conn.HandshakeContext(ctx)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case err == nil:
		s.stream = conn
		s.frames.Reset(conn)
		return nil
	case notTLS:
		return permanentError{protocolErrorf("the peer does not speak TLS; check the port, or connect without TLS: %w", err)}
	case dropped(err):
		return fmt.Errorf("the peer hung up, as a port without TLS would; if it is one, connect without TLS: %w", err)
	default:
		return refusedf("%w", err)
	}
}

// tlsConfig names the host. Package tls hides an IP address from VerifyConnection, which could then not check it.
func (s *socket) tlsConfig() *tls.Config {
	cfg := s.cfg.TLS.Clone()
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(s.node.Address)
	}
	if verify := cfg.VerifyConnection; verify != nil {
		cfg.VerifyConnection = func(state tls.ConnectionState) error {
			state.ServerName = cfg.ServerName
			return verify(state)
		}
	}
	return cfg
}

// dropped reports whether err is a lost connection, rather than a refusal by either side's TLS.
func dropped(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "local error" && !refusedByPeer(err)
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) || errors.Is(err, net.ErrClosed)
}

// refusedByPeer reports whether err is a TLS alert, other than those that a broker sends as it shuts down.
// Package tls does not export the type of the alerts that it receives.
func refusedByPeer(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" &&
		!strings.HasSuffix(op.Error(), "internal error") && !strings.HasSuffix(op.Error(), "user canceled")
}

func (s *socket) checkVersions(context.Context) error {
	req := kmsg.NewPtrApiVersionsRequest()
	req.Version, req.ClientSoftwareName, req.ClientSoftwareVersion = apiVersionsVersion, softwareName, softwareVersion
	for {
		body, err := s.exchange(req)
		if err != nil {
			return s.explain(err)
		}
		reply := &kmsg.ApiVersionsResponse{Version: req.Version}
		if len(body) >= 2 && int16(binary.BigEndian.Uint16(body)) == kerr.UnsupportedVersion.Code && req.Version > 0 {
			// The refusal is in v0, and may name the versions that the broker has (KIP-511).
			reply.Version = 0
			_ = reply.ReadFrom(body)
			req.Version = max(0, min(versionsIn(reply)[req.Key()].highest, req.Version-1))
			continue
		}
		if err := reply.ReadFrom(body); err != nil {
			return protocolErrorf("damaged ApiVersions reply: %w", err)
		}
		s.versions = versionsIn(reply)
		return kerr.ErrorForCode(reply.ErrorCode)
	}
}

// explain adds the likely cause to a failure of the first exchange.
func (s *socket) explain(err error) error {
	switch {
	case refusedByPeer(err): // In TLS 1.3 the verdict on a client's certificate comes after the handshake.
		return refusedf("%w", err)
	case dropped(err) && s.cfg.TLS == nil:
		return fmt.Errorf("the peer hung up, as a port that needs TLS would; if it is one, connect with TLS: %w", err)
	}
	return err
}

// exchange sends a request and waits for the body of its reply, which is valid until the next read.
func (s *socket) exchange(req kmsg.Request) ([]byte, error) {
	h, body := s.nextHeader(req.Key(), req.GetVersion()), req.AppendTo(nil)
	frame, err := s.roundTrip(append(h.appendTo(nil, s.cfg.ClientID, len(body)), body...), correlationIDBytes)
	if err != nil {
		return nil, err
	}
	return h.replyBody(frame)
}

// roundTrip writes a frame, and reads one of at least minBytes.
func (s *socket) roundTrip(request []byte, minBytes int) ([]byte, error) {
	n, err := s.stream.Write(request)
	if err != nil {
		// A peer that refuses a certificate hangs up, but says why first.
		if _, readErr := s.frames.size(); refusedByPeer(readErr) {
			return nil, readErr
		}
		return nil, err
	}
	s.setupTraffic.sent(n)
	size, err := s.frames.size()
	if err != nil {
		return nil, err
	}
	if size < minBytes || size > maxSetupReplyBytes {
		return nil, permanentError{otherProtocol(binary.BigEndian.AppendUint32(nil, uint32(size)))}
	}
	frame, err := s.frames.frame(size, false)
	if err != nil {
		return nil, err
	}
	s.setupTraffic.received(sizeBytes+size, 0)
	return frame, nil
}

func (s *socket) nextHeader(key, version int16) header {
	h := header{key, version, s.correlationID}
	s.correlationID = max(s.correlationID+1, 0)
	return h
}

// otherProtocol describes a peer by the first four bytes that it sent.
func otherProtocol(start []byte) error {
	const tlsAlert, tlsHandshake, tlsMajorVersion = 21, 22, 3
	switch {
	case (start[0] == tlsAlert || start[0] == tlsHandshake) && start[1] == tlsMajorVersion:
		return protocolErrorf("the peer speaks TLS; connect with TLS, or check the port")
	case string(start) == "HTTP":
		return protocolErrorf("the peer speaks HTTP, not Kafka; check the port")
	}
	return protocolErrorf("the peer's reply starts with %q, which is not Kafka; check the port", start)
}
