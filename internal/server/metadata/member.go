package metadata

import (
	"fmt"
	"iter"
)

// Member is a data folder that holds a copy of the metadata log.
type Member struct {
	RaftID    uint64
	NodeID    int32
	Directory [16]byte
	// Address is the HOST:PORT at which other members reach it.
	Address string
	// Broker says that the node has that role, so that it counts as one before it registers.
	Broker bool
	// Controller says that the node has that role, without which it never votes.
	Controller bool
	Voter      bool
	// Chosen says that an operator wants it to vote. Once any member is chosen, only the chosen vote.
	Chosen bool
	// MaxVersion is the highest [Image.Version] that its release can read.
	MaxVersion uint64
}

// Member returns the member with that Raft id, or nil.
func (im *Image) Member(raftID uint64) *Member {
	member, _ := im.members.get(numberKey(raftID))
	return member
}

// Members yields every member, in order of Raft id.
func (im *Image) Members() iter.Seq[*Member] {
	return func(yield func(*Member) bool) {
		im.members.all(func(_ string, member *Member) bool { return yield(member) })
	}
}

// MemberCount returns the number of members.
func (im *Image) MemberCount() int { return im.members.len() }

// MemberRecord adds a member, or replaces the one with its Raft id.
type MemberRecord struct{ Member }

func (*MemberRecord) kind() kind { return memberV0 }

func (r *MemberRecord) code(c *codec) {
	c.uint64(&r.RaftID)
	c.int32(&r.NodeID)
	c.uuid(&r.Directory)
	c.string(&r.Address)
	c.bool(&r.Broker)
	c.bool(&r.Controller)
	c.bool(&r.Voter)
	c.bool(&r.Chosen)
	c.uint64(&r.MaxVersion)
}

func (r *MemberRecord) apply(d *draft) error {
	d.members.set(numberKey(r.RaftID), new(r.Member))
	return nil
}

// RemoveMemberRecord forgets a member.
type RemoveMemberRecord struct{ RaftID uint64 }

func (*RemoveMemberRecord) kind() kind { return removeMemberV0 }

func (r *RemoveMemberRecord) code(c *codec) { c.uint64(&r.RaftID) }

func (r *RemoveMemberRecord) apply(d *draft) error {
	d.members.delete(numberKey(r.RaftID))
	return nil
}

// VersionRecord raises [Image.Version].
type VersionRecord struct{ Version uint64 }

func (*VersionRecord) kind() kind { return versionV0 }

func (r *VersionRecord) code(c *codec) { c.uint64(&r.Version) }

func (r *VersionRecord) apply(d *draft) error {
	if r.Version < d.Version {
		return fmt.Errorf("the metadata version would go back from %d to %d", d.Version, r.Version)
	}
	d.Version = r.Version
	return nil
}
