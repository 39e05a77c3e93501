package api

import (
	"runtime"
	"time"

	"golang.org/x/sync/semaphore"
)

// A lane is where requests do one kind of long work, first come first served, and only a few at once.
// They hold no handler slot meanwhile, so however many there are, they delay only their own kind.
type lane chan struct{}

type lanes struct {
	expanding  lane // Batches that take long to decompress.
	searching  lane // Offsets by time.
	describing lane // Metadata of many partitions.
	listing    lane // All groups or transactional ids.
	exporting  lane // All the offsets of a group.

	// The requests that wait to expand keep their part of queued.max.request.bytes, and must leave most for others.
	expandingRoom      *semaphore.Weighted
	expandingRoomBytes int64
}

// maxExports does not follow the cores, as the other lanes' widths do: it bounds memory, and its work is mostly a wait.
const maxExports = 4

func newLanes(requestBudgetBytes int64) lanes {
	width, room := max(runtime.GOMAXPROCS(0)/2, 1), requestBudgetBytes/4
	return lanes{
		expanding: make(lane, width), searching: make(lane, width), describing: make(lane, width), listing: make(lane, width),
		exporting: make(lane, maxExports), expandingRoom: semaphore.NewWeighted(room), expandingRoomBytes: room,
	}
}

// enter waits for a place at the back of a lane. The call keeps that until it enters again, yields or has its reply.
func (c *Call) enter(l lane) {
	c.leaveLane()
	c.request.ReleaseSlot()
	arrived := time.Now()
	l <- struct{}{}
	c.lane = l
	if !c.runningSince.IsZero() { // The wait is others' work, and does not count towards request_percentage.
		c.runningSince = c.runningSince.Add(time.Since(arrived))
	}
}

func (c *Call) leaveLane() {
	if c.lane != nil {
		<-c.lane
		c.lane = nil
	}
}
