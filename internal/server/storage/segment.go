package storage

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/record"
)

const (
	logSuffix     = ".log"
	indexSuffix   = ".idx"
	abortsSuffix  = ".aborts"
	cleanedSuffix = ".cleaned"
)

// segment is one file of a log. Its log's mutex guards it.
type segment struct {
	summary
	file   *file
	index  index
	aborts abortIndex
	// Of the size, written bytes are in the file, and synced bytes are durable there.
	written, synced int64
	// named says that the file exists, and that a crash cannot undo its name.
	named bool
	// staged says that the file still has the name under which compaction built it.
	staged bool
	// movedAside says that [Store.discard], which alone uses it, has left one of its files to the sweeper.
	movedAside bool
	// inherited is how much of the file is from before this start, and vetted the latest run of that to be checked.
	inherited int64
	vetted    struct{ from, to int64 }
}

// summary is what a checkpoint keeps of a segment, so that a restart need not read it.
type summary struct {
	base int64
	// firstOpen is the base, or the first offset of the earliest transaction that was open there. No transaction that
	// ends in this segment or a later one began before it.
	firstOpen int64
	// salt tells this file from others that had or will have its name.
	salt         uint32
	size         int64
	maxTimestamp int64
	// firstMs and newestMs age the segment: by its timestamps, or by the clock for batches that have none.
	firstMs, newestMs int64
}

func newSummary(base, firstOpen int64) summary {
	return summary{base: base, firstOpen: firstOpen, salt: newSalt(), maxTimestamp: -1, newestMs: -1}
}

func newSalt() uint32 { return rand.Uint32() } //nolint:gosec // No secret.

func (l *Log) newSegment(sum summary) *segment {
	files := &l.store.files
	return &segment{
		summary: sum,
		file:    files.file(l.segmentPath(sum.base)),
		index:   index{file: files.file(l.saltedPath(sum, indexSuffix)), salt: sum.salt},
		aborts:  abortIndex{file: files.file(l.saltedPath(sum, abortsSuffix)), salt: sum.salt},
	}
}

func (l *Log) path(name string) string { return filepath.Join(l.store.dir, l.folder, name) }

func (l *Log) segmentPath(base int64) string { return l.path(fmt.Sprintf("%020d%s", base, logSuffix)) }

// cleanedPath is where compaction builds the segment, until a checkpoint has made it part of the log.
func (l *Log) cleanedPath(sum summary) string { return l.saltedPath(sum, cleanedSuffix) }

func (l *Log) saltedPath(sum summary, suffix string) string {
	return l.path(fmt.Sprintf("%020d.%08x%s", sum.base, sum.salt, suffix))
}

// segmentBase reads the base offset from the name of a segment file.
func segmentBase(name string) (base int64, ok bool) {
	digits, ok := strings.CutSuffix(name, logSuffix)
	n, err := strconv.ParseUint(digits, 10, 63)
	return int64(n), ok && len(digits) == 20 && err == nil
}

// add accounts for a batch placed at the end of the segment.
func (s *segment) add(b record.Batch, indexIntervalBytes int64) {
	if s.size > 0 && s.size-s.index.lastPos >= indexIntervalBytes {
		s.index.add(indexEntry{offset: b.BaseOffset(), pos: s.size, maxTimestampBefore: s.maxTimestamp})
	}
	ms := batchMs(b)
	if s.size == 0 {
		s.firstMs = ms
	}
	s.newestMs = max(s.newestMs, ms)
	s.maxTimestamp = max(s.maxTimestamp, b.MaxTimestamp())
	s.size += int64(b.Size())
}

func batchMs(b record.Batch) int64 {
	if ms := b.MaxTimestamp(); ms >= 0 {
		return ms
	}
	return time.Now().UnixMilli()
}

// files has the segment's own file last. The others need not exist.
func (s *segment) files() [3]*file { return [...]*file{s.index.file, s.aborts.file, s.file} }

func (s *segment) retire() {
	for _, f := range s.files() {
		f.retire()
	}
}
