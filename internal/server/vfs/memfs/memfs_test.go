package memfs

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t rapid.TB, disk *FS, name string) vfs.File {
	t.Helper()
	f, err := disk.OpenFile(name, os.O_RDWR|os.O_CREATE)
	must(t, err)
	return f
}

// write fills a sector, from number first on, with each letter.
func write(t *testing.T, f vfs.File, first int64, letters string) {
	t.Helper()
	var p []byte
	for _, letter := range []byte(letters) {
		p = append(p, bytes.Repeat([]byte{letter}, sectorSize)...)
	}
	_, err := f.WriteAt(p, first*sectorSize)
	must(t, err)
}

// durableFile makes a file that has survived a sync, name and all.
func durableFile(t *testing.T, disk *FS, name, letters string) vfs.File {
	f := open(t, disk, name)
	write(t, f, 0, letters)
	must(t, errors.Join(f.Sync(), disk.SyncDir(path.Dir(name))))
	return f
}

// describe lists the tree, with a letter for each sector of a file, and _ for one of zeros.
func describe(t *testing.T, disk *FS, dir string) (lines []string) {
	names, err := disk.List(dir)
	must(t, err)
	for _, name := range names {
		name = path.Join(dir, name)
		data, err := vfs.ReadFile(disk, name)
		if errors.Is(err, syscall.EISDIR) {
			lines = append(append(lines, name+"/"), describe(t, disk, name)...)
			continue
		}
		must(t, err)
		line := name + "="
		for s := range slices.Chunk(data, sectorSize) {
			line += string(rune(max(s[0], '_')))
		}
		lines = append(lines, line)
	}
	return lines
}

func TestPowerLossGivesExactlyTheOutcomesThatThePackageAllows(t *testing.T) {
	for name, c := range map[string]struct {
		run  func(t *testing.T, disk *FS)
		want []string
	}{
		"synced file with an unsynced name": {func(t *testing.T, disk *FS) {
			f := open(t, disk, "f")
			write(t, f, 0, "a")
			must(t, f.Sync())
		}, []string{"", "f=a"}},
		"synced folder with an unsynced name": {func(t *testing.T, disk *FS) {
			must(t, disk.Mkdir("d"))
			durableFile(t, disk, "d/f", "a")
		}, []string{"", "d/ d/f=a"}},
		"append": {func(t *testing.T, disk *FS) {
			write(t, durableFile(t, disk, "f", "a"), 1, "bc")
		}, []string{"f=a", "f=a_", "f=a__", "f=a_c", "f=ab", "f=ab_", "f=abc"}},
		"overwrites": {func(t *testing.T, disk *FS) {
			f := durableFile(t, disk, "f", "aa")
			write(t, f, 0, "bb")
			write(t, f, 0, "c")
		}, []string{"f=aa", "f=ab", "f=ba", "f=bb", "f=ca", "f=cb"}},
		"truncation and a write": {func(t *testing.T, disk *FS) {
			f := durableFile(t, disk, "f", "aa")
			must(t, f.Truncate(0))
			write(t, f, 0, "b")
		}, []string{"f=", "f=_", "f=aa", "f=b", "f=ba"}},
		"failed sync and then a good one": {func(t *testing.T, disk *FS) {
			f := durableFile(t, disk, "f", "a")
			write(t, f, 1, "bb")
			disk.SetHook(func(Op) error { return syscall.EIO })
			if !errors.Is(f.Sync(), syscall.EIO) {
				t.Fatal("the sync did not fail")
			}
			disk.SetHook(nil)
			write(t, f, 2, "cd")
			must(t, f.Sync())
		}, []string{"f=a_cd", "f=abcd"}},
		"changes while syncs are under way": {func(t *testing.T, disk *FS) {
			f := durableFile(t, disk, "f", "a")
			disk.SetHook(func(op Op) error {
				if op.Kind == OpSync {
					write(t, f, 0, "b")
				}
				if op.Kind == OpSyncDir {
					open(t, disk, "g")
				}
				return nil
			})
			must(t, errors.Join(f.Sync(), disk.SyncDir(".")))
		}, []string{"f=a", "f=a g=", "f=b", "f=b g="}},
		"rename of an unsynced file": {func(t *testing.T, disk *FS) {
			durableFile(t, disk, "f", "a")
			write(t, open(t, disk, "temp"), 0, "b")
			must(t, errors.Join(disk.Rename("temp", "f"), disk.SyncDir(".")))
		}, []string{"f=", "f=_", "f=b"}},
		"removals": {func(t *testing.T, disk *FS) {
			durableFile(t, disk, "f", "a")
			durableFile(t, disk, "g", "b")
			must(t, errors.Join(disk.Remove("f"), disk.Remove("g")))
		}, []string{"", "f=a", "f=a g=b", "g=b"}},
		"a name used again": {func(t *testing.T, disk *FS) {
			durableFile(t, disk, "f", "a")
			must(t, disk.Rename("f", "g"))
			open(t, disk, "f")
		}, []string{"f= g=a", "f=a", "g=a"}},
		"move with one of its folders synced": {func(t *testing.T, disk *FS) {
			must(t, disk.Mkdir("d"))
			durableFile(t, disk, "f", "a")
			must(t, errors.Join(disk.Rename("f", "d/f"), disk.SyncDir("d")))
		}, []string{"d/ d/f=a", "d/ f=a"}},
		"move that a synced change rests on": {func(t *testing.T, disk *FS) {
			must(t, disk.Mkdir("d"))
			durableFile(t, disk, "f", "a")
			must(t, errors.Join(disk.Rename("f", "d/f"), disk.Rename("d/f", "d/g"), disk.SyncDir("d")))
		}, []string{"d/ d/g=a"}},
	} {
		t.Run(name, func(t *testing.T) {
			disk, seen := New(), map[string]bool{}
			c.run(t, disk)
			disk.SetHook(nil)
			before := describe(t, disk, ".")
			if disk = disk.Kill(); !slices.Equal(describe(t, disk, "."), before) {
				t.Errorf("a kill changed %q", before)
			}
			for seed := range uint64(500) {
				seen[strings.Join(describe(t, disk.Crash(seed), "."), " ")] = true
			}
			if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, c.want) {
				t.Errorf("outcomes = %q\nwant %q", got, c.want)
			}
		})
	}
}

func TestFileBehavesAsAByteSliceAndSyncKeepsAllOfIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := New()
		f := open(t, disk, "f")
		must(t, disk.SyncDir("."))
		var want []byte
		grow := func(size int) { want = append(want, make([]byte, max(size-len(want), 0))...) }
		crash := func() {
			seed := rapid.Uint64().Draw(t, "seed")
			first, _ := vfs.ReadFile(disk.Crash(seed), "f")
			disk = disk.Crash(seed)
			if second, _ := vfs.ReadFile(disk, "f"); !bytes.Equal(first, second) {
				t.Fatal("one seed had two outcomes")
			}
			f = open(t, disk, "f")
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				pos := rapid.IntRange(0, 3000).Draw(t, "pos")
				p := bytes.Repeat([]byte{rapid.Byte().Draw(t, "fill")}, rapid.IntRange(1, 2000).Draw(t, "size"))
				_, err := f.WriteAt(p, int64(pos))
				must(t, err)
				grow(pos + len(p))
				copy(want[pos:], p)
			},
			"truncate": func(t *rapid.T) {
				size := rapid.IntRange(0, 4000).Draw(t, "size")
				must(t, f.Truncate(int64(size)))
				grow(size)
				want = want[:size]
			},
			"sync and crash": func(t *rapid.T) {
				must(t, f.Sync())
				crash()
			},
			"crash": func(*rapid.T) {
				crash()
				want, _ = vfs.ReadFile(disk, "f")
			},
			"": func(t *rapid.T) {
				if got, err := vfs.ReadFile(disk, "f"); err != nil || !bytes.Equal(got, want) {
					t.Fatalf("read %v, %v; want %v", got, err, want)
				}
			},
		})
	})
}

func TestCrashFromTheHookFailsThatCallAndFreesLocks(t *testing.T) {
	disk := New()
	f := open(t, disk, "f")
	_, err := disk.Lock("lock")
	must(t, err)
	var next *FS
	disk.SetHook(func(Op) error { next = disk.Crash(1); return nil })
	for _, err := range []error{f.Sync(), f.Truncate(0), disk.Mkdir("d"), f.Close()} {
		if !errors.Is(err, ErrCrashed) {
			t.Errorf("got %v, want ErrCrashed", err)
		}
	}
	_, err = next.Lock("lock")
	must(t, err)
}

func TestFullDiskWritesShortUntilARemovedFileIsClosed(t *testing.T) {
	disk := New()
	disk.SetCapacity(3 * sectorSize)
	big, f := durableFile(t, disk, "big", "aa"), open(t, disk, "f")
	must(t, disk.Remove("big"))
	if n, err := f.WriteAt(make([]byte, 1000), 12); n != 500 || !vfs.IsFull(err) {
		t.Fatalf("wrote %d, %v; want 500 and a full disk", n, err)
	}
	if err := disk.Mkdir("d"); !vfs.IsFull(err) {
		t.Errorf("Mkdir returned %v, want a full disk", err)
	}
	write(t, f, 0, "b") // In place, so it needs no space.
	must(t, big.Close())
	if space, _ := disk.Space("."); space.FreeBytes != 2*sectorSize {
		t.Errorf("free = %d, want two sectors", space.FreeBytes)
	}
	write(t, f, 1, "cd")
}

func TestDirectFileRefusesWhatIsNotAligned(t *testing.T) {
	f, err := New().OpenFile("f", os.O_RDWR|os.O_CREATE|vfs.Direct)
	must(t, err)
	buf := vfs.AlignedBuffer(2 * vfs.BlockSize)
	for pos, p := range map[int64][]byte{512: buf, 0: buf[:512], vfs.BlockSize: buf[1:][:vfs.BlockSize]} {
		if _, err := f.WriteAt(p, pos); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("writing %d bytes at %d returned %v, want EINVAL", len(p), pos, err)
		}
	}
}

func TestFlippedBitOutlastsSyncAndCrash(t *testing.T) {
	disk := New()
	f := durableFile(t, disk, "f", "b")
	write(t, f, 1, "d")
	disk.FlipBit("f", 0)
	disk.FlipBit("f", sectorSize)
	must(t, f.Sync())
	for _, next := range []*FS{disk.Kill(), disk.Crash(0)} {
		if got := describe(t, next, "."); got[0] != "f=ce" {
			t.Errorf("got %q, want f=ce", got)
		}
	}
}
