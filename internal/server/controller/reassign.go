package controller

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

var (
	errNoMove     = wire.Errorf(kerr.NoReassignmentInProgress, "the partition is not being moved")
	errCannotUndo = wire.Errorf(kerr.InvalidReplicaAssignment,
		"the move cannot be cancelled now, because too few of the original replicas are in sync; bring them back first")
)

// Reassign starts, replaces or cancels each move that it can. A move completes by itself.
func (c *Controller) Reassign(ctx context.Context, req ReassignRequest) (Outcomes, error) {
	outcomes, tally, err := decide(ctx, c, func(d *draft) (Outcomes, error) { return d.reassign(req), d.checkSize() })
	if tally.changed > 0 {
		c.logger.Info("reassigned partitions", "reason", "an operator asked", "partitions", tally.changed)
	}
	return outcomes, err
}

func (d *draft) reassign(req ReassignRequest) Outcomes {
	placer := newPlacer(d)
	errs := make([]error, len(req.Moves))
	fixed := map[*metadata.Topic]bool{}
	for i, move := range req.Moves {
		errs[i] = d.editNamed(move.TopicPartition, func(s *state) error {
			if move.Cancel {
				return s.cancelMove()
			}
			if err := placer.checkReplicas(move.Target); err != nil {
				return err
			}
			if have := replicationFactor(&s.Partition); len(move.Target) != have && !req.AllowReplicationFactorChange {
				return wire.Errorf(kerr.InvalidReplicationFactor,
					"the move would change the replication factor from %d to %d, which the request does not allow",
					have, len(move.Target))
			}
			// Growth would undo the operator's choice.
			if len(move.Target) < placer.grownSize(s.topic) && !fixed[s.topic] {
				fixed[s.topic] = true
				d.add(&metadata.GrowToRecord{TopicID: s.topic.ID})
			}
			s.move(move.Target)
			return nil
		})
	}
	return Outcomes{errs}
}

// replicationFactor returns the number of replicas that a partition has once any move is complete.
func replicationFactor(p *metadata.Partition) int {
	if p.Reassignment != nil {
		return len(p.Reassignment.Target)
	}
	return len(p.Replicas)
}

// move starts a move, or gives the current one another target. Replicas that only the old target wanted go at once,
// unless their copies count.
func (s *state) move(target []int32) {
	original := s.Replicas
	if s.Reassignment != nil {
		original = s.Reassignment.Original
	}
	needed := slices.Concat(original, s.ISR, s.Eligible, s.lastKnown)
	replicas := target
	for _, broker := range only(s.Replicas, in(needed)) {
		replicas = with(replicas, broker)
	}
	s.setReplicas(replicas)
	s.Reassignment = &metadata.Reassignment{Original: original, Target: target}
}

// canCompleteMove waits for the added replicas, and for so many of the target that neither a needed copy
// nor the ability to take writes goes with the removed ones.
func (s *state) canCompleteMove() bool {
	if s.Reassignment == nil || !every(s.Adding(), in(s.ISR)) {
		return false
	}
	staying := only(s.Reassignment.Target, in(s.ISR))
	return len(s.Removing()) == 0 || len(staying) >= max(1, min(int(s.MinISR), len(s.ISR))) && s.keepsSafeCopies(s.Reassignment.Target)
}

// keepsSafeCopies reports whether some replicas have as many copies of all that is committed as a write needs, or all
// that are left. An eligible copy counts: it is what survives the loss of a lone leader's disk.
func (s *state) keepsSafeCopies(replicas []int32) bool {
	safe := slices.Concat(s.ISR, s.Eligible)
	return len(only(safe, in(replicas))) >= min(int(s.MinISR), len(safe))
}

func (s *state) cancelMove() error {
	if s.Reassignment == nil {
		return errNoMove
	}
	original := in(s.Reassignment.Original)
	safest := s.ISR
	if len(safest) == 0 {
		safest = s.Eligible
	}
	// Nobody knows which of lastKnown has the longest log, so all must stay.
	if !slices.ContainsFunc(safest, original) && (len(safest) > 0 || !every(s.lastKnown, original)) {
		return errCannotUndo
	}
	if !s.keepsSafeCopies(s.Reassignment.Original) {
		return errCannotUndo
	}
	s.endMove(s.Reassignment.Original)
	return nil
}

func (s *state) endMove(replicas []int32) {
	s.setReplicas(replicas)
	s.Reassignment = nil
}

func (s *state) setReplicas(replicas []int32) {
	for _, broker := range s.Replicas {
		if !slices.Contains(replicas, broker) {
			s.forget(broker)
		}
	}
	for _, broker := range replicas {
		if !slices.Contains(s.Replicas, broker) {
			s.Rebuilding = with(s.Rebuilding, broker)
		}
	}
	s.Replicas = replicas
}
