package node

import (
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/replica"
)

// Ready returns nil if the node is caught up and in sync, and otherwise why it is not. The reason names no topic.
func (n *Node) Ready() error {
	switch {
	case n.startedHandOver.Load() || n.running.Err() != nil:
		return errors.New("the node is stopping")
	case !n.quorum.InContact():
		return errors.New("the node is out of contact with the controller, so its metadata may be old")
	case !n.opts.Config.Broker:
		return nil
	}
	image, id := n.Image(), n.opts.Config.NodeID
	if !image.Broker(id).Active() {
		return errors.New("the controller has fenced the broker")
	}
	if behind := replicasBehind(image, id); behind > 0 {
		return fmt.Errorf("%d of the broker's replicas are not in sync", behind)
	}
	return nil
}

// DamagedLogs counts the replicas here that are offline because of damage. One that has a leader to copy is behind.
// One that has none leaves the node ready: a restart would not mend it, and the node's other partitions need their clients.
func (n *Node) DamagedLogs() int {
	if n.store == nil {
		return 0
	}
	return len(replica.Damaged(n.store))
}

// replicasBehind leaves out replicas that are still being added, on which nothing counts yet, and those that have no
// leader to catch up with. Either could hold up a rolling restart for ever.
func replicasBehind(image *metadata.Image, broker int32) (behind int) {
	for topic := range image.Topics() {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			if slices.Contains(p.Replicas, broker) && !slices.Contains(p.ISR, broker) &&
				p.Leader != metadata.NoLeader && !slices.Contains(p.Adding(), broker) {
				behind++
			}
		}
	}
	return behind
}
