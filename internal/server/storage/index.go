package storage

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"sort"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

const (
	indexEntrySize = 24
	// indexPage is how many entries a search reads in one call, once it is that close.
	indexPage = 128
	// indexKept is how many stored entries the active segment keeps in memory, for readers near the end.
	indexKept = 16
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// indexEntry places one batch. All three fields only grow along a segment, so one index serves
// searches by offset, by position and by time.
type indexEntry struct {
	offset, pos        int64
	maxTimestampBefore int64
}

// index is a segment's sparse index. Its file is never synced. Instead an entry is written only once its batch is
// durable, and has a checksum, so an entry that can be read is true. One that cannot makes a search walk further.
//
// A copy of an index can be searched without a lock, because recent is only appended to or replaced.
type index struct {
	file    *file
	salt    uint32
	count   int          // Entries in all.
	stored  int          // The first entries, which are in the file.
	recent  []indexEntry // The last entries, among them all that are not stored.
	lastPos int64
	broken  bool // A search has met an entry that cannot be read.
}

func (x *index) add(e indexEntry) {
	x.recent = append(x.recent, e)
	x.count++
	x.lastPos = e.pos
}

// store writes the entries that the file lacks.
func (x index) store() error {
	fresh := x.recent[len(x.recent)-(x.count-x.stored):]
	if len(fresh) == 0 {
		return nil
	}
	data := make([]byte, 0, len(fresh)*indexEntrySize)
	for _, e := range fresh {
		data = binary.BigEndian.AppendUint64(data, uint64(e.offset))
		data = binary.BigEndian.AppendUint64(data, uint64(e.maxTimestampBefore))
		data = binary.BigEndian.AppendUint32(data, uint32(e.pos))
		data = binary.BigEndian.AppendUint32(data, crc32.Update(x.salt, castagnoli, data[len(data)-20:]))
	}
	return x.file.writeAt(data, int64(x.stored)*indexEntrySize)
}

// markStored notes that count entries are in the file, and lets go of all but the last keep of them.
func (x *index) markStored(count, keep int) {
	x.stored = count
	if drop := len(x.recent) - (x.count - count) - keep; drop > 0 {
		x.recent = slices.Clone(x.recent[drop:])
	}
}

func (x index) decode(b []byte) (e indexEntry, ok bool) {
	if len(b) < indexEntrySize || binary.BigEndian.Uint32(b[20:]) != crc32.Update(x.salt, castagnoli, b[:20]) {
		return e, false
	}
	e.offset = int64(binary.BigEndian.Uint64(b))
	e.maxTimestampBefore = int64(binary.BigEndian.Uint64(b[8:]))
	e.pos = int64(binary.BigEndian.Uint32(b[16:]))
	return e, true
}

// prefix returns the index of the first count entries, the last of which is for the given position.
func (x index) prefix(count int, lastPos int64) index {
	x.recent = slices.Clone(x.recent[:max(0, len(x.recent)-(x.count-count))])
	x.count, x.stored, x.lastPos = count, min(x.stored, count), lastPos
	return x
}

// floor returns the last entry that is wanted, or first if none is, and the count up to it. Wanted entries must precede the others.
// The result is always a safe place to start a walk; broken says that the file needs to be rebuilt.
func (x index) floor(first indexEntry, page []byte, wanted func(indexEntry) bool) (found indexEntry, count int, broken bool) {
	if n := sort.Search(len(x.recent), func(i int) bool { return !wanted(x.recent[i]) }); n > 0 {
		return x.recent[n-1], x.count - len(x.recent) + n, false
	}
	found = first
	low, high := 0, x.count-len(x.recent)
	if high == 0 {
		return found, 0, false
	}
	err := x.file.use(0, func(handle vfs.File) error {
		pageAt, paged := 0, false
		for low < high {
			mid := (low + high) / 2
			if !paged {
				length := 1
				if pageAt, paged = mid, high-low <= indexPage; paged {
					pageAt, length = low, high-low
				}
				n, err := handle.ReadAt(page[:length*indexEntrySize], int64(pageAt)*indexEntrySize)
				if err != nil && !errors.Is(err, io.EOF) {
					return err
				}
				clear(page[n : length*indexEntrySize])
			}
			e, ok := x.decode(page[(mid-pageAt)*indexEntrySize:])
			if ok = ok && e.pos > 0; ok && wanted(e) {
				found, low = e, mid+1
			} else {
				broken, high = broken || !ok, mid
			}
		}
		return nil
	})
	return found, low, broken || errors.Is(err, fs.ErrNotExist)
}
