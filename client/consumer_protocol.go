package client

import "github.com/klamm-io/klamm/client/internal/membership"

// GroupProtocol is how a consumer group shares out its partitions. A [Consumer] keeps the same promises under each,
// and one group may have members of both, so a program can change over in a rolling restart.
type GroupProtocol string

const (
	// ProtocolClassic has all members join each rebalance, and one of them assign the partitions. It is the default,
	// because it works with every broker, and leaves a group that others use as it is.
	ProtocolClassic GroupProtocol = "classic"
	// ProtocolConsumer has the coordinator assign the partitions (KIP-848), so a slow member holds up only those that
	// it has to give away. It needs klamm, or Kafka 4.0 or later. The first such member converts the whole group, and
	// the assignors of its classic members then count for nothing.
	ProtocolConsumer GroupProtocol = "consumer"
)

// checkProtocol refuses the settings that the protocol would ignore, and fills in those that depend on it.
func (cfg *ConsumerConfig) checkProtocol(s *settings, c *membership.Config) {
	switch cfg.Protocol {
	case "", ProtocolClassic:
		if cfg.ServerAssignor != "" {
			s.fail("ServerAssignor", "is only for ProtocolConsumer; set Protocol, or use Assignors")
		}
	case ProtocolConsumer:
		if len(cfg.Assignors) > 0 {
			s.fail("Assignors", "is only for ProtocolClassic; use ServerAssignor")
		}
		if cfg.HeartbeatInterval != 0 {
			s.fail("HeartbeatInterval", "is only for ProtocolClassic; set the group's consumer.heartbeat.interval.ms")
		}
		c.Protocol, c.MemberID = membership.Consumer, membership.NewMemberID()
		c.ServerAssignor, c.Rack, c.HeartbeatInterval = string(cfg.ServerAssignor), cfg.Rack, c.SessionTimeout/3
	default:
		s.fail("Protocol", "%q is neither %q nor %q", cfg.Protocol, ProtocolClassic, ProtocolConsumer)
	}
}
