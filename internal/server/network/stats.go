package network

import (
	"maps"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/server/stats"
)

// Stats is how busy a [Server] is.
type Stats struct {
	HandlerSlots, BusySlots int
	// QueuedRequests wait for a slot, and OwedReplies for a sync, for replicas or for those before them.
	QueuedRequests, OwedReplies int
	// RequestBytes and ReplyBytes are what is charged to the two budgets.
	RequestBytes, ReplyBytes int64
	Listeners                map[string]ListenerStats
}

// ListenerStats counts the connections of a listener.
type ListenerStats struct {
	// Open connections have a place, and those that are Waiting have none yet.
	Open, Waiting int
	// Of those that were Accepted, some were Refused by a limit, and some never agreed on TLS.
	Accepted, Refused, FailedHandshakes int64
	// BlockedSeconds is how long its acceptors have paused, for a rate or after an error.
	BlockedSeconds float64
}

type listenerCounts struct {
	accepted, refused, failedHandshakes atomic.Int64
	blocked                             stats.Tally
}

func (s *Server) countsOf(listener string) *listenerCounts {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listeners[listener] == nil {
		s.listeners[listener] = new(listenerCounts)
	}
	return s.listeners[listener]
}

// Stats may be called at any time, even after Close.
func (s *Server) Stats() Stats {
	all := Stats{
		QueuedRequests: len(s.requests.queue), Listeners: map[string]ListenerStats{},
		RequestBytes: s.requests.budget.usedBytes() + s.requests.guests.usedBytes(), ReplyBytes: s.replies.usedBytes(),
	}
	all.HandlerSlots, all.BusySlots = s.requests.handlers.use()
	open, waiting := s.quotas.census()
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range s.processors {
		all.OwedReplies += int(p.owed.count.Load())
	}
	for name, counts := range s.listeners {
		all.Listeners[name] = ListenerStats{
			Open: open[name], Waiting: waiting[name], Accepted: counts.accepted.Load(), Refused: counts.refused.Load(),
			FailedHandshakes: counts.failedHandshakes.Load(), BlockedSeconds: counts.blocked.Seconds(),
		}
	}
	return all
}

func (h *HandlerPool) use() (slots, busy int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.size, h.size + int(h.surplus.Load()) - len(h.free)
}

func (b *requestBudget) usedBytes() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

func (b *replyBudget) usedBytes() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// census counts connections by listener.
func (q *ConnectionQuotas) census() (open, waiting map[string]int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting = map[string]int{}
	for _, t := range q.waiting {
		waiting[t.listener.Name]++
	}
	return maps.Clone(q.byListener), waiting
}
