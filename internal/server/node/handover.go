package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

const (
	// handOverTimeout bounds the controller's part in a stop.
	handOverTimeout = 5 * time.Second
	// electionPatience is how long a stopping node waits for there to be a controller. An election after a stop or
	// a crash takes far less, so a longer gap means that there is no majority.
	electionPatience = 500 * time.Millisecond
	// A node that has handed over keeps answering until its clients have been quiet for drainQuiet, and for at
	// most drainTimeout. Their last requests are sent on to the new leaders, and do not fail with the connection.
	drainQuiet   = 100 * time.Millisecond
	drainTimeout = time.Second
)

var errNoMajority = errors.New("a majority of the voters is down or out of reach")

// handOver moves the node's work to others, as far as they can take it. What it fails to move, they take once they
// find the node gone.
func (n *Node) handOver() {
	if n.quorum.Alone() || !n.opts.Config.ControlledShutdown || n.running.Err() != nil {
		return
	}
	if err := n.resign(); err != nil {
		if n.running.Err() == nil {
			n.opts.Logger.Warn("stopping without handing over", "cause", err)
		}
		return
	}
	ctx, cancel := context.WithTimeout(n.running, drainTimeout)
	defer cancel()
	n.network.AwaitQuiet(ctx, drainQuiet)
}

// resign gives up the node's partitions, and then the lead of the quorum.
func (n *Node) resign() error {
	ctx, cancel := context.WithTimeout(n.running, handOverTimeout)
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	var watch sync.WaitGroup
	defer watch.Wait()
	defer giveUp(nil)
	watch.Go(func() { giveUp(n.awaitNoMajority(ctx)) })

	if b := n.broker.Load(); b != nil {
		if _, err := n.peers.Stop(ctx, b.sender); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	if err := n.quorum.HandOver(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// awaitNoMajority returns an error once it seems that nothing can be decided, or nil when ctx ends.
func (n *Node) awaitNoMajority(ctx context.Context) error {
	for {
		leader, changed := n.quorum.Leader()
		down, downChanged := n.quorum.Down()
		if leader.Self && !hasMajority(n.quorum.Image(), down) {
			return errNoMajority
		}
		var overdue <-chan time.Time
		if !leader.Known {
			overdue = time.After(electionPatience)
		}
		select {
		case <-changed:
		case <-downChanged:
		case <-overdue:
			return errNoMajority
		case <-ctx.Done():
			return nil
		}
	}
}

func hasMajority(image *metadata.Image, down []int32) bool {
	voters, up := 0, 0
	for member := range image.Members() {
		if member.Voter {
			voters++
			if !slices.Contains(down, member.NodeID) {
				up++
			}
		}
	}
	return 2*up > voters
}
