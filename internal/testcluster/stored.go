package testcluster

import (
	"bytes"
	"log/slog"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/server/vfs/overlay"
)

// Replica is one log on a node's disk.
type Replica struct {
	storage.ID
	Start, End int64
	// Records are those from Start on. If the log is Damaged, some are missing.
	Records []Record
	Damaged bool
}

// Record is a stored record. A tombstone has a nil Value.
type Record struct {
	Offset      int64
	LeaderEpoch int32
	Key, Value  []byte
	State       State
}

// State is what transactions have made of a record.
type State int8

// The states of a record.
const (
	Committed State = iota // Or it was in no transaction.
	Open
	Aborted
	Marker
)

// Stored returns the logs that a start would find on a node's disk, by topic and partition. The node must be down or idle.
func (c *Cluster) Stored(id int32) (replicas []Replica) {
	c.t.Helper()
	coder := record.NewCoder()
	store, err := storage.OpenOffline(storage.Options{
		FS: overlay.New(c.Disk(id)), Dir: DataDir, Config: config.Default(), Coder: coder, Logger: slog.New(slog.DiscardHandler),
	})
	c.must(err)
	defer store.Close()
	for _, log := range store.Logs() {
		offsets := log.Offsets()
		replica := Replica{ID: log.ID(), Start: offsets.Start, End: offsets.End, Damaged: log.Err() != nil}
		open := map[int64][]int{}
		for piece, err := range store.Pieces(log) {
			if err != nil || piece.Batch == nil {
				replica.Damaged = true
			} else {
				c.must(replica.add(coder, piece.Batch, open))
			}
		}
		replicas = append(replicas, replica)
	}
	return replicas
}

// add is given the indexes of each producer's open records.
func (r *Replica) add(coder *record.Coder, batch record.Batch, open map[int64][]int) error {
	state, producer := Committed, batch.ProducerID()
	if marker, ok := batch.Marker(); ok {
		for _, i := range open[producer] {
			if r.Records[i].State = Aborted; marker.Commit {
				r.Records[i].State = Committed
			}
		}
		delete(open, producer)
		state = Marker
	} else if batch.IsTransactional() {
		state = Open
	}
	for rec, err := range coder.Records(batch) {
		if err != nil {
			return err
		}
		if rec.Offset < r.Start {
			continue
		}
		if state == Open {
			open[producer] = append(open[producer], len(r.Records))
		}
		r.Records = append(r.Records, Record{rec.Offset, batch.LeaderEpoch(), bytes.Clone(rec.Key), bytes.Clone(rec.Value), state})
	}
	return nil
}
