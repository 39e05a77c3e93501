package delivery

import (
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/share"
)

// firstDeadLetterLevel is the share.version from which there are dead letters (KIP-1191).
const firstDeadLetterLevel = 2

// group is what this node has of one share group.
type group struct {
	manager *Manager
	id      string

	mu         sync.Mutex // Also guards the partitions, and the places of seats in them.
	members    int
	partitions map[share.PartitionID]*partition

	configuredAt uint64 // The index of the image from which the settings come.
	settings     config.Group
	rules        share.Rules

	unsynced []*partition               // Those that need the next call to the coordinator.
	dead     map[*partition][]share.Run // Saved as dead, and waiting for their letters.
	progress chan struct{}              // If anyone waits for a ticket: closed when one may be decided.

	syncing, burying bool // Whether the goroutines for unsynced and dead are running.

	timers  machine.Timers
	alarm   *time.Timer
	alarmAt time.Time
}

func newGroup(m *Manager, id string) *group {
	return &group{manager: m, id: id, partitions: make(map[share.PartitionID]*partition), dead: make(map[*partition][]share.Run)}
}

func (g *group) unused() bool { return g.members == 0 && len(g.partitions) == 0 }

// configure brings the settings up to date.
func (g *group) configure() {
	image := g.manager.opts.Replicas.Image()
	if image.Index == g.configuredAt {
		return
	}
	s := g.manager.opts.Config.Group(image.GroupConfigs(g.id))
	g.configuredAt, g.settings = image.Index, s
	g.rules = share.Rules{
		LockDuration: s.ShareRecordLockDuration, DeliveryLimit: s.ShareDeliveryCountLimit,
		MaxLocks: s.ShareMaxRecordLocks, Renewal: s.ShareRenewAcknowledge,
		DeadLetters: s.DeadLetterTopic != "" && image.Feature(metadata.ShareVersion) >= firstDeadLetterLevel,
	}
}

// unlock releases mu, and sets off the work that has gathered. A caller that is about to add more
// releases mu directly, so that it all shares one call to the coordinator.
func (g *group) unlock() {
	m := g.manager
	if len(g.unsynced) > 0 && !g.syncing && m.ctx.Err() == nil {
		g.syncing = true
		m.goroutines.Go(g.sync)
	}
	if len(g.dead) > 0 && !g.burying && m.ctx.Err() == nil {
		g.burying = true
		m.goroutines.Go(g.bury)
	}
	g.setAlarm()
	unused := g.unused()
	g.mu.Unlock()
	if unused {
		m.forget(g)
	}
}

// flush sets off the work that has gathered.
func (g *group) flush() {
	g.mu.Lock()
	g.unlock()
}

func (g *group) setAlarm() {
	at := g.timers.Next()
	switch {
	case at.Equal(g.alarmAt):
	case at.IsZero():
		g.alarm.Stop()
	case g.alarm == nil:
		g.alarm = time.AfterFunc(time.Until(at), g.fireTimers)
	default:
		g.alarm.Reset(time.Until(at))
	}
	g.alarmAt = at
}

func (g *group) fireTimers() {
	g.mu.Lock()
	defer g.unlock()
	g.alarmAt = time.Time{}
	g.configure()
	g.timers.FireDue(time.Now())
}

// announce wakes those who wait for tickets.
func (g *group) announce() {
	if g.progress != nil {
		close(g.progress)
		g.progress = nil
	}
}

// warn logs a lasting failure, unless much has been logged lately.
func (g *group) warn(message string, err error) {
	g.manager.warnings.Warn(message, "group", g.id, "error", err)
}
