package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/brokertest"
	"github.com/klamm-io/klamm/internal/record"
)

const scaleTopicPartitions = 1000

// BenchmarkFailoverAtScale shows how failover grows with the number of partitions. Thirty nodes run in this
// process, on disks and a network in memory. One is killed, and the real time is taken until every partition
// that it held has acknowledged a write. Each iteration kills another node. It is the suite failover-scale.
func BenchmarkFailoverAtScale(b *testing.B) {
	const nodes, few, many = 30, 5, 50
	medians, kills := map[int]float64{}, 0
	for _, topics := range []int{few, many} {
		b.Run(fmt.Sprint("partitions=", topics*scaleTopicPartitions), func(b *testing.B) {
			s := startScaled(b, nodes, topics)
			var seconds []float64
			for b.Loop() {
				seconds = append(seconds, s.timeFailover(int32(nodes-len(seconds)%nodes)).Seconds())
			}
			medians[topics], kills = harness.Quantile(seconds, 0.5), len(seconds)
			b.ReportMetric(0, "ns/op") // That would count the recovery between the kills.
			b.ReportMetric(medians[topics]*1e3, "median-ms")
		})
	}
	growth := medians[many] / medians[few]
	size := func(topics int) string { return fmt.Sprint(topics*scaleTopicPartitions, " partitions") }
	fmt.Printf("Measured on %s. Medians of %d kills.\n%s", harness.DescribeMachine(), kills, harness.Markdown(
		[]string{fmt.Sprint(nodes, " nodes in one process, in memory"), size(few), size(many), "Times as long", "Target"},
		[][]string{{
			"From a kill until all that the node held take writes", harness.Seconds(medians[few]), harness.Seconds(medians[many]),
			harness.ThreeDigits(growth), harness.Limit(fmt.Sprint(many/few), growth < many/few),
		}}))
}

func TestFailoverAtScaleRuns(t *testing.T) {
	t.Log(startScaled(t, 6, 1).timeFailover(6))
}

// scaled is a cluster in memory, with three replicas of each partition.
type scaled struct {
	*brokertest.Cluster
	t      testing.TB
	topics []string
}

func startScaled(t testing.TB, nodes, topics int) scaled {
	// All nodes share the cores, so one may be silent for long. A kill is noticed with no timeout.
	s := scaled{t: t, Cluster: brokertest.Start(t, brokertest.Nodes(nodes), brokertest.InMemory(),
		brokertest.Setting("broker.session.timeout.ms", "30000"), brokertest.Setting("auto.leader.rebalance.enable", "false"))}
	for i := range topics {
		s.topics = append(s.topics, fmt.Sprint("topic-", i))
		s.CreateTopic(s.topics[i], brokertest.TopicConfig{Partitions: scaleTopicPartitions, ReplicationFactor: 3})
	}
	s.WaitHealthy()
	return s
}

func (s scaled) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// timeFailover leaves the cluster healthy again.
func (s scaled) timeFailover(victim int32) time.Duration {
	ctx, cancel := context.WithTimeout(s.t.Context(), trialTimeout)
	defer cancel()
	conns, held := map[int32]*conn{}, map[string][]int32{}
	for _, node := range s.Nodes() {
		socket, err := s.Dial(ctx, "tcp", s.Addr(node))
		s.must(err)
		conns[node] = newConn(ctx, socket)
	}
	for _, topic := range s.topics {
		held[topic] = slices.DeleteFunc(span(0, scaleTopicPartitions), func(p int32) bool { return !slices.Contains(s.InSync(topic, p), victim) })
	}
	first, err := conns[victim].firstBatch(ctx)
	s.must(err)
	second, err := conns[victim].firstBatch(ctx)
	s.must(err)
	s.writeToLeaders(ctx, conns, held, first) // So that replication is under way.
	runtime.GC()

	start := time.Now()
	s.Kill(victim)
	s.writeToLeaders(ctx, conns, held, second)
	took := time.Since(start)
	s.Restart(victim)
	s.WaitHealthy()
	return took
}

// writeToLeaders returns once each of the partitions has acknowledged the batch.
func (s scaled) writeToLeaders(ctx context.Context, conns map[int32]*conn, partitions map[string][]int32, batch record.Batch) {
	led := map[int32]map[string][]int32{}
	for topic, numbers := range partitions {
		for _, p := range numbers {
			leader := s.Leader(topic, p)
			if led[leader] == nil {
				led[leader] = map[string][]int32{}
			}
			led[leader][topic] = append(led[leader][topic], p)
		}
	}
	var group errgroup.Group
	for leader, topics := range led {
		group.Go(func() error {
			for topic, waiting := range topics {
				if err := retry(ctx, func() (err error) {
					waiting, err = conns[leader].offer(topic, waiting, batch)
					return err
				}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	s.must(group.Wait())
}
