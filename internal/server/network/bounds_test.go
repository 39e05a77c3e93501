package network

import (
	"encoding/binary"
	"io"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func replyWithIDBytes(r *Request, id int) error {
	appendReply(r.Reply(), id, id)
	return nil
}

func TestRequestsQueueForSlotsInOrder(t *testing.T) {
	withRig(t, Options{MaxQueuedRequests: 3}, func(t *testing.T, g *rig) {
		g.SetLimits(slots(2))
		proceed := make(chan struct{})
		g.handle = func(r *Request, id int) error {
			if id < 100 {
				<-proceed
			}
			return echo(r, id)
		}
		var clients []client
		for id := range 8 {
			clients = append(clients, g.dial(requests(ordered, id)))
			synctest.Wait()
		}
		wantEqual(t, "load", g.load(), load{Connections: 8, QueuedRequests: 3, BusyHandlers: 2})
		for n := 2; n < 8; n++ {
			g.wantHandled(upTo(n)...)
			proceed <- struct{}{}
		}
		close(proceed)
		for id, c := range clients {
			c.wantReplies(id)
		}
	})
}

func TestYieldGivesBackSlotAndBudget(t *testing.T) {
	withRig(t, Options{RequestBudgetBytes: 10_000}, func(t *testing.T, g *rig) {
		g.SetLimits(slots(1))
		g.handle = func(r *Request, id int) error {
			if id == 0 {
				r.Yield()
				r.Yield()
			}
			if id < 2 {
				<-r.Context().Done()
			}
			return echo(r, id)
		}
		g.dial(request(ordered, 0, 50_000))
		synctest.Wait()
		wantEqual(t, "load after a yield", g.load(), load{Connections: 1})
		g.dial(request(ordered, 1, 50_000))
		g.wantHandled(0, 1)
	})
}

func TestLargeRequestsTakeTurnsWithinTheBudget(t *testing.T) {
	const budget, size = 1 << 20, 512 << 10
	withRig(t, Options{RequestBudgetBytes: budget}, func(t *testing.T, g *rig) {
		g.handle = func(r *Request, id int) error {
			if used := g.load().RequestBytes; used > budget+size {
				t.Errorf("%d bytes are in use", used)
			}
			time.Sleep(3 * paceInterval) // A slow handler is not held against its peer.
			return echo(r, id)
		}
		var clients []client
		for id := range 20 {
			c := g.dial()
			clients = append(clients, c)
			go c.offer(request(pipelined, id, size))
		}
		for id, c := range clients {
			c.wantReplies(id)
		}
	})
}

func TestRequestLargerThanTheBudgetIsServed(t *testing.T) {
	withRig(t, Options{RequestBudgetBytes: 1 << 20}, func(_ *testing.T, g *rig) {
		g.dial(request(ordered, 0, maxPooledBytes+1)).wantReplies(0)
	})
}

// claim returns the first bytes of a frame of the given size.
func claim(size, bytes int) []byte {
	frame := request(pipelined, 0, max(bytes, minRequestBytes))
	binary.BigEndian.PutUint32(frame, uint32(size))
	return frame[:bytes]
}

func TestStalledSendersCannotPinTheBudget(t *testing.T) {
	const budget = 16 << 20
	for name, c := range map[string]struct {
		stallers, claimed, sent int
		within                  time.Duration
	}{
		"a huge length alone":           {1000, 100 << 20, prefixBytes, 0},
		"a little of huge frames":       {500, 100 << 20, 5000, 0},
		"a little of ordinary frames":   {500, 1 << 20, 5000, 0},
		"more than fits, from many":     {600, 1 << 20, 40_000, 20 * paceInterval},
		"most of ordinary frames":       {40, 1 << 20, 900_000, 20 * paceInterval},
		"the budget's worth of a frame": {2, 100 << 20, budget, 4 * paceInterval},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Options{RequestBudgetBytes: budget}, func(t *testing.T, g *rig) {
				start := claim(c.claimed, c.sent)
				for range c.stallers {
					go g.dial().offer(start)
				}
				synctest.Wait()
				if used := g.load().RequestBytes; used > int64(budget+min(c.claimed, 4*c.sent)) {
					t.Errorf("%d bytes are in use", used)
				}
				wantEqual(t, "a small request", timed(func() { g.dial(requests(ordered, 1)).wantReplies(1) }), 0)
				took := timed(func() {
					good := g.dial()
					for id := range 10 {
						good.send(request(pipelined, id, 500_000))
						good.wantReplies(id)
					}
				})
				if took > c.within {
					t.Errorf("large requests took %v, want at most %v", took, c.within)
				}
			})
		})
	}
}

func TestSlowSenderIsClosedOnlyWhenOthersWait(t *testing.T) {
	withRig(t, Options{RequestBudgetBytes: 10_000}, func(t *testing.T, g *rig) {
		frame := request(pipelined, 0, 200_000)
		slow := g.dial(frame[:150_000])
		time.Sleep(time.Hour)
		slow.send(frame[150_000:])
		slow.wantReplies(0)

		slow.send(frame[:150_000])
		var trickle sync.WaitGroup
		trickle.Go(func() {
			for err := error(nil); err == nil; time.Sleep(10 * time.Millisecond) {
				_, err = slow.Write([]byte{0})
			}
		})
		synctest.Wait()
		wantEqual(t, "the other's wait", timed(func() { g.dial(frame).wantReplies(0) }), paceInterval)
		slow.wantClosed()
		g.wantLog("stalled inside a request")
		trickle.Wait()
	})
}

func TestSteadySenderIsKeptWhileOthersWait(t *testing.T) {
	withRig(t, Options{RequestBudgetBytes: 10_000}, func(_ *testing.T, g *rig) {
		frame := request(pipelined, 0, 200_000)
		steady := g.dial(frame[:20_000])
		synctest.Wait()
		other := g.dial(frame)
		for part := range slices.Chunk(frame[20_000:], 10_000) {
			time.Sleep(paceInterval / 3)
			steady.send(part)
		}
		steady.wantReplies(0)
		other.wantReplies(0)
	})
}

func TestClientsThatNeverReadCannotPinTheBudget(t *testing.T) {
	const budget, size = 32 << 20, 2 << 20
	withRig(t, Options{ReplyBudgetBytes: budget}, func(t *testing.T, g *rig) {
		g.SetLimits(slots(1))
		g.handle = replyWithIDBytes
		steady := g.dial(requests(ordered, 3*size))
		took := timed(func() {
			for range 24 {
				g.dial(requests(ordered, size, size, size))
				synctest.Wait()
				must(io.CopyN(io.Discard, steady, maxWriteBytes))
				synctest.Wait()
				if used := g.load().ReplyBytes; used > budget {
					t.Fatalf("%d bytes are in use", used)
				}
			}
			must(io.CopyN(io.Discard, steady, 8))
			steady.send(requests(ordered, size))
			steady.wantReplies(size)
		})
		wantEqual(t, "the steady reader's wait", took, 0)
		g.wantLog("slowest to read")
	})
}

func TestReplyLargerThanTheBudgetIsSent(t *testing.T) {
	withRig(t, Options{ReplyBudgetBytes: 1000}, func(_ *testing.T, g *rig) {
		g.handle = replyWithIDBytes
		g.dial(requests(ordered, 1<<20)).wantReplies(1 << 20)
	})
}

func TestIdleConnectionsHoldLittleMemory(t *testing.T) {
	const connections = 10_000
	inUse := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The second empties the pools.
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		before := inUse()
		for id := range connections {
			g.dial(requests(pipelined, id)).wantReplies(id)
		}
		if each := (inUse() - before) / connections; each > 10<<10 {
			t.Errorf("a connection holds %d bytes of heap", each)
		}
	})
}

func TestConnectionLetsGoOfLargeBuffers(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.handle = replyWithIDBytes
		g.dial(request(pipelined, 1<<20, 1<<20)).wantReplies(1 << 20)
		synctest.Wait()
		wantEqual(t, "load", g.load(), load{Connections: 1})
		g.eachProcessor(func(p *Processor) {
			if p.held != nil || p.frames.large != nil || p.request.Frame != nil {
				t.Error("an idle connection points at a large buffer")
			}
		})
	})
}

func TestAShortReplyIsNotChargedForTheLongOneBeforeIt(t *testing.T) {
	const budget = 1 << 20
	withRig(t, Options{ReplyBudgetBytes: budget}, func(_ *testing.T, g *rig) {
		g.handle = func(r *Request, id int) error {
			if id == 0 {
				r.KeptBytes = budget / 8
				r.Yield()
				time.Sleep(time.Minute)
			}
			appendReply(r.Reply(), id, map[int]int{1: 2 * budget}[id])
			return nil
		}
		g.dial(requests(ordered, 1)).wantReplies(1)
		synctest.Wait()
		waiting := g.dial(requests(ordered, 0))
		synctest.Wait()
		g.dial(requests(ordered, 2)).wantReplies(2)
		waiting.wantReplies(0)
	})
}
