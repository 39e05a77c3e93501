package storage

import (
	"slices"
	"sort"
)

// epochs lists the offset at which each leader epoch that has batches began, both ascending (KIP-101).
// A copy can be read without a lock, because no entry is ever overwritten.
type epochs []epochStart

type epochStart struct {
	epoch  int32
	offset int64
}

const noEpoch = -1

func (e epochs) last() int32 {
	if len(e) == 0 {
		return noEpoch
	}
	return e[len(e)-1].epoch
}

func (e epochs) at(offset int64) int32 { return e[:e.after(offset)].last() }

// after returns the index of the first epoch that began after offset.
func (e epochs) after(offset int64) int {
	return sort.Search(len(e), func(i int) bool { return e[i].offset > offset })
}

// before leaves out the epochs that began at or after offset.
func (e epochs) before(offset int64) epochs { return slices.Clip(e[:e.after(offset-1)]) }

// since leaves out the epochs that ended before offset. One that ended at it may be that of the log's last batch.
func (e epochs) since(offset int64) epochs { return e[max(0, e.after(offset-1)-1):] }

// with adds an epoch, if it is a later one.
func (e epochs) with(epoch int32, offset int64) epochs {
	if epoch <= e.last() {
		return e
	}
	return append(e.before(offset), epochStart{epoch, offset})
}

// BeginEpoch notes that batches from the end of the log on belong to a new leader epoch.
// Until it has a batch, the epoch is only in memory, and a copied batch or a truncation cancels it.
func (l *Log) BeginEpoch(epoch int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.begun = max(l.begun, epoch)
	l.producers.forgetSerials()
}

// Tip returns the leader epoch of the last batch, or -1, and the end of the log. Retention does not change it.
func (l *Log) Tip() (lastEpoch int32, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.last(), l.end
}

// EpochAt returns the leader epoch of an offset, or -1 if none is known.
func (l *Log) EpochAt(offset int64) int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset >= l.end {
		return max(l.epochs.last(), l.begun)
	}
	return l.epochs.at(offset)
}

// EndOfEpoch returns the latest epoch that is not after the one asked for, and the offset at which it ended,
// as OffsetForLeaderEpoch does (KIP-279). Both are -1 for an epoch that has not begun.
func (l *Log) EndOfEpoch(asked int32) (epoch int32, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	latest := max(l.epochs.last(), l.begun)
	if asked < 0 || asked > latest {
		return noEpoch, -1
	}
	next := sort.Search(len(l.epochs), func(i int) bool { return l.epochs[i].epoch > asked })
	epoch, end = asked, l.end
	if next > 0 && asked < latest {
		epoch = l.epochs[next-1].epoch
	}
	if next < len(l.epochs) {
		end = l.epochs[next].offset
	}
	if l.start == l.end {
		return epoch, end // A follower has to truncate below its start to be rid of the epoch of its Tip.
	}
	return epoch, max(end, l.start)
}
