package coordinator

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxInboxCalls bounds the calls that wait for one shard.
const maxInboxCalls = 16_384

var errOverloaded = wire.Errorf(kerr.CoordinatorLoadInProgress, "the coordinator has too many requests waiting; try again")

// answer receives the reply to a call, on any goroutine. It must not block.
type answer func(value any, err error)

type request struct {
	input any
	done  answer // Nil for an input that takes no reply.
}

// inbox is the one part of a shard that other goroutines touch. It starts the shard's goroutine
// when there is something to do, and lets it end when there is not.
type inbox struct {
	wake  chan struct{} // Holds one token: there may be new work.
	start func()        // Starts the goroutine.

	mu       sync.Mutex
	requests []request
	refusal  error // While set, the answer to every new call.
	running  bool
	closed   bool
}

// submit queues an input, or refuses it at once. An input that takes no reply is not turned away
// for lack of room. It is lost only on a shard that has yet to load, which will see the world as it is.
func (in *inbox) submit(input any, done answer) {
	in.mu.Lock()
	err := in.refusal
	if err == nil && done != nil && len(in.requests) >= maxInboxCalls {
		err = errOverloaded
	}
	if err == nil {
		in.requests = append(in.requests, request{input: input, done: done})
		in.rouseLocked()
	}
	in.mu.Unlock()
	if err != nil && done != nil {
		done(nil, err)
	}
}

// take returns the queued requests, and takes spare's memory for those to come.
func (in *inbox) take(spare []request) []request {
	clear(spare)
	in.mu.Lock()
	defer in.mu.Unlock()
	taken := in.requests
	in.requests = spare[:0]
	return taken
}

// refuse answers the queued calls, and all that come until accept, with err.
func (in *inbox) refuse(err error) {
	in.setRefusal(err)
	for _, r := range in.take(nil) {
		if r.done != nil {
			r.done(nil, err)
		}
	}
}

func (in *inbox) accept() { in.setRefusal(nil) }

func (in *inbox) setRefusal(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.closed {
		in.refusal = err
	}
}

// close refuses all later calls, and rouses the goroutine for the last time.
func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.rouseLocked()
	in.closed, in.refusal = true, kerr.NotCoordinator
}

// rouse has the goroutine look for work.
func (in *inbox) rouse() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.rouseLocked()
}

func (in *inbox) rouseLocked() {
	switch {
	case in.closed:
	case in.running:
		notify.Send(in.wake)
	default:
		in.running = true
		in.start()
	}
}

// rest reports whether the goroutine may end, as it may unless it has been woken.
func (in *inbox) rest() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.running = len(in.wake) > 0
	return !in.running
}
