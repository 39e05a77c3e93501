package quorum

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/raftlog"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func alone(t *testing.T, test func(*machine), settings ...setting) {
	t.Helper()
	inCluster(t, func(c *cluster) { test(c.form(1, settings...)[0]) })
}

func countSyncs(disk *memfs.FS) *atomic.Int32 {
	syncs := new(atomic.Int32)
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync || op.Kind == memfs.OpSyncDir {
			syncs.Add(1)
		}
		return nil
	})
	return syncs
}

func nothing(*metadata.Image) []metadata.Record { return nil }

func TestALoneNodeRestartsAtOnceWithOneSyncAndNoClock(t *testing.T) {
	alone(t, func(m *machine) {
		began := time.Now()
		m.must(m.count())
		last := m.Image().Index
		m.kill()
		m.address = addressOf(7)
		m.must(m.open())
		syncs := countSyncs(m.disk)
		m.must(errors.Join(m.Start(m.t.Context()), m.count()))
		if syncs.Load() != 1 || time.Since(began) != 0 || m.ReplayedIndex() != last || m.counted() != 2 {
			t.Errorf("%d syncs in %v; replayed to %d, not %d", syncs.Load(), time.Since(began), m.ReplayedIndex(), last)
		}
		time.Sleep(time.Hour)
		clock, _ := query(m.t.Context(), m.Quorum, func(c *core) int64 { return c.clock })
		if clock != 0 || !m.Alone() || !m.InContact() || m.Image().Version != 1 || m.logged() != "" {
			t.Errorf("after %d ticks: alone %v, in contact %v, log %q", clock, m.Alone(), m.InContact(), m.logged())
		}
		if member := memberOf(m.Image(), 1); member.Address != m.address || !member.Broker {
			t.Errorf("the member is %+v", member)
		}
	})
}

func TestWaitingDecisionsShareASyncAndNoneIsAnsweredBeforeIt(t *testing.T) {
	alone(t, func(m *machine) {
		gate, answers := holdSyncs(m.disk), make(chan error, 4)
		for _, decide := range []func(*metadata.Image) []metadata.Record{increment, increment, increment, nothing} {
			go func() {
				_, err := m.Commit(m.t.Context(), decide)
				answers <- err
			}()
			synctest.Wait()
		}
		gate <- struct{}{}
		m.must(<-answers)
		// The rest are decided now, and even the one with no records rests on a write that may yet be lost.
		if synctest.Wait(); len(answers) > 0 || m.counted() != 1 {
			t.Errorf("before the sync there are %d answers, and the count is %d", len(answers), m.counted())
		}
		gate <- struct{}{}
		m.must(errors.Join(<-answers, <-answers, <-answers))
		if _, err := m.Commit(m.t.Context(), nothing); err != nil || m.counted() != 3 {
			t.Errorf("got %v, and a count of %d", err, m.counted())
		}
	})
}

func TestADecisionThatTimesOutInTheQueueIsDropped(t *testing.T) {
	alone(t, func(m *machine) {
		gate := make(chan struct{})
		m.post(m.t.Context(), func(*core) error {
			<-gate
			return nil
		})
		synctest.Wait()
		for range 2 {
			if err := m.count(); !errors.Is(err, kerr.RequestTimedOut) {
				t.Errorf("got %v", err)
			}
		}
		close(gate)
		if synctest.Wait(); m.counted() != 0 {
			t.Errorf("the count is %d", m.counted())
		}
	})
}

func TestCallsAfterCloseFail(t *testing.T) {
	alone(t, func(m *machine) {
		m.stop()
		if err := m.count(); !errors.Is(err, ErrNotLeader) || m.InContact() || m.failure() != nil {
			t.Errorf("got %v, and OnFatal %v", err, m.failure())
		}
		if err := m.Await(context.Background(), 99); !errors.Is(err, ErrOutcomeUnknown) {
			t.Errorf("Await gave %v", err)
		}
	})
}

func TestSnapshotsBoundWhatARestartReplays(t *testing.T) {
	alone(t, func(m *machine) {
		const count = snapshotAfterEntries + 10
		for range count {
			m.must(m.count())
		}
		m.kill()
		m.must(m.open())
		if replayed := m.ledger.backlog.entries; replayed > 20 || m.ledger.head().NextProducerID != count {
			t.Errorf("replayed %d entries, to a count of %d", replayed, m.ledger.head().NextProducerID)
		}
	})
}

// The first process dies with a write in the page cache; the next must not publish it without making it durable.
func TestPowerLossAtAnyDiskCallKeepsAllThatWasPublished(t *testing.T) {
	life := func(m *machine, calls int32) (seen int64, cut bool) {
		reached := cutAt(m.disk, calls)
		if m.launch(); m.outcome() != nil {
			return 0, reached()
		}
		for range 4 {
			_ = m.count() // The disk may have crashed.
		}
		synctest.Wait()
		return m.counted(), reached()
	}
	for call, cut := int32(1), true; cut; call++ {
		inCluster(t, func(c *cluster) {
			m := c.add(snapshotAfter(6))
			var first, second int64
			if first, cut = life(m, call); call%2 == 0 {
				m.kill()
			} else {
				m.cutPower(uint64(call))
			}
			second, _ = life(m, 15+call%23)
			m.cutPower(uint64(call))
			if c.start(m); m.counted() < max(first, second) {
				t.Fatalf("call %d: the count is %d, after %d and %d were seen", call, m.counted(), first, second)
			}
		})
	}
}

func TestAFailedWriteOrSyncStopsTheNode(t *testing.T) {
	for _, kind := range []memfs.Kind{memfs.OpWrite, memfs.OpSync} {
		alone(t, func(m *machine) {
			failAll(m.disk, kind, syscall.EIO)
			first := m.count()
			m.disk.SetHook(nil)
			second := m.count()
			synctest.Wait()
			if !errors.Is(first, ErrOutcomeUnknown) || !errors.Is(second, ErrNotLeader) || !errors.Is(m.failure(), syscall.EIO) || m.counted() > 0 {
				t.Errorf("%s: got %v, then %v, and OnFatal %v", kind, first, second, m.failure())
			}
		})
	}
}

func TestAFullDiskRefusesChangesUntilThereIsRoom(t *testing.T) {
	alone(t, func(m *machine) {
		m.must(m.count())
		failAll(m.disk, memfs.OpWrite, syscall.ENOSPC)
		for range 2 {
			if err := m.count(); !errors.Is(err, kerr.KafkaStorageError) {
				t.Fatalf("got %v", err)
			}
		}
		m.disk.SetHook(nil)
		m.must(errors.Join(m.count(), m.failure()))
		m.settle("1v", 2)
		m.cutPower(1)
		m.start(m)
		m.settle("1v", 2)
	})
}

func TestChangesGoOnThoughNoSnapshotFits(t *testing.T) {
	alone(t, func(m *machine) {
		m.disk.SetCapacity(1)
		m.must(errors.Join(m.count(), m.count()))
		m.cutPower(1)
		m.start(m)
		m.settle("1v", 2)
	}, snapshotAfter(1))
}

func TestALoneNodeRefusesALogThatItCannotTrust(t *testing.T) {
	appending := func(data []byte) func(*machine) {
		return func(m *machine) {
			log, err := raftlog.Open(m.disk, dataDir+"/raft")
			m.must(err)
			m.must(log.Save(nil, []*raftpb.Entry{{Index: new(m.Image().Index + 1), Term: new(uint64(9)), Data: data}}))
		}
	}
	for reason, harm := range map[string]func(*machine){
		"is damaged":             func(m *machine) { m.disk.FlipBit(logFile, 600) },
		"a newer klamm wrote it": appending([]byte{99, 0}),
		"has version 2":          appending(metadata.Encode(&metadata.VersionRecord{Version: 2})),
		"another data folder": func(m *machine) {
			data, err := vfs.ReadFile(m.form(1)[0].disk, logFile)
			m.must(errors.Join(err, vfs.ReplaceFile(m.disk, logFile, data)))
		},
	} {
		alone(t, func(m *machine) {
			m.must(m.count())
			m.kill()
			harm(m)
			m.refusedWith(reason)
		})
	}
}
