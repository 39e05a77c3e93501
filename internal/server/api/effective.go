package api

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// fullReplication is the number of replicas that the defaults reach in a cluster that is large enough.
const fullReplication = 3

// topicLister lists a topic's settings. Unless the topic sets min.insync.replicas itself, which tools must
// read back as they wrote it, that is minISR.
type topicLister func(overrides map[string]string, minISR int) []config.Entry

// topicLister returns one for all the topics of a request.
func (s *Server) topicLister(image *metadata.Image) topicLister {
	describer := sync.OnceValue(func() *config.TopicDescriber { return s.config.TopicDescriber(image.DynamicConfig(s.config.NodeID)) })
	return func(overrides map[string]string, minISR int) []config.Entry {
		return withMinISR(describer().Describe(overrides), minISR)
	}
}

func withMinISR(entries []config.Entry, minISR int) []config.Entry {
	for i := range entries {
		if e := &entries[i]; e.Name == "min.insync.replicas" && e.Source != kmsg.ConfigSourceDynamicTopicConfig && minISR > 0 {
			setEffective(e, minISR)
		}
	}
	return entries
}

// minISROf returns the number of in-sync replicas that every partition of the topic insists on, or 0 for no topic.
func minISROf(topic *metadata.Topic) (least int) {
	for n := 0; topic != nil && n < len(topic.Partitions); n++ {
		if minISR := int(topic.Partitions[n].MinISR); n == 0 || minISR < least {
			least = minISR
		}
	}
	return least
}

// describeBroker lists this node's settings, with what the defaults that follow the cluster's size come to now.
func (s *Server) describeBroker(image *metadata.Image) []config.Entry {
	replicas := 0
	for range image.Brokers() {
		replicas = min(replicas+1, fullReplication)
	}
	entries := s.config.DescribeBroker(image.DynamicConfig(s.config.NodeID))
	for i := range entries {
		switch e := &entries[i]; {
		case e.Source != kmsg.ConfigSourceDefaultConfig || replicas <= 1:
		case strings.HasSuffix(e.Name, ".replication.factor"): // That of ordinary topics, and of each internal one.
			setEffective(e, replicas)
		case e.Name == "min.insync.replicas" && replicas == fullReplication:
			setEffective(e, 2)
		}
	}
	return entries
}

func setEffective(e *config.Entry, n int) {
	e.Value = new(strconv.Itoa(n))
	if e.Source == kmsg.ConfigSourceDefaultConfig {
		e.Synonyms = slices.Clone(e.Synonyms) // Other topics have them too.
		e.Synonyms[0].Value = *e.Value
	}
}
