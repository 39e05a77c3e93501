package fetcher

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/wire"
)

// isolationLevel is what Fetch and ListOffsets say to be stopped at the last stable offset, or not.
func (c *Config) isolationLevel() int8 {
	if c.ReadUncommitted {
		return 0
	}
	return 1
}

// abortedBatches returns the base offsets, in order, of the batches of those transactions that a reply lists as aborted.
func abortedBatches(batches []byte, listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) (offsets []int64) {
	if len(listed) == 0 {
		return nil
	}
	aborts := wire.NewAborts(listed)
	for len(batches) > 0 {
		b := record.Batch(batches)
		if batches = batches[b.Size():]; aborts.Next(b) {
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
