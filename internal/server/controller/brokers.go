package controller

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// Register begins a run of a broker, and returns the name under which it may make further calls.
// To repeat it within the run changes nothing.
func (c *Controller) Register(ctx context.Context, req Registration) (Sender, error) {
	id := req.Broker.ID
	c.latestRuns.Store(id, req.Broker.Incarnation)
	c.awaitUp(ctx, id)
	reason, tally, err := decide(ctx, c, func(d *draft) (string, error) {
		// A run may die while its call waits, and the next one's arrival is just what ends that wait.
		if latest, _ := c.latestRuns.Load(id); latest != req.Broker.Incarnation {
			return "", errStale(id)
		}
		return d.register(req, c.isDown(id)), nil
	})
	if err != nil {
		return Sender{}, err
	}
	broker := c.quorum.Image().Broker(id)
	if broker == nil || broker.Incarnation != req.Broker.Incarnation {
		return Sender{}, errStale(id)
	}
	if reason != "" {
		c.logBroker("registered a broker", id, reason, tally)
		notify.Send(c.regrow)
	}
	return Sender{id, broker.Epoch}, nil
}

// register returns what kind of start it is, or nothing if the run is registered already.
func (d *draft) register(req Registration, fenced bool) (reason string) {
	broker, previous := req.Broker, d.image.Broker(req.Broker.ID)
	lost, unclean := true, false
	switch {
	case previous == nil:
		reason = "it is new"
	case previous.Incarnation == broker.Incarnation:
		return ""
	case previous.Directory != broker.Directory:
		reason = "it started with a new data folder"
	case req.Suspect:
		reason = "it started with logs that may have lost records"
	case req.CleanEpoch != previous.Epoch:
		reason, lost, unclean = "it started after an unclean stop", false, true
		if d.image.MemberCount() == 1 { // A lone node does not record how it has stopped.
			reason = "it started again"
		}
	default:
		reason, lost = "it started after a clean stop", false
	}
	broker.Epoch, broker.Fenced, broker.Stopping = 0, fenced, false
	before := newDraft(d.image)
	d.enact(&metadata.BrokerRecord{Broker: broker})
	damaged := countBy(req.Damaged, func(id PartitionID) PartitionID { return id })
	d.editHeldBy([]int32{broker.ID}, func(s *state) {
		if lost {
			s.forget(broker.ID)
		} else if damaged[PartitionID{s.topic.ID, s.id.Partition}] > 0 {
			s.damage(broker.ID)
		}
		s.restart(broker.ID, unclean && before.caches(s.topic.ID, broker.ID))
	})
	return reason
}

// Unfence lets a broker that was taken for dead work again.
func (c *Controller) Unfence(ctx context.Context, sender Sender) (None, error) {
	c.awaitUp(ctx, sender.Broker)
	changed, tally, err := decide(ctx, c, func(d *draft) (bool, error) { return d.unfence(sender, c.isDown(sender.Broker)) })
	if changed {
		c.logBroker("unfenced a broker", sender.Broker, "it is back in contact", tally)
		notify.Send(c.regrow)
	}
	return None{}, err
}

func (d *draft) unfence(sender Sender, down bool) (changed bool, _ error) {
	broker, err := sender.find(d.image)
	if err != nil || !broker.Fenced {
		return false, err
	}
	if down {
		return false, wire.Errorf(kerr.BrokerNotAvailable,
			"broker %d stays fenced, because it does not answer the controller; check the network between them", broker.ID)
	}
	broker.Fenced = false
	d.enact(&metadata.BrokerRecord{Broker: broker})
	d.editHeldBy([]int32{broker.ID}, nil)
	return true, nil
}

// Stop moves a broker's work to others before it shuts down. It keeps what nobody else can lead.
func (c *Controller) Stop(ctx context.Context, sender Sender) (None, error) {
	changed, tally, err := decide(ctx, c, func(d *draft) (bool, error) { return d.stop(sender) })
	if changed {
		c.logBroker("relieved a broker", sender.Broker, "it is shutting down", tally)
	}
	return None{}, err
}

func (d *draft) stop(sender Sender) (changed bool, _ error) {
	broker, err := sender.find(d.image)
	if err != nil || broker.Stopping {
		return false, err
	}
	broker.Stopping = true
	d.enact(&metadata.BrokerRecord{Broker: broker})
	d.editHeldBy([]int32{broker.ID}, func(s *state) {
		if s.Leader != broker.ID {
			s.leave(broker.ID)
		}
	})
	return true, nil
}

// fence returns those of the nodes that it fenced. They go together, so that none inherits from another.
func (d *draft) fence(nodes []int32) (fenced []int32) {
	for _, id := range nodes {
		if registered := d.image.Broker(id); registered != nil && !registered.Fenced {
			broker := *registered
			broker.Fenced = true
			d.enact(&metadata.BrokerRecord{Broker: broker})
			fenced = append(fenced, id)
		}
	}
	if len(fenced) > 0 {
		d.editHeldBy(fenced, func(s *state) {
			for _, id := range fenced {
				s.leave(id)
			}
		})
	}
	return fenced
}

// UnregisterBroker forgets a node, and all that was known of its logs. Partitions keep it as a replica.
func (c *Controller) UnregisterBroker(ctx context.Context, req NodeRequest) (None, error) {
	if _, _, err := decide(ctx, c, func(d *draft) (None, error) { return None{}, checkKnown(d.image, req.NodeID) }); err != nil {
		return None{}, err
	}
	// The quorum goes first, since it may refuse.
	if err := c.quorum.RemoveNode(ctx, req.NodeID); err != nil {
		return None{}, err
	}
	_, tally, err := decide(ctx, c, func(d *draft) (None, error) {
		d.unregister(req.NodeID)
		return None{}, nil
	})
	if err == nil {
		c.logBroker("unregistered a broker", req.NodeID, "an operator asked", tally)
		notify.Send(c.regrow)
	}
	return None{}, err
}

func checkKnown(image *metadata.Image, id int32) error {
	if !slices.Contains(brokerIDs(image), id) {
		return wire.Errorf(kerr.BrokerIDNotRegistered, "the cluster has no broker %d", id)
	}
	return nil
}

func (d *draft) unregister(id int32) {
	d.removeBroker(id)
	d.editHeldBy([]int32{id}, func(s *state) { s.forget(id) })
}

// removeBroker drops its settings too, or a later node with the same id would inherit a cordon or a throttle.
func (d *draft) removeBroker(id int32) {
	d.enact(&metadata.RemoveBrokerRecord{ID: id}, &metadata.BrokerConfigsRecord{BrokerID: id})
}

// UpdateReplicas takes what a broker has to say about its replicas.
func (c *Controller) UpdateReplicas(ctx context.Context, req ReplicaUpdates) (None, error) {
	_, tally, err := decide(ctx, c, func(d *draft) (None, error) { return None{}, d.updateReplicas(req) })
	if tally.elected+tally.vacated > 0 {
		c.logBroker("changed leaders", req.Sender.Broker, req.reason(), tally)
	}
	if tally.movesCompleted > 0 {
		notify.Send(c.regrow)
	}
	return None{}, err
}

func (u ReplicaUpdates) reason() string {
	switch {
	case len(u.Damaged) > 0:
		return "it has damaged logs"
	case len(u.Tips) > 0:
		return "it said where its logs end"
	}
	return "its followers caught up"
}

func (d *draft) updateReplicas(req ReplicaUpdates) error {
	if _, err := req.Sender.find(d.image); err != nil {
		return err
	}
	broker := req.Sender.Broker
	for _, change := range req.ISRs {
		d.editReplica(change.PartitionID, broker, func(s *state) { s.changeISR(broker, change) })
	}
	for _, id := range req.Damaged {
		d.editReplica(id, broker, func(s *state) { s.damage(broker) })
	}
	for _, report := range req.Tips {
		d.editReplica(report.PartitionID, broker, func(s *state) { s.noteTip(broker, report) })
	}
	return nil
}

// find returns a copy of the sender's registration.
func (s Sender) find(image *metadata.Image) (metadata.Broker, error) {
	broker := image.Broker(s.Broker)
	if broker == nil || broker.Epoch != s.Epoch {
		return metadata.Broker{}, errStale(s.Broker)
	}
	return *broker, nil
}

func errStale(broker int32) error {
	return wire.Errorf(kerr.StaleBrokerEpoch, "broker %d has been unregistered, or has registered again since", broker)
}
