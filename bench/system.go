package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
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

	klammTenfold system = "klamm-tenfold" // With ten times the data.

	// These two have SCRAM, ACLs and quotas.
	klammGuarded       system = "klamm-guarded"
	klammCachedGuarded system = "klamm-cached-guarded"
)

// allSystems alternates the brokers, so that a drift in the machine's speed favours neither.
var allSystems = []system{klamm, kafka, klammCached, kafkaFlushing, klammTenfold, klammGuarded, klammCachedGuarded}

var everyPromise = []system{klamm, kafka, klammCached, kafkaFlushing}

// withAndWithoutGuards is for what ACLs and quotas cost.
var withAndWithoutGuards = []system{klamm, klammGuarded, klammCached, klammCachedGuarded}

// modes is everyPromise in the order of a table's columns.
var modes = []system{klamm, klammCached, kafka, kafkaFlushing}

var defaults = []system{klamm, kafka}

// neverCached is for the work of coordinators, whose topics klamm always syncs.
var neverCached = []system{klamm, kafka, kafkaFlushing}

const flushMessages = "flush.messages"

func (s system) String() string { return string(s) }

func (s system) isKafka() bool { return s == kafka || s == kafkaFlushing }

// process returns the system whose process serves s.
func (s system) process() system {
	return cmp.Or(map[system]system{klammCached: klamm, kafkaFlushing: kafka, klammCachedGuarded: klammGuarded}[s], s)
}

// topicConfigs sets the promise by topic, so that one warm process serves both of its broker's systems.
func (s system) topicConfigs() map[string]string {
	return map[system]map[string]string{
		klammCached:        {"write.caching": "true"},
		klammCachedGuarded: {"write.caching": "true"},
		kafkaFlushing:      {flushMessages: "1"},
	}[s]
}

// broker is a running broker, or a cluster of them. It has processes only if this program started it.
type broker struct {
	access
	addrs      []string
	processes  []*rig.Broker
	cluster    *rig.Cluster // Nil for one node.
	foreignPID int
	dir        string
	warmed     []int // The ids of the processes whose compiler has had its time.
}

func (o options) startBroker(ctx context.Context, s system, settings ...map[string]string) (*broker, error) {
	dir, err := os.MkdirTemp(o.Dir, "broker-")
	if err != nil {
		return nil, err
	}
	opts := rig.Options{Dir: dir, Benchmark: true, Settings: map[string]string{}}
	start, startCluster := rig.StartKlamm, rig.StartKlammCluster
	if s.isKafka() {
		start, startCluster = rig.StartKafka, rig.StartKafkaCluster
		// Otherwise a deleted topic keeps its files for a minute, and the disk fills.
		opts.Settings["log.segment.delete.delay.ms"], opts.Settings["log.initial.task.delay.ms"] = "100", "1000"
		if o.secure { // What Go chooses. Java would choose AES-256, which costs more.
			opts.Settings["ssl.cipher.suites"] = "TLS_AES_128_GCM_SHA256"
		}
	}
	for _, layer := range settings {
		maps.Copy(opts.Settings, layer)
	}
	if o.secure || s.process() == klammGuarded {
		return startGuarded(ctx, start, opts, o.secure)
	}
	if !o.clustered {
		process, err := start(ctx, opts)
		if err != nil {
			return nil, err
		}
		return &broker{addrs: []string{process.Addr}, processes: []*rig.Broker{process}, dir: dir}, nil
	}
	cluster, err := startCluster(ctx, rig.ClusterOptions{Options: opts, Brokers: clusterNodes})
	if err != nil {
		return nil, err
	}
	b := &broker{addrs: cluster.Addrs(), cluster: cluster, dir: dir}
	for _, n := range cluster.Nodes {
		b.processes = append(b.processes, n.Broker)
	}
	return b, nil
}

func startGuarded(ctx context.Context, start func(context.Context, rig.Options) (*rig.Broker, error), opts rig.Options, withTLS bool) (*broker, error) {
	listener, access, err := guard(&opts, withTLS)
	if err != nil {
		return nil, err
	}
	process, err := start(ctx, opts)
	if err != nil {
		return nil, err
	}
	b := &broker{access: access, addrs: []string{process.Secured[listener]}, processes: []*rig.Broker{process}, dir: opts.Dir}
	if err := setRules(ctx, process.Addr, !withTLS); err != nil {
		return nil, errors.Join(err, b.discard())
	}
	return b, nil
}

func (b *broker) pids() (pids []int) {
	if b.processes == nil {
		return []int{b.foreignPID}
	}
	for _, p := range b.processes {
		pids = append(pids, p.PID())
	}
	return pids
}

// total adds up a figure over the broker's processes.
func (b *broker) total(figure func(pid int) float64) (sum float64) {
	for _, pid := range b.pids() {
		sum += figure(pid)
	}
	return sum
}

// discard ends a broker that this program started, and removes its data.
func (b *broker) discard() error {
	if b.processes == nil {
		return nil
	}
	for _, p := range b.processes {
		p.Kill()
	}
	return os.RemoveAll(b.dir)
}

// awaitRemoval waits until a deleted topic's files are gone, so that their removal slows no later measurement.
func (b *broker) awaitRemoval(ctx context.Context, topic string) error {
	for left := b.processes; len(left) > 0; {
		entries, err := os.ReadDir(left[0].DataDir)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), topic) }) {
			left = left[1:]
		} else if err := sleep(ctx, 20*time.Millisecond); err != nil {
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
