package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/transport"
)

// unknownRounds is how many refreshes must lack a partition before it is taken not to exist.
// A broker can be a moment behind in hearing of a new topic.
const unknownRounds = 3

// AskLeader puts one request to a leader about its partitions. It returns the errors of those that
// failed, or one error for them all. It runs concurrently for different leaders.
type AskLeader func(ctx context.Context, to transport.Target, s *Snapshot, partitions []TopicPartition) (failed map[TopicPartition]error, err error)

// EachLeader asks the leader of each partition, and asks again, with fresh metadata, about those
// whose failure may pass. It returns the errors of the partitions that did not succeed before ctx ended.
func (c *Cluster) EachLeader(ctx context.Context, partitions []TopicPartition, ask AskLeader) map[TopicPartition]error {
	var (
		s       = c.Snapshot()
		pending = partitions
		failed  = map[TopicPartition]error{}
		unknown = map[TopicPartition]int{}
	)
	for round := 0; len(pending) > 0; round++ {
		if round > 0 || slices.ContainsFunc(pending, func(tp TopicPartition) bool { return s.leaderError(tp) != nil }) {
			var err error
			if s, err = c.Update(ctx, topicsOf(pending)...); err != nil {
				for _, tp := range pending {
					if last := failed[tp]; last != nil && ctx.Err() != nil {
						failed[tp] = Expired(ctx, last)
					} else {
						failed[tp] = err
					}
				}
				break
			}
		}
		errs := askLeaders(ctx, s, pending, ask)
		var again []TopicPartition
		for _, tp := range pending {
			err := errs[tp]
			if errors.Is(s.leaderError(tp), kerr.UnknownTopicOrPartition) {
				unknown[tp]++
			}
			switch {
			case err == nil:
				delete(failed, tp)
			case ctx.Err() != nil && errors.Is(err, ctx.Err()):
				failed[tp] = c.expired(ctx, failed[tp])
			case transport.Retriable(err) && unknown[tp] < unknownRounds:
				failed[tp], again = err, append(again, tp)
			default:
				failed[tp] = err
			}
		}
		pending = again
	}
	return failed
}

// askLeaders makes one attempt for each partition, and returns the errors.
func askLeaders(ctx context.Context, s *Snapshot, partitions []TopicPartition, ask AskLeader) map[TopicPartition]error {
	errs, byLeader := map[TopicPartition]error{}, map[transport.Node][]TopicPartition{}
	for _, tp := range partitions {
		if leader, _, ok := s.Leader(tp.Topic, tp.Partition); ok {
			byLeader[leader] = append(byLeader[leader], tp)
		} else {
			errs[tp] = s.leaderError(tp)
		}
	}
	var (
		calls sync.WaitGroup
		mu    sync.Mutex
	)
	for leader, led := range byLeader {
		calls.Go(func() {
			failed, err := ask(ctx, transport.Target{Node: leader}, s, led)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(errs, failed)
			if err != nil {
				for _, tp := range led {
					errs[tp] = err
				}
			}
		})
	}
	calls.Wait()
	return errs
}

// leaderError says why a partition has no leader, or is nil if it has one.
func (s *Snapshot) leaderError(tp TopicPartition) error {
	if _, _, ok := s.Leader(tp.Topic, tp.Partition); ok {
		return nil
	}
	switch t := s.Topics[tp.Topic]; {
	case t != nil && t.Err != nil:
		return t.Err
	case t == nil || tp.Partition < 0 || int(tp.Partition) >= len(t.Partitions):
		return Refusal(kerr.UnknownTopicOrPartition.Code, nil)
	}
	return Refusal(kerr.LeaderNotAvailable.Code, nil)
}

func topicsOf(partitions []TopicPartition) []string {
	topics := make([]string, len(partitions))
	for i, tp := range partitions {
		topics[i] = tp.Topic
	}
	return slices.Compact(topics)
}
