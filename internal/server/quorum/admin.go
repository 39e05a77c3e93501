package quorum

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// Status is the quorum as its leader sees it.
type Status struct {
	Leader          int32
	Term, Committed uint64
	Members         []MemberStatus // In order of node id.
}

// MemberStatus is how far a member has come.
type MemberStatus struct {
	metadata.Member
	// End is the index of the last entry that it is known to have.
	End uint64
	// These are zero if it has not happened in the leader's term.
	LastHeard, LastCaughtUp time.Time
}

// Describe returns the state of the quorum. Like the other calls in this file, it works only on the leader.
func (q *Quorum) Describe(ctx context.Context) (Status, error) {
	var status Status
	_, err := q.submit(ctx, false, func(c *core) ([]metadata.Record, error) {
		status = c.describe()
		return nil, nil
	})
	if err != nil {
		return Status{}, err
	}
	return status, nil
}

func (c *core) describe() Status {
	status := Status{Leader: c.opts.Dir.NodeID, Term: c.status.GetTerm(), Committed: c.applied.Index}
	for member := range c.applied.Members() {
		s := MemberStatus{*member, c.ledger.head().Index, time.Now(), time.Now()}
		if member.RaftID != c.id {
			p := c.peer(member.RaftID)
			s.End, s.LastHeard, s.LastCaughtUp = p.match, p.lastHeard, p.lastCaughtUp
		}
		status.Members = append(status.Members, s)
	}
	slices.SortFunc(status.Members, func(a, b MemberStatus) int { return cmp.Compare(a.NodeID, b.NodeID) })
	return status
}

// AddVoter gives a learner the vote. A zero directory stands for whichever the node has. From then on the voters are
// those that the operator has left, and no longer the configured or automatic ones.
func (q *Quorum) AddVoter(ctx context.Context, nodeID int32, directory [16]byte) error {
	return q.changeVoter(ctx, nodeID, directory, func(s *standing) error {
		switch {
		case s == nil:
			return wire.Errorf(kerr.InvalidRequest, "node %d has not joined the cluster with that data folder; start it first", nodeID)
		case s.Voter:
			return wire.Errorf(kerr.DuplicateVoter, "node %d is a voter already", nodeID)
		case !s.Controller:
			return wire.Errorf(kerr.InvalidRequest, "node %d cannot vote; add controller to its process.roles", nodeID)
		case !s.caughtUp:
			return wire.Errorf(kerr.RequestTimedOut, "node %d is down or has not caught up; try again once it has", nodeID)
		}
		return nil
	})
}

// RemoveVoter makes a voter a learner. It is otherwise like [Quorum.AddVoter].
func (q *Quorum) RemoveVoter(ctx context.Context, nodeID int32, directory [16]byte) error {
	return q.changeVoter(ctx, nodeID, directory, func(s *standing) error {
		if s == nil || !s.Voter {
			return wire.Errorf(kerr.VoterNotFound, "node %d is not a voter with that data folder", nodeID)
		}
		return nil
	})
}

// changeVoter gives or takes a member's vote, if check allows. check is given nil if there is no such member.
func (q *Quorum) changeVoter(ctx context.Context, nodeID int32, directory [16]byte, check func(*standing) error) error {
	_, err := q.submit(ctx, true, func(c *core) (records []metadata.Record, err error) {
		standings := c.standings()
		var target *standing
		for _, s := range standings {
			if s.NodeID == nodeID && (directory == [16]byte{} || directory == s.Directory) {
				target = &s
			}
		}
		if err := check(target); err != nil {
			return nil, err
		}
		if !keepsMajority(standings, target.RaftID) {
			return nil, wire.Errorf(kerr.InvalidRequest,
				"changing the vote of node %d would leave no live majority; start the voters that are down, or add another", nodeID)
		}
		for _, s := range standings {
			member := *s.Member
			if member.RaftID == target.RaftID {
				member.Voter, member.Chosen = !s.Voter, !s.Voter
			} else {
				member.Chosen = s.Chosen || s.Voter
			}
			if member != *s.Member {
				records = append(records, &metadata.MemberRecord{Member: member})
			}
		}
		return records, nil
	})
	return err
}

// RemoveNode forgets a member that is down. It does nothing if there is no such member.
func (q *Quorum) RemoveNode(ctx context.Context, nodeID int32) error {
	_, err := q.submit(ctx, true, func(c *core) ([]metadata.Record, error) {
		member := memberOf(c.ledger.head(), nodeID)
		switch {
		case member == nil:
			return nil, nil
		case !c.isDown(member):
			return nil, wire.Errorf(kerr.InvalidRequest, "node %d is running; stop it first", nodeID)
		}
		return []metadata.Record{&metadata.RemoveMemberRecord{RaftID: member.RaftID}}, nil
	})
	return err
}
