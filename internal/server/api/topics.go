package api

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

func (s *Server) createTopics(c *Call, req *kmsg.CreateTopicsRequest) kmsg.Response {
	asked, errs := distinct(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	topics := make([]controller.NewTopic, len(asked))
	for i, t := range asked {
		assignment, assignmentErr := assignmentOf(t.ReplicaAssignment)
		configs, configsErr := configsOf(t.Configs)
		errs[i] = cmp.Or(errs[i], c.permitCreation(t.Topic), configsErr, assignmentErr)
		topics[i] = controller.NewTopic{
			Name: t.Topic, Partitions: int(t.NumPartitions), ReplicationFactor: int(t.ReplicationFactor),
			Assignment: assignment, Configs: configs,
		}
	}
	outcomes := s.askToCreate(c, req.TimeoutMillis, topics, errs, req.ValidateOnly)

	resp := kmsg.NewPtrCreateTopicsResponse()
	plain := map[int][]kmsg.CreateTopicsResponseTopicConfig{} // By MinISR, because a request may make thousands of topics with no settings.
	image := s.image()
	listTopic := s.topicLister(image)
	for i, created := range outcomes {
		reply := kmsg.NewCreateTopicsResponseTopic()
		reply.Topic, reply.TopicID = topics[i].Name, created.ID
		reply.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
		if errs[i] != nil {
			reply.ErrorCode, reply.ErrorMessage = codeFor(errs[i]), messageFor(errs[i])
		} else if !c.may(onTopic(kmsg.ACLOperationDescribeConfigs), reply.Topic) {
			reply.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
		} else {
			reply.NumPartitions, reply.ReplicationFactor = int32(created.Partitions), int16(created.ReplicationFactor)
			reply.Configs = createdConfigs(created, minISROf(image.TopicByID(created.ID)), listTopic, plain)
		}
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}

// errNameUnavailable stands in for a refusal that would name a topic which the client may not describe.
var errNameUnavailable = wire.Errorf(kerr.InvalidTopicException,
	"this name is not available, because metrics do not tell '.' from '_'; choose another")

// askToCreate is [askController] for new topics. It moves the controller's refusals into errs.
func (s *Server) askToCreate(
	c *Call, timeoutMillis int32, topics []controller.NewTopic, errs []error, validateOnly bool,
) []controller.Created {
	charged := admitMutations(c, topics, errs, validateOnly, (*Server).partitionsToCreate)
	outcomes := askController(c, timeoutMillis, topics, errs,
		func(ctx context.Context, topics []controller.NewTopic) ([]controller.Created, error) {
			reply, err := s.controller.CreateTopics(ctx,
				controller.CreateTopicsRequest{Topics: topics, ValidateOnly: validateOnly, Defaults: controller.DefaultsOf(s.config)})
			return reply.Topics, err
		})
	for i, created := range outcomes {
		if errs[i] = cmp.Or(errs[i], created.Err); created.Rival != "" && !c.maySee(created.Rival) {
			errs[i] = errNameUnavailable
		}
		if charged.settle(i, errs[i]); errs[i] == nil && !metadata.IsInternal(topics[i].Name) {
			charged.recount(i, created.Partitions)
		}
	}
	return outcomes
}

// assignmentOf puts the assigned partitions in order.
func assignmentOf(given []kmsg.CreateTopicsRequestTopicReplicaAssignment) ([][]int32, error) {
	assignment, seen := make([][]int32, len(given)), make([]bool, len(given))
	for _, a := range given {
		if a.Partition < 0 || int(a.Partition) >= len(given) || seen[a.Partition] {
			return nil, wire.Errorf(kerr.InvalidReplicaAssignment,
				"the assignment must name each partition from 0 to %d once, but %d is repeated or out of that range",
				len(given)-1, a.Partition)
		}
		assignment[a.Partition], seen[a.Partition] = a.Replicas, true
	}
	return assignment, nil
}

func configsOf(given []kmsg.CreateTopicsRequestTopicConfig) (map[string]string, error) {
	configs := make(map[string]string, len(given))
	for _, entry := range given {
		if entry.Value == nil {
			return nil, wire.Errorf(kerr.InvalidConfig, "%.200q has no value; give it one, or leave it out", entry.Name)
		}
		configs[entry.Name] = *entry.Value
	}
	return configs, nil
}

// createdConfigs lists what DescribeConfigs would for a new topic. It shares the lists of topics with no settings through plain.
func createdConfigs(
	created controller.Created, minISR int, listTopic topicLister, plain map[int][]kmsg.CreateTopicsResponseTopicConfig,
) []kmsg.CreateTopicsResponseTopicConfig {
	if len(created.Configs) > 0 {
		return createdEntries(listTopic(created.Configs, minISR))
	}
	if plain[minISR] == nil {
		plain[minISR] = createdEntries(listTopic(nil, minISR))
	}
	return plain[minISR]
}

func createdEntries(entries []config.Entry) []kmsg.CreateTopicsResponseTopicConfig {
	configs := make([]kmsg.CreateTopicsResponseTopicConfig, len(entries))
	for i, e := range entries {
		configs[i] = kmsg.CreateTopicsResponseTopicConfig{
			Name: e.Name, Value: e.Value, ReadOnly: e.ReadOnly, Source: int8(e.Source), IsSensitive: e.Sensitive,
		}
	}
	return configs
}

func defaultTopic(name string) controller.NewTopic {
	return controller.NewTopic{Name: name, Partitions: controller.Default, ReplicationFactor: controller.Default}
}

func (s *Server) createPartitions(c *Call, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	asked, errs := distinct(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	topics := make([]controller.NewPartitions, len(asked))
	for i, t := range asked {
		errs[i] = cmp.Or(errs[i], c.permit(t.Topic))
		topics[i] = controller.NewPartitions{Topic: t.Topic, Count: int(t.Count)}
		for _, a := range t.Assignment {
			topics[i].Assignment = append(topics[i].Assignment, a.Replicas)
		}
	}
	charged := admitMutations(c, topics, errs, req.ValidateOnly, (*Server).partitionsToAdd)
	refusals := askController(c, req.TimeoutMillis, topics, errs,
		func(ctx context.Context, topics []controller.NewPartitions) ([]error, error) {
			reply, err := s.controller.CreatePartitions(ctx, controller.CreatePartitionsRequest{Topics: topics, ValidateOnly: req.ValidateOnly})
			return reply.Errs, err
		})
	resp := kmsg.NewPtrCreatePartitionsResponse()
	for i, topic := range topics {
		err := cmp.Or(errs[i], refusals[i])
		charged.settle(i, err)
		resp.Topics = append(resp.Topics,
			kmsg.CreatePartitionsResponseTopic{Topic: topic.Topic, ErrorCode: codeFor(err), ErrorMessage: messageFor(err)})
	}
	return resp
}

// deletion is a topic as DeleteTopics names it, where an empty name is not the same as none.
type deletion struct {
	controller.TopicRef
	named bool
}

func (s *Server) deleteTopics(c *Call, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	asked, errs := distinct(deletionsOf(req), func(d deletion) deletion { return d })
	topics := make([]controller.TopicRef, len(asked))
	for i, d := range asked {
		if topics[i], errs[i] = d.TopicRef, cmp.Or(s.checkDeletionEnabled(req.Version), errs[i]); errs[i] == nil {
			topics[i], errs[i] = s.checkDeletion(c, d)
		}
	}
	charged := admitMutations(c, topics, errs, false, (*Server).partitionsToDelete)
	outcomes := askController(c, req.TimeoutMillis, topics, errs,
		func(ctx context.Context, topics []controller.TopicRef) ([]controller.Deleted, error) {
			reply, err := s.controller.DeleteTopics(ctx, controller.DeleteTopicsRequest{Topics: topics})
			return reply.Topics, err
		})
	resp := kmsg.NewPtrDeleteTopicsResponse()
	for i, deleted := range outcomes {
		if errs[i] != nil {
			deleted = controller.Deleted{TopicRef: topics[i], Err: errs[i]}
		}
		charged.settle(i, deleted.Err)
		reply := kmsg.DeleteTopicsResponseTopic{
			TopicID: deleted.ID, ErrorCode: codeFor(deleted.Err), ErrorMessage: messageFor(deleted.Err),
		}
		if asked[i].named || deleted.Name != "" {
			reply.Topic = new(deleted.Name)
		}
		resp.Topics = append(resp.Topics, reply)
	}
	return resp
}

func deletionsOf(req *kmsg.DeleteTopicsRequest) (deletions []deletion) {
	for _, name := range req.TopicNames {
		deletions = append(deletions, deletion{controller.TopicRef{Name: name}, true})
	}
	for _, t := range req.Topics {
		d := deletion{controller.TopicRef{ID: t.TopicID}, t.Topic != nil}
		if d.named {
			d.Name = *t.Topic
		}
		deletions = append(deletions, d)
	}
	return deletions
}

func (s *Server) checkDeletionEnabled(version int16) error {
	if s.config.DeleteTopicEnable {
		return nil
	}
	kind := kerr.TopicDeletionDisabled
	if version < 3 { // Older clients do not know that code.
		kind = kerr.InvalidRequest
	}
	return wire.Errorf(kind, "topics cannot be deleted while delete.topic.enable is false")
}

// checkDeletion returns the topic as the client may know it.
func (s *Server) checkDeletion(c *Call, d deletion) (controller.TopicRef, error) {
	if hasID := d.ID != [16]byte{}; hasID == d.named {
		return d.TopicRef, wire.Errorf(kerr.InvalidRequest, "give either the name or the id of a topic to delete")
	}
	if c.mayOnCluster(kmsg.ACLOperationDelete) {
		return d.TopicRef, nil
	}
	topic, missing := d.Find(s.image())
	if d.named {
		if err := c.Authorize(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, d.Name); err != nil {
			return d.TopicRef, err
		}
		if err := c.permit(d.Name); err != nil {
			return d.TopicRef, cmp.Or(missing, err)
		}
		return d.TopicRef, nil // The controller may know of it already.
	}
	if missing != nil {
		return d.TopicRef, missing
	}
	if c.maySee(topic.Name) {
		d.Name = topic.Name
	}
	return d.TopicRef, c.permit(topic.Name)
}
