package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/rig"
)

const trialTimeout = time.Minute // Beyond the load itself.

// runner takes the workloads in turn. Within each, the libraries take turns, round after round.
type runner struct {
	options
	results results
}

// runAll goes on after a measurement fails, since the rest of the run is still worth having.
func (r *runner) runAll(ctx context.Context) error {
	if r.profileDir != "" {
		if err := os.MkdirAll(r.profileDir, 0o755); err != nil {
			return err
		}
	}
	var errs []error
	for _, w := range r.workloads {
		for round := range r.Rounds {
			for i := range r.libraries {
				l := r.libraries[(round+i)%len(r.libraries)] // So that none is always first.
				if ctx.Err() != nil {
					return errors.Join(append(errs, ctx.Err())...)
				}
				if l.can(w.Activity) {
					errs = append(errs, r.measure(ctx, w, l))
				}
			}
		}
	}
	return errors.Join(errs...)
}

func (r *runner) measure(ctx context.Context, w workload, l library) error {
	ctx, cancel := context.WithTimeout(ctx, 4*(r.Warmup+r.Duration)+trialTimeout)
	defer cancel()
	t := &trial{settings: r.settings, shape: w.shape, Library: l.name}
	if r.profileDir != "" && l.name == ours {
		t.Profile = filepath.Join(r.profileDir, w.name+".pprof")
	}
	onBroker := onNullBroker
	if w.Activity == sendingInTurn {
		onBroker = r.onRealBroker
	}
	got, err := onBroker(ctx, t)
	if err != nil {
		r.Logf("%-15s  %s: %v", l, w.title, err)
		return fmt.Errorf("%s with %s: %w", w, l, err)
	}
	each := got.perRecord()
	r.results.add(w, l, each)
	r.Logf("%-15s  %s: %s, %s allocations", l, w.title, each.formatCPU(), formatAllocations(each.allocations))
	return nil
}

func onNullBroker(ctx context.Context, t *trial) (usage, error) {
	b, err := startNullBroker(t)
	if err != nil {
		return usage{}, err
	}
	t.Addr = b.listener.Addr().String()
	got, err := spawn(ctx, t)
	if err := errors.Join(err, b.close()); err != nil {
		return usage{}, err
	}
	return got, got.checkArrived(b.records.Load())
}

func (r *runner) onRealBroker(ctx context.Context, t *trial) (_ usage, err error) {
	dir, err := os.MkdirTemp(r.Dir, "klamm-bench-")
	if err != nil {
		return usage{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	b, err := rig.StartKlamm(context.WithoutCancel(ctx), rig.Options{Dir: dir}) // The first start includes a build.
	if err != nil {
		return usage{}, err
	}
	defer b.Kill()
	admin, err := client.NewAdmin(client.AdminConfig{Brokers: []string{b.Addr}})
	if err != nil {
		return usage{}, err
	}
	defer admin.Close()
	if err := admin.CreateTopics(ctx, client.TopicSpec{Name: topic, Partitions: t.Partitions}); err != nil {
		return usage{}, err
	}
	t.Addr = b.Addr
	got, err := spawn(ctx, t)
	if err != nil {
		return usage{}, err
	}
	stored, err := awaitStored(ctx, admin, got.Produced)
	return got, errors.Join(err, got.checkArrived(stored))
}

// awaitStored counts the topic's records. It waits for so many, because by default kafka-go asks for no acknowledgement.
func awaitStored(ctx context.Context, admin *client.Admin, want int64) (stored int64, _ error) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		ends, err := admin.EndOffsets(ctx, topic)
		if err != nil {
			return stored, err
		}
		stored = 0
		for _, end := range ends {
			stored += end
		}
		if stored >= want {
			return stored, nil
		}
	}
}

// spawn runs a trial in a child process.
func spawn(ctx context.Context, t *trial) (got usage, _ error) {
	self, err := os.Executable()
	if err != nil {
		return usage{}, err
	}
	spec, err := json.Marshal(t)
	if err != nil {
		return usage{}, err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), trialVariable+"="+string(spec)), &stdout, &stderr
	child, err := rig.StartProcess(cmd)
	if err != nil {
		return usage{}, err
	}
	if err := child.Wait(); err != nil {
		return usage{}, fmt.Errorf("%w: %.2000s", errors.Join(err, ctx.Err()), bytes.TrimSpace(stderr.Bytes()))
	}
	err = json.Unmarshal(stdout.Bytes(), &got)
	return got, err
}
