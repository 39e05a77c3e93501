package conformance

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var illegalNames = []string{"", ".", "..", "../escape", "a/b", `a\b`, "a b", "a\x00b", "tópico", strings.Repeat("x", 250)}

func (c *client) tryCreate(spec kmsg.CreateTopicsRequestTopic) (code int16) {
	c.Helper()
	return only(c, call(c, 5, createTopicsRequest(spec)).Topics).ErrorCode
}

func TestCreateTopicsFillsInDefaultsAndCanOnlyValidate(t *testing.T) {
	c := parallel(t)
	topic := newName()
	spec := topicSpec(topic, -1, "retention.ms=86400000")
	spec.ReplicationFactor = -1
	dryRun := createTopicsRequest(spec)
	dryRun.ValidateOnly = true
	c.ok("a dry run", only(c, call(c, 5, dryRun).Topics).ErrorCode)
	want(c, "it exists after a dry run", c.exists(topic), false)

	created := only(c, call(c, 5, createTopicsRequest(spec)).Topics)
	c.ok("CreateTopics", created.ErrorCode)
	want(c, "partitions", created.NumPartitions, 3)
	want(c, "replication factor", created.ReplicationFactor, 1)
	c.awaitLeader(topic, 2)
	configs := map[string]setting{}
	for _, config := range created.Configs {
		configs[config.Name] = setting{orEmpty(config.Value), kmsg.ConfigSource(config.Source)}
	}
	want(c, "configs", configs, c.configs(kmsg.ConfigResourceTypeTopic, topic))
	want(c, "a default", configs["cleanup.policy"], setting{"delete", fromDefault})
	c.wantCode("a second dry run", only(c, call(c, 5, dryRun).Topics).ErrorCode, kerr.TopicAlreadyExists)
}

func TestCreateTopicsRefusesImpossibleLayouts(t *testing.T) {
	c := parallel(t)
	type assignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment
	node := c.nodeID()
	on := func(partition int32, replicas ...int32) assignment {
		return assignment{{Partition: partition, Replicas: replicas}}
	}
	for what, test := range map[string]struct {
		partitions int32
		replicas   int16
		assignment assignment
		right      *kerr.Error
	}{
		"no partitions":            {0, 1, nil, kerr.InvalidPartitions},
		"-2 partitions":            {-2, 1, nil, kerr.InvalidPartitions},
		"no replicas":              {1, 0, nil, kerr.InvalidReplicationFactor},
		"three replicas":           {1, 3, nil, kerr.InvalidReplicationFactor},
		"an assignment":            {-1, -1, on(0, node), none},
		"counts and an assignment": {1, 1, on(0, node), kerr.InvalidRequest},
		"an unknown broker":        {-1, -1, on(0, node+1), kerr.InvalidReplicaAssignment},
		"a broker twice":           {-1, -1, on(0, node, node), kerr.InvalidReplicaAssignment},
		"no broker":                {-1, -1, on(0), kerr.InvalidReplicaAssignment},
		"no partition 0":           {-1, -1, on(1, node), kerr.InvalidReplicaAssignment},
	} {
		spec := topicSpec(newName(), test.partitions)
		spec.ReplicationFactor, spec.ReplicaAssignment = test.replicas, test.assignment
		c.wantCode(what, c.tryCreate(spec), test.right)
	}
}

func TestCreateTopicsRefusesBadConfigs(t *testing.T) {
	c := parallel(t)
	for _, config := range []string{"no.such.key=1", "retention.ms=soon", "cleanup.policy=shred", "segment.bytes=1", "compression.type=rar"} {
		topic := newName()
		c.wantCode(config, c.tryCreate(topicSpec(topic, 1, config)), kerr.InvalidConfig)
		want(c, "it exists", c.exists(topic), false)
	}
}

func TestIllegalTopicNamesAreRefused(t *testing.T) {
	c := parallel(t)
	for _, name := range illegalNames {
		c.wantCode("create "+name, c.tryCreate(topicSpec(name, 1)), kerr.InvalidTopicException)
		req := metadataRequest(name)
		for _, req.AllowAutoTopicCreation = range []bool{false, true} {
			c.wantCode("describe "+name, only(c, call(c, 9, req).Topics).ErrorCode, kerr.InvalidTopicException)
		}
		c.wantCode("produce to "+name, c.produce(name, stamped(t0)).ErrorCode, kerr.UnknownTopicOrPartition)
		c.wantCode("delete "+name, only(c, call(c, 5, deleteTopicsRequest(name)).Topics).ErrorCode, kerr.UnknownTopicOrPartition)
	}
}

func TestLongestTopicNameCanBeWrittenAndDeleted(t *testing.T) {
	c := parallel(t)
	topic := c.create(topicSpec((newName() + strings.Repeat("x", 249))[:249], 1))
	c.store(topic, stamped(t0))
	want(c, "batches", len(c.readLog(topic)), 1)
	c.deleteTopic(topic)
}

func TestNamesThatDifferOnlyInDotAndUnderscoreCollide(t *testing.T) {
	c := parallel(t)
	name := newName()
	c.create(topicSpec(name+".a", 1))
	c.wantCode("CreateTopics", c.tryCreate(topicSpec(name+"_a", 1)), kerr.InvalidTopicException)
}

func TestTopicNamedTwiceIsRefusedAndOthersGoAhead(t *testing.T) {
	c := parallel(t)
	twice, once := newName(), newName()
	wanted := map[string]string{twice: kerr.InvalidRequest.Message, once: none.Message}
	got := map[string]string{}
	for _, topic := range call(c, 5, createTopicsRequest(topicSpec(twice, 1), topicSpec(once, 1), topicSpec(twice, 2))).Topics {
		got[topic.Topic] += codeName(topic.ErrorCode)
	}
	want(c, "CreateTopics", got, wanted)

	c.create(topicSpec(twice, 1))
	clear(got)
	for _, topic := range call(c, 5, deleteTopicsRequest(twice, once, twice)).Topics {
		got[orEmpty(topic.Topic)] += codeName(topic.ErrorCode)
	}
	want(c, "DeleteTopics", got, wanted)
}

func TestRecreatedTopicIsEmptyAndHasANewID(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic("retention.ms=86400000")
	c.store(topic, stamped(t0))
	oldID := c.metadata(topic).TopicID
	deleted := only(c, call(c, 6, deleteByID(oldID)).Topics)
	c.ok("DeleteTopics", deleted.ErrorCode)
	want(c, "the name in the reply", orEmpty(deleted.Topic), topic)
	c.await("the topic to go", func() bool { return !c.exists(topic) })

	c.create(topicSpec(topic, 1))
	want(c, "the id is the same", c.metadata(topic).TopicID == oldID, false)
	want(c, "log end", c.logEnd(topic), 0)
	want(c, "config source", c.topicConfig(topic, "retention.ms").Source, fromDefault)
	c.wantUnknownID(oldID)
}

func deleteByID(id [16]byte) *kmsg.DeleteTopicsRequest {
	return &kmsg.DeleteTopicsRequest{TimeoutMillis: foreverMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}}
}

func metadataByID(id [16]byte) *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}
}

func (c *client) wantUnknownID(id [16]byte) {
	c.Helper()
	produce, fetch, commit := produceRequest("", 0, stamped(t0)), fetchRequest("", 0, 0), commitRequest(c.newGroup(), 1, "")
	produce.Topics[0].TopicID, fetch.Topics[0].TopicID, commit.Topics[0].TopicID = id, id, id
	c.wantCode("Produce", c.produceWith(13, produce).ErrorCode, kerr.UnknownTopicID)
	c.wantCode("Fetch", c.onlyFetched(call(c, 13, fetch)).ErrorCode, kerr.UnknownTopicID)
	c.wantCode("OffsetCommit", c.commitWith(10, commit), kerr.UnknownTopicID)
	c.wantCode("Metadata", only(c, call(c, 12, metadataByID(id)).Topics).ErrorCode, kerr.UnknownTopicID)
	c.wantCode("DeleteTopics", only(c, call(c, 6, deleteByID(id)).Topics).ErrorCode, kerr.UnknownTopicID)
}

func TestInventedTopicIDIsUnknownEverywhere(t *testing.T) {
	parallel(t).wantUnknownID(unknownID)
}

func createPartitionsRequest(topic string, count int32) *kmsg.CreatePartitionsRequest {
	return &kmsg.CreatePartitionsRequest{TimeoutMillis: foreverMillis, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: count}}}
}

func TestCreatePartitionsOnlyGrowsATopic(t *testing.T) {
	c := parallel(t)
	topic, node := c.create(topicSpec(newName(), 2)), c.nodeID()
	c.store(topic, stamped(t0))
	try := func(req *kmsg.CreatePartitionsRequest) int16 { return only(c, call(c, 3, req).Topics).ErrorCode }
	assigned := func(count, replica int32) *kmsg.CreatePartitionsRequest {
		req := createPartitionsRequest(topic, count)
		req.Topics[0].Assignment = []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{replica}}}
		return req
	}
	c.wantCode("fewer", try(createPartitionsRequest(topic, 1)), kerr.InvalidPartitions)
	c.wantCode("as many", try(createPartitionsRequest(topic, 2)), kerr.InvalidPartitions)
	c.wantCode("an unknown topic", try(createPartitionsRequest(newName(), 2)), kerr.UnknownTopicOrPartition)
	c.wantCode("too few assignments", try(assigned(4, node)), kerr.InvalidReplicaAssignment)
	c.wantCode("an unknown broker", try(assigned(3, node+1)), kerr.InvalidReplicaAssignment)
	dryRun := createPartitionsRequest(topic, 9)
	dryRun.ValidateOnly = true
	c.wantCode("a dry run", try(dryRun), none)

	c.ok("an assignment", try(assigned(3, node)))
	c.ok("a count", try(createPartitionsRequest(topic, 4)))
	c.awaitLeader(topic, 3)
	want(c, "partitions", len(c.metadata(topic).Partitions), 4)
	c.wantCode("a write to a new one", c.produceWith(9, produceRequest(topic, 3, stamped(t0))).ErrorCode, none)
	want(c, "the end of an old one", c.logEnd(topic), 1)
}
