package quorum

import (
	"context"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// event is work for the loop. An error is fatal, unless it is that of a full disk.
type event func(*core) error

// core is a Raft node whose state machine is the metadata image. One goroutine owns it, and works in rounds: it takes
// all events and decisions that wait, has the disk store the outcome, and sends, publishes and answers what is stored.
type core struct {
	*Quorum
	ctx     context.Context
	helpers *sync.WaitGroup

	id     uint64
	node   *raft.RawNode
	status raft.BasicStatus // As of the last step.
	// applied is the image after the last committed entry. Raft's configuration is that of its members.
	applied *metadata.Image
	outbox  []*raftpb.Message // They wait for the disk.
	started bool

	clock  int64 // In ticks.
	ticker *time.Ticker
	peers  map[uint64]*peer

	election
	decisions
	contact
	diskWork
}

func newCore(ctx context.Context, q *Quorum, helpers *sync.WaitGroup) *core {
	return &core{Quorum: q, ctx: ctx, helpers: helpers, id: raftID(q.opts.Dir.UUID), peers: map[uint64]*peer{}}
}

// post queues an event, unless ctx ends first.
func (q *Quorum) post(ctx context.Context, e event) bool {
	select {
	case q.events <- e:
		return true
	case <-ctx.Done():
		return false
	}
}

// query returns what f finds on the loop, unless ctx ends first.
func query[T any](ctx context.Context, q *Quorum, f func(*core) T) (result T, ok bool) {
	results := make(chan T, 1)
	q.post(ctx, func(c *core) error {
		results <- f(c)
		return nil
	})
	select {
	case result = <-results:
		return result, true
	case <-ctx.Done():
		return result, false
	}
}

func (c *core) run() error {
	defer c.finish()
	for next := (*core).boot; ; {
		err := c.round(next)
		if vfs.IsFull(err) {
			err = c.retreat(err)
		}
		if err != nil {
			return err
		}
		select {
		case next = <-c.events:
		case c.held = <-c.intake():
			next = (*core).advance
		case <-c.jobDone():
			next = (*core).awaitJob
		case <-c.ticking():
			next = (*core).onTick
		case <-c.hurrying():
			next = (*core).campaign
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
}

func (c *core) finish() {
	if c.ticker != nil {
		c.ticker.Stop()
	}
	c.view.setLeadership(Leader{}, nil)
}

// boot makes the Raft node from what is durable.
func (c *core) boot() (err error) {
	c.applied = c.ledger.released
	c.node, err = raft.NewRawNode(&raft.Config{
		ID:                        c.id,
		Storage:                   c.ledger,
		Applied:                   c.applied.Index,
		ElectionTick:              electionTicks,
		HeartbeatTick:             1,
		MaxSizePerMsg:             1 << 20,
		MaxInflightMsgs:           64,
		PreVote:                   true,
		CheckQuorum:               true,
		DisableProposalForwarding: true,
		StepDownOnRemoval:         true,
		Logger:                    newRaftLogger(c.opts.Logger),
	})
	if err != nil {
		return err
	}
	if isSoleVoter(c.applied, c.id) {
		return c.node.Campaign()
	}
	c.hurry()
	return nil
}

// ticking returns the channel of ticks. A sole member has nobody to hear from, so its clock stands still.
func (c *core) ticking() <-chan time.Time {
	switch sole := c.isSoleMember(); {
	case sole && c.ticker != nil:
		c.ticker.Stop()
		c.ticker = nil
	case !sole && c.ticker == nil:
		c.ticker = time.NewTicker(c.tick)
	}
	if c.ticker == nil {
		return nil
	}
	return c.ticker.C
}

func (c *core) isSoleMember() bool {
	return countMembers(c.ledger.released) == 1 && countMembers(c.ledger.head()) == 1
}

func (c *core) onTick() error {
	c.sitOutStall()
	c.clock++
	if c.promiseVote(); !c.awaitsBallots() {
		c.node.Tick()
	}
	c.diskFull = c.diskFull && c.clock-c.diskFullTick < sessionTicks
	c.scoutIfAdrift()
	return nil
}

func (c *core) round(first event) error {
	err := c.handle(first)
	for n := len(c.events); n > 0 && err == nil; n-- {
		err = c.handle(<-c.events)
	}
	for _, step := range []event{(*core).watch, (*core).decideAll, (*core).tendMembers, (*core).confirmAll, (*core).watch} {
		if err == nil {
			err = step(c)
		}
	}
	if err != nil {
		return err
	}
	return c.conclude()
}

func (c *core) handle(e event) error {
	if err := e(c); err != nil {
		return err
	}
	return c.advance()
}

// advance does all the work that Raft has ready, short of syncing the log.
func (c *core) advance() error {
	// Leadership is looked at first, while every entry that a decision waits for is still its own.
	for c.noteRole(); c.node.HasReady(); c.noteRole() {
		ready := c.node.Ready()
		if !raft.IsEmptySnap(ready.Snapshot) {
			if err := c.install(ready.Snapshot); err != nil {
				return err
			}
		}
		// Apply first, so that an entry that could not be replayed is never stored.
		if err := c.ledger.extend(ready.Entries); err != nil {
			return err
		}
		c.ledger.stage(ready.HardState, ready.Entries)
		c.queue(ready.Messages...)
		for _, entry := range ready.CommittedEntries {
			c.apply(entry)
		}
		for _, read := range ready.ReadStates {
			c.onConfirmed(read)
		}
		c.node.Advance(ready)
	}
	return nil
}

func (c *core) install(snapshot *raftpb.Snapshot) error {
	if err := c.awaitJob(); err != nil {
		return err
	}
	if err := c.ledger.install(snapshot); err != nil {
		return err
	}
	c.applied = c.ledger.released
	c.publish(change{image: c.applied, leap: true})
	return nil
}

func (c *core) apply(entry *raftpb.Entry) {
	before := c.applied
	c.applied = c.ledger.at(entry.GetIndex())
	if entry.GetType() != raftpb.EntryNormal {
		c.membersIndex = entry.GetIndex()
		c.reconfigure(before, c.applied)
	}
}

// conclude lets the world see what is durable, and has the disk store the rest.
func (c *core) conclude() error {
	if !c.mustSave() {
		c.sendAll(c.outbox)
		c.outbox = nil
	}
	changes := c.ledger.release(c.releasable())
	c.view.setCommitted(c.ledger.released) // First, so that it is never behind what is published.
	for _, change := range changes {
		c.publish(change)
	}
	c.answerCommitted()
	c.renewContact()
	return c.tendDisk()
}

func (c *core) publish(change change) {
	if c.started {
		c.publisher.push(change)
	}
}

// retreat forgets all that is staged, on which no other node relies. Raft cannot take an entry back, so it
// starts again from the disk, just as it would after a crash.
func (c *core) retreat(cause error) error {
	if !c.diskFull {
		c.opts.Logger.Error("cannot change the metadata, because the disk is full", "error", cause)
	}
	c.diskFull, c.diskFullTick, c.membersIndex, c.outbox = true, c.clock, 0, nil
	c.refuseUnwritten()
	c.leaveOffice()
	c.status = raft.BasicStatus{}
	if err := c.ledger.rollBack(); err != nil {
		return err
	}
	if err := c.handle((*core).boot); err != nil {
		return err
	}
	return c.watch()
}
