package client

import (
	"context"

	"github.com/klamm-io/klamm/client/internal/sharefetcher"
)

var (
	// ErrLockLost means that a share consumer no longer holds a record: its lock ran out, its partition has a new
	// leader, or the connection was lost. The record goes to some member again, unless an acknowledgement had arrived.
	ErrLockLost = sharefetcher.ErrLockLost
	// ErrSettled means that a [ShareMessage] has had its outcome, from one of its methods or because its loop has moved on.
	ErrSettled = sharefetcher.ErrSettled
)

// AckError says that no broker confirmed some records that were accepted or rejected, so they may come again.
// Its fields are:
//
//	Records   int64  // How many.
//	Topic     string // This and the rest are about the first of them.
//	Partition int32
//	Offset    int64
//	Err       error // The cause, which it wraps. Most match ErrLockLost.
type AckError = sharefetcher.AckError

// ShareMessage is a record that a [ShareConsumer] has been given.
//
// Its methods are for the body of the loop that yielded it, and afterwards fail with [ErrSettled]. Accept, Release
// and Reject do not wait for the broker, as [ShareConsumer.Flush] does, and fail with [ErrLockLost] only if they are
// already known to come too late.
type ShareMessage[K, V any] struct {
	Message[K, V]
	// DeliveryCount is 1 the first time that the group is given the record. It also counts the times that a member
	// had acquired the record, and stopped before it got that far.
	DeliveryCount int

	receipt sharefetcher.Receipt
}

// RawShareMessage is a [ShareMessage] that has not been decoded.
type RawShareMessage = ShareMessage[[]byte, []byte]

// Accept says that the record is done with. Going on with the loop does the same, so it is needed only before a
// Flush, or to leave the loop.
func (m ShareMessage[K, V]) Accept() error { return m.receipt.Settle(sharefetcher.Accept) }

// Release hands the record back, for this or another member to try again. There is no delay before that.
func (m ShareMessage[K, V]) Release() error { return m.receipt.Settle(sharefetcher.Release) }

// Reject says that the record cannot be handled. It does not come again, and goes to the group's dead-letter topic
// if there is one.
func (m ShareMessage[K, V]) Reject() error { return m.receipt.Settle(sharefetcher.Reject) }

// Renew restarts the record's lock and its [ShareConsumerConfig.MaxHold], and waits for the broker to confirm that.
// Use it in work that may outlast MaxHold, or to learn whether the record is still this consumer's.
func (m ShareMessage[K, V]) Renew(ctx context.Context) error { return m.receipt.Renew(ctx) }
