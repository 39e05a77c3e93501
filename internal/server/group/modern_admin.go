package group

import "github.com/twmb/franz-go/pkg/kerr"

// DescribeModern asks about one consumer or share group. The reply is a [ModernDescription].
type DescribeModern struct {
	Group string
	Type  Type
}

// ModernDescription is a consumer or share group, and its members in order of id.
type ModernDescription struct {
	State              State
	Epoch, TargetEpoch int32
	Assignor           string
	Members            []ModernMemberDescription
}

// ModernMemberDescription is one member in a [ModernDescription].
type ModernMemberDescription struct {
	Identity
	Classic              bool
	Epoch                int32
	ClientID, ClientHost string
	RackID               *string
	Topics               []string
	Pattern              string
	Assigned, Target     []TopicPartitions // The first includes what it is giving up.
}

func (s *Shard) describeModern(in *DescribeModern) (ModernDescription, error) {
	if in.Group == "" {
		return ModernDescription{}, kerr.InvalidGroupID
	}
	c, err := s.modernGroup(in.Group, in.Type)
	if err != nil {
		return ModernDescription{}, err
	}
	d := ModernDescription{State: c.state(), Epoch: c.epoch, TargetEpoch: c.targetEpoch, Assignor: c.assignor().Name}
	for _, m := range c.sortedMembers() {
		d.Members = append(d.Members, ModernMemberDescription{
			Identity: m.Identity, Classic: m.isClassic(), Epoch: m.epoch,
			ClientID: m.clientID, ClientHost: m.clientHost, RackID: m.rackID, Topics: m.topics, Pattern: m.pattern,
			Assigned: m.held().namedList(s.turn.Topics), Target: m.target.namedList(s.turn.Topics),
		})
	}
	return d, nil
}

// CheckShareGroup asks whether an id is that of a share group that has no members. The reply has no value.
type CheckShareGroup struct {
	Group  string
	Create bool // If no group has the id, make an empty share group.
	// Commit has the reply wait for a write, so that it cannot come from a coordinator that has been replaced.
	Commit bool
}

func (s *Shard) checkShareGroup(in *CheckShareGroup) error {
	if in.Group == "" {
		return kerr.InvalidGroupID
	}
	find := s.modernGroup
	if in.Create {
		find = s.modernGroupOrDraft
	}
	c, err := find(in.Group, Share)
	if err != nil {
		return err
	}
	c.install()
	if len(c.members) > 0 {
		return c.group.errNotEmpty()
	}
	if in.Commit {
		c.writeEpoch()
	}
	return nil
}
