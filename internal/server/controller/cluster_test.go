package controller

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// cluster runs decisions with no quorum. Methods that name no partition are about the first of topic "t".
type cluster struct {
	t      rapid.TB
	image  *metadata.Image
	config *config.Config
}

var first = TopicPartition{Topic: "t"}

func newCluster(t rapid.TB, brokers int32, topics ...NewTopic) *cluster {
	c := &cluster{t, metadata.Empty(), config.Default()}
	for id := range brokers {
		c.restart(id + 1)
	}
	c.must(c.create(topics...)...)
	return c
}

func (c *cluster) must(errs ...error) {
	c.t.Helper()
	if err := errors.Join(errs...); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) apply(records ...metadata.Record) {
	var err error
	c.image, _, err = c.image.ApplyEncoded(c.image.Index+1, metadata.Encode(records...))
	c.must(err)
}

func (c *cluster) run(decision func(*draft)) tally {
	d := newDraft(c.image)
	decision(d)
	c.apply(d.records...)
	return d.tally
}

func (c *cluster) create(topics ...NewTopic) (errs []error) {
	c.run(func(d *draft) {
		for _, outcome := range d.createTopics(c.config, CreateTopicsRequest{Topics: topics}, randomTopicID).Topics {
			errs = append(errs, outcome.Err)
		}
	})
	return errs
}

func (c *cluster) delete(topics ...TopicRef) (outcomes []Deleted) {
	c.run(func(d *draft) { outcomes = d.deleteTopics(topics).Topics })
	return outcomes
}

func (c *cluster) extend(topics ...NewPartitions) (errs []error) {
	c.run(func(d *draft) { errs = d.createPartitions(CreatePartitionsRequest{Topics: topics}).Errs })
	return errs
}

func (c *cluster) alter(changes ...ConfigChange) (errs []error) {
	c.run(func(d *draft) {
		outcomes, err := d.alterConfigs(c.config, AlterConfigsRequest{Changes: changes})
		c.must(err)
		errs = outcomes.Errs
	})
	return errs
}

func (c *cluster) set(name, value string) {
	c.must(c.alter(ConfigChange{Topic: "t", Changes: set(name, value)})...)
}

// registration is that of a broker's first run, or of one that follows a clean stop.
func registration(image *metadata.Image, id int32) Registration {
	r := Registration{Broker: metadata.Broker{ID: id}}
	if previous := image.Broker(id); previous != nil {
		r.Broker, r.CleanEpoch = *previous, previous.Epoch
	}
	copy(r.Broker.Incarnation[:], fmt.Sprint(image.Index))
	return r
}

func (c *cluster) restart(id int32, how ...func(*Registration)) {
	r := registration(c.image, id)
	for _, adjust := range how {
		adjust(&r)
	}
	c.run(func(d *draft) { d.register(r, false) })
}

func killed(r *Registration)  { r.CleanEpoch = 0 }
func suspect(r *Registration) { r.Suspect = true }
func wiped(r *Registration)   { r.Broker.Directory[0]++ }

func withDefault(name, value string) func(*Registration) {
	return func(r *Registration) { r.Broker.Defaults = map[string]string{name: value} }
}

func (c *cluster) sender(id int32) Sender { return Sender{id, c.image.Broker(id).Epoch} }

func (c *cluster) fence(ids ...int32) { c.run(func(d *draft) { d.fence(ids) }) }

func (c *cluster) unfence(id int32) {
	c.run(func(d *draft) {
		_, err := d.unfence(c.sender(id), false)
		c.must(err)
	})
}

func (c *cluster) stop(id int32) {
	c.run(func(d *draft) {
		_, err := d.stop(c.sender(id))
		c.must(err)
	})
}

func (c *cluster) update(updates ReplicaUpdates) (err error) {
	c.run(func(d *draft) { err = d.updateReplicas(updates) })
	return err
}

func (c *cluster) partition() metadata.Partition { return c.image.Topic("t").Partitions[0] }

func (c *cluster) id() PartitionID { return PartitionID{TopicID: c.image.Topic("t").ID} }

// proposal is the leader's.
func (c *cluster) proposal(add, remove []int32) ReplicaUpdates {
	p := c.partition()
	change := ISRChange{PartitionID: c.id(), LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch, Remove: remove}
	for _, id := range add {
		change.Add = append(change.Add, c.sender(id))
	}
	return ReplicaUpdates{Sender: c.sender(p.Leader), ISRs: []ISRChange{change}}
}

func (c *cluster) expand(ids ...int32) { c.must(c.update(c.proposal(ids, nil))) }
func (c *cluster) shrink(ids ...int32) { c.must(c.update(c.proposal(nil, ids))) }

func (c *cluster) damage(id int32) {
	c.must(c.update(ReplicaUpdates{Sender: c.sender(id), Damaged: []PartitionID{c.id()}}))
}

func (c *cluster) tip(id, lastEpoch int32, end int64) {
	report := TipReport{c.id(), c.partition().LeaderEpoch, lastEpoch, end}
	c.must(c.update(ReplicaUpdates{Sender: c.sender(id), Tips: []TipReport{report}}))
}

// catchUp brings every active replica of every partition that has a leader into sync.
func (c *cluster) catchUp() {
	c.run(func(d *draft) {
		for topic := range d.image.Topics() {
			d.editTopic(topic, func(s *state) {
				if s.Leader != metadata.NoLeader {
					s.ISR = only(s.Replicas, d.active)
				}
			})
		}
	})
}

func (c *cluster) reassign(req ReassignRequest) (errs []error) {
	c.run(func(d *draft) { errs = d.reassign(req).Errs })
	return errs
}

// move cancels if there is no target.
func (c *cluster) move(target ...int32) error {
	moves := []Move{{TopicPartition: first, Target: target, Cancel: len(target) == 0}}
	return c.reassign(ReassignRequest{Moves: moves, AllowReplicationFactorChange: true})[0]
}

func (c *cluster) elect(req ElectLeadersRequest) (errs []error) {
	c.run(func(d *draft) {
		for _, election := range d.electLeaders(req).Elections {
			errs = append(errs, election.Err)
		}
	})
	return errs
}

func (c *cluster) replicas(topic string) (replicas [][]int32) {
	for _, partition := range c.image.Topic(topic).Partitions {
		replicas = append(replicas, partition.Replicas)
	}
	return replicas
}

func describe(p metadata.Partition) string {
	parts := []string{fmt.Sprint("leader ", p.Leader), fmt.Sprint("isr ", slices.Sorted(slices.Values(p.ISR)))}
	if len(p.Eligible) > 0 {
		parts = append(parts, fmt.Sprint("eligible ", slices.Sorted(slices.Values(p.Eligible))))
	}
	if p.Vacancy != nil && len(p.Vacancy.LastKnown) > 0 {
		parts = append(parts, fmt.Sprint("last known ", p.Vacancy.LastKnown))
	}
	if p.Reassignment != nil {
		parts = append(parts, fmt.Sprint("adding ", p.Adding(), " removing ", p.Removing()))
	}
	return strings.Join(parts, ", ")
}

func (c *cluster) want(description string) {
	c.t.Helper()
	if got := describe(c.partition()); got != description {
		c.t.Fatalf("the partition has %s; want %s", got, description)
	}
}

func (c *cluster) wantReplicas(replicas ...int32) {
	c.t.Helper()
	if got := c.partition().Replicas; !slices.Equal(got, replicas) {
		c.t.Fatalf("the replicas are %v, want %v", got, replicas)
	}
}

func (c *cluster) wantMinISR(want int32) {
	c.t.Helper()
	if got := c.partition().MinISR; got != want {
		c.t.Fatalf("MinISR is %d, want %d", got, want)
	}
}

func wantErrors(t *testing.T, got []error, want ...error) {
	t.Helper()
	if !slices.EqualFunc(got, want, errors.Is) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func configWith(t *testing.T, settings map[string]string) *config.Config {
	t.Helper()
	cfg, _, err := config.Load(config.Sources{Set: settings})
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func plain(name string, partitions int) NewTopic {
	return NewTopic{Name: name, Partitions: partitions, ReplicationFactor: Default}
}

func assigned(name string, assignment ...[]int32) NewTopic {
	return NewTopic{Name: name, Partitions: Default, ReplicationFactor: Default, Assignment: assignment}
}

// on is topic "t" with one partition.
func on(replicas ...int32) NewTopic { return assigned("t", replicas) }

func configured(name, key, value string) NewTopic {
	topic := plain(name, Default)
	topic.Configs = map[string]string{key: value}
	return topic
}

func set(name, value string) []config.Change { return []config.Change{{Name: name, Value: &value}} }
