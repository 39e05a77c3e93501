package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/checker"
)

// owner is a member of the group that proves its hold on partitions, by commits. Each is of only one more record, so
// that there is always another to make, for it and for the next owner.
type owner struct {
	*process
	consumer    *client.Consumer
	uncommitted map[client.TopicPartition][]client.RawMessage
}

func (p *process) newOwner(instanceID string) *owner {
	o := &owner{process: p, uncommitted: map[client.TopicPartition][]client.RawMessage{}}
	config := p.memberConfig()
	config.Topics = choose(p.random, []string{plain, keyed}, []string{plain, keyed}, []string{plain})
	config.InstanceID, config.OnAssigned, config.OnRevoked = instanceID, o.gain, o.release
	o.consumer = must(client.NewConsumer(config))
	return o
}

// takeTurns runs one member after another. They may be static.
func (w *workload) takeTurns(random *rand.Rand) error {
	instanceID := choose(random, "", "", fmt.Sprint("instance-", w.nextNumber()))
	requests := []kmsg.Key{kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.Heartbeat, kmsg.SyncGroup, kmsg.OffsetCommit}
	return w.succession(random, func(p *process) error {
		o := p.newOwner(instanceID)
		return unlessDisplaced(p.live(o.consumer, requests, o.read))
	})
}

// unlessDisplaced drops the errors of a static member whose predecessor's request has come late, or whose session
// a new coordinator has begun again.
func unlessDisplaced(err error) error {
	if errors.Is(err, client.ErrFencedInstance) || errors.Is(err, client.ErrInstanceInUse) {
		return nil
	}
	return err
}

func (o *owner) noteTenure(kind checker.Kind, p client.TopicPartition) {
	o.add(checker.Event{Kind: kind, Group: group, Partition: nameOf(p), Member: o.number})
}

func (o *owner) gain(_ context.Context, gained []client.TopicPartition) error {
	for _, p := range gained {
		delete(o.uncommitted, p)
		o.noteTenure(checker.Assign, p)
	}
	return nil
}

// release is slow, sometimes too slow for the group, so that a next owner that did not wait would show.
func (o *owner) release(ctx context.Context, revoked []client.TopicPartition) error {
	sleep(ctx, o.random, choose(o.random, stirTime, pace/2, pace/2, 2*sessionTimeout))
	for _, p := range revoked {
		o.check(unlessDisplaced(o.claim(ctx, p)))
	}
	return nil
}

func (o *owner) read(ctx context.Context) error {
	for m, err := range o.consumer.Records(ctx) {
		if err != nil {
			return fmt.Errorf("read as member %d: %w", o.number, err)
		}
		o.noteRead(0, m)
		p := m.TopicPartition()
		_, before := o.uncommitted[p]
		if o.uncommitted[p] = append(o.uncommitted[p], m); !before || o.random.IntN(8) == 0 {
			if err := o.claim(ctx, p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *owner) claim(ctx context.Context, p client.TopicPartition) error {
	waiting := o.uncommitted[p]
	if len(waiting) == 0 {
		return nil
	}
	o.uncommitted[p] = waiting[1:]
	before := o.consumer.Stats().Commits
	o.noteTenure(checker.Claim, p)
	switch err := o.consumer.Commit(ctx, waiting[0]); {
	case err == nil && o.consumer.Stats().Commits > before: // Or it had no need to ask.
		o.noteTenure(checker.Claimed, p)
	case err != nil && ctx.Err() == nil && !errors.Is(err, client.ErrPartitionLost) && !errors.Is(err, client.ErrClosed):
		return fmt.Errorf("commit as member %d: %w", o.number, err)
	}
	return nil
}

// auditOwners requires that no member that has gone keeps a partition from a new one.
func (w *workload) auditOwners(ctx context.Context) error {
	p := w.newProcess(w.random)
	config := p.memberConfig()
	config.Topics = []string{plain, keyed}
	consumer := must(client.NewConsumer(config))
	defer w.closeClient(consumer)
	left := plainPartitions + 1
	for m, err := range consumer.Records(ctx) {
		if err != nil {
			return fmt.Errorf("the last member of the group has not got %d partitions: %w", left, err)
		}
		if recordOf(m).Producer == auditor {
			if left--; left == 0 {
				break
			}
		}
	}
	return nil
}
