package network

import (
	"sync"
	"time"
)

// peerWatchDelay is the longest that a request waits before its connection is watched.
const peerWatchDelay = 250 * time.Millisecond

// peerWatch notices that the peer has gone while a request waits. Only a read can tell, and the goroutine
// that reads is the one that waits, so the watch reads ahead for it, until the read buffer is full.
//
// Starting and stopping that read costs more than most waits last. So it is started by a timer that each
// wait arms only if it is not armed already, which is a few times a second however many waits there are.
type peerWatch struct {
	frames *frameReader
	gone   func()

	mu      sync.Mutex
	waiting bool
	timer   *time.Timer
	armed   bool
	reading chan struct{} // Set while the watch reads, and closed when it has stopped.
}

func (w *peerWatch) begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = true
	switch {
	case w.timer == nil:
		w.timer = time.AfterFunc(peerWatchDelay, w.watch)
	case !w.armed:
		w.timer.Reset(peerWatchDelay)
	}
	w.armed = true
}

// end hands the reading back to the processor.
func (w *peerWatch) end() {
	w.mu.Lock()
	reading := w.reading
	w.waiting, w.reading = false, nil
	w.mu.Unlock()
	if reading != nil {
		w.frames.socket.interruptRead()
		<-reading
		w.frames.socket.resumeRead()
	}
}

func (w *peerWatch) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (w *peerWatch) isWaiting() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.waiting
}

func (w *peerWatch) watch() {
	reading := w.beginReading()
	if reading == nil {
		return
	}
	defer close(reading)
	for !w.frames.full() {
		if err := w.frames.readMore(); err != nil {
			if w.isWaiting() { // Otherwise end interrupted the read.
				w.gone()
			}
			return
		}
	}
}

func (w *peerWatch) beginReading() chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.armed = false
	if w.waiting {
		w.reading = make(chan struct{})
	}
	return w.reading
}
