package wire

import (
	"fmt"
	"math"
)

const (
	// minFileRangeBytes is the size from which sending a run from its file costs less than copying it.
	minFileRangeBytes = 32 << 10
	// maxCopiedBytes is the size of a buffer from which even small runs stay in their files.
	maxCopiedBytes = 1 << 20

	// fetchEndpointsVersion is the first version whose replies can give the addresses of leaders.
	fetchEndpointsVersion = 16
)

// FetchReply answers a Fetch request. Fields that the request's version lacks are left out.
type FetchReply struct {
	ThrottleMillis int32
	ErrorCode      int16
	SessionID      int32
	Topics         []FetchReplyTopic
	Endpoints      []Endpoint
}

// FetchReplyTopic is sent with its Name up to v12, and with its ID from v13.
type FetchReplyTopic struct {
	Name       string
	ID         [16]byte
	Partitions []FetchReplyPartition
}

// FetchReplyPartition is the outcome for one partition. An offset that is absent must be -1.
type FetchReplyPartition struct {
	Partition            int32
	ErrorCode            int16
	HighWatermark        int64
	LastStableOffset     int64
	LogStartOffset       int64
	AbortedTransactions  []AbortedTransaction // Nil is sent as null.
	PreferredReadReplica *int32
	Records              Records // Nil is sent as empty, because some clients cannot read null.
	DivergingEpoch       *EpochEnd
	CurrentLeader        *Leader
}

// AbortedTransaction tells a read-committed consumer which records to skip.
type AbortedTransaction struct {
	ProducerID, FirstOffset int64
}

// EpochEnd is the offset at which a leader epoch ends.
type EpochEnd struct {
	Epoch     int32
	EndOffset int64
}

// Release releases the records that the reply still has, and sets them to nil.
func (r *FetchReply) Release() {
	for _, topic := range r.Topics {
		for i := range topic.Partitions {
			topic.Partitions[i].release()
		}
	}
}

func (p *FetchReplyPartition) release() {
	if p.Records != nil {
		p.Records.Release()
		p.Records = nil
	}
}

// AppendFetch adds the reply to Fetch request h, of v4 or later. Small runs of records are copied, so that
// a reply of many is one write; large ones become file ranges.
//
// It takes over all the reply's Records and sets them to nil, even if it fails.
func (b *Buffer) AppendFetch(h RequestHeader, reply *FetchReply) error {
	defer reply.Release()
	e := b.beginWithRecords(h)
	return b.endWithRecords(&e, e.reply(reply))
}

// beginWithRecords begins a reply that may have file ranges.
func (b *Buffer) beginWithRecords(h RequestHeader) fetchEncoder {
	return fetchEncoder{encoder: beginReply(b.bytes, h), ranges: b.ranges}
}

// endWithRecords adds that reply, unless its encoding has failed with err.
func (b *Buffer) endWithRecords(e *fetchEncoder, err error) error {
	if size := int64(len(e.buf)-len(b.bytes)) + e.fileBytes; err == nil && size > math.MaxInt32 {
		err = fmt.Errorf("a Fetch reply of %d bytes does not fit in a frame; lower fetch.max.bytes", size)
	}
	if err != nil {
		releaseRanges(e.ranges[len(b.ranges):])
		return err
	}
	b.ranges = e.ranges
	b.endReply(e.buf, int(e.fileBytes))
	return nil
}

type fetchEncoder struct {
	encoder
	ranges    []FileRange
	fileBytes int64
}

func (e *fetchEncoder) reply(reply *FetchReply) error {
	e.int32(reply.ThrottleMillis)
	if e.version >= 7 {
		e.int16(reply.ErrorCode)
		e.int32(reply.SessionID)
	}
	e.length(len(reply.Topics))
	for i := range reply.Topics {
		topic := &reply.Topics[i]
		e.topic(topic.Name, topic.ID)
		e.length(len(topic.Partitions))
		for j := range topic.Partitions {
			p := &topic.Partitions[j]
			e.beginPartition(p)
			if err := e.records(p); err != nil {
				return fmt.Errorf("read records of topic %q partition %d: %w", topic.Name, p.Partition, err)
			}
			e.endPartition(p)
		}
		e.tags()
	}
	e.endWithEndpoints(reply.Endpoints, fetchEndpointsVersion)
	return nil
}

func (e *fetchEncoder) beginPartition(p *FetchReplyPartition) {
	e.int32(p.Partition)
	e.int16(p.ErrorCode)
	e.int64(p.HighWatermark)
	e.int64(p.LastStableOffset)
	if e.version >= 5 {
		e.int64(p.LogStartOffset)
	}
	if p.AbortedTransactions == nil {
		e.length(-1)
	} else {
		e.length(len(p.AbortedTransactions))
	}
	for _, txn := range p.AbortedTransactions {
		e.int64(txn.ProducerID)
		e.int64(txn.FirstOffset)
		e.tags()
	}
	if e.version >= 11 {
		replica := int32(-1)
		if p.PreferredReadReplica != nil {
			replica = *p.PreferredReadReplica
		}
		e.int32(replica)
	}
}

func (e *fetchEncoder) records(p *FetchReplyPartition) error {
	if p.Records == nil {
		e.length(0)
		return nil
	}
	records := p.Records
	p.Records = nil
	e.length(records.Len())
	return e.run(records)
}

// run takes over a run of records, and adds it without its length.
func (e *fetchEncoder) run(r Records) (err error) {
	if size := r.Len(); size >= minFileRangeBytes || len(e.buf) >= maxCopiedBytes {
		if file, _ := r.File(); file != nil {
			e.ranges = append(e.ranges, FileRange{At: len(e.buf), Records: r})
			e.fileBytes += int64(size)
			return nil
		}
	}
	e.buf, err = r.AppendTo(e.buf)
	r.Release()
	return err
}

func (e *fetchEncoder) endPartition(p *FetchReplyPartition) {
	if !e.flexible {
		return
	}
	e.tags(p.DivergingEpoch != nil, p.CurrentLeader != nil)
	if p.DivergingEpoch != nil {
		start := e.beginTag(0)
		e.int32(p.DivergingEpoch.Epoch)
		e.int64(p.DivergingEpoch.EndOffset)
		e.tags()
		e.endTag(start)
	}
	if p.CurrentLeader != nil {
		e.leaderTag(1, p.CurrentLeader)
	}
}
