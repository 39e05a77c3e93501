package quorum

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

const (
	maxMembers     = 1000
	maxAnswerBytes = 1 << 20
)

// answer is the reply to a greeting on a Join link, which then ends.
type answer struct {
	From greeting
	// Leader is the address of the leader, if that is known and is another node.
	Leader string `json:",omitempty"`
	// Seat is for a member that has no log yet.
	Seat *seat `json:",omitempty"`
	// NotMember is the leader's word that the caller's log gives it no place in the cluster.
	NotMember bool `json:",omitempty"`
	// A Refusal is final, and an Obstacle may pass.
	Refusal, Obstacle string `json:",omitempty"`
}

// seat is a place in a cluster.
type seat struct {
	ClusterID string
	Lineage   uint64
	NodeID    int32
	Peers     []string
	// Founding is the snapshot with which the log begins, while that is all that is committed. So the founders need
	// nothing more of the one that wrote it.
	Founding []byte `json:",omitempty"`
}

// refusal is an error that asking again will not mend.
type refusal struct{ error }

// answerQuestion serves a Join link.
func (q *Quorum) answerQuestion(conn *link.Conn) {
	ctx, cancel := context.WithTimeout(q.running, q.ticks(sessionTicks-electionTicks))
	defer cancel()
	caller, from, err := q.receiveGreeting(conn)
	if err != nil {
		return
	}
	a := answer{From: q.greeting()}
	if conn.Peer.Incarnation != q.incarnation {
		err = q.consider(ctx, caller, from, &a)
	}
	if _, final := errors.AsType[refusal](err); final || errors.Is(err, errCopy) {
		a.Refusal = err.Error()
	} else if err != nil {
		a.Obstacle = err.Error()
	}
	_ = conn.SetWriteDeadline(time.Now().Add(q.ticks(sessionTicks))) // This fails only if the write would.
	_ = sendJSON(conn, a)                                            // The caller will ask again.
}

// consider fills in the answer to a caller.
func (q *Quorum) consider(ctx context.Context, caller greeting, from introduction, a *answer) error {
	folder := q.view.folder()
	if ours := folder.identity.ClusterID; caller.WantedCluster != "" && ours != "" && caller.WantedCluster != ours {
		return refusal{fmt.Errorf("it belongs to cluster %q, not to cluster %q; correct cluster.id", ours, caller.WantedCluster)}
	}
	if folder.committed == nil && caller.HasLog {
		notify.Send(q.nudge) // The caller may have a seat for this node.
	}
	if folder.committed == nil || !q.view.isServing() {
		return nil
	}
	leader, _ := q.Leader()
	if !leader.Self {
		a.Leader = leader.Address
	}
	if caller.HasLog {
		if from.member.Directory == folder.identity.Directory && !q.view.isStarted() {
			return nil // This node may be the copy.
		}
		err := q.introduce(ctx, from)
		if err == nil && leader.Self && folder.committed.Member(from.member.RaftID) == nil {
			a.NotMember, err = q.lacks(ctx, from.member.RaftID)
		}
		if down, _ := q.Down(); err == nil && !a.NotMember && slices.Contains(down, from.member.NodeID) {
			err = q.errUnreachable(caller)
		}
		return err
	}
	if leader.Self && folder.committed.Member(from.member.RaftID) == nil {
		if err := q.admit(ctx, folder.committed, from.member); err != nil {
			return err
		}
		folder = q.view.folder()
	}
	a.Seat = seatIn(folder.committed, folder.identity, from.member.RaftID)
	return nil
}

// errUnreachable is for a member that reaches the leader, and is down all the same.
func (q *Quorum) errUnreachable(caller greeting) error {
	remedy := "check advertised.listeners and the network"
	if cfg := q.opts.Config; cfg.Secured() && cfg.ClusterSecret == "" && !caller.Controller {
		remedy += ", and that the controllers have the settings of the inter-broker listener, since they dial it too"
	}
	return fmt.Errorf("the leader cannot reach this node at %s; %s", caller.Address, remedy)
}

// seatIn returns a member's seat in a committed image, or nil. A folder with no log that is listed there has promised
// nothing: had it ever had a log, it would have been given a new id.
func seatIn(image *metadata.Image, cluster link.Identity, id uint64) *seat {
	member := image.Member(id)
	if member == nil {
		return nil
	}
	s := &seat{ClusterID: cluster.ClusterID, Lineage: cluster.Lineage, NodeID: member.NodeID, Peers: peersOf(image, id)}
	if image.Index == foundingIndex {
		s.Founding = image.Snapshot()
	}
	return s
}

// lacks reports whether the cluster surely has no such member.
func (q *Quorum) lacks(ctx context.Context, id uint64) (bool, error) {
	var member *metadata.Member
	_, err := q.Commit(ctx, func(head *metadata.Image) []metadata.Record {
		member = head.Member(id)
		return nil
	})
	return err == nil && member == nil, err
}

// admit makes a node a learner, in place of any member with its node id that is down.
func (q *Quorum) admit(ctx context.Context, committed *metadata.Image, newcomer metadata.Member) error {
	if old := memberOf(committed, newcomer.NodeID); old != nil {
		there, ok := q.whoIsAt(ctx, targetAt(old.Address, old))
		if old.Directory == q.Identity().Directory || ok && there.Directory == old.Directory {
			return refusal{fmt.Errorf("node %d is already running at %s; give this node another node.id, or stop that one",
				old.NodeID, old.Address)}
		}
	}
	_, err := q.submit(ctx, true, func(c *core) ([]metadata.Record, error) { return c.admission(newcomer) })
	return err
}

func (c *core) admission(newcomer metadata.Member) (records []metadata.Record, err error) {
	head := c.ledger.head()
	if head.Member(newcomer.RaftID) != nil {
		return nil, nil
	}
	if err := checkVersion(head, newcomer.MaxVersion); err != nil {
		return nil, refusal{err}
	}
	if newcomer.NodeID <= datadir.NoNodeID {
		newcomer.NodeID = lowestFreeID(head, c.opts.Config.Voters)
	}
	switch old := memberOf(head, newcomer.NodeID); {
	case old == nil && countMembers(head) >= maxMembers:
		return nil, refusal{fmt.Errorf("the cluster has %d nodes, which is the limit; unregister those that are gone", maxMembers)}
	case old == nil:
	case !c.isDown(old):
		return nil, fmt.Errorf("the node that had id %d is not yet known to be down", old.NodeID)
	default:
		newcomer.Chosen = old.Chosen
		records = append(records, &metadata.RemoveMemberRecord{RaftID: old.RaftID})
	}
	return append(records, &metadata.MemberRecord{Member: newcomer}), nil
}

func lowestFreeID(image *metadata.Image, voters []config.Voter) int32 {
	for id := int32(1); ; id++ {
		if memberOf(image, id) == nil && image.Broker(id) == nil && !slices.ContainsFunc(voters, hasNodeID(id)) {
			return id
		}
	}
}

func hasNodeID(id int32) func(config.Voter) bool {
	return func(voter config.Voter) bool { return voter.NodeID == id }
}
