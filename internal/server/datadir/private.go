package datadir

import (
	"fmt"
	"os"
	"regexp"
	"runtime"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// ownName matches what a node keeps in its folder, and what a volume starts with.
var ownName = regexp.MustCompile(`^(klamm\.|raft|journal|witness|checkpoint|lost\+found$)|-[0-9]+(\.|$)`)

// MakePrivate closes to other users a folder that was there before the node. What a node makes is private already.
// A folder that has other uses, such as someone's home, is left as it is. The error is for a warning.
func (d *Dir) MakePrivate() error {
	if _, onDisk := d.disk.(vfs.OS); !onDisk || runtime.GOOS == "windows" { // Which has no such bits.
		return nil
	}
	info, err := os.Stat(d.Path)
	if err != nil || info.Mode()&0o077 == 0 {
		return err
	}
	names, err := d.disk.List(d.Path)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !ownName.MatchString(name) {
			return fmt.Errorf("%q also holds %q; give the node a folder of its own, or run chmod 700 on this one", d.Path, name)
		}
	}
	// A container's volume often belongs to root, and is shared with the node through a group.
	if err := os.Chmod(d.Path, info.Mode()&^0o077); err != nil && info.Mode()&0o007 != 0 {
		return fmt.Errorf("%w; have its owner run chmod o-rwx on it", err)
	}
	return nil
}
