package storage

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

const (
	metaName      = "partition.meta"
	metaMagic     = "klamm-partition1"
	deletedSuffix = ".deleted"
)

type folderState int8

const (
	folderAbsent folderState = iota
	folderMade               // With its meta file, but a crash may undo both.
	folderDurable
)

// meta is the file that says whose a folder is, and from which offset on its records count.
type meta struct {
	id    ID
	start int64
}

func (m meta) encode() []byte {
	return seal(kbin.AppendInt64(appendID([]byte(metaMagic), m.id), m.start))
}

func decodeMeta(data []byte) (m meta, err error) {
	err = unseal(data, metaMagic, func(r *kbin.Reader) { m = meta{id: readID(r), start: r.Int64()} })
	return m, err
}

// makeFolder makes the log's folder if it has none, and leaves the syncs for later.
func (l *Log) makeFolder() error {
	if l.folderState != folderAbsent {
		return nil
	}
	s := l.store
	if err := s.fs.Mkdir(l.path("")); err != nil && !errors.Is(err, fs.ErrExist) {
		return s.writeFailed(err)
	}
	err := l.writeMeta()
	if err == nil {
		l.folderState = folderMade
	}
	return err
}

// writeMeta does not empty the file first: it fits in one sector, so a crash leaves the old contents or the new.
func (l *Log) writeMeta() error {
	return l.store.writeFailed(l.store.withFile(l.path(metaName), os.O_CREATE, func(file vfs.File) error {
		_, err := file.WriteAt(meta{l.id, l.start}.encode(), 0)
		return err
	}))
}

// withFile opens a file that is not worth caching.
func (s *Store) withFile(path string, flag int, do func(vfs.File) error) error {
	file, err := s.fs.OpenFile(path, os.O_RDWR|flag)
	if err != nil {
		return err
	}
	defer file.Close() // A sync, not the close, says whether a write has lasted.
	return do(file)
}

// replaceFile swaps in new contents, durably and all at once.
func (s *Store) replaceFile(path string, data []byte) error {
	return s.replaceFileWith(path, bytes.NewReader(data))
}

func (s *Store) replaceFileWith(path string, contents io.Reader) error {
	if err := s.err(); err != nil {
		return err
	}
	return s.writeFailed(vfs.ReplaceFileWith(s.fs, path, contents))
}

func (s *Store) remove(path string) error {
	if err := s.fs.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return s.writeFailed(err)
	}
	return nil
}

// claim is a hold on a folder's name.
type claim struct {
	// vacated is set once the holder is deleted, and closed when its folder has moved away.
	vacated chan struct{}
	until   time.Time
}

// folderKey ignores case, as the file systems of macOS and Windows do.
func folderKey(name string) string { return strings.ToLower(name) }

func usualFolder(id ID) string { return fmt.Sprintf("%s-%d", id.Topic, id.Partition) }

// uniqueFolder is the name for a log whose usual one is taken or too long.
func uniqueFolder(id ID) string {
	return fmt.Sprintf("%s-%d", hex.EncodeToString(id.TopicID[:]), id.Partition)
}

// awaitVacancy waits a while for a deleted log to give up a folder. It is called with s.mu held, and gives that up meanwhile.
func (s *Store) awaitVacancy(folder string) {
	holder := s.folders[folderKey(folder)]
	if holder.vacated == nil {
		return
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-holder.vacated:
	case <-time.After(time.Until(holder.until)):
	}
}

// chooseFolder names a new log's folder. It is called with s.mu held.
func (s *Store) chooseFolder(id ID) string {
	const maxNameBytes = 255 - 30 // Leaves room for what is added when the folder is moved aside.
	name := usualFolder(id)
	if _, taken := s.folders[folderKey(name)]; taken || len(name) > maxNameBytes {
		return uniqueFolder(id)
	}
	return name
}
