package datadir

import (
	"path/filepath"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Exists reports whether dir is known to be the data folder of a node.
func Exists(disk vfs.FS, dir string) bool {
	_, err := disk.Stat(filepath.Join(dir, identityFile))
	return err == nil
}
