package formattest

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/raftlog"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
	"github.com/klamm-io/klamm/internal/testcluster"
)

const momentsFolder = "moments"

// moment is a folder with one log, in a state that a whole node is in too briefly, or too seldom, to be caught in.
type moment struct {
	// write begins with the log of newBench.
	write func(*bench)
	// records are those that a start must find, and left the names that it must not remove, without their numbers.
	records, left string
}

const (
	allRecords = "0:a=1 1:a=2 2:b=1 3:c=1"
	offline    = "offline"
	noLog      = "no log"
)

var moments = map[string]moment{
	"torn write":       {write: (*bench).tearWrite, records: allRecords + " 4:d=1"},
	"truncation":       {write: func(b *bench) { b.killAt(memfs.OpTruncate, ".log"); _ = b.cut(b.store.Truncate, 3) }, records: allRecords},
	"reset undone":     {write: func(b *bench) { b.killAt(memfs.OpRename, "checkpoint.tmp"); _ = b.cut(b.store.Reset, 7) }, records: allRecords},
	"reset":            {write: func(b *bench) { b.killAt(memfs.OpRename, ".discarded"); _ = b.cut(b.store.Reset, 7) }},
	"deletion":         {write: func(b *bench) { b.killAt(memfs.OpRemove, ".log"); b.store.Delete(b.log) }, records: noLog},
	"compaction begun": {write: func(b *bench) { b.killAt(memfs.OpRename, "checkpoint.tmp"); b.compact() }, records: allRecords},
	"compaction":       {write: func(b *bench) { b.killAt(memfs.OpRename, ".cleaned"); b.compact() }, records: "1:a=2 2:b=1 3:c=1"},
	"offline":          {write: (*bench).damage, records: offline},
	"old copy":         {write: func(b *bench) { b.damage(); b.must(b.cut(b.store.Reset, 7)) }, left: ".old"},
	"foreign folder":   {write: (*bench).resetForeign, left: ".foreign"},
	"repair":           {write: (*bench).repair, records: "0:a=1 1:a=2 2:b=1", left: ".damaged"},
	"rare metadata":    {write: (*bench).writeRareMetadata, records: allRecords},
	"unsettled":        {write: (*bench).unsettle, records: "1:a=2 2:b=1 3:c=1 4:abort 5:first 6:untimed 7:second 8:third 9:abort 10:last 11:commit"},
}

// bench is a store with no node around it.
type bench struct {
	t     *testing.T
	disk  *memfs.FS
	dead  *memfs.FS // What killAt has left.
	store *storage.Store
	log   *storage.Log
}

var benchLog = storage.ID{Topic: "log", TopicID: [16]byte{1, 2, 3}, Partition: 4, CreatedAt: 5}

// newBench has allRecords in two segments, and in a checkpoint.
func newBench(t *testing.T) *bench {
	b := &bench{t: t, disk: memfs.New()}
	cfg := config.Default()
	cfg.LogDir, cfg.Join = testcluster.DataDir, []string{"peer:9093"}
	dir, err := datadir.Open(b.disk, cfg)
	b.must(err)
	b.must(errors.Join(dir.Join("recovered", 2, 7, cfg.Join), dir.Close()))
	b.open()
	for i, text := range []string{"a=1", "a=2", "b=1", "c=1"} {
		b.append(batchOf(epochMs+int64(i), text))
	}
	b.log.SetCommitted(4)
	b.reopen()
	return b
}

func (b *bench) must(err error) {
	b.t.Helper()
	must(b.t, err)
}

func (b *bench) open() {
	b.t.Helper()
	var err error
	b.store, err = storage.Open(storeOptions(b.disk))
	b.must(err)
	b.log = b.store.Log(benchLog)
	b.configure("delete")
}

func (b *bench) configure(policy string) {
	b.log.Configure(config.Default().Topic(config.Dynamic{}, map[string]string{
		"cleanup.policy": policy, segmentBytes: "160", "index.interval.bytes": "50", "retention.ms": "-1",
	}), false)
}

func (b *bench) reopen() {
	b.t.Helper()
	b.must(b.store.Close())
	b.open()
}

// append returns once the batch is durable.
func (b *bench) append(batch record.Batch) {
	b.t.Helper()
	_, err := b.log.AppendVerified(batch, 3, b.log.Offsets().End)
	b.must(err)
	time.Sleep(time.Second)
}

func (b *bench) cut(how func([]storage.Cut) []error, offset int64) error {
	return how([]storage.Cut{{Log: b.log, Offset: offset}})[0]
}

// killAt ends the process just before a call on a file whose name ends so.
func (b *bench) killAt(kind memfs.Kind, suffix string) {
	b.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == kind && strings.HasSuffix(op.Path, suffix) {
			b.dead = b.disk.Kill()
		}
		return nil
	})
}

// kill ends the process now, and leaves the store closed.
func (b *bench) kill() {
	b.disk = b.disk.Kill()
	_ = b.store.Close() // Its disk is gone.
}

func (b *bench) path(name string) string { return filepath.Join(testcluster.DataDir, name) }

const benchSegment = "log-4/00000000000000000002.log"

func (b *bench) compact() {
	b.configure("compact")
	b.log.SetReplicated(4)
	b.store.Start()
}

// tearWrite leaves half of a batch in its segment, and its round in the journal with the wrong bytes.
func (b *bench) tearWrite() {
	const value, journal = "torn", "journal/1.jnl"
	b.append(batchOf(epochMs, "d=1"))
	batch := batchOf(epochMs, value)
	b.killAt(memfs.OpSync, journal)
	b.append(batch)
	content, err := vfs.ReadFile(b.dead, b.path(journal))
	b.must(err)
	b.dead.FlipBit(b.path(journal), int64(strings.Index(string(content), value)))
	file, err := b.dead.OpenFile(b.path("log-4/00000000000000000004.log"), os.O_RDWR|os.O_CREATE)
	b.must(err)
	_, err = file.WriteAt(batch[:len(batch)/2], int64(len(batchOf(epochMs, "d=1"))))
	b.must(errors.Join(err, file.Close()))
}

// damage takes the log offline, with records that were acknowledged past its end.
func (b *bench) damage() {
	b.append(batchOf(epochMs, "d=1"))
	b.kill()
	file, err := b.disk.OpenFile(b.path(benchSegment), os.O_RDWR)
	b.must(err)
	b.must(errors.Join(file.Truncate(100), file.Close()))
	b.open()
}

func (b *bench) resetForeign() {
	other := b.store.Log(storage.ID{Topic: "other", TopicID: [16]byte{9}})
	other.Configure(config.Default().Topic(config.Dynamic{}, nil), false)
	_, err := other.Append(batchOf(epochMs, "other"), 0)
	b.must(errors.Join(err, b.store.Close()))
	meta, err := vfs.ReadFile(b.disk, b.path("other-0/partition.meta"))
	b.must(errors.Join(err, vfs.ReplaceFile(b.disk, b.path("log-4/partition.meta"), meta)))
	b.open()
	b.must(b.cut(b.store.Reset, 7))
}

// repair takes out the last batch, so that one with no records ends the log.
func (b *bench) repair() {
	b.must(b.store.Close())
	b.disk.FlipBit(b.path(benchSegment), 135)
	tool, err := storage.OpenOffline(storeOptions(b.disk))
	b.must(err)
	_, err = tool.Repair(tool.Logs()[0])
	b.must(errors.Join(err, tool.Close()))
	b.open()
}

// unsettle gives values of their own to the checkpoint's fields that are equal, or zero, in a log that is at rest.
func (b *bench) unsettle() {
	mark := func(producer int64, commit bool) {
		_, err := b.log.WriteMarker(record.Marker{ProducerID: producer, ProducerEpoch: 2, CoordinatorEpoch: 6, Commit: commit}, -1, 3)
		b.must(err)
	}
	write := func(producer int64, sequence int32, records ...string) {
		batch := batchOf(epochMs+100+int64(sequence), records...)
		batch.SetTransactional()
		batch.SetProducer(producer, 2, sequence)
		b.append(batch)
	}
	b.must(b.cut(b.store.DeleteBefore, 1))
	mark(20, false) // Of a producer whose batches may have been before the start.
	write(21, 10, "first")
	b.append(batchOf(-1, "untimed"))
	write(21, 11, "second", "third")
	mark(21, false)
	write(22, 0, "last")
	mark(22, true)
	b.log.SetCommitted(10)
	b.must(b.store.Close())

	// An index of aborts that is rebuilt has a salt of its own.
	names, err := b.disk.List(b.path("log-4"))
	b.must(err)
	b.must(b.disk.Remove(b.path("log-4/" + names[slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, ".aborts") })])))
	b.open()
	_, err = b.log.Read(storage.Query{Offset: 5, Limit: 10, MaxBytes: math.MaxInt32, ListAborts: true})
	b.must(err)
}

// writeRareMetadata stores the fields that only rare failures and settings fill in. They are read, and never applied.
func (b *bench) writeRareMetadata() {
	partition := metadata.Partition{
		Leader: metadata.NoLeader, LeaderEpoch: 11, PartitionEpoch: 12, MinISR: 2, Replicas: []int32{1, 2, 3, 4, 5},
		ISR: []int32{1}, Eligible: []int32{2}, Doubted: []int32{3}, Rebuilding: []int32{4},
		Reassignment: &metadata.Reassignment{Original: []int32{5, 1}, Target: []int32{2, 3, 4}},
		Vacancy:      &metadata.Vacancy{LastKnown: []int32{3, 5}, Tips: []metadata.Tip{{Broker: 5, LastEpoch: 9, End: 13}}, SinceMs: epochMs},
	}
	records := metadata.Encode(
		&metadata.MemberRecord{Member: metadata.Member{RaftID: 1, NodeID: 7, Controller: true, Voter: true, Chosen: true}},
		&metadata.BrokerRecord{Broker: metadata.Broker{
			ID: 1, Endpoints: []metadata.Endpoint{{Listener: "CLIENTS", Host: "advertised", Port: 9092}},
			Defaults: map[string]string{"min.insync.replicas": "2"},
		}},
		&metadata.TopicRecord{Topic: metadata.Topic{Name: benchLog.Topic, ID: benchLog.TopicID, Partitions: []metadata.Partition{partition}}},
		&metadata.PartitionsRecord{TopicID: benchLog.TopicID, Changes: []metadata.PartitionChange{{Number: 1, State: partition}}},
		&metadata.GrowToRecord{TopicID: benchLog.TopicID, GrowTo: 3},
	)
	log, err := raftlog.Create(b.disk, b.path(datadir.RaftDir), &raftpb.Snapshot{
		Data: records, Metadata: &raftpb.SnapshotMetadata{Index: new(uint64(1)), Term: new(uint64(1))},
	})
	b.must(err)
	b.must(log.Close())
}

// writeMoments returns their folders.
func writeMoments(t *testing.T) files {
	written := files{}
	for name, m := range moments {
		synctest.Test(t, func(t *testing.T) {
			b := newBench(t)
			m.write(b)
			time.Sleep(time.Minute) // For work in the background.
			if err := b.store.Close(); b.dead == nil {
				b.must(err)
				b.dead = b.disk
			}
			written.copyFrom(t, b.dead, testcluster.DataDir, path.Join(momentsFolder, name))
		})
	}
	return written
}

var leftover = regexp.MustCompile(`\.(tmp|cleaned|deleted|discarded|old|foreign|damaged)\b`)

func checkMoment(t *testing.T, m moment, folder files) {
	disk := folder.disk(t)
	options := storeOptions(disk)
	store, err := storage.Open(options)
	must(t, err)
	records := noLog
	for _, log := range store.Logs() {
		if log.ID() == benchLog {
			records = describeLog(t, options.Coder, log)
		}
	}
	synctest.Wait()
	must(t, store.Close())
	after := files{}
	after.copyFrom(t, disk, testcluster.DataDir, "")
	left := leftover.FindAllString(fmt.Sprint(slices.Collect(maps.Keys(after))), -1)
	if left := strings.Join(slices.Compact(slices.Sorted(slices.Values(left))), " "); records != m.records || left != m.left {
		t.Errorf("a start finds %q and leaves %q, want %q and %q", records, left, m.records, m.left)
	}
}

func describeLog(t *testing.T, coder *record.Coder, log *storage.Log) string {
	if log.Err() != nil {
		return offline
	}
	var records []string
	for batch, err := range log.Batches(log.Offsets().Start, log.Offsets().End) {
		must(t, err)
		records = append(records, describe(t, coder, batch)...)
	}
	return strings.Join(records, " ")
}

func checkMoments(t *testing.T, archive files) {
	for _, folder := range archive.folders() {
		if name, ok := strings.CutPrefix(folder, momentsFolder+"/"); ok {
			t.Run(name, func(t *testing.T) {
				m, ok := moments[name]
				if !ok {
					t.Fatal("the archive has this moment, and its check is gone")
				}
				synctest.Test(t, func(t *testing.T) { checkMoment(t, m, archive.under(folder)) })
			})
		}
	}
}
