package main

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	trialTimeout   = 10 * time.Minute // Beyond the measurement itself.
	cleanupTimeout = 2 * time.Minute
	// A measurement is this many steps, after a run-up of one more.
	samples = 10
)

// trial is one run of one workload on one system.
type trial struct {
	options
	system  system
	broker  *broker
	warming bool
	record  func(metric, reading)

	topic    string // A new name, also the stem of any group's.
	hasTopic bool
	admin    *conn
}

func (t *trial) run(ctx context.Context, w workload) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, t.duration+trialTimeout, errors.New("the broker took too long"))
	defer cancel() // This closes the trial's connections.
	t.topic = "bench-" + rand.Text()[:8]
	if t.admin, err = t.dial(ctx); err != nil {
		return err
	}
	if err := w.run(ctx, t); err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return nil
}

func (t *trial) dial(ctx context.Context) (*conn, error) { return dial(ctx, t.broker.addr) }

func (t *trial) createTopic(partitions int) error {
	t.hasTopic = true
	return t.admin.createTopic(t.topic, partitions, t.system.topicConfigs())
}

// prepareTopic creates the topic, and waits until all of it is served.
func (t *trial) prepareTopic(ctx context.Context, partitions int) error {
	if err := t.createTopic(partitions); err != nil {
		return err
	}
	_, err := t.admin.endOffsets(ctx, t.topic, partitions)
	return err
}

func (t *trial) deleteTopic(ctx context.Context) error {
	if !t.hasTopic {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	c, err := t.dial(ctx)
	if err != nil {
		return err
	}
	if err := c.deleteTopic(t.topic); err != nil {
		return err
	}
	return t.broker.awaitRemoval(ctx, t.topic)
}

// settle readies the machine for a measurement. A heavy load is one that writes hundreds of megabytes a second.
func (t *trial) settle(heavy bool) error {
	switch {
	case t.warming:
		return nil
	case heavy:
		return settle(int(t.prefaultGB * gb))
	}
	return settle(int(t.prefaultGB * gb / 8))
}

// meter is what the workers of a load share.
type meter struct {
	done     atomic.Int64 // Records, fetches or commits.
	stopping atomic.Bool
}

func (m *meter) running() bool { return !m.stopping.Load() }

// A worker loads the broker for as long as the meter is running.
type worker func(*meter) error

// usage describes a steady load.
type usage struct {
	perSecond               float64
	brokerCPU, generatorCPU float64 // In seconds for each unit of work.
	peakResidentBytes       float64
}

// reading returns the rate, with each unit of work counting as weight.
func (u usage) reading(weight int) reading {
	return reading{u.perSecond * float64(weight), u.brokerCPU, u.generatorCPU}
}

// measure runs the workers, lets them get up to speed, and watches them for the trial's duration.
func (t *trial) measure(ctx context.Context, workers ...worker) (usage, error) {
	var m meter
	group, ctx := errgroup.WithContext(ctx)
	for _, work := range workers {
		group.Go(func() error { return work(&m) })
	}
	u, err := t.watch(ctx, &m)
	m.stopping.Store(true)
	if workErr := group.Wait(); workErr != nil {
		return usage{}, workErr
	}
	return u, err
}

func (t *trial) watch(ctx context.Context, m *meter) (u usage, err error) {
	step := t.duration / samples
	if !t.warming {
		if err := sleep(ctx, step); err != nil {
			return usage{}, err
		}
	}
	brokerCPU, generatorCPU := cpuSeconds(t.broker.pid), cpuSeconds(os.Getpid())
	start, before := time.Now(), m.done.Load()
	for i := 0; i < samples || m.done.Load() == before; i++ {
		if err := sleep(ctx, step); err != nil {
			return usage{}, err
		}
		u.peakResidentBytes = max(u.peakResidentBytes, residentBytes(t.broker.pid))
	}
	done := float64(m.done.Load() - before)
	u.perSecond = done / time.Since(start).Seconds()
	u.brokerCPU = (cpuSeconds(t.broker.pid) - brokerCPU) / done
	u.generatorCPU = (cpuSeconds(os.Getpid()) - generatorCPU) / done
	return u, nil
}
