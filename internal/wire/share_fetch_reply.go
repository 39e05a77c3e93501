package wire

import "fmt"

// ShareFetchReply answers a ShareFetch request. An empty message is sent as null.
type ShareFetchReply struct {
	ThrottleMillis int32
	ErrorCode      int16
	ErrorMessage   string
	LockMillis     int32
	Topics         []ShareFetchReplyTopic
	Endpoints      []Endpoint
}

// ShareFetchReplyTopic holds the outcomes for one topic.
type ShareFetchReplyTopic struct {
	ID         [16]byte
	Partitions []ShareFetchReplyPartition
}

// ShareFetchReplyPartition is the outcome of fetching from one partition, and of acknowledging its records.
type ShareFetchReplyPartition struct {
	Partition               int32
	ErrorCode               int16
	ErrorMessage            string
	AcknowledgeErrorCode    int16
	AcknowledgeErrorMessage string
	CurrentLeader           Leader
	Records                 []Records // Sent as one, in this order.
	Acquired                []AcquiredRecords
}

// AcquiredRecords is a range of offsets that a share group's member has been given.
type AcquiredRecords struct {
	FirstOffset, LastOffset int64
	DeliveryCount           int16
}

// AppendShareFetch adds the reply to ShareFetch request h, of v1 or later. It treats records as [Buffer.AppendFetch] does.
func (b *Buffer) AppendShareFetch(h RequestHeader, reply *ShareFetchReply) error {
	defer reply.release()
	e := b.beginWithRecords(h)
	return b.endWithRecords(&e, e.shareReply(reply))
}

func (r *ShareFetchReply) release() {
	for _, topic := range r.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			for _, records := range p.Records {
				records.Release()
			}
			p.Records = nil
		}
	}
}

func (e *fetchEncoder) shareReply(reply *ShareFetchReply) error {
	e.int32(reply.ThrottleMillis)
	e.int16(reply.ErrorCode)
	e.nullableText(reply.ErrorMessage)
	e.int32(reply.LockMillis)
	e.length(len(reply.Topics))
	for i := range reply.Topics {
		topic := &reply.Topics[i]
		e.buf = append(e.buf, topic.ID[:]...)
		e.length(len(topic.Partitions))
		for j := range topic.Partitions {
			p := &topic.Partitions[j]
			if err := e.sharePartition(p); err != nil {
				return fmt.Errorf("read records of topic %x partition %d: %w", topic.ID, p.Partition, err)
			}
		}
		e.tags()
	}
	e.endpoints(reply.Endpoints)
	e.tags()
	return nil
}

func (e *fetchEncoder) sharePartition(p *ShareFetchReplyPartition) error {
	e.int32(p.Partition)
	e.int16(p.ErrorCode)
	e.nullableText(p.ErrorMessage)
	e.int16(p.AcknowledgeErrorCode)
	e.nullableText(p.AcknowledgeErrorMessage)
	e.leader(p.CurrentLeader)
	size := 0
	for _, records := range p.Records {
		size += records.Len()
	}
	e.length(size)
	for len(p.Records) > 0 {
		records := p.Records[0]
		p.Records = p.Records[1:]
		if err := e.run(records); err != nil {
			return err
		}
	}
	e.length(len(p.Acquired))
	for _, a := range p.Acquired {
		e.int64(a.FirstOffset)
		e.int64(a.LastOffset)
		e.int16(a.DeliveryCount)
		e.tags()
	}
	e.tags()
	return nil
}
