package quorum

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// peer is what the loop knows of another node.
type peer struct {
	id uint64
	// address is where the node is dialed: where it last said that it is, or where its record last moved to.
	address, recorded string
	incarnation       [16]byte
	claim             *metadata.Member // What it has said of itself, if anything.

	sender    *sender // Nil while there is no need of a link.
	connected bool
	// dead says that its address refuses connections, or that another folder answers there.
	dead bool
	// The ticks at which it last gave a sign of life, and was last sent a message.
	heard, used int64

	progress
}

// progress is what a leader has seen of a member in its term.
type progress struct {
	match                   uint64
	down                    bool
	downSince               int64
	downIndex               uint64 // No later entry was decided while it was down.
	lastHeard, lastCaughtUp time.Time
}

func (c *core) peer(id uint64) *peer {
	p := c.peers[id]
	if p == nil {
		p = &peer{id: id, heard: c.clock, used: c.clock}
		c.peers[id] = p
	}
	return p
}

func (c *core) hear(p *peer) { p.heard, p.lastHeard = c.clock, time.Now() }

// meet takes note of what a node says of itself.
func (c *core) meet(from introduction) error {
	p := c.peer(from.member.RaftID)
	p.claim, p.used = &from.member, c.clock
	c.move(p, from.member.Address)
	if p.sender != nil {
		notify.Send(p.sender.wake)
	}
	return c.noteIncarnation(p, from.incarnation)
}

func (c *core) noteIncarnation(p *peer, incarnation [16]byte) error {
	if incarnation == p.incarnation {
		return nil
	}
	restarted := p.incarnation != [16]byte{}
	p.incarnation, p.dead = incarnation, false
	if restarted && p.id == c.status.Lead {
		return c.leaderLost()
	}
	return nil
}

func (c *core) move(p *peer, address string) {
	if address != p.address {
		p.disconnect()
		p.address = address
	}
}

func (p *peer) disconnect() {
	if p.sender != nil {
		p.sender.stop()
	}
	p.sender, p.connected, p.dead = nil, false, false
}

func (c *core) connect(p *peer) {
	if p.sender == nil && p.address != "" {
		p.sender = c.startSender(p.id, c.target(p))
	}
}

func (c *core) target(p *peer) link.Target {
	return targetAt(p.address, cmp.Or(p.claim, c.ledger.head().Member(p.id)))
}

func (c *core) onConnected(s *sender, incarnation [16]byte) error {
	p := c.peers[s.to]
	if p == nil || p.sender != s {
		return nil
	}
	p.connected, p.dead = true, false
	switch {
	case c.leads() && c.applied.Member(p.id) != nil:
		// A node that has come back should not have to wait for a tick.
		heartbeat := c.message(raftpb.MsgHeartbeat, p.id)
		heartbeat.Commit = new(min(p.match, c.applied.Index))
		c.queue(heartbeat)
	case c.status.Lead == p.id:
		c.nextRenewal = 0
	case c.status.Lead == raft.None && c.hurryTimer == nil || c.hurries > 1:
		c.hurry() // This may be the voter that the majority lacked.
	}
	return c.noteIncarnation(p, incarnation)
}

func (c *core) onDisconnected(s *sender, dead bool) error {
	p := c.peers[s.to]
	if p == nil || p.sender != s {
		return nil
	}
	c.node.ReportUnreachable(p.id)
	p.connected, p.dead = false, p.dead || dead
	if dead && p.id == c.status.Lead {
		return c.leaderLost()
	}
	return nil
}

// watch keeps the links that this node needs, and shows who leads and who is down.
func (c *core) watch() error {
	c.tendLinks()
	var down []int32
	if c.leads() {
		c.node.WithProgress(func(id uint64, _ raft.ProgressType, known tracker.Progress) {
			if member := c.ledger.head().Member(id); member != nil && id != c.id && c.judge(member, known.Match) {
				down = append(down, member.NodeID)
			}
		})
		slices.Sort(down)
	}
	leader := c.leader()
	if c.view.setLeadership(leader, down) && leader.Known && !c.isSoleMember() {
		c.opts.Logger.Info("the metadata quorum has a leader", "leader", leader.NodeID, "term", leader.Term)
	}
	return nil
}

// tendLinks links the leader with every member, and the voters with each other, so that an election needs no dialing.
// Any other link lasts while it is used.
func (c *core) tendLinks() {
	for member := range c.ledger.head().Members() {
		if member.RaftID == c.id {
			continue
		}
		p := c.peer(member.RaftID)
		if member.Address != p.recorded && !p.connected && (p.recorded != "" || p.claim == nil) {
			c.move(p, member.Address)
		}
		p.recorded = member.Address
		if c.leads() && c.applied.Member(p.id) != nil || p.id == c.status.Lead || member.Voter && isVoter(c.applied, c.id) {
			p.used = c.clock
			c.connect(p)
		}
	}
	for id, p := range c.peers {
		if c.clock-p.used > sessionTicks || c.isSoleMember() {
			if p.disconnect(); c.ledger.head().Member(id) == nil {
				delete(c.peers, id)
			}
		}
	}
}

// judge brings a member's progress up to date, and reports whether it is down.
func (c *core) judge(member *metadata.Member, match uint64) (down bool) {
	p := c.peer(member.RaftID)
	if p.match = match; match >= c.applied.Index {
		p.lastCaughtUp = p.lastHeard
	}
	down = p.dead || c.clock-p.heard > sessionTicks
	switch {
	case down && !p.down:
		p.downSince = c.clock
		c.logDown(member.NodeID, p)
	case !down && p.down:
		c.opts.Logger.Info("a node is up again", "node", member.NodeID, "address", p.address)
	}
	if p.down {
		p.downIndex = c.ledger.head().Index
	}
	p.down = down
	return down
}

func (c *core) logDown(nodeID int32, p *peer) {
	level, reason := slog.LevelWarn, "it is silent"
	if broker := c.applied.Broker(nodeID); broker != nil && broker.Stopping {
		level, reason = slog.LevelInfo, "it has stopped"
	} else if p.dead {
		reason = "it is no longer at its address"
	}
	c.opts.Logger.Log(c.ctx, level, "a node is down", "node", nodeID, "address", p.address, "reason", reason)
}

func (c *core) leader() Leader {
	if c.leads() {
		return Leader{NodeID: c.opts.Dir.NodeID, Address: c.opts.Address, Term: c.status.GetTerm(), Self: true, Known: true}
	}
	p := c.peers[c.status.Lead]
	if p == nil {
		return Leader{}
	}
	member := cmp.Or(p.claim, c.ledger.head().Member(p.id))
	if member == nil {
		return Leader{}
	}
	return Leader{NodeID: member.NodeID, Address: p.address, Term: c.status.GetTerm(), Known: true}
}
