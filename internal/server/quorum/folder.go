package quorum

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/raftlog"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// maxPeers bounds the addresses that a folder keeps outside its log. Any live member leads to the others.
const maxPeers = 10

// Reasons for which a log is of no more use.
var (
	errNoLog     = errors.New("the metadata log is missing")
	errNotOwnLog = errors.New("the metadata log was written for another data folder")
	errWentBack  = errors.New("the metadata log lacks entries that it once had, as an old copy would")
	errNotMember = errors.New("this node has been removed from the cluster, or replaced")
)

// errRival ends a sole voter that finds its log to be at odds with another member's. Nothing is committed without such
// a voter, so the cluster has two histories, and only an operator can say which is to go.
var errRival = errors.New("another member has metadata that this node, as the only voter, should have: " +
	"this data folder is an old copy, or `klamm cluster recover` was run on two nodes; move the folder aside and have the node " +
	"join again, after running `klamm cluster recover` on the other member if that has no leader")

// raftID ties the Raft id to the data folder, so a node that comes back empty cannot pass for the voter that it
// was. The top bits keep it clear of the ids that Raft reserves: zero and the very highest.
func raftID(directory [16]byte) uint64 {
	return (binary.BigEndian.Uint64(directory[:8])^binary.BigEndian.Uint64(directory[8:]))>>2 | 1<<62
}

func logPath(dir *datadir.Dir) string { return filepath.Join(dir.Path, datadir.RaftDir) }

// openLedger replays a folder's log. A log in a folder that belongs to no cluster is from a join that was cut short.
func openLedger(disk vfs.FS, dir *datadir.Dir) (*ledger, error) {
	exists, err := raftlog.Exists(disk, logPath(dir))
	if err != nil {
		return nil, err
	}
	if !exists || dir.ClusterID == "" {
		return nil, errNoLog
	}
	log, err := raftlog.Open(disk, logPath(dir))
	if err != nil {
		return nil, err
	}
	l, err := replay(log)
	if err != nil {
		return nil, fmt.Errorf("replay the metadata in %q: %w", logPath(dir), err)
	}
	return l, nil
}

// load opens the log, if there is one that can be trusted. If not, and there are peers, they will supply another.
func (q *Quorum) load() (err error) {
	dir := q.opts.Dir
	if q.ledger, err = openLedger(q.opts.FS, dir); err == nil {
		if image := q.ledger.released; image.Index == 0 || image.Member(raftID(dir.UUID)) != nil {
			q.replayedIndex = q.ledger.head().Index
			return nil
		}
		err = errors.Join(errNotOwnLog, q.ledger.Close())
		q.ledger = nil
	}
	missing, foreign := errors.Is(err, errNoLog), errors.Is(err, errNotOwnLog)
	switch {
	case len(dir.Peers) > 0 && (missing || foreign || errors.Is(err, raftlog.ErrDamaged)):
		return q.renew(err)
	case missing:
		return nil
	case foreign:
		return fmt.Errorf("%q: %w; put this folder's own back", logPath(dir), err)
	case errors.Is(err, raftlog.ErrDamaged):
		return fmt.Errorf("%w; no other node has it, so restore the data folder from a copy", err)
	}
	return err
}

// renew gives up the log, and with it the folder's place in the cluster.
func (q *Quorum) renew(reason error) error {
	q.opts.Logger.Warn("setting the metadata log aside, and rejoining the cluster as a new member",
		"reason", reason, "kept_in", filepath.Join(q.opts.Dir.Path, datadir.AsideDir))
	if q.ledger != nil {
		_ = q.ledger.Close() // Nothing in it matters any more.
		q.ledger = nil
	}
	return q.opts.Dir.Renew()
}

// settle gives the folder a log, and then its place in a cluster. Until both are durable it has promised nothing.
func (q *Quorum) settle(s seat) error {
	var snapshot *raftpb.Snapshot
	if len(s.Founding) > 0 {
		image, err := metadata.Restore(foundingIndex, s.Founding)
		if err != nil {
			return fmt.Errorf("read the cluster's first entry: %w", err)
		}
		snapshot = snapshotOf(image, foundingTerm)
	}
	log, err := raftlog.Create(q.opts.FS, logPath(q.opts.Dir), snapshot)
	if err != nil {
		return err
	}
	if q.ledger, err = replay(log); err != nil {
		return err
	}
	if err := q.opts.Dir.Join(s.ClusterID, s.Lineage, s.NodeID, s.Peers); err != nil {
		return err
	}
	q.showFolder()
	return nil
}

// peersOf returns the addresses of the members other than self, the voters first.
func peersOf(image *metadata.Image, self uint64) []string {
	var voters, learners []string
	for member := range image.Members() {
		switch {
		case member.RaftID == self:
		case member.Voter:
			voters = append(voters, member.Address)
		default:
			learners = append(learners, member.Address)
		}
	}
	peers := append(voters, learners...)
	return slices.Sorted(slices.Values(peers[:min(len(peers), maxPeers)]))
}
