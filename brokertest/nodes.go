package brokertest

// Stop stops nodes as SIGTERM does: they hand their partitions over first. It returns once they are down.
func (c *Cluster) Stop(nodes ...int32) {
	c.t.Helper()
	c.engine.Stop(nodes...)
}

// Kill ends nodes as SIGKILL does. Their connections are reset, and their disks keep all that was written.
func (c *Cluster) Kill(nodes ...int32) {
	c.t.Helper()
	c.engine.Kill(nodes...)
}

// CutPower switches nodes off at the same moment. They fall silent, and each disk keeps what was synced and a
// random part of the rest. For the whole cluster, pass c.Nodes()....
func (c *Cluster) CutPower(nodes ...int32) {
	c.t.Helper()
	c.engine.CutPower(nodes...)
}

// Restart starts nodes on what their disks hold, after a [Cluster.Stop] of any that run. It does not wait for them
// to serve, since a node may need others for that; [Cluster.WaitHealthy] does.
func (c *Cluster) Restart(nodes ...int32) {
	c.t.Helper()
	c.engine.Restart(nodes...)
}

// Pause makes a node hang, as SIGSTOP does. Its connections stay open and its syncs wait, but its timers go on.
func (c *Cluster) Pause(node int32) {
	c.t.Helper()
	c.engine.Pause(node)
}

// Resume lets a paused node go on.
func (c *Cluster) Resume(node int32) {
	c.t.Helper()
	c.engine.Resume(node)
}

// AddNode starts a new broker with an empty disk, and returns its id. Like [Cluster.Restart], it does not wait.
func (c *Cluster) AddNode() int32 {
	c.t.Helper()
	return c.engine.AddNode()
}

// Wipe kills a node and erases its disk. [Cluster.Restart] then replaces it under its old id.
func (c *Cluster) Wipe(node int32) {
	c.t.Helper()
	c.engine.Wipe(node)
}

// Err returns why a node has stopped by itself since its last start, or nil if it has not. A node that does so
// fails the test, unless its disk was filled or damaged.
func (c *Cluster) Err(node int32) error {
	c.t.Helper()
	return c.engine.Err(node)
}
