package storage

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

const piecesPerLog = 4

// withUnsyncedLogs gives a test logs whose files have some pieces to write out, and a little more.
func withUnsyncedLogs(t *testing.T, count int, test func(*fixture, []*Log)) {
	t.Helper()
	lim := defaultLimits()
	lim.writeOutBytes, lim.checkpointBytes = 32<<10, 1<<20
	withStore(t, lim, func(f *fixture) {
		var logs []*Log
		for i := range count {
			logs = append(logs, f.log(fmt.Sprint("t", i), nil))
			f.write(logs[i], sized(piecesPerLog*int(lim.writeOutBytes/2)))
		}
		test(f, logs)
	})
}

// stallCheckpoint starts a checkpoint whose write-outs wait, and returns a function that lets it finish.
func (f *fixture) stallCheckpoint(begun *atomic.Int64) (finish func()) {
	release, done := make(chan struct{}), make(chan error)
	f.onOp(memfs.OpWriteOut, logSuffix, func() error { begun.Add(1); <-release; return nil })
	go func() { done <- f.store.checkpoint(false) }()
	synctest.Wait()
	return func() {
		close(release)
		must(f, <-done)
	}
}

func TestACheckpointHandsTheDiskLittleAtATimeAndHoldsUpNoAppend(t *testing.T) {
	withUnsyncedLogs(t, 5, func(f *fixture, logs []*Log) {
		var begun atomic.Int64
		finish := f.stallCheckpoint(&begun)
		for _, l := range logs {
			if f.fill(l, 1); l.Offsets().Synced != 2 {
				f.Errorf("beside a checkpoint, a log is at %+v", l.Offsets())
			}
		}
		atOnce := begun.Load()
		if finish(); atOnce != 2 || begun.Load() != int64(len(logs))*piecesPerLog {
			f.Errorf("it wrote out %d pieces at once, and %d in all", atOnce, begun.Load())
		}
	})
}

func TestALateCheckpointGoesStraightToItsSyncs(t *testing.T) {
	withUnsyncedLogs(t, 1, func(f *fixture, _ []*Log) {
		var begun atomic.Int64
		finish := f.stallCheckpoint(&begun)
		f.write(f.log("busy", nil), sized(900<<10))
		if finish(); begun.Load() != 1 {
			f.Errorf("it wrote out %d pieces, want only the one that it had begun", begun.Load())
		}
	})
}

func TestAFailedWriteOutStopsTheStoreAndLosesNothing(t *testing.T) {
	withUnsyncedLogs(t, 1, func(f *fixture, _ []*Log) {
		f.onOp(memfs.OpWriteOut, logSuffix, func() error { return syscall.EIO }) // The sync after it would succeed.
		if err := f.store.checkpoint(false); !errors.Is(err, ErrClosed) || len(f.fatal) != 1 {
			f.Fatalf("the checkpoint gives %v", err)
		}
		f.cutPower(1)
		f.open()
		if l := f.log("t0", nil); l.Offsets().Synced != 1 || l.Err() != nil {
			f.Errorf("the log is at %+v: %v", l.Offsets(), l.Err())
		}
	})
}
