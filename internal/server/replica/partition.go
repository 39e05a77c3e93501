package replica

import (
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/storage"
)

// Partition is a partition that this node leads, for one leader epoch. It is safe for concurrent use.
type Partition struct {
	log   *storage.Log
	epoch int32

	// appending is shared by appends, so that the epoch cannot end in the middle of one.
	appending sync.RWMutex

	// These are written with mu held, and read without.
	ended                 atomic.Pointer[error]
	synced, highWatermark atomic.Int64
	belowMinISR           atomic.Bool
	version               atomic.Uint64
	maxBatchBytes         atomic.Int64

	mu       sync.Mutex
	inSync   int // The size of the in-sync set, this node included.
	waiters  []waiter
	watches  []*Watch
	channels []chan<- struct{}
}

// Offsets are the bounds of a partition.
type Offsets struct {
	// Start is the first offset that can be read, and End the next that will be written.
	Start, End int64
	// Below Synced, records are on this node's disk. Below HighWatermark, they are on that of every in-sync
	// replica. Below LastStable, none belongs to an open transaction either.
	Synced, HighWatermark, LastStable int64
}

// lead begins an epoch. Its high watermark stands still until it is configured.
func lead(log *storage.Log, epoch int32, highWatermark int64) *Partition {
	p := &Partition{log: log, epoch: epoch}
	p.belowMinISR.Store(true)
	p.highWatermark.Store(max(highWatermark, log.Offsets().Start))
	log.BeginEpoch(epoch)
	log.OnSynced(p.advance)
	p.advance(log.Offsets().Synced)
	return p
}

// LeaderEpoch returns the partition's epoch, or -1 once that has ended.
func (p *Partition) LeaderEpoch() int32 {
	if p.Err() != nil {
		return -1
	}
	return p.epoch
}

// Err returns nil until the epoch has ended, and then what to tell a client.
func (p *Partition) Err() error {
	if reason := p.ended.Load(); reason != nil {
		return *reason
	}
	return nil
}

// CheckEpoch compares the leader epoch that a client believes current with the real one (KIP-320).
// A client that does not know sends -1.
func (p *Partition) CheckEpoch(believed int32) error {
	switch {
	case believed == -1 || believed == p.epoch:
		return p.Err()
	case believed < p.epoch:
		return kerr.FencedLeaderEpoch
	}
	return kerr.UnknownLeaderEpoch
}

// MaxBatchBytes returns the size of the largest batch that the topic takes.
func (p *Partition) MaxBatchBytes() int { return int(p.maxBatchBytes.Load()) }

// Offsets returns the partition's bounds.
func (p *Partition) Offsets() Offsets {
	highWatermark := p.highWatermark.Load() // First, so that it cannot overtake the rest.
	log := p.log.Offsets()
	highWatermark = max(highWatermark, log.Start)
	return Offsets{
		Start: log.Start, End: log.End, Synced: log.Synced,
		HighWatermark: highWatermark, LastStable: p.lastStable(highWatermark),
	}
}

// lastStable returns the last stable offset. Transactional batches are refused, so none holds it back.
func (p *Partition) lastStable(highWatermark int64) int64 { return highWatermark }

// configure takes in a change that does not end the epoch.
func (p *Partition) configure(state metadata.Partition, cfg *config.Topic) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.maxBatchBytes.Store(min(cfg.MaxMessageBytes, cfg.SegmentBytes))
	p.inSync = len(state.ISR)
	// As in Kafka, a topic never needs more in-sync replicas than it has replicas.
	p.belowMinISR.Store(p.inSync < min(cfg.MinInSyncReplicas, len(state.Replicas)))
	p.settle()
	if p.belowMinISR.Load() {
		p.wakeAllWaiters()
	}
}

// advance notes that this node's copy is synced up to an offset.
func (p *Partition) advance(synced int64) {
	if synced <= p.synced.Load() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if synced > p.synced.Load() && p.Err() == nil {
		p.synced.Store(synced)
		p.settle()
	}
}

// settle moves the high watermark as far as it may go, and wakes whoever that concerns. The caller holds mu.
func (p *Partition) settle() {
	if replicated := p.replicated(); replicated > p.highWatermark.Load() && !p.belowMinISR.Load() {
		p.highWatermark.Store(replicated)
		p.log.SetCommitted(p.lastStable(replicated))
		p.announce()
	}
	p.wakeServedWaiters()
}

// replicated returns the offset below which every in-sync replica is known to have synced the log.
// This node knows only its own progress, so it can vouch for nothing while another replica is in sync.
func (p *Partition) replicated() int64 {
	if p.inSync > 1 {
		return 0
	}
	return p.synced.Load()
}

// resign ends the epoch. Once it returns, nothing more is appended through p.
func (p *Partition) resign(reason error) {
	p.appending.Lock()
	defer p.appending.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended.CompareAndSwap(nil, &reason) {
		p.announce()
		p.wakeAllWaiters()
		p.waiters = nil
	}
}
