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
	// Rival is the topic, if there is one, whose name is too like this one for both to exist. Err may name it.
	Rival string
}

// CreateTopics creates each topic that is valid. An internal one gets the settings that its coordinator needs.
// Here and in the other methods, an error that is returned stands for every item of the request.
func (c *Controller) CreateTopics(ctx context.Context, req CreateTopicsRequest) (CreateTopicsReply, error) {
	return answer(ctx, c, func(d *draft) (CreateTopicsReply, error) {
		return d.createTopics(c.config, req, randomTopicID), d.checkSize()
	})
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

func (d *draft) createTopics(cfg *config.Config, req CreateTopicsRequest, newID func() [16]byte) CreateTopicsReply {
	c := creation{image: d.image, defaults: req.Defaults.or(cfg), placer: newPlacer(d), made: map[string]string{}}
	mentions := countBy(req.Topics, func(t NewTopic) string { return t.Name })
	outcomes := make([]Created, len(req.Topics))
	for i, request := range req.Topics {
		if mentions[request.Name] > 1 {
			outcomes[i].Err = ErrNamedTwice
			continue
		}
		topic, err := c.create(request)
		if err != nil {
			outcomes[i].Err = err
			if other := d.image.TopicByMetricName(request.Name); other != nil && other.Name != request.Name {
				outcomes[i].Rival = other.Name
			}
			continue
		}
		topic.ID = newID()
		if !req.ValidateOnly {
			d.add(&metadata.TopicRecord{Topic: topic})
		}
		outcomes[i] = Created{
			ID:                topic.ID,
			Partitions:        len(topic.Partitions),
			ReplicationFactor: len(topic.Partitions[0].Replicas),
			Configs:           topic.Configs,
		}
	}
	return CreateTopicsReply{outcomes}
}

// creation is the state of one CreateTopics request.
type creation struct {
	image    *metadata.Image
	defaults Defaults
	placer   *placer
	made     map[string]string // The names of the topics accepted so far, by metric name.
}

func (c *creation) create(request NewTopic) (metadata.Topic, error) {
	if err := c.checkName(request.Name); err != nil {
		return metadata.Topic{}, err
	}
	defaults := c.defaults.forTopic(request.Name)
	topic := metadata.Topic{Name: request.Name, Configs: defaults.overlay(request.Configs)}
	if err := cmp.Or(config.ValidateTopic(topic.Configs), checkInternalConfigs(topic.Name, topic.Configs)); err != nil {
		return metadata.Topic{}, err
	}
	var err error
	if len(request.Assignment) > 0 {
		topic.Partitions, err = c.assign(&topic, request)
	} else {
		if request.ReplicationFactor == Default {
			topic.GrowTo = int32(defaults.growTo)
		}
		topic.Partitions, err = c.spread(&topic, request, defaults)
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

func (c *creation) assign(topic *metadata.Topic, request NewTopic) ([]metadata.Partition, error) {
	if request.Partitions != Default || request.ReplicationFactor != Default {
		return nil, wire.Errorf(kerr.InvalidRequest,
			"with a replica assignment, the number of partitions and the replication factor must both be -1")
	}
	return c.placer.assign(topic, request.Assignment, len(request.Assignment[0]))
}

func (c *creation) spread(topic *metadata.Topic, request NewTopic, defaults topicDefaults) ([]metadata.Partition, error) {
	count, replicationFactor := request.Partitions, request.ReplicationFactor
	if count == Default {
		count = defaults.partitions
	}
	if replicationFactor == Default {
		replicationFactor = cmp.Or(defaults.replicationFactor, c.placer.grownSize(topic), 1)
	}
	switch {
	case replicationFactor < 1:
		return nil, wire.Errorf(kerr.InvalidReplicationFactor,
			"the replication factor is %d; it must be at least 1, or -1 for the default", replicationFactor)
	case count < 1:
		return nil, wire.Errorf(kerr.InvalidPartitions,
			"the number of partitions is %d; it must be at least 1, or -1 for the default", count)
	}
	return c.placer.spread(topic, count, replicationFactor)
}
