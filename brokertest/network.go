package brokertest

import (
	"time"

	"github.com/klamm-io/klamm/internal/testcluster"
)

// Clients stands for all the cluster's clients, as one end of a link.
const Clients int32 = -1

// Cut cuts the link between two nodes until [Cluster.Heal]. Neither is told: bytes are held, and dials hang.
func (c *Cluster) Cut(a, b int32) {
	c.t.Helper()
	c.engine.Cut(a, b)
}

// CutOneWay is [Cluster.Cut] for one direction only.
func (c *Cluster) CutOneWay(from, to int32) {
	c.t.Helper()
	c.engine.CutOneWay(from, to)
}

// Isolate cuts a node's links to all other nodes. Clients still reach it.
func (c *Cluster) Isolate(node int32) {
	c.t.Helper()
	c.engine.Isolate(node)
}

// Heal mends every link that is cut. Connections go on, and what was held arrives.
func (c *Cluster) Heal() { c.engine.Heal() }

// Disconnect resets the connections between two nodes, and drops what is on its way. They may connect again.
func (c *Cluster) Disconnect(a, b int32) {
	c.t.Helper()
	c.engine.Disconnect(a, b)
}

// Delay sets the time that bytes take between two nodes, each way.
func (c *Cluster) Delay(a, b int32, d time.Duration) {
	c.t.Helper()
	c.engine.Delay(a, b, d)
}

// Fault makes clients' requests fail, although the cluster is well.
type Fault struct {
	// API is Kafka's name for the request, such as "Produce" or "OffsetCommit". It is required.
	API string
	// Code is the error code that the reply gives for all that the request names.
	// If it is zero there is no reply, and the connection ends.
	Code int16
	// Done has the broker carry the request out all the same. Otherwise it never sees the request.
	// A Metadata request is always carried out.
	Done bool
	// Node confines the fault to requests that go to one node.
	Node int32
	// Times is the number of requests that fail. Zero means one, and [Always] all.
	Times int
}

// Always, as [Fault.Times], makes a fault last until it is removed.
const Always = -1

// Injection is a [Fault] that is in force until it is used up or removed.
type Injection struct{ engine *testcluster.Injection }

// Inject makes the next requests that match a fault fail, on connections old and new.
// It cannot do so on a listener that has TLS.
func (c *Cluster) Inject(f Fault) *Injection {
	c.t.Helper()
	return &Injection{c.engine.Inject(testcluster.Fault(f))}
}

// Hits returns the number of requests that have failed so far.
func (i *Injection) Hits() int { return i.engine.Hits() }

// Remove ends the fault.
func (i *Injection) Remove() { i.engine.Remove() }
