package storage

import (
	"cmp"
	"io"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Repair brings a log back with every sound batch at its old offset, and returns the damaged pieces that it has taken
// out. Their bytes are kept in files beside the segments. No offset that the log is known to have reached is used again.
// A marker that is lost is written anew, if the checkpoint knows how its transaction ended.
func (o *Offline) Repair(l *Log) (removed []Piece, err error) {
	m, err := l.store.readMeta(l.folder) // An offline log's own start stops at its end, and this one does not.
	if err == nil && m.id != l.id {
		return nil, l.foreignFolder()
	}
	bases, err := l.salvageable()
	for i := 0; i < len(bases) && err == nil; i++ {
		var damaged []Piece
		damaged, err = l.repairFile(bases, i)
		removed = append(removed, damaged...)
	}
	if err != nil || l.err == nil {
		return removed, err
	}
	if err := l.restoreMarkers(bases); err != nil {
		return removed, err
	}
	return removed, l.reload(bases, max(l.start, m.start))
}

// Check reads a log whole and, if it is damaged, leaves it offline, so that a start rebuilds it from a replica.
// The log's Err then says so.
func (o *Offline) Check(l *Log) error {
	for piece, err := range o.Pieces(l) {
		if err != nil {
			return err
		}
		if piece.Cause != nil {
			return l.condemn(piece)
		}
	}
	return nil
}

// condemn takes the log offline, durably.
func (l *Log) condemn(p Piece) error {
	l.mu.Lock()
	known := l.err != nil && !l.changed()
	if _ = l.takeOfflineAndUnlock(l.store.damage(p.Path, p.Position, p.Cause)); known {
		return nil
	}
	return l.store.checkpoint(false)
}

func (l *Log) repairFile(bases []int64, i int) (damaged []Piece, err error) {
	err = l.pieces(bases, i, func(p Piece) error {
		if p.Cause != nil {
			damaged = append(damaged, p)
		}
		return nil
	})
	if err != nil || len(damaged) == 0 {
		return nil, err
	}
	s, path := l.store, l.segmentPath(bases[i])
	// From here on the file no longer matches the checkpoint, so the log must be offline if the repair is cut short.
	if err := l.condemn(damaged[0]); err != nil {
		return nil, err
	}
	return damaged, s.withFile(path, 0, func(file vfs.File) error {
		size, err := file.Size()
		var sound, unsound []io.Reader
		pos := int64(0)
		for _, p := range damaged {
			sound = append(sound, io.NewSectionReader(file, pos, p.Position-pos))
			unsound = append(unsound, io.NewSectionReader(file, p.Position, p.Size))
			pos = p.Position + p.Size
		}
		if err == nil {
			err = s.replaceFileWith(path+"."+randomName()+damagedSuffix, io.MultiReader(unsound...))
		}
		if err == nil {
			err = s.replaceFileWith(path, io.MultiReader(append(sound, io.NewSectionReader(file, pos, size-pos))...))
		}
		return err
	})
}

// reload builds the log's state anew from the given segment files.
func (l *Log) reload(bases []int64, start int64) error {
	reached, epoch := max(l.end, l.durable, start), l.epochs.last()
	for _, seg := range l.segments {
		seg.retire()
	}
	l.segments, l.err, l.folderState, l.progress = nil, nil, folderAbsent, progress{declared: true}
	l.logState = logState{end: reached}
	l.settle()
	l.touch()
	r := &recoveringLog{Log: l, rebuilding: true}
	if len(bases) > 0 {
		l.end = bases[0]
		if err := r.readOn(bases); err != nil {
			return err
		}
	}
	if len(l.segments) == 0 || l.end < start {
		l.end = start
		if err := l.roll(); err != nil {
			return err
		}
	}
	if l.end < reached {
		if err := l.padTo(reached, max(epoch, l.epochs.last())); err != nil {
			return err
		}
	}
	l.moveStart(max(start, l.segments[0].base))
	if err := l.store.checkpoint(false); err != nil {
		return err
	}
	names, err := l.list()
	return cmp.Or(err, r.removeLeftovers(names))
}

// padTo ends the log with a batch that has no records, so that consumers and followers can read up to its end.
func (l *Log) padTo(end int64, epoch int32) error {
	var builder record.Builder
	builder.Add(time.Now().UnixMilli(), nil, nil)
	b, err := l.store.coder.Filter(nil, builder.Build(), func(record.Record) bool { return false }, -1)
	if err != nil {
		return err
	}
	b.SetBaseOffset(end - 1)
	b.SetLeaderEpoch(epoch)
	return l.add(b)
}
