package api

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/auth"
	"github.com/klamm-io/klamm/internal/server/certs"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxRepeatedDescriptions keeps a small request that names one resource many times from making a huge reply.
const maxRepeatedDescriptions = 100

// A configResource is something that has settings.
type configResource struct {
	kind kmsg.ConfigResourceType
	name string // For a broker, its id, or empty for the cluster's defaults.
}

// checkConfigResource checks that the caller may do op to the resource, and that this node answers for its name.
func (s *Server) checkConfigResource(c *Call, op kmsg.ACLOperation, r configResource) error {
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
		return cmp.Or(c.Authorize(op, kmsg.ACLResourceTypeTopic, r.name), metadata.CheckTopicName(r.name))
	case kmsg.ConfigResourceTypeGroupConfig:
		err := c.Authorize(op, kmsg.ACLResourceTypeGroup, r.name)
		if err == nil && r.name == "" {
			err = wire.Errorf(kerr.InvalidRequest, "name a group; the defaults of all groups are set where each broker starts")
		}
		return err
	case kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics:
		return c.Authorize(op, kmsg.ACLResourceTypeCluster, auth.Cluster)
	case kmsg.ConfigResourceTypeBroker:
		err := c.Authorize(op, kmsg.ACLResourceTypeCluster, auth.Cluster)
		if err == nil && r.name != "" && !s.answersFor(c, op, r.name) {
			err = wire.Errorf(kerr.InvalidRequest, "this is broker %d, not %.100q; ask that broker, or give no name for the cluster's defaults", s.config.NodeID, r.name)
		}
		return err
	}
	return wire.Errorf(kerr.InvalidRequest, "unknown resource type %d", r.kind)
}

// answersFor reports whether this node takes a request about the named broker's settings. As in Kafka, a broker takes
// only its own, and a controller changes any. One that is down cannot be asked, so any node changes its settings too.
func (s *Server) answersFor(c *Call, op kmsg.ACLOperation, name string) bool {
	id := brokerOfResource(name)
	if id == s.config.NodeID {
		return true
	}
	broker := s.image().Broker(id)
	return op == kmsg.ACLOperationAlterConfigs && broker != nil && (broker.Fenced || c.listenerKind == controllerListener)
}

// brokerOfResource returns the id in a broker resource's name, or AllBrokers if that holds none.
func brokerOfResource(name string) int32 {
	id, err := strconv.ParseUint(name, 10, 31)
	if err != nil {
		return metadata.AllBrokers
	}
	return int32(id)
}

func brokerResourceName(id int32) string { return strconv.Itoa(int(id)) }

func (s *Server) describeConfigs(c *Call, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeConfigsResponse()
	image := s.image()
	seen, listTopic := map[configResource]bool{}, s.topicLister(image)
	for i, asked := range req.Resources {
		r := configResource{asked.ResourceType, asked.ResourceName}
		err := s.checkConfigResource(c, kmsg.ACLOperationDescribeConfigs, r)
		if repeats := i - len(seen); err == nil && seen[r] && repeats >= maxRepeatedDescriptions {
			err = wire.Errorf(kerr.InvalidRequest, "the request repeats too many resources; name each once")
		}
		seen[r] = true
		var entries []config.Entry
		if err == nil {
			entries, err = s.configEntries(image, r, listTopic)
		}
		out := kmsg.DescribeConfigsResponseResource{
			ErrorCode: c.code(err), ErrorMessage: messageFor(err), ResourceType: r.kind, ResourceName: r.name,
		}
		if len(asked.ConfigNames) > 0 {
			entries = slices.DeleteFunc(entries, func(e config.Entry) bool { return !slices.Contains(asked.ConfigNames, e.Name) })
		}
		out.Configs = make([]kmsg.DescribeConfigsResponseResourceConfig, len(entries))
		for j, e := range entries {
			out.Configs[j] = describedConfig(e, req)
		}
		resp.Resources = append(resp.Resources, out)
	}
	return resp
}

// configEntries lists a resource's settings. Only topics, groups and brokers have any.
func (s *Server) configEntries(image *metadata.Image, r configResource, listTopic topicLister) ([]config.Entry, error) {
	switch {
	case r.kind == kmsg.ConfigResourceTypeTopic:
		topic, err := controller.TopicRef{Name: r.name}.Find(image)
		if err != nil {
			return nil, err
		}
		return listTopic(topic.Configs, minISROf(topic)), nil
	case r.kind == kmsg.ConfigResourceTypeGroupConfig:
		return s.config.DescribeGroup(image.GroupConfigs(r.name)), nil
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return nil, nil
	case r.name == "":
		return s.config.DescribeCluster(image.DynamicConfig(s.config.NodeID)), nil
	}
	return s.describeBroker(image), nil
}

func describedConfig(e config.Entry, req *kmsg.DescribeConfigsRequest) kmsg.DescribeConfigsResponseResourceConfig {
	out := kmsg.DescribeConfigsResponseResourceConfig{
		Name: e.Name, Value: e.Value, ReadOnly: e.ReadOnly, IsSensitive: e.Sensitive, ConfigType: e.Type,
		Source: e.Source, IsDefault: e.Source == kmsg.ConfigSourceDefaultConfig,
	}
	if req.IncludeDocumentation {
		out.Documentation = new(e.Doc)
	}
	if req.IncludeSynonyms {
		for _, synonym := range e.Synonyms {
			described := kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: synonym.Name, Source: synonym.Source}
			if !e.Sensitive {
				described.Value = new(synonym.Value)
			}
			out.ConfigSynonyms = append(out.ConfigSynonyms, described)
		}
	}
	return out
}

// alterConfigs replaces all of each resource's settings.
func (s *Server) alterConfigs(c *Call, req *kmsg.AlterConfigsRequest) kmsg.Response {
	edits := make([]configEdit, len(req.Resources))
	for i, r := range req.Resources {
		edits[i] = configEdit{configResource: configResource{r.ResourceType, r.ResourceName}, replace: true}
		for _, set := range r.Configs {
			edits[i].changes = append(edits[i].changes, config.Change{Name: set.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: set.Value})
		}
	}
	resp := kmsg.NewPtrAlterConfigsResponse()
	for i, err := range s.editConfigs(c, edits, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ErrorCode: c.code(err), ErrorMessage: messageFor(err), ResourceType: edits[i].kind, ResourceName: edits[i].name,
		})
	}
	return resp
}

func (s *Server) incrementalAlterConfigs(c *Call, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	edits := make([]configEdit, len(req.Resources))
	for i, r := range req.Resources {
		edits[i] = configEdit{configResource: configResource{r.ResourceType, r.ResourceName}}
		for _, change := range r.Configs {
			edits[i].changes = append(edits[i].changes, config.Change{Name: change.Name, Op: change.Op, Value: change.Value})
		}
	}
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for i, err := range s.editConfigs(c, edits, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ErrorCode: c.code(err), ErrorMessage: messageFor(err), ResourceType: edits[i].kind, ResourceName: edits[i].name,
		})
	}
	return resp
}

// A configEdit is what either alter request asks of one resource.
type configEdit struct {
	configResource
	replace bool
	changes []config.Change
}

// valueOf returns what the edit sets a key to, which is empty for a deletion. An edit that changes one twice is refused later.
func (e configEdit) valueOf(name string) (value string, changed bool) {
	i := slices.IndexFunc(e.changes, func(change config.Change) bool { return change.Name == name })
	if i >= 0 && e.changes[i].Op != kmsg.IncrementalAlterConfigOpDelete && e.changes[i].Value != nil {
		value = strings.TrimSpace(*e.changes[i].Value)
	}
	return value, i >= 0
}

// editConfigs has the controller make the edits, and returns the outcome of each.
func (s *Server) editConfigs(c *Call, edits []configEdit, validateOnly bool) []error {
	changes := make([]controller.ConfigChange, len(edits))
	errs := make([]error, len(edits))
	for i, edit := range edits {
		changes[i], errs[i] = s.configChange(c, edit)
	}
	outcomes := askController(c, 0, changes, errs, func(ctx context.Context, changes []controller.ConfigChange) ([]error, error) {
		reply, err := s.controller.AlterConfigs(ctx, controller.AlterConfigsRequest{
			Changes: changes, ValidateOnly: validateOnly, GroupDefaults: s.config.GroupDefaults(),
		})
		return reply.Errs, err
	})
	for i, outcome := range outcomes {
		errs[i] = cmp.Or(errs[i], outcome)
	}
	return errs
}

func (s *Server) configChange(c *Call, edit configEdit) (controller.ConfigChange, error) {
	change := controller.ConfigChange{Replace: edit.replace, Changes: edit.changes}
	err := s.checkConfigResource(c, kmsg.ACLOperationAlterConfigs, edit.configResource)
	switch {
	case edit.kind == kmsg.ConfigResourceTypeTopic:
		change.Topic = edit.name
	case edit.kind == kmsg.ConfigResourceTypeGroupConfig:
		change.Group = edit.name
		if err == nil {
			err = c.permitDeadLetters(edit)
		}
	case edit.kind != kmsg.ConfigResourceTypeBroker:
		err = cmp.Or(err, wire.Errorf(kerr.InvalidRequest, "only topics, groups and brokers have settings, and this resource's type is %s", edit.kind))
	default:
		change.IsBroker, change.Broker = true, brokerOfResource(edit.name)
		if err == nil {
			err = s.checkBrokerEdit(c, config.BrokerEdit{Broker: change.Broker, Replace: edit.replace, Changes: edit.changes})
		}
	}
	return change, err
}

// checkBrokerEdit makes the checks that the controller cannot, since they depend on this node's settings and files.
func (s *Server) checkBrokerEdit(c *Call, edit config.BrokerEdit) error {
	if err := c.permitStores(edit); err != nil {
		return err
	}
	touched, err := s.config.CheckEdit(s.image().DynamicConfig(edit.Broker), edit)
	for listener, settings := range touched {
		if err := certs.Check(settings); err != nil {
			return wire.Errorf(kerr.InvalidRequest, "listener %s could not use these settings: %v", listener, err)
		}
	}
	return err
}

func (s *Server) listConfigResources(c *Call, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	resp := kmsg.NewPtrListConfigResourcesResponse()
	err := cmp.Or(c.Authorize(kmsg.ACLOperationDescribeConfigs, kmsg.ACLResourceTypeCluster, auth.Cluster), checkConfigResourceTypes(req.ResourceTypes))
	resp.ErrorCode = c.code(err)
	if err != nil || req.Version == 0 { // Version 0 lists only subscriptions to client metrics.
		return resp
	}
	add := func(kind kmsg.ConfigResourceType, name string) {
		resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
	}
	wanted := func(kind kmsg.ConfigResourceType) bool {
		return len(req.ResourceTypes) == 0 || slices.Contains(req.ResourceTypes, int8(kind))
	}
	image := s.image()
	if wanted(kmsg.ConfigResourceTypeBroker) {
		for broker := range image.Brokers() {
			add(kmsg.ConfigResourceTypeBroker, brokerResourceName(broker.ID))
		}
	}
	if wanted(kmsg.ConfigResourceTypeGroupConfig) {
		for id := range image.ConfiguredGroups() {
			add(kmsg.ConfigResourceTypeGroupConfig, id)
		}
	}
	if wanted(kmsg.ConfigResourceTypeTopic) {
		for topic := range image.Topics() {
			add(kmsg.ConfigResourceTypeTopic, topic.Name)
		}
	}
	return resp
}

func checkConfigResourceTypes(kinds []int8) error {
	for _, kind := range kinds {
		switch kmsg.ConfigResourceType(kind) {
		case kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger,
			kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig:
		default:
			return kerr.UnsupportedVersion // The type is of a later version than this one.
		}
	}
	return nil
}
