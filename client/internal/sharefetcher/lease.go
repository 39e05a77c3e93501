package sharefetcher

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/fetcher"
	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/record"
)

// renewShare is when a lock is renewed, as a divisor of its duration. That leaves time to try again.
const renewShare = 3

var errLapsed = errors.New("it ran out")

// partition names a partition of one life of a topic.
type partition struct {
	topic   string
	topicID [16]byte
	number  int32
}

type acquired = kmsg.ShareFetchResponseTopicPartitionAcquiredRecord

// lease is what one reply acquired of one partition. The Fetcher's mutex guards it.
type lease struct {
	partition
	source *source
	unread []acquired // In order.
	hands  []*Loop    // Each has a record of it.

	batches []byte // Those after the open one.
	records record.Reader
	end     int64 // After the open batch.
	bytes   int   // Counted against the source while anything is unread.

	expiresAt, renewAt time.Time
	progressAt         time.Time // When a loop last showed that it is not stuck.
	renewals           int
	unrenewable        error
	lost               error
}

// locked notes that the leader has started the locks.
func (l *lease) locked(now time.Time, duration time.Duration) {
	l.expiresAt, l.renewAt = now.Add(duration), now.Add(duration/renewShare)
}

// check returns why the locks are gone, if they are.
func (l *lease) check(now time.Time) error {
	if l.lost == nil && !now.Before(l.expiresAt) {
		l.lose(errLapsed)
	}
	return l.lost
}

func (l *lease) lose(cause error) {
	if l.lost == nil {
		l.lost = fmt.Errorf("%w: %w", ErrLockLost, cause)
		l.drop()
		l.source.fetcher.changed.Broadcast()
	}
}

// drop forgets the unread records, without a word to the leader.
func (l *lease) drop() {
	for len(l.unread) > 0 {
		l.advance(l.unread[0].LastOffset)
	}
}

// advance moves past an offset of the first unread range.
func (l *lease) advance(last int64) {
	src, first := l.source, &l.unread[0]
	src.fetcher.buffered -= int(last - first.FirstOffset + 1)
	if first.FirstOffset = last + 1; last < first.LastOffset {
		return
	}
	if l.unread = l.unread[1:]; len(l.unread) == 0 {
		if src.bufferedBytes >= src.fetcher.config.MaxBytes {
			notify.Send(src.wake)
		}
		src.bufferedBytes -= l.bytes
		l.batches, l.records = nil, record.Reader{}
	}
}

// pass settles the unread offsets below end.
func (l *lease) pass(end int64, as Outcome, now time.Time) {
	for len(l.unread) > 0 && l.unread[0].FirstOffset < end {
		last := min(l.unread[0].LastOffset, end-1)
		l.acknowledge(l.unread[0].FirstOffset, last, as, now)
		l.advance(last)
	}
}

// read finds the next acquired record. A reply has whole batches, with other members' records too, and an acquired
// offset may be a transaction's marker, or compacted away.
func (l *lease) read(d *Delivery, now time.Time) (found bool, err error) {
	for len(l.unread) > 0 && err == nil {
		if !l.records.Next() {
			err = l.nextBatch(now)
			continue
		}
		offset := l.records.Offset
		if offset >= l.end {
			err = fmt.Errorf("it has a record at offset %d, but ends before %d", offset, l.end)
			break
		}
		if l.pass(offset, gap, now); len(l.unread) > 0 && l.unread[0].FirstOffset == offset {
			d.Topic, d.Partition, d.Count, d.Record = l.topic, l.number, l.unread[0].DeliveryCount, l.records
			l.advance(offset)
			d.Last = len(l.unread) == 0
			return true, nil
		}
	}
	if err == nil {
		return false, nil
	}
	l.pass(math.MaxInt64, Release, now)
	return false, fmt.Errorf("topic %q partition %d: %w: %w", l.topic, l.number, fetcher.ErrCorruptBatch, err)
}

func (l *lease) nextBatch(now time.Time) error {
	if err := l.records.Err(); err != nil {
		return err
	}
	l.records = record.Reader{}
	b, rest, err := record.Split(l.batches)
	if errors.Is(err, record.ErrShort) {
		l.pass(l.end, gap, now)
		l.pass(math.MaxInt64, Release, now) // The reply does not show that these have no records.
		return nil
	}
	if err == nil {
		err = b.CheckCRC()
	}
	if err != nil {
		return err
	}
	l.batches, l.end = rest, b.LastOffset()+1
	if l.end > l.unread[0].FirstOffset && !b.IsControl() && b.Count() != 0 {
		l.records, err = l.source.fetcher.coder.Open(b)
	}
	return err
}
