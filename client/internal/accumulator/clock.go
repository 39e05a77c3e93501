package accumulator

import (
	"math"
	"time"
)

// Never is a time that does not come. Times here count from the making of the accumulator.
const Never = time.Duration(math.MaxInt64)

// Now reads the monotonic clock alone, which costs half of time.Now.
func (a *RecordAccumulator) Now() time.Duration { return time.Since(a.start) }

// UnixMilli turns a reading of Now into a record's timestamp.
func (a *RecordAccumulator) UnixMilli(now time.Duration) int64 {
	return (a.wallOffset.Load() + int64(now)) / int64(time.Millisecond)
}

// syncClock is Now, and also makes UnixMilli follow a wall clock that was set or that ran on during a suspend.
func (a *RecordAccumulator) syncClock() time.Duration {
	wall := time.Now()
	now := wall.Sub(a.start)
	if offset := wall.UnixNano() - int64(now); time.Duration(offset-a.wallOffset.Load()).Abs() > time.Millisecond {
		a.wallOffset.Store(offset)
	}
	return now
}

// After is now+d, short of overflow.
func After(now, d time.Duration) time.Duration { return now + min(d, Never-now) }
