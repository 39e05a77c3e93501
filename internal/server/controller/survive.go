package controller

import (
	"slices"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

// The survivor's metadata may be behind what the lost nodes went on to do, so counters jump past all that they can
// have handed out.
const (
	survivorEpochJump      = 1_000_000
	survivorProducerIDJump = 1_000_000_000_000
)

// Survive returns the records that make one node the whole cluster, and what that may lose. Each partition keeps
// its list of replicas, and regains its copies as nodes join, under the old ids or under new ones.
// If the node is no broker, every partition is left without a leader until an unclean election.
func Survive(image *metadata.Image, nodeID int32) (losses Losses, records []metadata.Record) {
	d := newDraft(image)
	d.add(&metadata.ProducerIDsRecord{Next: image.NextProducerID + survivorProducerIDJump})
	for registered := range image.Brokers() {
		if broker := *registered; broker.ID == nodeID {
			broker.Fenced, broker.Stopping = false, false
			d.enact(&metadata.BrokerRecord{Broker: broker})
		} else {
			d.removeBroker(broker.ID)
		}
	}
	for topic := range image.Topics() {
		if size := int32(replicationFactor(&topic.Partitions[0])); topic.GrowTo == 0 && size > 1 {
			d.add(&metadata.GrowToRecord{TopicID: topic.ID, GrowTo: size})
		}
		d.editTopic(topic, func(s *state) {
			switch {
			case !slices.Contains(s.Replicas, nodeID):
				losses.Empty = append(losses.Empty, s.id)
			case !slices.Contains(s.ISR, nodeID) && !slices.Contains(s.Eligible, nodeID):
				losses.Behind = append(losses.Behind, s.id)
			}
			s.survive(nodeID)
		})
	}
	return losses, d.records
}

// survive leaves one broker's log, whatever it holds, as the only one.
func (s *state) survive(broker int32) {
	if move := s.Reassignment; move != nil {
		s.endMove(move.Target)
	}
	for _, replica := range s.Replicas {
		s.forget(replica)
	}
	s.LeaderEpoch += survivorEpochJump
	s.PartitionEpoch += survivorEpochJump
	s.Replicated = false // One copy must be enough to take writes, until there are three again.
	if !s.draft.active(broker) {
		return
	}
	if !slices.Contains(s.Replicas, broker) {
		s.Replicas = with(s.Replicas[:len(s.Replicas)-1], broker)
	}
	s.lead(broker)
}
