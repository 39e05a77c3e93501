package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Marks are what one run tells the next about its records. Each has a file of its own.
const (
	suspectFile = "klamm.suspect"
	cleanFile   = "klamm.clean"
	cleanLine   = "broker.epoch=%d\n"
)

// MarkSuspect records that the folder may have lost records. Call it before they are given up.
func (d *Dir) MarkSuspect() error {
	if err := vfs.ReplaceFile(d.disk, filepath.Join(d.Path, suspectFile), nil); err != nil {
		return describe(d.Path, err)
	}
	d.Suspect = true
	return nil
}

// ClearSuspect takes the mark away, once the controller knows of the loss.
func (d *Dir) ClearSuspect() error {
	if !d.Suspect {
		return nil
	}
	err := d.disk.Remove(filepath.Join(d.Path, suspectFile))
	if err == nil {
		d.Suspect = false
		err = d.disk.SyncDir(d.Path)
	}
	return describe(d.Path, err)
}

// MarkClean records that the run with that broker epoch has synced all its records, and will write no more.
// The mark is never removed: the next registration has another epoch, which makes it void.
func (d *Dir) MarkClean(brokerEpoch uint64) error {
	return describe(d.Path, vfs.ReplaceFile(d.disk, filepath.Join(d.Path, cleanFile), fmt.Appendf(nil, cleanLine, brokerEpoch)))
}

func (d *Dir) readMarks() error {
	_, err := d.disk.Stat(filepath.Join(d.Path, suspectFile))
	if d.Suspect = err == nil; err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A mark that cannot be read counts as none, which is always safe.
	if text, err := vfs.ReadFile(d.disk, filepath.Join(d.Path, cleanFile)); err == nil {
		if _, err := fmt.Sscanf(string(text), cleanLine, &d.CleanEpoch); err != nil {
			d.CleanEpoch = 0
		}
	}
	return nil
}
