package txn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// A request that comes while markers are being written waits for them, which takes far less than the pause that a
// client makes after CONCURRENT_TRANSACTIONS. It gets that error only past one of these bounds.
const (
	maxWait    = time.Second
	maxWaiting = 1024 // For one transactional id.
)

// errWait has a request served again once the markers are written.
var errWait = errors.New("wait for the markers")

// request is what a producer asks of its transactional id.
type request interface {
	transactionalID() string
	// serve is given nil if the id is unknown.
	serve(s *Shard, t *transaction) (reply any, err error)
}

type waitingCall struct {
	call machine.Call
	request
}

func (s *Shard) serve(call machine.Call, in request) {
	t := s.transactions[in.transactionalID()]
	reply, err := in.serve(s, t)
	switch {
	case !errors.Is(err, errWait):
		s.turn.Reply(call, reply, err)
	case len(t.waiting) >= maxWaiting:
		s.turn.Reply(call, nil, kerr.ConcurrentTransactions)
	default:
		t.waiting = append(t.waiting, waitingCall{call, in})
		if !t.timer.Running() {
			s.timers.Start(&t.timer, s.turn.Now.Add(maxWait))
		}
	}
}

func (t *transaction) serveWaiting() {
	waiting := t.waiting
	t.waiting = nil
	for _, w := range waiting {
		t.shard.serve(w.call, w.request)
	}
}

func (t *transaction) turnAwayWaiting() {
	for _, w := range t.waiting {
		t.shard.turn.Reply(w.call, nil, kerr.ConcurrentTransactions)
	}
	t.waiting = nil
}
