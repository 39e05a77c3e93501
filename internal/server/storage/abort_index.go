package storage

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"sort"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

const (
	abortEntrySize = 28
	// abortPageEntries are read in one call, and summed up in memory as one.
	abortPageEntries = 256
)

var errBrokenAborts = errors.New("the index of aborted transactions cannot be read")

// abortIndex lists the aborts whose markers are in one segment, in the order of those. A checkpoint syncs its file and
// counts its entries, so one that is missing or wrong shows, and the index is then built again from the log.
//
// A copy can be searched without a lock, because its slices are only appended to or replaced.
type abortIndex struct {
	file *file
	// salt is new whenever the entries are numbered anew, so that none of the old can pass for one of them.
	salt   uint32
	stored int     // The first entries, which are in the file.
	recent []Abort // The others.
	end    int64   // Every marker is below it.
	// pages sums up the first full pages. Searches fill it in, so that a start reads nothing.
	pages []abortPage
}

// abortPage spans the transactions of one page of an index.
type abortPage struct{ firstOffset, lastMarker int64 }

func (x *abortIndex) count() int { return x.stored + len(x.recent) }

func (x *abortIndex) add(a Abort) { x.recent, x.end = append(x.recent, a), a.MarkerOffset+1 }

// prefix returns the index of the first count entries, whose markers are below end.
func (x *abortIndex) prefix(count int, end int64) abortIndex {
	return abortIndex{
		file: x.file, salt: x.salt, stored: min(x.stored, count), recent: slices.Clone(x.recent[:max(0, count-x.stored)]),
		end: min(x.end, end), pages: slices.Clone(x.pages[:min(len(x.pages), count/abortPageEntries)]),
	}
}

// checksum covers an entry's number too, so that none counts in the wrong place.
func (x *abortIndex) checksum(number int, entry []byte) uint32 {
	return crc32.Update(x.salt+uint32(number), castagnoli, entry[:abortEntrySize-4])
}

// store writes the entries that the file lacks, and syncs them.
func (x *abortIndex) store(s *Store) error {
	data := make([]byte, 0, len(x.recent)*abortEntrySize)
	for i, a := range x.recent {
		data = appendInt64s(data, a.ProducerID, a.FirstOffset, a.MarkerOffset)
		data = binary.BigEndian.AppendUint32(data, x.checksum(x.stored+i, data[i*abortEntrySize:]))
	}
	return s.writeFailed(x.file.use(os.O_CREATE, func(handle vfs.File) error {
		if _, err := handle.WriteAt(data, int64(x.stored)*abortEntrySize); err != nil {
			return err
		}
		return s.syncFile(handle)
	}))
}

// markStored notes that a copy of the index has been stored.
func (x *abortIndex) markStored(stored *abortIndex) {
	if x.salt == stored.salt {
		x.recent, x.stored = append([]Abort(nil), x.recent[stored.count()-x.stored:]...), stored.count()
	}
}

// search appends the aborts that overlap the offsets from up to limit. It reads only the pages that have any, once
// it has summed them all up.
func (x *abortIndex) search(found []Abort, from, limit int64) ([]Abort, error) {
	var scratch []Abort
	x.pages = slices.Clip(x.pages) // Another copy may be searched meanwhile.
	n := sort.Search(len(x.pages), func(n int) bool { return x.pages[n].lastMarker >= from })
	for ; n*abortPageEntries < x.count(); n++ {
		if n < len(x.pages) && x.pages[n].firstOffset >= limit {
			continue
		}
		entries, err := x.page(n, &scratch)
		if err != nil {
			return found, err
		}
		first := int64(noOffset)
		for _, a := range entries {
			if first = min(first, a.FirstOffset); a.MarkerOffset >= from && a.FirstOffset < limit {
				found = append(found, a)
			}
		}
		if n == len(x.pages) && len(entries) == abortPageEntries {
			x.pages = append(x.pages, abortPage{first, entries[len(entries)-1].MarkerOffset})
		}
	}
	return found, nil
}

// page returns the entries of a page, which may lie in scratch.
func (x *abortIndex) page(n int, scratch *[]Abort) (entries []Abort, err error) {
	low, high := n*abortPageEntries, min((n+1)*abortPageEntries, x.count())
	if low >= x.stored {
		return x.recent[low-x.stored : high-x.stored], nil
	}
	if entries, err = x.read(slices.Grow((*scratch)[:0], high-low), low, min(high, x.stored)); err != nil {
		return nil, err
	}
	*scratch = append(entries, x.recent[:max(0, high-x.stored)]...)
	return *scratch, nil
}

// read appends the stored entries with the numbers from low up to high.
func (x *abortIndex) read(entries []Abort, low, high int) ([]Abort, error) {
	buffer := scanBuffers.Get().(*[readWindow]byte) //nolint:forcetypeassert // The pool holds nothing else.
	defer scanBuffers.Put(buffer)
	data := buffer[:(high-low)*abortEntrySize]
	err := x.file.use(0, func(handle vfs.File) error {
		_, err := io.ReadFull(io.NewSectionReader(handle, int64(low)*abortEntrySize, int64(len(data))), data)
		return err
	})
	if errors.Is(err, errRetired) || lacksDescriptors(err) {
		return nil, err
	}
	for number := low; number < high; number, data = number+1, data[abortEntrySize:] {
		if err != nil || binary.BigEndian.Uint32(data[24:]) != x.checksum(number, data) {
			return nil, errBrokenAborts
		}
		field := func(at int) int64 { return int64(binary.BigEndian.Uint64(data[at:])) }
		entries = append(entries, Abort{ProducerID: field(0), FirstOffset: field(8), MarkerOffset: field(16)})
	}
	return entries, nil
}
