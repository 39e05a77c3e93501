package vfs_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

// sandbox is an empty folder on one kind of disk.
type sandbox struct {
	*testing.T
	disk vfs.FS
	dir  string
}

func onBothDisks(t *testing.T, test func(s sandbox)) {
	t.Run("os", func(t *testing.T) { test(sandbox{t, vfs.OS{}, t.TempDir()}) })
	t.Run("memfs", func(t *testing.T) { test(sandbox{t, memfs.New(), "/"}) })
}

func (s sandbox) path(name string) string { return filepath.Join(s.dir, name) }

func (s sandbox) expect(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got %v, want %v", err, want)
	}
}

func (s sandbox) must(err error) {
	s.Helper()
	s.expect(err, nil)
}

func (s sandbox) open(name string, flag int) vfs.File {
	s.Helper()
	f, err := s.disk.OpenFile(s.path(name), flag)
	s.must(err)
	s.Cleanup(func() { _ = f.Close() })
	return f
}

func (s sandbox) put(name, text string) {
	s.Helper()
	s.must(vfs.ReplaceFile(s.disk, s.path(name), []byte(text)))
}

func (s sandbox) expectFile(name, want string) {
	s.Helper()
	if got, err := vfs.ReadFile(s.disk, s.path(name)); err != nil || string(got) != want {
		s.Fatalf("%s holds %q, %v; want %q", name, got, err, want)
	}
}

func (s sandbox) expectNames(dir string, want ...string) {
	s.Helper()
	if got, err := s.disk.List(s.path(dir)); err != nil || !slices.Equal(got, want) {
		s.Fatalf("%s lists %q, %v; want %q", dir, got, err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestWritesTruncationsAndHolesReadBack(t *testing.T) {
	onBothDisks(t, func(s sandbox) {
		f := s.open("f", os.O_RDWR|os.O_CREATE)
		s.must(errorOf(f.WriteAt([]byte("abcdef"), 2)))
		s.must(f.Truncate(4))
		s.must(f.Truncate(6))
		s.must(errorOf(f.WriteAt([]byte("z"), 7)))
		s.must(errorOf(f.WriteAt(nil, 100)))
		s.must(f.WriteOut(1, 1<<20))
		s.must(f.Sync())
		s.expectFile("f", "\x00\x00ab\x00\x00\x00z")
		if n, err := f.ReadAt(make([]byte, 5), 6); n != 2 || !errors.Is(err, io.EOF) {
			s.Errorf("a read over the end returned %d, %v", n, err)
		}
		if info, err := s.disk.Stat(s.path("f")); err != nil || info.Size != 8 || info.IsDir || info.ModTime.IsZero() {
			s.Errorf("Stat = %+v, %v", info, err)
		}
		s.must(f.Close())
		s.expect(f.Sync(), fs.ErrClosed)
		s.expect(errorOf(f.WriteAt([]byte("x"), 0)), fs.ErrClosed)
		s.expect(f.Close(), fs.ErrClosed)
	})
}

func TestOpenFlagsAreObeyed(t *testing.T) {
	onBothDisks(t, func(s sandbox) {
		s.put("f", "text")
		s.expect(errorOf(s.disk.OpenFile(s.path("missing"), os.O_RDWR)), fs.ErrNotExist)
		s.expect(errorOf(s.disk.OpenFile(s.path("missing/f"), os.O_RDWR|os.O_CREATE)), fs.ErrNotExist)
		s.expect(errorOf(s.disk.OpenFile(s.path("f"), os.O_RDWR|os.O_CREATE|os.O_EXCL)), fs.ErrExist)
		s.expect(errorOf(s.disk.OpenFile(s.path("f"), os.O_RDWR|os.O_APPEND)), fs.ErrInvalid)
		if errorOf(s.open("f", os.O_RDONLY).WriteAt([]byte("x"), 0)) == nil {
			s.Error("wrote to a read-only file")
		}
		s.open("f", os.O_RDWR|os.O_CREATE)
		s.expectFile("f", "text")
		s.open("f", os.O_RDWR|os.O_TRUNC)
		s.expectFile("f", "")
	})
}

func TestOpenFileOutlivesItsName(t *testing.T) {
	onBothDisks(t, func(s sandbox) {
		s.put("replaced", "old")
		s.put("removed", "old")
		files := []vfs.File{s.open("replaced", os.O_RDONLY), s.open("removed", os.O_RDONLY)}
		s.put("replaced", "new")
		s.must(s.disk.Remove(s.path("removed")))
		s.expectNames(".", "replaced")
		s.expectFile("replaced", "new")
		for _, f := range files {
			got := make([]byte, 3)
			if _, err := f.ReadAt(got, 0); err != nil || string(got) != "old" {
				s.Errorf("read %q, %v", got, err)
			}
		}
	})
}

func TestFoldersAreMadeMovedAndRemoved(t *testing.T) {
	onBothDisks(t, func(s sandbox) {
		s.expect(s.disk.Mkdir(s.path("a/b")), fs.ErrNotExist)
		s.must(vfs.MkdirAll(s.disk, s.path("a/b")))
		s.must(vfs.MkdirAll(s.disk, s.path("a/b")))
		s.expect(s.disk.Mkdir(s.path("a")), fs.ErrExist)
		s.put("a/z", "")
		s.put("a/b/f", "text")
		s.expect(vfs.MkdirAll(s.disk, s.path("a/z")), syscall.ENOTDIR)
		s.expectNames("a", "b", "z")
		s.expect(s.disk.Remove(s.path("a")), fs.ErrExist)
		s.expect(s.disk.Rename(s.path("missing"), s.path("c")), fs.ErrNotExist)
		s.must(s.disk.Rename(s.path("a/b"), s.path("c")))
		s.expectFile("c/f", "text")
		if s.disk.Rename(s.path("c"), s.path("a")) == nil || s.disk.Rename(s.path("c"), s.path("c/d")) == nil {
			s.Error("moved a folder over another, or into itself")
		}
		s.must(s.disk.Rename(s.path("c"), s.path("a/c")))
		s.must(vfs.RemoveAll(s.disk, s.path("a")))
		s.must(vfs.RemoveAll(s.disk, s.path("a")))
		s.expectNames(".")
		s.expect(s.disk.SyncDir(s.path("a")), fs.ErrNotExist)
	})
}

func TestLockExcludesUntilClosed(t *testing.T) {
	onBothDisks(t, func(s sandbox) {
		for range 2 {
			lock, err := s.disk.Lock(s.path("lock"))
			s.must(err)
			s.expect(errorOf(s.disk.Lock(s.path("lock"))), vfs.ErrLocked)
			s.must(lock.Close())
		}
	})
}

func TestDirectFileTakesAlignedBlocks(t *testing.T) {
	onBothDisks(t, func(s sandbox) {
		f, block := s.open("f", os.O_RDWR|os.O_CREATE|os.O_EXCL|vfs.Direct), vfs.AlignedBuffer(vfs.BlockSize)
		copy(block, "text")
		s.must(errorOf(f.WriteAt(block, vfs.BlockSize)))
		s.must(f.Sync())
		got := vfs.AlignedBuffer(2 * vfs.BlockSize)
		if n, err := f.ReadAt(got, vfs.BlockSize); !errors.Is(err, io.EOF) || !bytes.Equal(got[:n], block) {
			s.Errorf("read %d bytes, %v; want the block and EOF", n, err)
		}
	})
}

func TestSpaceIsPlausible(t *testing.T) {
	onBothDisks(t, func(s sandbox) {
		if space, err := s.disk.Space(s.dir); err != nil || space.FreeBytes <= 0 || space.FreeBytes > space.TotalBytes {
			s.Errorf("Space = %+v, %v", space, err)
		}
	})
}

func TestRealFileOffersItsDescriptor(t *testing.T) {
	s := sandbox{t, vfs.OS{}, t.TempDir()}
	if _, ok := s.open("f", os.O_RDWR|os.O_CREATE).(syscall.Conn); !ok {
		t.Error("the file is no syscall.Conn, so sendfile cannot use it")
	}
}

func TestRemoveAllFollowsNoLink(t *testing.T) {
	s := sandbox{t, vfs.OS{}, t.TempDir()}
	s.must(errors.Join(s.disk.Mkdir(s.path("keep")), s.disk.Mkdir(s.path("drop"))))
	s.put("keep/f", "text")
	if err := os.Symlink(s.path("keep"), s.path("drop/link")); err != nil {
		t.Skip(err)
	}
	s.must(vfs.RemoveAll(s.disk, s.path("drop")))
	s.expectFile("keep/f", "text")
}

func TestReplaceFileLeavesOldOrNewAfterACrashAtAnyCall(t *testing.T) {
	old, fresh := bytes.Repeat([]byte("old"), 1000), bytes.Repeat([]byte("new"), 700)
	for calls, finished := 0, false; !finished; calls++ {
		disk, left := memfs.New(), calls
		sandbox{t, disk, "/"}.put("f", string(old))
		disk.SetHook(func(memfs.Op) error {
			if left--; left < 0 {
				disk.Kill()
			}
			return nil
		})
		finished = vfs.ReplaceFile(disk, "f", fresh) == nil
		for seed := range uint64(50) {
			if got, err := vfs.ReadFile(disk.Crash(seed), "f"); !bytes.Equal(got, fresh) && (finished || !bytes.Equal(got, old)) {
				t.Fatalf("after %d calls, seed %d: read %d bytes, %v", calls, seed, len(got), err)
			}
		}
	}
}
