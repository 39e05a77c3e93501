package accumulator

import (
	"fmt"
	"log/slog"
	"maps"
	"math/big"
	"slices"
	"sync"
	"time"
)

// logDelay gives a caller that sends and then waits the time to get there, so that an error which
// it handles is not also logged. It also gathers a burst of failures into one line.
const logDelay = 10 * time.Millisecond

// failure is why the records of a result failed.
type failure struct {
	topic  string
	err    error
	faults map[int32]error // For records that the broker singled out.

	// The ledger's mutex guards the rest.
	unseen            int
	seen              big.Int // A bit for each record.
	unlogged, pending *tally  // Those that counted it.
}

func (f *failure) of(index int32) error {
	if err := f.faults[index]; err != nil {
		return err
	}
	return f.err
}

// cause returns the error of a record that was singled out, if there is one, since the others only shared its batch.
func (f *failure) cause() error {
	if len(f.faults) == 0 {
		return f.err
	}
	return f.faults[slices.Min(slices.Collect(maps.Keys(f.faults)))]
}

// ledger counts failed records that no callback and no Wait has received, in constant space.
type ledger struct {
	logger *slog.Logger

	mu       sync.Mutex
	unlogged *tally
	pending  *tally // For the next report.
	timer    *time.Timer
	closed   bool
}

// tally is the unseen records of some failures, with two of those as examples.
type tally struct {
	records     int
	first, last *failure
}

// with counts f in t, which may be nil.
func (t *tally) with(f *failure) *tally {
	if t == nil || t.records == 0 {
		t = &tally{first: f}
	}
	if t.first.unseen == 0 {
		t.first = t.last
	}
	t.records += f.unseen
	t.last = f
	return t
}

// summary returns the count of t, which may be nil, and an example that is still unseen if it has one.
func (t *tally) summary() (int, *failure) {
	switch {
	case t == nil:
		return 0, nil
	case t.first.unseen == 0 && t.last.unseen > 0:
		return t.records, t.last
	}
	return t.records, t.first
}

// add counts the records of f that have no callback.
func (l *ledger) add(f *failure, records int) {
	l.mu.Lock()
	closed := l.closed
	if l.unlogged == nil && !closed {
		l.timer = time.AfterFunc(logDelay, l.log)
	}
	f.unseen = records
	l.unlogged, l.pending = l.unlogged.with(f), l.pending.with(f)
	f.unlogged, f.pending = l.unlogged, l.pending
	l.mu.Unlock()
	if closed {
		l.log()
	}
}

// see notes that a Wait has received the failure of one record.
func (l *ledger) see(f *failure, index int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f.unseen == 0 || f.seen.Bit(int(index)) == 1 {
		return
	}
	f.seen.SetBit(&f.seen, int(index), 1)
	f.unseen--
	f.unlogged.records--
	f.pending.records--
}

func (l *ledger) log() {
	l.mu.Lock()
	records, example := l.unlogged.summary()
	l.unlogged = nil
	if l.timer != nil {
		l.timer.Stop()
	}
	l.mu.Unlock()
	if records > 0 {
		l.logger.Error("records failed, and no callback or Wait has received the error",
			"records", records, "topic", example.topic, "error", example.err)
	}
}

func (l *ledger) report() error {
	l.log()
	l.mu.Lock()
	defer l.mu.Unlock()
	records, example := l.pending.summary()
	l.pending = nil
	switch records {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("a record failed, and no callback or Wait has received the error: %w", example.err)
	}
	return fmt.Errorf("%d records failed, and no callback or Wait has received their errors, such as: %w", records, example.err)
}

// close logs what is due, and has later failures logged with no delay.
func (l *ledger) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.log()
}
