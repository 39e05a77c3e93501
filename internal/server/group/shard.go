// Package group is the group coordinator's state machine: the membership of classic, consumer and share groups,
// and committed offsets. A [Shard] holds the groups of one partition of __consumer_offsets. Invariants:
//   - It reads no clock, does no I/O and starts no goroutine. Equal inputs give equal records and replies.
//   - Every call gets one reply: at once, or, for [Join] and [Sync], when the rebalance allows.
//   - Replay rebuilds what is durable, from a compacted log too: offsets, pending or not, each classic group's
//     last stable or empty generation, and all that the members of other groups have been told.
//     A classic rebalance under way is not durable.
//   - In a consumer group, a partition goes to a member only once its last owner has given it up or been removed.
//   - A classic group's metadata and assignments are opaque, unless its protocol type is "consumer": then they
//     are read to keep its offsets from expiry and deletion, and to make a consumer group of it.
//   - A reply shares no memory that a later input changes.
package group

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/explain"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/group/pattern"
	"github.com/klamm-io/klamm/internal/wire"
)

// Config holds the broker settings that govern groups.
type Config struct {
	InitialRebalanceDelay  time.Duration // group.initial.rebalance.delay.ms
	MinSessionTimeout      time.Duration // group.min.session.timeout.ms
	MaxSessionTimeout      time.Duration // group.max.session.timeout.ms
	MaxSize                int           // group.max.size
	OffsetsRetention       time.Duration // offsets.retention.minutes
	RetentionCheckInterval time.Duration // offsets.retention.check.interval.ms
	MaxOffsetMetadataBytes int           // offset.metadata.max.bytes

	Consumer     config.ConsumerGroups
	MaxShareSize int // group.share.max.size
	// DeletionTimeout is how long nobody may join after a reply of [ErrShareState].
	DeletionTimeout time.Duration
	// Settings returns those of a group that has the given overrides.
	Settings func(overrides map[string]string) config.Group
}

// Limits that no setting changes.
const (
	// maxNameBytes bounds the id of a group, a member, an instance or a rack, a protocol type and a protocol's name.
	maxNameBytes = 4096
	// maxProtocols bounds the protocols that one member offers.
	maxProtocols = 64
	// maxPendingMembers bounds the member ids that one group has handed out and not yet seen used.
	maxPendingMembers = 10_000
	// maxMemberBatches bounds the memory of one group's members, in largest record batches. It is
	// more than one because only one of each member's protocols is stored.
	maxMemberBatches = 16
	// maxModernBatches does the same for a consumer or share group, which can be far larger.
	maxModernBatches = 128
	// maxPatterns bounds the different patterns to which one group's members subscribe.
	maxPatterns = 100
	// maxCommitBatches bounds the records of one commit, in largest record batches.
	maxCommitBatches = 16
	// maxGroups and maxOffsets bound one shard.
	maxGroups  = 100_000
	maxOffsets = 2_000_000
)

// Shard is the [machine.Machine] for groups. Its inputs are pointers to this package's request types,
// each of which names its reply.
type Shard struct {
	config       Config
	groups       map[string]*group
	offsetCount  int                     // Pending ones included.
	transactions map[int64][]offsetPlace // The open ones, by producer id.
	catalog      pattern.Catalog
	timers       machine.Timers
	expiry       machine.Timer // Runs while there are groups.
	bytes        int
	peak         machine.Peak
	touched      []*group // Those whose part of bytes may be out of date.

	turn       *machine.Turn   // That of the input being handled.
	key, value []byte          // Scratch space for records.
	staged     []record.Record // Empty between inputs.
}

// NewShard returns a shard with no groups.
func NewShard(config Config) *Shard {
	s := &Shard{config: config, groups: make(map[string]*group)}
	s.expiry.Fire = s.expireOffsets
	return s
}

// Step implements [machine.Machine].
func (s *Shard) Step(turn *machine.Turn, call machine.Call, input any) {
	s.turn = turn
	switch in := input.(type) {
	case machine.Loaded:
		s.resume()
	case machine.Tick:
		s.timers.FireDue(turn.Now)
	case machine.TopicsDeleted:
		s.dropOffsetsOfTopics(in.Names)
	case *Join:
		s.failIf(call, s.join(call, in))
	case *Sync:
		s.failIf(call, s.sync(call, in))
	case *Heartbeat:
		turn.Reply(call, nil, s.heartbeat(in))
	case *Leave:
		errs, err := s.leave(in)
		turn.Reply(call, errs, err)
	case *MemberHeartbeat:
		beat, err := s.memberHeartbeat(in)
		turn.Reply(call, beat, err)
	case *CommitOffsets:
		errs, err := s.commitOffsets(in)
		turn.Reply(call, errs, err)
	case *FetchOffsets:
		fetched, err := s.fetchOffsets(in)
		turn.Reply(call, fetched, err)
	case *DeleteOffsets:
		errs, err := s.deleteOffsets(in)
		turn.Reply(call, errs, err)
	case *List:
		turn.Reply(call, s.list(), nil)
	case *TakeCensus:
		turn.Reply(call, s.census(), nil)
	case *Describe:
		description, err := s.describe(in)
		turn.Reply(call, description, err)
	case *DescribeModern:
		description, err := s.describeModern(in)
		turn.Reply(call, description, err)
	case *Explain:
		explanation, err := s.explain(in)
		turn.Reply(call, explanation, err)
	case *CheckShareGroup:
		turn.Reply(call, nil, s.checkShareGroup(in))
	case *Delete:
		turn.Reply(call, nil, s.delete(in))
	default:
		panic(fmt.Sprintf("group: input of unknown type %T", input))
	}
	s.flush()
	s.measureTouched()
	if len(s.groups) > 0 && !s.expiry.Running() {
		s.startTimer(&s.expiry, s.config.RetentionCheckInterval)
	}
}

// Deadline implements [machine.Machine].
func (s *Shard) Deadline() time.Time { return s.timers.Next() }

// resume carries on from the replayed records.
func (s *Shard) resume() {
	for _, g := range s.sortedGroups() {
		g.touch()
		g.history.since = s.turn.Now
		g.restore(explain.CoordinatorChanged)
		if c := g.modern; c != nil && g.stored != nil {
			c.dissolve() // A crash cut short a change of type.
		} else if c != nil {
			c.restore()
		}
		s.flush()
		// The topic may have been deleted, or made anew, with no chance to record that here.
		g.dropOffsets(anyTopic, s.isStale)
	}
}

// groupOrNew returns the group with the id, or else a new one that is not yet in the shard,
// so that a refused request leaves nothing behind.
func (s *Shard) groupOrNew(id string) (*group, error) {
	if g := s.groups[id]; g != nil {
		return g, nil
	}
	if len(id) > maxNameBytes {
		return nil, wire.Errorf(kerr.InvalidGroupID, "the group id has %d bytes; use at most %d", len(id), maxNameBytes)
	}
	if len(s.groups) >= maxGroups {
		return nil, wire.Errorf(kerr.PolicyViolation,
			"group %q would share its coordinator partition with %d others, which is the limit; delete unused groups", id, maxGroups)
	}
	if err := s.turn.Memory.Claim(machine.Newcomer, groupBytes+len(id), kerr.PolicyViolation); err != nil {
		return nil, err
	}
	return newGroup(s, id), nil
}

func (s *Shard) sortedGroups() []*group {
	groups := make([]*group, 0, len(s.groups))
	for _, id := range slices.Sorted(maps.Keys(s.groups)) {
		groups = append(groups, s.groups[id])
	}
	return groups
}

func (s *Shard) startTimer(t *machine.Timer, d time.Duration) {
	s.timers.Start(t, s.turn.Now.Add(d))
}

func (s *Shard) failIf(call machine.Call, err error) {
	if err != nil {
		s.turn.Reply(call, nil, err)
	}
}

// Errors holds the outcome of each item of a request, in the request's order. It is nil if all succeeded.
type Errors []error

// At returns the outcome of item i.
func (e Errors) At(i int) error {
	if e == nil {
		return nil
	}
	return e[i]
}

// set records the outcome of item i of n.
func (e *Errors) set(i, n int, err error) {
	if err == nil {
		return
	}
	if *e == nil {
		*e = make(Errors, n)
	}
	(*e)[i] = err
}
