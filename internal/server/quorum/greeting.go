package quorum

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

const (
	maxGreetingBytes = 4 << 10
	maxAddressBytes  = 300
)

// greeting is what a node says of itself beyond its [link.Identity]. It is JSON, so a later release can add to it.
type greeting struct {
	Address            string
	Broker, Controller bool
	MaxVersion         uint64
	// WantedCluster is the node's cluster.id, if that is set.
	WantedCluster string `json:",omitempty"`
	// HasLog says that the node has joined, and Empty that it never has. One that has set its log aside is neither.
	HasLog, Empty bool
	// Committed is the index up to which it knows its log to be committed.
	Committed uint64 `json:",omitempty"`
}

// introduction is one run of another node, as it has described itself.
type introduction struct {
	member      metadata.Member
	incarnation [16]byte
}

func (q *Quorum) greeting() greeting {
	cfg, folder := q.opts.Config, q.view.folder()
	g := greeting{
		Address: q.opts.Address, Broker: cfg.Broker, Controller: cfg.Controller, MaxVersion: maxVersion,
		WantedCluster: cfg.ClusterID, HasLog: folder.committed != nil, Empty: folder.isEmpty(),
	}
	if g.HasLog {
		g.Committed = folder.committed.Index
	}
	return g
}

func (g greeting) from(id link.Identity) introduction {
	return introduction{incarnation: id.Incarnation, member: metadata.Member{
		RaftID: raftID(id.Directory), NodeID: id.NodeID, Directory: id.Directory,
		Address: g.Address, Broker: g.Broker, Controller: g.Controller, MaxVersion: g.MaxVersion,
	}}
}

func (g greeting) check() error {
	if len(g.Address) > maxAddressBytes || len(strings.Fields(g.Address)) != 1 {
		return fmt.Errorf("%.100q is not an address", g.Address)
	}
	return nil
}

func sendJSON(conn *link.Conn, value any) error {
	frame, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return conn.Send(frame)
}

func (q *Quorum) receiveJSON(conn *link.Conn, maxBytes int, value any) error {
	frame, err := q.receiveFrame(conn, maxBytes)
	if err != nil {
		return err
	}
	return json.Unmarshal(frame, value)
}

func (q *Quorum) receiveGreeting(conn *link.Conn) (g greeting, from introduction, err error) {
	if err = q.receiveJSON(conn, maxGreetingBytes, &g); err == nil {
		err = g.check()
	}
	return g, g.from(conn.Peer), err
}

// errCopy is the cause of every refusal of a folder that is in use twice.
var errCopy = errors.New("a data folder must not be copied; give this node an empty one, and an id of its own")

func copyError(nodeID int32, address string) error {
	return fmt.Errorf("node %d is already running at %s, with the same data folder: %w", nodeID, address, errCopy)
}

// introduce tells the loop of a node, unless that is a copy of a member that still runs.
func (q *Quorum) introduce(ctx context.Context, from introduction) error {
	id := from.member.RaftID
	if self := q.Identity(); id == raftID(self.Directory) {
		return copyError(self.NodeID, q.opts.Address)
	}
	at, _ := query(ctx, q, func(c *core) link.Target {
		if p := c.peers[id]; p != nil && p.incarnation != from.incarnation {
			return c.target(p)
		}
		return link.Target{}
	})
	if there, ok := q.whoIsAt(ctx, at); ok && raftID(there.Directory) == id && there.Incarnation != from.incarnation {
		return copyError(there.NodeID, at.Address)
	}
	if !q.post(ctx, func(c *core) error { return c.meet(from) }) {
		return context.Cause(ctx)
	}
	return nil
}

// whoIsAt returns the node that answers at an address, if any does.
func (q *Quorum) whoIsAt(ctx context.Context, at link.Target) (link.Identity, bool) {
	if at.Address == "" {
		return link.Identity{}, false
	}
	conn, err := q.dial(ctx, at, link.Join)
	if err != nil {
		return link.Identity{}, false
	}
	_ = conn.Close() // The handshake has said all.
	return conn.Peer, true
}
