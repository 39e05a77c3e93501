package storage

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
	"github.com/klamm-io/klamm/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const dataDir = "/data"

// tinyLimits reach every path of the store with a few kilobytes.
func tinyLimits() limits {
	return limits{
		selfSyncBytes: 2000, tailBytes: 1024, allTailBytes: 4096, roundBytes: 3000,
		journalFileBytes: 4 * vfs.BlockSize, journalFiles: 4,
		checkpointBytes: 40_000, maxCheckpointBytes: 40_000, writeOutBytes: 2048, openFiles: 3,
	}
}

func topicConfig(change func(*config.Topic)) config.Topic {
	cfg := config.Default().Topic(config.Dynamic{}, nil)
	cfg.IndexIntervalBytes = 150
	if change != nil {
		change(&cfg)
	}
	return cfg
}

func testID(topic string, generation byte) ID {
	id := ID{Topic: topic, CreatedAt: uint64(generation)}
	id.TopicID[copy(id.TopicID[:15], topic)] = generation
	return id
}

func newDisk(t failer) *memfs.FS {
	t.Helper()
	disk := memfs.New()
	must(t, vfs.MkdirAll(disk, dataDir))
	return disk
}

func testOptions(disk vfs.FS, onFatal func(error)) Options {
	return Options{
		FS: disk, Dir: dataDir, Config: config.Default(), Coder: record.NewCoder(),
		Logger: slog.New(slog.DiscardHandler), OnFatal: onFatal,
	}
}

// fixture is a store on a disk in memory, inside a synctest bubble.
type fixture struct {
	*testing.T
	disk       *memfs.FS
	limits     limits
	config     *config.Config // For the next start, if it is set.
	store      *Store
	fatal      chan error
	beforeLoss func() error
}

func withStore(t *testing.T, lim limits, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, disk: newDisk(t), limits: lim, fatal: make(chan error, 10)}
		f.open()
		defer func() { _ = f.store.Close() }()
		test(f)
	})
}

func (f *fixture) tryOpen() error {
	opts := testOptions(f.disk, func(err error) { f.fatal <- err })
	opts.Config, opts.BeforeLoss = cmp.Or(f.config, opts.Config), f.beforeLoss
	store, err := open(opts, f.limits)
	if err == nil {
		f.store = store
	}
	return err
}

func (f *fixture) open() {
	f.Helper()
	must(f, f.tryOpen())
}

func (f *fixture) restart() {
	f.Helper()
	must(f, f.store.Close())
	f.open()
}

// cutPower leaves the store closed.
func (f *fixture) cutPower(seed uint64) {
	f.disk = f.disk.Crash(seed)
	_ = f.store.Close()
}

func (f *fixture) log(topic string, change func(*config.Topic)) *Log {
	l := f.store.Log(testID(topic, 1))
	l.Configure(topicConfig(change), false)
	l.SetCommitted(math.MaxInt64)
	l.SetReplicated(math.MaxInt64)
	return l
}

// write appends a batch and waits until the store is at rest.
func (f *fixture) write(l *Log, b record.Batch) AppendResult {
	f.Helper()
	result, err := l.Append(b, 0)
	must(f, err)
	synctest.Wait()
	return result
}

// fill writes count batches of one record, each of which holds its offset.
func (f *fixture) fill(l *Log, count int) {
	f.Helper()
	for range count {
		f.write(l, batchOf("k", fmt.Sprintf("%04d", l.Offsets().End)))
	}
}

func (f *fixture) checkpoint() {
	f.Helper()
	must(f, f.store.checkpoint(false))
	synctest.Wait()
}

func (f *fixture) files(folder string) []string {
	names, _ := f.disk.List(dataDir + "/" + folder)
	return names
}

// batchOf takes keys and values in turn. The value "" is a tombstone.
func batchOf(keysAndValues ...string) record.Batch {
	var b record.Builder
	for i := 0; i < len(keysAndValues); i += 2 {
		var value []byte
		if keysAndValues[i+1] != "" {
			value = []byte(keysAndValues[i+1])
		}
		b.Add(time.Now().UnixMilli(), []byte(keysAndValues[i]), value)
	}
	return b.Build()
}

func from(producerID int64, epoch int16, sequence int32, b record.Batch) record.Batch {
	b.SetProducer(producerID, epoch, sequence)
	return b
}

func sized(size int) record.Batch { return batchOf("k", string(bytes.Repeat([]byte{'x'}, size))) }

type stored struct {
	offset     int64
	key, value string
}

func read(l *Log, offset, limit int64, maxBytes int, atLeastOne bool) (_ wire.Records, more bool, err error) {
	found, err := l.Read(Query{Offset: offset, Limit: limit, MaxBytes: maxBytes, AtLeastOne: atLeastOne})
	return found.Records, found.More, err
}

// contents reads a log as a consumer does, at most maxBytes at a time.
func contents(l *Log, maxBytes int) (all []stored, err error) {
	bounds := l.Offsets()
	for next := bounds.Start; next < bounds.End; {
		records, _, err := read(l, next, bounds.End, maxBytes, true)
		if records == nil {
			return all, err
		}
		data, err := records.AppendTo(nil)
		records.Release()
		if err == nil {
			all, next, err = appendRecords(all, l.store.coder, data, next)
		}
		if err != nil {
			return all, err
		}
	}
	return all, nil
}

// appendRecords decodes batches from the offset next on, and returns where they end.
func appendRecords(all []stored, coder *record.Coder, data []byte, next int64) ([]stored, int64, error) {
	for len(data) > 0 {
		b, rest, err := record.Split(data)
		if err != nil {
			return all, next, err
		}
		for r, err := range coder.Records(b) {
			if err != nil {
				return all, next, err
			}
			if r.Offset >= next {
				all = append(all, stored{r.Offset, string(r.Key), string(r.Value)})
			}
		}
		data, next = rest, b.LastOffset()+1
	}
	return all, next, nil
}

func (f *fixture) contents(l *Log) []stored {
	f.Helper()
	all, err := contents(l, 700)
	must(f, err)
	return all
}

// wantFilled checks a log that fill has written.
func (f *fixture) wantFilled(l *Log, start, end int64) {
	f.Helper()
	all := f.contents(l)
	if got, want := l.Offsets(), (Offsets{start, end, end}); got != want || int64(len(all)) != end-start {
		f.Fatalf("log has offsets %+v and %d records, want %+v", got, len(all), want)
	}
	for i, r := range all {
		if offset := start + int64(i); r.offset != offset || r.value != fmt.Sprintf("%04d", offset) {
			f.Fatalf("record at %d is %+v", offset, r)
		}
	}
}

// failer is a testing.T or a rapid.T.
type failer interface {
	Helper()
	Fatal(args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (l *Log) Truncate(offset int64) error     { return l.store.Truncate([]Cut{{l, offset}})[0] }
func (l *Log) DeleteBefore(offset int64) error { return l.store.DeleteBefore([]Cut{{l, offset}})[0] }
func (l *Log) Reset(offset int64) error        { return l.store.Reset([]Cut{{l, offset}})[0] }

func (f *fixture) foldersEndingIn(suffix string) []string {
	return slices.DeleteFunc(f.files(""), func(name string) bool { return !strings.HasSuffix(name, suffix) })
}

// copyOf reads a log as a follower does, at most maxBytes at a time.
func copyOf(l *Log, maxBytes int) (data []byte, err error) {
	bounds := l.Offsets()
	for next := bounds.Start; next < bounds.End && err == nil; {
		before := len(data)
		if data, next, err = l.ReadInto(data, next, maxBytes); err == nil && len(data) == before {
			err = fmt.Errorf("no batch reaches the end of %+v", bounds)
		}
	}
	return data, err
}
