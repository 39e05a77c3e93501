package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/rig"
)

const (
	clusterNodes       = 3
	minInSyncReplicas  = 2
	failoverPartitions = 30
)

// clusterBulk has the requests of Bulk, which takes six partitions on each node, and two connections to each.
var clusterBulk = shape{connections: 6, partitions: 18, requestBatches: 6, batchRecords: 120, recordBytes: 110}

var (
	clusterSmallRate  = metric{"Small, replicated", records, targets{times(2), times(2.5), times(15)}}
	clusterBulkRate   = metric{"Bulk, replicated", bandwidth, targets{times(1.5), times(2), times(6)}}
	clusterLatencyP50 = metric{"Send to arrival, replicated, p50", elapsed, targets{times(1), times(2), times(2)}}
	clusterLatencyP99 = metric{"Send to arrival, replicated, p99", elapsed, targets{times(1), times(2), times(2)}}

	killTime           = metric{"After `kill -9` of a node", elapsed, targets{times(20)}}
	killControllerTime = metric{"After `kill -9` of the controller's node", elapsed, targets{times(20)}}
	stopTime           = metric{"After SIGSTOP of a node", elapsed, targets{times(2)}}
	stopControllerTime = metric{"After SIGSTOP of the controller's node", elapsed, targets{times(2)}}
)

func clusterSuite() suite {
	return suite{name: "cluster", title: "Three nodes", clustered: true, workloads: []workload{
		{name: "small", run: producing(small, clusterSmallRate), systems: everyPromise},
		{name: "bulk", run: producing(clusterBulk, clusterBulkRate), systems: everyPromise, needsDisk: true},
		{name: "latency", run: latency(clusterLatencyP50, clusterLatencyP99), systems: everyPromise, needsDisk: true},
	}, tables: []table{
		{"Workload", []metric{clusterSmallRate, clusterBulkRate, clusterLatencyP50, clusterLatencyP99}, modes, comparisons[:]},
		diskTable,
	}}
}

// failoverSuite has last the workloads that cost Kafka a warm process.
func failoverSuite() suite {
	title := fmt.Sprintf("Until all %d partitions take writes", failoverPartitions)
	return suite{name: "failover", title: "Failover", clustered: true, workloads: []workload{
		{name: "stop", run: failover{metric: stopTime}.run, systems: defaults, oneShot: true},
		{name: "stop-controller", run: failover{metric: stopControllerTime, controller: true}.run, systems: defaults, oneShot: true},
		{name: "kill", run: failover{metric: killTime, kill: true}.run, systems: defaults, oneShot: true},
		{name: "kill-controller", run: failover{metric: killControllerTime, kill: true, controller: true}.run, systems: defaults, oneShot: true},
	}, tables: []table{{title, []metric{killTime, killControllerTime, stopTime, stopControllerTime}, defaults, comparisons[:1]}}}
}

// replicatedTopic has a replica on every node, and the nodes take turns to lead, whatever a broker would choose.
func replicatedTopic(name string, partitions int) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1, Configs: []kmsg.CreateTopicsRequestTopicConfig{
		{Name: "min.insync.replicas", Value: new(fmt.Sprint(minInSyncReplicas))},
	}}
	ids := span(1, clusterNodes)
	for _, p := range span(0, partitions) {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{
			Partition: p, Replicas: slices.Concat(ids[p%clusterNodes:], ids[:p%clusterNodes]),
		})
	}
	return topic
}

// checkInSync fails if a partition has lost a replica, with which it would have less work to do.
func (c *conn) checkInSync(topic string) error {
	partitions, _, err := c.describeTopic(topic)
	for _, p := range partitions {
		if len(p.ISR) != clusterNodes {
			return fmt.Errorf("partition %d has only the replicas %v in sync", p.Partition, p.ISR)
		}
	}
	return err
}

// failover times the loss of a node that leads a third of the partitions, and follows the rest.
type failover struct {
	metric     metric
	kill       bool // Otherwise the node is paused.
	controller bool // It leads the quorum too.
}

func (f failover) run(ctx context.Context, t *trial) error {
	cluster := t.broker.cluster
	if err := t.prepareTopic(ctx, failoverPartitions); err != nil {
		return err
	}
	victim, err := cluster.ActiveController(ctx)
	if err != nil {
		return err
	}
	if !f.controller {
		victim = cluster.Nodes[victim.ID%clusterNodes] // The next one.
	}
	w, err := t.newClusterWriter(ctx)
	if err != nil {
		return err
	}
	if _, err := w.timeWrites(ctx, func() error { return nil }); err != nil {
		return err
	}
	if err := errors.Join(t.admin.checkInSync(t.topic), t.settle(false)); err != nil {
		return err
	}

	took, err := w.timeWrites(ctx, func() error {
		delete(w.conns, victim.Addr) // As a client would after its timeout, which is not the broker's to answer for.
		return f.strike(victim)
	})
	if err := errors.Join(err, f.revive(victim)); err != nil {
		return err
	}
	t.record(f.metric, took)
	if err := cluster.AwaitHealthy(ctx); err != nil {
		return err
	}
	if t.admin, err = t.dial(ctx); err != nil {
		return err
	}
	return t.expectRecords(ctx, 2*failoverPartitions)
}

func (f failover) strike(victim *rig.Node) error {
	if !f.kill {
		return victim.Pause()
	}
	victim.Kill()
	return nil
}

func (f failover) revive(victim *rig.Node) error {
	if !f.kill {
		return victim.Resume()
	}
	victim.Kill() // The trial may have failed before it struck.
	return victim.Launch()
}

// clusterWriter follows a topic's leaders, over a connection to each node that it takes for alive.
type clusterWriter struct {
	topic string
	conns map[string]*conn
}

func (t *trial) newClusterWriter(ctx context.Context) (w clusterWriter, err error) {
	w = clusterWriter{t.topic, map[string]*conn{}}
	for _, addr := range t.broker.addrs {
		if w.conns[addr], err = (access{}).dial(ctx, addr); err != nil {
			return w, err
		}
	}
	return w, nil
}

func (w clusterWriter) anyConn() *conn {
	for _, c := range w.conns {
		return c
	}
	return nil
}

// timeWrites times an event, and what follows until every partition has acknowledged one record.
func (w clusterWriter) timeWrites(ctx context.Context, event func() error) (reading, error) {
	batch, err := w.anyConn().firstBatch(ctx)
	if err != nil {
		return reading{}, err
	}
	start, written := time.Now(), map[int32]bool{}
	if err := event(); err != nil {
		return reading{}, err
	}
	err = retry(ctx, func() error { return w.offerToLeaders(batch, written) })
	return since(start), err
}

// offerToLeaders asks who leads, and offers the batch to each partition that is not yet written.
func (w clusterWriter) offerToLeaders(batch record.Batch, written map[int32]bool) error {
	led, err := w.anyConn().leaders(w.topic)
	if err != nil {
		return err
	}
	for addr, partitions := range led {
		partitions = slices.DeleteFunc(partitions, func(p int32) bool { return written[p] })
		if len(partitions) == 0 || w.conns[addr] == nil {
			continue
		}
		waiting, err := w.conns[addr].offer(w.topic, partitions, batch)
		if err != nil && !kerr.IsRetriable(err) {
			return err
		}
		for _, p := range partitions {
			written[p] = !slices.Contains(waiting, p)
		}
	}
	if i := slices.IndexFunc(span(0, failoverPartitions), func(p int32) bool { return !written[p] }); i >= 0 {
		return fmt.Errorf("partition %d takes no writes: %w", i, kerr.LeaderNotAvailable)
	}
	return nil
}
