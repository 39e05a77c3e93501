package controller

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

// loads counts the replicas and the preferred leaderships of each broker, in the topics named or else in all.
func (c *cluster) loads(topics ...string) (replicas, leaders map[int32]int) {
	replicas, leaders = map[int32]int{}, map[int32]int{}
	for topic := range c.image.Topics() {
		if len(topics) > 0 && !slices.Contains(topics, topic.Name) {
			continue
		}
		countPreferred(topic, leaders)
		for _, broker := range slices.Concat(c.replicas(topic.Name)...) {
			replicas[broker]++
		}
	}
	return replicas, leaders
}

func wantEven(t *testing.T, what string, counts map[int32]int, brokers, slack int) {
	t.Helper()
	values := slices.Collect(maps.Values(counts))
	if len(values) != brokers || slices.Max(values)-slices.Min(values) > slack {
		t.Errorf("%s are %v, want %d brokers within %d of each other", what, counts, brokers, slack)
	}
}

// rackedCluster has a broker for each letter, which names its rack.
func rackedCluster(t *testing.T, racks string) *cluster {
	c := newCluster(t, 0)
	for i, rack := range racks {
		c.restart(int32(i+1), func(r *Registration) { r.Broker.Rack = string(rack) })
	}
	return c
}

func TestPlacementIsEvenAndSpansRacks(t *testing.T) {
	for racks, wantRacks := range map[string]int{"aaa": 1, "aaaaaaa": 1, "aabb": 2, "aaabbbccc": 3, "abcdeabcde": 3} {
		for _, topics := range []int{1, 200} {
			c := rackedCluster(t, racks)
			for i := range topics {
				c.must(c.create(plain(fmt.Sprint("t", i), 200/topics))...)
			}
			replicas, leaders := c.loads()
			wantEven(t, racks+": leaders", leaders, len(racks), 1)
			wantEven(t, racks+": replicas", replicas, len(racks), 3)
			for topic := range c.image.Topics() {
				for _, brokers := range c.replicas(topic.Name) {
					if got := countBy(brokers, func(id int32) byte { return racks[id-1] }); len(got) != wantRacks {
						t.Fatalf("%s: brokers %v are on %d racks", racks, brokers, len(got))
					}
				}
			}
		}
	}
}

func TestASmallRackStillGetsACopyOfEverything(t *testing.T) {
	c := rackedCluster(t, "abcccc")
	c.must(c.create(plain("t", 60))...)
	replicas, _ := c.loads()
	if want := map[int32]int{1: 60, 2: 60, 3: 15, 4: 15, 5: 15, 6: 15}; !maps.Equal(replicas, want) {
		t.Errorf("replicas are %v", replicas)
	}
}

func TestOneDeathSpreadsOverAllTheOthers(t *testing.T) {
	c := newCluster(t, 10, plain("t", 900))
	c.fence(4)
	leaders := countBy(c.image.Topic("t").Partitions, func(p metadata.Partition) int32 { return p.Leader })
	wantEven(t, "leaders", leaders, 9, 2)
}

func TestUnfitBrokersOnlyMakeUpTheCount(t *testing.T) {
	c := newCluster(t, 4)
	c.fence(1)
	c.restart(2, withDefault("cordoned.log.dirs", "*"))
	for replicationFactor, want := range map[int][]int32{2: {3, 4}, 3: {2, 3, 4}, 4: {1, 2, 3, 4}} {
		name := fmt.Sprint("t", replicationFactor)
		c.must(c.create(NewTopic{Name: name, Partitions: 12, ReplicationFactor: replicationFactor})...)
		replicas, leaders := c.loads(name)
		if got := slices.Sorted(maps.Keys(replicas)); !slices.Equal(got, want) || leaders[2] > 0 {
			t.Errorf("%d replicas go on %v, with leaders %v", replicationFactor, got, leaders)
		}
	}
	wantErrors(t, c.create(on(1), assigned("u", []int32{1, 3})), kerr.InvalidReplicaAssignment, nil)
	c.fence(2, 3, 4)
	wantErrors(t, c.create(plain("t", 1)), kerr.InvalidReplicationFactor)
}

func TestATopicMadeWhileTheClusterFormsWaitsForASecondCopy(t *testing.T) {
	c := newCluster(t, 1)
	for id := range int32(4) {
		c.apply(&metadata.MemberRecord{Member: metadata.Member{RaftID: uint64(id + 1), NodeID: id + 1, Broker: id < 3}})
	}
	c.must(c.create(plain("t", 9))...)
	c.want("leader 1, isr [1]")
	c.wantMinISR(2)
	replicas, leaders := c.loads()
	wantEven(t, "replicas", replicas, 3, 0)
	wantEven(t, "leaders", leaders, 3, 1)
}

// join adds brokers together, and lets topics grow onto them.
func (c *cluster) join(ids ...int32) {
	for _, id := range ids {
		c.restart(id)
	}
	c.run((*draft).growTopics)
	c.catchUp()
}

func TestDefaultTopicsGrowEvenlyAsBrokersJoin(t *testing.T) {
	for _, waves := range [][][]int32{{{2}, {3}}, {{2, 3}}, {{2, 3, 4, 5}}} {
		c := newCluster(t, 1, plain(metadata.OffsetsTopic, 50), plain("t", 1), assigned("chosen", []int32{1}))
		for i := range 30 {
			c.must(c.create(plain(fmt.Sprint("small", i), 1))...)
		}
		for _, wave := range waves {
			c.join(wave...)
		}
		c.wantMinISR(2)
		brokers := c.image.BrokerCount()
		_, leaders := c.loads(metadata.OffsetsTopic)
		wantEven(t, "leaders of the offsets topic", leaders, brokers, 2)
		replicas, leaders := c.loads()
		wantEven(t, "all leaders", leaders, brokers, 4)
		delete(replicas, 1)
		wantEven(t, "new replicas", replicas, brokers-1, 1)
		if len(c.replicas("t")[0]) != 3 || len(c.replicas("chosen")[0]) != 1 || drafts(c.image, (*draft).growTopics) {
			t.Errorf("the default topic is on %v, and the other on %v", c.replicas("t"), c.replicas("chosen"))
		}
	}
}

func TestTheOffsetsTopicGrowsToItsConfiguredFactor(t *testing.T) {
	c := newCluster(t, 1)
	c.config.InternalTopics.Offsets.ReplicationFactor = 4
	c.must(c.create(plain(metadata.OffsetsTopic, 1))...)
	c.join(2, 3, 4, 5)
	if got := c.replicas(metadata.OffsetsTopic)[0]; len(got) != 4 {
		t.Errorf("it is on %v", got)
	}
}

func TestGrowthReplacesAnUnregisteredBrokerButNotAFencedOne(t *testing.T) {
	c := newCluster(t, 3, plain("t", 1))
	c.fence(3)
	c.join(4)
	c.wantReplicas(1, 2, 3)
	c.run(func(d *draft) { d.unregister(3) })
	c.join()
	c.wantReplicas(1, 2, 4)
}

func TestGrowthGivesUpOnABrokerThatIsUnregisteredBeforeItHasCaughtUp(t *testing.T) {
	c := newCluster(t, 2, plain("t", 1))
	c.restart(3)
	c.run((*draft).growTopics)
	c.fence(3)
	c.run(func(d *draft) { d.unregister(3) })
	c.join()
	c.want("leader 1, isr [1 2]")
	c.join(4)
	c.want("leader 1, isr [1 2 4]")
}

func TestGrowthLeavesAnOperatorsSmallerFactorAlone(t *testing.T) {
	c := newCluster(t, 3, plain("t", 1))
	c.must(c.move(1))
	c.join(4)
	c.wantReplicas(1)
}
