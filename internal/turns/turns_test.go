package turns

import (
	"context"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const work = 10 * time.Millisecond

func host(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}) }

func (p *Pool) use(ctx context.Context, from netip.Addr, begun bool, d time.Duration) error {
	if err := p.Take(ctx, from, begun); err != nil {
		return err
	}
	defer p.Release()
	time.Sleep(d)
	return nil
}

// The order is random, so the bounds are far from the mean: luck fails them less than once in 2^60 runs.

func TestAFloodDelaysOtherAddressesLittle(t *testing.T) {
	for _, floodHasBegun := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			p := New(1)
			var flood sync.WaitGroup
			for range 1000 {
				flood.Go(func() { _ = p.use(t.Context(), host(1), floodHasBegun, work) })
			}
			synctest.Wait()
			ctx, cancel := context.WithTimeout(t.Context(), 70*work)
			defer cancel()
			if err := p.use(ctx, host(2), false, work); err != nil {
				t.Errorf("another address had no turn: %v", err)
			}
			flood.Wait()
		})
	}
}

func TestACrowdThatCannotAllBeServedInTimeGetsThroughInTheEnd(t *testing.T) {
	const crowd, patience, roundTrip = 400, 50 * work, 5 * work
	for name, addresses := range map[string]int{"behind one address": 1, "from an address each": crowd} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := New(1)
				all, cancel := context.WithTimeout(t.Context(), 2*crowd*work)
				defer cancel()
				handshake := func(from netip.Addr) bool {
					ctx, cancel := context.WithTimeout(all, patience)
					defer cancel()
					if p.use(ctx, from, false, work) != nil {
						return false
					}
					time.Sleep(roundTrip)
					return ctx.Err() == nil && p.use(ctx, from, true, 0) == nil
				}
				var clients sync.WaitGroup
				for i := range crowd {
					time.Sleep(patience / crowd)
					clients.Go(func() {
						for all.Err() == nil && !handshake(host(i%addresses)) {
						}
					})
				}
				if clients.Wait(); all.Err() != nil {
					t.Error("the crowd took more than twice as long as its work")
				}
			})
		})
	}
}

func TestNoTurnIsLostToThoseWhoGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(2)
		var clients sync.WaitGroup
		for i := range 200 {
			clients.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%20)*work) // Just as turns end.
				defer cancel()
				_ = p.use(ctx, host(i%7), i%2 == 0, work)
			})
		}
		clients.Wait()
		if p.free != 2 || !p.fresh.empty() || !p.begun.empty() || len(p.fresh.waiting)+len(p.begun.waiting) > 0 {
			t.Errorf("the idle pool is %+v", p)
		}
	})
}
