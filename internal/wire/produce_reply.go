package wire

// ProduceReply answers a [ProduceRequest]. Fields that the request's version lacks are left out.
type ProduceReply struct {
	Topics         []ProduceReplyTopic
	ThrottleMillis int32
	Endpoints      []Endpoint
}

// ProduceReplyTopic is sent with its Name up to v12, and with its ID from v13.
type ProduceReplyTopic struct {
	Name       string
	ID         [16]byte
	Partitions []ProduceReplyPartition
}

// ProduceReplyPartition is the outcome for one partition. An offset or time that is absent must be -1.
type ProduceReplyPartition struct {
	Partition      int32
	ErrorCode      int16
	BaseOffset     int64
	LogAppendTime  int64
	LogStartOffset int64
	RecordErrors   []RecordError
	ErrorMessage   string
	CurrentLeader  *Leader
}

// RecordError names a record that made the broker refuse its batch (KIP-467).
type RecordError struct {
	Index   int32
	Message string
}

// produceLeaderVersion is the first version whose replies can name the current leader.
const produceLeaderVersion = 10

// AppendProduce adds the reply to Produce request h, of v3 or later.
func (b *Buffer) AppendProduce(h RequestHeader, reply *ProduceReply) {
	e := beginReply(b.bytes, h)
	e.length(len(reply.Topics))
	for i := range reply.Topics {
		topic := &reply.Topics[i]
		e.topic(topic.Name, topic.ID)
		e.length(len(topic.Partitions))
		for j := range topic.Partitions {
			topic.Partitions[j].encode(&e)
		}
		e.tags()
	}
	e.int32(reply.ThrottleMillis)
	e.endWithEndpoints(reply.Endpoints, produceLeaderVersion)
	b.endReply(e.buf, 0)
}

func (p *ProduceReplyPartition) encode(e *encoder) {
	e.int32(p.Partition)
	e.int16(p.ErrorCode)
	e.int64(p.BaseOffset)
	e.int64(p.LogAppendTime)
	if e.version >= 5 {
		e.int64(p.LogStartOffset)
	}
	if e.version >= 8 {
		e.length(len(p.RecordErrors))
		for _, record := range p.RecordErrors {
			e.int32(record.Index)
			e.nullableText(record.Message)
			e.tags()
		}
		e.nullableText(p.ErrorMessage)
	}
	hasLeader := e.version >= produceLeaderVersion && p.CurrentLeader != nil
	e.tags(hasLeader)
	if hasLeader {
		e.leaderTag(0, p.CurrentLeader)
	}
}
