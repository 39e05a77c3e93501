package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
)

// system is a broker and the promise that it makes with an acknowledgement.
type system string

const (
	klamm         system = "klamm"
	klammCached   system = "klamm-cached"
	kafka         system = "kafka"
	kafkaFlushing system = "kafka-flushing"
)

// allSystems alternates the brokers, so that a drift in the machine's speed favours neither.
var allSystems = []system{klamm, kafka, klammCached, kafkaFlushing}

const flushMessages = "flush.messages"

func (s system) String() string { return string(s) }

func (s system) isKafka() bool { return s == kafka || s == kafkaFlushing }

// topicConfigs sets the promise by topic, so that one warm process serves both of its broker's systems.
func (s system) topicConfigs() map[string]string {
	return map[system]map[string]string{
		klammCached:   {"write.caching": "true"},
		kafkaFlushing: {flushMessages: "1"},
	}[s]
}

// broker is a running broker. It has a process only if this program started it.
type broker struct {
	addr    string
	pid     int
	process *rig.Broker
	dir     string
	warm    bool
}

func startBroker(ctx context.Context, s system, parent string) (*broker, error) {
	dir, err := os.MkdirTemp(parent, "broker-")
	if err != nil {
		return nil, err
	}
	start, opts := rig.StartKlamm, rig.Options{Dir: dir, Benchmark: true}
	if s.isKafka() {
		// Otherwise a deleted topic keeps its files for a minute, and the disk fills.
		start, opts.Settings = rig.StartKafka, map[string]string{"log.segment.delete.delay.ms": "100", "log.initial.task.delay.ms": "1000"}
	}
	process, err := start(ctx, opts)
	if err != nil {
		return nil, err
	}
	return &broker{addr: process.Addr, pid: process.PID(), process: process, dir: dir}, nil
}

// discard ends a broker that this program started, and removes its data.
func (b *broker) discard() error {
	if b.process == nil {
		return nil
	}
	b.process.Kill()
	return os.RemoveAll(b.dir)
}

// awaitRemoval waits until a deleted topic's files are gone, so that their removal slows no later measurement.
func (b *broker) awaitRemoval(ctx context.Context, topic string) error {
	for b.process != nil {
		entries, err := os.ReadDir(b.process.DataDir)
		if err != nil || !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), topic) }) {
			return err
		}
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return errors.Join(errors.New("the files of a deleted topic are still there"), err)
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
