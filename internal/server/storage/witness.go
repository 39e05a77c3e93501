package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

const (
	witnessName  = "witness"
	witnessMagic = "klamm-witness1"
)

// witness is a small file in the journal's folder that shows when someone has put an old checkpoint back, or has
// removed or shortened a journal file. Recovery would take any of those for writes that never happened.
// It says only what is durable already, so it needs no sync to be true: a witness that is behind accuses nobody.
type witness struct {
	// These repeat the last checkpoint.
	checkpoint, salt, firstRound uint64
	// The round before nextRound is in this file.
	nextRound uint64
	file      journalFile
}

func (w witness) appendTo(b []byte) []byte {
	return seal(appendInt64s(append(b, witnessMagic...),
		int64(w.checkpoint), int64(w.salt), int64(w.firstRound), int64(w.nextRound), int64(w.file.number), w.file.size))
}

func decodeWitness(data []byte) (w witness, err error) {
	err = unseal(data, witnessMagic, func(r *kbin.Reader) {
		w = witness{uint64(r.Int64()), uint64(r.Int64()), uint64(r.Int64()), uint64(r.Int64()), journalFile{int(r.Int64()), r.Int64()}}
	})
	return w, err
}

func (j *journal) witnessPath() string { return filepath.Join(j.dir, witnessName) }

// readWitness returns a blank witness for one that is damaged, and fs.ErrNotExist for one that is missing.
func (j *journal) readWitness() (witness, error) {
	data, err := vfs.ReadFile(j.store.fs, j.witnessPath())
	if w, damage := decodeWitness(data); err == nil && damage == nil {
		return w, nil
	}
	return witness{}, err
}

// openWitness must come before the checkpoint that ends recovery, which counts on finding it.
// A witness that is missing or damaged is replaced by a blank one.
func (j *journal) openWitness(found witness) (err error) {
	s := j.store
	if found == (witness{}) {
		if err := j.makeDir(); err != nil {
			return err
		}
		if err := s.replaceFile(j.witnessPath(), found.appendTo(nil)); err != nil {
			return err
		}
	}
	j.witnessFile, err = s.fs.OpenFile(j.witnessPath(), os.O_RDWR)
	return err
}

// testify overwrites the witness, in the journal's turn.
func (j *journal) testify(sync bool) error {
	j.witnessBytes = j.witness.appendTo(j.witnessBytes[:0])
	if _, err := j.witnessFile.WriteAt(j.witnessBytes, 0); err != nil || !sync {
		return j.store.writeFailed(err)
	}
	return j.store.syncFile(j.witnessFile)
}

// witnessRound follows a round. It syncs only when the round's file or its size is news, which is enough to show the
// loss of any part of that file.
func (j *journal) witnessRound() error {
	j.witness.nextRound, j.witness.file = j.next, j.file
	err := j.testify(j.file != j.attested)
	if err == nil {
		j.attested = j.file
	}
	return err
}

// witnessCheckpoint follows a checkpoint. Rounds that would do harm if they were replayed call for a sync,
// since the witness is all that voids them if the checkpoint is lost.
func (j *journal) witnessCheckpoint(m *manifest, sync bool) error {
	j.takeTurn()
	defer j.endTurn()
	j.witness.checkpoint, j.witness.salt, j.witness.firstRound = m.number, m.salt, m.firstRound
	return j.testify(sync)
}

// missed returns the damage, if the journal has ended before what the witness saw of it after the checkpoint.
func (r *journalReader) missed(w witness, last *manifest) *DamageError {
	if w.salt != last.salt || w.nextRound <= last.firstRound {
		return nil
	}
	s, path := r.store, r.store.journal.path(w.file)
	i := slices.IndexFunc(r.files, func(f journalFile) bool { return f.number == w.file.number })
	switch {
	case i < 0:
		return s.damage(path, 0, "the file is missing")
	case r.files[i].size < w.file.size:
		return s.damage(path, r.files[i].size, fmt.Sprintf("the file ends there, and had %d bytes", w.file.size))
	case r.next < w.nextRound:
		pos := 0
		if r.nextPath == path {
			pos = r.nextPos
		}
		return s.damage(path, int64(pos), fmt.Sprintf("round %d was synced, and cannot be read", r.next))
	}
	return nil
}
