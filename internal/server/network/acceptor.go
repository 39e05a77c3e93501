package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

// The pause after a failed accept doubles between these bounds.
const (
	minAcceptPause = 5 * time.Millisecond
	maxAcceptPause = time.Second
)

// Acceptor takes the connections of one listener, and does no work on requests.
type Acceptor struct {
	server   *Server
	name     string
	listener net.Listener
}

func (a *Acceptor) run() {
	closed := make(chan struct{})
	context.AfterFunc(a.server.running, func() {
		_ = a.listener.Close()
		close(closed)
	})
	a.accept()
	<-closed // So that the port is free when Close returns.
}

func (a *Acceptor) accept() {
	pause := minAcceptPause
	for {
		conn, err := a.listener.Accept()
		if err == nil {
			pause = minAcceptPause
			a.start(conn)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		// Most often the process is out of file descriptors, and trying again at once would spin.
		a.server.opts.Logger.Warn("cannot accept a connection", "listener", a.name, "error", err, "retry_in", pause)
		if !sleep(a.server.running, pause) {
			return
		}
		pause = min(2*pause, maxAcceptPause)
	}
}

func (a *Acceptor) start(conn net.Conn) {
	if err := setSocketOptions(conn, &a.server.opts); err != nil {
		a.server.log.closing(a.name, conn.RemoteAddr(), fmt.Errorf("set socket options: %w", err))
		_ = conn.Close()
		return
	}
	a.server.startProcessor(a.name, conn)
}

func setSocketOptions(conn net.Conn, opts *Options) error {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	err := errors.Join(tcp.SetNoDelay(true), tcp.SetKeepAlive(true))
	if opts.SendBufferBytes > 0 {
		err = errors.Join(err, tcp.SetWriteBuffer(opts.SendBufferBytes))
	}
	if opts.ReceiveBufferBytes > 0 {
		err = errors.Join(err, tcp.SetReadBuffer(opts.ReceiveBufferBytes))
	}
	return err
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
