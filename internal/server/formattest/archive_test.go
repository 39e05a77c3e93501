package formattest

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/testcluster"
)

const archiveSuffix = ".tar.zst"

// files has contents by path. An archive has data folders at LAYOUT/NODE and moments/NAME, each layout's notes, and
// the reading of the version that wrote it.
type files map[string][]byte

// notes say what was written, as far as the test cannot know that.
type notes struct {
	KilledAt time.Time
	Parts    []string
	Facts    map[string]string
}

const notesFile, readingFile = "notes.json", "reading.json"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// under returns the files in a folder, by their paths within it.
func (f files) under(folder string) files {
	inside := files{}
	for name, content := range f {
		if name, ok := strings.CutPrefix(name, folder+"/"); ok {
			inside[name] = content
		}
	}
	return inside
}

func (f files) notes(t testing.TB) (n notes) {
	t.Helper()
	must(t, json.Unmarshal(f[notesFile], &n))
	return n
}

func (f files) reading(t testing.TB) (r reading) {
	t.Helper()
	must(t, json.Unmarshal(f[readingFile], &r))
	return r
}

// folders returns the paths of the data folders.
func (f files) folders() (paths []string) {
	for name := range f {
		if path.Base(name) == "klamm.identity" {
			paths = append(paths, path.Dir(name))
		}
	}
	return slices.Sorted(slices.Values(paths))
}

// copyFrom adds what is at a path on a disk, under a name.
func (f files) copyFrom(t testing.TB, disk vfs.FS, at, name string) {
	t.Helper()
	info, err := disk.Stat(at)
	if must(t, err); !info.IsDir {
		f[name], err = vfs.ReadFile(disk, at)
		must(t, err)
		return
	}
	children, err := disk.List(at)
	must(t, err)
	for _, child := range children {
		f.copyFrom(t, disk, filepath.Join(at, child), path.Join(name, child))
	}
}

// copyTo makes the files a disk's data folder.
func (f files) copyTo(t testing.TB, disk vfs.FS) {
	t.Helper()
	for name, content := range f {
		at := filepath.Join(testcluster.DataDir, name)
		must(t, vfs.MkdirAll(disk, filepath.Dir(at)))
		must(t, vfs.ReplaceFile(disk, at, content))
	}
}

// save refuses to replace an archive.
func (f files) save(name string) error {
	var packed bytes.Buffer
	zipped, err := zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(f[name]))}); err != nil {
			return err
		}
		if _, err := archive.Write(f[name]); err != nil {
			return err
		}
	}
	if err := errors.Join(archive.Close(), zipped.Close()); err != nil {
		return err
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = packed.WriteTo(file)
	return errors.Join(err, file.Close())
}

func load(t testing.TB, name string) files {
	t.Helper()
	packed, err := os.ReadFile(name)
	must(t, err)
	unzipped, err := zstd.NewReader(bytes.NewReader(packed))
	must(t, err)
	defer unzipped.Close()
	for f, archive := (files{}), tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return f
		}
		must(t, err)
		f[header.Name] = make([]byte, header.Size)
		_, err = io.ReadFull(archive, f[header.Name])
		must(t, err)
	}
}

var loaded = map[string]files{}

// archives returns all that are kept, by name. The caller must not change them.
func archives(t testing.TB) map[string]files {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join("testdata", "*"+archiveSuffix))
	must(t, err)
	for _, at := range paths {
		if name := strings.TrimSuffix(filepath.Base(at), archiveSuffix); loaded[name] == nil {
			loaded[name] = load(t, at)
		}
	}
	return loaded
}
