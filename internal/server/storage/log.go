package storage

import (
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/server/config"
)

// ID names a log.
type ID struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
	// CreatedAt is the metadata index that created the topic. Metadata that ends before it is not this log's.
	CreatedAt uint64
}

// key is the part of an ID that is unique.
type key struct {
	topicID   [16]byte
	partition int32
}

func (id ID) key() key { return key{id.TopicID, id.Partition} }

// Log is one partition's record batches. It is safe for concurrent use.
type Log struct {
	store                 *Store
	id                    ID
	folder                string
	committed, replicated atomic.Int64
	// firstUnstable repeats what the transactions say, for those who hold no lock.
	firstUnstable atomic.Int64
	// turn is held while the log's files are synced, cut or moved. Of two syncs at once, only one would hear of a failure.
	turn chan struct{}

	mu       sync.Mutex
	config   config.Topic
	internal bool
	onSynced func(int64)
	err      error // Why the log is offline.

	logState
	segments []*segment // The last is active. There are none until the first append.
	tail     []byte     // The last bytes of the active segment, among them all that its file lacks.
	hints    hints
	progress

	// counted is how many producers the store counts for the log, and expired how many have left its present map.
	counted, expired int
	// strangersMarkerEnd is the end offset of the last marker whose producer there was no room to remember.
	strangersMarkerEnd int64

	folderState folderState
	foreign     bool   // Recovery has found another partition's files in the folder.
	oldCopy     string // The folder in which a Reset has kept the damaged log.
	pause       pause
	// generation counts truncations and resets. Work that began before one must not touch the log after it.
	generation uint64
	// layout counts the changes that take batches away, or replace an index of aborts.
	layout uint64
	begun  int32 // The epoch that BeginEpoch was last given, or noEpoch.
	// heldTombstone is the first tombstone or marker that the last compaction kept only because a replica lacked it, or 0.
	heldTombstone int64
	savedStart    int64 // The start in the last checkpoint.
	// saved is this log's part of the last checkpoint. It is out of date unless the two counts are equal.
	saved                 []byte
	changes, savedChanges uint64
	// garbage has left the log, and can leave the disk once a checkpoint says so.
	garbage []*segment
}

// logState is what a checkpoint keeps of a log, beside its segments.
type logState struct {
	start, end   int64
	epochs       epochs
	producers    producers
	transactions transactions
	// cleanedBelow is where the part that compaction has not seen begins.
	cleanedBelow int64
	// deleteHorizonMs is when the first tombstone or marker below cleanedBelow may go, or 0.
	deleteHorizonMs int64
}

// progress is how far a log's appends have come on their way to the disk.
type progress struct {
	// appended counts the bytes taken since the start. Of those, covered are synced or handed to the journal.
	appended, covered int64
	// durable is the offset below which a power cut loses nothing. The synced offset is what callers may count on:
	// the same, or ahead of it with write.caching.
	durable, synced int64
	// recorded is the offset up to which the journal or a checkpoint says that the log is durable.
	recorded int64
	// flushThrough is the offset that flush.messages or a marker wants durable before anything more is acknowledged.
	flushThrough int64
	flushTimer   *time.Timer
	queued       bool // For the next round.
	gathering    bool // Queued for its cached tail to be written.
	selfSyncing  bool
	mustSelfSync bool
	declared     bool // The journal or a checkpoint knows the log's ID.
}

// Offsets are the bounds of a log. Start <= Synced <= End.
type Offsets struct {
	Start, End, Synced int64
}

// ID returns the log's name.
func (l *Log) ID() ID { return l.id }

// Configure sets the topic's settings. An internal log never caches writes, and may use the disk's reserve.
func (l *Log) Configure(cfg config.Topic, internal bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.config, l.internal = cfg, internal
	if l.appended > l.covered {
		l.requestSelfSync() // What waits under the old settings must not be forgotten under the new.
	}
}

// OnSynced sets what is called, with no lock held, when a sync moves the synced offset. It must not block.
// Calls can overtake each other. An append that needs no sync says so in its result instead.
func (l *Log) OnSynced(notify func(synced int64)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onSynced = notify
}

// SetCommitted tells the log its high watermark, which the next checkpoint remembers. The last stable offset follows
// from it, and retention and compaction stay below that.
func (l *Log) SetCommitted(offset int64) {
	if l.committed.Swap(offset) != offset && !l.store.changed.Load() {
		l.store.changed.Store(true)
	}
	if l.firstUnstable.Load() < offset {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.settle()
	}
}

// Committed returns the high watermark, within the log's bounds. After a crash it can be an earlier one.
func (l *Log) Committed() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.start, min(l.committed.Load(), l.end))
}

// SetReplicated says that every replica holds the log below offset. It starts at 0, and may go down.
// Compaction drops no tombstone or marker at or above it, or a replica would keep the deleted key, or the open
// transaction, for ever.
func (l *Log) SetReplicated(offset int64) { l.replicated.Store(offset) }

// Offsets returns the log's bounds.
func (l *Log) Offsets() Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.offsets()
}

func (l *Log) offsets() Offsets { return Offsets{Start: l.start, End: l.end, Synced: l.synced} }

// SizeBytes returns the size of the log's segments.
func (l *Log) SizeBytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return sizeOf(l.segments)
}

// Err returns why the log is offline, or nil.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.usable()
}

func (l *Log) usable() error {
	if l.err != nil {
		return l.err
	}
	return l.store.err()
}

func (l *Log) writable() error {
	err := l.usable()
	if err == nil && l.pause != notPaused {
		return errPaused
	}
	return err
}

func (l *Log) readable(offset int64) error {
	err := l.usable()
	if err == nil && (offset < l.start || offset > l.end) {
		return outOfRange(offset, l.start, l.end)
	}
	return err
}

// takeOfflineAndUnlock records damage, so that the log stays offline until it is repaired or reset.
// It returns why the log is offline.
func (l *Log) takeOfflineAndUnlock(damage *DamageError) error {
	if err := l.usable(); err != nil {
		l.mu.Unlock()
		return err
	}
	l.err = damage
	l.touch()
	l.logOffline()
	l.mu.Unlock()
	l.store.requestCheckpoint()
	if onDamage := l.store.onDamage; onDamage != nil {
		onDamage(l)
	}
	return damage
}

func (l *Log) logOffline() {
	l.store.logger.Error("partition is offline", "topic", l.id.Topic, "partition", l.id.Partition, "error", l.err)
}

// touch notes that the next checkpoint has to save the log, and that its producers may have changed.
func (l *Log) touch() {
	if !l.changed() {
		l.store.noteChangedLog()
	}
	l.changes++
	l.countProducers()
}

func (l *Log) changed() bool { return l.changes != l.savedChanges }

func (l *Log) active() *segment { return l.segments[len(l.segments)-1] }

// segmentFor returns the index of the segment that covers offset, which must not be below the first.
func (l *Log) segmentFor(offset int64) int {
	return sort.Search(len(l.segments), func(i int) bool { return l.segments[i].base > offset }) - 1
}

// endOf returns the offset at which the segment with index i ends.
func (l *Log) endOf(i int) int64 {
	if i+1 < len(l.segments) {
		return l.segments[i+1].base
	}
	return l.end
}

func sizeOf(segments []*segment) (bytes int64) {
	for _, seg := range segments {
		bytes += seg.size
	}
	return bytes
}

func (l *Log) takeTurn() { l.turn <- struct{}{} }
func (l *Log) endTurn()  { <-l.turn }
