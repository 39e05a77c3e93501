package group

import (
	"encoding/binary"
	"hash/fnv"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/explain"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// A target costs about as much as the group has members, subscriptions and partitions. Above freeWork of those,
// the next one waits for pausePerWork each, so that a crowd that arrives together shares a few targets.
// The pause has a bound, since the partitions of a member that has gone lie idle meanwhile.
const (
	freeWork     = 1000
	pausePerWork = 20 * time.Microsecond
	maxPause     = 5 * time.Second
)

var assignors = map[string]assign.Assignor{
	assign.Uniform.Name: assign.Uniform, assign.Range.Name: assign.Range,
}

// timing is the group's settings for its kind.
type timing struct{ session, heartbeat, assignment time.Duration }

// follow raises the epoch if the members have changed, or their topics. Call it before the members' own
// records are written, so that no prefix of the log has the change without the epoch. A change of members is
// the caller's to note.
func (c *modernGroup) follow(membersChanged bool) {
	image := c.shard.turn.Topics
	if c.imageIndex != image.Index || c.timing == (timing{}) {
		c.imageIndex = image.Index
		s := c.shard.config.Settings(image.GroupConfigs(c.group.id))
		c.timing = timing{s.ConsumerSessionTimeout, s.ConsumerHeartbeatInterval, s.ConsumerAssignmentInterval}
		if c.kind == Share {
			c.timing = timing{s.ShareSessionTimeout, s.ShareHeartbeatInterval, s.ShareAssignmentInterval}
		}
	} else if !membersChanged && !c.behind {
		return
	}
	hash := hashTopics(c.subscribedTopics())
	// After a load, the patterns that are behind have yet to find topics that the members already have.
	if c.behind = c.patternsBehind(); membersChanged || hash != c.topicsHash && !c.behind {
		c.epoch, c.topicsHash, c.changedAt = c.epoch+1, hash, c.shard.turn.Now
		c.writeEpoch()
		if !membersChanged && len(c.members) > 0 {
			c.group.note(explain.Change{Cause: explain.TopicsChanged})
		}
	}
}

func (c *modernGroup) patternsBehind() bool {
	for _, p := range c.patterns {
		if p.Behind() {
			return true
		}
	}
	return false
}

func (c *modernGroup) topicsOf(p *sharedPattern) (names []string, version uint64) {
	turn := c.shard.turn
	c.group.touch()
	return p.Topics(turn.Topics, turn.Now, !turn.Memory.Exhausted())
}

// subscribedTopics returns by name the topics that exist, and that some member names or matches.
func (c *modernGroup) subscribedTopics() map[string]*metadata.Topic {
	image, topics := c.shard.turn.Topics, make(map[string]*metadata.Topic, len(c.names))
	for name := range c.names {
		if topic := image.Topic(name); topic != nil {
			topics[name] = topic
		}
	}
	for _, p := range c.patterns {
		matched, _ := c.topicsOf(p)
		for _, name := range matched {
			topics[name] = image.Topic(name)
		}
	}
	return topics
}

// hashTopics is a sum, so that the order does not matter.
func hashTopics(topics map[string]*metadata.Topic) (sum int64) {
	hash, b := fnv.New64a(), []byte(nil)
	for _, topic := range topics {
		b = append(binary.BigEndian.AppendUint32(b[:0], uint32(len(topic.Partitions))), topic.ID[:]...)
		hash.Reset()
		_, _ = hash.Write(b) // It never fails.
		sum += int64(hash.Sum64())
	}
	return sum
}

// matched returns the topics that match the member's pattern, whether or not it may see them.
func (c *modernGroup) matched(m *modernMember) (names []string, version uint64) {
	if m.pattern == "" {
		return nil, 0
	}
	return c.topicsOf(c.patterns[m.pattern])
}

// screen finds the matching topics that the member may not see, and reports whether those have changed.
func (c *modernGroup) screen(m *modernMember, maySee func(string) bool) bool {
	names, version := c.matched(m)
	if version == m.screened && version != 0 {
		return false
	}
	before := m.hidden
	m.hidden, m.screened = nil, version
	for _, name := range names {
		if !maySee(name) {
			m.hidden = append(m.hidden, name)
		}
	}
	if len(before)+len(m.hidden) > 0 {
		c.weigh(m)
	}
	return !slices.Equal(before, m.hidden)
}

func (c *modernGroup) subscribes(m *modernMember, topic string) bool {
	matched, _ := c.matched(m)
	return contains(m.topics, topic) || contains(matched, topic) && !contains(m.hidden, topic)
}

func contains(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

// assignor returns the one that most members ask for. The broker's order breaks a tie.
func (c *modernGroup) assignor() assign.Assignor {
	if c.kind == Share {
		return assign.Simple
	}
	votes := make(map[string]int)
	for _, m := range c.members {
		votes[m.assignor]++
	}
	offered := c.shard.config.Consumer.Assignors
	return assignors[slices.MaxFunc(offered, func(a, b string) int { return votes[a] - votes[b] })]
}

// retarget makes the target assignment for the group's epoch, unless it has one or it is too soon.
func (c *modernGroup) retarget() error {
	turn := c.shard.turn
	if c.targetEpoch >= c.epoch || turn.Now.Before(c.nextTarget) {
		return c.noTarget
	}
	members := c.sortedMembers()
	targets, work := c.plan(members)
	c.nextTarget = turn.Now.Add(max(c.timing.assignment, min(time.Duration(work-freeWork)*pausePerWork, maxPause)))
	added := -c.vacated
	for i, m := range members {
		if c.noTarget = c.checkFits(m, targets[i]); c.noTarget != nil {
			return c.noTarget
		}
		added += len(targets[i]) - len(m.target)
	}
	if c.noTarget = c.shard.claimPassing(partitionBytes * added); c.noTarget != nil {
		return c.noTarget
	}
	for i, m := range members {
		if !slices.Equal(m.target, targets[i]) {
			m.target = targets[i]
			c.writeTarget(m)
		}
	}
	c.writeTargetEpoch()
	return nil
}

// plan runs the assignor, which leaves what it can where the last target had it.
func (c *modernGroup) plan(members []*modernMember) (targets []partitionSet, work int) {
	image, sizes := c.shard.turn.Topics, make(map[string]int32)
	for name, topic := range c.subscribedTopics() {
		sizes[name] = int32(len(topic.Partitions))
		work += len(topic.Partitions)
	}
	asks := make([]assign.Member, len(members))
	for i, m := range members {
		matched, _ := c.matched(m)
		topics := slices.DeleteFunc(slices.Clone(matched), func(name string) bool { return contains(m.hidden, name) })
		asks[i] = assign.Member{ID: m.MemberID, InstanceID: orEmpty(m.InstanceID), HeardAt: m.session.At().Add(-c.sessionTimeout(m))}
		asks[i].Topics, asks[i].Owned = append(topics, m.topics...), m.target.named(image)
		work += 1 + len(asks[i].Topics)
	}
	plan := c.assignor().Assign(asks, sizes)
	for _, m := range members {
		targets = append(targets, setOfNamed(image, plan[m.MemberID]))
	}
	return targets, work
}

// checkFits refuses to give a member more than one record can list.
func (c *modernGroup) checkFits(m *modernMember, partitions partitionSet) error {
	size, limit := assignmentRecordBytes(c.group.id, m.MemberID, partitions), c.shard.turn.MaxBatchBytes
	if size <= limit {
		return nil
	}
	return wire.Errorf(kerr.UnknownServerError,
		"the %d partitions of one member of group %q take %d bytes, and a batch holds %d; %s",
		len(partitions), c.group.id, size, limit, raiseBatchLimit)
}

// subscription is what keeps the group's offsets from expiry and deletion.
func (c *modernGroup) subscription() (s subscription) {
	for name := range c.subscribedTopics() {
		put(&s.topics, name, true)
	}
	s.unknown = c.patternsBehind()
	return s
}
