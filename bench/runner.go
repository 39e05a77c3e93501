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
	results results
	brokers map[system]*broker // By process. The others are idle while one is measured.
}

// runSuite goes on after a workload fails, since the rest of a long run is still worth having.
func (r *runner) runSuite(ctx context.Context, s suite) error {
	r.clustered, r.secure, r.results = s.clustered, s.secure, results{}
	var errs []error
	for _, w := range s.workloads {
		if w.ownBroker {
			errs = append(errs, r.discardBrokers())
		}
		if err := r.runWorkload(ctx, w); err != nil {
			err = fmt.Errorf("%s: %w", w, err)
			r.Logf("%v", err)
			errs = append(errs, err, r.discardBrokers())
		}
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(append(errs, r.discardBrokers())...)
}

func (r *runner) discardBrokers() (err error) {
	for _, b := range r.brokers {
		err = errors.Join(err, b.discard())
	}
	clear(r.brokers)
	return err
}

func (r *runner) runWorkload(ctx context.Context, w workload) error {
	systems := slices.DeleteFunc(slices.Clone(r.systems), func(s system) bool { return !slices.Contains(w.systems, s) })
	if err := r.warmUp(ctx, w, systems); err != nil {
		return fmt.Errorf("warm Kafka up: %w", err)
	}
	for range r.Rounds {
		if w.needsDisk {
			if err := r.measureDisk(ctx); err != nil {
				return err
			}
		}
		for _, s := range systems {
			record := func(m metric, got reading) {
				r.results.add(m, s, got)
				line := m.format(got)
				if got.generatorCPU > 0 {
					line += ", generator " + elapsed.format(got.generatorCPU)
				}
				r.Logf("%-14s  %s: %s", s, m.name, line)
			}
			if err := r.runTrial(ctx, w, &trial{options: r.options, system: s, record: record}); err != nil {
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
	if !b.warm {
		if err := r.exercise(ctx, workload{name: "small", run: producing(small)}, systems, r.jvmWarmup*time.Duration(len(b.addrs))); err != nil {
			return err
		}
		b.warm = true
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
	} else if b, err = r.startBroker(ctx, s, nil); err != nil {
		return nil, err
	}
	r.brokers[s.process()] = b
	return b, nil
}

func (r *runner) runTrial(ctx context.Context, w workload, t *trial) (err error) {
	if w.ownBroker {
		if err := harness.Settle(0); err != nil {
			return err
		}
		if t.broker, err = r.startBroker(ctx, t.system, w.settings); err != nil {
			return err
		}
		return errors.Join(t.run(ctx, w), t.broker.discard())
	}
	if t.broker, err = r.sharedBroker(ctx, t.system); err != nil {
		return err
	}
	return errors.Join(t.run(ctx, w), t.deleteTopic(context.WithoutCancel(ctx)))
}

func (r *runner) measureDisk(ctx context.Context) error {
	const blockBytes, pageBytes = 1 << 20, 4096
	if err := harness.Settle(int(r.prefaultGB * gb / 2)); err != nil {
		return err
	}
	appends, err := timeSyncedWrites(ctx, r.Dir, blockBytes, blockBytes, r.duration/2)
	if err != nil {
		return err
	}
	overwrites, err := timeSyncedWrites(ctx, r.Dir, pageBytes, 0, r.duration/8)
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
