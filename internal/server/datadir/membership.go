package datadir

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// AsideDir is where [Dir.Renew] keeps the metadata log that it last took out of use.
const AsideDir = "raft.old"

// The methods in this file rewrite the identity, so they must not run at the same time.

// Join records that the folder belongs to a cluster.
func (d *Dir) Join(clusterID string, lineage uint64, nodeID int32, peers []string) error {
	id := identity{clusterID, nodeID, d.UUID, lineage, strings.Join(peers, " ")}
	if id == d.identity() {
		return nil
	}
	if err := id.write(d.disk, d.Path); err != nil {
		return describe(d.Path, err)
	}
	d.ClusterID, d.Lineage, d.NodeID, d.Peers = clusterID, lineage, nodeID, peers
	return nil
}

// SetPeers records where other members are, so that they can be found without the metadata log.
func (d *Dir) SetPeers(peers []string) error {
	id := d.identity()
	id.peers = strings.Join(peers, " ")
	if err := id.write(d.disk, d.Path); err != nil {
		return describe(d.Path, err)
	}
	d.Peers = peers
	return nil
}

// Renew sets the metadata log aside, if there is one, and gives the folder a new UUID, so that nothing that it has
// promised is expected of it any more. A crash in between leaves a folder with no log, which needs renewing too.
func (d *Dir) Renew() error {
	id := d.identity()
	id.uuid = newUUID()
	err := d.setLogAside()
	if err == nil {
		err = id.write(d.disk, d.Path)
	}
	if err != nil {
		return describe(d.Path, err)
	}
	d.UUID = id.uuid
	return nil
}

func (d *Dir) setLogAside() error {
	log, aside := filepath.Join(d.Path, RaftDir), filepath.Join(d.Path, AsideDir)
	if _, err := d.disk.Stat(log); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := vfs.RemoveAll(d.disk, aside); err != nil {
		return err
	}
	if err := d.disk.Rename(log, aside); err != nil {
		return err
	}
	return d.disk.SyncDir(d.Path)
}

func (d *Dir) identity() identity {
	return identity{d.ClusterID, d.NodeID, d.UUID, d.Lineage, strings.Join(d.Peers, " ")}
}
