package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	maxRequestBytes = 100 << 20
	// emptyFetchWait is short so that a client that waits for its last fetch closes soon.
	emptyFetchWait = 20 * time.Millisecond
)

// servedVersions end where topics come to be named by id.
var servedVersions = []kmsg.ApiVersionsResponseApiKey{
	{ApiKey: int16(kmsg.Produce), MinVersion: 3, MaxVersion: 12},
	{ApiKey: int16(kmsg.Fetch), MinVersion: 4, MaxVersion: 12},
	{ApiKey: int16(kmsg.ListOffsets), MinVersion: 1, MaxVersion: 7},
	{ApiKey: int16(kmsg.Metadata), MinVersion: 1, MaxVersion: 9},
	{ApiKey: int16(kmsg.ApiVersions), MaxVersion: 4},
	{ApiKey: int16(kmsg.InitProducerID), MaxVersion: 4},
}

// nullBroker leads the one topic of one trial. It counts the records that it is sent, and stores none.
type nullBroker struct {
	trial    *trial
	listener net.Listener
	batch    record.Batch   // The log is this, over and over.
	offsets  []atomic.Int64 // The next to give out, for each partition.
	records  atomic.Int64
	serving  errgroup.Group
}

func startNullBroker(t *trial) (_ *nullBroker, err error) {
	b := &nullBroker{trial: t, offsets: make([]atomic.Int64, t.Partitions)}
	if t.Activity == consuming {
		if b.batch, err = t.newBatch(); err != nil {
			return nil, err
		}
	}
	if b.listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	b.serving.Go(func() error {
		for conn, err := b.listener.Accept(); err == nil; conn, err = b.listener.Accept() {
			b.serving.Go(func() error { return (&session{nullBroker: b}).serve(conn) })
		}
		return nil
	})
	return b, nil
}

func (t *trial) newBatch() (record.Batch, error) {
	var builder record.Builder
	now := time.Now().UnixMilli()
	for event := range slices.Chunk(events(int(t.batchRecords()), t.RecordBytes), t.RecordBytes) {
		builder.Add(now, event[:harness.KeyBytes], event[harness.KeyBytes:])
	}
	if t.Codec == record.None {
		return builder.Build(), nil
	}
	return record.NewCoder().Compress(nil, builder.Build(), record.Compression{Codec: t.Codec})
}

// close returns the first request that was refused. It waits for the connections, so the child must have ended.
func (b *nullBroker) close() error {
	_ = b.listener.Close()
	return b.serving.Wait()
}

// session is one connection, and the memory that its requests reuse.
type session struct {
	*nullBroker
	request wire.ProduceRequest
	fetched []byte
	out     wire.Buffer
}

// serve returns nil when the client leaves, however it does.
func (s *session) serve(conn net.Conn) error {
	defer conn.Close()
	in := bufio.NewReader(conn)
	var frame []byte
	for {
		var prefix [4]byte
		if _, err := io.ReadFull(in, prefix[:]); err != nil {
			return nil
		}
		size := binary.BigEndian.Uint32(prefix[:])
		if size > maxRequestBytes {
			return fmt.Errorf("the broker got a request of %d bytes", size)
		}
		frame = slices.Grow(frame[:0], int(size))[:size]
		if _, err := io.ReadFull(in, frame); err != nil {
			return nil
		}
		s.out.Reset()
		if err := s.answer(frame); err != nil {
			return fmt.Errorf("the broker refused a request: %w", err)
		}
		if _, err := conn.Write(s.out.Bytes()); err != nil {
			return nil
		}
	}
}

func (s *session) answer(frame []byte) error {
	h, _, body, err := wire.ParseRequest(frame)
	if err != nil {
		return err
	}
	if kmsg.Key(h.Key) == kmsg.Produce {
		return s.produce(h, body)
	}
	req, err := wire.DecodeRequest(h, body)
	if err != nil {
		return err
	}
	resp := req.ResponseKind()
	switch resp := resp.(type) {
	case *kmsg.ApiVersionsResponse:
		resp.ApiKeys = servedVersions
	case *kmsg.InitProducerIDResponse:
		resp.ProducerID, resp.ProducerEpoch = 1, 0
	case *kmsg.MetadataResponse:
		s.describe(resp)
	case *kmsg.ListOffsetsResponse:
		s.listOffsets(req.(*kmsg.ListOffsetsRequest), resp)
	case *kmsg.FetchResponse:
		s.fetch(req.(*kmsg.FetchRequest), resp)
	default:
		return fmt.Errorf("it does not serve %s", kmsg.NameForKey(h.Key))
	}
	s.out.AppendReply(h, resp)
	return nil
}

// produce also checks that the library was set up as the report says.
func (s *session) produce(h wire.RequestHeader, body []byte) error {
	if err := s.request.Decode(h, body); err != nil {
		return err
	}
	if s.request.Acks != -1 || len(s.request.Topics) != 1 {
		return fmt.Errorf("it has acks=%d and %d topics", s.request.Acks, len(s.request.Topics))
	}
	reply := wire.ProduceReplyTopic{Name: topic}
	for _, p := range s.request.Topics[0].Partitions {
		batch, rest, err := record.Split(p.Records)
		if err != nil || len(rest) > 0 || uint(p.Partition) >= uint(len(s.offsets)) {
			return fmt.Errorf("it has not one whole batch for a known partition, but %d bytes for %d", len(p.Records), p.Partition)
		}
		count := int64(batch.Count())
		if batch.Codec() != s.trial.Codec && count >= chunkRecords { // A library may leave a tiny batch uncompressed.
			return fmt.Errorf("it has a batch in %v, not %v", batch.Codec(), s.trial.Codec)
		}
		s.records.Add(count)
		reply.Partitions = append(reply.Partitions, wire.ProduceReplyPartition{
			Partition: p.Partition, BaseOffset: s.offsets[p.Partition].Add(count) - count, LogAppendTime: -1,
		})
	}
	s.out.AppendProduce(h, &wire.ProduceReply{Topics: []wire.ProduceReplyTopic{reply}})
	return nil
}

func (s *session) describe(resp *kmsg.MetadataResponse) {
	addr := s.listener.Addr().(*net.TCPAddr)
	resp.ClusterID, resp.ControllerID = new("null"), 0
	resp.Brokers = []kmsg.MetadataResponseBroker{{Host: addr.IP.String(), Port: int32(addr.Port)}}
	partitions := make([]kmsg.MetadataResponseTopicPartition, s.trial.Partitions)
	for i := range partitions {
		partitions[i] = kmsg.MetadataResponseTopicPartition{Partition: int32(i), Replicas: []int32{0}, ISR: []int32{0}}
	}
	resp.Topics = []kmsg.MetadataResponseTopic{{Topic: new(topic), Partitions: partitions}}
}

func (s *session) listOffsets(req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) {
	const latest = -1
	for _, t := range req.Topics {
		reply := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			found := kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Timestamp: -1}
			if p.Timestamp == latest {
				found.Offset = s.trial.logEnd()
			}
			reply.Partitions = append(reply.Partitions, found)
		}
		resp.Topics = append(resp.Topics, reply)
	}
}

// fetch gives whole batches within the request's limits, and declines a fetch session.
func (s *session) fetch(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) {
	end, step := s.trial.logEnd(), s.trial.batchRecords()
	s.fetched = s.fetched[:0]
	for _, t := range req.Topics {
		reply := kmsg.FetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			first := len(s.fetched)
			limit := min(int(req.MaxBytes), first+int(p.PartitionMaxBytes), maxRequestBytes)
			for offset := p.FetchOffset - p.FetchOffset%step; s.batch != nil && offset < end; offset += step {
				at := len(s.fetched)
				if at > 0 && at+len(s.batch) > limit {
					break
				}
				s.fetched = append(s.fetched, s.batch...)
				record.Batch(s.fetched[at:]).SetBaseOffset(offset)
			}
			found := kmsg.NewFetchResponseTopicPartition()
			found.Partition, found.HighWatermark, found.LastStableOffset, found.LogStartOffset = p.Partition, end, end, 0
			if found.RecordBatches = s.fetched[first:]; found.RecordBatches == nil {
				found.RecordBatches = []byte{} // Some libraries cannot read null.
			}
			reply.Partitions = append(reply.Partitions, found)
		}
		resp.Topics = append(resp.Topics, reply)
	}
	if len(s.fetched) == 0 {
		time.Sleep(emptyFetchWait)
	}
}
