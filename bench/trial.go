package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

const (
	trialTimeout   = 10 * time.Minute // Beyond the measurement itself.
	cleanupTimeout = 2 * time.Minute
	// A measurement is this many steps, after a run-up of one more.
	samples = 10

	topicPrefix = "bench-"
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
	t.topic = topicPrefix + rand.Text()[:8]
	if t.admin, err = t.dial(ctx); err != nil {
		return err
	}
	if err := w.run(ctx, t); err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return nil
}

func (t *trial) dial(ctx context.Context) (*conn, error) {
	return t.broker.dial(ctx, t.broker.addrs[0])
}

func (t *trial) createTopic(partitions int) error {
	t.hasTopic = true
	topic := kmsg.CreateTopicsRequestTopic{Topic: t.topic, NumPartitions: int32(partitions), ReplicationFactor: 1}
	if t.clustered {
		topic = replicatedTopic(t.topic, partitions)
	}
	for key, value := range t.system.topicConfigs() {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	return t.admin.createTopic(topic)
}

// prepareTopic creates the topic, and waits until all of it is served.
func (t *trial) prepareTopic(ctx context.Context, partitions int) error {
	if err := t.createTopic(partitions); err != nil {
		return err
	}
	return t.expectRecords(ctx, 0)
}

// expectRecords checks that the topic holds just as many records as were acknowledged, once all of it is served.
func (t *trial) expectRecords(ctx context.Context, acknowledged int64) error {
	return retry(ctx, func() error {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		led, err := t.admin.leaders(t.topic)
		if err != nil {
			return err
		}
		var stored int64
		for addr, partitions := range led {
			c, err := t.broker.dial(ctx, addr)
			if err != nil {
				return err
			}
			records, err := c.countRecords(t.topic, partitions)
			if err != nil {
				return err
			}
			stored += records
		}
		if stored != acknowledged {
			return fmt.Errorf("%d records were acknowledged, but the topic holds %d", acknowledged, stored)
		}
		return nil
	})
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
		return t.settleFor(1)
	}
	return t.settleFor(1.0 / 8)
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

// measureCoordinator is measure for a light load whose promise is kept by an internal topic.
func (t *trial) measureCoordinator(ctx context.Context, topic string, workers []worker) (u usage, err error) {
	if t.system == kafkaFlushing {
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: flushMessages, Op: kmsg.IncrementalAlterConfigOpSet, Value: new("1")}
		if err := t.admin.alterConfig(kmsg.ConfigResourceTypeTopic, topic, change); err != nil {
			return u, err
		}
		change.Op, change.Value = kmsg.IncrementalAlterConfigOpDelete, nil
		defer func() { err = errors.Join(err, t.admin.alterConfig(kmsg.ConfigResourceTypeTopic, topic, change)) }()
	}
	if err := t.settle(false); err != nil {
		return u, err
	}
	return t.measure(ctx, workers...)
}

// startStopwatch returns what gives the usage since now, from the work that has been done in that time.
func (t *trial) startStopwatch() (stop func(done int64) usage) {
	brokerCPU, generatorCPU := t.broker.total(harness.CPUSeconds), harness.CPUSeconds(os.Getpid())
	start := time.Now()
	return func(done int64) usage {
		return usage{
			perSecond:    float64(done) / time.Since(start).Seconds(),
			brokerCPU:    (t.broker.total(harness.CPUSeconds) - brokerCPU) / float64(done),
			generatorCPU: (harness.CPUSeconds(os.Getpid()) - generatorCPU) / float64(done),
		}
	}
}

func (t *trial) watch(ctx context.Context, m *meter) (u usage, err error) {
	step := t.duration / samples
	if !t.warming {
		if err := sleep(ctx, step); err != nil {
			return usage{}, err
		}
	}
	stop, before, peak := t.startStopwatch(), m.done.Load(), 0.0
	for i := 0; i < samples || m.done.Load() == before; i++ {
		if err := sleep(ctx, step); err != nil {
			return usage{}, err
		}
		peak = max(peak, t.broker.total(harness.ResidentBytes))
		if t.clustered {
			if err := t.admin.checkInSync(t.topic); err != nil {
				return usage{}, err
			}
		}
	}
	u = stop(m.done.Load() - before)
	u.peakResidentBytes = peak
	return u, nil
}
