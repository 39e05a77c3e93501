package fetcher

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
)

// isolationLevel is what Fetch and ListOffsets say to be stopped at the last stable offset, or not.
func (c *Config) isolationLevel() int8 {
	if c.ReadUncommitted {
		return 0
	}
	return 1
}

type abortedTransaction = kmsg.FetchResponseTopicPartitionAbortedTransaction

// abortedBatches returns the base offsets, in order, of those batches that belong to the transactions which a reply
// lists as aborted. Each runs from its first offset to its producer's next marker. A reply lists all that overlap it,
// so nothing is carried over to the next.
func abortedBatches(batches []byte, listed []abortedTransaction) (offsets []int64) {
	if len(listed) == 0 {
		return nil
	}
	slices.SortFunc(listed, func(a, b abortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	aborting := map[int64]bool{}
	for len(batches) > 0 {
		b := record.Batch(batches)
		batches = batches[b.Size():]
		for ; len(listed) > 0 && listed[0].FirstOffset <= b.LastOffset(); listed = listed[1:] {
			aborting[listed[0].ProducerID] = true
		}
		switch {
		case b.IsControl():
			delete(aborting, b.ProducerID())
		case b.IsTransactional() && aborting[b.ProducerID()]:
			offsets = append(offsets, b.BaseOffset())
		}
	}
	return offsets
}

// hides reports whether b has nothing for the loop: it is a marker, is empty or was aborted.
func (v *visit) hides(b record.Batch) bool {
	_, aborted := slices.BinarySearch(v.aborted, b.BaseOffset())
	return aborted || b.IsControl() || b.Count() == 0
}
