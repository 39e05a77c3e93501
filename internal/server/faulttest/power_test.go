package faulttest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/checker"
	"github.com/klamm-io/klamm/internal/server/node"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

var (
	seeds     = flag.Uint64("seeds", 6, "how many seeds each simulation runs")
	firstSeed = flag.Uint64("first-seed", 1, "the first of those seeds")
)

func TestPowerLossAtAnyDiskCallLosesNothing(t *testing.T) {
	simulate(t, powerLoss, powerLoss, powerLoss, processDeath)
}

// The node must stop by itself, and what it then finds in the page cache must not fool it at a later power loss.
func TestFailedWriteOrSyncAtAnyDiskCallStopsTheNodeAndLosesNothing(t *testing.T) {
	simulate(t, failedWrite, failedSync, powerLoss)
}

// Here another program takes the reserve too. The node must stay up, and give only errors that clients retry.
func TestDiskThatFillsAtAnyCallLosesNothing(t *testing.T) { simulate(t, fullDisk) }

func simulate(t *testing.T, faults ...fault) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		s := newSimulation(t, seed, faults...)
		s.run()
		s.load.judge(t)
		s.load.checkVariety(t)
	})
}

func forEachSeed(t *testing.T, test func(*testing.T, uint64)) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { test(t, seed) })
		})
	}
}

func TestSimulationCatchesADiskThatLiesAboutSyncs(t *testing.T) {
	// With about 24 seeds in 25, the node sees the damage and refuses to start or to serve, so that no client is fooled.
	const maxSeeds = 1000
	for seed := range uint64(maxSeeds) {
		var findings []checker.Finding
		synctest.Test(t, func(t *testing.T) {
			s := newSimulation(t, seed, powerLoss)
			s.outages, s.lying = 1, true
			s.machine.Options.Logger = slog.New(slog.DiscardHandler)
			s.run()
			findings = checker.Check(s.load.history.Events())
		})
		if slices.ContainsFunc(findings, func(f checker.Finding) bool { return f.Anomaly == checker.Lost }) {
			t.Logf("seed %d: %d findings, first: %v", seed, len(findings), findings[0])
			return
		}
	}
	t.Errorf("none of %d seeds found a lost record", maxSeeds)
}

const diskBytes = 1 << 40

type fault string

const (
	powerLoss    fault = "power loss"
	processDeath fault = "process death"
	failedWrite  fault = "failed write"
	failedSync   fault = "failed sync"
	fullDisk     fault = "full disk"
)

// strikes reports whether the fault can happen at a call. To die at a call that changes nothing is to die at the next.
func (f fault) strikes(op memfs.Op) bool {
	switch op.Kind {
	case memfs.OpSync, memfs.OpWriteOut, memfs.OpSyncDir:
		return f != failedWrite
	case memfs.OpWrite:
		return f != failedSync
	case memfs.OpOpen, memfs.OpMkdir, memfs.OpRename, memfs.OpRemove, memfs.OpTruncate:
		return f != failedWrite && f != failedSync
	}
	return false
}

// simulation runs the workload against a node in memory, and brings the node down again and again.
type simulation struct {
	machine *nodetest.Machine
	load    *workload
	random  *rand.Rand
	faults  []fault
	outages int
	lying   bool
	// dead cuts the node off from its clients, as the end of its machine or its process would.
	dead atomic.Bool
}

func newSimulation(t *testing.T, seed uint64, faults ...fault) *simulation {
	m := nodetest.New(t, map[string]string{
		"offsets.topic.num.partitions": "2", "offsets.topic.segment.bytes": "1048576",
		"log.cleaner.backoff.ms": "2000", "log.retention.check.interval.ms": "3000",
	})
	s := &simulation{machine: m, random: rand.New(rand.NewPCG(seed, 0)), faults: faults, outages: 12}
	s.load = &workload{seed: seed, pace: time.Second, connect: []kgo.Opt{kgo.SeedBrokers(nodetest.Addr), kgo.Dialer(m.Net.Dial)}}
	m.Options.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: s}))
	m.Options.Listen = func(network, address string) (net.Listener, error) {
		l, err := m.Net.Listen(network, address)
		return mortalListener{l, &s.dead}, err
	}
	return s
}

// Level hides what a node logs after it is meant to be dead.
func (s *simulation) Level() slog.Level {
	if s.dead.Load() {
		return math.MaxInt
	}
	return slog.LevelError
}

func (s *simulation) run() {
	err := s.work()
	if err == nil {
		s.load.noteFault("power loss at rest")
		s.machine.Crash(s.random.Uint64())
		err = s.boot()
	}
	if err == nil {
		s.load.audit()
	}
	s.load.fail(err)
}

// work runs the workload through the outages and to its end, and leaves the node running.
func (s *simulation) work() error {
	if err := s.boot(); err != nil {
		return err
	}
	defer s.load.finish()
	err := s.load.start()
	for i := 0; i < s.outages && err == nil; i++ {
		err = s.outage()
	}
	if err != nil {
		return err
	}
	return s.boot()
}

func (s *simulation) boot() (err error) {
	opts := s.machine.Options
	if opts.FS = s.machine.Disk; s.lying {
		opts.FS = lyingDisk{opts.FS}
	}
	s.dead.Store(false)
	if s.machine.Node, err = node.Start(context.Background(), opts); err != nil {
		return fmt.Errorf("start the node: %w", err)
	}
	return nil
}

// outage starts the node if it is down, and ends with it down. One in three is aimed at recovery.
func (s *simulation) outage() error {
	m, f := s.machine, s.faults[s.random.IntN(len(s.faults))]
	calls := 1 + s.random.Int64N(500)
	if m.Node == nil && s.random.IntN(3) == 0 {
		calls = 1 + s.random.Int64N(50)
	}
	struck := s.arm(f, calls)
	var err error
	if m.Node == nil {
		err = s.boot()
	}
	if err == nil {
		err = s.awaitEnd(f, struck)
	}
	select {
	case <-struck:
	default:
		return err
	}
	cause := syscall.EIO
	if f == fullDisk {
		cause = syscall.ENOSPC
	}
	if err != nil && !s.dead.Load() && !strings.Contains(err.Error(), cause.Error()) {
		return fmt.Errorf("after a %s: %w", f, err)
	}
	if f == powerLoss || f == fullDisk {
		m.Crash(s.random.Uint64())
	} else {
		m.Kill()
	}
	m.Disk.SetCapacity(diskBytes)
	return nil
}

// awaitEnd waits for a fault, and then for the node to stop if it has outlived that.
func (s *simulation) awaitEnd(f fault, struck <-chan struct{}) error {
	select {
	case <-struck:
	case <-s.machine.Node.Done():
	case <-time.After(time.Hour):
		return errors.New("the node has stopped using its disk")
	}
	if s.dead.Load() {
		return nil
	}
	if f == fullDisk {
		return s.sitOutFullDisk()
	}
	select {
	case <-s.machine.Node.Done():
		return s.machine.Node.Err()
	case <-time.After(patience):
		return fmt.Errorf("the node is still running after a %s", f)
	}
}

// sitOutFullDisk leaves the disk full for a while. Half the time it then makes room, and expects writes to go on.
func (s *simulation) sitOutFullDisk() error {
	time.Sleep(5 * time.Second)
	if s.random.IntN(2) == 0 {
		s.machine.Disk.SetCapacity(diskBytes)
		s.load.awaitAcks(50)
	}
	s.dead.Store(true)
	if s.machine.Node.Err() != nil {
		s.load.fail(fmt.Errorf("a full disk stopped the node: %w", s.machine.Node.Err()))
	}
	return nil
}

// arm makes a fault happen at the last of so many disk calls, and returns a channel that it closes then.
func (s *simulation) arm(f fault, calls int64) <-chan struct{} {
	disk, struck := s.machine.Disk, make(chan struct{})
	var count atomic.Int64
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync || op.Kind == memfs.OpSyncDir {
			// Syncs take different times, so that they overtake one another and requests arrive during them.
			time.Sleep(time.Duration(1+count.Load()*7%5) * time.Millisecond)
		}
		if !f.strikes(op) || count.Add(1) != calls {
			return nil
		}
		defer close(struck)
		s.load.noteFault("%s at %s of %s", f, op.Kind, op.Path)
		switch f {
		case failedWrite, failedSync:
			return syscall.EIO
		case fullDisk:
			disk.SetCapacity(0)
		default:
			s.dead.Store(true)
			disk.Kill() // This freezes the disk. What survives is chosen later.
		}
		return nil
	})
	return struck
}

// mortalListener accepts connections that send nothing while dead is set.
type mortalListener struct {
	net.Listener
	dead *atomic.Bool
}

func (l mortalListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return mortalConn{conn, l.dead}, err
}

type mortalConn struct {
	net.Conn
	dead *atomic.Bool
}

func (c mortalConn) Write(p []byte) (int, error) {
	time.Sleep(time.Millisecond) // Or a client that asks again at once would keep the bubble's clock from moving.
	if c.dead.Load() {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

// lyingDisk says that it has synced the journal, and has not.
type lyingDisk struct{ vfs.FS }

func (d lyingDisk) OpenFile(name string, flag int) (vfs.File, error) {
	file, err := d.FS.OpenFile(name, flag)
	if err == nil && strings.HasSuffix(filepath.Dir(name), "journal") {
		file = lyingFile{file}
	}
	return file, err
}

type lyingFile struct{ vfs.File }

func (lyingFile) Sync() error { return nil }
