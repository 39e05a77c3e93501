package quorum

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// Three fields that Raft leaves unused have a meaning here:
//   - LogTerm of a heartbeat is the term of the entry at its commit index.
//   - Reject of a heartbeat's response says that the sender's disk is full.
//   - Context of a vote is the voter's testimony.
//
// The two messages of ReadIndex ask for a lease and grant it, and [votePromised] is new. None of them reaches Raft.

// votePromised tells a candidate that the sender has voted for it, and waits only for its disk.
const votePromised = raftpb.MsgStorageAppend

func (c *core) message(kind raftpb.MessageType, to uint64) *raftpb.Message {
	return &raftpb.Message{Type: kind.Enum(), From: new(c.id), To: new(to), Term: new(c.status.GetTerm())}
}

// queue holds messages until all that is now staged is durable. Heartbeats and their responses promise nothing of the
// log, so they go at once, and a slow disk is not taken for a dead node.
func (c *core) queue(messages ...*raftpb.Message) {
	for _, m := range messages {
		switch m.GetType() {
		case raftpb.MsgHeartbeat:
			if c.votersOnly && !isVoter(c.applied, m.GetTo()) {
				continue
			}
			if term, err := c.ledger.Term(m.GetCommit()); err == nil {
				m.LogTerm = new(term)
			}
			c.send(m)
		case raftpb.MsgHeartbeatResp:
			m.Reject = new(c.diskFull)
			c.send(m)
		default:
			c.outbox = append(c.outbox, m)
		}
	}
}

// sendAll sends messages that rest on what is durable.
func (c *core) sendAll(messages []*raftpb.Message) {
	for _, m := range messages {
		switch m.GetType() {
		case raftpb.MsgVoteResp:
			m.Context = c.testimony()
		case raftpb.MsgSnap:
			// The probe that follows it on the link will show whether it arrived.
			c.node.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
		}
		c.send(m)
	}
}

// send never waits. Raft makes up for a message that is lost.
func (c *core) send(m *raftpb.Message) {
	p := c.peer(m.GetTo())
	p.used = c.clock
	if c.connect(p); p.sender == nil || !p.sender.offer(m) {
		c.node.ReportUnreachable(p.id)
	}
}

// step takes a message from another node.
func (c *core) step(from introduction, m *raftpb.Message) error {
	if m.GetTo() != c.id {
		return nil // It is for the folder's former self.
	}
	p := c.peer(m.GetFrom())
	if p.claim == nil {
		if err := c.meet(from); err != nil {
			return err
		}
	}
	if p.dead || p.incarnation != from.incarnation {
		return nil // The last words of a dead leader would have its followers wait for it.
	}
	switch m.GetType() {
	case raftpb.MsgApp, raftpb.MsgHeartbeat, raftpb.MsgSnap:
		return c.follow(p, m)
	case raftpb.MsgReadIndex:
		if c.leads() && c.applied.Member(p.id) != nil {
			c.hear(p)
			c.grantLease(p, m)
		}
		return nil
	case raftpb.MsgReadIndexResp:
		c.takeLease(m)
		return nil
	case raftpb.MsgHeartbeatResp:
		if c.leads() && !m.GetReject() {
			c.hear(p)
		}
	case raftpb.MsgAppResp:
		// Raft would believe it, and send the same snapshot for ever.
		if c.rules() && m.GetTerm() == c.status.GetTerm() && !m.GetReject() && m.GetIndex() > c.ledger.head().Index {
			return errRival
		}
	case votePromised:
		c.hearPromise(m.GetTerm())
		return nil
	case raftpb.MsgPreVote:
		if c.awaitsBallots() {
			return nil // It would only spoil the election that is under way.
		}
	case raftpb.MsgVoteResp:
		if c.status.RaftState == raft.StateCandidate && !m.GetReject() {
			c.hearTestimony(m.GetContext())
		}
	}
	_ = c.node.Step(m) // It refuses only responses from nodes that are no longer members.
	return nil
}

// follow takes a message that only a leader sends.
func (c *core) follow(leader *peer, m *raftpb.Message) error {
	current := m.GetTerm() >= c.status.GetTerm()
	if current && c.rules() {
		return errRival
	}
	if current && m.GetType() == raftpb.MsgHeartbeat && !c.holds(m.GetCommit(), m.GetLogTerm()) {
		return errWentBack
	}
	if err := c.node.Step(m); err != nil || !current {
		return err
	}
	c.noteRole()
	c.lastLeader, leader.heard = leader.id, c.clock
	if c.renewalDue() {
		c.askForLease(leader.id)
	}
	return nil
}

// holds reports whether the log has the entry at index. A leader's heartbeat names only one that this node has
// acknowledged, and Raft would panic, or commit another in its place. A term of zero is not known.
func (c *core) holds(index, term uint64) bool {
	if index <= c.applied.Index {
		return true
	}
	ours, err := c.ledger.Term(index)
	return err == nil && (term == 0 || term == ours)
}

// isWellFormed reports whether m is a message that one member sends to another.
func isWellFormed(m *raftpb.Message, from uint64) bool {
	if m.GetFrom() != from || m.GetTerm() == 0 {
		return false
	}
	switch m.GetType() {
	case raftpb.MsgApp:
		for i, entry := range m.GetEntries() {
			if entry.GetIndex() != m.GetIndex()+1+uint64(i) {
				return false
			}
		}
		return true
	case raftpb.MsgAppResp, raftpb.MsgHeartbeat, raftpb.MsgHeartbeatResp, raftpb.MsgSnap, raftpb.MsgTimeoutNow,
		raftpb.MsgPreVote, raftpb.MsgPreVoteResp, raftpb.MsgVote, raftpb.MsgVoteResp,
		raftpb.MsgReadIndex, raftpb.MsgReadIndexResp, votePromised:
		return true
	}
	return false
}
