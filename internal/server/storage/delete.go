package storage

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Delete takes logs out of the store at once. Their files go in the background, after a checkpoint has voided
// their journal entries. If a crash comes first, Open finds them again, and the caller deletes them again.
func (s *Store) Delete(logs ...*Log) {
	for _, l := range logs {
		l.mu.Lock()
		already, written := errors.Is(l.err, ErrDeleted), len(l.segments) > 0 || l.folderState != folderAbsent
		l.shut(ErrDeleted)
		l.mu.Unlock()
		if already {
			continue
		}
		s.mu.Lock()
		delete(s.logs, l.id.key())
		switch {
		case l.foreign: // The folder stays, and so does the claim on its name.
			s.changed.Store(true)
		case written:
			s.folders[folderKey(l.folder)] = claim{vacated: make(chan struct{}), until: time.Now().Add(vacateDelay)}
			s.doomed = append(s.doomed, l)
			s.changed.Store(true)
		default:
			delete(s.folders, folderKey(l.folder))
		}
		s.mu.Unlock()
	}
	s.requestCheckpoint()
}

// shut takes the log offline and lets go of what it holds in memory.
func (l *Log) shut(reason error) {
	l.err = reason
	l.resizeTail(0)
	if l.flushTimer != nil {
		l.flushTimer.Stop()
	}
	for _, seg := range l.segments {
		seg.retire()
	}
	for _, seg := range l.garbage {
		seg.retire()
	}
}

// vacate moves aside the folders of the first of the doomed logs, which the checkpoint no longer lists.
// A rename takes a whole folder away in one step, so a crash never leaves half a log.
func (s *Store) vacate(doomed []*Log) error {
	if len(doomed) == 0 {
		return nil
	}
	for _, l := range doomed {
		if err := l.moveAside(); err != nil {
			return err
		}
	}
	if err := s.syncDir(s.dir); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range doomed {
		close(s.folders[folderKey(l.folder)].vacated)
		delete(s.folders, folderKey(l.folder))
	}
	s.doomed = append([]*Log(nil), s.doomed[len(doomed):]...)
	signal(s.sweepWanted)
	return nil
}

func (l *Log) moveAside() error {
	l.takeTurn()
	defer l.endTurn()
	s := l.store
	err := s.fs.Rename(l.path(""), filepath.Join(s.dir, uniqueFolder(l.id)+"."+randomName()+deletedSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return s.writeFailed(err)
}

// runSweeper removes the folders that were moved aside. That can take long, so nothing waits for it.
func (s *Store) runSweeper() {
	for s.await(s.sweepWanted, nil) {
		names, err := s.fs.List(s.dir)
		for _, name := range names {
			if strings.HasSuffix(name, deletedSuffix) && !s.stopping() {
				err = errors.Join(err, vfs.RemoveAll(s.fs, filepath.Join(s.dir, name)))
			}
		}
		s.warn("cannot remove the files of a deleted topic", err)
	}
}

// DeleteBefore moves the start of the log up to offset, durably. Segments below it go in the background.
func (l *Log) DeleteBefore(offset int64) error {
	l.takeTurn()
	defer l.endTurn()
	l.mu.Lock()
	err, start, synced, done := l.usable(), l.start, l.synced, offset <= l.deletedBelow
	l.mu.Unlock()
	switch {
	case err != nil || done:
		return err
	case offset > synced:
		return outOfRange(offset, start, synced)
	}
	offset = max(offset, start)
	// Records first: with write.caching, a crash could otherwise leave the log ending before its start.
	if err := l.syncFiles(); err != nil {
		return err
	}
	if err := l.store.replaceFile(l.path(metaName), meta{l.id, offset}.encode()); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deletedBelow = offset
	l.moveStart(offset)
	if len(l.segments) > 0 && l.endOf(0) <= l.start {
		signal(l.store.retentionWanted)
	}
	return nil
}

func (l *Log) moveStart(offset int64) {
	if offset > l.start {
		l.start = offset
		l.epochs.trim(offset)
		l.touch()
	}
}
