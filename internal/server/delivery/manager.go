// Package delivery hands the records of the partitions that this node leads to the members of share groups.
// Locks live only here; the rest of a share partition is loaded from the share coordinator and saved there. Invariants:
//   - An acknowledgement is answered without error only once it is committed at the coordinator.
//   - Records are sent only once the coordinator has confirmed, after they were acquired, that their state is still
//     this leader's. So none comes from a state that another leader, an alter or a delete has replaced.
//   - A member's first fetch of a partition is answered once the group's start there is stored, or that has timed out.
//   - A save that fails is repeated until it succeeds or is fenced, and then the state is dropped.
//   - A record's dead letter is committed before the record is archived.
//   - Members that wait for a partition are served in the order in which they came.
//   - A group has one call to the coordinator under way, for all its partitions. It has a goroutine only while there
//     is something to save, and one timer, for its locks. A partition that no member uses is not kept.
package delivery

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/coordinator"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/peer"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
)

// Options is what a [Manager] needs from its node. All are required.
type Options struct {
	Config      *config.Config
	Replicas    *replica.Manager
	Brokers     *peer.Brokers
	Shares      *coordinator.Shares
	CreateTopic coordinator.CreateTopic
	InContact   func() bool
	Coder       *record.Coder
	Logger      *slog.Logger
}

// Manager keeps the share partitions of one node. It is safe for concurrent use.
type Manager struct {
	opts       Options
	ctx        context.Context // Ends at Close.
	cancel     context.CancelFunc
	goroutines sync.WaitGroup
	warnings   *coordinator.Warnings

	appendLetters *peer.Method[letters, struct{}]
	logEnds       *peer.Method[[]share.PartitionID, []int64]

	stateEpoch atomic.Int64 // The last that was used. A node that restarts has new leader epochs.
	owners     atomic.Uint64

	sessions, seats allowance

	mu     sync.Mutex // Taken before that of a group.
	groups map[string]*group
}

// NewManager returns a manager with no groups. Call it before the brokers' calls start.
func NewManager(opts Options) *Manager {
	m := &Manager{opts: opts, groups: make(map[string]*group), warnings: coordinator.NewWarnings(opts.Logger, 3, time.Minute)}
	m.sessions.limit, m.seats.limit = opts.Config.ShareGroups.MaxSessions, maxSeats
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.appendLetters = peer.NewMethod(opts.Brokers, "AppendDeadLetters", m.serveLetters)
	m.logEnds = peer.NewMethod(opts.Brokers, "LogEnds", m.serveLogEnds)
	return m
}

// Apply drops the share partitions whose leader epochs have ended. Call it after the replicas have seen the change.
func (m *Manager) Apply(delta metadata.Delta) {
	if len(delta.Changed)+len(delta.Deleted) > 0 {
		m.dropEach(func(p *partition) error { return p.source.Err() })
	}
}

// Close drops everything, and waits for the manager's goroutines.
func (m *Manager) Close() {
	m.cancel()
	m.dropEach(func(*partition) error { return kerr.NotLeaderForPartition })
	m.goroutines.Wait()
}

// dropEach drops the partitions for which there is a reason.
func (m *Manager) dropEach(reason func(*partition) error) {
	m.mu.Lock()
	groups := slices.Collect(maps.Values(m.groups))
	m.mu.Unlock()
	for _, g := range groups {
		g.mu.Lock()
		for _, p := range g.partitions {
			if err := reason(p); err != nil {
				p.drop(err)
			}
		}
		g.unlock()
	}
}

// join returns the group with the id, and counts one more member of it.
func (m *Manager) join(id string) *group {
	m.mu.Lock()
	defer m.mu.Unlock()
	g := m.groups[id]
	if g == nil {
		g = newGroup(m, id)
		m.groups[id] = g
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members++
	return g
}

// forget removes a group, unless it is in use again.
func (m *Manager) forget(g *group) {
	m.mu.Lock()
	defer m.mu.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.unused() && m.groups[g.id] == g {
		delete(m.groups, g.id)
	}
}

// The pause after a failure doubles from one of these to the other.
const minPause, maxPause = 10 * time.Millisecond, time.Second

func longer(pause time.Duration) time.Duration { return min(max(2*pause, minPause), maxPause) }
