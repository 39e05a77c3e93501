package controller

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/raftlog"
)

// quorum is a Raft node whose state machine is the metadata image. One goroutine owns it.
//
// Entries are applied as they are appended, so the next decision need not wait for a sync, and are held back
// until they are committed. What Raft wants stored is staged in memory until something is about to leave the
// quorum. Nobody can tell that from storing it at once, and so an election and all the entries that follow it
// cost one write and one sync together.
type quorum struct {
	id              uint64
	dir             string
	logger          *slog.Logger
	maxBacklogBytes int64

	log     *stagedLog
	node    *raft.RawNode
	members *raftpb.ConfState

	head       *metadata.Image // After the last entry in the log.
	committed  uint64
	unreleased []change
	backlog    backlog
}

// change is the effect of one entry.
type change struct {
	image *metadata.Image
	delta metadata.Delta
}

func openQuorum(opts Options) (*quorum, error) {
	dir := filepath.Join(opts.Dir.Path, datadir.RaftDir)
	log, err := raftlog.Open(opts.FS, dir)
	if err != nil {
		return nil, err
	}
	q := &quorum{
		id:              raftID(opts.Dir.UUID),
		dir:             dir,
		logger:          opts.Logger,
		maxBacklogBytes: opts.Config.MetadataSnapshotBytes,
		log:             &stagedLog{Log: log},
	}
	if err := q.replay(); err != nil {
		return nil, errors.Join(fmt.Errorf("replay the metadata in %q: %w", dir, err), log.Close())
	}
	return q, nil
}

// raftID ties the Raft id to the data folder, so a node that comes back empty cannot pass for the voter that it
// was. The top bits keep it clear of the ids that Raft reserves: zero and the very highest.
func raftID(directory [16]byte) uint64 {
	return (binary.BigEndian.Uint64(directory[:8])^binary.BigEndian.Uint64(directory[8:]))>>2 | 1<<62
}

// replay rebuilds the image from the snapshot and the whole log, and makes the Raft node.
func (q *quorum) replay() error {
	if err := q.restoreSnapshot(); err != nil {
		return err
	}
	q.committed = q.head.Index
	last, err := q.log.LastIndex()
	if err != nil {
		return err
	}
	if last > q.head.Index {
		entries, err := q.log.Entries(q.head.Index+1, last+1, math.MaxUint64)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if _, err := q.extendHead(entry); err != nil {
				return err
			}
		}
	}
	q.node, err = raft.NewRawNode(&raft.Config{
		ID:              q.id,
		Storage:         q.log,
		Applied:         q.committed,
		ElectionTick:    10,
		HeartbeatTick:   1,
		MaxSizePerMsg:   1 << 20,
		MaxInflightMsgs: 64,
		PreVote:         true,
		CheckQuorum:     true,
		Logger:          newRaftLogger(q.logger),
	})
	return err
}

// extendHead applies the entry that follows the head.
func (q *quorum) extendHead(entry *raftpb.Entry) (metadata.Delta, error) {
	image, delta, err := q.head.ApplyEncoded(entry.GetIndex(), recordsOf(entry))
	if err != nil {
		return delta, fmt.Errorf("entry %d: %w", entry.GetIndex(), err)
	}
	q.head = image
	q.backlog.add(entry)
	return delta, nil
}

// recordsOf returns nothing for Raft's own entries.
func recordsOf(entry *raftpb.Entry) []byte {
	if entry.GetType() != raftpb.EntryNormal {
		return nil
	}
	return entry.GetData()
}

// campaign founds a quorum of one if the log is empty, and wins its election.
// A sole voter has nobody to hear from, so its clock never needs to tick.
func (q *quorum) campaign() error {
	if q.head.Index == 0 {
		if err := q.node.Bootstrap([]raft.Peer{{ID: q.id}}); err != nil {
			return err
		}
	}
	if err := q.advance(); err != nil {
		return err
	}
	if !slices.Equal(q.members.GetVoters(), []uint64{q.id}) {
		return fmt.Errorf("the metadata in %q was written for another data folder; put this folder's own back", q.dir)
	}
	if err := q.node.Campaign(); err != nil {
		return err
	}
	return q.advance()
}

// append adds an entry to the log and applies it to the head.
func (q *quorum) append(entry []byte) error {
	if err := q.node.Propose(entry); err != nil {
		return err
	}
	return q.advance()
}

// advance does all the work that Raft has ready, short of touching the disk.
func (q *quorum) advance() error {
	for q.node.HasReady() {
		ready := q.node.Ready()
		// Apply first, so that an entry that could not be replayed is never stored.
		for _, entry := range ready.Entries {
			delta, err := q.extendHead(entry)
			if err != nil {
				return err
			}
			if len(recordsOf(entry)) > 0 {
				q.unreleased = append(q.unreleased, change{q.head, delta})
			}
		}
		q.log.stage(ready.HardState, ready.Entries)
		for _, entry := range ready.CommittedEntries {
			if err := q.markCommitted(entry); err != nil {
				return err
			}
		}
		q.node.Advance(ready)
	}
	return nil
}

func (q *quorum) markCommitted(entry *raftpb.Entry) error {
	if entry.GetType() == raftpb.EntryConfChange {
		change := new(raftpb.ConfChange)
		if err := proto.Unmarshal(entry.GetData(), change); err != nil {
			return fmt.Errorf("entry %d: %w", entry.GetIndex(), err)
		}
		q.members = q.node.ApplyConfChange(change)
	}
	q.committed = entry.GetIndex()
	return nil
}

// sync makes the log durable, and releases the changes that are committed.
func (q *quorum) sync() ([]change, error) {
	if err := q.log.flush(); err != nil {
		return nil, err
	}
	n := 0
	for n < len(q.unreleased) && q.unreleased[n].image.Index <= q.committed {
		n++
	}
	changes := slices.Clone(q.unreleased[:n])
	q.unreleased = slices.Delete(q.unreleased, 0, n)
	return changes, nil
}

// rollBack forgets all since the last sync. Raft cannot take an entry back, so the node starts again from
// the disk, just as it would after a crash.
func (q *quorum) rollBack() error {
	q.log.discard()
	q.unreleased = nil
	if err := q.replay(); err != nil {
		return err
	}
	return q.campaign()
}
