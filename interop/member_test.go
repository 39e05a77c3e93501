package interop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/klamm-io/klamm/interop/clients"
)

// member is a running consumer, in the group that is named after its topic.
type member struct {
	group string
	// leave commits, leaves the group and waits for the consumer to end.
	leave func()

	mu       sync.Mutex
	received []clients.Record
}

func join(t *testing.T, client clients.Client, tp *topic) *member {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	m := &member{group: tp.name, leave: func() { cancel(); running.Wait() }}
	running.Go(func() {
		err := client.Consume(ctx, tp.name, tp.name, func(r clients.Record) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.received = append(m.received, r)
		})
		if err != nil {
			t.Errorf("consume %s: %v", tp.name, err)
		}
	})
	t.Cleanup(m.leave)
	return m
}

func (m *member) records() []clients.Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.received)
}

// awaitRecords waits until the members between them have received every record
// of want, and fails if one differs. Repeats are allowed: delivery is at least once.
func awaitRecords(t *testing.T, want []clients.Record, members ...*member) {
	t.Helper()
	type place struct {
		partition int32
		offset    int64
	}
	got := map[place]clients.Record{}
	eventually(t, func() error {
		for _, m := range members {
			for _, r := range m.records() {
				got[place{r.Partition, r.Offset}] = r
			}
		}
		for _, r := range want {
			if _, ok := got[place{r.Partition, r.Offset}]; !ok {
				return fmt.Errorf("no member of %s received offset %d of partition %d", members[0].group, r.Offset, r.Partition)
			}
		}
		return nil
	})
	for _, r := range want {
		mustBeSame(t, got[place{r.Partition, r.Offset}], r)
	}
}

func mustBeSame(t *testing.T, got, want clients.Record) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("offset %d of partition %d (-want +got):\n%s", want.Offset, want.Partition, diff)
	}
}

// settled checks that a topic's group is stable, with its partitions shared
// evenly among the given number of members.
func (b *broker) settled(t *testing.T, tp *topic, members int) error {
	t.Helper()
	groups, err := b.admin.DescribeGroups(bounded(t), tp.name)
	group := groups[tp.name]
	err = errors.Join(err, group.Err, equal("state", group.State, "Stable"), equal("members", len(group.Members), members),
		equal("assigned partitions", len(group.AssignedPartitions()[tp.name]), len(tp.log)))
	for _, m := range group.Members {
		share := 0
		if assigned, ok := m.Assigned.AsConsumer(); ok && len(assigned.Topics) == 1 {
			share = len(assigned.Topics[0].Partitions)
		}
		err = errors.Join(err, equal("partitions of "+m.MemberID, share, len(tp.log)/members))
	}
	return err
}

// committed checks that a topic's group has committed all of it.
func (b *broker) committed(t *testing.T, tp *topic) error {
	t.Helper()
	offsets, err := b.admin.FetchOffsets(bounded(t), tp.name)
	for partition, log := range tp.log {
		got := offsets[tp.name][int32(partition)]
		err = errors.Join(err, got.Err, equal(fmt.Sprintf("commit of %s-%d", tp.name, partition), got.At, int64(len(log))))
	}
	return err
}

// empty checks that a topic's group has no members. Checked just after they
// leave, it shows that they did not have to time out.
func (b *broker) empty(t *testing.T, tp *topic) error {
	t.Helper()
	groups, err := b.admin.DescribeGroups(bounded(t), tp.name)
	return errors.Join(err, equal("state of "+tp.name, groups[tp.name].State, "Empty"))
}
