package quorum

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/notify"
)

// A node is in contact while it holds a lease. It asks the leader for one, in answer to a message from it. The leader
// counts the question as a sign of life, has a majority confirm that it still leads, and names an index: all that it has
// released, and all that may have fenced the node. The lease runs from the question, and holds once the node has
// published that far.
const (
	// leaseTicks falls short of a session by more than the ticks that the nodes' counts of silence can be ahead.
	leaseTicks = sessionTicks - 4
	renewTicks = 4
	// maxLeases bounds those that wait for a log that lags.
	maxLeases = leaseTicks / renewTicks
)

type lease struct {
	index uint64
	until time.Duration
}

type contact struct {
	nextRenewal int64
	leases      []lease

	// A leader has one round of confirmation under way at a time, which all that came before it share.
	toConfirm, confirming []func(leads bool)
	confirmations         uint64
	// votersOnly keeps the heartbeats of such a round from the learners, each of which also asks for rounds.
	votersOnly bool
}

// confirm calls then once a majority has shown that this node led after the call, or once it does not lead.
func (c *core) confirm(then func(leads bool)) { c.toConfirm = append(c.toConfirm, then) }

func (c *core) confirmAll() error {
	if c.leads() && !c.isSoleMember() && c.renewalDue() {
		until := c.publisher.now() + c.ticks(leaseTicks)
		c.confirm(func(leads bool) {
			if leads {
				c.addLease(lease{c.leaseIndex(), until})
			}
		})
	}
	if isSoleVoter(c.applied, c.id) { // Raft would wait for an answer to a round from before it was.
		c.confirming, c.toConfirm = nil, append(c.confirming, c.toConfirm...)
	}
	if len(c.toConfirm) == 0 || len(c.confirming) > 0 {
		return nil
	}
	c.confirming, c.toConfirm = c.toConfirm, nil
	c.confirmations++
	c.node.ReadIndex(binary.BigEndian.AppendUint64(nil, c.confirmations))
	c.votersOnly = true
	defer func() { c.votersOnly = false }()
	return c.advance()
}

func (c *core) onConfirmed(read raft.ReadState) {
	if binary.BigEndian.Uint64(read.RequestCtx) != c.confirmations {
		return
	}
	for _, then := range c.confirming {
		then(true)
	}
	c.confirming = nil
}

func (c *core) abandonConfirmations() {
	for _, then := range slices.Concat(c.confirming, c.toConfirm) {
		then(false)
	}
	c.confirming, c.toConfirm = nil, nil
}

// renewalDue reports whether to ask for a lease now, and takes it that the caller will.
func (c *core) renewalDue() bool {
	if c.clock < c.nextRenewal || c.diskFull {
		return false
	}
	c.nextRenewal = c.clock + renewTicks
	return true
}

// askForLease sends the time of asking, which the leader returns. It has a meaning only in this run of the node.
func (c *core) askForLease(leader uint64) {
	m := c.message(raftpb.MsgReadIndex, leader)
	m.Context = binary.BigEndian.AppendUint64(slices.Clone(c.incarnation[:]), uint64(c.publisher.now()))
	c.send(m)
}

// leaseIndex returns the least index that a lease may name. It covers all that earlier leaders decided.
func (c *core) leaseIndex() uint64 { return max(c.ledger.released.Index, c.termStart) }

func (c *core) grantLease(p *peer, ask *raftpb.Message) {
	c.confirm(func(leads bool) {
		if !leads {
			return
		}
		index := max(c.leaseIndex(), p.downIndex)
		if p.down {
			index = c.ledger.head().Index
		}
		m := c.message(raftpb.MsgReadIndexResp, p.id)
		m.Index, m.Context = new(index), ask.GetContext()
		c.send(m)
	})
}

func (c *core) takeLease(grant *raftpb.Message) {
	if asked, ok := bytes.CutPrefix(grant.GetContext(), c.incarnation[:]); ok && len(asked) == 8 {
		c.addLease(lease{grant.GetIndex(), time.Duration(binary.BigEndian.Uint64(asked)) + c.ticks(leaseTicks)})
	}
}

func (c *core) addLease(l lease) {
	if len(c.leases) == maxLeases {
		c.leases = slices.Delete(c.leases, 1, 2) // The oldest stays, or a node that always lags would never start.
	}
	c.leases = append(c.leases, l)
}

// renewContact passes on the leases that the released image meets. The first of them completes the start.
func (c *core) renewContact() {
	image := c.ledger.released
	var until time.Duration
	c.leases = slices.DeleteFunc(c.leases, func(l lease) bool {
		if l.index <= image.Index {
			until = max(until, l.until)
		}
		return l.index <= image.Index
	})
	sole := isSoleVoter(image, c.id)
	c.soleVoter.Store(sole)
	switch {
	case !c.started && (sole || until > 0 && image.Member(c.id) != nil):
		c.started = true
		c.view.setStarted()
		c.publish(change{image: image, leap: true, contactUntil: until})
		c.warnOfIgnoredVoters()
	case until > 0:
		c.publish(change{image: image, quiet: true, contactUntil: until})
	}
}

// scoutIfAdrift has the scout look for the cluster, now and then, while the node is out of contact.
func (c *core) scoutIfAdrift() {
	if c.clock%electionTicks == 0 && !c.InContact() {
		notify.Send(c.nudge)
	}
}
