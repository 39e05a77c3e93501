package quorum

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxUnanswered bounds the decisions that wait for the other voters.
const maxUnanswered = 1024

var (
	// ErrNotLeader means that nothing was done, and that the call may be made again on the leader.
	ErrNotLeader = wire.Errorf(kerr.NotController, "this node does not lead the metadata quorum")
	// ErrOutcomeUnknown means that the node stopped, or lost the leadership, while a change was under way.
	ErrOutcomeUnknown = wire.Errorf(kerr.NotController,
		"the controller has stopped or moved; the change may or may not have been made")

	errTimedOut = wire.Errorf(kerr.RequestTimedOut, "the change was not committed in time, but may still take effect")
	errDiskFull = wire.Errorf(kerr.KafkaStorageError, "the disk that holds the metadata is full; free some space")
	errClosed   = errors.New("the metadata quorum was closed")
)

// proposal is a decision on its way through the leader.
type proposal struct {
	// decide returns records or a refusal.
	decide func(*core) ([]metadata.Record, error)
	// ofMembers says that the records may be those of members. They must not change more than one voter.
	ofMembers bool
	abandoned <-chan struct{}
	done      chan error // Has room for the one answer.

	index   uint64 // The answer is safe once the log is committed this far.
	wrote   bool
	refusal error
}

// decisions are the proposals that the loop has taken.
type decisions struct {
	held    *proposal // Not yet decided, and in the way of all others.
	waiting []*proposal
	// The indexes of the entry with which this leader's term began, and of its latest change of members.
	termStart, lastReconfiguration uint64
}

// Commit has the leader call decide with the image that all earlier decisions leave, and commits the records, which
// must not be those of members. It returns an index that covers the decision, once that is published. decide must not
// block, and after an error it may still be running.
func (q *Quorum) Commit(ctx context.Context, decide func(head *metadata.Image) []metadata.Record) (index uint64, err error) {
	return q.submit(ctx, false, func(c *core) ([]metadata.Record, error) { return decide(c.ledger.head()), nil })
}

func (q *Quorum) submit(ctx context.Context, ofMembers bool, decide func(*core) ([]metadata.Record, error)) (uint64, error) {
	if !q.view.isServing() || q.running.Err() != nil {
		return 0, ErrNotLeader
	}
	p := &proposal{decide: decide, ofMembers: ofMembers, abandoned: ctx.Done(), done: make(chan error, 1)}
	for intake := q.proposals; ; intake = nil {
		select {
		case intake <- p:
		case err := <-p.done:
			if err != nil {
				return 0, err
			}
			if err := q.Await(ctx, p.index); err != nil {
				return 0, err
			}
			return p.index, p.refusal
		case <-ctx.Done():
			return 0, errTimedOut
		case <-q.running.Done():
			return 0, ErrOutcomeUnknown
		}
	}
}

// intake returns the queue of proposals, or nil while the loop can take none.
func (c *core) intake() <-chan *proposal {
	if c.held != nil {
		return nil
	}
	return c.proposals
}

// decideAll decides the proposals that wait, until one has to be held.
func (c *core) decideAll() error {
	for n := len(c.proposals); ; n-- {
		if p := c.held; p != nil {
			if c.leads() && !c.canDecide(p.ofMembers) {
				return nil
			}
			c.held = nil
			if err := c.decide(p); err != nil {
				return err
			}
		}
		if n == 0 {
			return nil
		}
		c.held = <-c.proposals
	}
}

// canDecide reports whether a leader is ready for a decision. Until an entry of its own term is committed, it does not
// know what is.
func (c *core) canDecide(ofMembers bool) bool {
	return c.applied.Index >= c.termStart && c.status.LeadTransferee == 0 &&
		len(c.waiting)+len(c.toConfirm) < maxUnanswered &&
		(!ofMembers || c.applied.Index >= c.lastReconfiguration)
}

func (c *core) decide(p *proposal) error {
	select {
	case <-p.abandoned:
		return nil
	default:
	}
	if !c.leads() {
		p.done <- ErrNotLeader
		return nil
	}
	var records []metadata.Record
	records, p.refusal = p.decide(c)
	if p.index, p.wrote = c.ledger.head().Index, len(records) > 0; p.wrote {
		p.index++
		c.waiting = append(c.waiting, p)
		return c.append(records, p.ofMembers)
	}
	// With no entry to commit, nothing would show that another leader has taken over.
	c.confirm(func(leads bool) {
		if leads {
			c.waiting = append(c.waiting, p)
		} else {
			p.done <- ErrNotLeader
		}
	})
	return nil
}

// append adds an entry to the log, and applies it to the head.
func (c *core) append(records []metadata.Record, ofMembers bool) error {
	data := metadata.Encode(records...)
	if !ofMembers {
		return c.handle(func(c *core) error { return c.node.Propose(data) })
	}
	c.lastReconfiguration = c.ledger.head().Index + 1
	if err := c.handle(func(c *core) error { return c.node.ProposeConfChange(&raftpb.ConfChange{Context: data}) }); err != nil {
		return err
	}
	return c.watch()
}

// answer ends the wait of the proposals for which outcome has one.
func (c *core) answer(outcome func(*proposal) (known bool, err error)) {
	c.waiting = slices.DeleteFunc(c.waiting, func(p *proposal) bool {
		known, err := outcome(p)
		if known {
			p.done <- err
		}
		return known
	})
}

func (c *core) answerCommitted() {
	c.answer(func(p *proposal) (bool, error) { return p.index <= c.ledger.released.Index, nil })
}

// abandonUncommitted answers the proposals whose entries another leader may keep or overwrite.
func (c *core) abandonUncommitted(committed uint64) {
	c.answer(func(p *proposal) (bool, error) {
		if p.wrote {
			return p.index > committed, ErrOutcomeUnknown
		}
		return p.index > committed, ErrNotLeader
	})
}

// refuseUnwritten answers all proposals after a write has failed for want of space.
func (c *core) refuseUnwritten() {
	durable := c.ledger.lastDurable()
	c.answer(func(p *proposal) (bool, error) { return p.index > durable, errDiskFull })
	c.answerCommitted()
	c.abandonUncommitted(0)
}
