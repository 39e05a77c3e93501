package storage

import (
	"fmt"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// spaceCheckBytes is the most that is appended between two looks at the free space.
const spaceCheckBytes = 8 << 20

// Space reports on the volume that holds the data folder.
func (s *Store) Space() (vfs.Space, error) { return s.fs.Space(s.dir) }

// admit counts an append towards the next checkpoint, or refuses it if it would eat into the disk's reserve.
func (s *Store) admit(bytes int64, mayUseReserve, cached bool) error {
	if s.room.Add(-bytes) < 0 && !mayUseReserve {
		if err := s.findRoom(bytes); err != nil {
			return err
		}
	}
	if cached {
		bytes /= 64 // A checkpoint is all that syncs these, so fewer of them leave the writing to the kernel.
	}
	s.spend(bytes)
	return nil
}

func (s *Store) reserve(space vfs.Space) int64 {
	return min(s.config.DiskReserveBytes, space.TotalBytes/4)
}

// checkRoomToCompact lets a compaction use half of the reserve. The rest is for commits and checkpoints.
func (s *Store) checkRoomToCompact() error {
	space, err := s.Space()
	if err == nil && space.FreeBytes < s.reserve(space)/2 {
		err = fmt.Errorf("%w: %d bytes are free, which is too little for a compacted copy", ErrDiskFull, space.FreeBytes)
	}
	return err
}

func (s *Store) findRoom(bytes int64) error {
	space, err := s.Space()
	if err != nil {
		return fmt.Errorf("read the free space of the data folder: %w", err)
	}
	reserve := s.reserve(space)
	room := space.FreeBytes - reserve - s.tailBytes.Load() - bytes
	// Half of it, because the journal takes its share of the same space.
	s.room.Store(min(room/2, spaceCheckBytes))
	full := room < 0
	if s.full.Swap(full) != full {
		if full {
			s.logger.Error("the disk is nearly full, so writes are refused until there is room", "free_bytes", space.FreeBytes, "reserve_bytes", reserve)
			s.requestCheckpoint() // It gives back the journal's spare files and the tails' share.
		} else {
			s.logger.Info("the disk has room again", "free_bytes", space.FreeBytes)
		}
	}
	if full {
		return fmt.Errorf("%w: %d bytes are free and %d are kept in reserve; free some space, or delete topics or records",
			ErrDiskFull, space.FreeBytes, reserve)
	}
	return nil
}
