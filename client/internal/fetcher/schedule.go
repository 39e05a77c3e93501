package fetcher

import (
	"context"
	"time"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	// maxChunks lets one reply arrive while the one before it is read.
	maxChunks = 2
	// expandedShare is the part of the buffer, as a divisor, at which the reader stops expanding batches for a loop
	// that still holds the earlier ones.
	expandedShare = 4
)

// source is a broker that some of the partitions are read from. It has at most one Fetch and one lookup in flight.
type source struct {
	node      transport.Node
	session   session // Belongs to the Fetch in flight.
	heldBytes int     // Of its replies that still have chunks.
	retry     retry

	flight       *flight
	hurriedUntil time.Time
	lookingUp    bool
	survey
}

// survey is what one round of planning found of a source's partitions.
type survey struct {
	serves    bool
	fetchable []ask
	unlocated []ask
	backlog   int  // The most chunks that an active stream has.
	partial   bool // A partition is left out, but not for long.
	kept      bool // A partition is kept waiting by the Fetch in flight.
}

// ask is one partition of a request, as it was when the request was planned.
type ask struct {
	stream     *Stream
	served     int64
	from       Position
	ofFollower bool
	fetchState
}

// round is one pass of the scheduler over all streams.
type round struct {
	now      time.Time
	snapshot *cluster.Snapshot
	again    time.Time // When the first backoff ends, or zero.
	missing  map[string]bool
}

// due reports whether r's backoff is over. If not, there will be another round when it is.
func (p *round) due(r retry) bool {
	if !r.at.After(p.now) {
		return true
	}
	if p.again.IsZero() || r.at.Before(p.again) {
		p.again = r.at
	}
	return false
}

// schedule starts each request as soon as there is a use and room for its reply.
func (f *Fetcher) schedule(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		p := round{now: time.Now(), snapshot: f.cluster.Snapshot()}
		f.plan(ctx, &p)
		if timer.Stop(); !p.again.IsZero() {
			timer.Reset(p.again.Sub(p.now))
		}
		select {
		case <-f.wake:
		case <-p.snapshot.Changed():
		case <-timer.C:
		case <-ctx.Done():
			return
		}
	}
}

func (f *Fetcher) plan(ctx context.Context, p *round) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err != nil {
		return
	}
	if f.unreachable() != nil {
		f.changed.Broadcast()
	}
	for _, src := range f.sources {
		src.survey = survey{}
	}
	for _, s := range f.streams {
		f.place(p, s)
	}
	f.findLeaders(p)

	serving := 0
	for id, src := range f.sources {
		if src.serves {
			serving++
		} else if src.flight == nil && !src.lookingUp && src.heldBytes == 0 {
			delete(f.sources, id)
		}
	}
	for _, src := range f.sources {
		switch {
		case !src.serves || src.lookingUp || !p.due(src.retry):
		case len(src.unlocated) > 0:
			f.startLookup(ctx, src)
		case src.kept:
			src.cutShort(p)
		case f.loop.started && f.loop.suspensions == 0:
			f.startFetch(ctx, p, src, serving)
		}
	}
}

// place adds a stream to the survey of the broker that it is read from.
func (f *Fetcher) place(p *round, s *Stream) {
	topic := p.snapshot.Topic(s.Topic)
	if topic != nil && topic.Err != nil && !transport.Retriable(topic.Err) && s.fault == nil {
		f.halt(s, topic.Err)
	}
	node, epoch, ok := p.snapshot.Leader(s.Topic, s.Partition)
	if !ok {
		if p.missing == nil {
			p.missing = map[string]bool{}
		}
		p.missing[s.Topic] = true
		return
	}
	if !f.bind(s, topic.ID) {
		return
	}
	if epoch > s.leaderEpoch { // What an earlier leader said no longer counts, and the new one is asked at once.
		s.retry.at, s.outOfRange = time.Time{}, false
	}
	s.leaderEpoch = epoch
	follower, ofFollower := f.follower(p, s, &topic.Partitions[s.Partition])
	if ofFollower {
		node = follower
	}
	src := f.sources[node.ID]
	if src == nil {
		src = new(source)
		f.sources[node.ID] = src
	}
	src.node, src.serves = node, true
	if s.active() {
		src.backlog = max(src.backlog, len(s.chunks))
	}

	a := ask{stream: s, served: s.served, from: s.from, ofFollower: ofFollower, fetchState: fetchState{
		topicID: topic.ID, offset: s.next, leaderEpoch: epoch, lastEpoch: s.epochs.before(s.next),
	}}
	switch {
	case s.fault != nil:
	case !p.due(s.retry):
		src.partial = true
	case s.outOfRange:
		a.from = Position{}
		fallthrough
	case !s.located:
		src.unlocated = append(src.unlocated, a)
	case s.held:
		src.partial = true
	case s.paused:
	case src.flight == nil:
		src.fetchable = append(src.fetchable, a)
	case s.flight != src.flight.number:
		src.kept = true
	}
}

// bind ties a stream to one life of its topic. If the topic has been deleted and created again, the stream's offsets
// mean nothing: bind gives the partition a new one, for the next round, and returns false.
func (f *Fetcher) bind(s *Stream, topicID [16]byte) bool {
	if topicID == s.topicID || topicID == [16]byte{} {
		return true
	}
	if s.topicID == [16]byte{} {
		s.topicID = topicID
		return true
	}
	f.warn("the topic was deleted and created again; reading it from the start", "topic", s.Topic, "partition", s.Partition)
	f.restart(s.TopicPartition, Position{}).topicID = topicID
	return false
}

// findLeaders asks again and again for the metadata of topics in which a partition has no leader.
func (f *Fetcher) findLeaders(p *round) {
	if len(p.missing) == 0 {
		f.refresh = retry{}
		return
	}
	if !p.due(f.refresh) {
		return
	}
	f.refresh.failed(f.config.Backoff)
	p.due(f.refresh)
	for topic := range p.missing {
		f.cluster.Refresh(topic)
		if f.refresh.failures == warnAfterFailures {
			f.warn("waiting for a partition that does not exist or has no leader", "topic", topic)
		}
	}
}

// startFetch sends a Fetch if the reader will soon need it and the reply will fit. Each source has an equal part of
// the buffer, so that a Fetch that waits at one broker takes no room from another.
func (f *Fetcher) startFetch(ctx context.Context, p *round, src *source, serving int) {
	if len(src.fetchable) == 0 || src.backlog >= maxChunks {
		return
	}
	maxBytes := max(1, min(f.config.MaxBytes, f.config.BufferBytes/serving/(maxChunks+1)))
	room := (f.config.BufferBytes - int(f.expandedBytes.Load())) / serving
	if src.heldBytes > 0 && src.heldBytes+maxBytes > room {
		if src.backlog > 0 {
			return
		}
		f.evict(src, room-maxBytes)
	}
	f.launch(ctx, p, src, maxBytes)
}

// evict drops what stopped streams have buffered from a source, until it holds no more than limit.
func (f *Fetcher) evict(src *source, limit int) {
	for _, s := range f.streams {
		if src.heldBytes <= limit {
			return
		}
		if !s.active() && s != f.loop.stream && len(s.chunks) > 0 && s.chunks[0].reply.source == src {
			s.refetch(s.position)
		}
	}
}

// current reports whether the stream still wants what was asked for.
func (a *ask) current() bool {
	return !a.stream.retired && a.stream.fault == nil && a.stream.next == a.offset
}
