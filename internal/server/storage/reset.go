package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/klamm-io/klamm/internal/notify"
)

// A log is emptied by moving its folder aside, to a name with the number of the next checkpoint. Once there is such a
// checkpoint, the log is the new one. If a crash comes first, recovery moves the folder back.
// The end of the name says what becomes of the folder.
const (
	discardedSuffix = ".discarded" // It is removed.
	oldCopySuffix   = ".old"       // It stays until DropOldCopy.
	foreignSuffix   = ".foreign"   // It holds another partition's files, and is never removed.
)

var asideFolder = regexp.MustCompile(`^(.+-[0-9]+)\.([0-9]{1,18})(\.discarded|\.old|\.foreign)$`)

// Reset durably makes each log an empty one that starts and ends at the offset, and knows no epoch or producer.
// A damaged log comes back, and its files are kept aside until [Log.DropOldCopy]. After a crash, a log is the old one
// or the new. In all else it is like [Store.Truncate].
func (s *Store) Reset(cuts []Cut) []error { return s.applyCuts(cuts, (*Log).reset, nil) }

func (l *Log) reset(offset int64) (needsCheckpoint bool, err error) {
	if errors.Is(l.Err(), ErrDamaged) {
		// The old copy should have what was only in the journal, but a full disk must not keep the log offline.
		if err := l.syncFiles(); err != nil && !errors.Is(err, ErrDiskFull) {
			return false, err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !l.hasFiles():
		return false, l.usable()
	case offset < 0:
		return false, outOfRange(offset, 0, l.end)
	case offset == 0 && !l.onDisk():
		l.begun = noEpoch
		return false, nil
	case l.pause == succeeding:
		return false, errPaused
	}
	if err := l.empty(offset); err != nil {
		return false, err
	}
	l.logState = logState{start: offset, end: offset}
	l.countProducers()
	return true, nil
}

// onDisk reports whether a folder, the journal or a checkpoint knows of the log, or is about to.
func (l *Log) onDisk() bool { return l.changed() || l.saved != nil || l.folderState != folderAbsent }

// empty moves the folder aside, and leaves the log without segments. The checkpoint's turn and the log's are held.
func (l *Log) empty(offset int64) error {
	s, suffix := l.store, discardedSuffix
	switch {
	case l.foreign:
		suffix = foreignSuffix
	case l.err != nil && l.oldCopy == "": // An earlier old copy is the better one: this one never became whole.
		suffix = oldCopySuffix
	}
	aside := l.asideName(s.lastCheckpoint+1, suffix)
	switch err := s.fs.Rename(l.path(""), filepath.Join(s.dir, aside)); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return s.writeFailed(err)
	case suffix == oldCopySuffix:
		l.oldCopy = aside
	case suffix == discardedSuffix:
		s.discarded.Store(true)
	default:
		s.logger.Warn("set aside a folder that holds another partition's files", "folder", aside)
	}
	for _, seg := range append(l.garbage, l.segments...) {
		seg.size = 0 // Which tells readers that a failure is no damage.
		seg.retire()
	}
	l.segments, l.garbage, l.folderState, l.foreign, l.err = nil, nil, folderAbsent, false, nil
	l.start, l.transactions = offset, transactions{} // With no record left, none has anything to hold back.
	l.producers.truncate(offset)
	l.endAt(offset, emptied)
	return nil
}

func (l *Log) asideName(checkpoint uint64, suffix string) string {
	return fmt.Sprintf("%s.%d%s", l.folder, checkpoint, suffix)
}

// HasOldCopy reports whether a Reset has kept the files of the damaged log.
func (l *Log) HasOldCopy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.oldCopy != ""
}

// DropOldCopy removes, in the background, the files that a Reset has kept of the damaged log, if there are any.
func (l *Log) DropOldCopy() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.oldCopy != "" && l.pause != emptied && l.usable() == nil {
		l.store.warn("cannot remove the old copy of a partition", l.dropOldCopy(), "folder", l.oldCopy)
	}
}

func (l *Log) dropOldCopy() error {
	if l.oldCopy == "" {
		return nil
	}
	err := l.store.trash(l.oldCopy)
	if err == nil {
		l.oldCopy = ""
		notify.Send(l.store.sweepWanted)
	}
	return err
}

// trashDiscarded follows a checkpoint, after which no folder can be moved back.
func (s *Store) trashDiscarded() error {
	if !s.discarded.Load() {
		return nil
	}
	names, err := s.fs.List(s.dir)
	for _, a := range asides(names) {
		if err == nil && a.suffix == discardedSuffix {
			err = s.trash(a.name)
		}
	}
	s.discarded.Store(err != nil)
	notify.Send(s.sweepWanted)
	return err
}

// aside is a folder that has been moved aside.
type aside struct {
	name, folder, suffix string
	checkpoint           uint64
}

func asides(names []string) (found []aside) {
	for _, name := range names {
		if parts := asideFolder.FindStringSubmatch(name); parts != nil {
			number, _ := strconv.ParseUint(parts[2], 10, 64) // The pattern admits only numbers that fit.
			found = append(found, aside{name: name, folder: parts[1], suffix: parts[3], checkpoint: number})
		}
	}
	return found
}

// undoResets moves back the folders of the logs whose emptying no checkpoint has recorded. It returns the names in
// the data folder.
func (r *recovery) undoResets(last *manifest) ([]string, error) {
	s := r.store
	names, err := s.fs.List(s.dir)
	moved := false
	for _, a := range asides(names) {
		if last == nil {
			s.lastCheckpoint = max(s.lastCheckpoint, a.checkpoint) // Or a later start would take it for unrecorded.
		}
		if a.checkpoint <= s.lastCheckpoint {
			r.asides = append(r.asides, a)
			continue
		}
		if err := s.fs.Rename(filepath.Join(s.dir, a.name), filepath.Join(s.dir, a.folder)); err != nil {
			return nil, fmt.Errorf("undo a reset that a crash has cut short: %w", err)
		}
		moved = true
	}
	if !moved {
		return names, err
	}
	if err := s.syncDir(s.dir); err != nil {
		return nil, err
	}
	return s.fs.List(s.dir)
}

// adoptAsides gives each old copy to its log, and has the checkpoint that ends recovery trash the discarded folders.
func (r *recovery) adoptAsides() {
	oldCopies := map[string]string{}
	for _, a := range r.asides {
		switch a.suffix {
		case oldCopySuffix:
			oldCopies[a.folder] = a.name
		case discardedSuffix:
			r.store.discarded.Store(true)
		}
	}
	for _, l := range r.logs {
		l.oldCopy = oldCopies[l.folder]
		delete(oldCopies, l.folder)
	}
	for _, name := range oldCopies {
		if !r.rebuilding { // Its log was deleted.
			r.store.warn("cannot remove the old copy of a partition", r.store.trash(name), "folder", name)
			notify.Send(r.store.sweepWanted)
		}
	}
}
