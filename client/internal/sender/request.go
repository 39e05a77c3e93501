package sender

import (
	"cmp"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/accumulator"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/transport"
	"github.com/klamm-io/klamm/internal/wire"
)

// maxInlineBytes is the most that the loop compresses itself. For less, a goroutine costs more than it saves.
const maxInlineBytes = 8 << 10

// request is one Produce request from its drain to its end. It is reused, with its memory.
type request struct {
	broker  *accumulator.Broker
	to      transport.Target
	batches []*accumulator.ProducerBatch // By topic and partition.
	parts   []part                       // One for each batch.
	err     error

	call    transport.Call
	message wire.ProduceRequest
	body    wire.Body
	reply   wire.ProduceReply
}

// part is what goes out and what comes back for one batch.
type part struct {
	records record.Batch
	err     error // From encoding.
	answer  *wire.ProduceReplyPartition
}

func (s *Sender) newRequest(broker *accumulator.Broker, to transport.Target, version int16) *request {
	var r *request
	if last := len(s.idle) - 1; last >= 0 {
		r, s.idle = s.idle[last], s.idle[:last]
	} else {
		r = &request{call: transport.Call{Key: kmsg.Produce.Int16(), NoReply: s.config.Acks == 0}}
		r.message.Acks, r.message.TimeoutMillis = s.config.Acks, int32(min(s.config.RequestTimeout.Milliseconds(), math.MaxInt32))
		r.message.TransactionalID = s.config.TransactionalID
		ended := func(now time.Duration) { s.end(r, now) }
		r.call.Decode = r.decode
		r.call.Done = func(err error) {
			r.err = err
			s.post(ended)
		}
	}
	r.broker, r.to, r.call.Version = broker, to, version
	return r
}

func (s *Sender) recycle(r *request) {
	clear(r.batches)
	clear(r.parts)
	r.batches, r.parts, r.err = r.batches[:0], r.parts[:0], nil
	r.message.Reset()
	r.body.Reset()
	s.idle = append(s.idle, r)
}

// start encodes and sends a drained request. To keep the order, a broker has one in compression at a time.
func (s *Sender) start(r *request, now time.Duration) {
	if len(r.batches) == 0 {
		s.recycle(r)
		return
	}
	slices.SortFunc(r.batches, func(a, b *accumulator.ProducerBatch) int { return compare(a, b.Topic(), b.Partition()) })
	r.parts = slices.Grow(r.parts, len(r.batches))[:len(r.batches)]
	rawBytes := 0
	for _, b := range r.batches {
		rawBytes += b.RawBytes()
	}
	if s.config.Codec == record.None || rawBytes <= maxInlineBytes {
		for i := range r.batches {
			r.encode(i)
		}
		s.send(r, now)
		return
	}

	s.compressing[r.broker] = true
	s.helpers.Go(func() {
		r.encodeInParallel(min(runtime.GOMAXPROCS(0), len(r.batches), rawBytes/maxInlineBytes))
		s.post(func(now time.Duration) {
			delete(s.compressing, r.broker)
			s.send(r, now)
		})
	})
}

func compare(b *accumulator.ProducerBatch, topic string, partition int32) int {
	if b.Topic() != topic {
		return cmp.Compare(b.Topic(), topic)
	}
	return cmp.Compare(b.Partition(), partition)
}

func (r *request) encode(i int) { r.parts[i].records, r.parts[i].err = r.batches[i].Encode() }

func (r *request) encodeInParallel(workers int) {
	var taken atomic.Int64
	work := func() {
		for i := int(taken.Add(1)); i <= len(r.batches); i = int(taken.Add(1)) {
			r.encode(i - 1)
		}
	}
	var others sync.WaitGroup
	for range workers - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
}

func (s *Sender) send(r *request, now time.Duration) {
	var err error
	for i, b := range r.batches {
		r.message.Add(b.Topic(), b.Partition(), r.parts[i].records)
		err = cmp.Or(err, r.parts[i].err)
	}
	if err == nil {
		r.message.Encode(r.call.Version, &r.body)
		r.call.Body = r.body.Pieces
		err = s.network.Send(r.to, &r.call)
	}
	if err == nil {
		s.requests.Add(1)
		s.inFlight.Add(1)
		return
	}
	for _, b := range r.batches {
		if transport.Retriable(err) {
			s.backlog.Unsent(b, now)
		} else {
			s.backlog.Fail(b, err, nil, now)
		}
	}
	s.recycle(r)
}
