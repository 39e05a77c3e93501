package checker

import (
	"cmp"
	"fmt"
	"slices"
)

// checkReplica compares a replica with those before it.
func (p *partition) checkReplica(e Event) {
	if e.Offset < p.trimmed {
		p.checker.report(Resurrected, "%s starts at %d on node %d, but was trimmed to %d", p.name, e.Offset, e.Node, p.trimmed)
	}
	if i := slices.IndexFunc(e.Stored, func(s Stored) bool { return s.Open }); i >= 0 {
		p.checker.report(Stuck, "%s has an open transaction from offset %d on node %d", p.name, e.Stored[i].Offset, e.Node)
	}
	for _, other := range p.replicas {
		if how := cmp.Or(difference(e, other), difference(other, e)); how != "" {
			p.checker.report(Diverged, "%s: %s", p.name, how)
			break
		}
	}
	p.replicas = append(p.replicas, e)
}

// difference describes the first thing in a that b should have and has not. Each replica trims and compacts in its
// own time, so b may lack what is before its start, tombstones, what is void, and records that a later one has replaced.
func difference(a, b Event) string {
	if a.End != b.End {
		return fmt.Sprintf("node %d ends at %d, and node %d at %d", a.Node, a.End, b.Node, b.End)
	}
	last := map[string]int64{}
	for _, s := range a.Stored {
		if s.Key != "" && !s.Void {
			last[s.Key] = s.Offset
		}
	}
	for _, s := range a.Stored {
		i, found := slices.BinarySearchFunc(b.Stored, s.Offset, func(s Stored, offset int64) int { return cmp.Compare(s.Offset, offset) })
		switch {
		case found && b.Stored[i] != s:
			return fmt.Sprintf("nodes %d and %d have different records at offset %d", a.Node, b.Node, s.Offset)
		case !found && s.Offset >= b.Offset && !s.Tombstone && !s.Void && s.Offset >= last[s.Key]:
			return fmt.Sprintf("node %d has a record at offset %d, and node %d has none", a.Node, s.Offset, b.Node)
		}
	}
	return ""
}
