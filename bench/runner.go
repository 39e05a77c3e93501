package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

// warmupSlice bounds one run of a warm-up, and so the data that it leaves on the disk.
const warmupSlice = 5 * time.Second

// runner takes the workloads in turn. Within each, the systems take turns, round after round.
type runner struct {
	options
	suite   suite
	results results
	brokers map[system]*broker // By process. The others are idle while one is measured.
	warm    bool               // Whether Kafka has been readied for this suite.
}

// runSuite goes on after a workload fails, since the rest of a long run is still worth having.
func (r *runner) runSuite(ctx context.Context, s suite) (string, error) {
	r.results, r.warm = results{}, false
	var errs []error
	for _, w := range s.workloads {
		if err := r.runWorkload(ctx, w); err != nil {
			err = fmt.Errorf("%s: %w", w, err)
			r.Logf("%v", err)
			errs = append(errs, err, r.discardBrokers())
		}
		if ctx.Err() != nil {
			break
		}
	}
	return report(r.options, s, r.results), errors.Join(errs...)
}

func (r *runner) discardBrokers() (err error) {
	for _, b := range r.brokers {
		err = errors.Join(err, b.discard())
	}
	clear(r.brokers)
	r.warm = false
	return err
}

func (r *runner) runWorkload(ctx context.Context, w workload) error {
	systems := r.systemsOf(w)
	if err := r.warmUp(ctx, w, systems); err != nil {
		return fmt.Errorf("warm Kafka up: %w", err)
	}
	opts := r.options
	if w.adjust != nil {
		w.adjust(&opts)
	}
	trials := opts.Rounds
	if w.ownRounds {
		trials = 1
	}
	for round := range trials {
		if w.needsDisk {
			if err := r.measureDisk(ctx); err != nil {
				return err
			}
		}
		for _, s := range harness.Turns(round, systems) {
			record := func(m metric, got reading) {
				r.results.add(m, s, got)
				line := m.format(got)
				if got.generatorCPU > 0 {
					line += ", generator " + elapsed.format(got.generatorCPU)
				}
				r.Logf("%-14s  %s: %s", s, m.name, line)
			}
			if err := r.runTrial(ctx, w, &trial{options: opts, system: s, record: record}); err != nil {
				return fmt.Errorf("%s: %w", s, err)
			}
		}
	}
	return nil
}

// warmUp gives Kafka's compiler its time: on Small once for the processes, and then on the workload itself.
func (r *runner) warmUp(ctx context.Context, w workload, systems []system) error {
	systems = slices.DeleteFunc(slices.Clone(systems), func(s system) bool { return !s.isKafka() })
	if len(systems) == 0 || w.ownBroker {
		return nil
	}
	b, err := r.sharedBroker(ctx, kafka)
	if err != nil {
		return err
	}
	if !r.warm { // A node that a suite restarts stays cold until the next.
		cold := slices.DeleteFunc(b.pids(), func(pid int) bool { return slices.Contains(b.warmed, pid) })
		if err := r.exercise(ctx, workload{name: "small", run: producing(small)}, systems, r.jvmWarmup*time.Duration(len(cold))); err != nil {
			return err
		}
		r.warm, b.warmed = true, b.pids()
	}
	if w.oneShot {
		return nil
	}
	return r.exercise(ctx, w, systems, r.workloadWarmup)
}

// exercise runs a workload unmeasured. The first slice takes the path of the last system, and the rest that
// of the first, since flushing mostly waits and gives the compiler little to see.
func (r *runner) exercise(ctx context.Context, w workload, systems []system, total time.Duration) error {
	if total > 0 {
		r.Logf("warming Kafka up on %s for %v", w, total)
	}
	t := trial{options: r.options, system: systems[len(systems)-1], record: func(metric, reading) {}, warming: true}
	for left := total; left > 0; left -= warmupSlice {
		slice := t
		slice.duration = min(left, warmupSlice)
		if err := r.runTrial(ctx, w, &slice); err != nil {
			return err
		}
		t.system = systems[0]
	}
	return nil
}

func (r *runner) sharedBroker(ctx context.Context, s system) (b *broker, err error) {
	if b = r.brokers[s.process()]; b != nil {
		return b, nil
	}
	if r.addr != "" {
		b = &broker{addrs: []string{r.addr}, foreignPID: r.pid}
	} else if b, err = r.startBroker(ctx, s, r.suite.settings); err != nil {
		return nil, err
	}
	r.brokers[s.process()] = b
	return b, nil
}

func (r *runner) runTrial(ctx context.Context, w workload, t *trial) (err error) {
	if w.ownBroker {
		if err := r.settleFor(1.0 / 8); err != nil {
			return err
		}
		if t.broker, err = r.startBroker(ctx, t.system, r.suite.settings, w.settings); err != nil {
			return err
		}
		return errors.Join(t.run(ctx, w), t.broker.discard())
	}
	if t.broker, err = r.sharedBroker(ctx, t.system); err != nil {
		return err
	}
	return errors.Join(r.runProfiled(ctx, w, t), t.deleteTopic(context.WithoutCancel(ctx)))
}

func (r *runner) measureDisk(ctx context.Context) error {
	const blockBytes, pageBytes = 1 << 20, 4096
	if err := r.settleFor(0.5); err != nil {
		return err
	}
	appends, err := timeSyncedWrites(ctx, r.Dir, blockBytes, blockBytes, 0, r.duration/2)
	if err != nil {
		return err
	}
	// The latency workload pauses between its records, and a disk that has been idle is slower to answer.
	overwrites, err := timeSyncedWrites(ctx, r.Dir, pageBytes, 0, thinkTime, r.duration/4)
	if err != nil {
		return err
	}
	total := 0.0
	for _, seconds := range appends {
		total += seconds
	}
	r.results.add(diskRate, disk, reading{value: float64(len(appends)) * blockBytes / total})
	r.results.add(diskSyncP50, disk, reading{value: harness.Quantile(overwrites, 0.5)})
	r.results.add(diskSyncP99, disk, reading{value: harness.Quantile(overwrites, 0.99)})
	return nil
}
