package storage

import (
	"cmp"
	"encoding/hex"
	"errors"
	"io/fs"
	"iter"
	"slices"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

const damagedSuffix = ".damaged"

// Offline is the store of a stopped node, opened for a tool. It has recovered as far as it can, and runs nothing in the
// background. To look without changing anything, open it on an overlay.
type Offline struct {
	store *Store
	// Damage is what would have stopped a start. Of a journal file, a copy has been kept.
	Damage []*DamageError
}

// OpenOffline recovers a data folder, going on past any damage. It uses neither OnFatal nor OnDamage.
func OpenOffline(opts Options) (*Offline, error) {
	o := &Offline{store: newStore(opts, defaultLimits())}
	if err := o.store.recover(opts.BeforeLoss, o.salvage); err != nil {
		o.store.release()
		return nil, err
	}
	return o, nil
}

func (o *Offline) salvage(damage *DamageError) error {
	o.Damage = append(o.Damage, damage)
	data, err := vfs.ReadFile(o.store.fs, damage.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return o.store.replaceFile(damage.Path+"."+randomName()+damagedSuffix, data)
}

// unnamed is the ID of a log whose declaration was in a part of the journal that is lost.
func unnamed(id ID) ID {
	id.Topic = hex.EncodeToString(id.TopicID[:])
	return id
}

// Logs returns the logs by topic and partition.
func (o *Offline) Logs() []*Log {
	logs := o.store.Logs()
	slices.SortFunc(logs, func(a, b *Log) int {
		return cmp.Or(cmp.Compare(a.id.Topic, b.id.Topic), cmp.Compare(a.id.Partition, b.id.Partition))
	})
	return logs
}

// Close makes the repairs count.
func (o *Offline) Close() error { return o.store.Close() }

// Piece is a stretch of a segment file: one sound batch, or the bytes up to the next one.
type Piece struct {
	Path           string
	Position, Size int64
	// Batch is valid until the next step. It is nil if the piece is damaged, and Cause then says how.
	Batch record.Batch
	Cause error
}

// Pieces yields all that a log's files hold, even if the log is offline. An error is the last thing yielded.
func (o *Offline) Pieces(l *Log) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		bases, err := l.salvageable()
		for i := 0; i < len(bases) && err == nil; i++ {
			err = l.pieces(bases, i, func(p Piece) error {
				if !yield(p, nil) {
					return fs.SkipAll
				}
				return nil
			})
		}
		if err != nil && !errors.Is(err, fs.SkipAll) {
			yield(Piece{}, err)
		}
	}
}

// salvageable returns the base offsets of the log's segment files, without those that retention has dropped, or that
// compaction has merged into a file that is still there.
func (l *Log) salvageable() ([]int64, error) {
	bases, err := l.segmentFiles()
	return slices.DeleteFunc(bases, func(base int64) bool {
		if len(l.segments) == 0 || base >= l.active().base {
			return false
		}
		if base < l.segments[0].base {
			return true
		}
		seg := l.segments[l.segmentFor(base)]
		info, err := l.store.fs.Stat(l.segmentPath(seg.base))
		return seg.base != base && err == nil && info.Size == seg.size
	}), err
}

// pieces walks the file with index i, and finds its way back to the batches after each damaged stretch.
func (l *Log) pieces(bases []int64, i int, visit func(Piece) error) error {
	path, next, end := l.segmentPath(bases[i]), bases[i], max(l.end, l.durable)
	if i+1 < len(bases) {
		end = bases[i+1]
	}
	return l.store.withFile(path, 0, func(file vfs.File) error {
		size, err := file.Size()
		scan := newScanner(file, 0, size, readWindow)
		defer scan.close()
		if header, err := scan.header(); i == 0 && err == nil && straddles(header, next) {
			next = header.BaseOffset()
		}
		for err == nil && scan.more() {
			piece := Piece{Path: path, Position: scan.pos}
			piece.Batch, piece.Cause = scan.fitting(next, end)
			if piece.Cause == nil && i+1 < len(bases) && piece.Batch.LastOffset() >= end {
				piece.Batch, piece.Cause = nil, errMisplaced // The next file has these offsets.
			}
			if piece.Cause == nil {
				next = piece.Batch.LastOffset() + 1
				scan.skip(piece.Batch)
			} else if err = scan.resume(piece.Cause, next, end); err != nil {
				break
			}
			piece.Size = scan.pos - piece.Position
			err = visit(piece)
		}
		return err
	})
}

// fitting returns the batch at the scanner's position, if it is sound and belongs between the offsets next and end.
// No CRC covers the offset, so a batch that follows a gap also has to agree with the one after it.
func (s *scanner) fitting(next, end int64) (record.Batch, error) {
	header, err := s.header()
	if err != nil {
		return nil, err
	}
	if base, last := header.BaseOffset(), header.LastOffset(); base != next {
		pos := s.pos
		s.skip(header)
		after, err := s.header()
		s.pos = pos
		if base < next || last >= end || err == nil && after.BaseOffset() <= last {
			return nil, errMisplaced
		}
	}
	b, err := s.batch()
	if err != nil {
		return nil, err
	}
	return b, nil
}

// resume moves from a position where fitting failed to the next one where it does not, or to the end.
func (s *scanner) resume(cause error, next, end int64) error {
	for ; cause != nil && s.more(); _, cause = s.fitting(next, end) {
		if !malformed(cause) && !errors.Is(cause, errMisplaced) {
			return cause
		}
		for s.pos++; s.more(); s.pos++ {
			if b, err := s.peek(record.HeaderSize); err != nil || b.Magic() == 2 {
				break
			}
		}
	}
	return nil
}
