package quorum

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// Voters that know that there is no leader do not wait for a timeout. They take turns, so that their votes do not
// split, and try a few times, since the others may not know yet. A pre-vote makes each try harmless.
const (
	turn       = 10 * time.Millisecond
	maxHurries = 6
)

type election struct {
	hurryTimer *time.Timer // Nil unless the node is in a hurry.
	hurries    int
	hurryTerm  uint64
	// lastLeader is the node that this one last followed, or itself. Only a silence of that node outlasts an election.
	lastLeader uint64
	// promisedUntil is the tick until which a candidate expects a vote that has been promised.
	promisedUntil int64
}

func (c *core) leads() bool { return c.status.RaftState == raft.StateLeader }

// rules reports whether this node leads as the only voter.
func (c *core) rules() bool { return c.leads() && isSoleVoter(c.applied, c.id) }

// noteRole acts on a change of leader or term.
func (c *core) noteRole() {
	was, led := c.status, c.leads()
	c.status = c.node.BasicStatus()
	if c.status.Lead == was.Lead && c.status.GetTerm() == was.GetTerm() {
		return
	}
	c.nextRenewal = 0
	if led {
		c.leaveOffice()
	}
	if led && c.status.GetTerm() == was.GetTerm() && isVoter(c.applied, c.id) {
		c.opts.Logger.Warn("this node no longer leads the metadata quorum, because it cannot reach a majority of the voters")
	}
	if c.leads() {
		c.takeOffice()
	}
}

func (c *core) takeOffice() {
	// The entry that begins the term is not yet in the ledger.
	c.termStart, c.lastReconfiguration = c.ledger.head().Index+1, 0
	for _, p := range c.peers {
		p.progress = progress{}
		if p.id != c.lastLeader {
			p.heard = c.clock // It may have had a lease from the last leader a moment ago.
		}
	}
	c.lastLeader = c.id
}

func (c *core) leaveOffice() {
	c.abandonConfirmations()
	c.abandonUncommitted(c.applied.Index)
}

// leaderLost acts on the certain death of the leader.
func (c *core) leaderLost() error {
	c.hurry()
	return c.node.ForgetLeader()
}

func (c *core) hurry() {
	c.hurries = 0
	c.scheduleCampaign(time.Duration(c.rank()) * turn)
}

func (c *core) scheduleCampaign(after time.Duration) {
	c.hurryTimer, c.hurryTerm = time.NewTimer(after), c.status.GetTerm()
}

// rank returns the number of voters whose turn comes before this node's.
func (c *core) rank() (rank int) {
	for member := range c.applied.Members() {
		if member.Voter && member.RaftID < c.id && !c.peer(member.RaftID).dead {
			rank++
		}
	}
	return rank
}

func (c *core) hurrying() <-chan time.Time {
	if c.hurryTimer == nil {
		return nil
	}
	return c.hurryTimer.C
}

func (c *core) campaign() error {
	c.hurryTimer = nil
	if c.status.Lead != raft.None || !isVoter(c.applied, c.id) || c.diskFull {
		return nil
	}
	if c.awaitsBallots() {
		c.hurryTimer = time.NewTimer(time.Duration(c.rank()+1) * turn)
		return nil
	}
	underWay := c.status.GetTerm() != c.hurryTerm // Give the votes of a new term time to arrive.
	if c.hurries++; c.hurries < maxHurries {
		c.scheduleCampaign(time.Duration(c.rank()+1) * turn << c.hurries)
	}
	if underWay {
		return nil
	}
	return c.node.Campaign()
}

// awaitsBallots reports whether an election waits for this node's disk, or for that of one which votes for it. Raft's
// time then stands still: were it to start again, voters whose syncs outlast its timeout would never elect anyone.
func (c *core) awaitsBallots() bool {
	return c.status.Lead == raft.None && c.ledger.holdsBallot() ||
		c.status.RaftState == raft.StateCandidate && c.clock < c.promisedUntil
}

// promiseVote tells a candidate that this node's vote is on its way to the disk.
func (c *core) promiseVote() {
	if vote := c.status.GetVote(); c.ledger.holdsBallot() && vote != raft.None && vote != c.id {
		c.send(c.message(votePromised, vote))
	}
}

func (c *core) hearPromise(term uint64) {
	if term == c.status.GetTerm() {
		c.promisedUntil = c.clock + electionTicks/2 // It is repeated at every tick.
	}
}

// testimony goes with a vote. It says who the voter last followed, and for how many ticks that node has been silent.
func (c *core) testimony() []byte {
	var silence int64
	if p := c.peers[c.lastLeader]; p != nil {
		silence = c.clock - p.heard
	}
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, c.lastLeader), uint64(silence))
}

// hearTestimony shortens the last leader's silence to what a voter has seen of it. Some voter of any majority helped
// to confirm that leader's last lease, so the silence that all agree on began no sooner than the lease.
func (c *core) hearTestimony(testimony []byte) {
	p := c.peers[c.lastLeader]
	if p == nil || len(testimony) != 16 || binary.BigEndian.Uint64(testimony) != c.lastLeader {
		c.lastLeader = raft.None
		return
	}
	p.heard = max(p.heard, c.clock-int64(binary.BigEndian.Uint64(testimony[8:])))
}

// successor returns the voter that could best take over from this leader, or none.
func (c *core) successor() uint64 {
	var best *peer
	for member := range c.applied.Members() {
		if !member.Voter || member.RaftID == c.id {
			continue
		}
		p := c.peer(member.RaftID)
		if !p.down && (best == nil || p.match > best.match || p.match == best.match && p.heard > best.heard) {
			best = p
		}
	}
	if best == nil {
		return raft.None
	}
	return best.id
}

// abdicate has another voter campaign at once, for a leader that is no longer a voter.
func (c *core) abdicate() {
	if next := c.successor(); next != raft.None {
		c.queue(c.message(raftpb.MsgTimeoutNow, next))
	}
}

// HandOver passes the leadership to another voter, if this node has it and one is up. It is for a node about to stop.
func (q *Quorum) HandOver(ctx context.Context) error {
	if leader, _ := q.Leader(); !leader.Self {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, q.ticks(electionTicks))
	defer cancel()
	begun, ok := query(ctx, q, func(c *core) bool {
		next := c.successor()
		if !c.leads() || next == raft.None {
			return false
		}
		c.node.TransferLeader(next)
		return true
	})
	for begun || !ok {
		leader, changed := q.Leader()
		if leader.Known && !leader.Self {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errors.New("no other voter took over the metadata quorum in time")
		}
	}
	return nil
}
