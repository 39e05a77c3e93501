package controller

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

func TestBadTopicsAreRefused(t *testing.T) {
	for want, topics := range map[*kerr.Error][]NewTopic{
		kerr.TopicAlreadyExists: {plain("a.b", 1)},
		kerr.InvalidTopicException: {
			plain("..", 1), plain("", 1), plain("a_b", 1),
			plain("__consumer.offsets", 1), plain("__cluster_metadata", 1), plain("__cluster_metadata", 1),
		},
		kerr.InvalidPartitions: {plain("t", 0), plain("t", -2)},
		kerr.PolicyViolation:   {plain("t", config.MaxNewPartitions+1), plain("t", math.MaxInt32)},
		kerr.InvalidReplicationFactor: {
			{Name: "t", Partitions: 1}, {Name: "t", Partitions: 1, ReplicationFactor: -2},
			{Name: "t", Partitions: 1, ReplicationFactor: 3},
		},
		kerr.InvalidRequest: {
			{Name: "t", Partitions: 1, ReplicationFactor: Default, Assignment: [][]int32{{1}}},
			{Name: "t", Partitions: Default, ReplicationFactor: 1, Assignment: [][]int32{{1}}},
		},
		kerr.InvalidReplicaAssignment: {
			assigned("t", []int32{}), assigned("t", []int32{3}), assigned("t", []int32{1, 1}),
			assigned("t", []int32{1}, []int32{1, 2}),
		},
		kerr.InvalidConfig: {
			configured("t", "no.such.key", "1"), configured("t", "retention.ms", "soon"),
			configured(metadata.OffsetsTopic, "cleanup.policy", "delete"),
		},
	} {
		for _, topic := range topics {
			c := newCluster(t, 2, plain("a.b", 1))
			if err := c.create(topic)[0]; !errors.Is(err, want) || c.image.TopicCount() != 1 {
				t.Errorf("%+v: got %v and %d topics, want %s", topic, err, c.image.TopicCount(), want.Message)
			}
		}
	}
}

func TestTopicsOfOneRequestAreCheckedAgainstEachOther(t *testing.T) {
	got := newCluster(t, 1).create(plain("twice", 1), plain("a.b", 1), plain("a_b", 1), plain("twice", 1),
		plain("large", config.MaxNewPartitions), plain("fits", config.MaxNewPartitions-1))
	wantErrors(t, got, kerr.InvalidRequest, nil, kerr.InvalidTopicException, kerr.InvalidRequest, kerr.PolicyViolation, nil)
}

func TestPartitionsOfTheWholeClusterAreLimited(t *testing.T) {
	c := newCluster(t, 1)
	for i := range maxPartitions / config.MaxNewPartitions {
		wantErrors(t, c.create(plain(fmt.Sprint("t", i), config.MaxNewPartitions)), nil)
	}
	wantErrors(t, c.create(plain("more", 1)), kerr.PolicyViolation)
	wantErrors(t, c.extend(NewPartitions{Topic: "t0", Count: config.MaxNewPartitions + 1}), kerr.PolicyViolation)
	wantErrors(t, c.create(plain(metadata.OffsetsTopic, Default)), nil)
}

func TestDefaultReplicationFollowsTheClusterUpToThree(t *testing.T) {
	for brokers, want := range map[int32]int{1: 1, 2: 2, 5: 3} {
		c := newCluster(t, brokers, plain("default", 1), NewTopic{Name: "chosen", Partitions: 1, ReplicationFactor: 1})
		c.config.DefaultReplicationFactor = 1
		c.create(plain("configured", 1))
		if got := len(c.replicas("default")[0]); got != want || len(c.replicas("configured")[0]) != 1 {
			t.Errorf("%d brokers give %d replicas, want %d; configured: %v", brokers, got, want, c.replicas("configured"))
		}
		for topic := range c.image.Topics() {
			if (topic.GrowTo == 3) != (topic.Name == "default") {
				t.Errorf("%s grows to %d", topic.Name, topic.GrowTo)
			}
		}
	}
}

func TestTheAskingBrokersDefaultsWin(t *testing.T) {
	c := newCluster(t, 3)
	c.config = configWith(t, map[string]string{
		"num.partitions": "7", "offsets.topic.num.partitions": "9",
	})
	asker := configWith(t, map[string]string{
		"num.partitions": "2", "default.replication.factor": "2", "offsets.topic.segment.bytes": "2000000",
	})
	c.run(func(d *draft) {
		topics := []NewTopic{plain("a", Default), plain(metadata.OffsetsTopic, Default)}
		d.createTopics(c.config, CreateTopicsRequest{Topics: topics, Defaults: DefaultsOf(asker)}, randomTopicID)
	})
	if got := c.replicas("a"); len(got) != 2 || len(got[0]) != 2 {
		t.Errorf("replicas are %v, want two partitions of two", got)
	}
	if got := c.image.Topic(metadata.OffsetsTopic); len(got.Partitions) != 9 || got.Configs["segment.bytes"] != "2000000" {
		t.Errorf("the offsets topic has %d partitions and %v", len(got.Partitions), got.Configs)
	}
}

func TestBadNewPartitionsAreRefused(t *testing.T) {
	c := newCluster(t, 1, plain("a", 2))
	for want, requests := range map[*kerr.Error][]NewPartitions{
		kerr.UnknownTopicOrPartition: {{Topic: "b", Count: 3}},
		kerr.InvalidPartitions:       {{Topic: "a", Count: 2}, {Topic: "a", Count: 1}, {Topic: "a", Count: math.MinInt32}},
		kerr.InvalidReplicaAssignment: {
			{Topic: "a", Count: 4, Assignment: [][]int32{{1}}}, {Topic: "a", Count: 3, Assignment: [][]int32{{1, 2}}},
		},
	} {
		for _, request := range requests {
			wantErrors(t, c.extend(request), want)
		}
	}
	wantErrors(t, c.extend(NewPartitions{Topic: "a", Count: 3}, NewPartitions{Topic: "a", Count: 4}), ErrNamedTwice, ErrNamedTwice)
	if got := c.image.PartitionCount(); got != 2 {
		t.Errorf("%d partitions", got)
	}
}

func TestDeletionByNameAndByID(t *testing.T) {
	c := newCluster(t, 1, plain("a", 1), plain("b", 1), plain("c", 1), plain(metadata.OffsetsTopic, 1))
	ref := func(name string) TopicRef { return TopicRef{name, c.image.Topic(name).ID} }
	refs := []TopicRef{
		{Name: "a"}, {ID: ref("b").ID}, {Name: "c"}, {ID: ref("c").ID}, {Name: "d"}, {ID: [16]byte{1}},
		{Name: metadata.OffsetsTopic},
	}
	a, b := ref("a"), ref("b")
	outcomes := c.delete(refs...)
	var errs []error
	for _, outcome := range outcomes {
		errs = append(errs, outcome.Err)
	}
	wantErrors(t, errs, nil, nil, ErrNamedTwice, ErrNamedTwice, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID,
		kerr.InvalidTopicException)
	if outcomes[0].TopicRef != a || outcomes[1].TopicRef != b {
		t.Errorf("deleted %v", outcomes[:2])
	}
	if c.image.TopicCount() != 2 || c.image.Topic("c") == nil {
		t.Errorf("left: %v", metadata.Whole(c.image).Changed)
	}
}

func TestOffsetsTopicIsCompactedAndKeepsItsShape(t *testing.T) {
	const name = metadata.OffsetsTopic
	c := newCluster(t, 1)
	c.config.InternalTopics.Offsets.ReplicationFactor = 5
	wantErrors(t, c.create(plain(name, Default)), nil)
	wantErrors(t, c.extend(NewPartitions{Topic: name, Count: 99}), kerr.InvalidTopicException)
	for _, change := range []ConfigChange{
		{Topic: name, Replace: true},
		{Topic: name, Changes: set("cleanup.policy", "compact,delete")},
		{Topic: name, Changes: []config.Change{{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpDelete}}},
	} {
		wantErrors(t, c.alter(change), kerr.InvalidConfig)
	}
	wantErrors(t, c.alter(ConfigChange{Topic: name, Changes: set("segment.ms", "1000")}), nil)
	topic := c.image.Topic(name)
	want := map[string]string{
		"cleanup.policy": "compact", "compression.type": "producer", "segment.bytes": "104857600", "segment.ms": "1000",
	}
	if len(topic.Partitions) != int(c.config.InternalTopics.Offsets.Partitions) || topic.GrowTo != 5 || !maps.Equal(topic.Configs, want) {
		t.Errorf("%d partitions, growing to %d, %v", len(topic.Partitions), topic.GrowTo, topic.Configs)
	}
}

func TestEachInternalTopicFollowsItsOwnSettings(t *testing.T) {
	c := newCluster(t, 1)
	c.config.InternalTopics.Transactions = config.InternalTopic{Partitions: 3, SegmentBytes: 1 << 20, MinISR: 2}
	c.config.InternalTopics.ShareState = config.InternalTopic{Partitions: 4, ReplicationFactor: 2, SegmentBytes: 1 << 21}
	wantErrors(t, c.create(plain(metadata.TransactionsTopic, Default), plain(metadata.ShareStateTopic, Default)), nil, nil)
	topic := c.image.Topic(metadata.TransactionsTopic)
	want := map[string]string{
		"cleanup.policy": "compact", "compression.type": "producer", "segment.bytes": "1048576",
		"min.insync.replicas": "2", "unclean.leader.election.enable": "false",
	}
	if len(topic.Partitions) != 3 || topic.GrowTo != fullReplicas || !maps.Equal(topic.Configs, want) {
		t.Errorf("transactions: %d partitions, growing to %d, %v", len(topic.Partitions), topic.GrowTo, topic.Configs)
	}
	topic = c.image.Topic(metadata.ShareStateTopic)
	if len(topic.Partitions) != 4 || topic.GrowTo != 2 || topic.Configs["segment.bytes"] != "2097152" {
		t.Errorf("share state: %d partitions, growing to %d, %v", len(topic.Partitions), topic.GrowTo, topic.Configs)
	}
}

func TestConfigChangesAddToOrReplaceWhatIsThere(t *testing.T) {
	c := newCluster(t, 1, configured("added", "flush.ms", "1"), configured("replaced", "flush.ms", "1"), plain("twice", 1))
	wantErrors(t, c.alter(
		ConfigChange{Topic: "added", Changes: set("segment.ms", "2")},
		ConfigChange{Topic: "replaced", Replace: true, Changes: set("segment.ms", "2")},
		ConfigChange{IsBroker: true, Broker: 1, Changes: set("log.retention.ms", "3")},
		ConfigChange{IsBroker: true, Broker: metadata.AllBrokers, Changes: set("log.retention.ms", "4")},
		ConfigChange{IsBroker: true, Broker: 2},
		ConfigChange{Topic: "missing"},
		ConfigChange{Topic: "twice"}, ConfigChange{Topic: "twice"},
	), nil, nil, nil, nil, kerr.InvalidRequest, kerr.UnknownTopicOrPartition, ErrNamedTwice, ErrNamedTwice)
	want := []map[string]string{
		{"flush.ms": "1", "segment.ms": "2"}, {"segment.ms": "2"}, {"log.retention.ms": "3"}, {"log.retention.ms": "4"},
	}
	dynamic := c.image.DynamicConfig(1)
	got := []map[string]string{c.image.Topic("added").Configs, c.image.Topic("replaced").Configs, dynamic.Broker, dynamic.Cluster}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// A record that does not fit would stop the node, so no request may lead to one.
func TestEveryDecisionFitsItsImage(t *testing.T) {
	name := rapid.SampledFrom([]string{"a", "b.c", "b_c", "", "..", metadata.OffsetsTopic, "__consumer.offsets"})
	count := rapid.IntRange(-2, 4)
	assignment := rapid.SliceOfN(rapid.SliceOfN(rapid.Int32Range(0, 2), 0, 2), 0, 2)
	creations := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) NewTopic {
		if rapid.Bool().Draw(t, "assigned") {
			return assigned(name.Draw(t, "name"), assignment.Draw(t, "assignment")...)
		}
		return plain(name.Draw(t, "name"), count.Draw(t, "count"))
	}), 0, 4)
	growths := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) NewPartitions {
		return NewPartitions{name.Draw(t, "name"), count.Draw(t, "count"), assignment.Draw(t, "assignment")}
	}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t, 2)
		for range 5 {
			c.create(creations.Draw(t, "creations")...)
			c.extend(growths.Draw(t, "growths")...)
			var refs []TopicRef
			for _, name := range rapid.SliceOfN(name, 0, 3).Draw(t, "deletions") {
				if topic := c.image.Topic(name); topic != nil && rapid.Bool().Draw(t, "by id") {
					refs = append(refs, TopicRef{ID: topic.ID})
				} else {
					refs = append(refs, TopicRef{Name: name})
				}
			}
			c.delete(refs...)
			c.restart(1)
		}
	})
}
