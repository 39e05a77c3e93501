package group

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/wire"
)

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

func (tp TopicPartition) compare(other TopicPartition) int {
	return cmp.Or(cmp.Compare(tp.Topic, other.Topic), cmp.Compare(tp.Partition, other.Partition))
}

// Position is what a consumer commits for one partition.
type Position struct {
	Offset      int64
	LeaderEpoch int32
	Metadata    string
}

// NoPosition is what is fetched for a partition with no commit.
var NoPosition = Position{Offset: -1, LeaderEpoch: -1}

var noTopicID [16]byte

// committed is a stored position.
type committed struct {
	Position
	topicID  [16]byte // Tells the topic from a later one of the same name. Zero if the record had none.
	commitMs int64
	expireMs int64 // Zero unless the client chose a retention of its own.
}

// CommitOffsets stores positions. Those that are valid are stored together or not at all, unless they need more
// than one batch: then a crash before the reply may keep only the first. A negative generation marks a client
// that is no member, which may commit only to an empty group.
// The reply is [Errors]. If it comes with an error, that stands for each partition that has none of its own.
type CommitOffsets struct {
	Group string
	Identity
	Generation  int32 // In a consumer group, the member's epoch.
	ClassicOnly bool  // The request is too old to carry such an epoch.
	RetentionMs int64 // Replaces the broker's retention, unless negative.
	Commits     []Commit
	// Transaction, unless nil, keeps the positions pending until that producer's transaction ends.
	// The step then writes no other records.
	Transaction *Producer
}

// Commit is one partition of [CommitOffsets].
type Commit struct {
	TopicPartition
	Position
	TopicID     [16]byte // Unless zero, the id that the topic must have.
	TimestampMs int64    // If positive, the time of the commit.
}

func (s *Shard) commitOffsets(in *CommitOffsets) (errs Errors, err error) {
	for i := range in.Commits {
		errs.set(i, len(in.Commits), s.checkPartition(in.Commits[i].TopicPartition, in.Commits[i].TopicID))
	}
	g, err := s.groupToCommit(in, errs)
	if err != nil {
		return errs, err
	}
	maxMetadataBytes := min(s.config.MaxOffsetMetadataBytes, math.MaxInt16) // The record has a 16-bit length.
	for i := range in.Commits {
		if errs.At(i) == nil && len(in.Commits[i].Metadata) > maxMetadataBytes {
			errs.set(i, len(in.Commits), kerr.OffsetMetadataTooLarge)
		}
	}
	if err := g.admitCommit(in, errs); err != nil {
		return errs, err
	}
	for i := range in.Commits {
		if c := &in.Commits[i]; errs.At(i) == nil {
			g.writeOffset(c.TopicPartition, s.stamp(c, in.RetentionMs), in.Transaction)
		}
	}
	return errs, nil
}

// admitCommit checks that there is room for the positions that have no error.
func (g *group) admitCommit(in *CommitOffsets, errs Errors) error {
	s, size, added, growth, lastTopic := g.shard, 0, 0, 0, ""
	for i := range in.Commits {
		c := &in.Commits[i]
		if errs.At(i) != nil {
			continue
		}
		size, growth = size+offsetRecordBytes(g.id, c), growth+g.growthBy(c, in.Transaction)
		if g.hasPlaceFor(c.TopicPartition, in.Transaction) {
			continue
		}
		if added++; c.Topic != lastTopic && g.offsets[c.Topic] == nil {
			growth, lastTopic = growth+topicBytes+len(c.Topic), c.Topic
		}
	}
	if added > 0 && s.offsetCount+added > maxOffsets {
		return wire.Errorf(kerr.InvalidCommitOffsetSize,
			"the coordinator partition of group %q is limited to %d offsets; delete unused groups", g.id, maxOffsets)
	}
	// A consumer commits all its partitions at once, and cannot be told to split them.
	if limit := maxCommitBatches * s.turn.MaxBatchBytes; !s.turn.Reserve(size) && size > limit {
		return wire.Errorf(kerr.InvalidCommitOffsetSize,
			"a commit of group %q takes %d bytes, and the limit is %d; commit fewer partitions at once, or %s",
			g.id, size, limit, raiseBatchLimit)
	}
	return s.turn.Memory.Claim(machine.Lasting, growth, kerr.InvalidCommitOffsetSize)
}

// groupToCommit checks that the client may commit. A classic group takes a member's commit as a heartbeat.
func (s *Shard) groupToCommit(in *CommitOffsets, errs Errors) (*group, error) {
	if in.Generation >= 0 {
		if _, err := s.existingGroup(in.Group); err != nil {
			return nil, err
		}
	}
	g, err := s.groupOrNew(in.Group)
	// Producers from before KIP-447 cannot say for which member they commit.
	anonymous := in.Transaction != nil && in.Identity == Identity{}
	switch {
	case err != nil:
		return nil, err
	case g.kind() == Share:
		return nil, g.checkType(Consumer)
	case in.Generation < 0 && (!g.hasMembers() || anonymous):
		return g, nil
	case g.modern != nil:
		return g, g.modern.checkCommit(in, errs)
	}
	m, err := g.findInGeneration(in.Identity, in.Generation)
	if err != nil || in.Transaction != nil {
		return g, err
	}
	if g.state == CompletingRebalance {
		return nil, kerr.RebalanceInProgress // It does not yet know what it owns in this generation.
	}
	g.keepAlive(m)
	return g, nil
}

// checkPartition refuses a partition that does not exist. Unless id is zero, its topic must have that id.
func (s *Shard) checkPartition(tp TopicPartition, id [16]byte) error {
	switch topic := s.turn.Topic(tp.Topic); {
	case id != noTopicID && (topic == nil || topic.ID != id):
		return kerr.UnknownTopicID
	case topic == nil || tp.Partition < 0 || int(tp.Partition) >= len(topic.Partitions):
		return kerr.UnknownTopicOrPartition
	}
	return nil
}

// stamp completes a valid commit with its topic's id and its times.
func (s *Shard) stamp(c *Commit, retentionMs int64) committed {
	nowMs := s.turn.Now.UnixMilli()
	stamped := committed{Position: c.Position, topicID: s.turn.Topic(c.Topic).ID, commitMs: nowMs}
	if c.TimestampMs > 0 {
		stamped.commitMs = c.TimestampMs
	}
	if retentionMs >= 0 {
		stamped.expireMs = nowMs + min(retentionMs, math.MaxInt64-nowMs)
		stamped.LeaderEpoch = -1 // No request or record has room for both.
	}
	return stamped
}

// FetchOffsets reads a group's positions. The reply is a [][Fetched].
type FetchOffsets struct {
	Group         string
	All           bool             // Every position that the group has, sorted by topic and partition.
	Partitions    []TopicPartition // Otherwise these, in this order.
	RequireStable bool             // Refuse the partitions that have a pending offset (KIP-447).

	// Unless MemberID is nil, a consumer group must have that member at that epoch.
	MemberID    *string
	MemberEpoch int32
}

// Fetched is one partition's position.
type Fetched struct {
	TopicPartition
	Position
	Err error
}

func (s *Shard) fetchOffsets(in *FetchOffsets) ([]Fetched, error) {
	g := s.groups[in.Group]
	if g == nil {
		g = new(group)
	}
	if in.MemberID != nil && g.kind() == Consumer {
		if err := g.modern.checkFetch(in); err != nil {
			return nil, err
		}
	}
	fetch := func(tp TopicPartition, ofTopic map[int32]committed) Fetched {
		if in.RequireStable && g.pendingOffsets[tp] != nil {
			return Fetched{tp, NoPosition, kerr.UnstableOffsetCommit}
		}
		// A stale offset lingers if a pending one, for a new topic of that name, kept its tombstone away.
		if c, ok := ofTopic[tp.Partition]; ok && !s.isStale(tp, c) {
			return Fetched{tp, c.Position, nil}
		}
		return Fetched{tp, NoPosition, nil}
	}
	if in.All {
		return g.fetchAll(fetch), nil
	}
	fetched := make([]Fetched, len(in.Partitions))
	for i, tp := range in.Partitions {
		fetched[i] = fetch(tp, g.offsets[tp.Topic])
	}
	return fetched, nil
}

// fetchAll fetches each partition that has an offset, in order.
func (g *group) fetchAll(fetch func(TopicPartition, map[int32]committed) Fetched) []Fetched {
	topics, count := make([]string, 0, len(g.offsets)), 0
	for topic, ofTopic := range g.offsets {
		topics, count = append(topics, topic), count+len(ofTopic)
	}
	slices.Sort(topics)
	fetched, numbers := make([]Fetched, 0, count), []int32(nil)
	for _, topic := range topics {
		ofTopic := g.offsets[topic]
		numbers = slices.AppendSeq(numbers[:0], maps.Keys(ofTopic))
		slices.Sort(numbers)
		for _, n := range numbers {
			fetched = append(fetched, fetch(TopicPartition{Topic: topic, Partition: n}, ofTopic))
		}
	}
	return fetched
}

// DeleteOffsets removes positions in topics that the group is not consuming (KIP-496). The reply is [Errors].
type DeleteOffsets struct {
	Group      string
	Partitions []TopicPartition
}

func (s *Shard) deleteOffsets(in *DeleteOffsets) (Errors, error) {
	if in.Group == "" {
		return nil, kerr.InvalidGroupID
	}
	g, err := s.existingGroup(in.Group)
	if err != nil {
		return nil, err
	}
	if g.kind() == Share {
		return nil, g.checkType(Consumer)
	}
	if g.state != Empty && g.protocolType != consumerProtocolType {
		return nil, g.errNotEmpty()
	}
	var errs Errors
	subscribed := g.subscription()
	for i, tp := range in.Partitions {
		err := s.checkPartition(tp, noTopicID)
		if err == nil && subscribed.includes(tp.Topic) {
			err = kerr.GroupSubscribedToTopic
		}
		errs.set(i, len(in.Partitions), err)
		if _, exists := g.latestOffset(tp); exists && err == nil {
			g.writeOffsetTombstone(tp)
		}
	}
	return errs, nil
}
