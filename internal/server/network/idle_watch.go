package network

import (
	"sync"
	"time"
)

// idleWatch closes a connection on which no byte has moved for the idle timeout.
// Traffic does not touch its timer: when that fires early, it is set for the time that is left.
type idleWatch struct {
	server *Server
	socket *socket
	busy   func() bool
	expire func()

	mu    sync.Mutex
	timer *time.Timer // Nil when stopped.
}

func (w *idleWatch) start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if timeout := w.server.opts.IdleTimeout; timeout > 0 {
		w.timer = time.AfterFunc(timeout, w.check)
	}
}

func (w *idleWatch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *idleWatch) check() {
	left := w.server.opts.IdleTimeout
	if !w.busy() {
		left -= w.socket.quietFor()
	}
	if left <= 0 {
		w.expire()
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Reset(left)
	}
}
