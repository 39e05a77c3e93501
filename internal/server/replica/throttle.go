package replica

import (
	"math"
	"sync"
	"time"
)

// throttleBurst is how much unused time a throttle saves up, and so the longest that one run of records may be worth.
const throttleBurst = 100 * time.Millisecond

// throttle paces the replicas that are catching up, all together (KIP-73). A batch cannot be split, so unlike a token
// bucket it lets any size through and then waits off the debt.
type throttle struct {
	mu             sync.Mutex
	bytesPerSecond int64
	paidUntil      time.Time
}

// setRate forgives the debt if the rate changes, so that raising a throttle takes effect at once.
func (t *throttle) setRate(bytesPerSecond int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if bytesPerSecond = max(bytesPerSecond, 1); bytesPerSecond != t.bytesPerSecond {
		t.bytesPerSecond, t.paidUntil = bytesPerSecond, time.Time{}
	}
}

// take returns how many bytes may go now, up to most, and charges for them.
func (t *throttle) take(most int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytesPerSecond == math.MaxInt64 {
		return most
	}
	now := time.Now()
	if t.paidUntil.After(now) {
		return 0
	}
	if oldest := now.Add(-throttleBurst); t.paidUntil.Before(oldest) {
		t.paidUntil = oldest
	}
	bytes := int(min(int64(most), t.bytesPerSecond/int64(time.Second/throttleBurst)+1))
	t.charge(bytes)
	return bytes
}

// correct settles the difference between what was taken and what went.
func (t *throttle) correct(taken, used int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.charge(used - taken)
}

func (t *throttle) charge(bytes int) {
	t.paidUntil = t.paidUntil.Add(time.Duration(float64(bytes) / float64(t.bytesPerSecond) * float64(time.Second)))
}
