// Package storage keeps partitions' record batches in segment files, and makes appends durable in groups.
// It knows nothing of replicas or connections. docs/storage-format.md describes the files. Invariants:
//   - Offsets only increase along a log; compaction, copying and repair may leave gaps. Its last batch ends it.
//   - After a crash, Open recovers whole batches, including all below the last synced offset (with write.caching,
//     all that the operating system kept).
//   - A journal entry is written only when every earlier byte of its log is synced or journalled.
//   - The checkpoint says which segments a log has. A file is removed, cut or replaced only after a checkpoint that
//     does without it, and that checkpoint voids the journal entries that came before.
//   - Only damage past the durable end is cut. Other damage takes the log offline.
//   - A transaction's marker stays for as long as any of its records does, and an aborted one is listed with every
//     read that returns any of them. Retention and compaction stay below the last stable offset.
//   - Once a sync has failed, nothing more becomes synced.
package storage

import (
	"cmp"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

// Options are what a store needs. All but the last two are required.
type Options struct {
	FS vfs.FS
	// Dir is the data folder, which the caller has locked.
	Dir    string
	Config *config.Config
	Coder  *record.Coder
	Logger *slog.Logger
	// OnFatal is called once, when a sync or a write has failed and the node must stop. It must not block.
	OnFatal func(error)
	// OnDamage is called, with no lock held, when a log goes offline after Open. It must not block.
	OnDamage func(*Log)
	// BeforeLoss lets Open go on past damage that it cannot pin on one log. It is called at most once, before the
	// evidence is gone, and must durably note that any log may have lost its end. Each keeps what has no hole in it.
	BeforeLoss func() error
}

// Store is the logs of one data folder.
type Store struct {
	fs       vfs.FS
	dir      string
	config   *config.Config
	coder    *record.Coder
	logger   *slog.Logger
	onFatal  func(error)
	onDamage func(*Log)
	limits   limits

	files        fileCache
	journal      *journal
	committer    committer
	gathered     queue
	gatheredTurn chan struct{} // Held while gathered logs are written and their listeners told.
	abortsTurn   chan struct{} // Held while an index of aborts is rebuilt.
	checkpoints
	census
	syncs *stats.Stopwatch

	stopped          atomic.Pointer[error]
	tails, tailBytes atomic.Int64 // How many logs have a tail, and the size of their buffers.
	room             atomic.Int64 // Bytes that may be appended before the free space is read again.
	full             atomic.Bool
	discarded        atomic.Bool // Some folder has been moved aside to be removed.

	sweepWanted, retentionWanted, reindexWanted chan struct{}
	stop                                        chan struct{}
	workers                                     sync.WaitGroup
	close                                       func() error

	mu            sync.Mutex
	logs          map[key]*Log
	folders       map[string]claim // By folderKey.
	doomed        []*Log           // Deleted, with their folders still in place.
	doomedFolders map[key]string   // The folders of the doomed.
}

// Open recovers the logs in a data folder. A damaged log is offline and harms no other.
// Damage that cannot be pinned on one log, which is damage to the journal, fails Open unless there is a BeforeLoss.
func Open(opts Options) (*Store, error) { return open(opts, defaultLimits()) }

func open(opts Options, lim limits) (*Store, error) {
	s := newStore(opts, lim)
	if err := s.recover(opts.BeforeLoss, nil); err != nil {
		s.release()
		return nil, err
	}
	s.onFatal, s.onDamage = opts.OnFatal, opts.OnDamage
	s.noteInherited()
	s.workers.Go(s.runCommitter)
	s.workers.Go(s.runGatheredWriter)
	s.workers.Go(s.runCheckpointer)
	s.workers.Go(s.runJournalPreparer)
	s.workers.Go(s.runSweeper)
	return s, nil
}

func newStore(opts Options, lim limits) *Store {
	s := &Store{
		fs: opts.FS, dir: opts.Dir, config: opts.Config, coder: opts.Coder, logger: opts.Logger, limits: lim,
		onFatal:   func(error) {}, // Until the store is open, the caller gets the error.
		files:     fileCache{fs: opts.FS, limit: lim.openFiles},
		committer: committer{urgent: queue{wanted: newSignal()}, syncSlots: make(chan struct{}, parallelSyncs), linger: linger{arrived: newSignal()}},
		gathered:  queue{wanted: newSignal()}, gatheredTurn: make(chan struct{}, 1), abortsTurn: make(chan struct{}, 1),
		checkpoints: checkpoints{checkpointWanted: newSignal(), checkpointTurn: make(chan struct{}, 1)},
		sweepWanted: newSignal(), retentionWanted: newSignal(), reindexWanted: newSignal(),
		stop: make(chan struct{}), logs: map[key]*Log{}, folders: map[string]claim{}, doomedFolders: map[key]string{},
	}
	s.journal, s.syncs, s.writingOut = newJournal(s), stats.NewStopwatch(), semaphore.NewWeighted(lim.writeOutBytes)
	s.close = sync.OnceValue(s.shutDown)
	return s
}

// Start begins retention, compaction and the scrub. Call it once every log has its settings.
func (s *Store) Start() {
	s.workers.Go(s.runRetention)
	s.workers.Go(s.runCompaction)
	s.workers.Go(s.runScrub)
	s.workers.Go(s.runReindexer)
}

// Logs returns every log, among them those that Open found.
func (s *Store) Logs() []*Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.logs))
}

// Log returns the log with the given ID, making an empty one if there is none. That costs no file, but waits briefly
// if a deleted log of the same name still has the folder. If that has the same ID too, and a full disk keeps it there,
// the new log refuses appends until it has gone.
func (s *Store) Log(id ID) *Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.logs[id.key()] == nil {
		s.awaitVacancy(cmp.Or(s.doomedFolders[id.key()], usualFolder(id)))
	}
	if l := s.logs[id.key()]; l != nil {
		return l
	}
	if folder, doomed := s.doomedFolders[id.key()]; doomed {
		// Recovery could not tell the journal entries of the two apart.
		l := s.newLog(id, folder)
		l.pause = succeeding
		return l
	}
	return s.addLog(id, s.chooseFolder(id))
}

func (s *Store) addLog(id ID, folder string) *Log {
	s.folders[folderKey(folder)] = claim{}
	return s.newLog(id, folder)
}

func (s *Store) newLog(id ID, folder string) *Log {
	l := &Log{store: s, id: id, folder: folder, turn: make(chan struct{}, 1), begun: noEpoch}
	l.firstUnstable.Store(noOffset)
	// Until it is configured, the log keeps everything.
	l.config = config.Topic{IndexIntervalBytes: 4096}
	s.logs[id.key()] = l
	s.logCount.Store(int64(len(s.logs)))
	return l
}

// Close syncs every log and stops the store's goroutines.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown() error {
	close(s.stop)
	s.workers.Wait()
	err := s.err()
	if err == nil {
		err = s.checkpoint(true)
	}
	s.release()
	return err
}

func (s *Store) release() {
	s.stopped.CompareAndSwap(nil, &ErrClosed)
	for _, l := range s.Logs() {
		l.mu.Lock()
		l.shut(s.err())
		l.mu.Unlock()
	}
	s.journal.release()
}

func (s *Store) stopping() bool {
	select {
	case <-s.stop:
		return true
	default:
		return s.err() != nil
	}
}

// await waits for a signal or a time, either of which may be nil, and reports whether to go on working.
func (s *Store) await(wanted <-chan struct{}, due <-chan time.Time) bool {
	select {
	case <-wanted:
	case <-due:
	case <-s.stop:
	}
	return !s.stopping()
}

// warn logs a failure of background work, unless it is just the end of the log or the store.
func (s *Store) warn(message string, err error, attrs ...any) {
	if err != nil && !s.stopping() && !errors.Is(err, ErrDeleted) && !errors.Is(err, ErrDamaged) && !errors.Is(err, errRetired) {
		s.logger.Warn(message, append(attrs, "error", err)...)
	}
}

func newSignal() chan struct{} { return make(chan struct{}, 1) }

func randomName() string { return rand.Text()[:8] }
