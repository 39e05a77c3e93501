package quorum

import (
	"math"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

func memberOf(image *metadata.Image, nodeID int32) *metadata.Member {
	for member := range image.Members() {
		if member.NodeID == nodeID {
			return member
		}
	}
	return nil
}

func countMembers(image *metadata.Image) (n int) {
	for range image.Members() {
		n++
	}
	return n
}

func isVoter(image *metadata.Image, id uint64) bool {
	member := image.Member(id)
	return member != nil && member.Voter
}

func isSoleVoter(image *metadata.Image, id uint64) bool {
	for member := range image.Members() {
		if member.Voter && member.RaftID != id {
			return false
		}
	}
	return isVoter(image, id)
}

func configurationOf(image *metadata.Image) *raftpb.ConfState {
	configuration := raftpb.EnsureConfState(nil)
	for member := range image.Members() {
		if member.Voter {
			configuration.Voters = append(configuration.Voters, member.RaftID)
		} else {
			configuration.Learners = append(configuration.Learners, member.RaftID)
		}
	}
	return configuration
}

// reconfigure has Raft follow the member records of a committed entry.
func (c *core) reconfigure(before, after *metadata.Image) {
	change := func(kind raftpb.ConfChangeType, member *metadata.Member, what string) {
		c.node.ApplyConfChange(&raftpb.ConfChange{Type: kind.Enum(), NodeId: new(member.RaftID)})
		if c.leads() {
			c.opts.Logger.Info(what, "node", member.NodeID, "address", member.Address)
		}
	}
	for member := range before.Members() {
		if after.Member(member.RaftID) == nil {
			change(raftpb.ConfChangeRemoveNode, member, "a node has left the cluster")
		}
	}
	for member := range after.Members() {
		switch old := before.Member(member.RaftID); {
		case old == nil:
			c.peer(member.RaftID).heard = c.clock
			change(raftpb.ConfChangeAddLearnerNode, member, "a node has joined the cluster")
		case member.Voter && !old.Voter:
			change(raftpb.ConfChangeAddNode, member, "a node has become a voter")
		case !member.Voter && old.Voter:
			change(raftpb.ConfChangeAddLearnerNode, member, "a node has ceased to be a voter")
		}
	}
	if c.leads() && !isVoter(after, c.id) {
		c.abdicate()
	}
}

func (c *core) isDown(member *metadata.Member) bool {
	return member.RaftID != c.id && c.peer(member.RaftID).down
}

// standings returns how the leader finds each member.
func (c *core) standings() (all []standing) {
	recent := time.Now().Add(-c.ticks(electionTicks / 2))
	for member := range c.ledger.head().Members() {
		s := standing{Member: member, leads: true, live: true, caughtUp: true}
		if member.RaftID != c.id {
			p := c.peer(member.RaftID)
			s.leads, s.live = false, !p.down && p.lastHeard.After(recent)
			s.caughtUp = s.live && p.lastCaughtUp.After(recent)
			s.lost = p.down && c.clock-p.downSince >= replaceTicks
		}
		all = append(all, s)
	}
	return all
}

// tendMembers has the leader keep the member records true, and the voters what they should be.
func (c *core) tendMembers() error {
	for c.leads() && c.canDecide(true) && !c.diskFull {
		standings := c.standings()
		records := c.corrections(standings)
		if len(records) == 0 {
			member := nextVoterChange(standings, c.opts.Config.Voters)
			if member == nil {
				break
			}
			changed := *member
			changed.Voter = !member.Voter
			records = append(records, &metadata.MemberRecord{Member: changed})
		}
		if err := c.append(records, true); err != nil {
			return err
		}
	}
	return nil
}

// corrections records what live members say of themselves, and raises the version to what all can read.
func (c *core) corrections(standings []standing) (records []metadata.Record) {
	version := uint64(math.MaxUint64)
	for _, s := range standings {
		claim := s.Member
		if s.leads {
			claim = new(c.greeting().from(c.Identity()).member)
		} else if p := c.peer(s.RaftID); s.live && p.claim != nil {
			claim = p.claim
		}
		now := *s.Member
		now.Address, now.Broker, now.Controller, now.MaxVersion = claim.Address, claim.Broker, claim.Controller, claim.MaxVersion
		if now != *s.Member {
			records = append(records, &metadata.MemberRecord{Member: now})
		}
		version = min(version, now.MaxVersion)
	}
	if version > c.ledger.head().Version {
		records = append(records, &metadata.VersionRecord{Version: version})
	}
	return records
}

func (c *core) warnOfIgnoredVoters() {
	if len(c.opts.Config.Voters) == 0 {
		return
	}
	for member := range c.applied.Members() {
		if member.Chosen {
			c.opts.Logger.Warn("voters have been added or removed by hand, so controller.quorum.voters only says where to find the cluster")
			return
		}
	}
}
