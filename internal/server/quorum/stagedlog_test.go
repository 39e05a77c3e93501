package quorum

import (
	"errors"
	"slices"
	"testing"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/server/raftlog"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func TestStagedLogReadsAsOneLog(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		durable, err := raftlog.Open(memfs.New(), "/raft")
		if err != nil {
			t.Fatal(err)
		}
		log, model := new(newStagedLog(durable)), raft.NewMemoryStorage()
		var underWay *staged
		for term := range rapid.Uint64Range(1, 8).Draw(t, "terms") {
			last, _ := model.LastIndex()
			first := rapid.Uint64Range(1, last+1).Draw(t, "first")
			var entries []*raftpb.Entry
			for i := range rapid.Uint64Range(1, 4).Draw(t, "entries") {
				entries = append(entries, &raftpb.Entry{Index: new(first + i), Term: new(term + 1), Data: make([]byte, 10)})
			}
			log.stage(nil, entries)
			err := model.Append(entries)
			if underWay != nil && rapid.Bool().Draw(t, "finish") {
				log.written(*underWay)
				underWay = nil
			}
			if underWay == nil && rapid.Bool().Draw(t, "write") {
				underWay = new(log.staged)
				err = errors.Join(err, log.write(*underWay))
			}
			if err != nil {
				t.Fatal(err)
			}
			checkSameLog(t, log, model)
		}
	})
}

func checkSameLog(t *rapid.T, log, model raft.Storage) {
	last, _ := model.LastIndex()
	if got, _ := log.LastIndex(); got != last {
		t.Fatalf("the last index is %d, want %d", got, last)
	}
	for index := range last + 2 {
		want, wantErr := model.Term(index)
		if got, err := log.Term(index); got != want || !errors.Is(err, wantErr) {
			t.Fatalf("Term(%d) = %d, %v; want %d, %v", index, got, err, want, wantErr)
		}
	}
	lo := rapid.Uint64Range(1, last).Draw(t, "lo")
	hi, maxBytes := rapid.Uint64Range(lo+1, last+1).Draw(t, "hi"), rapid.Uint64Range(0, 150).Draw(t, "maxBytes")
	want, _ := model.Entries(lo, hi, maxBytes)
	if got, err := log.Entries(lo, hi, maxBytes); err != nil || !slices.Equal(got, want) {
		t.Fatalf("Entries = %v, %v; want %v", got, err, want)
	}
}
