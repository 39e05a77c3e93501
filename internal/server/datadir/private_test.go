//go:build unix

package datadir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

func TestOpenFolderIsTightenedUnlessItHasOtherUses(t *testing.T) {
	for other, want := range map[string]os.FileMode{"lost+found": 0o700, "my.topic-12.deleted": 0o700, "notes": 0o775} {
		dir := t.TempDir()
		must(t, os.Chmod(dir, 0o775))
		must(t, os.Mkdir(filepath.Join(dir, other), 0o700))
		d, err := openAs(vfs.OS{}, dir, 1, "")
		must(t, err)
		warning := d.MakePrivate()
		must(t, d.Close())
		info, err := os.Stat(dir)
		must(t, err)
		named := warning != nil && strings.Contains(warning.Error(), dir) && strings.Contains(warning.Error(), other)
		if info.Mode().Perm() != want || named == (want == 0o700) {
			t.Errorf("with %s, the folder has mode %v, and the warning is %v", other, info.Mode(), warning)
		}
	}
}
