package group

import "github.com/twmb/franz-go/pkg/kbin"

// consumerProtocolType is the one protocol type whose metadata is read.
const consumerProtocolType = "consumer"

// subscription is the set of topics that a group consumes.
type subscription struct {
	topics  map[string]bool
	unknown bool // A member's metadata could not be read, or its pattern is behind, so it may consume anything.
}

func (s subscription) includes(topic string) bool { return s.unknown || s.topics[topic] }

// subscription assumes that any members use the consumer protocol.
func (g *group) subscription() subscription {
	if g.modern != nil {
		return g.modern.subscription()
	}
	var s subscription
	for _, m := range g.members {
		s.add(m.metadata(g.protocol))
	}
	return s
}

// add reads the topics from a member's metadata. Every version starts with its number and the
// topics, and the rest is not read, so that future versions work too.
func (s *subscription) add(metadata []byte) {
	r := kbin.Reader{Src: metadata}
	version, count := r.Int16(), r.ArrayLen()
	for i := int32(0); i < count && r.Ok(); i++ {
		put(&s.topics, r.String(), true)
	}
	if !r.Ok() || version < 0 || count < 0 {
		s.unknown = true
	}
}
