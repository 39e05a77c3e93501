package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/controller"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

var errMutationQuota = wire.Errorf(kerr.ThrottlingQuotaExceeded,
	"the client is over its controller_mutation_rate; ask again after the throttle time, or raise that quota")

// firstStrictVersion holds the first version of each request whose clients know THROTTLING_QUOTA_EXCEEDED (KIP-599).
// Older ones are permissive: they are served, and then muted. Auto-creation is always strict.
var firstStrictVersion = map[kmsg.Key]int16{kmsg.CreateTopics: 6, kmsg.CreatePartitions: 3, kmsg.DeleteTopics: 5}

// mutations is what a request was charged for the partitions that it adds or deletes.
type mutations struct {
	call    *Call
	charged []int // For each topic, or nil if nothing is.
}

// admitMutations charges for each topic that has no error in errs, or puts one there. count gives a topic's
// partitions, as far as this node can tell, and zero if the controller will refuse it.
func admitMutations[Topic any](
	c *Call, topics []Topic, errs []error, validateOnly bool, count func(*Server, Topic) int,
) mutations {
	const key = metadata.ControllerMutationRate
	if validateOnly || !c.quota.Has(key) {
		return mutations{}
	}
	m := mutations{c, make([]int, len(topics))}
	firstStrict, explicit := firstStrictVersion[c.api.key]
	permissive, total := c.header.Version < firstStrict, 0
	for i, topic := range topics {
		n := count(c.server, topic)
		if errs[i] != nil || n <= 0 {
			continue
		}
		if permissive {
			m.charged[i], total = n, total+n
		} else if pause, taken := c.quota.TryTake(key, float64(n)); taken {
			m.charged[i] = n
		} else if errs[i] = errMutationQuota; explicit { // The rest of a Metadata reply is no reason to pause.
			c.owe(key, pause)
		} else {
			c.quota.Report(key, pause)
		}
	}
	if total > 0 {
		return m.borrow(total, errs)
	}
	return m
}

// borrow charges a permissive request as a whole. It does not wait its turn, because it holds entries that others need.
func (m mutations) borrow(total int, errs []error) mutations {
	err := m.call.borrow(metadata.ControllerMutationRate, float64(total))
	if err == nil {
		return m
	}
	for i := range errs {
		errs[i] = cmp.Or(errs[i], err)
	}
	return mutations{}
}

// recount corrects the charge for a topic, once its partitions are known.
func (m mutations) recount(i, partitions int) {
	if m.charged != nil && m.charged[i] != partitions {
		m.call.quota.Charge(metadata.ControllerMutationRate, float64(partitions-m.charged[i]))
		m.charged[i] = partitions
	}
}

// settle gives back the charge for a topic that was refused. After a timeout, the change may yet be made.
func (m mutations) settle(i int, err error) {
	if err != nil && codeFor(err) != kerr.RequestTimedOut.Code {
		m.recount(i, 0)
	}
}

// partitionsToCreate leaves out internal topics, which are the cluster's and not the client's.
func (s *Server) partitionsToCreate(t controller.NewTopic) int {
	switch {
	case s.image().Topic(t.Name) != nil || metadata.IsInternal(t.Name) || t.Partitions > config.MaxNewPartitions:
		return 0
	case t.Partitions == controller.Default:
		return cmp.Or(len(t.Assignment), int(s.config.NumPartitions))
	}
	return t.Partitions
}

func (s *Server) partitionsToAdd(t controller.NewPartitions) int {
	if topic := s.image().Topic(t.Topic); topic != nil && t.Count-len(topic.Partitions) <= config.MaxNewPartitions {
		return t.Count - len(topic.Partitions)
	}
	return 0
}

func (s *Server) partitionsToDelete(t controller.TopicRef) int {
	if topic, err := t.Find(s.image()); err == nil {
		return len(topic.Partitions)
	}
	return 0
}
