package group

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/wire"
)

// Type is a kind of group, as ListGroups names it.
type Type string

// The types of group.
const (
	Classic  Type = "classic"  // One of its members assigns the work. A group that only stores offsets is classic too.
	Consumer Type = "consumer" // The coordinator gives each partition to one member (KIP-848).
	Share    Type = "share"    // The coordinator assigns partitions that members may have in common (KIP-932).
)

func (g *group) kind() Type {
	if g.modern != nil {
		return g.modern.kind
	}
	return Classic
}

func (g *group) checkType(want Type) error {
	if g.kind() != want {
		return wire.Errorf(kerr.GroupIDNotFound, "group %q is a %s group, not a %s group", g.id, g.kind(), want)
	}
	return nil
}

// List asks for all of a shard's groups. The reply is a [][Summary].
type List struct{}

// Summary is a group's line in a listing.
type Summary struct {
	Group        string
	Type         Type
	State        State
	ProtocolType string
	Rebalances   int64 // How many have begun since the group was loaded.
}

func (s *Shard) list() []Summary {
	summaries := make([]Summary, 0, len(s.groups))
	for _, g := range s.sortedGroups() {
		summaries = append(summaries, g.summary())
	}
	return summaries
}

func (g *group) summary() Summary {
	if c := g.modern; c != nil {
		return Summary{Group: g.id, Type: c.kind, State: c.state(), ProtocolType: string(c.kind), Rebalances: g.history.count}
	}
	return Summary{Group: g.id, Type: Classic, State: g.state, ProtocolType: g.protocolType, Rebalances: g.history.count}
}

// Describe asks about one classic group. The reply is a [Description].
type Describe struct{ Group string }

// Description is a group and its members. The protocol, the metadata and the assignments
// are given only while the group is stable.
type Description struct {
	Summary
	Protocol string
	Members  []MemberDescription
}

// MemberDescription is one member in a [Description].
type MemberDescription struct {
	Identity
	ClientID, ClientHost string
	Metadata, Assignment []byte
}

func (s *Shard) describe(in *Describe) (Description, error) {
	g, err := s.existingGroup(in.Group)
	if err == nil {
		err = g.checkType(Classic)
	}
	if err != nil {
		return Description{Summary: Summary{Group: in.Group, State: Dead}}, err
	}
	d := Description{Summary: g.summary()}
	for _, m := range g.sortedMembers() {
		described := MemberDescription{Identity: m.Identity, ClientID: m.clientID, ClientHost: m.clientHost}
		if g.state == Stable {
			d.Protocol, described.Metadata, described.Assignment = g.protocol, m.metadata(g.protocol), m.assignment
		}
		d.Members = append(d.Members, described)
	}
	return d, nil
}

// Delete removes a group that has no members, with its offsets. The reply has no value.
type Delete struct {
	Group string
	// ShareStateGone says that a share group's delivery state has been deleted. Until then the reply is [ErrShareState].
	ShareStateGone bool
	Nonce          [16]byte // Random, and the same in both steps of one deletion.
}

// ErrShareState asks for a share group's delivery state to be deleted first, so that a failure cannot orphan it.
// Meanwhile nobody may join: the group would then stay, and have lost its place in each partition.
var ErrShareState = errors.New("the share group still has its delivery state")

func (s *Shard) delete(in *Delete) error {
	g, err := s.existingGroup(in.Group)
	if err != nil {
		return err
	}
	if g.hasMembers() {
		return g.errNotEmpty()
	}
	switch c := g.modern; {
	case g.kind() != Share:
	case !in.ShareStateGone:
		c.closedUntil, c.closedBy = s.turn.Now.Add(s.config.DeletionTimeout), in
		return ErrShareState
	case c.closedBy == nil || c.closedBy.Nonce != in.Nonce: // It may have state again, which would be orphaned.
		return wire.Errorf(kerr.CoordinatorLoadInProgress, "the deletion of share group %q was interrupted; try again", g.id)
	}
	g.dropOffsets(anyTopic, func(TopicPartition, committed) bool { return true })
	for id := range g.pending {
		g.dropPending(id)
	}
	g.erase()
	return nil
}

// erase deletes a group that has neither members nor offsets.
func (g *group) erase() {
	if g.modern == nil {
		g.writeGroup(nil)
		return
	}
	g.modern.dissolve()
	g.keepIfUsed()
	g.shard.flush()
}

func (s *Shard) existingGroup(id string) (*group, error) {
	g := s.groups[id]
	if g == nil {
		return nil, wire.Errorf(kerr.GroupIDNotFound, "group %.255q does not exist", id)
	}
	return g, nil
}

func (g *group) errNotEmpty() error {
	return wire.Errorf(kerr.NonEmptyGroup, "group %q is in use (%s); stop its members first", g.id, g.summary().State)
}
