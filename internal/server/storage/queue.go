package storage

import (
	"sync"

	"github.com/klamm-io/klamm/internal/notify"
)

// queue hands logs to a goroutine that takes all that are waiting at once.
type queue struct {
	wanted chan struct{}

	mu   sync.Mutex
	logs []*Log
}

func (q *queue) push(l *Log) {
	q.mu.Lock()
	q.logs = append(q.logs, l)
	first := len(q.logs) == 1
	q.mu.Unlock()
	if first {
		notify.Send(q.wanted)
	}
}

// swap returns the waiting logs, and takes the slice that the last swap returned for reuse.
func (q *queue) swap(done []*Log) []*Log {
	clear(done)
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := q.logs
	q.logs = done[:0]
	return waiting
}
