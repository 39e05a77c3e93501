package quorum

import (
	"errors"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func (m *machine) kill() {
	if m.process != nil {
		m.disk = m.disk.Kill()
		m.host.Kill()
		m.stop()
	}
}

func (m *machine) cutPower(seed uint64) {
	m.disk = m.disk.Crash(seed)
	m.host.PowerOff()
	m.stop()
}

func (m *machine) wipe() {
	m.kill()
	m.disk = memfs.New()
}

// copyDisk returns a copy of the files that make the node a member.
func (m *machine) copyDisk() *memfs.FS {
	disk := memfs.New()
	m.must(vfs.MkdirAll(disk, dataDir+"/raft"))
	for _, name := range []string{dataDir + "/klamm.identity", logFile} {
		data, err := vfs.ReadFile(m.disk, name)
		m.must(errors.Join(err, vfs.ReplaceFile(disk, name, data)))
	}
	return disk
}

func (m *machine) isUp() bool { return m.process != nil && m.Quorum != nil && m.running.Err() == nil }

func (c *cluster) isolate(m *machine) {
	for _, other := range c.others(m) {
		c.network.Cut(m.name, other.name)
		c.network.Cut(other.name, m.name)
	}
}

func (c *cluster) heal() {
	for _, from := range c.machines {
		for _, to := range c.machines {
			c.network.Heal(from.name, to.name)
		}
	}
}

func failAll(disk *memfs.FS, kind memfs.Kind, err error) {
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == kind {
			return err
		}
		return nil
	})
}

// holdSyncs makes each sync wait for a value from the channel, or for its close.
func holdSyncs(disk *memfs.FS) chan<- struct{} {
	gate := make(chan struct{})
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			<-gate
		}
		return nil
	})
	return gate
}

// cutAt ends the disk's life just before its nth call, and reports whether that came.
func cutAt(disk *memfs.FS, n int32) (reached func() bool) {
	var calls atomic.Int32
	disk.SetHook(func(memfs.Op) error {
		if calls.Add(1) == n {
			disk.Kill()
		}
		return nil
	})
	return func() bool { return calls.Load() >= n }
}
