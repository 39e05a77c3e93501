package api

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/server/network"
	"github.com/klamm-io/klamm/internal/wire"
)

func TestWaitForALaneIsNotRequestTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		narrow, other, c := make(lane, 1), &Call{request: new(network.Request)}, &Call{request: new(network.Request)}
		other.enter(narrow)
		time.AfterFunc(time.Minute, other.leaveLane)
		c.runningSince = time.Now()
		time.Sleep(time.Second)
		c.enter(narrow)
		if got := time.Since(c.runningSince); got != time.Second {
			t.Errorf("a second of work counts as %v", got)
		}
	})
}

func TestRestoresThatCrowdTheLaneStillGetAhead(t *testing.T) {
	const requests, batches, eachBatch = 8, 60, 100 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		s := &Server{lanes: newLanes(1 << 20)}
		s.lanes.expanding = make(lane, 1)
		var restores sync.WaitGroup
		var finished atomic.Int32
		for range requests {
			restores.Go(func() {
				c, p := &Call{request: new(network.Request)}, &produce{server: s, expansion: expansion{began: time.Now(), requestBytes: 1}}
				p.request.Acks = wire.AcksRestore
				defer c.leaveLane()
				for range batches {
					if p.awaitExpansion(c) != nil {
						return
					}
					time.Sleep(eachBatch)
				}
				finished.Add(1)
			})
		}
		if restores.Wait(); finished.Load() != 2 {
			t.Errorf("%d finished, want the two whose turn came in time", finished.Load())
		}
	})
}
