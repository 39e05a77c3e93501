package testcluster

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Fault is what brokertest.Fault is.
type Fault struct {
	API   string
	Code  int16
	Done  bool
	Node  int32
	Times int
}

// Injection is a fault that waits for requests.
type Injection struct {
	fault Fault
	owner *injector
	hits  int // The owner's mutex guards it.
}

// injector holds the injections that are not used up.
type injector struct {
	mu      sync.Mutex
	waiting []*Injection
}

// Inject makes clients' next requests of a kind fail.
func (c *Cluster) Inject(f Fault) *Injection {
	c.t.Helper()
	known := false
	for key := range int16(kmsg.MaxKey + 1) {
		known = known || kmsg.RequestForKey(key) != nil && kmsg.NameForKey(key) == f.API
	}
	if !known {
		c.t.Fatalf("there is no API %q; use a name such as \"Produce\" or \"OffsetCommit\"", f.API)
	}
	if c.security.encrypted {
		c.t.Fatal("a fault cannot be injected into TLS; use a listener without it")
	}
	if f.Node != 0 {
		c.machine(f.Node)
	}
	if f.Times == 0 {
		f.Times = 1
	}
	c.note("inject %+v", f)
	injection := &Injection{fault: f, owner: &c.faults}
	c.faults.mu.Lock()
	defer c.faults.mu.Unlock()
	c.faults.waiting = append(c.faults.waiting, injection)
	return injection
}

// Hits returns how many requests have met the fault.
func (i *Injection) Hits() int {
	i.owner.mu.Lock()
	defer i.owner.mu.Unlock()
	return i.hits
}

// Remove spares later requests.
func (i *Injection) Remove() {
	i.owner.mu.Lock()
	defer i.owner.mu.Unlock()
	i.remove()
}

func (i *Injection) remove() {
	i.owner.waiting = slices.DeleteFunc(i.owner.waiting, func(other *Injection) bool { return other == i })
}

func (in *injector) any() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.waiting) > 0
}

// match returns the oldest fault for a request to a node, and counts a hit if asked to.
func (in *injector) match(node int32, req kmsg.Request, count bool) (Fault, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, i := range in.waiting {
		if f := i.fault; f.API == kmsg.NameForKey(req.Key()) && (f.Node == 0 || f.Node == node) {
			if count {
				i.hits++
			}
			if i.hits == f.Times {
				i.remove()
			}
			return f, true
		}
	}
	return Fault{}, false
}
