package sender

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client/internal/accumulator"
	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
	"github.com/klamm-io/klamm/internal/wire"
)

// ErrSharedBatch is the failure of a sound record that was refused together with an unsound one.
var ErrSharedBatch = errors.New("the record shared a batch with one that the broker refused")

// firstClientThrottledVersion is where a broker replies at once, and leaves the waiting to the client (KIP-219).
const firstClientThrottledVersion = 6

// decode finds the answer for each batch. It runs on the connection's goroutine.
func (r *request) decode(body []byte) (throttle time.Duration, err error) {
	if err := r.reply.Decode(r.call.Version, body); err != nil {
		return 0, err
	}
	answered := 0
	for _, topic := range r.reply.Topics {
		for j := range topic.Partitions {
			answer := &topic.Partitions[j]
			i, found := slices.BinarySearchFunc(r.batches, answer.Partition, func(b *accumulator.ProducerBatch, partition int32) int {
				return compare(b, topic.Name, partition)
			})
			if found && r.parts[i].answer == nil {
				r.parts[i].answer = answer
				answered++
			}
		}
	}
	if answered < len(r.batches) {
		return 0, fmt.Errorf("a Produce reply answers for only %d of %d partitions", answered, len(r.batches))
	}
	if r.call.Version >= firstClientThrottledVersion {
		throttle = time.Duration(r.reply.ThrottleMillis) * time.Millisecond
	}
	return throttle, nil
}

// end gives back the batches of a request that has been answered or lost, or written if it asks for no answer.
func (s *Sender) end(r *request, now time.Duration) {
	s.inFlight.Add(-1)
	if r.err == nil && !r.call.NoReply {
		s.followLeaders(&r.reply)
	}
	for i, b := range r.batches {
		switch {
		case r.err != nil:
			s.backlog.Lost(b, r.err, now)
		case r.call.NoReply:
			s.backlog.Succeed(b, -1, -1, now)
		default:
			s.apply(b, r.parts[i].answer, now)
		}
	}
	s.recycle(r)
}

// followLeaders passes on the new leaders that a reply names (KIP-951).
func (s *Sender) followLeaders(reply *wire.ProduceReply) {
	var hints []cluster.Hint
	for _, topic := range reply.Topics {
		for i := range topic.Partitions {
			if p := &topic.Partitions[i]; p.CurrentLeader != nil && p.CurrentLeader.ID >= 0 {
				hints = append(hints, cluster.Hint{
					Topic: topic.Name, Partition: p.Partition, Leader: p.CurrentLeader.ID, LeaderEpoch: p.CurrentLeader.Epoch,
				})
			}
		}
	}
	if len(hints) == 0 {
		return
	}
	var brokers []cluster.Broker
	for _, e := range reply.Endpoints {
		brokers = append(brokers, cluster.NewBroker(e.NodeID, e.Host, e.Port, &e.Rack))
	}
	s.cluster.ApplyHints(hints, brokers)
}

func (s *Sender) apply(b *accumulator.ProducerBatch, answer *wire.ProduceReplyPartition, now time.Duration) {
	if answer.ErrorCode == 0 || answer.ErrorCode == kerr.DuplicateSequenceNumber.Code {
		s.backlog.Succeed(b, answer.BaseOffset, answer.LogAppendTime, now)
		return
	}
	err := cluster.Refusal(answer.ErrorCode, &answer.ErrorMessage)
	switch code := answer.ErrorCode; {
	case code == kerr.MessageTooLarge.Code || code == kerr.RecordListTooLarge.Code:
		s.backlog.TooLarge(b, err, now)
	case code == kerr.OutOfOrderSequenceNumber.Code || code == kerr.UnknownProducerID.Code:
		s.backlog.OutOfSequence(b, err, now)
	case code == kerr.ConcurrentTransactions.Code:
		s.backlog.Retry(b, err, false, now)
	case len(answer.RecordErrors) > 0:
		faults := make(map[int32]error, len(answer.RecordErrors))
		for _, fault := range answer.RecordErrors {
			faults[fault.Index] = cluster.Refusal(code, &fault.Message)
		}
		s.backlog.Fail(b, fmt.Errorf("%w (%s)", ErrSharedBatch, err.Error()), faults, now)
	case transport.Retriable(err):
		s.cluster.Refresh(b.Topic())
		s.backlog.Retry(b, err, mayFollowAppend(code), now)
	case code == kerr.TransactionalIDAuthorizationFailed.Code:
		s.backlog.Fail(b, fmt.Errorf("transactional id %q: %w", s.config.TransactionalID, err), nil, now)
	case code == kerr.UnknownServerError.Code:
		s.backlog.FailInDoubt(b, err, now)
	default:
		s.backlog.Fail(b, err, nil, now)
	}
}

// mayFollowAppend reports whether a broker can give a retriable error after it has written the batch.
func mayFollowAppend(code int16) bool {
	return code != kerr.NotEnoughReplicas.Code && code != kerr.CorruptMessage.Code
}
