package group

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/wire"
)

// Type is the kind of group that this package implements, as ListGroups names it.
const Type = "classic"

// List asks for all of a shard's groups. The reply is a [][Summary].
type List struct{}

// Summary is a group's line in a listing.
type Summary struct {
	Group        string
	State        State
	ProtocolType string
}

func (s *Shard) list() []Summary {
	summaries := make([]Summary, 0, len(s.groups))
	for _, g := range s.sortedGroups() {
		summaries = append(summaries, g.summary())
	}
	return summaries
}

func (g *group) summary() Summary {
	return Summary{Group: g.id, State: g.state, ProtocolType: g.protocolType}
}

// Describe asks about one group. The reply is a [Description].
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
type Delete struct{ Group string }

func (s *Shard) delete(in *Delete) error {
	g, err := s.existingGroup(in.Group)
	if err != nil {
		return err
	}
	if g.state != Empty {
		return g.errNotEmpty()
	}
	g.dropOffsets(anyTopic, func(TopicPartition, committed) bool { return true })
	for id := range g.pending {
		g.dropPending(id)
	}
	g.writeGroup(nil)
	return nil
}

func (s *Shard) existingGroup(id string) (*group, error) {
	g := s.groups[id]
	if g == nil {
		return nil, wire.Errorf(kerr.GroupIDNotFound, "group %.255q does not exist", id)
	}
	return g, nil
}

func (g *group) errNotEmpty() error {
	return wire.Errorf(kerr.NonEmptyGroup, "group %q is in use (%s); stop its members first", g.id, g.state)
}
