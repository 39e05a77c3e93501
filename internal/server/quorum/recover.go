package quorum

import (
	"errors"
	"fmt"

	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/overlay"
)

// Inspect returns the image after the whole log of a stopped node, committed or not. It writes nothing.
func Inspect(disk vfs.FS, dir *datadir.Dir) (*metadata.Image, error) {
	l, err := openSurvivor(overlay.New(disk), dir)
	if err != nil {
		return nil, err
	}
	return l.head(), l.Close()
}

// Recover makes a stopped node the only member of a new lineage of its cluster. The metadata becomes what
// [Inspect] shows, followed by the records of rewrite. After a crash it is all or none of that, and in the second case
// Recover must be run again.
func Recover(disk vfs.FS, dir *datadir.Dir, rewrite func(*metadata.Image) []metadata.Record) (err error) {
	l, err := openSurvivor(disk, dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()

	head, id := l.head(), raftID(dir.UUID)
	records := rewrite(head)
	for member := range head.Members() {
		if member.RaftID != id {
			records = append(records, &metadata.RemoveMemberRecord{RaftID: member.RaftID})
		}
	}
	self := *head.Member(id)
	self.Voter, self.Chosen = true, false
	image, _, err := head.Apply(head.Index+1, append(records, &metadata.MemberRecord{Member: self})...)
	if err != nil {
		return err
	}
	// The lineage goes first, so that the old members never see the log that parts from theirs.
	if err := dir.Join(dir.ClusterID, dir.Lineage+1, dir.NodeID, dir.Peers); err != nil {
		return err
	}
	return l.file.SaveSnapshot(snapshotOf(image, l.saved.GetTerm()+1))
}

func openSurvivor(disk vfs.FS, dir *datadir.Dir) (*ledger, error) {
	l, err := openLedger(disk, dir)
	if err == nil && l.head().Member(raftID(dir.UUID)) == nil {
		err = errors.Join(errors.New("its metadata does not list it as a member"), l.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("data folder %q holds no usable copy of the metadata, so choose another node's: %w", dir.Path, err)
	}
	return l, nil
}
