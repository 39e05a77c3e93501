package api

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/wire"
)

// fetch is a Fetch request being served.
type fetch struct {
	call    *Call
	session *fetchSession
	// full says that the reply has every partition, and not just those with news.
	full               bool
	asFollower         bool // The request gives a replica id.
	isolation          replica.Isolation
	minBytes, maxBytes int
	nearby             nearby
	waited             bool

	// These describe the last reading of the partitions.
	bytes  int
	urgent bool // Waiting would gain nothing: there is an error or a move to tell of, or more than one reply can carry.
}

// fetch serves every client as a consumer, whatever replica id it gives, so none reads past the high watermark.
// Like Kafka 4, it sends zstd at any version: some clients that read it have stayed below the v10 of KIP-110.
func (s *Server) fetch(c *Call, body []byte) error {
	decoded, err := wire.DecodeRequest(c.header, body)
	if err != nil {
		return err
	}
	req := decoded.(*kmsg.FetchRequest)
	session, full, err := s.fetchSessions.checkOut(req, c.Principal)
	if err != nil {
		reply := wire.FetchReply{ErrorCode: c.code(err), ThrottleMillis: c.throttle()}
		c.stats.Failed(reply.ErrorCode)
		return c.request.Reply().AppendFetch(c.header, &reply)
	}
	defer s.fetchSessions.checkIn(session)

	f := fetch{call: c, session: session, full: full, isolation: replica.Isolation(req.IsolationLevel)}
	f.asFollower = req.ReplicaID >= 0 || req.ReplicaState.ID >= 0
	f.nearby = c.nearbyBrokers(req.Rack)
	f.maxBytes = c.fetchLimit(req.MaxBytes)
	f.minBytes = min(int(req.MinBytes), f.maxBytes)
	maxWait := time.Duration(req.MaxWaitMillis) * time.Millisecond
	f.read()
	if maxWait > 0 && !f.satisfied() {
		f.wait(maxWait)
		if f.bytes == 0 && !s.inContact() {
			f.disown()
		}
	}
	f.meter()
	return f.send()
}

// keptBytes returns the memory that the fetch holds while it waits. The cache counts that of a lasting session.
func (f *fetch) keptBytes() int {
	if f.session.id != 0 {
		return 0
	}
	return f.session.sizeBytes
}

func (f *fetch) satisfied() bool {
	return f.urgent || f.bytes >= f.minBytes || len(f.session.partitions) == 0
}

// wait reads again after each change to a partition, until there is enough to send or the time is up.
func (f *fetch) wait(maxWait time.Duration) {
	s := f.session
	f.call.request.KeptBytes = f.keptBytes()
	f.call.Yield()
	f.waited = true
	s.timer.Reset(maxWait)
	defer s.timer.Stop()
	for expired := false; !expired && !f.satisfied(); f.read() {
		s.releaseRecords() // They would keep files open.
		s.watchPending()
		select {
		case <-s.wake:
		case <-s.timer.C:
			expired = true
		case <-f.call.Context().Done():
			expired = true
		}
	}
}

// disown sends the consumer to look for leaders. A node that is out of contact still serves what is committed,
// but its having nothing new may only mean that others lead by now.
func (f *fetch) disown() {
	for _, p := range f.session.partitions {
		if f.session.makePending(p); p.found.ErrorCode == 0 {
			p.fail(kerr.NotLeaderForPartition.Code)
		}
	}
}

// read finds what there is to send of each partition that may have news.
func (f *fetch) read() {
	f.bytes, f.urgent = 0, false
	f.reviewRights()
	var lookup topicLookup
	pending := f.session.collectPending()
	for i, p := range pending {
		if i == 0 || p.topicRef != pending[i-1].topicRef {
			lookup = f.topic(p.topicRef)
		}
		if err := f.readPartition(p, lookup); err != nil {
			p.fail(f.call.code(err))
			// Damage lasts, and a consumer of other partitions too would ask again at once, for ever.
			f.urgent = f.urgent || !errors.Is(err, storage.ErrDamaged)
		}
	}
}

// topic finds a topic for the client. As in Kafka, one that gives a replica id needs ClusterAction in place of Read.
func (f *fetch) topic(ref topicRef) topicLookup {
	switch {
	case !f.asFollower:
		return f.call.topic(ref)
	case f.call.permitBroker() != nil:
		return topicLookup{err: kerr.TopicAuthorizationFailed}
	}
	return f.call.anyTopic(ref)
}

// reviewRights has the idle partitions that the client may no longer read say so. The others are checked at each reading.
func (f *fetch) reviewRights() {
	s, revision := f.session, f.call.aclRevision()
	if s.aclRevision == revision {
		return
	}
	s.aclRevision = revision
	for _, p := range s.partitions {
		if !p.pending && f.topic(p.topicRef).err != nil {
			s.makePending(p)
		}
	}
}

// locate finds the replica to read.
func (f *fetch) locate(p *fetchPartition, lookup topicLookup) (err error) {
	before := p.source
	if f.call.header.Version >= firstFetchFromFollower {
		p.source, err = lookup.inSync(p.partition, p.leaderEpoch)
	} else {
		p.source, err = lookup.leader(p.partition, p.leaderEpoch)
	}
	f.urgent = f.urgent || f.waited && p.source != before // Its epoch has ended.
	return err
}

func (f *fetch) readPartition(p *fetchPartition, lookup topicLookup) error {
	err := f.locate(p, lookup)
	if err != nil {
		return err
	}
	p.seen, p.traffic = p.source.Version(), lookup.topic.Traffic
	p.found = wire.FetchReplyPartition{Partition: p.partition, PreferredReadReplica: f.nearby.replicaOf(p.source, p.offset)}
	if p.found.DivergingEpoch, err = p.divergence(); err != nil {
		return err
	}
	var fetched replica.Fetched
	if p.redirected() {
		fetched.Offsets = p.source.Offsets()
	} else {
		// The first batch of a reply goes whatever its size, or it would block its consumer for ever (KIP-74).
		fetched, err = p.source.Fetch(p.offset, f.isolation, max(0, min(p.maxBytes, f.maxBytes-f.bytes)), f.bytes == 0)
		if err != nil {
			return err
		}
	}
	p.found.HighWatermark, p.found.LastStableOffset, p.found.LogStartOffset = fetched.HighWatermark, fetched.LastStable, fetched.Start
	if f.isolation == replica.ReadCommitted {
		p.found.AbortedTransactions = make([]wire.AbortedTransaction, len(fetched.Aborted)) // Never null, even if empty.
	}
	for i, a := range fetched.Aborted {
		p.found.AbortedTransactions[i] = wire.AbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset}
	}
	p.caughtUp = fetched.Records == nil && !fetched.More && !p.redirected()
	if p.found.Records = fetched.Records; fetched.Records != nil {
		p.bytes = fetched.Records.Len()
		f.bytes += p.bytes
	}
	f.urgent = f.urgent || fetched.More || p.redirected()
	return nil
}

// send writes the reply. Damage may first show while records are copied into it. That takes their log offline,
// so reading again gives an error for that partition and serves the others.
func (f *fetch) send() error {
	s, throttleMillis := f.session, f.call.throttle()
	for retries := len(s.pending); ; retries-- {
		endpoints := f.nameLeaders()
		reply := s.buildReply(f.full)
		reply.ThrottleMillis, reply.Endpoints = throttleMillis, endpoints
		err := f.call.request.Reply().AppendFetch(f.call.header, reply)
		if err == nil {
			f.count(reply)
		}
		if err == nil && s.id != 0 {
			s.rotate()
		}
		if !errors.Is(err, storage.ErrDamaged) || retries == 0 {
			return err
		}
		f.read()
	}
}
