package transport

import "time"

// drainTimeout is how long the replies that came before a failed write may take to be read.
const drainTimeout = time.Second

// start makes call the one that is being written. The caller holds mu, and then calls write.
func (c *connection) start(call *Call) {
	now := time.Now()
	f := inFlight{header: c.nextHeader(call.Key, call.Version), call: call, noReply: call.NoReply, wait: call.Wait, sentAt: now}
	f.bytes = c.writer.load(f.header, c.cfg.ClientID, call.Body)
	f.deadline = now.Add(c.cfg.RequestTimeout).Add(call.Wait)
	if n := len(c.unanswered); n > 0 && f.deadline.Before(c.unanswered[n-1].deadline) {
		f.deadline = c.unanswered[n-1].deadline // The broker answers in order.
	}
	if !call.NoReply {
		c.unanswered = append(c.unanswered, f)
	}
	c.writing = f
	c.outlasting = !c.session.endless() && now.Add(call.Wait).After(c.session.lastUse)
	c.wakeAt(f.deadline)
	c.wakeAt(c.overdueAt(&f))
}

// write sends the call that was started. Nearly always the socket takes it all, and no other
// goroutine is woken. A call with no reply is handed over, because writing it also completes it.
func (c *connection) write() {
	if c.writing.noReply || !c.writer.try() {
		c.handOver <- struct{}{}
		return
	}
	c.endWrite(nil)
}

func (c *connection) writeLoop() {
	for range c.handOver {
		err := c.writer.finish()
		if err == nil && c.writing.noReply {
			c.complete(c.writing.call, nil)
		}
		c.endWrite(err)
	}
}

func (c *connection) endWrite(err error) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.ch.stats.sent(c.writing.bytes)
	} else {
		c.failWrite(err, now)
	}
	c.ch.stats.WriteTime += now.Sub(c.writing.sentAt)
	c.writing, c.lastActive = inFlight{}, now
	c.written.Broadcast()
	c.wakeIfReady()
}

// failWrite leaves the socket open, so that the replies that have arrived are still delivered.
func (c *connection) failWrite(err error, now time.Time) {
	if c.writing.noReply {
		c.unanswered = append(c.unanswered, c.writing) // To be failed in its turn.
	}
	if c.ch.selector.closed {
		err = ErrClosed
	}
	if c.err == nil {
		c.err = newError(c.node, StepSend, err)
	}
	if len(c.unanswered) == 1 || c.stream.SetReadDeadline(now.Add(drainTimeout)) != nil {
		c.cancel()
	}
}
