package storage

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// adopt takes the journal's files from an earlier run as used, so that the next checkpoint frees them.
func (j *journal) adopt() error {
	names, err := j.store.fs.List(j.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range names {
		digits, ok := strings.CutSuffix(name, journalSuffix)
		number, notNumber := strconv.Atoi(digits)
		path := j.path(journalFile{number: number})
		if !ok || notNumber != nil || filepath.Base(path) != name {
			continue
		}
		info, err := j.store.fs.Stat(path)
		if err != nil {
			return err
		}
		j.used, j.made = append(j.used, journalFile{number, info.Size}), max(j.made, number)
	}
	return err
}

// journalReader reads the rounds that came after a checkpoint. It changes nothing.
type journalReader struct {
	store *Store
	files []journalFile
	salt  uint64
	data  []byte // The file that is loaded.
	// The round that is expected next, and where.
	next     uint64
	nextPath string
	nextPos  int
}

// withoutCheckpoint makes the reader take every round that the latest run has left, from the first that is still there.
func (r *journalReader) withoutCheckpoint() error {
	var firsts []roundHeader
	for _, file := range r.files {
		header, ok, err := r.firstHeader(file, func(roundHeader) bool { return true })
		if err != nil {
			return err
		}
		if ok {
			firsts = append(firsts, header)
		}
	}
	if len(firsts) > 0 {
		r.salt = slices.MaxFunc(firsts, func(a, b roundHeader) int { return cmp.Compare(a.number, b.number) }).salt
	}
	return nil
}

// rounds yields the entries of each round in the loaded file, which stay valid until the next file is loaded.
// Rounds are written one after another, so one that is missing or broken is a torn write only if none follows it.
// Otherwise rounds yields the damage, after which the caller may go on.
func (r *journalReader) rounds(path string) iter.Seq2[[]entry, *DamageError] {
	return func(yield func([]entry, *DamageError) bool) {
		var entries []entry
		r.nextPath = cmp.Or(r.nextPath, path)
		for pos, header := range r.headers(r.current) {
			if header.number > r.next {
				cause := fmt.Sprintf("round %d cannot be read, and round %d follows it", r.next, header.number)
				if !yield(nil, r.store.damage(r.nextPath, int64(r.nextPos), cause)) {
					return
				}
			}
			var whole bool
			r.next, r.nextPath, r.nextPos = header.number, path, pos
			if entries, whole = parseRound(entries[:0], header, r.data[pos:]); whole {
				r.next, r.nextPos = r.next+1, pos+wholeBlocks(roundHeaderSize+int(header.size))
				if !yield(entries, nil) {
					return
				}
			}
		}
	}
}

func (r *journalReader) current(h roundHeader) bool { return h.salt == r.salt && h.number >= r.next }

// currentFiles returns the files that hold rounds from after the checkpoint, in the order of their use.
func (r *journalReader) currentFiles() ([]journalFile, error) {
	first := map[journalFile]uint64{}
	var files []journalFile
	for _, file := range r.files {
		header, ok, err := r.firstHeader(file, r.current)
		if err != nil {
			return nil, err
		}
		if ok {
			files, first[file] = append(files, file), header.number
		}
	}
	slices.SortFunc(files, func(a, b journalFile) int { return cmp.Compare(first[a], first[b]) })
	return files, nil
}

// firstHeader finds a file's first wanted round. Each use of a file starts at its beginning, so a sound header
// there decides. Without one, the whole file is searched.
func (r *journalReader) firstHeader(file journalFile, wanted func(roundHeader) bool) (roundHeader, bool, error) {
	if err := r.load(file, roundHeaderSize); err != nil {
		return roundHeader{}, false, err
	}
	if header, ok := parseRoundHeader(r.data); ok {
		return header, wanted(header), nil
	}
	if err := r.load(file, file.size); err != nil {
		return roundHeader{}, false, err
	}
	for _, header := range r.headers(wanted) {
		return header, true, nil
	}
	return roundHeader{}, false, nil
}

func (r *journalReader) load(file journalFile, size int64) error {
	handle, err := r.store.fs.OpenFile(r.store.journal.path(file), os.O_RDONLY)
	if err != nil {
		return err
	}
	r.data = slices.Grow(r.data[:0], int(size))
	n, err := handle.ReadAt(r.data[:size], 0)
	if r.data = r.data[:n]; errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, handle.Close())
}

// headers yields the wanted round headers in the loaded file, by position.
func (r *journalReader) headers(wanted func(roundHeader) bool) iter.Seq2[int, roundHeader] {
	return func(yield func(int, roundHeader) bool) {
		for pos := 0; pos < len(r.data); pos += vfs.BlockSize {
			if header, ok := parseRoundHeader(r.data[pos:]); ok && wanted(header) && !yield(pos, header) {
				return
			}
		}
	}
}

// parseRound appends the entries of the round that data starts with, and reports whether it is whole.
func parseRound(entries []entry, header roundHeader, data []byte) ([]entry, bool) {
	data = data[roundHeaderSize:]
	if uint64(header.size) > uint64(len(data)) || crc32.Checksum(data[:header.size], castagnoli) != header.checksum {
		return entries, false
	}
	for r := (&kbin.Reader{Src: data[:header.size]}); len(r.Src) > 0; {
		e, ok := readEntry(r)
		if !ok {
			return entries, false
		}
		entries = append(entries, e)
	}
	return entries, true
}
