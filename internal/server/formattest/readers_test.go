package formattest

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/group"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/raftlog"
	"github.com/klamm-io/klamm/internal/server/share"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/txn"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
	"github.com/klamm-io/klamm/internal/testcluster"
)

func storeOptions(disk vfs.FS) storage.Options {
	return storage.Options{
		FS: disk, Dir: testcluster.DataDir, Config: config.Default(), Coder: record.NewCoder(), Logger: slog.New(slog.DiscardHandler),
		OnFatal: func(error) {}, OnDamage: func(*storage.Log) {},
	}
}

func (f files) disk(t testing.TB) *memfs.FS {
	disk := memfs.New()
	f.copyTo(t, disk)
	return disk
}

// without returns the files that do not match a pattern.
func (f files) without(pattern string) files {
	rest := maps.Clone(f)
	maps.DeleteFunc(rest, func(name string, _ []byte) bool { return matches(pattern, name) })
	return rest
}

func matches(pattern, name string) bool {
	ok, _ := path.Match(pattern, name)
	return ok
}

func (r reading) addFolder(t *testing.T, place string, folder files) {
	disk := folder.disk(t)
	dir, err := datadir.OpenExisting(disk, testcluster.DataDir)
	must(t, err)
	r.add(t, "identity", place, dir)
	must(t, dir.Close())
	if folder[raftLog] != nil {
		r.addMetadata(t, place, disk)
	}
	must(t, r.addLogs(t, place, disk))
	if strings.HasPrefix(place, momentsFolder) {
		// The witness, the start in partition.meta and the mark of a clean stop count only once something is lost.
		for _, lost := range []string{"checkpoint", "journal/*", "journal/*.jnl"} {
			place := place + " without " + lost
			r.add(t, "refused", place, r.addLogs(t, place, folder.without(lost).disk(t)) != nil)
		}
	}
}

const raftLog = datadir.RaftDir + "/log"

func (r reading) addMetadata(t *testing.T, place string, disk vfs.FS) {
	log, err := raftlog.Open(disk, filepath.Join(testcluster.DataDir, datadir.RaftDir))
	must(t, err)
	defer log.Close()
	state, _, err := log.InitialState()
	must(t, err)
	r.add(t, "raft", place, struct{ term, vote, commit uint64 }{state.GetTerm(), state.GetVote(), state.GetCommit()})
	for index, encoded := range encodedRecords(t, log) {
		records, err := metadata.Decode(encoded)
		must(t, err)
		for i, record := range records {
			r.add(t, reflect.TypeOf(record).Elem().String(), fmt.Sprint(place, " ", index, ".", i), record)
		}
	}
}

// encodedRecords returns those of the snapshot, and of each entry after it, by index.
func encodedRecords(t *testing.T, log *raftlog.Log) map[uint64][]byte {
	snapshot, err := log.Snapshot()
	must(t, err)
	last, err := log.LastIndex()
	must(t, err)
	index := snapshot.GetMetadata().GetIndex()
	encoded := map[uint64][]byte{index: snapshot.GetData()}
	if last == index {
		return encoded
	}
	entries, err := log.Entries(index+1, last+1, math.MaxUint64)
	must(t, err)
	for _, entry := range entries {
		data := entry.GetData()
		if entry.GetType() != raftpb.EntryNormal {
			var change raftpb.ConfChange
			must(t, proto.Unmarshal(data, &change))
			data = change.GetContext()
		}
		encoded[entry.GetIndex()] = data
	}
	return encoded
}

// addLogs returns the error of a store that does not open.
func (r reading) addLogs(t *testing.T, place string, disk vfs.FS) error {
	options := storeOptions(disk)
	store, err := storage.Open(options)
	if err != nil {
		return err
	}
	defer store.Close()
	synctest.Wait()
	for _, log := range store.Logs() {
		place := fmt.Sprintf("%s %.30s-%d", place, log.ID().Topic, log.ID().Partition)
		r.add(t, "log", place, log)
		damage, _ := errors.AsType[*storage.DamageError](log.Err())
		r.add(t, "damage", place, damage)
		if newShard := shards[log.ID().Topic]; newShard != nil {
			r.addHistory(t, place, log, newShard(), options.Coder)
		}
	}
	return nil
}

var shards = map[string]func() machine.Machine{
	metadata.OffsetsTopic:      func() machine.Machine { return group.NewShard(group.Config{}) },
	metadata.TransactionsTopic: func() machine.Machine { return txn.NewShard(txn.Config{}) },
	metadata.ShareStateTopic:   func() machine.Machine { return share.NewShard() },
}

// addHistory reads a coordinator's state after each batch, so that states which do not last are read too.
func (r reading) addHistory(t *testing.T, place string, log *storage.Log, shard machine.Machine, coder *record.Coder) {
	offsets := log.Offsets()
	for batch, err := range log.Batches(offsets.Start, offsets.End) {
		must(t, err)
		if marker, ok := batch.Marker(); ok {
			shard.(machine.Transactional).EndTransaction(marker.ProducerID, marker.Commit)
		} else {
			for rec, err := range coder.Records(batch) {
				if must(t, err); batch.IsTransactional() {
					must(t, shard.(machine.Transactional).ReplayPending(batch.ProducerID(), rec))
				} else {
					must(t, shard.Replay(rec))
				}
				r.add(t, "keys", place+" "+fmt.Sprint(rec.Offset), kindOf(log.ID().Topic, rec))
			}
		}
		r.add(t, log.ID().Topic, place+" "+fmt.Sprint(batch.BaseOffset()), shard)
	}
}

// kindOf names a coordinator's record by the version of its key, and says whether it is a tombstone.
func kindOf(topic string, rec record.Record) string {
	return fmt.Sprintf("%s key %d tombstone %t", topic, int(rec.Key[0])<<8|int(rec.Key[1]), rec.Value == nil)
}
