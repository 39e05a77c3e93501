package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// recovery brings a store from what is on its disk to a new checkpoint:
//
//  1. It restores the logs that the last checkpoint lists, and finds the folders that are newer.
//  2. It writes the journal's entries into the segment files.
//  3. It reads each log on from the checkpoint, and cuts a torn tail.
//
// Every step can be done again, so a crash during recovery loses nothing.
type recovery struct {
	store *Store
	logs  map[key]*recoveringLog
	// rebuilding says that the checkpoint is lost, so every log is read whole and no damage counts as a torn tail.
	rebuilding bool
	strays     []string // Folders that are named like a partition's, and do not say whose they are.
	asides     []aside
	witness    witness
	// Either of these lets recovery go on past damage that it cannot pin on one log. With salvage, a log that turns out
	// to have a hole goes offline, for a repair. Without, it ends at the hole.
	beforeLoss       func() error
	salvage          func(*DamageError) error
	lost, lostRounds bool
}

// tolerate returns nil if recovery may go on past damage that it cannot pin on one log.
func (r *recovery) tolerate(damage *DamageError) error {
	if r.beforeLoss == nil && r.salvage == nil {
		return damage
	}
	if r.beforeLoss != nil && !r.lost {
		if err := r.beforeLoss(); err != nil {
			return err
		}
		r.store.logger.Error("records may be lost from any partition on this node", "file", damage.Path, "position", damage.Position, "cause", damage.Cause)
	}
	if r.lost = true; r.salvage != nil {
		return r.salvage(damage)
	}
	return nil
}

func (s *Store) recover(beforeLoss func() error, salvage func(*DamageError) error) error {
	r := &recovery{store: s, logs: map[key]*recoveringLog{}, beforeLoss: beforeLoss, salvage: salvage}
	last, err := r.restore()
	if err != nil {
		return err
	}
	if err := r.replay(last); err != nil {
		return err
	}
	if err := r.claimStrays(); err != nil {
		return err
	}
	if err := r.each((*recoveringLog).catchUp); err != nil {
		return err
	}
	if last != nil && last.truncating {
		for _, l := range r.logs {
			l.syncAgain()
		}
	}
	r.adoptAsides()
	if err := s.journal.openWitness(r.witness); err != nil {
		return err
	}
	// This also gives the journal its new salt.
	return s.checkpoint(false)
}

func (r *recovery) each(do func(*recoveringLog) error) error {
	var group errgroup.Group
	group.SetLimit(parallelSyncs)
	for _, l := range r.logs {
		group.Go(func() error { return l.unlessDamaged(do) })
	}
	return group.Wait()
}

// restore is the first step. It returns the last checkpoint, or nil if there is none.
func (r *recovery) restore() (*manifest, error) {
	s := r.store
	last, saved, err := r.trustedCheckpoint()
	if err != nil {
		return nil, err
	}
	r.rebuilding = last == nil
	if last != nil {
		// The last run may have died with the checkpoint's name only in the page cache.
		if err := s.syncDir(s.dir); err != nil {
			return nil, err
		}
	}
	names, err := r.undoResets(last)
	if err != nil {
		return nil, err
	}
	for i := range saved {
		r.add(saved[i].id, saved[i].folder).restore(&saved[i], last.logs[i])
	}
	if err := r.each((*recoveringLog).checkFiles); err != nil {
		return nil, err
	}
	if err := r.findFolders(names, last == nil || last.closed); err != nil {
		return nil, err
	}
	if r.rebuilding && len(r.logs) > 0 {
		s.logger.Warn("the checkpoint file is missing, damaged or out of date, so every log is read in full to rebuild it", "dir", s.dir)
	}
	return last, nil
}

// trustedCheckpoint returns nil if the checkpoint is missing, damaged, or older than the last that was taken.
func (r *recovery) trustedCheckpoint() (*manifest, []savedLog, error) {
	s := r.store
	w, err := s.journal.readWitness()
	journalGone := errors.Is(err, fs.ErrNotExist)
	if err != nil && !journalGone {
		return nil, nil, err
	}
	r.witness, s.lastCheckpoint = w, w.checkpoint
	last, saved, err := s.readCheckpoint()
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrDamaged):
		return nil, nil, err
	case err != nil || last.number < w.checkpoint:
		return nil, nil, nil //nolint:nilerr // The logs are enough to rebuild it.
	case journalGone && !last.closed:
		err = r.tolerate(s.damage(s.journal.witnessPath(), 0, "the journal is missing, and the node did not stop cleanly"))
	}
	s.lastCheckpoint = last.number
	return last, saved, err
}

func (s *Store) readCheckpoint() (*manifest, []savedLog, error) {
	path := filepath.Join(s.dir, checkpointName)
	data, err := vfs.ReadFile(s.fs, path)
	if err != nil {
		return nil, nil, err
	}
	m, err := decodeManifest(data)
	saved := make([]savedLog, len(m.logs))
	for i := 0; i < len(saved) && err == nil; i++ {
		saved[i], err = decodeSavedLog(m.logs[i].saved)
	}
	if err != nil {
		return nil, nil, s.damage(path, 0, err)
	}
	return &m, saved, nil
}

func (r *recovery) add(id ID, folder string) *recoveringLog {
	l := &recoveringLog{Log: r.store.addLog(id, folder), rebuilding: r.rebuilding}
	r.logs[id.key()] = l
	return l
}

var (
	partitionFolder  = regexp.MustCompile(`^[a-zA-Z0-9._-]+-[0-9]+$`)
	uniqueFolderName = regexp.MustCompile(`^[0-9a-f]{32}-[0-9]+$`)
)

// findFolders adds the logs that have a folder and are not in the checkpoint. If no crash can have left them,
// they are to be read whole.
func (r *recovery) findFolders(names []string, whole bool) error {
	s := r.store
	for _, name := range names {
		if strings.HasSuffix(name, deletedSuffix) {
			notify.Send(s.sweepWanted)
		}
		if _, known := s.folders[folderKey(name)]; known || !partitionFolder.MatchString(name) {
			continue
		}
		m, err := s.readMeta(name)
		switch {
		case err != nil && !errors.Is(err, ErrDamaged):
			return err
		case err != nil:
			r.strays = append(r.strays, name)
		case r.logs[m.id.key()] != nil || name != usualFolder(m.id) && name != uniqueFolder(m.id):
			s.logger.Warn("ignoring a copy of a partition's folder", "folder", name)
			s.folders[folderKey(name)] = claim{}
		default:
			if err := r.add(m.id, name).found(m, whole); err != nil {
				return err
			}
		}
	}
	return nil
}

// readMeta reports a meta file that is absent or wrong as damage.
func (s *Store) readMeta(folder string) (m meta, err error) {
	path := filepath.Join(s.dir, folder, metaName)
	data, err := vfs.ReadFile(s.fs, path)
	if errors.Is(err, os.ErrPermission) || lacksDescriptors(err) {
		return m, err
	}
	if err == nil {
		m, err = decodeMeta(data)
	}
	if err != nil {
		return m, s.damage(path, 0, err)
	}
	return m, nil
}

// claimStrays keeps new logs out of the folders that neither the checkpoint nor the journal accounts for.
// A crash leaves such a folder when it had nothing durable in it.
func (r *recovery) claimStrays() error {
	s := r.store
	for _, name := range r.strays {
		if _, declared := s.folders[folderKey(name)]; declared {
			continue
		}
		if names, _ := s.fs.List(filepath.Join(s.dir, name)); r.rebuilding && len(segmentBases(names)) > 0 {
			const cause = "without it and the checkpoint, the folder's topic is unknown and its records cannot be served"
			if err := r.tolerate(s.damage(filepath.Join(s.dir, name, metaName), 0, cause)); err != nil {
				return err
			}
		}
		s.logger.Warn("ignoring a folder that belongs to no partition", "folder", name)
		if !uniqueFolderName.MatchString(name) {
			s.folders[folderKey(name)] = claim{}
			continue
		}
		// Its partition has no other name to fall back on. The checkpoint that ends recovery syncs the rename.
		if err := s.moveFolder(name, name+"."+randomName()+damagedSuffix); err != nil {
			return err
		}
	}
	return nil
}

// replay is the second step.
func (r *recovery) replay(last *manifest) error {
	j := r.store.journal
	if err := j.adopt(); err != nil {
		return err
	}
	reader := journalReader{store: r.store, files: j.used, next: r.witness.firstRound}
	if last != nil {
		reader.salt, reader.next = last.salt, last.firstRound
	} else if err := reader.withoutCheckpoint(); err != nil {
		return err
	}
	if last == nil || !last.closed {
		files, err := reader.currentFiles()
		for i := 0; i < len(files) && err == nil; i++ {
			err = r.replayFile(&reader, files[i])
		}
		if err != nil {
			return err
		}
	}
	if last != nil && !r.lostRounds {
		if damage := reader.missed(r.witness, last); damage != nil {
			if err := r.tolerate(damage); err != nil {
				return err
			}
		}
	}
	j.next = max(reader.next, r.witness.nextRound) + 1 // Past a torn round too.
	if _, err := r.store.fs.Stat(j.dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return r.store.syncDir(j.dir) // The witness, and a file that is reused, must have a durable name.
}

func (r *recovery) replayFile(reader *journalReader, file journalFile) error {
	if err := reader.load(file, file.size); err != nil {
		return err
	}
	for entries, damage := range reader.rounds(r.store.journal.path(file)) {
		err := r.apply(entries)
		// Without a checkpoint, rounds that are missing cannot be told from rounds that were freed.
		if damage != nil && !r.rebuilding {
			r.lostRounds, err = true, r.tolerate(damage)
		}
		if err != nil {
			return err
		}
	}
	return r.each((*recoveringLog).flush)
}

func (r *recovery) apply(entries []entry) error {
	for _, e := range entries {
		l := r.logs[e.id.key()]
		if l == nil && e.kind == entryDurable && r.lostRounds && r.salvage != nil {
			l = r.add(unnamed(e.id), uniqueFolder(e.id))
		}
		_, taken := r.store.folders[folderKey(e.folder)]
		switch {
		case l == nil && e.kind == entryDeclare && !taken:
			r.add(e.id, e.folder).touch()
		case l != nil && e.kind == entryDurable:
			if err := r.replayEntry(l, e); err != nil {
				return err
			}
		} // Any other entry is for a log that was deleted while the checkpoint was being taken.
	}
	return nil
}

func (r *recovery) replayEntry(l *recoveringLog, e entry) error {
	if !r.lostRounds || r.salvage != nil || l.err != nil {
		l.durable = max(l.durable, e.end)
	}
	switch {
	case !l.lacks(e):
		return nil
	case !l.foreign:
		return l.unlessDamaged(func(l *recoveringLog) error { return l.replay(e) })
	case r.beforeLoss == nil || r.salvage != nil:
		return l.foreignFolder() // The start has to stop, or the journal's only copy of these bytes would be freed.
	}
	return nil // The log is offline, so it passes for no replica, and another has these bytes.
}
