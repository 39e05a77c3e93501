package storage

import "sort"

// epochs lists the offset at which each leader epoch began, both ascending (KIP-101).
type epochs []epochStart

type epochStart struct {
	epoch  int32
	offset int64
}

func (e *epochs) begin(epoch int32, offset int64) {
	if n := len(*e); epoch < 0 || n > 0 && (*e)[n-1].epoch >= epoch {
		return
	}
	e.truncate(offset) // An epoch that wrote nothing leaves no trace.
	*e = append(*e, epochStart{epoch, offset})
}

// truncate forgets the epochs that began at or after offset.
func (e *epochs) truncate(offset int64) { *e = (*e)[:e.after(offset-1)] }

// trim forgets the epochs that ended at or before offset.
func (e *epochs) trim(offset int64) { *e = (*e)[max(0, e.after(offset)-1):] }

// after returns the index of the first epoch that began after offset.
func (e *epochs) after(offset int64) int {
	return sort.Search(len(*e), func(i int) bool { return (*e)[i].offset > offset })
}

// BeginEpoch notes that batches from the end of the log on belong to a new leader epoch.
func (l *Log) BeginEpoch(epoch int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epochs.begin(epoch, l.end)
}

// EpochAt returns the leader epoch of an offset, or -1 if none is known.
func (l *Log) EpochAt(offset int64) int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := l.epochs.after(offset); i > 0 {
		return l.epochs[i-1].epoch
	}
	return -1
}

// EndOfEpoch returns the latest epoch that is not after the one asked for, and the offset at which it ended,
// as OffsetForLeaderEpoch does (KIP-279). Both are -1 for an epoch that has not begun.
func (l *Log) EndOfEpoch(asked int32) (epoch int32, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := sort.Search(len(l.epochs), func(i int) bool { return l.epochs[i].epoch > asked })
	switch {
	case asked < 0:
	case next == 0 && len(l.epochs) > 0:
		return asked, max(l.epochs[0].offset, l.start)
	case next < len(l.epochs):
		return l.epochs[next-1].epoch, max(l.epochs[next].offset, l.start)
	case next > 0 && l.epochs[next-1].epoch == asked:
		return asked, l.end
	}
	return -1, -1
}
