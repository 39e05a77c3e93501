package controller

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// Default asks for the broker's default number of partitions or replicas.
const Default = -1

// NewTopic describes a topic to create.
type NewTopic struct {
	Name string
	// Partitions and ReplicationFactor may be [Default], and must be if there is an Assignment.
	Partitions, ReplicationFactor int
	// Assignment lists the brokers of each partition, with its leader first.
	Assignment [][]int32
	Configs    map[string]string
}

// Created is the outcome for one [NewTopic]. Unless Err is set, it describes the topic as it was made.
type Created struct {
	ID                            [16]byte
	Partitions, ReplicationFactor int
	Configs                       map[string]string
	Err                           error
}

// CreateTopics creates each topic that is valid, or with validateOnly only says what it would do.
// An internal topic gets the defaults and settings that its coordinator needs.
// Here and in the other methods, outcomes are in the order of the request, and an error stands for all of them.
func (c *Controller) CreateTopics(ctx context.Context, topics []NewTopic, validateOnly bool) ([]Created, error) {
	return commit(ctx, c, func(image *metadata.Image) ([]Created, []metadata.Record) {
		outcomes, records := createTopics(image, c.opts.Config, topics, randomTopicID)
		return outcomes, unless(validateOnly, records)
	})
}

func unless(validateOnly bool, records []metadata.Record) []metadata.Record {
	if validateOnly {
		return nil
	}
	return records
}

// randomTopicID avoids ids that print with a leading dash, which a command line would take for a flag.
func randomTopicID() (id [16]byte) {
	for {
		_, _ = rand.Read(id[:]) // It never fails.
		if metadata.FormatID(id)[0] != '-' {
			return id
		}
	}
}

// countBy returns how many items have each key. Kafka refuses every mention of what a request names twice.
func countBy[T any, K comparable](items []T, key func(T) K) map[K]int {
	counts := make(map[K]int, len(items))
	for _, item := range items {
		counts[key(item)]++
	}
	return counts
}

// ErrNamedTwice refuses a topic or broker that one request names more than once.
var ErrNamedTwice = wire.Errorf(kerr.InvalidRequest, "the request names this more than once; name it just once")

func createTopics(
	image *metadata.Image, cfg *config.Config, topics []NewTopic, newID func() [16]byte,
) (outcomes []Created, records []metadata.Record) {
	c := creation{image: image, config: cfg, placer: newPlacer(image), made: map[string]string{}}
	mentions := countBy(topics, func(t NewTopic) string { return t.Name })
	outcomes = make([]Created, len(topics))
	for i, request := range topics {
		if mentions[request.Name] > 1 {
			outcomes[i].Err = ErrNamedTwice
			continue
		}
		topic, err := c.create(request)
		if err != nil {
			outcomes[i].Err = err
			continue
		}
		topic.ID = newID()
		records = append(records, &metadata.TopicRecord{Topic: topic})
		outcomes[i] = Created{
			ID:                topic.ID,
			Partitions:        len(topic.Partitions),
			ReplicationFactor: len(topic.Partitions[0].Replicas),
			Configs:           topic.Configs,
		}
	}
	return outcomes, records
}

// creation is the state of one CreateTopics request.
type creation struct {
	image  *metadata.Image
	config *config.Config
	placer *placer
	made   map[string]string // The names of the topics accepted so far, by metric name.
}

func (c *creation) create(request NewTopic) (metadata.Topic, error) {
	if err := c.checkName(request.Name); err != nil {
		return metadata.Topic{}, err
	}
	defaults := defaultsFor(request.Name, c.config, len(c.placer.brokers))
	topic := metadata.Topic{Name: request.Name, Configs: defaults.overlay(request.Configs)}
	if err := cmp.Or(config.ValidateTopic(topic.Configs), checkInternalConfigs(topic.Name, topic.Configs)); err != nil {
		return metadata.Topic{}, err
	}
	c.placer.internal = topic.Internal()
	var err error
	if len(request.Assignment) > 0 {
		topic.Partitions, err = c.assign(request)
	} else {
		topic.Partitions, err = c.spread(request, defaults)
		topic.DefaultReplication = request.ReplicationFactor == Default && defaults.replicationFactor == 0
	}
	if err != nil {
		return metadata.Topic{}, err
	}
	c.made[metadata.MetricName(topic.Name)] = topic.Name
	return topic, nil
}

func (c *creation) checkName(name string) error {
	if err := cmp.Or(metadata.CheckTopicName(name), checkNotReserved(name)); err != nil {
		return err
	}
	other := c.made[metadata.MetricName(name)]
	if topic := c.image.TopicByMetricName(name); topic != nil {
		other = topic.Name
	}
	switch other {
	case "":
		return nil
	case name:
		// Kafka's very words, because applications look for them.
		return wire.Errorf(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	}
	return wire.Errorf(kerr.InvalidTopicException,
		"topic %q collides with %q, because metrics do not tell '.' from '_'; choose another name", name, other)
}

func (c *creation) assign(request NewTopic) ([]metadata.Partition, error) {
	if request.Partitions != Default || request.ReplicationFactor != Default {
		return nil, wire.Errorf(kerr.InvalidRequest,
			"with a replica assignment, the number of partitions and the replication factor must both be -1")
	}
	return c.placer.assign(request.Assignment, len(request.Assignment[0]))
}

func (c *creation) spread(request NewTopic, defaults topicDefaults) ([]metadata.Partition, error) {
	count, replicationFactor := request.Partitions, request.ReplicationFactor
	if count == Default {
		count = defaults.partitions
	}
	if replicationFactor == Default {
		replicationFactor = cmp.Or(defaults.replicationFactor, c.placer.defaultReplicationFactor())
	}
	switch {
	case replicationFactor < 1:
		return nil, wire.Errorf(kerr.InvalidReplicationFactor,
			"the replication factor is %d; it must be at least 1, or -1 for the default", replicationFactor)
	case count < 1:
		return nil, wire.Errorf(kerr.InvalidPartitions,
			"the number of partitions is %d; it must be at least 1, or -1 for the default", count)
	}
	return c.placer.spread(count, replicationFactor)
}
