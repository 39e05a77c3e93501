package coordinator

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxHeldReplies bounds the replies that wait for the high watermark. At the bound the shard
// leaves its inbox alone, so a slow log fills that and is felt by clients.
const maxHeldReplies = 16_384

var errCommitTimeout = wire.Errorf(kerr.CoordinatorNotAvailable,
	"the coordinator's records were not committed within offsets.commit.timeout.ms; try again")

// term is one leader epoch of one partition: the life of a shard.
type term struct {
	topicID     [16]byte
	partition   int32
	leaderEpoch int32
}

// shard drives the machine of one partition.
type shard struct {
	term
	inbox
	outage
	runtime *runtime
	ctx     context.Context // Ends with the term.
	cancel  context.CancelFunc
	armed   atomic.Bool // The alarm has yet to ring.

	// The rest belongs to the shard's goroutine.
	alarm    *time.Timer // Rouses it at alarmAt, or sooner if the clock is set back.
	alarmAt  time.Time
	retry    retry
	log      partitionLog // Nil, like machine, unless the shard is loaded.
	unwatch  func()
	machine  machine.Machine
	end      int64 // The offset after the last record that the machine knows.
	turn     machine.Turn
	taken    []request
	lastCall machine.Call
	calls    map[machine.Call]answer // Those that the machine has yet to answer.
	held     []heldReply             // In order of end, and of deadline.
	effects  []heldEffect            // In order of end.
	loaded   context.Context         // Ends when the machine is dropped.
	unload   context.CancelFunc
}

// heldReply is a reply that waits until the high watermark reaches end.
type heldReply struct {
	machine.Reply
	done     answer
	end      int64
	deadline time.Time
}

// heldEffect waits as a reply does, but for as long as it takes.
type heldEffect struct {
	effect any
	end    int64
}

func startShard(r *runtime, t term) *shard {
	s := &shard{term: t, runtime: r, calls: make(map[machine.Call]answer)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.turn.Memory.Budget = r.budget
	s.wake = make(chan struct{}, 1)
	s.start = func() { r.goroutines.Go(s.run) }
	s.rouse()
	return s
}

// stop ends the shard without waiting for it.
func (s *shard) stop() {
	s.cancel()
	s.close()
}

func (s *shard) run() {
	growStack()
	for s.ctx.Err() == nil {
		s.work()
		s.setAlarm()
		if len(s.held)+len(s.effects) == 0 && s.rest() {
			return
		}
		<-s.wake
	}
	s.drop(kerr.NotCoordinator)
	if s.alarm != nil {
		s.alarm.Stop()
	}
}

// work does all that can be done without waiting for the log.
func (s *shard) work() {
	s.makeUpForOutage()
	fresh := s.machine == nil
	if fresh && !s.tryLoad() {
		return
	}
	full := len(s.held) >= maxHeldReplies
	if err := s.takeTurn(fresh, !full); err != nil {
		s.fail(kerr.CoordinatorLoadInProgress, "the coordinator could not write, and will load its state again", err)
		return
	}
	if err := s.release(); err != nil {
		s.drop(err)
		s.retry.postpone()
		return
	}
	if full && len(s.held) < maxHeldReplies {
		s.rouse()
	}
}

// takeTurn steps the machine through the inbox and its timers, and appends what that wrote.
func (s *shard) takeTurn(fresh, takeCalls bool) error {
	var requests []request
	if takeCalls {
		s.taken = s.take(s.taken)
		requests = s.taken
		defer clear(requests)
	}
	// The image is read after the inbox, so it is no older than any that a request was checked against.
	s.beginTurn()
	if fresh {
		s.stepMachine(machine.NoCall, machine.Loaded{})
	}
	for i, r := range requests {
		if err := s.step(r); err != nil {
			for _, untried := range requests[i+1:] {
				s.newCall(untried.done) // So that it fails with the rest.
			}
			return err
		}
	}
	// Timers come last, so that a heartbeat that has waited in the inbox still counts.
	if s.due(s.turn.Now) {
		s.stepMachine(machine.NoCall, machine.Tick{})
	}
	return s.turn.End(s.append, s.hold)
}

func (s *shard) stepMachine(call machine.Call, input any) {
	s.machine.Step(&s.turn, call, input)
	s.turn.Memory.Settle(s.machine.Bytes())
}

func (s *shard) beginTurn() {
	s.turn.Begin(time.Now(), s.runtime.image.Load(), s.log.MaxBatchBytes())
}

func (s *shard) newCall(done answer) machine.Call {
	if done == nil {
		return machine.NoCall
	}
	s.lastCall++
	s.calls[s.lastCall] = done
	return s.lastCall
}

// interlude is an input that needs the log to hold all that the machine has written. It gets a turn of its own.
type interlude interface {
	// perform replies to the call. An error means that the machine is ahead of the log.
	perform(s *shard, call machine.Call) error
}

func (s *shard) step(r request) error {
	call := s.newCall(r.done)
	alone, ok := r.input.(interlude)
	if !ok {
		s.stepMachine(call, r.input)
		return nil
	}
	if err := s.turn.End(s.append, s.hold); err != nil {
		return err
	}
	s.beginTurn()
	if err := alone.perform(s, call); err != nil {
		return err
	}
	s.beginTurn()
	return nil
}

func (s *shard) append(batch record.Batch) error {
	return s.noteAppend(s.log.Append(batch, s.leaderEpoch))
}

func (s *shard) noteAppend(result storage.AppendResult, err error) error {
	if err != nil {
		return fmt.Errorf("append: %w", err)
	}
	s.end, s.retry = result.EndOffset, retry{}
	return nil
}

func (s *shard) hold(r machine.Reply) {
	if r.To == machine.NoCall {
		s.effects = append(s.effects, heldEffect{r.Value, s.end})
		return
	}
	s.held = append(s.held, heldReply{
		Reply: r, done: s.calls[r.To], end: s.end, deadline: s.turn.Now.Add(s.runtime.commitTimeout),
	})
	delete(s.calls, r.To)
}

// release sends the replies that are committed, and fails those that have waited too long.
func (s *shard) release() error {
	highWatermark := s.log.Offsets().HighWatermark
	// Checked second, because under a later leader other records may have taken these offsets.
	if s.log.LeaderEpoch() != s.leaderEpoch {
		return kerr.NotCoordinator
	}
	n := 0
	for ; n < len(s.effects) && s.effects[n].end <= highWatermark; n++ {
		s.runtime.onEffect(s, s.effects[n].effect, s.effects[n].end)
	}
	s.effects = slices.Delete(s.effects, 0, n)
	for n = 0; n < len(s.held) && s.held[n].end <= highWatermark; n++ {
		s.held[n].done(s.held[n].Value, s.held[n].Err)
	}
	for now := time.Now(); n < len(s.held) && !s.held[n].deadline.After(now); n++ {
		s.held[n].done(nil, errCommitTimeout)
	}
	s.held = slices.Delete(s.held, 0, n)
	return nil
}

// setAlarm has the shard roused by its next deadline. An alarm that is early is left alone,
// so that most turns touch no timer.
func (s *shard) setAlarm() {
	at := s.retry.at
	if s.machine != nil {
		at = s.machine.Deadline()
	}
	if len(s.held) > 0 && (at.IsZero() || s.held[0].deadline.Before(at)) {
		at = s.held[0].deadline
	}
	if at.IsZero() || s.armed.Load() && !s.alarmAt.After(at) {
		return
	}
	s.alarmAt = at
	s.armed.Store(true)
	if s.alarm == nil {
		s.alarm = time.AfterFunc(time.Until(at), s.ring)
	} else {
		s.alarm.Reset(time.Until(at))
	}
}

func (s *shard) ring() {
	s.armed.Store(false)
	s.rouse()
}

// drop forgets the machine, and answers all calls, and those that come until the next load, with err.
func (s *shard) drop(err error) {
	s.setRefusal(err)
	for _, r := range s.held {
		r.done(nil, err)
	}
	for _, done := range s.calls {
		done(nil, err)
	}
	clear(s.calls)
	s.refuse(err)
	if s.log != nil {
		s.unwatch()
		s.unload()
	}
	s.turn.Memory.Settle(0)
	s.log, s.machine, s.held, s.effects = nil, nil, nil, nil
}
