package faulttest

import (
	"cmp"
	"errors"
	"log/slog"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

func TestFullDiskRefusesOnlyRecordsAndRecoversByItself(t *testing.T) {
	for name, makeRoom := range map[string]func(*testing.T, *nodetest.Machine, *kadm.Client) error{
		"by deleting a topic": func(t *testing.T, _ *nodetest.Machine, admin *kadm.Client) error {
			_, err := admin.DeleteTopic(t.Context(), "hog")
			return err
		},
		"by deleting records": func(t *testing.T, _ *nodetest.Machine, admin *kadm.Client) error {
			deleted, err := admin.DeleteRecords(t.Context(), kadm.OffsetsList{{Topic: "hog", At: -1}}.Offsets())
			return cmp.Or(err, deleted.Error())
		},
		"by growing the disk": func(_ *testing.T, m *nodetest.Machine, _ *kadm.Client) error {
			m.Disk.SetCapacity(1 << 30)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := nodetest.New(t, nil)
				m.Disk.SetCapacity(64 << 20)
				m.MustBoot()
				m.CreateTopic("hog", 1, nil)
				m.CreateTopic("orders", 1, nil)
				m.Produce("orders", 0, "before")
				fillDisk(t, m)
				m.Crash(1) // A full disk must not stop a start either.
				m.MustBoot()
				fillDisk(t, m)

				admin := kadm.NewClient(m.Client())
				// This is the first commit, so even the topic for offsets must come out of the reserve.
				if err := admin.CommitAllOffsets(t.Context(), readers, kadm.OffsetsList{{Topic: "orders", At: 1}}.Offsets()); err != nil {
					t.Errorf("commit on a full disk: %v", err)
				}
				if err := makeRoom(t, m, admin); err != nil {
					t.Fatalf("make room: %v", err)
				}
				time.Sleep(time.Second)
				if err := refusalOf(nodetest.Ask[*kmsg.ProduceResponse](m.Dial(), produceTo("orders", batchOf(make([]byte, 500<<10))))); err != nil {
					t.Errorf("produce a second after room was made: %v", err)
				}

				m.Crash(2)
				m.MustBoot()
				if values := m.Values("orders", 0); len(values) != 2 || values[0] != "before" {
					t.Errorf("orders has %d records, want the one from before and the one from after", len(values))
				}
				if fetched, err := admin.FetchOffsets(t.Context(), readers); err != nil || fetched["orders"][0].At != 1 {
					t.Errorf("the committed offsets are %v, %v", fetched, err)
				}
			})
		})
	}
}

// fillDisk writes until it is refused, and still is after a pause in which the node may tidy up.
func fillDisk(t *testing.T, m *nodetest.Machine) {
	t.Helper()
	c, req := m.Dial(), produceTo("hog", batchOf(make([]byte, 500<<10)))
	for refusals := 0; refusals < 2; {
		switch err := refusalOf(nodetest.Ask[*kmsg.ProduceResponse](c, req)); {
		case err == nil:
			refusals = 0
		case errors.Is(err, kerr.KafkaStorageError): // Clients retry this.
			refusals++
			time.Sleep(time.Minute)
		default:
			t.Fatalf("produce to a full disk: %v", err)
		}
	}
}

// Whatever file the bit is in, either clients get all that they should, or the node names the file.
func TestFlippedBitIsMendedOrReportedAndNeverHidesALoss(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		s := newSimulation(t, seed, powerLoss)
		var log strings.Builder
		s.machine.Options.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: s}))
		s.outages = 1
		s.load.fail(s.work())
		if s.load.judge(t); t.Failed() {
			return
		}
		time.Sleep(time.Second) // Until the node has vouched for its last write, damage there looks like a torn tail.
		s.machine.Crash(seed)
		file := s.flipBit(t)
		if err := s.boot(); err != nil {
			if !strings.Contains(err.Error(), path.Base(file)) {
				t.Errorf("the error does not name %s: %v", file, err)
			}
			return
		}
		if strings.Contains(file, bulk.name) {
			time.Sleep(11 * time.Minute) // Large reads go out unchecked, so it takes the scrub to find this.
		}
		s.load.audit()
		s.load.fail(s.machine.Stop())
		// A recovery may rename the file, though not out of its folder.
		if strings.Contains(log.String(), path.Dir(file)+"/") && strings.Contains(log.String(), "is damaged") {
			s.load.failures = nil
		}
		s.load.judge(t)
	})
}

// flipBit damages any byte of any file, and returns the file's name.
func (s *simulation) flipBit(t *testing.T) string {
	sizes := map[string]int64{}
	files := listFiles(t, s.machine.Disk, nodetest.DataDir, sizes)
	file := files[s.random.IntN(len(files))]
	pos := s.random.Int64N(sizes[file])
	if data, err := vfs.ReadFile(s.machine.Disk, file); err == nil && nudgesOffset(data, pos) {
		pos -= 2
	}
	s.load.noteFault("flipped bit at byte %d of %s", pos, file)
	t.Logf("flipping a bit at byte %d of %s", pos, file)
	s.machine.Disk.FlipBit(file, pos)
	return file
}

// nudgesOffset reports whether pos is in the low two bytes of a batch's offset. Kafka's format has no checksum
// for those, so a batch that moves only a little may still fit its place.
func nudgesOffset(segment []byte, pos int64) bool {
	for start := int64(0); start < pos; {
		b, _, err := record.Split(segment[start:])
		if err != nil {
			return false
		}
		if pos == start+6 || pos == start+7 {
			return true
		}
		start += int64(b.Size())
	}
	return false
}

// listFiles returns the files under dir that are not empty, and notes their sizes.
func listFiles(t *testing.T, disk vfs.FS, dir string, sizes map[string]int64) (files []string) {
	names, err := disk.List(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		name = path.Join(dir, name)
		switch info, err := disk.Stat(name); {
		case err != nil:
			t.Fatal(err)
		case info.IsDir:
			files = append(files, listFiles(t, disk, name, sizes)...)
		case info.Size > 0:
			files, sizes[name] = append(files, name), info.Size
		}
	}
	return files
}
