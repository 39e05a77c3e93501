package broker

import (
	"context"
	"fmt"

	"github.com/klamm-io/klamm/internal/server/node"
)

// Cluster is several brokers in this program, as "klamm serve --nodes" runs them. They share a disk, so it is for
// trying things, and keeps data no safer than one broker does. Its methods are safe for concurrent use.
type Cluster struct{ local *node.Local }

// StartCluster starts a cluster of up to 30 brokers, and returns once all are serving. They keep their data in
// the folders node1, node2 and so on within cfg.DataDir, and listen on consecutive ports from that of cfg.Listen,
// or on any free ones if that is 0. The same folder starts the same cluster again, with as many brokers or more.
// Their listener may be secured through cfg.Settings, and they need no credentials for each other.
func StartCluster(ctx context.Context, brokers int, cfg Config) (*Cluster, error) {
	opts, err := cfg.options(ctx)
	if err != nil {
		return nil, fmt.Errorf("start cluster: %w", err)
	}
	local, err := node.StartLocal(ctx, opts, cfg.sources(), brokers)
	if err != nil {
		return nil, fmt.Errorf("start cluster: %w", err)
	}
	return &Cluster{local}, nil
}

// Addrs returns the [Broker.Addr] of each broker, in order of id from 1.
func (c *Cluster) Addrs() []string { return c.local.Addresses() }

// Done is closed once any of the brokers has stopped.
func (c *Cluster) Done() <-chan struct{} { return c.local.Done() }

// Close stops every broker. Further calls return the same result.
func (c *Cluster) Close() error { return c.local.Close() }
