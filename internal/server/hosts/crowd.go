package hosts

import (
	"net/netip"
	"slices"
)

// Crowd holds connections by their hosts, so that when one must go, a flood can be made to crowd out only itself.
// The zero value is empty. It is for one goroutine at a time.
type Crowd[T comparable] struct {
	byHost   map[netip.Addr][]T // The oldest first.
	arrivals map[T]uint64
	arrived  uint64
}

// Len returns the number of members.
func (c *Crowd[T]) Len() int { return len(c.arrivals) }

// Has reports whether a member has been added, and not removed since.
func (c *Crowd[T]) Has(member T) bool {
	_, ok := c.arrivals[member]
	return ok
}

// From returns a host's members, the oldest first. They are valid until the crowd changes.
func (c *Crowd[T]) From(host netip.Addr) []T { return c.byHost[host] }

// Add takes in a new member.
func (c *Crowd[T]) Add(host netip.Addr, member T) {
	if c.byHost == nil {
		c.byHost, c.arrivals = make(map[netip.Addr][]T), make(map[T]uint64)
	}
	c.arrived++
	c.byHost[host], c.arrivals[member] = append(c.byHost[host], member), c.arrived
}

// Remove does nothing if the member has gone already.
func (c *Crowd[T]) Remove(host netip.Addr, member T) {
	if !c.Has(member) {
		return
	}
	delete(c.arrivals, member)
	others := slices.DeleteFunc(c.byHost[host], func(other T) bool { return other == member })
	if c.byHost[host] = others; len(others) == 0 {
		delete(c.byHost, host)
	}
}

// Busiest is From for the host that has the most members beyond its allowance or, of several such, the oldest member.
// The allowances may be nil.
func (c *Crowd[T]) Busiest(allowances map[netip.Addr]int) (busiest []T) {
	most := 0
	for host, members := range c.byHost {
		count := len(members) - allowances[host]
		if busiest == nil || count > most || count == most && c.arrivals[members[0]] < c.arrivals[busiest[0]] {
			busiest, most = members, count
		}
	}
	return busiest
}
