package network

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/wire"
)

func TestPipelinedRequestsShareOneReadAndOneWrite(t *testing.T) {
	withRig(t, Options{IdleTimeout: time.Minute}, func(t *testing.T, g *rig) {
		g.dial(requests(pipelined, 0, 1, 2, 3, 4)).wantReplies(0, 1, 2, 3, 4)
		wantEqual(t, "reads", g.reads.Load(), 1)
		wantEqual(t, "writes", g.writes.Load(), 1)
		wantEqual(t, "changes of deadline", g.deadlines.Load(), 0)
	})
}

func TestReadyReplyIsNotHeldAcrossAWait(t *testing.T) {
	for name, next := range map[string][]byte{
		"half a length":            {0, 0},
		"half a small frame":       request(pipelined, 1, 100)[:50],
		"half a large frame":       request(pipelined, 1, 100_000)[:50_000],
		"a slow ordered request":   requests(ordered, 1),
		"a pipelined one, yielded": requests(pipelined, 2),
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Options{}, func(_ *testing.T, g *rig) {
				g.handle = func(r *Request, id int) error {
					if id == 2 {
						r.Yield()
					}
					if id > 0 {
						<-r.Context().Done()
					}
					return echo(r, id)
				}
				g.dial(requests(pipelined, 0), next).wantReplies(0)
			})
		})
	}
}

func TestRepliesOfOneSyncShareOneWrite(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.SetLimits(slots(1))
		g.handle = g.deferToDisk
		c := g.dial(requests(pipelined, 0, 1, 2, 3, 4))
		g.wantHandled(0, 1, 2, 3, 4)
		c.wantSilence()
		g.disk.syncTo(3)
		c.wantReplies(0, 1, 2)
		c.wantSilence()
		g.disk.syncTo(5)
		c.wantReplies(3, 4)
		wantEqual(t, "writes", g.writes.Load(), 2)
	})
}

func TestReadyReplyWaitsBehindADeferredOne(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.handle = func(r *Request, id int) error {
			if id == 1 {
				return g.deferToDisk(r, id)
			}
			return echo(r, id)
		}
		c := g.dial(requests(pipelined, 0, 1, 2, 3))
		c.wantReplies(0)
		c.wantSilence()
		g.disk.syncTo(2)
		c.wantReplies(1, 2, 3)
		wantEqual(t, "writes", g.writes.Load(), 2)
	})
}

func TestOrderedRequestWaitsForThoseBeforeIt(t *testing.T) {
	withRig(t, Options{}, func(_ *testing.T, g *rig) {
		g.handle = g.deferToDisk
		c := g.dial(requests(pipelined, 0, 1), requests(ordered, 2))
		g.disk.syncTo(1)
		g.wantHandled(0, 1)
		g.disk.syncTo(3)
		c.wantReplies(0, 1, 2)
	})
}

func TestReadingStopsAtTheCapOfOwedReplies(t *testing.T) {
	for heldBytes, want := range map[int]int{100: maxOwedReplies, maxOwedBytes / 2: 2} {
		withRig(t, Options{}, func(_ *testing.T, g *rig) {
			g.handle = func(r *Request, id int) error {
				g.disk.issued.Add(1)
				r.Defer(&diskReply{&g.disk, id}, time.Hour, heldBytes)
				return nil
			}
			c := g.dial(requests(pipelined, upTo(200)...))
			g.wantHandled(upTo(want)...)
			g.disk.syncTo(1)
			g.wantHandled(upTo(want + 1)...)
			g.disk.syncTo(200)
			c.wantReplies(upTo(200)...)
		})
	}
}

func TestDeferredReplyIsFinishedAtItsTimeout(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.handle = func(r *Request, seconds int) error {
			g.disk.deferReply(r, seconds, time.Duration(seconds)*time.Second)
			return nil
		}
		c := g.dial(requests(pipelined, 0, 30, 10, 40))
		wantEqual(t, "no timeout", timed(func() { c.wantReplies(0) }), 0)
		wantEqual(t, "a short one behind a long one", timed(func() { c.wantReplies(30, 10) }), 30*time.Second)
		wantEqual(t, "the last", timed(func() { c.wantReplies(40) }), 10*time.Second)

		// This leaves the timer armed for later than the next reply needs.
		c.send(requests(pipelined, 1000))
		synctest.Wait()
		g.disk.syncTo(1001)
		c.wantReplies(1000)
		g.disk.syncTo(0)
		c.send(requests(pipelined, 5))
		wantEqual(t, "a shorter one", timed(func() { c.wantReplies(5) }), 5*time.Second)
	})
}

// Requests of every size and kind, cut at arbitrary places, race with a disk that syncs them.
func TestAnyMixOfRequestsIsAnsweredInOrder(t *testing.T) {
	sizes := []int{8, 9, 200, 200, 200, 1500, 4091, 4092, 4093, 4096, 8191, 8192, 8193, 70_000}
	for seed := range uint64(20) {
		// A small budget makes frames grow step by step.
		withRig(t, Options{RequestBudgetBytes: int64(seed%2) * 20_000}, func(t *testing.T, g *rig) {
			g.SetLimits(slots(1))
			random := rand.New(rand.NewPCG(seed, 0))
			var frames [][]byte
			var replies []int
			for id := range 150 {
				key := []int16{ordered, ordered, pipelined, pipelined, pipelined, pipelined}[random.IntN(6)]
				frame := request(key, id, sizes[random.IntN(len(sizes))])
				copy(frame[12:], bytes.Repeat([]byte{byte(id), 1, 2}, len(frame)/3))
				if frames = append(frames, frame); id%7 != 0 {
					replies = append(replies, id)
				}
			}
			appended := make(chan int, len(frames))
			defer close(appended)
			go func() {
				for id := range appended {
					g.disk.syncTo(id + 1)
				}
			}()
			g.handle = func(r *Request, id int) error {
				frame := r.Frame
				if id%11 == 0 {
					r.Yield()
					time.Sleep(time.Second)
				}
				if !bytes.Equal(frame, frames[id][lengthBytes:]) {
					t.Errorf("seed %d: frame %d was garbled", seed, id)
				}
				switch {
				case id%7 == 0:
					return nil
				case id%3 == 0:
					return echo(r, id)
				}
				appended <- id
				return g.deferToDisk(r, id)
			}
			c := g.dial()
			go func() {
				for stream := slices.Concat(frames...); len(stream) > 0; {
					n, _ := c.Write(stream[:min(len(stream), 1+random.IntN(1<<random.IntN(17)))])
					stream = stream[n:]
				}
			}()
			if took := timed(func() { c.wantReplies(replies...) }); took >= time.Hour {
				t.Errorf("seed %d: a wake-up was lost", seed)
			}
		})
	}
}

func TestLargeFrameIsReadStraightIntoOneBuffer(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.dial(request(pipelined, 0, 200_000), requests(pipelined, 1)).wantReplies(0, 1)
		wantEqual(t, "reads", g.reads.Load(), 2)
	})
}

func TestBadFrameClosesOnlyItsConnection(t *testing.T) {
	for reason, frame := range map[string][]byte{
		"cannot be -1 bytes":             {0xff, 0xff, 0xff, 0xff},
		"cannot be 0 bytes":              {0, 0, 0, 0},
		"raise socket.request.max.bytes": request(pipelined, 1, 10_001)[:lengthBytes],
		"over the limit of 100 for API":  request(capped, 1, cappedBytes+1)[:prefixBytes],
		"unknown API key":                requests(unknown, 1),
		"TLS handshake":                  {0x16, 3, 1, 2, 0},
		"sent HTTP":                      []byte("GET / HTTP/1.1\r\n"),
	} {
		t.Run(reason, func(t *testing.T) {
			withRig(t, Options{MaxRequestBytes: 10_000}, func(_ *testing.T, g *rig) {
				other := g.dial()
				c := g.dial(requests(pipelined, 0), frame)
				c.wantReplies(0)
				c.wantClosed()
				g.wantLog(reason)
				other.send(request(ordered, 2, 10_000), request(capped, 3, cappedBytes))
				other.wantReplies(2, 3)
			})
		})
	}
}

func TestFloodOfBadFramesDoesNotFloodTheLog(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		for range 200 {
			g.dial(requests(unknown, 0)).wantClosed()
		}
		wantEqual(t, "lines", strings.Count(g.logs(), "\n"), 50)
		time.Sleep(time.Second)
		g.dial(requests(unknown, 0)).wantClosed()
		g.wantLog("others_not_logged=150")
	})
}

func TestFailedHandlerClosesAfterTheRepliesOwed(t *testing.T) {
	for logged, fail := range map[string]func() error{
		"reason=refused":    func() error { return errors.New("refused") },
		"processor_test.go": func() error { panic("bug") },
	} {
		withRig(t, Options{}, func(_ *testing.T, g *rig) {
			g.SetLimits(slots(1))
			g.handle = func(r *Request, id int) error {
				if id == 1 {
					return fail()
				}
				return g.deferToDisk(r, id)
			}
			c := g.dial(requests(pipelined, 0), request(pipelined, 1, 50_000), requests(pipelined, 2))
			g.wantLog(logged)
			g.disk.syncTo(10)
			c.wantReplies(0)
			c.wantClosed()
			g.dial(requests(ordered, 3)).wantReplies(3) // The only slot was given back.
			g.wantHandled(0, 1, 3)
		})
	}
}

type panickingReply struct{ inReady bool }

func (p panickingReply) Ready(chan<- struct{}) bool {
	if p.inReady {
		panic("bug in Ready")
	}
	return true
}

func (panickingReply) Finish(*wire.Buffer) { panic("bug in Finish") }

func TestPanickingDeferredReplyClosesOnlyItsConnection(t *testing.T) {
	for _, inReady := range []bool{true, false} {
		for _, ids := range [][]int{{1}, {0, 1, 2}} { // On the processor's goroutine, and on the queue's.
			withRig(t, Options{}, func(_ *testing.T, g *rig) {
				g.handle = func(r *Request, id int) error {
					if id != 1 {
						return g.deferToDisk(r, id)
					}
					r.Defer(panickingReply{inReady}, time.Hour, 0)
					return nil
				}
				c := g.dial(requests(pipelined, ids...))
				synctest.Wait()
				g.disk.syncTo(10)
				c.wantClosed()
				g.wantLog("the handler panicked: bug in")
				g.dial(requests(ordered, 3)).wantReplies(3)
			})
		}
	}
}

func TestMutedConnectionIsAnsweredAtOnceAndReadLater(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.SetLimits(slots(1))
		g.handle = func(r *Request, id int) error {
			r.Mute(time.Minute)
			return echo(r, id)
		}
		c := g.dial(requests(pipelined, 0, 1))
		wantEqual(t, "the throttled reply", timed(func() { c.wantReplies(0) }), 0)
		wantEqual(t, "another client", timed(func() { g.dial(requests(ordered, 2)).wantReplies(2) }), 0)
		wantEqual(t, "the next request", timed(func() { c.wantReplies(1) }), time.Minute)
		wantEqual(t, "stopping", timed(g.Close), 0)
	})
}

func FuzzFramesAreCutWhereTheirLengthsSay(f *testing.F) {
	f.Add(requests(pipelined, 1, 2, 3), uint16(5))
	f.Add(slices.Concat(request(ordered, 1, 5000), requests(pipelined, 2), []byte{0, 0, 1}), uint16(4096))
	f.Add([]byte{0xff, 0, 0, 0, 1}, uint16(0))
	f.Fuzz(func(t *testing.T, stream []byte, chunk uint16) {
		const maxBytes = 20_000
		var want, got []byte
		for rest := stream; len(rest) >= prefixBytes; {
			size := int(int32(binary.BigEndian.Uint32(rest)))
			key := int16(binary.BigEndian.Uint16(rest[lengthBytes:]))
			if size < 4 || size > min(maxBytes, len(rest)-lengthBytes) || key == unknown || key == capped && size > cappedBytes {
				break
			}
			want, rest = append(want, rest[:lengthBytes+size]...), rest[lengthBytes+size:]
		}
		handler := handleFunc(func(r *Request) error {
			got = append(binary.BigEndian.AppendUint32(got, uint32(len(r.Frame))), r.Frame...)
			return nil
		})
		withRig(t, Options{Handler: handler, MaxRequestBytes: maxBytes, RequestBudgetBytes: 70_000}, func(_ *testing.T, g *rig) {
			c := g.dial()
			for part := range slices.Chunk(stream, int(chunk)+1) {
				c.offer(part)
				synctest.Wait()
			}
		})
		if !bytes.Equal(got, want) {
			t.Errorf("handled %x, want %x", got, want)
		}
	})
}
