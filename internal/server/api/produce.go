package api

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/wire"
)

const (
	// minProduceTimeout protects clients that send a tiny timeout. In Kafka it bounds only the wait for followers,
	// so they do not expect it to run out while the leader syncs.
	minProduceTimeout = time.Second
	// firstZstdProduceVersion is the first whose clients may send zstd (KIP-110).
	firstZstdProduceVersion = 7
	// producePartitionBytes is roughly what a waiting Produce holds for each partition.
	producePartitionBytes = 128
)

var (
	errInvalidAcks   = wire.Errorf(kerr.InvalidRequiredAcks, "acks must be 0, 1 or -1 (all)")
	errInternalTopic = wire.Errorf(kerr.InvalidTopicException, "only the broker may write to an internal topic")
)

// produce is a Produce request from its appends to its reply, for which it is the network.Deferred.
type produce struct {
	server  *Server
	stats   *stats.API
	vantage vantage
	header  wire.RequestHeader
	request wire.ProduceRequest
	reply   wire.ProduceReply

	// These last while the batches are appended.
	topic        *replica.Topic // Whose turn it is.
	refusal      error          // For the whole request.
	verification verification
	expansion

	// outcomes and acks have an element for each partition of each topic. The reply's topics point into outcomes.
	outcomes []wire.ProduceReplyPartition
	acks     []replica.Ack
	// unready counts the acks, from the first, that are not known to be ready.
	unready int

	explanations int
	firstRefusal error
}

// produce appends the request's batches in order and leaves the wait for them to the connection, which
// meanwhile goes on to the next Produce.
func (s *Server) produce(c *Call, body []byte) error {
	p, pooled := s.produces.Get().(*produce)
	if !pooled {
		p = new(produce)
	}
	p.server, p.stats, p.vantage, p.header = s, c.stats, c.vantage(), c.header
	if err := p.request.Decode(c.header, body); err != nil {
		return err
	}
	switch err := c.admitProduce(p.wantedAcks(), len(body)); {
	case errors.Is(err, errDeepInDebt):
		p.refusal = err
	case err != nil:
		return err
	case p.request.TransactionalID != "":
		p.verification, p.refusal = p.verify(c, len(body))
	}
	p.appendAll(c, len(body))
	p.reply.ThrottleMillis = c.throttle()
	if c.refused.overflowed() {
		return errTooManyRefusals
	}
	if p.wantedAcks() == replica.AcksNone {
		return p.finishUnanswered()
	}
	timeout := max(time.Duration(p.request.TimeoutMillis)*time.Millisecond, minProduceTimeout)
	c.request.Defer(p, timeout, len(p.acks)*producePartitionBytes)
	return nil
}

func (p *produce) wantedAcks() replica.Acks { return replica.Acks(p.request.Acks) }

func (p *produce) restoring() bool { return p.request.Acks == wire.AcksRestore }

// appendAll gives each partition an outcome and an ack, and lets go of the frame.
func (p *produce) appendAll(c *Call, requestBytes int) {
	p.expansion = expansion{began: time.Now(), requestBytes: int64(requestBytes)}
	defer p.endExpansion()
	count := 0
	for i := range p.request.Topics {
		count += len(p.request.Topics[i].Partitions)
	}
	p.outcomes, p.acks = slices.Grow(p.outcomes, count), slices.Grow(p.acks, count)
	p.unready = count
	for i := range p.request.Topics {
		p.appendTopic(c, &p.request.Topics[i])
	}
	p.topic, p.refusal, p.verification = nil, nil, verification{}
	p.request.Reset()
}

func (p *produce) appendTopic(c *Call, data *wire.ProduceTopic) {
	ref := topicRef{data.Name, data.ID}
	lookup := p.writableTopic(c, ref)
	p.topic = lookup.topic
	var rules record.Rules
	if lookup.err == nil {
		rules = lookup.topic.Rules
		rules.Quick, rules.RefuseZstd = true, p.header.Version < firstZstdProduceVersion
	}
	first := len(p.outcomes)
	for _, sent := range data.Partitions {
		at := partitionRef{ref, sent.Partition}
		p.outcomes = append(p.outcomes, wire.ProduceReplyPartition{Partition: sent.Partition, LogAppendTime: -1})
		outcome := &p.outcomes[len(p.outcomes)-1]
		var ack replica.Ack
		partition, err := lookup.leader(sent.Partition, anyEpoch)
		switch {
		case err != nil:
		case p.restoring():
			ack, err = p.restoreBatches(c, partition, sent.Records, outcome)
		default:
			err = c.refused.keepOrder(at, sent.Records, partition, func() (err error) {
				ack, err = p.appendBatch(c, partition, sent.Records, &rules, outcome)
				return err
			})
		}
		if err != nil {
			p.refuse(outcome, c.code(err), err)
			c.refused.note(at, sent.Records, outcome.ErrorCode)
		}
		p.acks = append(p.acks, ack)
	}
	p.reply.Topics = append(p.reply.Topics, wire.ProduceReplyTopic{Name: data.Name, ID: data.ID, Partitions: p.outcomes[first:]})
}

// writableTopic finds a topic, or why the request may write to none of its partitions.
func (p *produce) writableTopic(c *Call, ref topicRef) topicLookup {
	lookup := c.topic(ref)
	switch acks := p.wantedAcks(); {
	case p.refusal != nil:
		lookup.err = p.refusal
	case lookup.err != nil:
	case !p.restoring() && (acks < replica.AcksAll || acks > replica.AcksLeader):
		lookup.err = errInvalidAcks
	case lookup.topic.Internal:
		lookup.err = errInternalTopic
	case p.restoring(): // It goes round the topic's rules, so it needs the right to change those.
		lookup.err = c.Authorize(kmsg.ACLOperationAlterConfigs, kmsg.ACLResourceTypeTopic, lookup.topic.Name)
	}
	return lookup
}

// appendBatch checks one batch, and hands it to its partition.
func (p *produce) appendBatch(
	c *Call, partition *replica.Partition, sent []byte, rules *record.Rules, outcome *wire.ProduceReplyPartition,
) (ack replica.Ack, err error) {
	batch, err := p.validate(c, sent, rules)
	if err != nil {
		return ack, err
	}
	var result storage.AppendResult
	if batch.IsTransactional() {
		result, ack, err = p.verification.produce(partition, batch, p.wantedAcks())
	} else {
		result, ack, err = partition.Produce(batch, p.wantedAcks())
	}
	if err == nil && !result.Duplicate {
		p.count(batch)
	}
	outcome.BaseOffset, outcome.LogStartOffset = result.BaseOffset, result.StartOffset
	if rules.LogAppendTime {
		outcome.LogAppendTime = result.MaxTimestamp
	}
	return ack, err
}
