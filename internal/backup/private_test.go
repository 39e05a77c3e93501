//go:build unix

package backup_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/backup"
)

func TestBackupIsPrivateToItsOwnerEvenInAFolderThatWasOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, dir := newSite(t, 1), t.TempDir()
		source.CreateTopics(client.TopicSpec{Name: "orders"})
		source.produce("orders", "a")
		source.must(os.Chmod(dir, 0o777))
		_, err := backup.Write(t.Context(), backup.Options{Admin: source.Admin(), Dir: dir})
		source.must(err)
		source.must(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode()&0o077 != 0 {
				t.Errorf("%s has mode %v", path, info.Mode())
			}
			return err
		}))
	})
}
