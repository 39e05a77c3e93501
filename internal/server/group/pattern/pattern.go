// Package pattern matches a cluster's topics against the regular expressions to which members subscribe.
// Its types are not safe for concurrent use. Invariants:
//   - A pattern must match a topic's whole name.
//   - A pattern tries each name once, however often the cluster's metadata changes.
//   - The work at any one time is bounded. A pattern that needs more falls behind, and catches up later.
package pattern

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/klamm-io/klamm/internal/server/metadata"
)

// A step takes some nanoseconds. Each pattern has a few of its own at each moment, and a catalog's share the rest.
const (
	ownSteps             = 20_000
	sharedStepsPerSecond = 10_000_000
	maxSharedSteps       = 5 * sharedStepsPerSecond
)

// Catalog remembers the order in which topics' names appeared. The zero value is ready to use.
type Catalog struct {
	index    uint64 // That of the image that it last saw.
	names    []string
	arrivals []arrival
	// These count the names that have ever come, and the times that some have gone.
	arrived, removals uint64

	sharedSteps int // Negative after a costly name.
	refilledAt  time.Time
}

type arrival struct {
	name   string
	serial uint64
}

func (c *Catalog) follow(image *metadata.Image) {
	if c.index == image.Index {
		return
	}
	old, names, kept := c.names, make([]string, 0, image.TopicCount()), 0
	for topic := range image.Topics() {
		for len(old) > 0 && old[0] < topic.Name {
			old = old[1:]
		}
		if names = append(names, topic.Name); len(old) > 0 && old[0] == topic.Name {
			kept++
		} else {
			c.arrivals = append(c.arrivals, arrival{topic.Name, c.arrived})
			c.arrived++
		}
	}
	removed := kept < len(c.names)
	if c.index, c.names = image.Index, names; removed {
		c.removals++
		c.arrivals = slices.DeleteFunc(c.arrivals, func(a arrival) bool { return c.lacks(a.name) })
	}
}

func (c *Catalog) lacks(name string) bool {
	_, found := slices.BinarySearch(c.names, name)
	return !found
}

func (c *Catalog) refill(now time.Time) {
	earned := max(now.Sub(c.refilledAt).Seconds(), 0) * sharedStepsPerSecond
	c.sharedSteps, c.refilledAt = int(min(float64(c.sharedSteps)+earned, maxSharedSteps)), now
}

// Pattern is an expression in RE2's syntax, and the topics that it matches.
type Pattern struct {
	catalog *Catalog
	matcher *Matcher
	topics  []string
	version uint64 // Rises when topics changes.

	next     uint64 // The serial of the first name that it has not tried.
	removals uint64
	caughtUp bool // At any time.
	// It last worked at this time, on the image with this index.
	workedAt time.Time
	index    uint64
}

// Compile returns a pattern over the catalog, or INVALID_REGULAR_EXPRESSION.
func (c *Catalog) Compile(text string) (*Pattern, error) {
	matcher, err := NewMatcher(text)
	if err != nil {
		return nil, err
	}
	return &Pattern{catalog: c, matcher: matcher, version: 1}, nil
}

// Topics returns the matching names that it has found, in order, and a version that changes if they do and is never 0.
// They must not be changed. They are the same for the same image and time.
// Unless it may grow, it looks for no more than it had to find at first, as after a load.
func (p *Pattern) Topics(image *metadata.Image, now time.Time, mayGrow bool) (names []string, version uint64) {
	c := p.catalog
	if p.index == image.Index && p.workedAt.Equal(now) {
		return p.topics, p.version
	}
	p.index, p.workedAt = image.Index, now
	if c.follow(image); p.removals != c.removals {
		p.topics, p.removals = slices.DeleteFunc(slices.Clone(p.topics), c.lacks), c.removals
		p.version++
	}
	if (mayGrow || !p.caughtUp) && p.Behind() {
		c.refill(now)
		if found := p.catchUp(); len(found) > 0 {
			found = append(found, p.topics...)
			slices.Sort(found)
			p.topics = slices.Compact(found) // A name may have gone and come back.
			p.version++
		}
	}
	p.caughtUp = p.caughtUp || !p.Behind()
	return p.topics, p.version
}

// catchUp tries as many names as there are steps for, and returns those that match.
func (p *Pattern) catchUp() (found []string) {
	c, own := p.catalog, ownSteps
	first := sort.Search(len(c.arrivals), func(i int) bool { return c.arrivals[i].serial >= p.next })
	for _, a := range c.arrivals[first:] {
		limit := own
		if c.sharedSteps > 0 {
			limit = math.MaxInt // On credit, or the costliest names would never get their turn.
		}
		matches, spent := p.matcher.Match(a.name, limit)
		if spent > limit {
			p.next = a.serial
			return found
		}
		if matches {
			found = append(found, a.name)
		}
		c.sharedSteps -= max(spent-own, 0)
		own = max(own-spent, 0)
	}
	p.next = c.arrived
	return found
}

// Behind reports whether there are names that it has yet to try.
func (p *Pattern) Behind() bool { return p.next < p.catalog.arrived }

// Bytes estimates the pattern's memory.
func (p *Pattern) Bytes() int {
	const nameBytes = 16 // The text is the image's.
	return p.matcher.bytes + nameBytes*cap(p.topics)
}
