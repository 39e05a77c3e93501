package formattest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/raftlog"
	"github.com/klamm-io/klamm/internal/testcluster"
)

const remedy = "keep a new archive, as the package's comment says"

// keptFolders returns the data folder of each node in each archive.
func keptFolders(t *testing.T) (folders []files) {
	for _, archive := range archives(t) {
		for _, name := range archive.folders() {
			folders = append(folders, archive.under(name))
		}
	}
	return folders
}

func TestEveryFormatVersionIsKept(t *testing.T) {
	folders := keptFolders(t)
	for version := 1; version <= datadir.FormatVersion; version++ {
		line := fmt.Sprintf("format.version=%d\n", version)
		if !slices.ContainsFunc(folders, func(f files) bool { return strings.HasPrefix(string(f["klamm.identity"]), line) }) {
			t.Errorf("no kept folder has format version %d; %s", version, remedy)
		}
	}
}

func TestEveryPartIsKept(t *testing.T) {
	var kept []string
	for _, archive := range archives(t) {
		for layout := range layouts {
			if folders := archive.under(layout); len(folders) > 0 {
				kept = append(kept, folders.notes(t).Parts...)
			}
		}
		kept = append(kept, archive.folders()...)
	}
	for _, p := range parts {
		if !slices.Contains(kept, p.name) {
			t.Errorf("no archive has the part %q; %s", p.name, remedy)
		}
	}
	for name := range moments {
		if !slices.Contains(kept, path.Join(momentsFolder, name)) {
			t.Errorf("no archive has the moment %q; %s", name, remedy)
		}
	}
}

func TestEveryKindOfFileIsKept(t *testing.T) {
	var names []string
	for _, folder := range keptFolders(t) {
		names = slices.AppendSeq(names, maps.Keys(folder))
	}
	for _, kind := range []string{
		"klamm.identity", "klamm.lock", "klamm.clean", "klamm.suspect", "meta.properties", "raft/log", "raft.old/log", "checkpoint",
		"journal/*.jnl", "journal/witness", "*/partition.meta", "*/*.log", "*/*.idx", "*/*.aborts", strings.Repeat("[0-9a-f]", 32) + "-0/*",
		"*.tmp", "*/*.cleaned", "*.deleted/*", "*.discarded/*", "*.old/*.log", "*.foreign/*", "*/*.damaged",
	} {
		if !slices.ContainsFunc(names, func(name string) bool { return matches(kind, name) }) {
			t.Errorf("no kept folder has a file like %s", kind)
		}
	}
}

func TestEveryKindOfMetadataRecordIsKept(t *testing.T) {
	kept := map[[2]uint64]bool{}
	for _, folder := range keptFolders(t) {
		if folder[raftLog] == nil {
			continue
		}
		log, err := raftlog.Open(files{raftLog: folder[raftLog]}.disk(t), filepath.Join(testcluster.DataDir, datadir.RaftDir))
		must(t, err)
		defer log.Close()
		for _, encoded := range encodedRecords(t, log) {
			records, err := metadata.Decode(encoded)
			must(t, err)
			for _, record := range records {
				head := metadata.Encode(record)
				typ, size := binary.Uvarint(head)
				version, _ := binary.Uvarint(head[size:])
				kept[[2]uint64{typ, version}] = true
			}
		}
	}
	const types, versions = 256, 16
	for typ := range uint64(types) {
		for version := range uint64(versions) {
			_, err := metadata.Decode(binary.AppendUvarint(binary.AppendUvarint(nil, typ), version))
			if !errors.Is(err, metadata.ErrUnknownRecord) && !kept[[2]uint64{typ, version}] {
				t.Errorf("no kept folder has a metadata record of type %d, version %d; %s", typ, version, remedy)
			}
		}
	}
}

// A coordinator knows a kind of record if it takes a tombstone of that kind for anything but the work of a newer release.
func TestEveryKindOfCoordinatorRecordIsKept(t *testing.T) {
	var kept []string
	for _, archive := range archives(t) {
		kept = slices.AppendSeq(kept, maps.Values(archive.reading(t)["keys"]))
	}
	const versions = 1024
	for topic, newShard := range shards {
		for version := range uint16(versions) {
			key := append(binary.BigEndian.AppendUint16(nil, version), make([]byte, 32)...)
			err := newShard().Replay(record.Record{Key: key})
			onlyRead := topic == metadata.OffsetsTopic && version == 0 // Kafka's oldest, which is the same as 1.
			if onlyRead || err != nil && strings.Contains(err.Error(), "newer") {
				continue
			}
			for _, value := range [][]byte{nil, {}} {
				if kind := kindOf(topic, record.Record{Key: key, Value: value}); !slices.Contains(kept, strconv.Quote(kind)) {
					t.Errorf("no kept folder has a record of the kind %q; %s", kind, remedy)
				}
			}
		}
	}
}
