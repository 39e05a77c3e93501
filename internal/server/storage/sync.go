package storage

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
)

// selfSync makes the log durable in its own files, beside the journal's rounds and without holding them up.
func (l *Log) selfSync() {
	s, c := l.store, &l.store.committer
	c.syncSlots <- struct{}{}
	l.takeTurn()
	c.selfSyncs.begin()
	err := l.syncFiles()
	c.selfSyncs.end()
	l.endTurn()
	<-c.syncSlots
	if err != nil && !errors.Is(err, ErrDeleted) {
		s.await(nil, time.After(retryDelay))
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.selfSyncing = false
	l.mustSelfSync = l.mustSelfSync || err != nil
	if l.mustSelfSync || !l.caching() && l.appended > l.covered {
		l.enqueue()
		return
	}
	c.synced.push(l)
	notify.Send(c.urgent.wanted) // Which puts off the seal, and so makes sure of one.
}

// syncFiles makes all that the log holds durable in its own files. The caller holds the log's turn.
func (l *Log) syncFiles() error {
	l.mu.Lock()
	plan, err := l.planSync()
	l.mu.Unlock()
	if err != nil {
		return err
	}
	if err := plan.run(); err != nil {
		return err
	}
	if plan.folder != folderDurable {
		if err := l.store.syncDir(l.store.dir); err != nil {
			return err
		}
	}
	plan.finish()
	return nil
}

// syncPlan is the work that makes a log durable as it was at one moment.
type syncPlan struct {
	log           *Log
	appended, end int64
	folder        folderState
	segments      []plannedSegment
}

type plannedSegment struct {
	segment *segment
	size    int64
	named   bool
}

// planSync hands the tail to the file, and lists what is then not durable.
func (l *Log) planSync() (syncPlan, error) {
	if !l.hasFiles() {
		return syncPlan{}, l.usable()
	}
	if l.pause == emptied || l.pause == succeeding { // It has nothing, and may have no folder yet.
		return syncPlan{log: l, end: l.end, folder: folderDurable}, nil
	}
	if err := l.makeFolder(); err != nil {
		return syncPlan{}, err
	}
	if err := l.writeTail(); err != nil {
		return syncPlan{}, err
	}
	plan := syncPlan{log: l, appended: l.appended, end: l.end, folder: l.folderState}
	for _, seg := range slices.Backward(l.segments) {
		if seg.named && seg.synced == seg.written {
			break // Every sync covers the segments before it too.
		}
		plan.segments = append(plan.segments, plannedSegment{seg, seg.written, seg.named})
	}
	// Until a checkpoint does without them, a restart reaches the end of the log only through these.
	for _, seg := range l.garbage {
		if !seg.named || seg.synced < seg.written {
			plan.segments = append(plan.segments, plannedSegment{seg, seg.written, seg.named})
		}
	}
	return plan, nil
}

// run does all but make a new folder's own name durable, since one sync of the data folder serves many logs.
func (p *syncPlan) run() error {
	l, s := p.log, p.log.store
	newNames := p.folder == folderMade
	if p.folder == folderMade {
		if err := s.withFile(l.path(metaName), 0, s.syncFile); err != nil {
			return s.writeFailed(err)
		}
	}
	for _, planned := range p.segments {
		newNames = newNames || !planned.named
		// An empty segment gets its file too, which holds the log's end if all before it is removed.
		if err := planned.segment.file.use(os.O_CREATE, s.syncFile); err != nil {
			return s.writeFailed(err)
		}
	}
	if newNames {
		return s.syncDir(l.path(""))
	}
	return nil
}

// finish tells the log that the plan, and the name of its folder, are durable.
func (p *syncPlan) finish() {
	l := p.log
	l.mu.Lock()
	if p.folder == folderMade {
		l.folderState = folderDurable
	}
	for _, planned := range p.segments {
		planned.segment.named, planned.segment.synced = true, max(planned.segment.synced, planned.size)
	}
	l.covered = max(l.covered, p.appended)
	l.advanceAndUnlock(p.end)
}
