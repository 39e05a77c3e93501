package fetcher

import "slices"

// maxEpochs bounds a stream's memory of leaders. An offset from before them is committed with no epoch.
const maxEpochs = 64

// epochs has the offset at which each leader epoch was first seen, oldest first.
type epochs []epochStart

type epochStart struct {
	epoch  int32
	offset int64
}

// add notes that the log has the epoch at an offset, in place of whatever was known from there on.
func (e *epochs) add(epoch int32, offset int64) {
	known := *e
	for len(known) > 0 && known[len(known)-1].offset >= offset {
		known = known[:len(known)-1]
	}
	if len(known) == maxEpochs {
		known = slices.Delete(known, 0, 1)
	}
	if len(known) == 0 || known[len(known)-1].epoch != epoch {
		known = append(known, epochStart{epoch, offset})
	}
	*e = known
}

// before returns the epoch of the record before an offset, which is what a leader checks for truncation.
func (e epochs) before(offset int64) int32 {
	for _, start := range slices.Backward(e) {
		if start.offset < offset {
			return start.epoch
		}
	}
	return none
}
