package storage

import (
	"errors"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/klamm-io/klamm/internal/notify"
)

// checkpoints decides when the next checkpoint is due.
type checkpoints struct {
	checkpointWanted chan struct{}
	checkpointTurn   chan struct{}
	writingOut       *semaphore.Weighted // Bytes on their way to the disk.
	lastCheckpoint   uint64              // Its number. The turn guards it.
	changed          atomic.Bool         // Some log differs from the last checkpoint.
	allowance        atomic.Int64        // Bytes that may still be written before the next.
	granted          atomic.Int64        // What the allowance has been given since the last.
}

func (c *checkpoints) requestCheckpoint() { notify.Send(c.checkpointWanted) }

// spend counts bytes that a restart would have to read.
func (c *checkpoints) spend(bytes int64) {
	if left := c.allowance.Add(-bytes); left < 0 && left+bytes >= 0 {
		c.requestCheckpoint()
	}
}

// checkpointIsLate reports whether the appends during a checkpoint have used half of the next one's allowance.
func (c *checkpoints) checkpointIsLate() bool { return c.allowance.Load() < c.granted.Load()/2 }

// noteChangedLog puts the next checkpoint off a little, since it has one more log to sync.
func (s *Store) noteChangedLog() {
	s.changed.Store(true)
	if s.granted.Add(s.limits.checkpointBytesPerLog) <= s.limits.maxCheckpointBytes && s.allowance.Load() >= 0 {
		s.allowance.Add(s.limits.checkpointBytesPerLog)
	}
}

func (s *Store) runCheckpointer() {
	due := time.NewTimer(checkpointInterval)
	defer due.Stop()
	began := time.Now()
	for failing, shedAt := false, began; s.await(s.checkpointWanted, due.C); {
		if time.Since(shedAt) >= checkpointInterval {
			shedAt = time.Now()
			s.shedProducers(shedAt.Sub(began))
		}
		var err error
		if s.changed.Load() || s.allowance.Load() < 0 || s.journal.hasSurplus() || s.tails.Load() > 0 {
			err = s.checkpoint(false)
		}
		if !failing {
			s.warn("cannot take a checkpoint, and will keep trying", err)
		}
		if failing = err != nil; failing {
			due.Reset(retryDelay)
		} else {
			due.Reset(checkpointInterval)
		}
	}
}

// checkpoint syncs the logs that have changed, lists them all in the checkpoint file, and then frees the journal and
// the files that are no longer part of any log. Appends go on meanwhile.
func (s *Store) checkpoint(closing bool) error {
	s.checkpointTurn <- struct{}{}
	defer func() { <-s.checkpointTurn }()
	return s.checkpointInTurn(manifest{closed: closing})
}

// checkpointInTurn fills in the manifest, which so far only says why it is being taken.
func (s *Store) checkpointInTurn(m manifest) (err error) {
	s.changed.Store(false)
	defer func() {
		if err != nil {
			s.changed.Store(true)
		}
	}()
	// In this order: a log that is doomed before the cut has no entry after it, and one with an entry before the
	// cut is among the logs.
	s.mu.Lock()
	doomed := s.doomed
	s.mu.Unlock()
	cut := s.journal.cut()
	logs := s.Logs()

	spares := s.renewAllowance(logs)
	captures, err := s.captureAll(logs)
	if err != nil {
		return err
	}
	s.lastCheckpoint++
	m.number, m.salt, m.firstRound = s.lastCheckpoint, s.journal.salt, cut.round
	for _, c := range captures {
		m.logs = append(m.logs, listedLog{c.saved, c.committed})
		m.truncating = m.truncating || c.pause == cutPending
	}
	if err := s.replaceFile(filepath.Join(s.dir, checkpointName), m.encode()); err != nil {
		return err
	}
	if err := s.journal.witnessCheckpoint(&m, len(doomed) > 0 || slices.ContainsFunc(captures, capture.wasCut)); err != nil {
		return err
	}
	if m.closed {
		spares = idleSpares
	}
	return errors.Join(s.journal.free(cut, spares), s.vacate(doomed), s.trashDiscarded(), commitAll(captures))
}

func commitAll(captures []capture) error {
	var group errgroup.Group
	group.SetLimit(parallelSyncs)
	for i := range captures {
		if captures[i].plan != nil {
			group.Go(captures[i].commit)
		}
	}
	return group.Wait()
}

// renewAllowance sets how much may be written before the next checkpoint: the more there is to sync and to list, the
// more. It returns how many journal files are worth keeping.
func (s *Store) renewAllowance(logs []*Log) (spares int) {
	var cost int64
	for _, l := range logs {
		l.mu.Lock()
		if cost += 16 * int64(len(l.saved)); l.changed() {
			cost += s.limits.checkpointBytesPerLog
		}
		l.mu.Unlock()
	}
	allowance := min(max(cost, s.limits.checkpointBytes), s.limits.maxCheckpointBytes)
	s.granted.Store(allowance)
	if s.allowance.Swap(allowance) < 0 && !s.full.Load() {
		return s.limits.journalFiles
	}
	return idleSpares
}

// capture is one log's part in a checkpoint.
type capture struct {
	log              *Log
	saved            []byte
	changes          uint64
	plan             *syncPlan // Nil if the log has not changed.
	garbage          int       // How many of the log's garbage segments the checkpoint does without.
	cleaned          []*segment
	aborts           []abortsOf // The indexes that have entries to store.
	pause            pause
	start, committed int64
}

func (c capture) wasCut() bool { return c.pause == cutPending || c.pause == emptied }

func (s *Store) captureAll(logs []*Log) ([]capture, error) {
	captures := make([]capture, len(logs))
	var group errgroup.Group
	group.SetLimit(parallelSyncs)
	for i, l := range logs {
		l.mu.Lock()
		changed := l.changed()
		captures[i] = capture{log: l, saved: l.saved, committed: min(l.committed.Load(), l.end)}
		if !changed {
			l.resizeTail(0) // Idle since the last checkpoint, which synced all of it.
		}
		l.mu.Unlock()
		if changed {
			group.Go(captures[i].take)
		}
	}
	err := group.Wait()
	captures = slices.DeleteFunc(captures, func(c capture) bool { return c.saved == nil })
	newFolder := func(c capture) bool { return c.plan != nil && c.plan.folder != folderDurable }
	if err == nil && slices.ContainsFunc(captures, func(c capture) bool { return newFolder(c) || c.pause == emptied }) {
		err = s.syncDir(s.dir)
	}
	for _, c := range captures {
		if err == nil && newFolder(c) {
			c.plan.finish()
		}
	}
	return captures, err
}

// take saves the log's state and makes its files durable up to that state.
func (c *capture) take() error {
	l := c.log
	l.writeOut()
	l.takeTurn()
	defer l.endTurn()
	indexes, err := c.snapshot()
	if err == nil {
		err = c.plan.run()
	}
	for seg, index := range indexes {
		if err == nil {
			err = l.storeIndex(seg, index)
		}
	}
	for i := 0; i < len(c.aborts) && err == nil; i++ {
		err = l.storeAborts(c.aborts[i])
	}
	if err == nil && c.plan.folder == folderDurable {
		c.plan.finish()
	}
	if errors.Is(err, ErrDeleted) {
		c.saved = nil
		return nil
	}
	return err
}

// snapshot fills in the capture, and returns the indexes that have entries to store.
func (c *capture) snapshot() (map[*segment]index, error) {
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	plan, err := l.planSync()
	if err != nil {
		return nil, err
	}
	c.plan, c.saved, c.changes, c.garbage = &plan, l.save(), l.changes, len(l.garbage)
	c.pause, c.start = l.pause, l.start
	indexes := map[*segment]index{}
	for _, seg := range l.segments {
		if seg.index.count > seg.index.stored && l.err == nil {
			indexes[seg] = seg.index
		}
		if len(seg.aborts.recent) > 0 { // Of an offline log too, for its repair.
			c.aborts = append(c.aborts, abortsOf{seg, seg.aborts})
		}
		if seg.staged {
			c.cleaned = append(c.cleaned, seg)
		}
	}
	return indexes, nil
}

func (l *Log) storeIndex(seg *segment, snapshot index) error {
	if err := snapshot.store(); err != nil {
		return l.store.writeFailed(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	keep := 0
	if len(l.segments) > 0 && seg == l.active() {
		keep = indexKept
	}
	seg.index.markStored(snapshot.count, keep)
	return nil
}

// commit follows the checkpoint file.
func (c *capture) commit() error {
	l := c.log
	l.mu.Lock()
	garbage := l.garbage[:c.garbage]
	l.saved, l.savedStart, l.declared, l.recorded = c.saved, c.start, true, max(l.recorded, c.plan.end)
	l.mu.Unlock()
	err := c.settleFiles(garbage)
	if err == nil && c.wasCut() {
		err = l.resume()
	}
	if err != nil && !errors.Is(err, ErrDeleted) {
		return err // The log still counts as changed, so the next checkpoint tries again.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.savedChanges = c.changes; l.changed() {
		l.store.changed.Store(true)
	}
	return nil
}

// settleFiles removes the garbage, and then gives compacted segments the names that it had.
func (c *capture) settleFiles(garbage []*segment) error {
	l, s := c.log, c.log.store
	if len(garbage)+len(c.cleaned) == 0 {
		return nil
	}
	for _, seg := range garbage {
		if err := s.discard(seg); err != nil {
			return err
		}
	}
	l.mu.Lock()
	l.garbage = slices.Clone(l.garbage[len(garbage):])
	l.mu.Unlock()
	for _, seg := range c.cleaned {
		if err := seg.file.rename(l.segmentPath(seg.base)); err != nil {
			return s.writeFailed(err)
		}
		l.mu.Lock()
		seg.staged = false
		l.mu.Unlock()
	}
	return s.syncDir(l.path("")) // So that the folder alone is enough to rebuild a lost checkpoint.
}
