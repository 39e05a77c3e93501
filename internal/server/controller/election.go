package controller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// tipPatience is how long an unclean election that an operator asks for waits to hear where the logs end.
const tipPatience = 2 * time.Second

var (
	errNoElectionNeeded = wire.Errorf(kerr.ElectionNotNeeded, "the partition already has the leader that was asked for")
	errPreferredBehind  = wire.Errorf(kerr.PreferredLeaderNotAvailable,
		"the partition's preferred replica is down or not in sync; try again once it has caught up")
	errNoReplicaUp = wire.Errorf(kerr.EligibleLeadersNotAvailable, "no replica of the partition is up; start one")
)

// elect fills a vacancy, or relieves a leader that is stopping, if the rules allow.
func (s *state) elect() {
	if s.Leader != metadata.NoLeader && s.draft.active(s.Leader) {
		return
	}
	if heir := s.safeHeir(); heir != metadata.NoLeader {
		s.leave(s.Leader)
		s.lead(heir)
		return
	}
	if s.Leader != metadata.NoLeader {
		return
	}
	if s.canElectLastKnown() {
		s.lead(s.longest(s.lastKnown))
		return
	}
	if active := only(s.Replicas, s.draft.active); len(active) > 0 && every(active, s.hasTip) {
		if best := s.longest(active); s.draft.settings(s.topic, best).Unclean {
			s.leadUnclean(best)
		}
	}
}

// safeHeir returns an active replica that holds all that is committed, or NoLeader. Of several, it takes the one
// that this entry has given the fewest leaderships, so that the load of a dead broker spreads evenly.
func (s *state) safeHeir() int32 {
	for _, safe := range [][]int32{s.ISR, s.Eligible} {
		heirs := only(s.Replicas, func(broker int32) bool { return slices.Contains(safe, broker) && s.draft.active(broker) })
		if len(heirs) > 0 {
			return slices.MinFunc(heirs, func(a, b int32) int { return cmp.Compare(s.draft.gained[a], s.draft.gained[b]) })
		}
	}
	return metadata.NoLeader
}

func (s *state) canElectLastKnown() bool {
	return len(s.ISR)+len(s.Eligible) == 0 && len(s.lastKnown) > 0 && every(s.lastKnown, s.draft.active) &&
		(len(s.lastKnown) == 1 || every(s.lastKnown, s.hasTip))
}

func (s *state) hasTip(broker int32) bool { return s.tipIndex(broker) >= 0 }

// longest returns the broker whose log goes furthest. One that has not said comes after those with records,
// and before those without.
func (s *state) longest(brokers []int32) int32 {
	tip := func(broker int32) metadata.Tip {
		if i := s.tipIndex(broker); i >= 0 {
			return s.tips[i]
		}
		return metadata.Tip{LastEpoch: -1, End: 1}
	}
	return slices.MaxFunc(brokers, func(a, b int32) int {
		x, y := tip(a), tip(b)
		return cmp.Or(cmp.Compare(x.LastEpoch, y.LastEpoch), cmp.Compare(x.End, y.End))
	})
}

func (s *state) lead(broker int32) {
	s.join(broker)
	s.Leader, s.renewed = broker, true
	s.lastKnown, s.tips = nil, nil
	s.draft.gained[broker]++
}

// leadUnclean makes a broker's log the truth, whatever it lacks.
func (s *state) leadUnclean(broker int32) {
	s.Eligible = nil
	s.lead(broker)
	s.draft.tally.unclean = append(s.draft.tally.unclean, s.id)
}

func (s *state) electPreferred() error {
	switch preferred := s.Replicas[0]; {
	case s.Leader == preferred:
		return errNoElectionNeeded
	case !slices.Contains(s.ISR, preferred):
		return errPreferredBehind
	default:
		s.lead(preferred)
		return nil
	}
}

func (s *state) electUnclean() error {
	switch active := only(s.Replicas, s.draft.active); {
	case s.Leader != metadata.NoLeader:
		return errNoElectionNeeded
	case len(active) == 0:
		return errNoReplicaUp
	default:
		s.leadUnclean(s.longest(active))
		return nil
	}
}

// ElectLeaders holds elections that an operator asks for.
func (c *Controller) ElectLeaders(ctx context.Context, req ElectLeadersRequest) (ElectLeadersReply, error) {
	if req.Unclean {
		c.awaitTips(ctx, req)
	}
	reply, tally, err := decide(ctx, c, func(d *draft) (ElectLeadersReply, error) { return d.electLeaders(req), nil })
	if tally.elected > 0 {
		c.logger.Info("elected leaders", "reason", "an operator asked", "partitions", tally.elected)
	}
	return reply, err
}

// awaitTips gives replicas that have only just come up the time to report, so that the longest log wins.
func (c *Controller) awaitTips(ctx context.Context, req ElectLeadersRequest) {
	ctx, cancel := context.WithTimeout(ctx, tipPatience)
	defer cancel()
	for {
		image := c.quorum.Image()
		lacks := func(id TopicPartition) bool { return lacksTips(image, id) }
		if !slices.ContainsFunc(req.partitions(image), lacks) || c.quorum.Await(ctx, image.Index+1) != nil {
			return
		}
	}
}

func lacksTips(image *metadata.Image, id TopicPartition) bool {
	topic, err := id.find(image)
	if err != nil {
		return false
	}
	p := &topic.Partitions[id.Partition]
	return p.Vacancy != nil && slices.ContainsFunc(p.Replicas, func(broker int32) bool {
		gave := func(tip metadata.Tip) bool { return tip.Broker == broker }
		return image.Broker(broker).Active() && !slices.ContainsFunc(p.Vacancy.Tips, gave)
	})
}

// partitions returns those that the request is about.
func (req ElectLeadersRequest) partitions(image *metadata.Image) (ids []TopicPartition) {
	if !req.All {
		return req.Partitions
	}
	for topic := range image.Topics() {
		for n := range topic.Partitions {
			if p := &topic.Partitions[n]; p.Leader == metadata.NoLeader || !req.Unclean && p.Leader != p.Replicas[0] {
				ids = append(ids, TopicPartition{topic.Name, int32(n)})
			}
		}
	}
	return ids
}

func (d *draft) electLeaders(req ElectLeadersRequest) (reply ElectLeadersReply) {
	election := (*state).electPreferred
	if req.Unclean {
		election = (*state).electUnclean
	}
	for _, id := range req.partitions(d.image) {
		reply.Elections = append(reply.Elections, Election{id, d.editNamed(id, election)})
	}
	return reply
}
