package main

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/internal/checker"
)

// ledger is the history of one round. It begins with what the last round's scan found, as if that had just been
// acknowledged. So a record is checked for as long as the cluster must keep it, and memory does not grow with the run.
type ledger struct {
	mu      sync.Mutex
	history *checker.History
	// horizon is where each partition ended when the round began.
	horizon map[string]int64
	// next is the offset after the highest that each reader has had.
	next map[readerAt]int64
	// survivors are the records of each partition's last scan that must stay.
	survivors map[string][]row
}

type readerAt struct {
	reader    int
	partition string
}

// row is a record that a scan found.
type row struct {
	checker.Entry
	key       string
	tombstone bool
}

func newLedger() *ledger {
	return &ledger{history: new(checker.History), horizon: map[string]int64{}, next: map[readerAt]int64{}, survivors: map[string][]row{}}
}

func (l *ledger) add(e checker.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addLocked(e)
}

// addLocked leaves out late news of an earlier round's record, which this history may no longer know.
func (l *ledger) addLocked(e checker.Event) {
	mayBeLate := e.Kind == checker.Ack || e.Kind == checker.Deliver || e.Kind == checker.Read && e.Reader == 0
	if !mayBeLate || e.Offset >= l.horizon[e.Partition] {
		l.history.Add(e)
	}
}

func (l *ledger) note(kind checker.Kind, format string, args ...any) {
	l.add(checker.Event{Kind: kind, Time: time.Now().Format(time.TimeOnly), Note: fmt.Sprintf(format, args...)})
}

// read notes a record that a reader has got. A group may get one again after a rebalance, but may not skip one, so
// only its first reads bear its number.
func (l *ledger) read(reader int, isGroup bool, partition string, entry checker.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if at := (readerAt{reader, partition}); entry.Offset >= l.next[at] {
		l.next[at] = entry.Offset + 1
	} else if isGroup {
		reader = 0
	}
	l.addLocked(checker.Event{Kind: checker.Read, Partition: partition, Record: entry.Record, Offset: entry.Offset, Reader: reader})
}

func (l *ledger) position(reader int, partition string) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.next[readerAt{reader, partition}]
}

// scan notes all that one replica holds. Replicas clean in their own time, so it leaves out what only some may still
// have: all before floor, which retention may have taken, and what compaction may take of earlier rounds.
func (l *ledger) scan(partition string, floor int64, rows []row) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := map[string]int64{}
	for _, r := range rows {
		last[r.key] = r.Offset
	}
	var entries []checker.Entry
	var survivors []row
	for _, r := range rows {
		survives := r.Offset >= floor && (r.key == "" || r.Offset == last[r.key] && !r.tombstone)
		if survives {
			survivors = append(survivors, r)
		}
		if survives || r.Offset >= max(floor, l.horizon[partition]) {
			entries = append(entries, r.Entry)
		}
	}
	l.survivors[partition] = survivors
	l.history.Add(checker.Event{Kind: checker.Trim, Partition: partition, Offset: floor})
	l.history.Add(checker.Event{Kind: checker.Scan, Partition: partition, Entries: entries})
}

// turn begins the next round, and returns the history of the last. Each partition's scan must end in a survivor that
// every reader has had.
func (l *ledger) turn() *checker.History {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.history
	l.history = new(checker.History)
	first := map[string]int64{}
	for _, partition := range slices.Sorted(maps.Keys(l.survivors)) {
		for i, r := range l.survivors[partition] {
			l.history.Add(checker.Event{Kind: checker.Send, Partition: partition, Record: r.Record, Key: r.key})
			l.history.Add(checker.Event{Kind: checker.Ack, Partition: partition, Record: r.Record, Offset: r.Offset})
			if l.horizon[partition] = r.Offset + 1; i == 0 {
				first[partition] = r.Offset
			}
		}
	}
	for _, e := range old.Events() {
		from, hasSurvivors := first[e.Partition]
		isLastRead := e.Kind == checker.Read && e.Reader != 0 && e.Offset+1 == l.horizon[e.Partition]
		if hasSurvivors && (isLastRead || e.Kind == checker.Accept && e.Offset >= from) {
			l.history.Add(e)
		}
	}
	return old
}
