package memfs

import (
	"bytes"
	"slices"
)

const sectorSize = 512

// A sector never changes once it is in a file, so the cache, the disk and their clones share them.
// A nil sector is a hole.
type sector [sectorSize]byte

// zeros stands for every sector of padding, which is most of a journal.
var zeros sector

// sectorsFor returns how many sectors size bytes reach into.
func sectorsFor(size int64) int { return int((size + sectorSize - 1) / sectorSize) }

// contents is one version of a file. The bytes past its size are zero.
type contents struct {
	sectors   []*sector
	size      int64
	usedBytes int64
}

func (c *contents) at(index int) *sector {
	if index < len(c.sectors) {
		return c.sectors[index]
	}
	return nil
}

// copyOf returns a sector that may be changed.
func (c *contents) copyOf(index int) *sector {
	if s := c.at(index); s != nil {
		return new(*s)
	}
	return new(sector)
}

func (c *contents) set(index int, s *sector) {
	if missing := index + 1 - len(c.sectors); missing > 0 {
		c.sectors = append(c.sectors, make([]*sector, missing)...)
	}
	if c.sectors[index] == nil {
		c.usedBytes += sectorSize
	}
	c.sectors[index] = s
}

func (c *contents) truncate(size int64) {
	keep := sectorsFor(size)
	for len(c.sectors) > keep {
		last := len(c.sectors) - 1
		if c.sectors[last] != nil {
			c.usedBytes -= sectorSize
		}
		c.sectors[last], c.sectors = nil, c.sectors[:last]
	}
	if tail := size % sectorSize; tail != 0 && c.at(keep-1) != nil {
		s := c.copyOf(keep - 1)
		clear(s[tail:])
		c.set(keep-1, s)
	}
	c.size = size
}

func (c *contents) apply(ch change) {
	if ch.truncates {
		c.truncate(ch.size)
	}
	for i, s := range ch.sectors {
		c.set(ch.first+i, s)
	}
	c.size = ch.size
}

// read fills p from pos, as far as the file goes.
func (c *contents) read(p []byte, pos int64) int {
	p = p[:max(min(int64(len(p)), c.size-pos), 0)]
	var hole sector
	for done := 0; done < len(p); {
		at := pos + int64(done)
		s := c.at(int(at / sectorSize))
		if s == nil {
			s = &hole
		}
		done += copy(p[done:], s[at%sectorSize:])
	}
	return len(p)
}

// planWrite returns the change that writes as much of p at pos as freeBytes allows, and how much that is.
func (c *contents) planWrite(p []byte, pos, freeBytes int64) (ch change, n int) {
	ch.first = int(pos / sectorSize)
	count := sectorsFor(pos+int64(len(p))) - ch.first
	ch.sectors = make([]*sector, 0, count)
	for i := range count {
		if c.at(ch.first+i) == nil {
			if freeBytes -= sectorSize; freeBytes < 0 {
				break
			}
		}
		s, from := &zeros, (pos+int64(n))%sectorSize
		if from == 0 && bytes.HasPrefix(p[n:], zeros[:]) {
			n += sectorSize
		} else {
			s = c.copyOf(ch.first + i)
			n += copy(s[from:], p[n:])
		}
		ch.sectors = append(ch.sectors, s)
	}
	ch.size = max(c.size, pos+int64(n))
	return ch, n
}

// change is a write of whole sectors, or a truncation.
type change struct {
	at        uint64
	first     int
	sectors   []*sector
	truncates bool
	size      int64 // Of the file, afterwards.
	dropped   bool  // A sync failed on it, so no later one will write its sectors.
}

// data is a file as callers see it, and as the disk has it.
type data struct {
	cached, durable contents
	// changes lead from durable to cached. The first synced of them have been through a sync that succeeded,
	// and are still here only because the oldest was dropped.
	changes []change
	synced  int
}

func (d *data) sync(through uint64) {
	for d.synced < len(d.changes) && d.changes[d.synced].at <= through {
		d.synced++
	}
	sure := 0
	for sure < d.synced && !d.changes[sure].dropped {
		d.durable.apply(d.changes[sure])
		sure++
	}
	d.changes, d.synced = slices.Delete(d.changes, 0, sure), d.synced-sure
}

// failSync does what Linux does: it marks the pages clean, whether or not they reached the disk.
func (d *data) failSync() {
	for i := d.synced; i < len(d.changes); i++ {
		d.changes[i].dropped = !d.changes[i].truncates
	}
}

func (d *data) clone() data {
	c := *d
	c.cached.sectors, c.durable.sectors = slices.Clone(c.cached.sectors), slices.Clone(c.durable.sectors)
	c.changes = slices.Clone(c.changes)
	return c
}

func (d *data) flipBit(pos int64) {
	index := int(pos / sectorSize)
	flip := func(s *sector) *sector {
		s[pos%sectorSize] ^= 1
		return s
	}
	d.cached.set(index, flip(d.cached.copyOf(index)))
	if pos < d.durable.size {
		d.durable.set(index, flip(d.durable.copyOf(index)))
	}
	for i := range d.changes {
		ch := &d.changes[i]
		if j := index - ch.first; j >= 0 && j < len(ch.sectors) && pos < ch.size {
			ch.sectors = slices.Clone(ch.sectors)
			ch.sectors[j] = flip(new(*ch.sectors[j]))
		}
	}
}
