package storage

import (
	"errors"
	"time"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// committer is the state of group commit. A round starts when the last one ends, and covers all that came meanwhile.
type committer struct {
	urgent    queue // These have something for the next round.
	synced    queue // These have synced their own files, which a round should record but need not hurry for.
	syncSlots chan struct{}
	linger    linger

	rounds, selfSyncs stall
}

// enqueue asks for the log's new bytes to be made durable.
func (l *Log) enqueue() {
	if l.queued || l.selfSyncing {
		return
	}
	l.queued = true
	l.store.committer.urgent.push(l)
}

func (l *Log) requestSelfSync() {
	l.mustSelfSync = true
	l.enqueue()
}

// round gathers one write to the journal.
type round struct {
	buffer  []byte
	members []roundMember
}

// roundMember is a log that will be durable below end once the round is.
type roundMember struct {
	log        *Log
	end        int64
	generation uint64
}

func (r *round) grow(bytes int) {
	if need := wholeBlocks(len(r.buffer) + bytes); need > cap(r.buffer) {
		size := wholeBlocks(max(need, cap(r.buffer)*3/2))
		r.buffer = append(vfs.AlignedBuffer(size)[:0:size], r.buffer...)
	}
}

func (r *round) reset() {
	r.buffer = r.buffer[:0]
	r.grow(roundHeaderSize)
	r.buffer = r.buffer[:roundHeaderSize]
	clear(r.members)
	r.members = r.members[:0]
}

func (s *Store) runCommitter() {
	var (
		c        = &s.committer
		r        round
		logs     []*Log
		unsealed bool // Recovery would take damage to the last round for a torn write, until another follows it.
		idle     = time.NewTimer(sealDelay)
	)
	defer idle.Stop()
	for {
		seal := false
		select {
		case <-c.urgent.wanted:
			c.linger.wait()
			idle.Reset(sealDelay)
		case <-idle.C:
			seal = true
		case <-s.stop:
			return
		}
		if logs = c.urgent.swap(logs); seal || len(logs) > 0 {
			logs = append(logs, c.synced.swap(nil)...)
		}
		for done := 0; done < len(logs) || seal && unsealed; {
			taken, err := s.commit(&r, logs[done:], seal)
			done += taken
			unsealed = len(r.members) > 0 && err == nil || unsealed && !seal
		}
	}
}

// commit runs one round over the first logs of a queue, and returns how many it took. A round that would
// make nothing durable is written only to seal the journal.
func (s *Store) commit(r *round, logs []*Log, seal bool) (taken int, err error) {
	s.committer.rounds.begin()
	defer s.committer.rounds.end()
	s.journal.takeTurn()
	defer s.journal.endTurn()
	r.reset()
	appends, began := s.committer.linger.appends.Load(), time.Now()
	for ; taken < len(logs) && len(r.buffer) < s.limits.roundBytes; taken++ {
		logs[taken].collect(r)
	}
	if len(r.members) == 0 && !seal {
		return taken, nil
	}
	if err = s.journal.write(r.buffer); !errors.Is(err, errJournalFull) && !errors.Is(err, ErrDiskFull) {
		s.warn("cannot write the journal", err)
	}
	s.committer.linger.noteRound(appends, len(r.buffer), time.Since(began))
	for _, m := range r.members {
		m.journalled(err)
	}
	return taken, err
}

// collect copies the log's new bytes into a round or, if they are not all in the tail, has the log sync its own files.
func (l *Log) collect(r *round) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queued = false
	if len(l.segments) == 0 || !l.hasFiles() {
		return
	}
	fresh, end := l.appended-l.covered, l.durable
	var data []byte
	switch {
	case l.selfSyncing:
	case l.mustSelfSync || !l.caching() && fresh > int64(len(l.tail)):
		l.selfSyncing, l.mustSelfSync = true, false
		l.store.workers.Go(l.selfSync)
	case !l.caching() && fresh > 0:
		data, end, l.covered = l.tail[int64(len(l.tail))-fresh:], l.end, l.appended
		l.hints.add(l.active(), l.end, l.active().size)
	}
	if end <= l.recorded {
		return
	}
	r.grow(2*maxEntryOverhead + len(data))
	if !l.declared {
		r.buffer = appendDeclaration(r.buffer, l.id, l.folder)
	}
	seg := l.active()
	r.buffer = appendDurable(r.buffer, &l.id, end, seg.base, seg.size-int64(len(data)), data)
	r.members = append(r.members, roundMember{l, end, l.generation})
}

// journalled tells the log how its round ended.
func (m roundMember) journalled(err error) {
	l, end := m.log, m.end
	l.mu.Lock()
	if m.generation != l.generation {
		l.mu.Unlock()
		return
	}
	if err != nil {
		// The journal now lacks bytes that count as covered, so it may take none that follow them.
		if end > l.durable {
			l.requestSelfSync()
		}
		l.mu.Unlock()
		return
	}
	l.declared, l.recorded = true, max(l.recorded, end)
	l.advanceAndUnlock(end)
}

// advanceAndUnlock notes that the log is durable below end, and tells the listener with the mutex released.
func (l *Log) advanceAndUnlock(end int64) {
	before := l.synced
	l.durable = max(l.durable, end)
	l.synced = max(l.synced, l.durable)
	l.countCached()
	synced, notify := l.synced, l.onSynced
	l.mu.Unlock()
	if synced > before && notify != nil {
		notify(synced)
	}
}

// hasFiles is false once the log's files are no longer its to write.
func (l *Log) hasFiles() bool {
	return (l.err == nil || errors.Is(l.err, ErrDamaged)) && l.store.err() == nil
}
