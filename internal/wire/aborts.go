package wire

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
)

type abortedTransaction = kmsg.FetchResponseTopicPartitionAbortedTransaction

// Aborts follows the aborted transactions through one partition's batches in a Fetch reply. Each runs from its first
// offset to its producer's next marker. A reply lists all that overlap it, so nothing is carried over to the next.
type Aborts struct {
	ahead []abortedTransaction
	open  map[int64]bool // By producer id.
}

// NewAborts takes the transactions that the reply lists, and sorts them.
func NewAborts(listed []abortedTransaction) Aborts {
	slices.SortFunc(listed, func(a, b abortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return Aborts{ahead: listed, open: map[int64]bool{}}
}

// Next must be given every batch, in order. It reports whether b has records that were aborted.
func (a *Aborts) Next(b record.Batch) (aborted bool) {
	for ; len(a.ahead) > 0 && a.ahead[0].FirstOffset <= b.LastOffset(); a.ahead = a.ahead[1:] {
		a.open[a.ahead[0].ProducerID] = true
	}
	if b.IsControl() {
		delete(a.open, b.ProducerID())
		return false
	}
	return b.IsTransactional() && a.open[b.ProducerID()]
}
