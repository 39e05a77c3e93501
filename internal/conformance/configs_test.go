package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestConfigSourcesAndSynonymsShowWhatWasSet(t *testing.T) {
	c := parallel(t)
	set, unset := c.newTopic("cleanup.policy=delete"), c.newTopic()
	describe := func(topic string, synonyms bool) []string {
		req := describeConfigsRequest(kmsg.ConfigResourceTypeTopic, topic, "cleanup.policy")
		req.IncludeSynonyms = synonyms
		config := only(c, only(c, call(c, 2, req).Resources).Configs)
		got := []string{fmt.Sprintf("source %d", config.Source)}
		for _, synonym := range config.ConfigSynonyms {
			got = append(got, fmt.Sprintf("%s=%s from %d", synonym.Name, orEmpty(synonym.Value), synonym.Source))
		}
		return got
	}
	want(c, "set", describe(set, true), []string{"source 1", "cleanup.policy=delete from 1", "log.cleanup.policy=delete from 5"})
	want(c, "set, without synonyms", describe(set, false), []string{"source 1"})
	want(c, "unset", describe(unset, true), []string{"source 5", "log.cleanup.policy=delete from 5"})
	want(c, "unset, without synonyms", describe(unset, false), []string{"source 5"})

	c.ok("set the default value", c.setTopicConfig(unset, "cleanup.policy", "delete"))
	c.awaitTopicConfig(unset, "cleanup.policy", setting{"delete", fromTopic})
}

func TestAlterConfigsReplacesAllAndTakesEffectAtOnce(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic("cleanup.policy=compact", "flush.ms=100")
	c.store(topic, series(5, 10))
	c.ok("AlterConfigs", only(c, call(c, 1, replaceTopicRequest(topic, "cleanup.policy", "delete")).Resources).ErrorCode)
	c.awaitTopicConfig(topic, "flush.ms", setting{"9223372036854775807", fromDefault})
	c.await("the policy to apply", func() bool { return c.deleteRecords(topic, 2).ErrorCode != kerr.PolicyViolation.Code })
	want(c, "low watermark", c.trim(topic, 2), 2)

	c.ok("IncrementalAlterConfigs", c.setTopicConfig(topic, "delete.retention.ms", "1"))
	c.awaitTopicConfig(topic, "delete.retention.ms", setting{"1", fromTopic})
	want(c, "the key set before", c.topicConfig(topic, "cleanup.policy"), setting{"delete", fromTopic})
	c.wantCode("an unknown key", c.setTopicConfig(topic, "no.such.key", "1"), kerr.InvalidConfig)
}

func TestIncrementalAlterConfigsEditsListsAndDeletesKeys(t *testing.T) {
	c := parallel(t)
	const key = "cleanup.policy"
	topic := c.newTopic()
	for _, step := range []struct {
		op     kmsg.IncrementalAlterConfigOp
		value  string
		wanted setting
	}{
		{kmsg.IncrementalAlterConfigOpAppend, "compact", setting{"delete,compact", fromTopic}},
		{kmsg.IncrementalAlterConfigOpAppend, "compact", setting{"delete,compact", fromTopic}},
		{kmsg.IncrementalAlterConfigOpSubtract, "delete", setting{"compact", fromTopic}},
		{kmsg.IncrementalAlterConfigOpDelete, "", setting{"delete", fromDefault}},
	} {
		c.ok(step.op.String(), c.alter(alterTopicRequest(topic, step.op, key, step.value)))
		c.awaitTopicConfig(topic, key, step.wanted)
	}
}

func TestRefusedOrDryConfigChangeChangesNothing(t *testing.T) {
	c := parallel(t)
	const key, set = "retention.ms", kmsg.IncrementalAlterConfigOpSet
	topic := c.newTopic()
	withSecond := func(name string) *kmsg.IncrementalAlterConfigsRequest {
		req := alterTopicRequest(topic, set, key, "5000")
		req.Resources[0].Configs = append(req.Resources[0].Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: new("1")})
		return req
	}
	dryRun, null := alterTopicRequest(topic, set, key, "5000"), alterTopicRequest(topic, set, key, "")
	dryRun.ValidateOnly = true
	null.Resources[0].Configs[0].Value = nil

	c.wantCode("a dry run", c.alter(dryRun), none)
	c.wantCode("a null value", c.alter(null), kerr.InvalidRequest)
	c.wantCode("a key twice", c.alter(withSecond(key)), kerr.InvalidRequest)
	c.wantCode("a good key and a bad one", c.alter(withSecond("no.such.key")), kerr.InvalidConfig)
	c.wantCode("a bad value", c.setTopicConfig(topic, key, "soon"), kerr.InvalidConfig)
	c.wantCode("an append to a number", c.alter(alterTopicRequest(topic, kmsg.IncrementalAlterConfigOpAppend, key, "1")), kerr.InvalidConfig)
	c.wantCode("an unknown topic", c.setTopicConfig(newName(), key, "5000"), kerr.UnknownTopicOrPartition)

	c.ok("a later change", c.setTopicConfig(topic, "segment.ms", "5000"))
	c.awaitTopicConfig(topic, "segment.ms", setting{"5000", fromTopic})
	want(c, key, c.topicConfig(topic, key), setting{"604800000", fromDefault})
}

func TestDescribeConfigsGivesAllOfABrokersKeysOrThoseAskedFor(t *testing.T) {
	c := parallel(t)
	all := c.configs(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(c.nodeID())))
	want(c, "num.partitions", all["num.partitions"], setting{"3", fromStatic})
	want(c, "default.replication.factor", all["default.replication.factor"].Value, "1")
	want(c, "auto.create.topics.enable", all["auto.create.topics.enable"].Value, "true")

	topic := c.newTopic("cleanup.policy=compact")
	want(c, "one key", c.configs(kmsg.ConfigResourceTypeTopic, topic, "cleanup.policy"), map[string]setting{"cleanup.policy": {"compact", fromTopic}})
	want(c, "an unknown key", c.configs(kmsg.ConfigResourceTypeTopic, topic, "no.such.key"), nil)
}

func TestDescribeConfigsRefusesUnknownResources(t *testing.T) {
	c := parallel(t)
	code := func(kind kmsg.ConfigResourceType, name string) int16 {
		return only(c, call(c, 4, describeConfigsRequest(kind, name)).Resources).ErrorCode
	}
	c.wantCode("an unknown topic", code(kmsg.ConfigResourceTypeTopic, newName()), kerr.UnknownTopicOrPartition)
	c.wantCode("an illegal name", code(kmsg.ConfigResourceTypeTopic, ".."), kerr.InvalidTopicException)
	c.wantCode("another broker", code(kmsg.ConfigResourceTypeBroker, "999"), kerr.InvalidRequest)
	c.wantCode("a broker by name", code(kmsg.ConfigResourceTypeBroker, "first"), kerr.InvalidRequest)
}

func TestClusterDefaultReachesTopicsUntilItIsDeleted(t *testing.T) {
	c := dial(t) // Alone, since every topic sees the change.
	topic := c.newTopic()
	alterDefault := func(op kmsg.IncrementalAlterConfigOp) {
		req := alterTopicRequest("", op, "message.max.bytes", "1000")
		req.Resources[0].ResourceType = kmsg.ConfigResourceTypeBroker
		c.ok(op.String(), c.alter(req))
	}
	awaitProduce := func(right *kerr.Error) {
		c.await(right.Message, func() bool { return c.produce(topic, series(1, 2000)).ErrorCode == right.Code })
	}
	defer awaitProduce(none)
	defer alterDefault(kmsg.IncrementalAlterConfigOpDelete)

	alterDefault(kmsg.IncrementalAlterConfigOpSet)
	wanted := setting{"1000", kmsg.ConfigSourceDynamicDefaultBrokerConfig}
	c.awaitTopicConfig(topic, "max.message.bytes", wanted)
	want(c, "the cluster's default", c.configs(kmsg.ConfigResourceTypeBroker, "")["message.max.bytes"], wanted)
	awaitProduce(kerr.MessageTooLarge)
}

func TestListConfigResourcesFiltersByType(t *testing.T) {
	c := parallel(t)
	const topics, brokers = int8(kmsg.ConfigResourceTypeTopic), int8(kmsg.ConfigResourceTypeBroker)
	topic, node := c.newTopic(), strconv.Itoa(int(c.nodeID()))
	lists := func(version int16, types ...int8) [2]bool {
		reply := call(c, version, &kmsg.ListConfigResourcesRequest{ResourceTypes: types})
		c.ok("ListConfigResources", reply.ErrorCode)
		has := func(kind int8, name string) bool {
			return slices.ContainsFunc(reply.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool {
				return r.Name == name && (version == 0 || r.Type == kind)
			})
		}
		return [2]bool{has(topics, topic), has(brokers, node)}
	}
	want(c, "no filter", lists(1), [2]bool{true, true})
	want(c, "topics", lists(1, topics), [2]bool{true, false})
	want(c, "brokers", lists(1, brokers), [2]bool{false, true})
	want(c, "version 0, which knows only client metrics", lists(0), [2]bool{false, false})
	c.wantCode("an unknown type", call(c, 1, &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{99}}).ErrorCode, kerr.UnsupportedVersion)
}
