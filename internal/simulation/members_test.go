package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

type placement = map[client.TopicPartition][]int32

// errand is an operator's call during the storm. It may well fail.
func (n *nemesis) errand(call func(context.Context, *client.Admin) error) {
	admin := n.Admin()
	n.errands.Go(func() {
		ctx, cancel := context.WithTimeout(n.storm, 5*time.Second)
		defer cancel()
		if err := call(ctx, admin); err != nil {
			n.Logger().Info("an operator's call failed", "error", err)
		}
	})
}

// placement returns the replicas of every partition.
func (n *nemesis) placement() placement {
	all := placement{}
	for topic := range n.Newest().Topics() {
		for number, p := range topic.Partitions {
			all[client.TopicPartition{Topic: topic.Name, Partition: int32(number)}] = p.Replicas
		}
	}
	return all
}

// brokers returns those that may be given replicas, in a random order.
func (n *nemesis) brokers() []int32 {
	image := n.Newest()
	return slices.DeleteFunc(n.others(0), func(id int32) bool { return image.Broker(id) == nil || slices.Contains(n.retiring, id) })
}

func (n *nemesis) reassign() {
	p := choose(n.random, n.focus, n.focus, choose(n.random, partitions...), choose(n.random, n.coordinators...))
	brokers := n.brokers()
	if len(brokers) < 3 {
		return
	}
	target := brokers[:min(len(brokers), 3+n.random.IntN(4)/3)]
	n.noteFault("move %s to %v", nameOf(p), target)
	n.errand(func(ctx context.Context, admin *client.Admin) error { return admin.Reassign(ctx, placement{p: target}) })
	if n.random.IntN(3) == 0 {
		n.after(n.between(5*time.Millisecond, time.Second), func() {
			n.noteFault("cancel the move of %s", nameOf(p))
			n.errand(func(ctx context.Context, admin *client.Admin) error { return admin.CancelReassignments(ctx, p) })
		})
	}
}

// elect puts another replica first, and has it lead.
func (n *nemesis) elect() {
	p := choose(n.random, n.focus, choose(n.random, partitions...))
	replicas := n.placement()[p]
	if len(replicas) == 0 {
		return
	}
	target := append(slices.Clone(replicas[1:]), replicas[0])
	n.noteFault("reorder %s as %v, and elect", nameOf(p), target)
	n.errand(func(ctx context.Context, admin *client.Admin) error {
		if err := admin.Reassign(ctx, placement{p: target}); err != nil {
			return err
		}
		_, err := admin.ElectLeaders(ctx, client.PreferredElection, slices.Concat(partitions, n.coordinators)...)
		return err
	})
}

// changeVoters takes a vote away for a while, if there are five.
func (n *nemesis) changeVoters() {
	voters := slices.DeleteFunc(slices.Collect(n.Newest().Members()), func(m *metadata.Member) bool { return !m.Voter })
	if len(voters) < nodes || n.options.Join || n.demoted {
		return
	}
	voter := choose(n.random, voters...)
	n.demoted = true
	n.noteFault("take the vote of %d", voter.NodeID)
	n.errand(func(ctx context.Context, admin *client.Admin) error {
		return admin.RemoveVoter(ctx, voter.NodeID, client.DirectoryID(voter.Directory))
	})
}

// changeMembers adds a broker, or retires one if there is one too many. Configured voters stay.
func (n *nemesis) changeMembers() {
	brokers := n.brokers()
	if len(brokers) <= nodes {
		if len(n.Addrs()) < nodes+2 {
			id := n.AddNode()
			n.noteFault("add %d", id)
			n.giveLatency(id)
		}
		return
	}
	id := brokers[0]
	if !n.options.Join && n.options.Controllers == 0 {
		id = slices.Max(brokers)
	}
	n.noteFault("retire %d", id)
	n.retiring = append(n.retiring, id)
	n.retire(id)
}

// retire takes a broker's replicas away, then the broker, and then its registration, for as long as the storm lasts.
func (n *nemesis) retire(id int32) {
	if n.storm.Err() != nil || !n.exists(id) && n.forgotten(id) == nil {
		return
	}
	if n.exists(id) && len(n.evacuation(id)) == 0 && n.claim(id) {
		n.noteFault("discard %d", id)
		n.Discard(id)
		n.discarded, n.latent = append(n.discarded, id), false
	}
	n.errand(n.nextStepToRetire(id))
	n.after(time.Second, func() { n.retire(id) })
}

func (n *nemesis) nextStepToRetire(id int32) func(context.Context, *client.Admin) error {
	moves, gone := n.evacuation(id), !n.exists(id)
	return func(ctx context.Context, admin *client.Admin) error {
		switch {
		case len(moves) > 0:
			return admin.Reassign(ctx, moves)
		case gone:
			return admin.UnregisterBroker(ctx, id)
		}
		return nil
	}
}

// evacuation returns the moves that would leave a broker with no replica.
func (n *nemesis) evacuation(id int32) placement {
	moves, brokers := n.placement(), n.brokers()
	slices.Sort(brokers) // So that asking again does not start the move again.
	maps.DeleteFunc(moves, func(_ client.TopicPartition, replicas []int32) bool { return !slices.Contains(replicas, id) })
	for p, replicas := range moves {
		var target []int32
		for _, broker := range slices.Concat(replicas, brokers) {
			if len(target) < 3 && slices.Contains(brokers, broker) && !slices.Contains(target, broker) {
				target = append(target, broker)
			}
		}
		moves[p] = target
	}
	return moves
}

// forgotten returns nil unless a node has been discarded, and the cluster may still count on it.
func (n *nemesis) forgotten(id int32) error {
	image := n.Newest()
	member := slices.ContainsFunc(slices.Collect(image.Members()), func(m *metadata.Member) bool { return m.NodeID == id })
	if !n.exists(id) && (image.Index == 0 || member || image.Broker(id) != nil || len(n.evacuation(id)) > 0) {
		return fmt.Errorf("node %d has gone, and cannot be removed", id)
	}
	return nil
}

// finishChanges does what the storm kept an operator from doing, and reports whether the cluster became healthy.
func (n *nemesis) finishChanges() bool {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return n.await(func() error {
		n.checkHalts()
		for _, id := range n.discarded {
			if err := n.forgotten(id); err != nil {
				return errors.Join(err, n.nextStepToRetire(id)(ctx, n.Admin()))
			}
		}
		for member := range n.Newest().Members() {
			// Once an operator has chosen, a controller that was just then rejoining gets no vote by itself either.
			if n.demoted && member.Controller && !member.Voter {
				err := n.Admin().AddVoter(ctx, member.NodeID, client.DirectoryID(member.Directory))
				return errors.Join(fmt.Errorf("node %d cannot get its vote back", member.NodeID), err)
			}
		}
		return n.Health()
	})
}
