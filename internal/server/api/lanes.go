package api

import "runtime"

// A lane is where requests do one kind of long work, first come first served, on at most half of the cores.
// They hold no handler slot meanwhile, so however many there are, they delay only their own kind.
type lane chan struct{}

type lanes struct {
	expanding lane // Batches that take long to decompress.
	searching lane // Offsets by time.
	listing   lane // Replies that cover the whole cluster.
}

func newLanes() lanes {
	width := max(runtime.GOMAXPROCS(0)/2, 1)
	return lanes{make(lane, width), make(lane, width), make(lane, width)}
}

// enter waits for a place at the back of a lane. The call keeps that until it enters again, yields or has its reply.
func (c *Call) enter(l lane) {
	c.leaveLane()
	c.request.ReleaseSlot()
	l <- struct{}{}
	c.lane = l
}

func (c *Call) leaveLane() {
	if c.lane != nil {
		<-c.lane
		c.lane = nil
	}
}
