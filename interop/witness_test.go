package interop

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/checker"
	"github.com/klamm-io/klamm/internal/rig"
	"github.com/klamm-io/klamm/interop/clients"
)

// trial is a cluster with a witness of each kind at work on it, each on the topic of its name.
type trial struct {
	*broker
	t       *testing.T
	history checker.History
	topics  []string
	stops   []func()
	// bumped has the topics whose producer has taken a new epoch, as the scans show.
	bumped map[string]bool
}

// startTrial returns once every witness is at work. Unless errors are excused, one that reaches an application is a finding.
func startTrial(t *testing.T, opts rig.ClusterOptions, errorsExcused bool) *trial {
	t.Helper()
	tr := &trial{broker: startCluster(t, opts), t: t, bumped: map[string]bool{}}
	t.Cleanup(tr.saveHistoryOnFailure)
	for name, witness := range clients.Witnesses() {
		tr.createTopic(t, name, clients.WitnessPartitions)
		tr.topics = append(tr.topics, name)
		tr.stops = append(tr.stops, inBackground(t, func(ctx context.Context) {
			if err := witness(ctx, tr.addrs(), name, func(e checker.Event) {
				if e.Kind == checker.Error {
					if e.Note = name + ": " + e.Note; errorsExcused {
						e.Kind = checker.Fault
					}
				}
				tr.history.Add(e)
			}); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}))
	}
	tr.awaitRecovery()
	return tr
}

func (tr *trial) saveHistoryOnFailure() {
	if !tr.t.Failed() {
		return
	}
	file, err := os.CreateTemp("", "klamm-history-*.jsonl")
	must(tr.t, err)
	must(tr.t, errors.Join(tr.history.Save(file), file.Close()))
	tr.t.Log("The history is in", file.Name())
}

// announce notes what the test is about to do to the cluster.
func (tr *trial) announce(format string, args ...any) {
	tr.t.Helper()
	note := fmt.Sprintf(format, args...)
	tr.t.Log(note)
	tr.history.Add(checker.Event{Kind: checker.Fault, Note: note})
}

// awaitRecovery waits until all replicas are in sync, and in each partition a new record has been read and committed.
func (tr *trial) awaitRecovery() {
	tr.t.Helper()
	from := len(tr.history.Events())
	must(tr.t, tr.cluster.AwaitHealthy(bounded(tr.t)))
	eventually(tr.t, func() error {
		sent, read, committed := map[string]checker.Record{}, map[string]int64{}, map[string]bool{}
		for _, e := range tr.history.Events()[from:] {
			first, isSent := sent[e.Partition]
			offset, isRead := read[e.Partition]
			switch {
			case e.Kind == checker.Send && !isSent:
				sent[e.Partition] = e.Record
			case e.Kind == checker.Read && isSent && !isRead && e.Record.Number >= first.Number:
				read[e.Partition] = e.Offset
			case e.Kind == checker.Committed && isRead && e.Offset > offset:
				committed[e.Partition] = true
			}
		}
		if len(committed) < len(tr.topics)*clients.WitnessPartitions {
			return fmt.Errorf("new records were sent to %v, read from %v, and committed only in %v", sent, read, committed)
		}
		return nil
	})
}

// judge stops the witnesses, reads every replica, and fails if a promise was broken.
func (tr *trial) judge() {
	tr.t.Helper()
	for _, stop := range tr.stops {
		stop()
	}
	for _, name := range tr.topics {
		for partition := range int32(clients.WitnessPartitions) {
			tr.scanReplicas(name, partition)
		}
	}
	events := tr.history.Events()
	findings := slices.DeleteFunc(checker.Check(events), func(f checker.Finding) bool {
		// When Kafka refuses one batch and so finds the next out of order, librdkafka takes a new epoch for all
		// partitions, and sends again what may already be stored. No broker can tell those records from new ones.
		const name = "confluent-kafka"
		onKafka := strings.HasPrefix(os.Getenv("KLAMM_TEST_BROKER"), "kafka")
		return onKafka && tr.bumped[name] && strings.HasPrefix(events[f.Event-1].Partition, name) && (f.Anomaly == checker.Doubled || f.Anomaly == checker.Moved)
	})
	for _, finding := range findings[:min(len(findings), 20)] {
		tr.t.Error(finding)
	}
	// A member of a group may go back after a rebalance, so the checker cannot follow it as a Reader.
	next, counts := map[string]int64{}, map[checker.Kind]int{}
	for i, e := range events {
		if counts[e.Kind]++; e.Kind != checker.Read {
			continue
		}
		if e.Offset > next[e.Partition] {
			tr.t.Errorf("event %d: the consumer of %s skipped from %d to %d", i+1, e.Partition, next[e.Partition], e.Offset)
		}
		next[e.Partition] = max(next[e.Partition], e.Offset+1)
	}
	tr.t.Log("Events:", counts, "; producers that took a new epoch:", tr.bumped)
}

// scanReplicas adds what a partition holds to the history, once each broker's replica has the same.
func (tr *trial) scanReplicas(name string, partition int32) {
	tr.t.Helper()
	var scans [][]checker.Entry
	eventually(tr.t, func() error { // A follower learns of the last high watermark a little later.
		scans = nil
		for _, n := range tr.cluster.Brokers {
			entries, err := tr.scan(n.Addr, name, partition)
			if scans = append(scans, entries); err != nil || !slices.Equal(entries, scans[0]) {
				return errors.Join(err, fmt.Errorf("the replica of %s-%d on node %d differs from the first", name, partition, n.ID))
			}
		}
		return nil
	})
	tr.history.Add(checker.Event{Kind: checker.Scan, Partition: clients.PartitionName(name, partition), Entries: scans[0]})
}

// scan reads one broker's replica, whether it leads or follows, up to the high watermark.
func (tr *trial) scan(addr, name string, partition int32) (entries []checker.Entry, err error) {
	req, from := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	req.Version, req.ReplicaID, req.SessionEpoch = 11, -1, -1
	from.Partition, from.PartitionMaxBytes = partition, 1<<20
	for {
		req.Topics = []kmsg.FetchRequestTopic{{Topic: name, Partitions: []kmsg.FetchRequestTopicPartition{from}}}
		resp, err := rig.Ask[*kmsg.FetchResponse](bounded(tr.t), addr, req)
		if err := errors.Join(err, kerr.ErrorForCode(resp.ErrorCode)); err != nil {
			return nil, err
		}
		got, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from.FetchOffset},
			&resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
		for _, r := range got.Records {
			number, err := strconv.Atoi(string(r.Value))
			if err != nil {
				return nil, err
			}
			if r.ProducerEpoch > 0 {
				tr.bumped[name] = true
			}
			entries = append(entries, checker.Entry{Offset: r.Offset, Record: checker.Record{Number: number}})
		}
		if from.FetchOffset = next; got.Err != nil || next >= got.HighWatermark {
			return entries, got.Err
		}
	}
}
