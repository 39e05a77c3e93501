package delivery

import (
	"context"
	"sync"

	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
)

// LogEnds returns the high watermarks of partitions anywhere in the cluster, from which a group's lag follows.
// It leaves out those whose leaders cannot say.
func (m *Manager) LogEnds(ctx context.Context, ids []share.PartitionID) map[share.PartitionID]int64 {
	ctx, cancel := context.WithTimeout(ctx, m.opts.Config.ShareGroups.WriteTimeout)
	defer cancel()
	image, byLeader := m.opts.Replicas.Image(), make(map[int32][]share.PartitionID)
	for _, id := range ids {
		if topic := image.TopicByID(id.Topic); topic != nil && int(id.Partition) < len(topic.Partitions) {
			leader := topic.Partitions[id.Partition].Leader
			byLeader[leader] = append(byLeader[leader], id)
		}
	}
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
		ends   = make(map[share.PartitionID]int64, len(ids))
	)
	for leader, ids := range byLeader {
		asking.Go(func() {
			found, _ := m.logEnds.Call(ctx, leader, ids) // A failure finds none.
			mu.Lock()
			defer mu.Unlock()
			for i, end := range found {
				if end != share.NoOffset {
					ends[ids[i]] = end
				}
			}
		})
	}
	asking.Wait()
	return ends
}

func (m *Manager) serveLogEnds(_ context.Context, ids []share.PartitionID) ([]int64, error) {
	ends := make([]int64, len(ids))
	for i, id := range ids {
		ends[i] = m.logEnd(id)
	}
	return ends, nil
}

func (m *Manager) logEnd(id share.PartitionID) int64 {
	topic := m.opts.Replicas.TopicByID(id.Topic)
	if topic == nil {
		return share.NoOffset
	}
	partition, err := topic.Partition(id.Partition)
	if err != nil {
		return share.NoOffset
	}
	latest, err := partition.Latest(replica.ReadUncommitted)
	if err != nil {
		return share.NoOffset
	}
	return latest.Offset
}
