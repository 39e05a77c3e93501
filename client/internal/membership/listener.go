package membership

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// Listener hears of a member's partitions. Calls come one at a time and never with nothing, and
// their context ends when Close begins.
type Listener interface {
	// Assigned brings partitions that are new to the member, with the group's offset for each.
	Assigned(ctx context.Context, committed map[cluster.TopicPartition]Offset)
	// Revoked takes partitions away. Unless they are lost, they can be committed until it returns.
	Revoked(ctx context.Context, partitions []cluster.TopicPartition, lost bool)
	// Failed says why the member has stopped: for good, or after a denial until the next Start. It has no partitions by then.
	Failed(err error)
}

// announce tells the listener of the partitions that are new to it. If a rebalance cuts it short,
// they stay the member's, and the next round tries again.
func (m *Member) announce(ctx context.Context) error {
	for {
		fresh := m.session.unannounced()
		if len(fresh) == 0 {
			return nil
		}
		attempt, cancel := context.WithTimeout(ctx, patience)
		committed, err := m.startingPoints(attempt, slices.Collect(maps.Keys(fresh)))
		cancel()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, transport.ErrTimeout):
			m.logger.Warn("cannot start reading yet; still trying", "error", err)
			continue
		case err != nil:
			return err
		}
		m.session.noteAnnounced(fresh)
		m.listener.Assigned(m.ctx, committed)
		return nil
	}
}

// startingPoints returns the group's offsets. A share group has none, because its brokers choose what a member reads.
func (m *Member) startingPoints(ctx context.Context, partitions []cluster.TopicPartition) (map[cluster.TopicPartition]Offset, error) {
	if m.cfg.Protocol != Share {
		return m.Committed(ctx, partitions)
	}
	offsets := make(map[cluster.TopicPartition]Offset, len(partitions))
	for _, tp := range partitions {
		offsets[tp] = NoOffset
	}
	return offsets, nil
}

// revoke gives partitions up in good order.
func (m *Member) revoke(partitions []cluster.TopicPartition) {
	m.withdraw(m.session.announcedAmong(partitions), false)
	m.session.release(partitions)
}

// reportLost tells the listener of the partitions that have been taken from the member.
func (m *Member) reportLost() { m.withdraw(m.session.lost(), true) }

// withdraw takes partitions from the listener.
func (m *Member) withdraw(partitions []cluster.TopicPartition, lost bool) {
	if len(partitions) == 0 || m.ctx.Err() != nil {
		return
	}
	slices.SortFunc(partitions, cluster.TopicPartition.Compare)
	m.listener.Revoked(m.ctx, partitions, lost)
	m.session.noteWithdrawn(partitions)
}
