package storage

import (
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
)

// Delete takes logs out of the store at once. Their files go in the background, after a checkpoint has voided
// their journal entries. If a crash comes first, Open finds them again, and the caller deletes them again.
func (s *Store) Delete(logs ...*Log) {
	for _, l := range logs {
		s.doom(l)
	}
	s.requestCheckpoint()
}

func (s *Store) doom(l *Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(l.err, ErrDeleted) {
		return
	}
	l.shut(ErrDeleted)
	delete(s.logs, l.id.key())
	s.logCount.Store(int64(len(s.logs)))
	l.producers = nil
	l.countProducers()
	switch {
	case l.pause == succeeding: // The folder is still its predecessor's.
	case l.onDisk():
		s.folders[folderKey(l.folder)] = claim{vacated: make(chan struct{}), until: time.Now().Add(vacateDelay)}
		s.doomed, s.doomedFolders[l.id.key()] = append(s.doomed, l), l.folder
		s.changed.Store(true)
	default:
		delete(s.folders, folderKey(l.folder))
	}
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
		s.releaseFolder(l)
	}
	s.doomed = append([]*Log(nil), s.doomed[len(doomed):]...)
	notify.Send(s.sweepWanted)
	return nil
}

// releaseFolder frees a deleted log's folder, or hands it to a new log with the same ID. It is called with s.mu held.
func (s *Store) releaseFolder(l *Log) {
	close(s.folders[folderKey(l.folder)].vacated)
	delete(s.folders, folderKey(l.folder))
	delete(s.doomedFolders, l.id.key())
	if next := s.logs[l.id.key()]; next != nil {
		s.folders[folderKey(l.folder)] = claim{}
		next.mu.Lock()
		next.pause = notPaused
		next.mu.Unlock()
	}
}

func (l *Log) moveAside() error {
	l.takeTurn()
	defer l.endTurn()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.dropOldCopy(); err != nil {
		return err
	}
	if l.foreign {
		return l.store.moveFolder(l.folder, l.asideName(l.store.lastCheckpoint, foreignSuffix))
	}
	return l.store.trash(l.folder)
}

// trash leaves a folder to the sweeper.
func (s *Store) trash(folder string) error { return s.moveFolder(folder, trashName(folder)) }

func trashName(folder string) string {
	const keptBytes = 200 // Of the name, so that the new one is not too long.
	return folder[:min(len(folder), keptBytes)] + "." + randomName() + deletedSuffix
}

// moveFolder does nothing if the folder is missing.
func (s *Store) moveFolder(from, to string) error {
	err := s.fs.Rename(filepath.Join(s.dir, from), filepath.Join(s.dir, to))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return s.writeFailed(err)
}
