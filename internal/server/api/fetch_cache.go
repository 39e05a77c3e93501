package api

import (
	"container/list"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// A request with one of these session epochs is a full Fetch, and closes the session that it names.
	openSessionEpoch = 0
	noSessionEpoch   = -1

	// maxFetchSessionBytes bounds all cached sessions together.
	maxFetchSessionBytes = 128 << 20
	// minFetchSessionIdle is how long a session must go unused before a new one may take its place.
	// A consumer that gets no session works on with full fetches.
	minFetchSessionIdle = 2 * time.Minute
)

// fetchSessionCache keeps sessions between their requests, within a number of slots and of bytes.
type fetchSessionCache struct {
	slots int
	spare sync.Pool // Of *fetchSession, for requests that want none.

	mu        sync.Mutex
	byID      map[int32]*fetchSession
	byUse     list.List // Of *fetchSession, the least recently used first.
	sizeBytes int
	byOwner   map[auth.Principal]*holding
}

// holding is one principal's part of the cache.
type holding struct {
	byUse     list.List
	sizeBytes int
}

// cached is a session's place in the cache. The cache's mu guards it, but id does not change while
// the session is checked out.
type cached struct {
	id, nextEpoch int32          // The id is 0 for a session that lasts one request.
	owner         auth.Principal // To any other, the session does not exist.
	topicIDs      bool
	element       *list.Element // Nil once the session has left the cache.
	ownElement    *list.Element // In its owner's holding.
	checkedOut    bool
	lastUsed      time.Time
	chargedBytes  int
}

func newFetchSessionCache(slots int) *fetchSessionCache {
	return &fetchSessionCache{slots: slots, byID: map[int32]*fetchSession{}, byOwner: map[auth.Principal]*holding{}}
}

// checkOut returns the session of a request, updated by it, and whether the request is a full Fetch.
// The caller has the session to itself until it calls checkIn.
func (c *fetchSessionCache) checkOut(req *kmsg.FetchRequest, who auth.Principal) (s *fetchSession, full bool, err error) {
	if req.SessionEpoch != openSessionEpoch && req.SessionEpoch != noSessionEpoch {
		if s, err = c.resume(req, who); err == nil {
			s.update(req)
		}
		return s, false, err
	}
	if req.SessionID != 0 {
		c.close(req.SessionID, who)
	}
	s = c.blank(req)
	req.ForgottenTopics = nil
	s.update(req)
	if req.SessionEpoch == openSessionEpoch && len(s.partitions) > 0 {
		c.admit(s, who, req.Version >= wire.FirstTopicIDVersion)
	}
	return s, true, nil
}

// blank returns an empty session for a full Fetch. It reuses one only if that is not much too large,
// because a small request would be slow to clear it, and would pin it while it waits.
func (c *fetchSessionCache) blank(req *kmsg.FetchRequest) *fetchSession {
	if req.SessionEpoch == openSessionEpoch {
		return newFetchSession()
	}
	count := 0
	for _, topic := range req.Topics {
		count += len(topic.Partitions)
	}
	if s, ok := c.spare.Get().(*fetchSession); ok && len(s.spare) <= 4*count+16 {
		return s
	}
	return newFetchSession()
}

func (c *fetchSessionCache) resume(req *kmsg.FetchRequest, who auth.Principal) (*fetchSession, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.byID[req.SessionID]
	switch {
	case s == nil || s.owner != who:
		return nil, kerr.FetchSessionIDNotFound
	case s.nextEpoch != req.SessionEpoch || s.checkedOut:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.topicIDs != (req.Version >= wire.FirstTopicIDVersion):
		return nil, kerr.FetchSessionTopicIDError
	}
	s.checkedOut, s.nextEpoch = true, s.nextEpoch%math.MaxInt32+1
	c.touch(s)
	return s, nil
}

// admit gives a session an id and a place, if there is room or other sessions can make some.
func (c *fetchSessionCache) admit(s *fetchSession, owner auth.Principal, topicIDs bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.byID) >= c.slots || c.sizeBytes+s.sizeBytes > maxFetchSessionBytes {
		victim := c.victimFor(owner, s.sizeBytes)
		if victim == nil {
			return
		}
		c.remove(victim)
	}
	for s.id == 0 || c.byID[s.id] != nil {
		s.id = rand.Int32() // So that an id from before a restart does not name another consumer's session.
	}
	s.owner, s.nextEpoch, s.topicIDs, s.checkedOut = owner, 1, topicIDs, true
	c.byID[s.id], s.element = s, c.byUse.PushBack(s)
	if c.byOwner[owner] == nil {
		c.byOwner[owner] = new(holding)
	}
	s.ownElement = c.byOwner[owner].byUse.PushBack(s)
	c.touch(s)
	c.charge(s, s.sizeBytes)
}

// victimFor returns a session that must make way for a new one, or nil: one that is idle, or else one of the principal
// that holds the most, if that is over twice what the newcomer's would.
func (c *fetchSessionCache) victimFor(owner auth.Principal, sizeBytes int) (victim *fetchSession) {
	if oldest := c.byUse.Front(); oldest != nil && time.Since(oldest.Value.(*fetchSession).lastUsed) >= minFetchSessionIdle {
		return oldest.Value.(*fetchSession)
	}
	part := func(sessions, bytes int) float64 {
		return max(float64(sessions)/float64(c.slots), float64(bytes)/maxFetchSessionBytes)
	}
	most := 2 * part(1, sizeBytes)
	if own := c.byOwner[owner]; own != nil {
		most = 2 * part(own.byUse.Len()+1, own.sizeBytes+sizeBytes)
	}
	for _, h := range c.byOwner {
		if held := part(h.byUse.Len(), h.sizeBytes); held > most {
			most, victim = held, h.byUse.Front().Value.(*fetchSession)
		}
	}
	return victim
}

// checkIn ends a request's use of its session. A session that has outgrown the cache is dropped.
func (c *fetchSessionCache) checkIn(s *fetchSession) {
	if s.id == 0 {
		s.close()
		if len(s.partitions) <= maxPooledPartitions {
			s.reset()
			c.spare.Put(s)
		}
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.checkedOut = false
	if s.element == nil {
		s.close()
		return
	}
	if c.charge(s, s.sizeBytes); c.sizeBytes > maxFetchSessionBytes {
		c.remove(s)
	}
}

func (c *fetchSessionCache) close(id int32, who auth.Principal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.byID[id]; s != nil && s.owner == who {
		c.remove(s)
	}
}

// remove takes a session out of the cache. If a request still has it, checkIn finishes the job.
func (c *fetchSessionCache) remove(s *fetchSession) {
	delete(c.byID, s.id)
	c.byUse.Remove(s.element)
	c.charge(s, 0)
	h := c.byOwner[s.owner]
	if h.byUse.Remove(s.ownElement); h.byUse.Len() == 0 {
		delete(c.byOwner, s.owner)
	}
	s.element = nil
	if !s.checkedOut {
		s.close()
	}
}

func (c *fetchSessionCache) touch(s *fetchSession) {
	s.lastUsed = time.Now()
	c.byUse.MoveToBack(s.element)
	c.byOwner[s.owner].byUse.MoveToBack(s.ownElement)
}

func (c *fetchSessionCache) charge(s *fetchSession, bytes int) {
	c.sizeBytes += bytes - s.chargedBytes
	c.byOwner[s.owner].sizeBytes += bytes - s.chargedBytes
	s.chargedBytes = bytes
}
