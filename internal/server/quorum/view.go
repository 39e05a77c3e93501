package quorum

import (
	"slices"
	"sync"

	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// Leader is what a node knows of the quorum's leader. All else is zero unless it is Known.
type Leader struct {
	NodeID      int32
	Address     string
	Term        uint64
	Self, Known bool
}

// Leader returns the leader, and a channel that is closed when that changes.
func (q *Quorum) Leader() (leader Leader, changed <-chan struct{}) {
	q.view.mu.Lock()
	defer q.view.mu.Unlock()
	return q.view.leader, q.view.leaderChanged
}

// Down returns the members that the leader finds dead or silent, in order, and a channel that is closed when that
// changes. On any other node there are none. A decision may call it.
func (q *Quorum) Down() (nodeIDs []int32, changed <-chan struct{}) {
	q.view.mu.Lock()
	defer q.view.mu.Unlock()
	return slices.Clone(q.view.down), q.view.downChanged
}

// folder is the state of the data folder.
type folder struct {
	identity link.Identity
	peers    []string
	// committed is nil while there is no log.
	committed *metadata.Image
}

// isEmpty reports whether the folder has never had a part in a cluster.
func (f folder) isEmpty() bool { return f.committed == nil && len(f.peers) == 0 }

// view is what the loop shows to other goroutines.
type view struct {
	mu                         sync.Mutex
	state                      folder
	leader                     Leader
	down                       []int32
	leaderChanged, downChanged chan struct{}
	serving                    bool   // The loop takes events.
	started                    bool   // Images are published, so the node's identity can no longer change.
	waitingFor                 string // What keeps the node from its cluster.
}

// showFolder brings the view up to date with the folder and its log.
func (q *Quorum) showFolder() {
	dir := q.opts.Dir
	state := folder{peers: dir.Peers, identity: link.Identity{
		ClusterID: dir.ClusterID, Lineage: dir.Lineage, NodeID: dir.NodeID, Directory: dir.UUID, Incarnation: q.incarnation,
	}}
	if q.ledger != nil {
		state.committed = q.ledger.released
	}
	store(&q.view, &q.view.state, state)
}

func (v *view) setCommitted(image *metadata.Image) { store(v, &v.state.committed, image) }

func (v *view) folder() folder          { return load(v, &v.state) }
func (v *view) isServing() bool         { return load(v, &v.serving) }
func (v *view) setServing(serving bool) { store(v, &v.serving, serving) }
func (v *view) isStarted() bool         { return load(v, &v.started) }
func (v *view) setStarted()             { store(v, &v.started, true) }
func (v *view) obstacle() string        { return load(v, &v.waitingFor) }
func (v *view) setObstacle(text string) { store(v, &v.waitingFor, text) }

func load[T any](v *view, field *T) T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return *field
}

func store[T any](v *view, field *T, value T) {
	v.mu.Lock()
	defer v.mu.Unlock()
	*field = value
}

// setLeadership changes the two together, so that whoever finds a new leader finds its dead as well.
func (v *view) setLeadership(leader Leader, down []int32) (newLeader bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !slices.Equal(down, v.down) {
		close(v.downChanged)
		v.down, v.downChanged = down, make(chan struct{})
	}
	if leader == v.leader {
		return false
	}
	close(v.leaderChanged)
	v.leader, v.leaderChanged = leader, make(chan struct{})
	return true
}
