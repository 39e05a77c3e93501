package storage

import (
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// discard removes the files of a segment that has left its log, or leaves them to the sweeper if they are large.
// Either is durable once the caller has synced the log's folder.
func (s *Store) discard(seg *segment) error {
	seg.retire()
	for _, f := range seg.files() {
		if s.leaveToSweeper(f.name()) {
			seg.movedAside = true
		} else if err := s.remove(f.name()); err != nil {
			return err
		}
	}
	if !seg.movedAside {
		return nil
	}
	return s.syncDir(s.dir) // A move lasts only if both folders are synced. Undone, it could undo a truncation.
}

// leaveToSweeper reports whether it has moved the file aside. On a full disk, that can fail where a removal does not.
func (s *Store) leaveToSweeper(path string) bool {
	if _, ok := s.fs.(vfs.Shrinker); !ok {
		return false
	}
	if info, err := s.fs.Stat(path); err != nil || info.Size <= vfs.ShrinkStepBytes {
		return false
	}
	defer notify.Send(s.sweepWanted)
	return s.fs.Rename(path, filepath.Join(s.dir, trashName(filepath.Base(filepath.Dir(path))))) == nil
}

// runSweeper removes the folders and files that were moved aside. That can take long, so nothing waits for it.
func (s *Store) runSweeper() {
	for s.await(s.sweepWanted, nil) {
		names, err := s.fs.List(s.dir)
		disk := &sweep{FS: s.fs, store: s, hurryAt: time.Now().Add(max(s.config.RetentionCheckInterval, checkpointInterval))}
		for _, name := range names {
			if strings.HasSuffix(name, deletedSuffix) && !s.stopping() {
				err = errors.Join(err, vfs.RemoveAll(disk, filepath.Join(s.dir, name)))
			}
		}
		s.warn("cannot remove the files of deleted records", err)
	}
}

// sweep is the disk as one pass of the sweeper uses it. It frees large files in steps, and leaves the disk to the
// writers for half of the time, unless the space is needed or the pass has fallen behind retention.
type sweep struct {
	vfs.FS
	store   *Store
	hurryAt time.Time
	waited  bool // For the fetches that were under way when the pass began.
}

// Remove takes a file that cannot be shrunk all at once.
func (w *sweep) Remove(name string) error {
	if errors.Is(w.shrink(name), vfs.ErrInUse) && !w.waited {
		if w.waited = true; w.store.await(nil, time.After(retryDelay)) {
			_ = w.shrink(name)
		}
	}
	if w.store.stopping() {
		return ErrClosed // The next start goes on.
	}
	return w.FS.Remove(name)
}

func (w *sweep) shrink(name string) error {
	disk, ok := w.FS.(vfs.Shrinker)
	if !ok || w.mustHurry() {
		return nil
	}
	began := time.Now()
	return disk.Shrink(name, func() bool {
		goOn := w.store.await(nil, time.After(time.Since(began))) && !w.mustHurry()
		began = time.Now()
		return goOn
	})
}

func (w *sweep) mustHurry() bool {
	space, err := w.store.Space()
	return err != nil || space.FreeBytes < 2*w.store.reserve(space) || time.Now().After(w.hurryAt)
}
