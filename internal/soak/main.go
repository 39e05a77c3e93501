// Soak runs three klamm processes under a steady load, with transactions, compaction, retention, rebalances and
// restarts, and with clients, ids, groups and topics that come and go. It fails if a promise is broken, or if memory,
// goroutines, open files or disk use keep growing. It needs Linux.
//
//	go run ./internal/soak -duration 1h
//
// The load runs in rounds. In each, one node is stopped or killed and started again, and then every replica is read
// and the round's history is checked. The first node is never restarted, so that nothing hides its leaks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/klamm-io/klamm/internal/checker"
	"github.com/klamm-io/klamm/internal/rig"
)

const (
	// expiry is how long the nodes remember an idle producer, a transactional id, an empty group and a tombstone.
	expiry = time.Minute
	// patience bounds each wait, and leaves room for a machine that is busy with other work.
	patience = 2 * time.Minute

	shortestRound, longestRound = 5 * time.Second, 30 * time.Second
	// maxFailedRounds ends a run whose further findings would only repeat.
	maxFailedRounds = 5
	maxShown        = 5
)

func main() {
	duration := flag.Duration("duration", time.Hour, fmt.Sprintf("how long the load runs; growth is judged from %v on", shortestJudged))
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runInFolder(ctx, *duration)
	if stop(); err != nil {
		fmt.Println("FAIL:", err)
		os.Exit(1)
	}
	fmt.Println("PASS")
}

// runInFolder keeps the folder only if the run fails.
func runInFolder(ctx context.Context, duration time.Duration) error {
	dir, err := os.MkdirTemp("", "klamm-soak-")
	if err != nil {
		return err
	}
	if err := run(ctx, dir, duration); err != nil {
		return fmt.Errorf("%w\nThe logs, the data and the history of each round that failed are in %s", err, dir)
	}
	return os.RemoveAll(dir)
}

func run(ctx context.Context, dir string, duration time.Duration) error {
	logFile, err := os.Create(filepath.Join(dir, "clients.log"))
	if err != nil {
		return err
	}
	defer logFile.Close()
	nodes, err := startCluster(ctx, dir)
	if err != nil {
		return err
	}
	defer nodes.Close()
	l, err := startLoad(ctx, nodes.Addrs(), slog.New(slog.NewTextHandler(logFile, nil)))
	if err != nil {
		return err
	}
	defer l.close()

	s := &soak{load: l, nodes: nodes, dir: dir}
	finishSampling := startSampling(nodes.Nodes, &s.heap)
	err = s.runRounds(duration)
	gauges := finishSampling()
	fmt.Printf("\n%s\n\n", l.tally)
	return errors.Join(err, l.tally.check(), report(os.Stdout, gauges))
}

// soak is one run.
type soak struct {
	*load
	nodes *rig.Cluster
	dir   string
	heap  settledHeap
}

// runRounds goes on past the duration while the load has yet to do one of the things that it is there for.
func (s *soak) runRounds(duration time.Duration) error {
	began, length := time.Now(), min(max(duration/4, shortestRound), longestRound)
	goesOn := func() bool {
		over := time.Since(began) + length/2 - duration
		return over < 0 || over < patience && s.tally.check() != nil
	}
	var failures []error
	for round := 1; goesOn() && len(failures) < maxFailedRounds; round++ {
		s.heap.measure()
		stalled := s.runRound(round, length)
		if stalled != nil {
			s.ledger.note(checker.Unhealthy, "%v", stalled)
		}
		history := s.ledger.turn()
		findings := checker.Check(history.Events())
		fmt.Printf("%8v  round %d: %d events, %d findings\n", time.Since(began).Round(time.Second), round, len(history.Events()), len(findings))
		if len(findings) > 0 {
			failures = append(failures, s.keep(round, history, findings))
		}
		if stalled != nil {
			break
		}
	}
	return errors.Join(failures...)
}

func (s *soak) runRound(round int, length time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(s.ctx, length+2*patience, errors.New("the round has stalled"))
	defer cancel()
	began := time.Now()
	restarted := make(chan error)
	go func() { restarted <- s.restart(ctx, round, length) }()
	s.write(ctx, length)
	if err := <-restarted; err != nil {
		return err
	}
	return s.audit(ctx, round, began)
}

// keep saves a round's history, and returns its findings as an error.
func (s *soak) keep(round int, history *checker.History, findings []checker.Finding) error {
	name := fmt.Sprintf("round-%d.jsonl", round)
	var text strings.Builder
	for _, finding := range findings[:min(len(findings), maxShown)] {
		fmt.Fprintf(&text, "\n  %v", finding)
	}
	file, err := os.Create(filepath.Join(s.dir, name))
	if err == nil {
		err = errors.Join(history.Save(file), file.Close())
	}
	return errors.Join(fmt.Errorf("%s has %d findings:%s", name, len(findings), &text), err)
}

// pause reports whether ctx has lasted.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// await returns once check passes, or with its last error.
func await(ctx context.Context, check func() error) error {
	for {
		if err := check(); err == nil || !pause(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// must is for calls that fail only on a bad setting.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
