package formattest

import (
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/coordinator"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/storage"
)

func (s *site) newProducerID() int64 {
	s.t.Helper()
	return ask[*kmsg.InitProducerIDResponse](s, leaderOf("idempotent"), &kmsg.InitProducerIDRequest{}).ProducerID
}

// sequenced returns a batch of the one producer that the topic idempotent knows.
func (s *site) sequenced(sequence int32) record.Batch {
	s.t.Helper()
	known := got(s.Admin().DescribeProducers(s.ctx, first("idempotent")))(s)[first("idempotent")]
	if len(known) != 1 {
		s.t.Fatalf("the partition knows the producers %+v, want one", known)
	}
	s.fact("producer id", known[0].ID)
	batch := batchOf(epochMs, "once")
	batch.SetProducer(known[0].ID, 0, sequence)
	return batch
}

func writeProducer(s *site) {
	s.createTopic("idempotent")
	batch := batchOf(epochMs, "once")
	batch.SetProducer(s.newProducerID(), 0, 0)
	s.produce("idempotent", batch)
}

func writeProducerLast(s *site) { s.produce("idempotent", s.sequenced(1)) }

func checkProducer(s *site) {
	s.want("the offsets of two retries", "0 1", s.produce("idempotent", s.sequenced(0)), s.produce("idempotent", s.sequenced(1)))
	_, err := try[*kmsg.ProduceResponse](s, leaderOf("idempotent"), produceRequest("idempotent", s.sequenced(3)))
	s.want("a gap is refused", "true", errors.Is(err, kerr.OutOfOrderSequenceNumber))
	s.want("the offset of the next batch", "2", s.produce("idempotent", s.sequenced(2)))
	s.want("a new producer id is higher", "true", s.newProducerID() > s.sequenced(0).ProducerID())
}

// transaction is the next or the open one of a transactional id, in the protocol of KIP-890.
type transaction struct {
	*site
	client.TransactionInfo
	topic string
}

func (s *site) transaction(id string) transaction {
	s.t.Helper()
	return transaction{s, got(s.Admin().DescribeTransactions(s.ctx, id))(s)[0], "transactions"}
}

// begin writes a record, whose value is the id.
func (s *site) begin(id, topic string) transaction {
	s.t.Helper()
	ask[*kmsg.InitProducerIDResponse](s, transactionCoordinator(id), &kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 600_000})
	t := s.transaction(id)
	t.topic = topic
	t.write(0)
	return t
}

func (t transaction) write(sequence int32) {
	t.t.Helper()
	batch := batchOf(epochMs, t.TransactionalID)
	batch.SetTransactional()
	batch.SetProducer(t.ProducerID, t.ProducerEpoch, sequence)
	req := produceRequest(t.topic, batch)
	req.TransactionID = &t.TransactionalID
	ask[*kmsg.ProduceResponse](t.site, leaderOf(t.topic), req)
}

// commitOffset is for a group of the same name as the id.
func (t transaction) commitOffset(offset int64) transaction {
	t.t.Helper()
	ask[*kmsg.TxnOffsetCommitResponse](t.site, groupCoordinator(t.TransactionalID), &kmsg.TxnOffsetCommitRequest{
		Version: 5, TransactionalID: t.TransactionalID, Group: t.TransactionalID, ProducerID: t.ProducerID, ProducerEpoch: t.ProducerEpoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "transactions", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{
			Offset: offset, LeaderEpoch: 8, Metadata: new("pending"),
		}}}},
	})
	return t
}

func (t transaction) end(commit bool) {
	t.t.Helper()
	ask[*kmsg.EndTxnResponse](t.site, transactionCoordinator(t.TransactionalID), &kmsg.EndTxnRequest{
		Version: 5, TransactionalID: t.TransactionalID, ProducerID: t.ProducerID, ProducerEpoch: t.ProducerEpoch, Commit: commit,
	})
	time.Sleep(time.Second) // For the markers.
}

func writeTransactions(s *site) {
	s.createTopic("transactions")
	s.must(s.Admin().FenceProducers(s.ctx, "unused"))
	s.begin("committed", "transactions").commitOffset(1).end(true)
	s.begin("aborted", "transactions").commitOffset(2).end(false)
	s.begin("open", "transactions").commitOffset(3)
	s.createTopic("overtaken")
	s.begin("overtaken", "overtaken").commitOffset(4)
	s.must(s.Admin().SetOffsets(s.ctx, "overtaken", client.Offsets{first("transactions"): 1}))
}

// writeTransactionsLast aborts one behind the open one, so that it is in no index yet.
func writeTransactionsLast(s *site) { s.begin("late", "transactions").end(false) }

func checkTransactions(s *site) {
	const topic = "transactions"
	stableOffset := func(group string) any {
		resp, err := try[*kmsg.OffsetFetchResponse](s, groupCoordinator(group), offsetFetchRequest(group, topic))
		if errors.Is(err, kerr.UnstableOffsetCommit) {
			return "pending"
		}
		return got(resp, err)(s).Topics[0].Partitions[0].Offset
	}
	open := s.transaction("open")
	s.want("the states", "Empty CompleteCommit CompleteAbort CompleteAbort Ongoing",
		s.transaction("unused").State, s.transaction("committed").State, s.transaction("aborted").State, s.transaction("late").State, open.State)
	s.want("the open one's timeout and partitions", "10m0s 2", open.Timeout, len(open.Partitions))
	s.want("the transactions' offsets", "1 -1 pending", stableOffset("committed"), stableOffset("aborted"), stableOffset("open"))
	f := s.fetch(topic, 0)
	s.want("the stable log", "[0:committed 1:commit 2:aborted 3:abort] [2]", f.records, f.aborted)

	open.write(1)
	open.end(true)
	f = s.fetch(topic, 4)
	s.want("the log, after the commit", "[4:open 5:late 6:abort 7:open 8:commit] [5]", f.records, f.aborted)
	s.want("the offset, after the commit", "3", stableOffset("open"))
	s.transaction("overtaken").end(true)
	s.want("the offset that came after a transaction's", "1", stableOffset("overtaken"))
}

// writeOldIDs lets one transactional id expire, and has another run out of epochs in a commit.
func writeOldIDs(s *site) {
	const topic, expiry = "old-ids", "transactional.id.expiration.ms"
	s.createTopic(topic)
	s.must(s.Admin().FenceProducers(s.ctx, "expired"))
	s.settings[expiry] = "1000"
	s.Restart(s.nodes...)
	s.settle()
	time.Sleep(5 * time.Second)
	delete(s.settings, expiry)

	// To count up to the last epoch would take too long.
	worn := kmsg.NewTxnMetadataValue()
	worn.Version, worn.ProducerID, worn.ProducerEpoch, worn.TimeoutMillis = 1, s.newProducerID(), math.MaxInt16-2, 1000
	worn.LastUpdateTimestamp = time.Now().UnixMilli()
	s.Stop(s.nodes...)
	store := got(storage.Open(storeOptions(s.Disk(1))))(s)
	var builder record.Builder
	builder.Add(worn.LastUpdateTimestamp, (&kmsg.TxnMetadataKey{TransactionalID: "worn"}).AppendTo(nil), worn.AppendTo(nil))
	for _, log := range store.Logs() {
		if id := log.ID(); id.Topic == metadata.TransactionsTopic && int(id.Partition) == coordinator.PartitionFor("worn", coordinatorPartitions) {
			log.Configure(config.Default().Topic(config.Dynamic{}, nil), true)
			got(log.Append(builder.Build(), 0))(s)
		}
	}
	s.must(store.Close())
	s.Restart(s.nodes...)
	s.settle()
	s.begin("worn", topic).end(true)
	s.want("the worn id has a new producer id", "true", s.transaction("worn").ProducerID != worn.ProducerID)
	s.fact("the worn id's producer id", s.transaction("worn").ProducerID)
}

func checkOldIDs(s *site) {
	_, err := s.Admin().DescribeTransactions(s.ctx, "expired")
	s.want("the expired id is gone", "true", errors.Is(err, kerr.TransactionalIDNotFound))
	s.fact("the worn id's producer id", s.transaction("worn").ProducerID)
}
