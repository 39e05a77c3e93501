package network

// A reply takes one of two ways. If it is ready and its turn has come, it is held until the processor would wait, so
// that many leave in one write. Otherwise it goes to the replyQueue, whose goroutine writes it.

// owe queues a deferred reply, unless it is next in turn and ready already.
func (p *Processor) owe(reply *owedReply) {
	next := !p.owed.busy()
	if next && p.owed.ask(reply.deferred) {
		p.owed.finish(reply, p.heldReplies())
		return
	}
	p.flush()
	p.owed.push(reply, next)
}

func (p *Processor) heldReplies() *replyBuffer {
	if p.held == nil {
		p.held = p.server.replies.getReplies()
	}
	return p.held
}

// flush sends the held replies, or queues them if earlier ones are still owed.
func (p *Processor) flush() {
	held := p.held
	if held == nil {
		return
	}
	p.held = nil
	if p.owed.busy() {
		p.owed.push(&owedReply{deferred: readyReplies{held}, heldBytes: memoryOf(held)}, false)
	} else if err := p.socket.send(held); err != nil {
		p.abort(err)
	}
}
