package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
	"github.com/klamm-io/klamm/internal/server/coordinator"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/testcluster"
)

// theme is what a seed runs beside a producer and a reader. Seeds take the themes in turn.
type theme struct {
	name    string
	prepare []func(*simulation)
	clients []func(*workload, *rand.Rand) error
	// audit follows the last loss of power, and the scan.
	audit []func(*workload, context.Context) error
	// The workload goes on after the storm until the history has so many events of each kind.
	progress map[checker.Kind]int
}

// recordsTheme has the least to do with coordinators.
const recordsTheme = "records"

var themes = []theme{
	{
		name:     recordsTheme,
		clients:  steps((*workload).produce, (*workload).follow, (*workload).consumeInGroup, (*workload).administer),
		audit:    steps((*workload).fetchCommits),
		progress: map[checker.Kind]int{checker.Committed: 2},
	},
	{
		name:     "transactions",
		prepare:  steps((*simulation).prepareTransactions),
		clients:  steps((*workload).transact, (*workload).transact, (*workload).transact, (*workload).peek, (*workload).administer),
		audit:    steps((*workload).auditTransactions),
		progress: map[checker.Kind]int{checker.Concluded: 8, checker.Abort: 3, checker.Peek: 20},
	},
	{
		name:     "handovers",
		clients:  steps((*workload).takeTurns, (*workload).takeTurns, (*workload).takeTurns),
		audit:    steps((*workload).auditOwners),
		progress: map[checker.Kind]int{checker.Assign: 10, checker.Claimed: 15},
	},
	{
		name:     "pipeline",
		prepare:  steps((*simulation).prepareTransactions, (*simulation).preparePipeline),
		clients:  steps((*workload).copyRecords, (*workload).copyRecords, (*workload).transactBriskly, (*workload).followCopies),
		audit:    steps((*workload).auditTransactions, (*workload).auditPipeline),
		progress: map[checker.Kind]int{checker.Concluded: 2, checker.Copied: 20},
	},
	{
		name:     "queue",
		prepare:  steps((*simulation).prepareTransactions, (*simulation).prepareQueue),
		clients:  steps((*workload).share, (*workload).share, (*workload).transactBriskly),
		audit:    steps((*workload).auditTransactions, (*workload).auditQueue),
		progress: map[checker.Kind]int{checker.Concluded: 2, checker.Join: 4, checker.Settled: 20, checker.Reject: 2},
	},
}

func themeOf(seed uint64) *theme { return &themes[seed%uint64(len(themes))] }

func steps[F any](all ...F) []F { return all }

// These are short, so that a storm outlasts them several times.
const (
	sessionTimeout    = 1500 * time.Millisecond
	heartbeatInterval = 400 * time.Millisecond
	// coordinatorPartitions is the size of each internal topic.
	coordinatorPartitions = 2
)

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func coordinatorSettings() map[string]string {
	settings := map[string]string{"group.min.session.timeout.ms": millis(sessionTimeout)}
	for _, topic := range []string{"offsets.topic", "transaction.state.log", "share.coordinator.state.topic"} {
		settings[topic+".num.partitions"] = strconv.Itoa(coordinatorPartitions)
	}
	for _, kind := range []string{"group.consumer.", "group.share."} {
		for _, limit := range []string{"", "min."} {
			settings[kind+limit+"session.timeout.ms"] = millis(sessionTimeout)
			settings[kind+limit+"heartbeat.interval.ms"] = millis(heartbeatInterval)
		}
	}
	for _, limit := range []string{"group.share.", "group.share.min."} {
		settings[limit+"record.lock.duration.ms"] = millis(lockDuration)
	}
	for _, limit := range []string{"group.share.", "group.share.max."} {
		settings[limit+"delivery.count.limit"] = "25"
	}
	return settings
}

func coordinatorOf(topic, key string) client.TopicPartition {
	return client.TopicPartition{Topic: topic, Partition: int32(coordinator.PartitionFor(key, coordinatorPartitions))}
}

// watchCoordinator has the faults aim at a partition of an internal topic too. The topic is often compacted early, so
// that coordinators load what compaction has left.
func (s *simulation) watchCoordinator(p client.TopicPartition) {
	s.coordinators = append(s.coordinators, p)
	if s.random.IntN(2) == 0 {
		s.require(s.Admin().AlterTopicConfigs(s.t.Context(), p.Topic,
			client.SetConfig(segmentBytes, "2048"), client.SetConfig("min.cleanable.dirty.ratio", "0.01"), client.SetConfig("delete.retention.ms", "1000")))
	}
}

func (s *simulation) prepare() {
	s.createTopics()
	s.Coordinator(group)
	s.watchCoordinator(coordinatorOf(metadata.OffsetsTopic, group))
	for _, prepare := range s.theme.prepare {
		prepare(s)
	}
	s.WaitHealthy()
}

// awaitProgress makes sure that a seed whose storm let little through still gives the checker something to judge.
func (w *workload) awaitProgress() {
	w.await(func() error {
		counts := map[checker.Kind]int{}
		for _, e := range w.history.Events() {
			counts[e.Kind]++
		}
		for _, wanted := range []map[checker.Kind]int{{checker.Ack: 20, checker.Read: 20}, w.theme.progress} {
			for kind, least := range wanted {
				if counts[kind] < least {
					return fmt.Errorf("the history has %d events of kind %q, and needs %d", counts[kind], kind, least)
				}
			}
		}
		return nil
	})
}

// awaitRest waits until the coordinators have got rid of all that vanished clients have left.
func (w *workload) awaitRest() {
	w.await(func() error {
		open, err := w.admin.ListTransactions(w.waiting, client.TransactionFilter{States: []string{"Ongoing", "PrepareCommit", "PrepareAbort"}})
		if len(open) > 0 {
			return fmt.Errorf("a transaction does not end: %+v", open[0])
		}
		groups, groupsErr := w.admin.ListGroups(w.waiting)
		for _, g := range groups {
			if g.State != "Empty" {
				return fmt.Errorf("a group keeps members that have gone: %+v", g)
			}
		}
		return errors.Join(err, groupsErr)
	})
}

// await notes it if something that must come about on a healthy cluster does not.
func (s *simulation) await(check func() error) bool {
	err := testcluster.Poll(patience, check)
	if err != nil {
		s.note(checker.Unhealthy, "%v", err)
	}
	return err == nil
}
