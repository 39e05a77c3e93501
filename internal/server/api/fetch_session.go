package api

import (
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/wire"
)

// fetchPartitionBytes is roughly what a session keeps for each partition, beside its topic's name.
const fetchPartitionBytes = 400

// fetchSession is the partitions that a consumer follows (KIP-227). A Fetch with no session has one for
// its duration. One request at a time uses it.
//
// Each partition is either pending, and read by the next request, or watched. So a request costs in proportion
// to the partitions that have news, however many are idle.
type fetchSession struct {
	partitions  map[partitionRef]*fetchPartition
	pending     []*fetchPartition // In the order in which they get their share of a reply.
	spare       []*fetchPartition // Left by an earlier request, for reuse.
	sizeBytes   int
	timer       *time.Timer
	aclRevision uint64 // That of the ACLs by which the watched partitions were last checked.

	reply    wire.FetchReply
	outcomes []wire.FetchReplyPartition // The reply's topics point into it.
	served   []*fetchPartition          // Scratch space for rotate.

	wake    chan struct{} // Gets a send when changed grows.
	mu      sync.Mutex
	changed []*fetchPartition // Those whose watches have fired.

	cached
}

func newFetchSession() *fetchSession {
	s := &fetchSession{
		partitions: map[partitionRef]*fetchPartition{},
		wake:       make(chan struct{}, 1),
		timer:      time.NewTimer(time.Hour),
	}
	s.timer.Stop()
	return s
}

// update takes in the partitions that a request adds, changes and drops. Of two mentions, the later counts.
func (s *fetchSession) update(req *kmsg.FetchRequest) {
	for _, topic := range req.Topics {
		for i := range topic.Partitions {
			asked := &topic.Partitions[i]
			p := s.partition(partitionRef{topicRef{topic.Topic, topic.TopicID}, asked.Partition})
			p.offset, p.maxBytes = asked.FetchOffset, int(asked.PartitionMaxBytes)
			p.leaderEpoch, p.lastFetchedEpoch = asked.CurrentLeaderEpoch, asked.LastFetchedEpoch
			s.makePending(p)
		}
	}
	if len(req.ForgottenTopics) == 0 {
		return
	}
	for _, topic := range req.ForgottenTopics {
		for _, n := range topic.Partitions {
			s.forget(partitionRef{topicRef{topic.Topic, topic.TopicID}, n})
		}
	}
	s.pending = slices.DeleteFunc(s.pending, func(p *fetchPartition) bool { return p.forgotten })
}

func (s *fetchSession) partition(ref partitionRef) *fetchPartition {
	p := s.partitions[ref]
	if p == nil {
		if last := len(s.spare) - 1; last >= 0 {
			p, s.spare = s.spare[last], s.spare[:last]
		} else {
			p = new(fetchPartition)
		}
		*p = fetchPartition{session: s, partitionRef: ref, told: partitionBounds{-1, -1, -1}}
		p.watch.Watcher = p
		s.partitions[ref] = p
		s.sizeBytes += fetchPartitionBytes + len(ref.name)
	}
	return p
}

func (s *fetchSession) forget(ref partitionRef) {
	if p := s.partitions[ref]; p != nil {
		p.watch.Disarm()
		p.forgotten = true
		delete(s.partitions, ref)
		s.sizeBytes -= fetchPartitionBytes + len(ref.name)
	}
}

func (s *fetchSession) makePending(p *fetchPartition) {
	if !p.pending && !p.forgotten {
		p.pending = true
		s.pending = append(s.pending, p)
	}
}

// collectPending makes the partitions that have changed pending, and returns all that are.
func (s *fetchSession) collectPending() []*fetchPartition {
	select {
	case <-s.wake: // It is for changes that are about to be collected.
	default:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.changed {
		s.makePending(p)
	}
	s.changed = emptied(s.changed)
	return s.pending
}

// watchPending sees to it that wake gets a send once a pending partition differs from its last reading,
// unless that failed.
func (s *fetchSession) watchPending() {
	for _, p := range s.pending {
		if p.found.ErrorCode == 0 && !p.watch.Arm(p.source, p.seen) {
			notify.Send(s.wake)
			return
		}
	}
}

func (s *fetchSession) releaseRecords() {
	for _, p := range s.pending {
		if p.found.Records != nil {
			p.found.Records.Release()
			p.found.Records = nil
		}
	}
}

// buildReply hands what was found over to a reply, which is valid until the next is built.
func (s *fetchSession) buildReply(full bool) *wire.FetchReply {
	s.outcomes = slices.Grow(emptied(s.outcomes), len(s.pending))
	s.reply = wire.FetchReply{SessionID: s.id, Topics: emptied(s.reply.Topics)}
	for _, p := range s.pending {
		if full || p.hasNews() {
			s.addToReply(p)
		}
	}
	return &s.reply
}

func (s *fetchSession) addToReply(p *fetchPartition) {
	topics := s.reply.Topics
	if n := len(topics); n == 0 || p.topicRef != (topicRef{topics[n-1].Name, topics[n-1].ID}) {
		topics = append(topics, wire.FetchReplyTopic{Name: p.name, ID: p.id})
	}
	last := &topics[len(topics)-1]
	s.outcomes = append(s.outcomes, p.found)
	last.Partitions = s.outcomes[len(s.outcomes)-1-len(last.Partitions):]
	s.reply.Topics = topics
	p.served, p.found.Records = p.found.Records != nil, nil
}

// rotate readies the session for the request after a reply. Partitions that are caught up are watched instead of
// read. Those that were sent records go to the back, so that a busy partition cannot starve the others.
func (s *fetchSession) rotate() {
	s.pending = slices.DeleteFunc(s.pending, func(p *fetchPartition) bool {
		p.told = p.bounds()
		if p.served {
			p.served = false
			s.served = append(s.served, p)
			return true
		}
		idle := p.caughtUp && p.found.ErrorCode == 0 && p.watch.Arm(p.source, p.seen)
		p.pending = !idle
		return idle
	})
	s.pending = append(s.pending, s.served...)
	s.served = emptied(s.served)
}

// close withdraws the session from the partitions.
func (s *fetchSession) close() {
	s.releaseRecords()
	for _, p := range s.partitions {
		p.watch.Disarm()
	}
}

// reset empties a closed session that lasted one request, and keeps its memory for another.
func (s *fetchSession) reset() {
	s.spare = append(s.spare, s.pending...)
	clear(s.partitions)
	s.pending, s.changed, s.sizeBytes = emptied(s.pending), emptied(s.changed), 0
}
