package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/klamm-io/klamm/internal/checker"
	"github.com/klamm-io/klamm/internal/rig"
)

const (
	sessionTimeout    = 10 * time.Second
	heartbeatInterval = time.Second
)

// settings make all that a node keeps reach its bound within minutes, where the defaults take days.
func settings() map[string]string {
	s := map[string]string{
		"auto.create.topics.enable":                       "false",
		"producer.id.expiration.ms":                       millis(expiry),
		"transactional.id.expiration.ms":                  millis(expiry),
		"offsets.retention.minutes":                       fmt.Sprint(expiry.Minutes()),
		"offsets.retention.check.interval.ms":             "5000",
		"log.roll.ms":                                     "10000",
		"log.retention.check.interval.ms":                 "2000",
		"log.cleaner.backoff.ms":                          "2000",
		"log.cleaner.delete.retention.ms":                 millis(expiry),
		"log.cleaner.min.cleanable.ratio":                 "0.2",
		"metadata.log.max.record.bytes.between.snapshots": "32768",
		"max.incremental.fetch.session.cache.slots":       "100",
		"group.share.delivery.count.limit":                "25",
		"group.share.max.delivery.count.limit":            "25",
		"group.share.record.lock.duration.ms":             "15000",
	}
	for _, topic := range []string{"offsets.topic", "transaction.state.log", "share.coordinator.state.topic"} {
		s[topic+".num.partitions"] = strconv.Itoa(partitionCount)
	}
	for _, prefix := range []string{"group.consumer.", "group.consumer.min.", "group.share.", "group.share.min."} {
		s[prefix+"session.timeout.ms"], s[prefix+"heartbeat.interval.ms"] = millis(sessionTimeout), millis(heartbeatInterval)
	}
	return s
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func startCluster(ctx context.Context, dir string) (*rig.Cluster, error) {
	return rig.StartKlammCluster(ctx, rig.ClusterOptions{Options: rig.Options{Dir: dir, Settings: settings(), HTTP: true}})
}

// restart takes the second or the third node down in the first part of a round, and returns once all is well again.
// In any four rounds, each of the two is stopped once and killed once.
func (s *soak) restart(ctx context.Context, round int, length time.Duration) error {
	pause(ctx, rand.N(length/3))
	node, deed := s.nodes.Nodes[1+round/2%2], stops
	select {
	case <-node.Done():
		return fmt.Errorf("node %d has stopped by itself; its log ends:\n%s", node.ID, node.Log())
	default:
	}
	if round%2 == 0 {
		deed = kills
	}
	s.ledger.note(checker.Fault, "%s: node %d", deed, node.ID)
	if s.tally.add(deed); deed == kills {
		node.Kill()
	} else if err := node.Stop(); err != nil {
		return err
	}
	pause(ctx, rand.N(length/5))
	if err := node.Launch(); err != nil {
		return err
	}
	pause(ctx, length/5) // The wait polls fast at first.
	return s.nodes.AwaitHealthy(ctx)
}
