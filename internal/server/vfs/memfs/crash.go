package memfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// Crash cuts the power, and returns the disk as the next boot finds it: all that was synced, and a part of the
// rest that the seed picks. The result has the same capacity and no hook. From then on m and its files fail
// every call with [ErrCrashed], but Crash and Kill may be called again, for another outcome of the same moment.
func (m *FS) Crash(seed uint64) *FS {
	next := m.stop()
	random := rand.New(rand.NewPCG(seed, 0))
	survives, lost := newLuck(random), slotSet{}
	for _, mv := range next.moves {
		if survives() && !lost.touches(mv) {
			mv.persist()
		} else {
			lost.add(mv)
		}
	}
	next.moves = nil
	next.root.reboot(random)
	next.used = next.root.recount()
	return next
}

// Kill ends the process but not the machine. The disk that it returns shows all that m showed, and what was
// not synced still is not. Otherwise it is like [FS.Crash].
func (m *FS) Kill() *FS {
	next := m.stop()
	next.used = next.root.recount()
	return next
}

// stop ends m, and returns a copy that has no open file and no lock.
func (m *FS) stop() *FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.crashed = true
	copies := cloner{nil: nil}
	next := &FS{root: copies.clone(m.root), clock: m.clock, capacity: m.capacity}
	for _, mv := range m.moves {
		mv.node, mv.from.dir, mv.to.dir = copies.clone(mv.node), copies.clone(mv.from.dir), copies.clone(mv.to.dir)
		next.moves = append(next.moves, mv)
	}
	return next
}

// cloner maps nodes to their copies.
type cloner map[*node]*node

func (c cloner) clone(n *node) *node {
	if known, ok := c[n]; ok {
		return known
	}
	twin := &node{children: maps.Clone(n.children), durableChildren: maps.Clone(n.durableChildren), data: n.clone(), modTime: n.modTime}
	c[n] = twin
	for _, children := range []map[string]*node{twin.children, twin.durableChildren} {
		for name, child := range children {
			children[name] = c.clone(child)
		}
	}
	return twin
}

// recount gives each node from n down the one reference of its name, and returns the space that they take.
func (n *node) recount() (usedBytes int64) {
	n.refs = 1
	for _, child := range n.children {
		usedBytes += child.recount()
	}
	return usedBytes + n.cached.usedBytes
}

// reboot replaces what is cached, from n down, with what the disk turns out to hold.
func (n *node) reboot(random *rand.Rand) {
	if !n.isDir() {
		n.losePower(random)
		return
	}
	n.children = maps.Clone(n.durableChildren)
	for _, name := range slices.Sorted(maps.Keys(n.children)) { // Sorted, so that a seed fixes the outcome.
		n.children[name].reboot(random)
	}
}

func (d *data) losePower(random *rand.Rand) {
	// Sizes reach the disk in order, and sectors in any order.
	resized := d.synced
	if unsynced := len(d.changes) - d.synced; random.IntN(2) == 0 {
		resized += unsynced
	} else {
		resized += random.IntN(unsynced + 1)
	}
	survives := newLuck(random)
	for i, ch := range d.changes {
		for j, s := range ch.sectors {
			if i < d.synced && !ch.dropped || survives() {
				d.durable.set(ch.first+j, s)
			}
		}
		switch grown := ch.size - d.durable.size; {
		case i < resized && ch.truncates:
			d.durable.truncate(ch.size)
		case i < resized:
			d.durable.size = ch.size
		case i == resized && !ch.truncates && grown > 0 && random.IntN(2) == 0:
			d.durable.size += random.Int64N(grown) // Part of the way through a write.
		}
	}
	d.durable.truncate(d.durable.size)
	*d = data{cached: d.durable, durable: d.durable}
	d.cached.sectors = slices.Clone(d.cached.sectors)
}

// newLuck picks how much survives. Even odds alone would almost never keep or lose the whole of a large write,
// or leave just one hole in it.
func newLuck(random *rand.Rand) (survives func() bool) {
	odds := []float64{0, 0.1, 0.5, 0.5, 0.9, 0.99, 1, 1}
	chance := odds[random.IntN(len(odds))]
	return func() bool { return random.Float64() < chance }
}
