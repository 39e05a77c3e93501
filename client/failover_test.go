package client_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

// hang makes a broker answer nothing, on old connections or new.
func hang(broker int32) func(*clienttest.Call) {
	return func(c *clienttest.Call) {
		if c.Broker == broker {
			c.Hang()
		}
	}
}

// electAfter moves partition 0 of "t" from broker 0 to broker 1 after a while, and returns when that will be.
func electAfter(brokers *clienttest.Cluster, d time.Duration, fence bool) time.Time {
	time.AfterFunc(d, func() {
		if brokers.SetLeader("t", 0, 1, 1); fence {
			brokers.Fence(0)
		}
	})
	return time.Now().Add(d)
}

func wantSoonAfter(t *testing.T, event time.Time, limit time.Duration) {
	t.Helper()
	if late := time.Since(event); late < 0 || late > limit {
		t.Fatalf("it took until %v after the election, want at most %v", late, limit)
	}
}

func TestProducerWritesToACrashedLeadersSuccessorAtOnce(t *testing.T) {
	for _, millis := range []int{5, 60, 170, 420, 750} {
		producerOnScript(t, 3, 3, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
			r.warm(3)
			listed := r.cluster.Calls(kmsg.Metadata)[0]
			r.cluster.Intercept(func(c *clienttest.Call) { // The others list a dead broker until it is fenced.
				if resp, ok := c.Serve().(*kmsg.MetadataResponse); ok && len(resp.Topics) > 0 && resp.Topics[0].Partitions[0].Leader == 0 {
					resp.Brokers = listed.Serve().(*kmsg.MetadataResponse).Brokers
				}
			})
			r.cluster.StopBroker(0)
			elected := electAfter(r.cluster, time.Duration(millis)*time.Millisecond, true)
			r.stored(r.to(0, "next"))
			wantSoonAfter(t, elected, 120*time.Millisecond) // One backoff, with its jitter.
		})
	}
}

func TestProducerLeavesAHungLeaderSoonAfterTheElection(t *testing.T) {
	for _, fence := range []bool{true, false} {
		for range 10 { // Chance decides whether metadata comes from the hung broker too.
			producerOnScript(t, 3, 3, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
				r.warm(3)
				r.cluster.Intercept(hang(0))
				elected, held := electAfter(r.cluster, 3*time.Second, fence), r.to(0, "held")
				start := time.Now()
				r.stored(r.to(2, "free"))
				producerWantElapsed(t, start, 0)
				r.stored(held)
				wantSoonAfter(t, elected, 400*time.Millisecond)
				r.wantValues(0, "warm", "held")

				producerPause(time.Minute) // Requests that any broker could have answered time out.
				before := r.cluster.Count(kmsg.Metadata)
				if producerPause(time.Minute); r.cluster.Count(kmsg.Metadata) > before+3 {
					t.Fatalf("%d more refreshes followed the failover", r.cluster.Count(kmsg.Metadata)-before)
				}
			})
		}
	}
}

func TestSlowLeaderIsWaitedFor(t *testing.T) {
	producerOnScript(t, 3, 1, client.ProducerConfig{}, func(_ *testing.T, r *producerRig) {
		r.onProduce(func(_ int, c *clienttest.Call) { c.Sleep(20 * time.Second) })
		r.stored(r.to(0, "once"))
		r.wantValues(0, "once") // Scripted brokers would store a second copy.
	})
}

func TestProducerLooksPastABrokerThatIsCutOffFromItsCluster(t *testing.T) {
	for range 10 {
		producerOnScript(t, 3, 1, client.ProducerConfig{Acks: client.AcksLeader}, func(t *testing.T, r *producerRig) {
			r.warm(1)
			asked := r.cluster.Calls(kmsg.Metadata)
			cutOff := asked[len(asked)-1]
			r.cluster.Intercept(func(c *clienttest.Call) {
				if c.Key == kmsg.Metadata && c.Broker == cutOff.Broker {
					resp := c.Serve().(*kmsg.MetadataResponse)
					resp.Topics[0].Partitions[0].Leader, resp.Topics[0].Partitions[0].LeaderEpoch = 0, 0
				}
			})
			r.cluster.SetLeader("t", 0, 1, 1)
			elected := time.Now()
			r.stored(r.to(0, "next"))
			wantSoonAfter(t, elected, 3*time.Second)
		})
	}
}

func TestProducerTriesOtherBootstrapAddressesWhileEveryKnownBrokerIsSilent(t *testing.T) {
	producerOnScript(t, 2, 1, client.ProducerConfig{}, func(t *testing.T, r *producerRig) {
		r.cluster.StopBroker(1)
		r.warm(1)
		r.cluster.StartBroker(1)
		r.cluster.Intercept(hang(0))
		elected := electAfter(r.cluster, time.Second, true)
		r.stored(r.to(0, "next"))
		wantSoonAfter(t, elected, 3*time.Second)
	})
}

func TestConsumerLeavesAHungLeaderSoonAfterTheElection(t *testing.T) {
	consumerScripted(t, 3, 1, func(t *testing.T, s *consumerScript) {
		s.store(0, consumerBatch(0, 1, nil))
		c := s.consumer(0, client.ConsumerConfig{})
		consumerWant(t, c, 0)
		s.setHook(hang(0))
		time.Sleep(time.Second)
		s.store(0, consumerBatch(0, 1, nil), consumerBatch(1, 1, nil))
		elected := electAfter(s.Cluster, 2*time.Second, true)
		consumerTake(t, c, 1)
		wantSoonAfter(t, elected, 400*time.Millisecond)
	})
}

// followerTest runs a consumer in a rack, which leader 0 refers to follower 2. Follow may spoil the follower's answers.
func followerTest(t *testing.T, follow func(*kmsg.FetchResponseTopicPartition), test func(*testing.T, *consumerScript, *client.Consumer)) {
	t.Helper()
	consumerScripted(t, 3, 1, func(t *testing.T, s *consumerScript) {
		s.SetReplicas("t", 0, 1, 2)
		s.store(0, consumerBatch(0, 5, nil), consumerBatch(5, 2, nil))
		s.nearest = map[string]int32{"east": 2}
		s.setTamper(func(broker int32, _ kmsg.FetchRequestTopicPartition, p *kmsg.FetchResponseTopicPartition) {
			if broker == 2 && follow != nil {
				p.RecordBatches = nil
				follow(p)
			}
		})
		test(t, s, s.consumer(5, client.ConsumerConfig{Rack: "east"}))
	})
}

// fetchedFrom returns the brokers that have been fetched from, in order, without repeats in a row.
func (s *consumerScript) fetchedFrom() (brokers []int32) {
	for _, c := range s.Calls(kmsg.Fetch) {
		brokers = append(brokers, c.Broker)
	}
	return slices.Compact(brokers)
}

func TestConsumerReadsFromTheFollowerInItsRackAndAsksTheLeaderAgainLater(t *testing.T) {
	followerTest(t, nil, func(t *testing.T, s *consumerScript, c *client.Consumer) {
		consumerWant(t, c, 5, 6)
		adminEqual(t, s.fetchedFrom(), []int32{0, 2})
		time.Sleep(time.Minute)
		adminEqual(t, s.fetchedFrom(), []int32{0, 2, 0, 2})
	})
}

func TestOnlyTheLeaderIsBelievedAboutThePosition(t *testing.T) {
	for name, spoil := range map[string]func(*kmsg.FetchResponseTopicPartition){
		"out of range":  func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.OffsetOutOfRange.Code },
		"not available": func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.OffsetNotAvailable.Code },
		"server error":  func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.UnknownServerError.Code },
		"diverging":     func(p *kmsg.FetchResponseTopicPartition) { p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = 0, 2 },
	} {
		t.Run(name, func(t *testing.T) {
			followerTest(t, spoil, func(t *testing.T, s *consumerScript, c *client.Consumer) {
				consumerWant(t, c, 5, 6)
				adminEqual(t, s.fetchedFrom(), []int32{0, 2, 0})
			})
		})
	}
}

func TestConsumerGoesBackToTheLeaderIfTheFollowerCannotBeRead(t *testing.T) {
	for name, fail := range map[string]func(*consumerScript){
		"hung":    func(s *consumerScript) { s.setHook(hang(2)) },
		"stopped": func(s *consumerScript) { s.StopBroker(2) },
		"hanging up": func(s *consumerScript) {
			s.setHook(func(c *clienttest.Call) {
				if c.Broker == 2 {
					c.Close()
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			followerTest(t, nil, func(t *testing.T, s *consumerScript, c *client.Consumer) {
				fail(s)
				consumerWant(t, c, 5, 6)
			})
		})
	}
}

func TestCommitFromALaterEpochIsNotOutOfRangeOnAnOldLeadersWord(t *testing.T) {
	consumerScripted(t, 2, 1, func(t *testing.T, s *consumerScript) {
		s.store(0, consumerBatch(0, 5, nil), consumerBatch(5, 1, nil))
		s.setTamper(func(broker int32, _ kmsg.FetchRequestTopicPartition, p *kmsg.FetchResponseTopicPartition) {
			if broker == 0 {
				p.RecordBatches, p.ErrorCode = nil, kerr.OffsetOutOfRange.Code
			}
		})
		s.setHook(func(c *clienttest.Call) {
			switch c.Key {
			case kmsg.OffsetFetch:
				c.Reply(&kmsg.OffsetFetchResponse{Topics: []kmsg.OffsetFetchResponseTopic{
					{Topic: "t", Partitions: []kmsg.OffsetFetchResponseTopicPartition{{Offset: 5, LeaderEpoch: 1}}},
				}})
			case kmsg.ListOffsets:
				t.Error("the consumer looked for another position")
				c.Close()
			}
		})
		electAfter(s.Cluster, time.Second, false)
		consumerWant(t, s.consumer(0, client.ConsumerConfig{Group: "g", Partitions: []client.TopicPartition{{Topic: "t"}}, CommitInterval: client.Off}), 5)
	})
}

func TestAdminCallsOutliveAHungBrokerOrCoordinator(t *testing.T) {
	for range 10 {
		adminScripted(t, func(t *testing.T, a *client.Admin, brokers *clienttest.Cluster) {
			var hung atomic.Bool
			brokers.Intercept(func(c *clienttest.Call) {
				if req, ok := c.Request.(*kmsg.DeleteGroupsRequest); hung.Load() && c.Broker == 0 {
					c.Hang()
				} else if ok {
					c.Reply(&kmsg.DeleteGroupsResponse{Groups: []kmsg.DeleteGroupsResponseGroup{{Group: req.Groups[0]}}})
				}
			})
			adminOK(t, a.DeleteGroups(t.Context(), "g"))
			hung.Store(true)
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			_, err := a.ListTopics(ctx)
			adminOK(t, err)

			elected := time.Now().Add(3 * time.Second)
			time.AfterFunc(time.Until(elected), func() {
				brokers.SetCoordinator(1)
				brokers.Fence(0)
			})
			adminOK(t, a.DeleteGroups(t.Context(), "g"))
			wantSoonAfter(t, elected, time.Second)
		})
	}
}
