package api

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

func (s *Server) metadata(c *Call, req *kmsg.MetadataRequest) kmsg.Response {
	resp := kmsg.NewPtrMetadataResponse()
	// Version 0 has no null list, so there the empty one means every topic.
	all := req.Topics == nil || req.Version == 0 && len(req.Topics) == 0
	var refusals map[string]error
	if s.config.AutoCreateTopics && (req.AllowAutoTopicCreation || req.Version < 4) {
		refusals = s.autoCreate(c, s.image(), req.Topics)
	}
	if partitionsAskedFor(s.image(), req, all) > maxQuickPartitions {
		c.enter(s.lanes.describing)
	}
	view := c.view()
	if all {
		resp.Topics = allTopicsMetadata(c, view)
	} else {
		resp.Topics = namedTopicsMetadata(c, view, req, refusals)
	}
	resp.ClusterID, resp.ControllerID = &s.clusterID, c.vantage().adminBroker(view.image, view.live)
	for _, e := range view.live {
		resp.Brokers = append(resp.Brokers,
			kmsg.MetadataResponseBroker{NodeID: e.NodeID, Host: e.Host, Port: e.Port, Rack: nullable(e.Rack)})
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations(c)
	}
	if req.IncludeTopicAuthorizedOperations {
		for i := range resp.Topics {
			if topic := &resp.Topics[i]; topic.Topic != nil && topic.ErrorCode != kerr.TopicAuthorizationFailed.Code {
				topic.AuthorizedOperations = c.AuthorizedOperations(kmsg.ACLResourceTypeTopic, *topic.Topic)
			}
		}
	}
	return resp
}

// maxQuickPartitions is about as many as can be described in a millisecond.
const maxQuickPartitions = 4000

func partitionsAskedFor(image *metadata.Image, req *kmsg.MetadataRequest, all bool) (count int) {
	if all {
		return image.PartitionCount()
	}
	for _, asked := range req.Topics {
		ref := metadataRef(asked)
		if topic := cmp.Or(image.Topic(ref.Name), image.TopicByID(ref.ID)); topic != nil {
			count += len(topic.Partitions)
		}
	}
	return count
}

// A view is the cluster as one reply describes it.
type view struct {
	image   *metadata.Image
	live    liveBrokers
	version int16
}

func (c *Call) view() *view {
	image := c.server.image()
	return &view{image, c.vantage().liveBrokers(image), c.header.Version}
}

// describableTopic returns the named topic, or the reason that the caller cannot see it.
// The right comes first, so that a caller without it cannot learn whether the topic exists.
func describableTopic(c *Call, image *metadata.Image, name string) (*metadata.Topic, error) {
	if err := c.permit(name); err != nil {
		return nil, err
	}
	if topic := image.Topic(name); topic != nil {
		return topic, nil
	}
	if err := metadata.CheckTopicName(name); err != nil {
		return nil, err
	}
	return nil, kerr.UnknownTopicOrPartition
}

func allTopicsMetadata(c *Call, v *view) []kmsg.MetadataResponseTopic {
	topics := make([]kmsg.MetadataResponseTopic, 0, v.image.TopicCount())
	for topic := range v.image.Topics() {
		if c.maySee(topic.Name) {
			topics = append(topics, v.topicMetadata(topic))
		}
	}
	return topics
}

// namedTopicsMetadata answers once for each topic, however often the request names it. Otherwise a small
// request could ask for a reply of any size.
func namedTopicsMetadata(
	c *Call, v *view, req *kmsg.MetadataRequest, refusals map[string]error,
) (topics []kmsg.MetadataResponseTopic) {
	seen := map[controller.TopicRef]bool{}
	for _, asked := range req.Topics {
		ref := metadataRef(asked)
		if seen[ref] {
			continue
		}
		seen[ref] = true
		reply := kmsg.NewMetadataResponseTopic()
		topic, err := findForMetadata(c, v.image, ref, req.Version)
		if err == nil {
			reply = v.topicMetadata(topic)
		} else {
			if refusal := refusals[ref.Name]; refusal != nil {
				err = refusal
			}
			reply.ErrorCode, reply.TopicID = codeFor(err), ref.ID
			if ref.ID == [16]byte{} || req.Version < firstMetadataByID {
				reply.Topic, reply.IsInternal = new(ref.Name), metadata.IsInternal(ref.Name)
			}
		}
		topics = append(topics, reply)
	}
	return topics
}

// firstMetadataByID is the first version that may ask by id. The two before it have the field, but their
// replies cannot leave out the name of a topic that is unknown.
const firstMetadataByID = 12

// metadataRef lets the id win if there is a name too, as Kafka does.
func metadataRef(asked kmsg.MetadataRequestTopic) controller.TopicRef {
	if asked.TopicID != [16]byte{} || asked.Topic == nil {
		return controller.TopicRef{ID: asked.TopicID}
	}
	return controller.TopicRef{Name: *asked.Topic}
}

func findForMetadata(c *Call, image *metadata.Image, ref controller.TopicRef, version int16) (*metadata.Topic, error) {
	if ref.ID == [16]byte{} {
		return describableTopic(c, image, ref.Name)
	}
	if version < firstMetadataByID {
		return nil, kerr.InvalidRequest
	}
	topic := image.TopicByID(ref.ID)
	if topic == nil {
		return nil, kerr.UnknownTopicID
	}
	return topic, c.permit(topic.Name)
}

// topicMetadata points into the image, which never changes, and so costs one allocation.
func (v *view) topicMetadata(topic *metadata.Topic) kmsg.MetadataResponseTopic {
	reply := kmsg.NewMetadataResponseTopic()
	reply.Topic, reply.TopicID, reply.IsInternal = &topic.Name, topic.ID, topic.Internal()
	reply.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	for n := range topic.Partitions {
		reply.Partitions[n] = v.partitionMetadata(int32(n), &topic.Partitions[n])
	}
	return reply
}

const firstMetadataWithListenerNotFound = 6 // KIP-226.

func (v *view) partitionMetadata(n int32, p *metadata.Partition) kmsg.MetadataResponseTopicPartition {
	reply := kmsg.MetadataResponseTopicPartition{
		Partition: n, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch,
		Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: v.live.offline(p.Replicas),
	}
	if v.version == 0 && len(reply.OfflineReplicas) > 0 { // Its clients expect an address for every replica.
		reply.ErrorCode, reply.Replicas, reply.ISR = kerr.ReplicaNotAvailable.Code, v.live.online(p.Replicas), v.live.online(p.ISR)
	}
	if !v.live.has(p.Leader) {
		reply.ErrorCode, reply.Leader = kerr.LeaderNotAvailable.Code, metadata.NoLeader
		if leader := v.image.Broker(p.Leader); leader != nil && !leader.Fenced && v.version >= firstMetadataWithListenerNotFound {
			reply.ErrorCode = kerr.ListenerNotFound.Code
		}
	}
	return reply
}

// autoCreateTimeoutMillis is short, because while there is no controller the rest of a reply is still of use.
const autoCreateTimeoutMillis = 2000

// autoCreate creates the missing topics and waits for them, so that the first reply already has their leaders.
// It returns the refusals that the caller should see. After any other, the topic is just unknown, and the
// caller asks again.
func (s *Server) autoCreate(c *Call, image *metadata.Image, asked []kmsg.MetadataRequestTopic) map[string]error {
	missing := missingTopics(c, image, asked)
	if len(missing) == 0 {
		return nil
	}
	errs := make([]error, len(missing))
	for i, topic := range missing {
		errs[i] = c.permitCreation(topic.Name)
	}
	s.askToCreate(c, autoCreateTimeoutMillis, missing, errs, false)
	refusals := map[string]error{}
	for i, topic := range missing {
		switch err := errs[i]; {
		case err == nil, errors.Is(err, kerr.TopicAlreadyExists):
		case errors.Is(err, errNameUnavailable):
			s.warnNotCreated(topic.Name, err)
		case errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, kerr.InvalidTopicException):
			refusals[topic.Name] = err
		default:
			s.warnNotCreated(topic.Name, err)
		}
	}
	return refusals
}

// warnNotCreated tells the operator what the client cannot be told. Clients ask again many times a second.
func (s *Server) warnNotCreated(topic string, err error) {
	s.warnings.Do(func() { s.logger.Warn("could not create a topic that a client needs", "topic", topic, "error", err) })
}

// missingTopics returns each topic that the caller asks for by a valid name and that does not exist.
func missingTopics(c *Call, image *metadata.Image, asked []kmsg.MetadataRequestTopic) (missing []controller.NewTopic) {
	seen := map[string]bool{}
	for _, topic := range asked {
		name := metadataRef(topic).Name
		if name == "" || seen[name] {
			continue
		}
		if image.Topic(name) == nil && metadata.CheckTopicName(name) == nil && c.maySee(name) {
			seen[name] = true
			missing = append(missing, defaultTopic(name))
		}
	}
	return missing
}
