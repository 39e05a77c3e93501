package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// The witness is a file in the journal's folder that holds the number of the last checkpoint. It shows when someone
// has put an old checkpoint back, or removed the journal. Recovery would take either for writes that never happened.
const (
	witnessName  = "last-checkpoint"
	witnessMagic = "klamm-witness1"
)

func (s *Store) witnessPath() string { return filepath.Join(s.journal.dir, witnessName) }

func encodeWitness(number uint64) []byte {
	return seal(kbin.AppendInt64([]byte(witnessMagic), int64(number)))
}

// readWitness returns 0 for a witness that is torn, and fs.ErrNotExist for one that is missing.
func (s *Store) readWitness() (number uint64, err error) {
	data, err := vfs.ReadFile(s.fs, s.witnessPath())
	if err == nil && unseal(data, witnessMagic, func(r *kbin.Reader) { number = uint64(r.Int64()) }) != nil {
		number = 0
	}
	return number, err
}

// makeWitness must come before the checkpoint that ends recovery, which counts on finding it.
func (s *Store) makeWitness() error {
	if _, err := s.fs.Stat(s.witnessPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.journal.makeDir(); err != nil {
		return err
	}
	return s.replaceFile(s.witnessPath(), encodeWitness(0))
}

// updateWitness follows a checkpoint. It needs no sync, because a witness that is behind accuses nobody.
func (s *Store) updateWitness() error {
	return s.writeFailed(s.withFile(s.witnessPath(), os.O_CREATE, func(file vfs.File) error {
		_, err := file.WriteAt(encodeWitness(s.lastCheckpoint), 0)
		return err
	}))
}
