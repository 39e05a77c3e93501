package testcluster

import "time"

// Cut silently holds all that two nodes send to each other. Either may be [Clients].
func (c *Cluster) Cut(a, b int32) {
	c.t.Helper()
	c.CutOneWay(a, b)
	c.CutOneWay(b, a)
}

// CutOneWay is one half of [Cluster.Cut].
func (c *Cluster) CutOneWay(from, to int32) {
	c.t.Helper()
	c.checkLink(from, to)
	c.note("cut %d to %d", from, to)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cuts[[2]int32{from, to}] = true
	c.network.Cut(hostName(from), hostName(to))
}

// Isolate cuts a node off from every other. Clients still reach it.
func (c *Cluster) Isolate(id int32) {
	c.t.Helper()
	c.machine(id)
	for _, other := range c.Nodes() {
		if other != id {
			c.Cut(id, other)
		}
	}
}

// Heal mends every cut. Connections go on, and what was held arrives.
func (c *Cluster) Heal() {
	c.note("heal")
	c.mu.Lock()
	defer c.mu.Unlock()
	for cut := range c.cuts {
		c.network.Heal(hostName(cut[0]), hostName(cut[1]))
	}
	clear(c.cuts)
}

// HealOneWay undoes one [Cluster.CutOneWay].
func (c *Cluster) HealOneWay(from, to int32) {
	c.note("heal %d to %d", from, to)
	c.network.Heal(hostName(from), hostName(to))
}

// Disconnect resets the connections between two nodes, and drops what is on its way.
func (c *Cluster) Disconnect(a, b int32) {
	c.t.Helper()
	c.checkLink(a, b)
	c.note("disconnect %d and %d", a, b)
	c.network.Reset(hostName(a), hostName(b))
}

// Delay sets the time that bytes take between two nodes, each way.
func (c *Cluster) Delay(a, b int32, d time.Duration) {
	c.t.Helper()
	c.checkLink(a, b)
	c.network.Delay(hostName(a), hostName(b), d)
	c.network.Delay(hostName(b), hostName(a), d)
}

func (c *Cluster) checkLink(a, b int32) {
	c.t.Helper()
	if a == b {
		c.t.Fatalf("a link has two ends, and both are %d", a)
	}
	for _, id := range []int32{a, b} {
		if id != Clients {
			c.machine(id)
		}
	}
}
