package network

import (
	"math"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

// maxRatedAddresses bounds the addresses whose rates are remembered. The one that has been away longest starts afresh.
const maxRatedAddresses = 65_536

// connectionRates paces new connections. Each rate allows a second's worth at once.
type connectionRates struct {
	window time.Duration // The longest delay.

	mu        sync.Mutex
	limits    Limits
	server    pace
	listeners map[string]*pace
	addresses *simplelru.LRU[netip.Addr, *pace]
}

func newConnectionRates(window time.Duration) *connectionRates {
	addresses, _ := simplelru.NewLRU[netip.Addr, *pace](maxRatedAddresses, nil) // Only a size below one fails.
	return &connectionRates{window: window, listeners: make(map[string]*pace), addresses: addresses}
}

func (r *connectionRates) setLimits(limits Limits) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.limits = limits
}

// acceptDelay counts a connection, and returns how long its acceptor must pause before serving it.
func (r *connectionRates) acceptDelay(l *Listener) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listeners[l.Name] == nil {
		r.listeners[l.Name] = new(pace)
	}
	delay, _ := r.listeners[l.Name].take(float64(r.limits.ofListener(l.Name).Rate))
	if !l.ForNodes {
		shared, _ := r.server.take(float64(r.limits.Server.Rate))
		delay = max(delay, shared)
	}
	return min(delay, r.window)
}

// holdOf counts a connection that is within its address's rate, and returns zero. For any other it returns how
// long to hold it before closing it, which keeps its client from trying again at once.
func (r *connectionRates) holdOf(address netip.Addr, perSecond float64) time.Duration {
	if perSecond >= Unlimited {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	p, ok := r.addresses.Get(address)
	if !ok {
		p = new(pace)
		r.addresses.Add(address, p)
	}
	delay, reservation := p.take(perSecond)
	if delay > 0 {
		reservation.Cancel()
	}
	return min(delay, r.window)
}

// pace is a token bucket whose rate may change.
type pace struct{ limiter *rate.Limiter }

// take returns how long it is until there is a token, which it has reserved.
func (p *pace) take(perSecond float64) (time.Duration, *rate.Reservation) {
	if p.limiter == nil || p.limiter.Limit() != rate.Limit(perSecond) {
		p.limiter = rate.NewLimiter(rate.Limit(perSecond), int(math.Ceil(perSecond)))
	}
	reservation := p.limiter.Reserve()
	return reservation.Delay(), reservation
}
