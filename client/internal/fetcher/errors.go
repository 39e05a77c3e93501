package fetcher

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Package client exports these, and documents them.
var (
	ErrNotAssigned  = errors.New("the partition is not assigned to this consumer")
	ErrCorruptBatch = errors.New("a record batch cannot be read")
	ErrLoopRunning  = errors.New("the consumer already has a loop running; use Process to handle records concurrently")
)

// DataLossError says that a partition cannot be read on from where it was.
type DataLossError struct {
	Topic     string
	Partition int32
	Offset    int64 // Where reading had got to.
	Resume    int64 // Where it goes on.
	// Truncated is true if a new leader lacks the records from Resume on, which have been read. Otherwise Offset is
	// outside the log, most often because retention has deleted it, and Resume is the start of the log.
	Truncated bool
}

func (e *DataLossError) Error() string {
	where := describe(TopicPartition{Topic: e.Topic, Partition: e.Partition})
	cause := fmt.Sprintf("offset %d is beyond the end of the log, which starts at %d", e.Offset, e.Resume)
	switch {
	case e.Truncated:
		cause = fmt.Sprintf("the log was truncated to offset %d after it had been read up to %d", e.Resume, e.Offset)
	case e.Offset < e.Resume:
		cause = fmt.Sprintf("offsets %d to %d were deleted before they were read", e.Offset, e.Resume-1)
	}
	return fmt.Sprintf("%s: %s; loop again, or set OnDataLoss, to go on from offset %d", where, cause, e.Resume)
}

// Is matches OFFSET_OUT_OF_RANGE, unless the log was truncated.
func (e *DataLossError) Is(target error) bool {
	return !e.Truncated && errors.Is(target, kerr.OffsetOutOfRange)
}

func corrupt(tp TopicPartition, offset int64, cause error) error {
	return fmt.Errorf("%s: %w at offset %d: %w; seek past it to go on without it", describe(tp), ErrCorruptBatch, offset, cause)
}

func describe(tp TopicPartition) string {
	return fmt.Sprintf("topic %q partition %d", tp.Topic, tp.Partition)
}
