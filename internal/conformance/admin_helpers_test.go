package conformance

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// unknownID is the id of no topic.
var unknownID = [16]byte{0xde, 0xad, 15: 1}

// topicSpec describes a topic to create. Each config is "key=value".
func topicSpec(name string, partitions int32, configs ...string) kmsg.CreateTopicsRequestTopic {
	spec := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	return spec
}

func createTopicsRequest(specs ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{TimeoutMillis: foreverMillis, Topics: specs}
}

// create creates a topic, waits until all of it is served, and returns its name.
func (c *client) create(spec kmsg.CreateTopicsRequestTopic) string {
	c.Helper()
	c.ok("CreateTopics", only(c, call(c, 5, createTopicsRequest(spec)).Topics).ErrorCode)
	for n := range spec.NumPartitions {
		c.awaitLeader(spec.Topic, n)
	}
	return spec.Topic
}

// newTopic creates a topic of one partition.
func (c *client) newTopic(configs ...string) string {
	c.Helper()
	return c.create(topicSpec(newName(), 1, configs...))
}

func deleteTopicsRequest(names ...string) *kmsg.DeleteTopicsRequest {
	return &kmsg.DeleteTopicsRequest{TimeoutMillis: foreverMillis, TopicNames: names}
}

func (c *client) deleteTopic(name string) {
	c.Helper()
	c.ok("DeleteTopics", only(c, call(c, 5, deleteTopicsRequest(name)).Topics).ErrorCode)
	c.await("the topic to go", func() bool { return !c.exists(name) })
}

func metadataRequest(names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

// metadata describes one topic, and does not create it.
func (c *client) metadata(topic string) kmsg.MetadataResponseTopic {
	c.Helper()
	return only(c, call(c, 12, metadataRequest(topic)).Topics)
}

func (c *client) exists(topic string) bool {
	c.Helper()
	return c.metadata(topic).ErrorCode == 0
}

func (c *client) nodeID() int32 {
	c.Helper()
	return only(c, call(c, 12, metadataRequest()).Brokers).NodeID
}

func describeConfigsRequest(kind kmsg.ConfigResourceType, name string, keys ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kind, ResourceName: name, ConfigNames: keys},
	}}
}

// setting is a config's value and where it comes from.
type setting struct {
	Value  string
	Source kmsg.ConfigSource
}

const (
	fromTopic   = kmsg.ConfigSourceDynamicTopicConfig
	fromStatic  = kmsg.ConfigSourceStaticBrokerConfig
	fromDefault = kmsg.ConfigSourceDefaultConfig
)

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// configs describes the given keys of a resource, or all of them.
func (c *client) configs(kind kmsg.ConfigResourceType, name string, keys ...string) map[string]setting {
	c.Helper()
	resource := only(c, call(c, 4, describeConfigsRequest(kind, name, keys...)).Resources)
	c.ok("DescribeConfigs", resource.ErrorCode)
	all := map[string]setting{}
	for _, config := range resource.Configs {
		all[config.Name] = setting{orEmpty(config.Value), config.Source}
	}
	return all
}

func (c *client) topicConfig(topic, key string) setting {
	c.Helper()
	return c.configs(kmsg.ConfigResourceTypeTopic, topic, key)[key]
}

func (c *client) awaitTopicConfig(topic, key string, wanted setting) {
	c.Helper()
	c.await(key+" to be "+wanted.Value+" from "+wanted.Source.String(), func() bool { return c.topicConfig(topic, key) == wanted })
}

func alterTopicRequest(topic string, op kmsg.IncrementalAlterConfigOp, key, value string) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Op: op, Value: &value}},
	}}}
}

func (c *client) alter(req *kmsg.IncrementalAlterConfigsRequest) (code int16) {
	c.Helper()
	return only(c, call(c, 1, req).Resources).ErrorCode
}

func (c *client) setTopicConfig(topic, key, value string) (code int16) {
	c.Helper()
	return c.alter(alterTopicRequest(topic, kmsg.IncrementalAlterConfigOpSet, key, value))
}

// replaceTopicRequest leaves the topic with one config of its own.
func replaceTopicRequest(topic, key, value string) *kmsg.AlterConfigsRequest {
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: key, Value: &value}},
	}}}
}
