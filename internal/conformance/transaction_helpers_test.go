package conformance

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
)

// protocol is a generation of the transaction protocol, which a producer chooses by the versions that it sends.
type protocol struct {
	produce, offsetCommit, end int16
}

var (
	// In version 1, a producer adds each partition itself, and keeps its epoch.
	version1 = protocol{produce: 9, offsetCommit: 3, end: 3}
	// In version 2 (KIP-890), a write adds its partition, and each transaction has an epoch of its own.
	version2 = protocol{produce: 12, offsetCommit: 5, end: 5}
)

const (
	commitIt = true
	abortIt  = false
)

// inBothVersions runs a parallel test for each protocol, with a new producer and a new topic.
func inBothVersions(t *testing.T, test func(p *producer, topic string)) {
	t.Parallel()
	for name, protocol := range map[string]protocol{"v1": version1, "v2": version2} {
		t.Run(name, func(t *testing.T) {
			c := parallel(t)
			test(c.newProducer(protocol), c.newTopic())
		})
	}
}

// identity is a producer id and an epoch.
type identity struct {
	ID    int64
	Epoch int16
}

var noIdentity = identity{-1, -1}

func (i identity) plus(epochs int16) identity { return identity{i.ID, i.Epoch + epochs} }

// producer is a transactional producer.
type producer struct {
	*client
	identity
	protocol      protocol
	name          string // The transactional id.
	timeoutMillis int32
	sequences     map[string]int32 // The next for partition 0 of each topic.
}

// newProducer returns an initialized producer, whose transactions never time out.
func (c *client) newProducer(protocol protocol) *producer {
	c.Helper()
	p := &producer{client: c, protocol: protocol, name: newName(), timeoutMillis: foreverMillis}
	c.settle("FindCoordinator", func() int16 { return call(c, 3, findTransactionRequest(p.name)).ErrorCode })
	return p.start()
}

func findTransactionRequest(name string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKey: name, CoordinatorKeys: []string{name}}
}

// as returns a producer with the same transactional id and sequences, which claims another identity.
func (p *producer) as(claimed identity) *producer {
	other := *p
	other.identity = claimed
	return &other
}

// successor returns a new instance of the producer, which has fenced it.
func (p *producer) successor() *producer {
	p.Helper()
	return p.as(noIdentity).start()
}

func (p *producer) start() *producer {
	p.Helper()
	code, given := p.as(noIdentity).init(4)
	p.ok("InitProducerId", code)
	p.become(given)
	return p
}

func (p *producer) become(given identity) {
	p.identity, p.sequences = given, map[string]int32{}
}

// persist repeats a request while the coordinator loads or finishes a transaction, and returns the code that follows.
func (c *client) persist(try func() (code int16)) (code int16) {
	c.Helper()
	passing := []*kerr.Error{kerr.ConcurrentTransactions, kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable, kerr.NotCoordinator}
	c.await("the transaction coordinator", func() bool {
		code = try()
		return !slices.Contains(passing, kerr.TypedErrorForCode(code))
	})
	return code
}

func (p *producer) initRequest() *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{TransactionalID: &p.name, TransactionTimeoutMillis: p.timeoutMillis, ProducerID: p.ID, ProducerEpoch: p.Epoch}
}

// init sends InitProducerId with p's identity, which it leaves as it is.
func (p *producer) init(version int16) (code int16, given identity) {
	p.Helper()
	code = p.persist(func() int16 {
		reply := call(p.client, version, p.initRequest())
		given = identity{reply.ProducerID, reply.ProducerEpoch}
		return reply.ErrorCode
	})
	return code, given
}

// addRequest names partition 0 of each topic.
func (p *producer) addRequest(topics ...string) *kmsg.AddPartitionsToTxnRequest {
	req := &kmsg.AddPartitionsToTxnRequest{TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: []int32{0}})
	}
	return req
}

func (p *producer) add(version int16, topic string) (code int16) {
	p.Helper()
	return p.persist(func() int16 {
		return only(p.client, only(p.client, call(p.client, version, p.addRequest(topic)).Topics).Partitions).ErrorCode
	})
}

// batch returns a transactional batch.
func (p *producer) batch(b record.Batch, sequence int32) record.Batch {
	p.Helper()
	const transactionalBit = 0x10
	return p.edit(b, func(b *kmsg.RecordBatch) {
		b.Attributes |= transactionalBit
		b.ProducerID, b.ProducerEpoch, b.FirstSequence = p.ID, p.Epoch, sequence
	})
}

// offerAt sends a batch with a given sequence, and does nothing else.
func (p *producer) offerAt(version int16, topic string, b record.Batch, sequence int32) (reply kmsg.ProduceResponseTopicPartition) {
	p.Helper()
	req := produceRequest(topic, 0, p.batch(b, sequence))
	req.TransactionID = &p.name
	p.persist(func() int16 {
		reply = p.produceWith(version, req)
		return reply.ErrorCode
	})
	return reply
}

// offer sends a record with the next sequence, and does nothing else.
func (p *producer) offer(topic string) (code int16) {
	p.Helper()
	return p.offerAt(p.protocol.produce, topic, keyed("offered", nil), p.sequences[topic]).ErrorCode
}

// writeBatch stores a batch in the transaction.
func (p *producer) writeBatch(topic string, b record.Batch) {
	p.Helper()
	if p.protocol == version1 {
		p.ok("AddPartitionsToTxn", p.add(3, topic))
	}
	p.ok("Produce", p.offerAt(p.protocol.produce, topic, b, p.sequences[topic]).ErrorCode)
	p.sequences[topic] += b.Count()
}

// put stores a batch for each key in the transaction.
func (p *producer) put(topic string, keys ...string) {
	p.Helper()
	for _, key := range keys {
		p.writeBatch(topic, keyed(key, []byte("value")))
	}
}

func (p *producer) endRequest(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch, Commit: commit}
}

// endWith sends EndTxn with p's identity, which it leaves as it is.
func (p *producer) endWith(version int16, commit bool) (code int16, given identity) {
	p.Helper()
	code = p.persist(func() int16 {
		reply := call(p.client, version, p.endRequest(commit))
		given = identity{reply.ProducerID, reply.ProducerEpoch}
		return reply.ErrorCode
	})
	return code, given
}

func (p *producer) tryEnd(commit bool) (code int16) {
	p.Helper()
	code, _ = p.endWith(p.protocol.end, commit)
	return code
}

// end ends the transaction, and waits until its markers are written.
func (p *producer) end(commit bool) {
	p.Helper()
	code, given := p.endWith(p.protocol.end, commit)
	p.ok("EndTxn", code)
	if p.protocol == version2 {
		p.become(given)
	}
	p.awaitTransaction(map[bool]string{commitIt: "CompleteCommit", abortIt: "CompleteAbort"}[commit])
}

// timeOut writes a record in a transaction that the coordinator then aborts. Epochs before it are used up.
func (p *producer) timeOut(topic string) {
	p.Helper()
	p.timeoutMillis = 1
	p.start()
	if p.protocol == version1 {
		p.ok("AddPartitionsToTxn", p.add(3, topic))
	} else {
		p.offer(topic) // The record may be too late already.
	}
	p.awaitTransaction("CompleteAbort")
	p.timeoutMillis = foreverMillis
}

func (p *producer) describe() (state kmsg.DescribeTransactionsResponseTransactionState) {
	p.Helper()
	p.persist(func() int16 {
		state = only(p.client, call(p.client, 0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.name}}).TransactionStates)
		return state.ErrorCode
	})
	return state
}

func (p *producer) awaitTransaction(state string) {
	p.Helper()
	p.await("the transaction to be "+state, func() bool { return p.describe().State == state })
}

func (p *producer) addOffsetsRequest(group string) *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch, Group: group}
}

func (p *producer) addOffsets(version int16, group string) (code int16) {
	p.Helper()
	return p.persist(func() int16 { return call(p.client, version, p.addOffsetsRequest(group)).ErrorCode })
}

// offsetsRequest commits partition 0 of a topic, from outside any generation.
func (p *producer) offsetsRequest(group, topic string, offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.name, ProducerID: p.ID, ProducerEpoch: p.Epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: topic, TopicID: p.metadata(topic).TopicID,
			Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, Metadata: new("m")}},
		}},
	}
}

// offerOffsets sends TxnOffsetCommit, and does nothing else.
func (p *producer) offerOffsets(version int16, req *kmsg.TxnOffsetCommitRequest) (code int16) {
	p.Helper()
	return p.persist(func() int16 {
		return only(p.client, only(p.client, call(p.client, version, req).Topics).Partitions).ErrorCode
	})
}

// sendOffsets commits offsets in the transaction.
func (p *producer) sendOffsets(req *kmsg.TxnOffsetCommitRequest) (code int16) {
	p.Helper()
	if p.protocol == version1 {
		p.ok("AddOffsetsToTxn", p.addOffsets(3, req.Group))
	}
	return p.offerOffsets(p.protocol.offsetCommit, req)
}

// stableOffset asks for a commit that no open transaction may change.
func (c *client) stableOffset(group, topic string) (offset int64, code int16) {
	c.Helper()
	req := offsetFetchRequest(group, topic)
	req.RequireStable = true
	p := only(c, only(c, call(c, 7, req).Topics).Partitions)
	return p.Offset, p.ErrorCode
}

func (c *client) fetchCommitted(topic string, offset int64) kmsg.FetchResponseTopicPartition {
	c.Helper()
	req := fetchRequest(topic, offset, 0)
	req.IsolationLevel = 1
	return c.onlyFetched(call(c, 11, req))
}

func (c *client) lookupCommitted(topic string, timestamp int64) int64 {
	c.Helper()
	req := listOffsetsRequest(topic, 0, timestamp)
	req.IsolationLevel = 1
	p := c.listOffsets(5, req)
	c.ok("ListOffsets", p.ErrorCode)
	return p.Offset
}

func (c *client) lastStable(topic string) int64 { c.Helper(); return c.lookupCommitted(topic, latest) }

// readCommitted returns what a consumer at that isolation level takes from partition 0.
func (c *client) readCommitted(topic string) []entry {
	c.Helper()
	var all []entry
	for offset := int64(0); ; {
		p := c.fetchCommitted(topic, offset)
		batches := c.batches(p)
		if len(batches) == 0 {
			return all
		}
		for _, b := range batches {
			isOpen := func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
				return a.ProducerID == b.ProducerID() && a.FirstOffset <= b.LastOffset()
			}
			switch {
			case b.IsControl() && slices.ContainsFunc(c.entries(b), func(e entry) bool { return e.Key == abortKey }):
				p.AbortedTransactions = slices.DeleteFunc(p.AbortedTransactions, isOpen)
			case !b.IsControl() && (!b.IsTransactional() || !slices.ContainsFunc(p.AbortedTransactions, isOpen)):
				all = append(all, c.entries(b)...)
			}
			offset = b.LastOffset() + 1
		}
	}
}

// The keys of the two markers.
const (
	abortKey  = "\x00\x00\x00\x00"
	commitKey = "\x00\x00\x00\x01"
)

func (c *client) committedKeys(topic string) (keys []string) {
	c.Helper()
	for _, e := range c.readCommitted(topic) {
		keys = append(keys, e.Key)
	}
	return keys
}

func (c *client) producersOf(topic string) []kmsg.DescribeProducersResponseTopicPartitionActiveProducer {
	c.Helper()
	req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	p := only(c, only(c, call(c, 0, req).Topics).Partitions)
	c.ok("DescribeProducers", p.ErrorCode)
	return p.ActiveProducers
}

// markerRequest ends a producer's transaction in partition 0, behind its coordinator's back.
func markerRequest(topic string, of identity, coordinatorEpoch int32) *kmsg.WriteTxnMarkersRequest {
	return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: of.ID, ProducerEpoch: of.Epoch, CoordinatorEpoch: coordinatorEpoch,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: []int32{0}}},
	}}}
}

func (c *client) writeMarker(req *kmsg.WriteTxnMarkersRequest) (code int16) {
	c.Helper()
	return only(c, only(c, only(c, call(c, 1, req).Markers).Topics).Partitions).ErrorCode
}
