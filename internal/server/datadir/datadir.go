// Package datadir claims a node's data folder, and knows whose it is. Invariants:
//   - One process at a time has a folder open.
//   - A folder's identity is durable before Open returns, and so before any data, and it never changes.
//   - A folder that is refused is left as it was found.
package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

// RaftDir is the folder of the metadata log, within the data folder.
const RaftDir = "raft"

const (
	identityFile = "klamm.identity"
	lockFile     = "klamm.lock"
	journalName  = "journal"
)

// kafkaFiles are those that Apache Kafka keeps at the top of a log folder.
var kafkaFiles = []string{
	"meta.properties", "bootstrap.checkpoint", ".kafka_cleanshutdown", "cleaner-offset-checkpoint",
	"log-start-offset-checkpoint", "recovery-point-offset-checkpoint", "replication-offset-checkpoint",
}

// Dir is a locked data folder.
type Dir struct {
	Path      string
	ClusterID string
	NodeID    int32
	// UUID tells this folder from any other that the same node id has had.
	UUID [16]byte
	// New says that this Open gave the folder its identity.
	New bool

	lock io.Closer
}

// Open locks the data folder of a node, and on the first start makes it. An empty clusterID accepts the
// folder's own, or generates one.
func Open(disk vfs.FS, dir string, nodeID int32, clusterID string) (*Dir, error) {
	want := identity{clusterID: clusterID, nodeID: nodeID}
	d, err := open(disk, dir, want)
	return d, describe(dir, err)
}

// OpenExisting locks a folder that a node has used, whichever node that was. It is for offline tools, and
// writes nothing but a missing lock file.
func OpenExisting(disk vfs.FS, dir string) (*Dir, error) {
	found, err := inspect(disk, dir)
	if err != nil {
		return nil, describe(dir, err)
	}
	if found.identity == nil {
		return nil, describe(dir, errors.New("it has no "+identityFile+"; name the folder in which a klamm node keeps its data"))
	}
	lock, err := disk.Lock(filepath.Join(dir, lockFile))
	if err != nil {
		return nil, describe(dir, err)
	}
	return newDir(dir, *found.identity, lock), nil
}

// Close gives up the lock.
func (d *Dir) Close() error { return d.lock.Close() }

func newDir(path string, id identity, lock io.Closer) *Dir {
	return &Dir{Path: path, ClusterID: id.clusterID, NodeID: id.nodeID, UUID: id.uuid, lock: lock}
}

func describe(dir string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, vfs.ErrLocked):
		return fmt.Errorf("data folder %q is %w; stop the klamm that is using it, or choose another folder", dir, vfs.ErrLocked)
	}
	return fmt.Errorf("cannot use data folder %q: %w", dir, err)
}

func open(disk vfs.FS, dir string, want identity) (*Dir, error) {
	// Look before locking, since that makes a file.
	found, err := inspectFor(disk, dir, want)
	if err == nil && found.identity == nil {
		err = vfs.MkdirAll(disk, dir)
	}
	if err != nil {
		return nil, err
	}
	lock, err := disk.Lock(filepath.Join(dir, lockFile))
	if err != nil {
		return nil, err
	}
	id, isNew, err := claim(disk, dir, want)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	d := newDir(dir, id, lock)
	d.New = isNew
	return d, nil
}

// claim returns the durable identity of a locked folder.
func claim(disk vfs.FS, dir string, want identity) (id identity, isNew bool, err error) {
	found, err := inspectFor(disk, dir, want) // Another process may have come and gone before the lock.
	if err != nil {
		return identity{}, false, err
	}
	if found.identity != nil {
		if found.data == "" {
			err = disk.SyncDir(dir) // The first start may have died just after its rename.
		}
		return *found.identity, false, err
	}
	id = identity{cmp.Or(want.clusterID, formatUUID(newUUID())), want.nodeID, newUUID()}
	text := id.encode()
	if len(text) > maxIdentityLen {
		return identity{}, false, fmt.Errorf("a cluster id of %d bytes is too long; set a shorter cluster.id", len(id.clusterID))
	}
	return id, true, vfs.ReplaceFile(disk, filepath.Join(dir, identityFile), text)
}

// findings are what a folder holds.
type findings struct {
	identity  *identity
	partition string // The name of one partition, if there is any.
	data      string // The name of one thing that a node writes after the identity, if there is any.
}

// inspectFor is inspect for a node that is about to serve.
func inspectFor(disk vfs.FS, dir string, want identity) (findings, error) {
	found, err := inspect(disk, dir)
	have := found.identity
	switch {
	case err != nil || have == nil:
	case have.nodeID != want.nodeID:
		err = fmt.Errorf("it belongs to node %d, not to node %d; set node.id=%[1]d, or choose another folder", have.nodeID, want.nodeID)
	case want.clusterID != "" && have.clusterID != want.clusterID:
		err = fmt.Errorf("it belongs to cluster %q, not to cluster %q; correct the cluster id, or choose another folder", have.clusterID, want.clusterID)
	case found.partition != "":
		err = checkMetadata(disk, dir, found.partition)
	}
	return found, err
}

// checkMetadata refuses partitions with no metadata, since a node would take them for those of deleted topics.
func checkMetadata(disk vfs.FS, dir, partition string) error {
	names, err := list(disk, filepath.Join(dir, RaftDir))
	if err == nil && !slices.ContainsFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".tmp") }) {
		return fmt.Errorf("it holds partition %q, but the metadata log in %q is gone; restore the folder from a backup", partition, RaftDir)
	}
	return err
}

// inspect reads a folder, which need not exist, and refuses one that no klamm node could use.
func inspect(disk vfs.FS, dir string) (found findings, err error) {
	names, err := list(disk, dir)
	if err != nil {
		return findings{}, err
	}
	for _, name := range names {
		switch {
		case slices.Contains(kafkaFiles, name):
			return findings{}, fmt.Errorf("it holds Apache Kafka's data (%s), which klamm cannot take over; "+
				"choose an empty folder, and copy the topics with a tool such as MirrorMaker", name)
		case name == RaftDir, name == journalName:
			found.data = name
		case found.partition == "" && isPartition(disk, filepath.Join(dir, name)):
			found.data, found.partition = name, name
		}
	}
	if slices.Contains(names, identityFile) {
		id, err := readIdentity(disk, filepath.Join(dir, identityFile))
		found.identity = &id
		return found, err
	}
	if found.data != "" {
		return findings{}, fmt.Errorf("it holds %q but no %s; restore that file from a backup, or choose an empty folder", found.data, identityFile)
	}
	return found, nil
}

func list(disk vfs.FS, dir string) ([]string, error) {
	names, err := disk.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

// isPartition reports whether path is named <topic>-<n>, and is not known to be a mere file.
func isPartition(disk vfs.FS, path string) bool {
	name := filepath.Base(path)
	prefix := strings.TrimRight(name, "0123456789")
	if prefix == name || len(prefix) < 2 || !strings.HasSuffix(prefix, "-") {
		return false
	}
	info, err := disk.Stat(path)
	return err != nil || info.IsDir
}

func readIdentity(disk vfs.FS, path string) (identity, error) {
	info, err := disk.Stat(path)
	if err != nil {
		return identity{}, err
	}
	if info.Size > maxIdentityLen {
		return identity{}, errDamagedIdentity
	}
	text, err := vfs.ReadFile(disk, path)
	if err != nil {
		return identity{}, err
	}
	return decodeIdentity(string(text))
}
