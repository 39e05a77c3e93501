package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// recoveringLog is a log that nothing else uses yet. Its durable offset is how far it must turn out to reach.
type recoveringLog struct {
	*Log
	rebuilding bool
	// The journal's entries count from this segment and position on. Those before it are void.
	fromSegment, fromPos int64
	// pending gathers adjoining entries into one write.
	pending                    []byte
	pendingSegment, pendingPos int64
}

// unlessDamaged runs one step of recovery. Damage takes the log offline, and is no reason to fail the others.
func (l *recoveringLog) unlessDamaged(step func(*recoveringLog) error) error {
	err := step(l)
	damage, damaged := errors.AsType[*DamageError](err)
	if !damaged {
		return err
	}
	if l.err == nil {
		l.err = damage
		l.touch()
	}
	return nil
}

// restore sets the log to what the checkpoint says.
func (l *recoveringLog) restore(saved *savedLog, listed listedLog) {
	l.logState, l.saved, l.folderState = saved.logState, listed.saved, folderDurable
	l.savedStart = saved.start
	l.countProducers()
	l.committed.Store(listed.committed)
	l.settle()
	l.durable, l.recorded, l.declared = saved.durable, saved.end, true
	l.fromSegment = saved.end
	for _, s := range saved.segments {
		seg := l.newSegment(s.summary)
		seg.written, seg.synced, seg.named = s.size, s.size, true
		seg.index.count, seg.index.stored, seg.index.lastPos = s.indexEntries, s.indexEntries, s.lastIndexPos
		seg.aborts.salt, seg.aborts.stored, seg.aborts.end = s.abortsSalt, s.aborts, s.abortsEnd
		l.segments = append(l.segments, seg)
		l.fromSegment, l.fromPos = s.base, s.size
	}
	if d := saved.damage; d != nil {
		l.err = l.store.damage(l.path(filepath.Base(d.Path)), d.Position, d.Cause)
	}
}

// found sets up a log that has a folder and is not in the checkpoint.
func (l *recoveringLog) found(m meta, whole bool) error {
	if l.rebuilding = whole; whole {
		l.start = m.start
	}
	l.touch()
	bases, err := l.segmentFiles()
	if l.rebuilding && len(bases) > 0 {
		// Retention may have removed the first segments, and compaction may have rewritten any but the last.
		l.end, l.fromSegment = bases[0], bases[len(bases)-1]
		l.start = max(l.start, l.end)
	}
	return err
}

// checkFiles checks the folder against the checkpoint, and finishes the renames that follow a compaction.
func (l *recoveringLog) checkFiles() error {
	s := l.store
	m, metaErr := s.readMeta(l.folder)
	switch {
	case metaErr == nil && m.id != l.id:
		l.foreign = true
		return s.damage(l.path(metaName), 0, "the folder belongs to another partition")
	case metaErr != nil && !errors.Is(metaErr, ErrDamaged):
		return metaErr
	}
	for _, seg := range l.segments {
		if err := s.fs.Rename(l.cleanedPath(seg.summary), l.segmentPath(seg.base)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, seg := range l.segments {
		path := l.segmentPath(seg.base)
		info, err := s.fs.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return s.damage(path, 0, "the file is missing")
		case err != nil:
			return err
		case info.Size < seg.size || info.Size > seg.size && seg != l.active():
			return s.damage(path, info.Size, fmt.Sprintf("the file ends there, and had %d bytes", seg.size))
		}
	}
	if metaErr == nil || l.err != nil {
		return nil
	}
	if len(l.segments) == 0 { // With no segment to vouch for it, the folder may be gone too.
		l.folderState = folderAbsent
		l.touch()
		return nil
	}
	s.logger.Warn("rebuilding a partition's meta file from the checkpoint", "file", l.path(metaName))
	return s.replaceFile(l.path(metaName), meta{l.id, l.start}.encode())
}

func (l *Log) foreignFolder() error {
	return fmt.Errorf("%q holds another partition's files; put the right folder back, or move this one away", l.path(""))
}

// lacks reports whether a journal entry has bytes from after the checkpoint.
func (l *recoveringLog) lacks(e entry) bool {
	return len(e.data) > 0 && (e.segment > l.fromSegment || e.segment == l.fromSegment && e.pos+int64(len(e.data)) > l.fromPos)
}

// replay puts the bytes of a journal entry where they belong. A log that is offline gets them too, for its repair.
func (l *recoveringLog) replay(e entry) error {
	if e.segment != l.pendingSegment || e.pos != l.pendingPos+int64(len(l.pending)) {
		if err := l.flush(); err != nil {
			return err
		}
		l.pendingSegment, l.pendingPos = e.segment, e.pos
	}
	l.pending = append(l.pending, e.data...)
	return nil
}

func (l *recoveringLog) flush() error {
	data := l.pending
	if l.pending = nil; len(data) == 0 {
		return nil
	}
	if l.err != nil {
		l.folderState = folderAbsent // The folder itself may be what is missing.
	}
	if err := l.makeFolder(); err != nil {
		return err
	}
	return l.store.withFile(l.segmentPath(l.pendingSegment), os.O_CREATE, func(file vfs.File) error {
		_, err := file.WriteAt(data, l.pendingPos)
		return err
	})
}

func (l *Log) list() ([]string, error) {
	names, err := l.store.fs.List(l.path(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

func (l *Log) segmentFiles() ([]int64, error) {
	names, err := l.list()
	return segmentBases(names), err
}

func segmentBases(sortedNames []string) (bases []int64) {
	for _, name := range sortedNames {
		if base, ok := segmentBase(name); ok {
			bases = append(bases, base)
		}
	}
	return bases
}

// catchUp is the last step for a log.
func (l *recoveringLog) catchUp() error {
	names, err := l.list()
	if err == nil && l.err == nil {
		err = l.unlessDamaged(func(l *recoveringLog) error { return l.readOn(segmentBases(names)) })
	}
	if err != nil {
		return err
	}
	l.synced = l.end // The checkpoint that ends recovery makes it so.
	l.committed.Store(min(l.committed.Load(), l.end))
	if l.err == nil {
		if len(l.segments) > 0 {
			l.active().synced = -1 // The last run may have cut the file without a sync, so the next must not skip it.
		}
		if err := l.removeLeftovers(names); err != nil || len(l.segments) > 0 || l.end == 0 {
			return err
		}
		return l.roll() // So that the folder alone says where the log ends.
	}
	l.durable, l.start = max(l.durable, l.start), min(l.start, l.end)
	l.logOffline()
	// The journal is about to be freed, and a repair will want what it has put into these files.
	for _, base := range segmentBases(names) {
		if base >= l.fromSegment {
			if err := l.store.withFile(l.segmentPath(base), 0, l.store.syncFile); err != nil {
				return err
			}
		}
	}
	if len(names) == 0 {
		return nil
	}
	return l.store.syncDir(l.path(""))
}

// syncAgain has the checkpoint that ends recovery sync the log's folder and its last segment.
func (l *recoveringLog) syncAgain() {
	if l.err == nil {
		l.folderState = min(l.folderState, folderMade)
		l.touch()
	}
}

// readOn takes in the batches that follow the checkpoint, for as long as each continues the one before.
func (l *recoveringLog) readOn(bases []int64) error {
	later := slices.DeleteFunc(bases, func(base int64) bool {
		return len(l.segments) > 0 && base <= l.active().base || base < l.end
	})
	for {
		var stop *DamageError
		if len(l.segments) > 0 {
			var err error
			if stop, err = l.readSegment(); err != nil {
				return err
			}
		}
		// Bytes after a segment's last batch do not matter if the next segment goes on from that batch.
		continues := len(later) > 0 && (later[0] == l.end || l.rebuilding && stop == nil && later[0] > l.end)
		if !continues && (l.end < max(l.durable, l.start) || l.rebuilding && (stop != nil || len(later) > 0)) {
			if stop == nil {
				stop = l.endsEarly()
			}
			return stop
		}
		if stop != nil {
			if err := l.cutTail(stop); err != nil {
				return err
			}
		}
		if !continues {
			return nil
		}
		l.end, later = later[0], later[1:]
		l.beginSegment()
	}
}

func (l *recoveringLog) endsEarly() *DamageError {
	cause := fmt.Sprintf("the records from offset %d on are missing", l.end)
	if len(l.segments) == 0 {
		return l.store.damage(l.segmentPath(l.end), 0, cause)
	}
	return l.store.damage(l.segmentPath(l.active().base), l.active().size, cause)
}

// readSegment takes in the rest of the active segment's file. If it stops short of the end, it says why.
func (l *recoveringLog) readSegment() (stop *DamageError, err error) {
	s, seg := l.store, l.active()
	path := l.segmentPath(seg.base)
	info, err := s.fs.Stat(path)
	if err != nil || info.Size == seg.size {
		return nil, err
	}
	err = seg.file.use(0, func(file vfs.File) error {
		scan := newScanner(file, seg.size, info.Size, readWindow)
		defer scan.close()
		unsure, gapless := seg.size, l.end
		for ; scan.more() && stop == nil; seg.written = seg.size {
			b, err := scan.batch()
			switch {
			case err != nil && !malformed(err):
				return s.damage(path, scan.pos, err)
			case err != nil:
				stop = s.damage(path, scan.pos, err)
			case l.contradicts(b, gapless):
				return s.damage(path, scan.pos, errMisplaced)
			case !l.follows(b):
				stop = s.damage(path, scan.pos, errMisplaced)
			default:
				gapless = l.end + int64(b.LastOffsetDelta()) + 1
				l.account(b)
				if scan.skip(b); l.end <= l.durable || l.rebuilding {
					unsure = scan.pos
				}
			}
		}
		return rewrite(file, unsure, seg.size, scan.pooled[:])
	})
	if err == nil && l.rebuilding { // The indexes of a whole log would not fit in memory.
		err = l.storeIndex(seg, seg.index)
	}
	if err == nil && l.rebuilding && len(seg.aborts.recent) > 0 {
		err = l.storeAborts(abortsOf{seg, seg.aborts})
	}
	return stop, err
}

// follows reports whether a batch can be the next. Without a checkpoint, a wrong epoch is not worth the log.
func (l *recoveringLog) follows(b record.Batch) bool {
	return l.checkFollows(b) == nil || l.rebuilding && checkOrder(b, l.end, b.LeaderEpoch()) == nil
}

// contradicts reports whether a batch shows a gap to be a damaged offset, which no CRC covers. A true gap never
// takes the log past its durable end, and the batch after it never begins where it would have without the gap.
func (l *recoveringLog) contradicts(b record.Batch, gapless int64) bool {
	return gapless < l.end && b.BaseOffset() == gapless || !l.rebuilding && l.end < l.durable && b.LastOffset() >= l.durable
}

// rewrite dirties a range again. If the last run died of a failed sync, the page cache shows those bytes as clean
// although the disk does not have them, and a sync alone would skip them.
func rewrite(file vfs.File, pos, end int64, buffer []byte) error {
	for ; pos < end; pos += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), end-pos)]
		if _, err := file.ReadAt(buffer, pos); err != nil {
			return err
		}
		if _, err := file.WriteAt(buffer, pos); err != nil {
			return err
		}
	}
	return nil
}

func (l *recoveringLog) cutTail(at *DamageError) error {
	l.store.logger.Info("cutting off a write that a crash left unfinished", "file", at.Path, "position", at.Position)
	return l.store.cut(l.active().file, at.Position)
}

// removeLeftovers removes the files of ours that are no part of the log: what follows a torn tail, what retention
// and compaction had yet to remove, and what they had yet to finish.
func (l *recoveringLog) removeLeftovers(names []string) error {
	live := map[string]bool{}
	for _, seg := range l.segments {
		for _, f := range seg.files() {
			live[f.name()] = true
		}
	}
	removed := false
	for _, name := range names {
		path := l.path(name)
		_, isSegment := segmentBase(name)
		isIndex := strings.HasSuffix(name, indexSuffix) || strings.HasSuffix(name, abortsSuffix)
		ours := isSegment || isIndex || strings.HasSuffix(name, cleanedSuffix) && !l.rebuilding
		var err error
		switch {
		case !ours || live[path]:
			continue
		case isSegment && l.saved == nil && len(l.segments) == 0:
			// Either a power cut has undone the new log's first segment, or someone has put the folder here.
			l.store.logger.Warn("setting aside a segment of a partition that the checkpoint does not list", "file", path)
			err = l.store.fs.Rename(path, path+"."+randomName()+damagedSuffix)
		default:
			err = l.store.remove(path)
		}
		if err != nil {
			return err
		}
		removed = true
	}
	if removed {
		return l.store.syncDir(l.path("")) // A new segment may take one of those names.
	}
	return nil
}
