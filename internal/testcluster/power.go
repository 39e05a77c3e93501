package testcluster

import "github.com/klamm-io/klamm/internal/server/vfs/memfs"

// Restart stops those of the nodes that run, and starts them all. It does not wait for them to serve.
func (c *Cluster) Restart(ids ...int32) {
	c.t.Helper()
	machines := c.some(ids)
	c.Stop(ids...)
	c.note("start %v", ids)
	for _, m := range machines {
		c.boot(m)
	}
}

// Stop ends nodes as SIGTERM does, and waits for that.
func (c *Cluster) Stop(ids ...int32) {
	c.t.Helper()
	var stops []<-chan struct{}
	for _, m := range c.some(ids) {
		stops = append(stops, c.BeginStop(m.id))
	}
	for _, stopped := range stops {
		<-stopped
	}
}

// BeginStop is [Cluster.Stop] without the wait. The channel is closed once the node is down.
func (c *Cluster) BeginStop(id int32) <-chan struct{} {
	c.t.Helper()
	m := c.machine(id)
	r := m.latest()
	if r == nil {
		down := make(chan struct{})
		close(down)
		return down
	}
	if !r.ended() {
		c.note("stop %d", id)
		m.resume()
		r.stop()
	}
	return r.over.Done()
}

// Kill ends nodes as SIGKILL does, all at the same moment.
func (c *Cluster) Kill(ids ...int32) {
	c.t.Helper()
	c.note("kill %v", ids)
	c.end(c.some(ids), false)
}

// CutPower switches machines off, all at the same moment.
func (c *Cluster) CutPower(ids ...int32) {
	c.t.Helper()
	c.note("cut the power of %v", ids)
	c.end(c.some(ids), true)
}

// end takes the networks away before the disks, so that no node can tell anyone of its disk's errors.
// It does not wait for the runs to wind down, since nothing that they still do can be seen.
func (c *Cluster) end(machines []*machine, powerLost bool) {
	var runs []*run
	for _, m := range machines {
		if r := m.latest(); r != nil {
			r.dead.Store(true)
			if runs = append(runs, r); powerLost {
				r.host.PowerOff()
			} else {
				r.host.Kill()
			}
		}
	}
	random := c.newRandom()
	for _, m := range machines {
		m.mu.Lock()
		if powerLost {
			m.disk = m.disk.Crash(random.Uint64())
		} else {
			m.disk = m.disk.Kill()
		}
		m.resumed = nil
		m.mu.Unlock()
	}
	for _, r := range runs {
		r.end()
	}
}

// Wipe kills a node, and gives it an empty disk.
func (c *Cluster) Wipe(id int32) {
	c.t.Helper()
	c.Kill(id)
	c.note("wipe %d", id)
	m := c.machine(id)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disk, m.harmed = memfs.New(), false
}

// Pause freezes a node's connections and syncs, if it runs. Its timers go on.
func (c *Cluster) Pause(id int32) {
	c.t.Helper()
	m := c.machine(id)
	c.note("pause %d", id)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.resumed == nil && m.run != nil && !m.run.ended() {
		m.resumed = make(chan struct{})
		m.run.host.Pause()
	}
}

// Resume undoes [Cluster.Pause].
func (c *Cluster) Resume(id int32) {
	c.t.Helper()
	c.note("resume %d", id)
	c.machine(id).resume()
}

// Running reports whether a node has been started and has not ended. It may be paused, or not yet serving.
func (c *Cluster) Running(id int32) bool {
	c.t.Helper()
	r := c.machine(id).latest()
	return r != nil && !r.ended()
}

// Err returns why a node has stopped by itself since it was last started, or nil if it has not.
func (c *Cluster) Err(id int32) error {
	c.t.Helper()
	return c.machine(id).err()
}

func (m *machine) err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.run == nil {
		return nil
	}
	return m.run.err
}
