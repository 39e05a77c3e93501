package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
)

// errNameHeld is worth retrying. With ZooKeeper, a deleted topic leaves the metadata before its name
// is free, and a caller that forgave ErrTopicExists then would be left with no topic.
var errNameHeld = fmt.Errorf("its name is held by a topic that is being deleted or created: %w", kerr.LeaderNotAvailable)

// TopicSpec describes a topic to create. Only Name is required.
type TopicSpec struct {
	Name string
	// Partitions and ReplicationFactor are the cluster's defaults if zero.
	Partitions, ReplicationFactor int
	// Replicas places each partition by hand, preferred leader first. It takes the place of both
	// Partitions and ReplicationFactor.
	Replicas [][]int32
	// Configs overrides the cluster's defaults, such as "retention.ms".
	Configs map[string]string
}

// CreateTopics creates topics, and waits until every broker that answers knows their leaders, so
// that any client can use them at once. A name that is taken fails with [ErrTopicExists]; one
// that is held by a topic still being deleted is waited for.
//
// If a reply is lost and the next attempt finds a topic that was not there when the call began, that
// counts as success. If time runs out with no reply, the error matches [ErrOutcomeUnknown].
func (a *Admin) CreateTopics(ctx context.Context, specs ...TopicSpec) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	byName, names := map[string]TopicSpec{}, []string(nil)
	for _, spec := range specs {
		if err := spec.check(); err != nil {
			return fmt.Errorf("create topic %q: %w", spec.Name, err)
		}
		if _, twice := byName[spec.Name]; twice {
			return fmt.Errorf("create topic %q: it is named twice", spec.Name)
		}
		byName[spec.Name], names = spec, append(names, spec.Name)
	}
	_, absent := a.topics(ctx, names)
	created, failed := a.change(ctx, names, controllerChange{
		send: func(open []string, _ bool, out *outcomes[string, struct{}]) error {
			req := kmsg.NewPtrCreateTopicsRequest()
			for _, name := range open {
				req.Topics = append(req.Topics, byName[name].request())
			}
			resp, err := askController[*kmsg.CreateTopicsResponse](ctx, a, req)
			if err != nil {
				return err
			}
			var unseen []string
			for _, t := range resp.Topics {
				out.set(t.Topic, struct{}{}, topicRefusal(t.ErrorCode, t.ErrorMessage))
				if t.ErrorCode == kerr.TopicAlreadyExists.Code && isUnknownTopic(absent[t.Topic]) {
					unseen = append(unseen, t.Topic)
				}
			}
			_, still := a.topics(ctx, unseen)
			for name, err := range still {
				if isUnknownTopic(err) {
					out.fail(errNameHeld, name)
				}
			}
			return nil
		},
		echoes: func(name string, err error) bool {
			return errors.Is(err, ErrTopicExists) && isUnknownTopic(absent[name])
		},
	}, absent)
	a.awaitBrokers(ctx, created, func(t TopicInfo, err error) bool {
		return err == nil && t.usable(0, max(1, byName[t.Name].Partitions, len(byName[t.Name].Replicas)))
	})
	return partial("create topic", failed)
}

func (s TopicSpec) check() error {
	switch {
	case s.Partitions < 0 || s.Partitions > math.MaxInt32:
		return fmt.Errorf("TopicSpec.Partitions: %d is out of range; zero means the cluster's default", s.Partitions)
	case s.ReplicationFactor < 0 || s.ReplicationFactor > math.MaxInt16:
		return fmt.Errorf("TopicSpec.ReplicationFactor: %d is out of range; zero means the cluster's default", s.ReplicationFactor)
	case len(s.Replicas) > 0 && (s.Partitions != 0 || s.ReplicationFactor != 0):
		return errors.New("TopicSpec.Replicas: it decides Partitions and ReplicationFactor, so leave those at zero")
	}
	return nil
}

func (s TopicSpec) request() kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{
		Topic: s.Name, NumPartitions: int32(cmp.Or(s.Partitions, -1)), ReplicationFactor: int16(cmp.Or(s.ReplicationFactor, -1)),
	}
	for partition, replicas := range s.Replicas {
		t.ReplicaAssignment = append(t.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(partition), Replicas: replicas})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Configs)) {
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: new(s.Configs[name])})
	}
	return t
}

// DeleteTopics deletes topics with all their records, and waits until every broker that answers has
// heard. A topic that does not exist fails with [ErrUnknownTopic].
//
// If a reply is lost, the next attempt names the topic by its id, and so spares a new topic of the
// same name. Finding the old one gone then counts as success.
func (a *Admin) DeleteTopics(ctx context.Context, names ...string) error {
	ctx, cancel := a.bound(ctx)
	defer cancel()
	before, absent := a.topics(ctx, names)
	deleted, failed := a.change(ctx, names, controllerChange{
		send: func(open []string, again bool, out *outcomes[string, struct{}]) error {
			req, byID := kmsg.NewPtrDeleteTopicsRequest(), map[TopicID]string{}
			req.TopicNames = open
			for _, name := range open {
				t := kmsg.DeleteTopicsRequestTopic{Topic: &name}
				if id := before[name].ID; again && id != (TopicID{}) {
					t, byID[id] = kmsg.DeleteTopicsRequestTopic{TopicID: id}, name
				}
				req.Topics = append(req.Topics, t)
			}
			resp, err := askController[*kmsg.DeleteTopicsResponse](ctx, a, req)
			if err != nil {
				return err
			}
			for _, t := range resp.Topics {
				out.set(cmp.Or(byID[t.TopicID], orEmpty(t.Topic)), struct{}{}, topicRefusal(t.ErrorCode, t.ErrorMessage))
			}
			return nil
		},
		echoes: func(name string, err error) bool { return isUnknownTopic(err) && absent[name] == nil },
	}, absent)
	a.awaitBrokers(ctx, deleted, func(t TopicInfo, err error) bool {
		return isUnknownTopic(err) || err == nil && t.ID != before[t.Name].ID
	})
	return partial("delete topic", failed)
}

// AddPartitions gives a topic count more partitions, and waits as [Admin.CreateTopics] does. A lost
// reply never adds them twice. Records stay where they are, but most keys map to another partition
// from then on.
func (a *Admin) AddPartitions(ctx context.Context, topic string, count int) error {
	const op = "add partitions to"
	ctx, cancel := a.bound(ctx)
	defer cancel()
	before, failed := a.topics(ctx, []string{topic})
	if len(failed) > 0 {
		return partial(op, failed)
	}
	had := len(before[topic].Partitions)
	if count < 1 || count > math.MaxInt32-had {
		return fmt.Errorf("%s %q: the count must be from 1 to %d, not %d", op, topic, math.MaxInt32-had, count)
	}
	grown, failed := a.change(ctx, []string{topic}, controllerChange{
		send: func(_ []string, _ bool, out *outcomes[string, struct{}]) error {
			req := kmsg.NewPtrCreatePartitionsRequest()
			req.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: int32(had + count)}}
			resp, err := askController[*kmsg.CreatePartitionsResponse](ctx, a, req)
			if err != nil {
				return err
			}
			for _, t := range resp.Topics {
				out.set(t.Topic, struct{}{}, topicRefusal(t.ErrorCode, t.ErrorMessage))
			}
			return nil
		},
		echoes: func(_ string, err error) bool {
			if !errors.Is(err, kerr.InvalidPartitions) {
				return false
			}
			// The same code refuses a count that is too high.
			grown := func(t TopicInfo, _ error) bool { return len(t.Partitions) >= had+count }
			a.awaitBrokers(ctx, []string{topic}, grown)
			return grown(a.DescribeTopic(ctx, topic))
		},
	}, nil)
	a.awaitBrokers(ctx, grown, func(t TopicInfo, _ error) bool { return t.usable(had, had+count) })
	return partial(op, failed)
}

// controllerChange is a request to the controller, which may fail if it is repeated.
type controllerChange struct {
	// send makes one attempt. again says that an earlier one may have been applied.
	send func(open []string, again bool, out *outcomes[string, struct{}]) error
	// echoes reports whether err only shows that an earlier attempt was applied. It is nil if a repeat succeeds.
	echoes func(name string, err error) bool
}

// change makes a change to named things, and returns those that it has been made to. lookups has any errors
// from describing them beforehand, which say why if the cluster could not be reached at all.
func (a *Admin) change(ctx context.Context, names []string, c controllerChange, lookups map[string]error) ([]string, map[string]error) {
	if ctx.Err() != nil {
		failed := map[string]error{}
		for _, name := range names {
			if failed[name] = lookups[name]; !errors.Is(failed[name], ctx.Err()) {
				failed[name] = cluster.Expired(ctx, nil)
			}
		}
		return nil, failed
	}
	doubtful := map[string]bool{}
	changed, failed := persist(ctx, a, names, func(open []string, out *outcomes[string, struct{}]) {
		if err := c.send(open, len(doubtful) > 0, out); err != nil {
			out.fail(err, open...)
		}
		for name, err := range out.failed {
			if doubtful[name] && c.echoes != nil && c.echoes(name, err) {
				delete(out.failed, name)
				out.set(name, struct{}{}, nil)
			} else if mayHaveApplied(err) {
				doubtful[name] = true
			}
			if errors.Is(err, kerr.NotController) {
				a.cluster.Refresh()
			}
		}
	})
	for name, err := range failed {
		if doubtful[name] && ctx.Err() != nil {
			failed[name] = fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
		}
	}
	return slices.Sorted(maps.Keys(changed)), failed
}

func askController[R kmsg.Response](ctx context.Context, a *Admin, req kmsg.Request) (R, error) {
	if timed, ok := req.(kmsg.SetTimeoutRequest); ok {
		timed.SetTimeout(controllerTimeout(ctx))
	}
	return cluster.Call[R](ctx, a.cluster, cluster.Controller().Once(), req, nil)
}

// controllerTimeout lets the controller give its own verdict before the caller stops listening.
func controllerTimeout(ctx context.Context) (millis int32) {
	deadline, _ := ctx.Deadline()
	return int32(max(1, min(time.Until(deadline)*3/4, 15*time.Second).Milliseconds()))
}

// awaitBrokers waits until every broker that answers sees each topic as wanted.
func (a *Admin) awaitBrokers(ctx context.Context, names []string, wanted func(TopicInfo, error) bool) {
	if len(names) == 0 {
		return
	}
	a.awaitSpread(ctx, "topics", func(ctx context.Context, broker cluster.Route) (bool, error) {
		resp, err := cluster.Call[*kmsg.MetadataResponse](ctx, a.cluster, broker, metadataRequest(names), nil)
		if err != nil {
			return false, err
		}
		seen := newOutcomes[string, TopicInfo]()
		readTopics(resp, seen)
		return !slices.ContainsFunc(names, func(name string) bool { return !wanted(seen.get(name)) }), nil
	})
}
