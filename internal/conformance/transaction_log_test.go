package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
)

func TestCommittedLookupsStopAtAnOpenTransaction(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		lookups := func() []int64 {
			return []int64{p.logEnd(topic), p.lookup(topic, t0+100).Offset, p.lastStable(topic), p.lookupCommitted(topic, t0+100)}
		}
		p.store(topic, stamped(t0, t0))
		p.writeBatch(topic, stamped(t0+100, t0+100, t0+100))
		want(p.client, "the end and a time, uncommitted and then committed", lookups(), []int64{5, 2, 2, -1})
		p.end(commitIt)
		want(p.client, "the same after the commit", lookups(), []int64{6, 2, 6, 2})
	})
}

func TestAbortedRecordsAreFetchedWithANoteOfTheirTransaction(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		c := p.client
		p.put(topic, "a", "b")
		open := c.fetchCommitted(topic, 0)
		want(c, "batches, last stable offset and high watermark",
			[]int64{int64(len(c.batches(open))), open.LastStableOffset, open.HighWatermark}, []int64{0, 0, 2})

		p.end(abortIt)
		for offset := range int64(2) {
			committed, uncommitted := c.fetchCommitted(topic, offset), c.fetch(topic, offset)
			want(c, "records", c.entries(c.batches(committed)...), c.entries(c.readLog(topic)[offset:]...))
			aborted := only(c, committed.AbortedTransactions)
			want(c, "producer and first offset", []int64{aborted.ProducerID, aborted.FirstOffset}, []int64{p.ID, 0})
			want(c, "aborted, for a reader of everything", len(uncommitted.AbortedTransactions), 0)
			want(c, "last stable offset", uncommitted.LastStableOffset, 3)
		}
		marker := c.readLog(topic)[2]
		want(c, "control and transactional", []bool{marker.IsControl(), marker.IsTransactional()}, []bool{true, true})
		want(c, "the marker's producer", identity{marker.ProducerID(), marker.ProducerEpoch()}, p.identity)
		want(c, "the marker's sequence", marker.BaseSequence(), -1)
		e := only(c, c.entries(marker))
		want(c, "key, version and size", []any{e.Key, e.Value[:2], len(e.Value)}, []any{abortKey, []byte{0, 0}, 6})
	})
}

func TestEarliestOpenTransactionHoldsBackTheOthers(t *testing.T) {
	inBothVersions(t, func(slow *producer, topic string) {
		c, quick := slow.client, slow.newProducer(slow.protocol)
		c.store(topic, keyed("plain", nil))
		slow.put(topic, "slow")
		quick.put(topic, "aborted")
		quick.end(abortIt)
		quick.put(topic, "quick")
		quick.end(commitIt)
		want(c, "committed", c.committedKeys(topic), []string{"plain"})

		req := waiting(fetchRequest(topic, 1, 0), foreverMillis)
		req.IsolationLevel = 1
		reader := dial(c.T)
		receive := send(reader, 11, req)
		slow.end(commitIt)
		batches := reader.batches(reader.onlyFetched(receive()))
		want(c, "the last batch of a waiting fetch", only(c, c.entries(batches[len(batches)-1])).Key, commitKey)
		want(c, "committed", c.committedKeys(topic), []string{"plain", "slow", "quick"})
	})
}

func TestOnlyNewVersionsAddTheirOwnPartition(t *testing.T) {
	c := dial(t) // Alone, since Kafka gives requests that it verifies together the code of one version.
	topic, group, p := c.newTopic(), c.newGroup(), c.newProducer(version2)
	for version, wanted := range map[int16]*kerr.Error{3: kerr.InvalidTxnState, 10: kerr.InvalidTxnState, 11: kerr.TransactionAbortable} {
		c.wantCode(fmt.Sprint("Produce v", version), p.offerAt(version, topic, stamped(t0), 0).ErrorCode, wanted)
	}
	for version, wanted := range map[int16]*kerr.Error{0: kerr.InvalidTxnState, 3: kerr.InvalidTxnState, 4: kerr.TransactionAbortable} {
		c.wantCode(fmt.Sprint("TxnOffsetCommit v", version), p.offerOffsets(version, p.offsetsRequest(group, topic, 1)), wanted)
	}
	want(c, "state", p.describe().State, "Empty")
	want(c, "log end", c.logEnd(topic), 0)

	c.ok("Produce v12", p.offer(topic))
	c.ok("TxnOffsetCommit v5", p.offerOffsets(5, p.offsetsRequest(group, topic, 1)))
	var topics []string
	for _, added := range p.describe().Topics {
		topics = append(topics, added.Topic)
	}
	want(c, "the transaction's topics", slices.Sorted(slices.Values(topics)), []string{"__consumer_offsets", topic})
	c.wantCode("Produce v9 to another topic", p.offerAt(9, c.newTopic(), stamped(t0), 0).ErrorCode, kerr.InvalidTxnState)
}

func TestOpenTransactionTakesOnlyItsOwnKindOfBatch(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		p.put(topic, "k")
		unnamed := produceRequest(topic, 0, p.batch(stamped(t0), 1))
		p.wantCode("no transactional id", p.produceWith(p.protocol.produce, unnamed).ErrorCode, kerr.TransactionalIDAuthorizationFailed)
		p.wantCode("no sequence", p.offerAt(p.protocol.produce, topic, stamped(t0), -1).ErrorCode, kerr.InvalidRecord)
		p.wantCode("a gap", p.offerAt(p.protocol.produce, topic, stamped(t0), 5).ErrorCode, kerr.OutOfOrderSequenceNumber)
		p.wantCode("outside the transaction", p.produce(topic, sequenced(p.ID, p.Epoch, 1)).ErrorCode, kerr.InvalidTxnState)
		want(p.client, "log end", p.logEnd(topic), 1)
	})
}

func TestSequencesGoOnAfterAMarkerInVersion1(t *testing.T) {
	c := parallel(t)
	topic, p := c.newTopic(), c.newProducer(version1)
	p.put(topic, "a", "b")
	p.end(commitIt)
	c.wantCode("a batch that missed its transaction", p.offer(topic), kerr.InvalidTxnState, kerr.TransactionAbortable)
	c.ok("AddPartitionsToTxn", p.add(3, topic))
	want(c, "the next sequence", p.offerAt(9, topic, stamped(t0), 2).BaseOffset, 3)
	want(c, "a retry", p.offerAt(9, topic, keyed("b", nil), 1).BaseOffset, 1)
	c.wantCode("sequence 0", p.offerAt(9, topic, stamped(t0, t0), 0).ErrorCode, kerr.OutOfOrderSequenceNumber)
}

func TestSequencesRestartAfterAMarkerInVersion2(t *testing.T) {
	c := parallel(t)
	topic, p := c.newTopic(), c.newProducer(version2)
	p.put(topic, "a", "b")
	late := p.as(p.identity)
	p.end(commitIt)
	c.wantCode("a batch that missed its transaction", late.offer(topic), kerr.InvalidProducerEpoch)
	want(c, "state", p.describe().State, "CompleteCommit")
	c.wantCode("sequence 2", p.offerAt(12, topic, stamped(t0), 2).ErrorCode, kerr.OutOfOrderSequenceNumber)
	want(c, "sequence 0", p.offerAt(12, topic, stamped(t0), 0).BaseOffset, 3)
}

func TestTimeoutReleasesReadersAndFencesTheWriter(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		p.await("a write that is quicker than the timeout", func() bool {
			p.timeoutMillis = 500
			p.start().add(3, topic)
			return p.offer(topic) == 0
		})
		p.sequences[topic]++
		p.await("the abort", func() bool { return p.lastStable(topic) == p.logEnd(topic) })
		p.wantCode("the next sequence", p.offer(topic), kerr.InvalidProducerEpoch)
		want(p.client, "committed", p.committedKeys(topic), nil)
	})
}

func TestOperatorCanAbortAHangingTransaction(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		c := p.client
		p.start().put(topic, "a")
		want(c, "coordinator epoch before any marker", only(c, c.producersOf(topic)).CoordinatorEpoch, -1)
		p.end(commitIt)
		want(c, "transaction start when none is open", only(c, c.producersOf(topic)).CurrentTxnStartOffset, -1)
		p.put(topic, "hanging")
		state := only(c, c.producersOf(topic))
		want(c, "producer", identity{state.ProducerID, int16(state.ProducerEpoch)}, p.identity)
		want(c, "transaction start", state.CurrentTxnStartOffset, 2)

		epoch := state.CoordinatorEpoch
		c.wantCode("an old producer epoch", c.writeMarker(markerRequest(topic, p.plus(-1), epoch)), kerr.InvalidProducerEpoch)
		c.wantCode("an old coordinator epoch", c.writeMarker(markerRequest(topic, p.identity, epoch-1)), kerr.TransactionCoordinatorFenced)
		c.wantCode("an unknown topic", c.writeMarker(markerRequest(newName(), p.identity, epoch)), kerr.UnknownTopicOrPartition)
		want(c, "last stable offset", c.lastStable(topic), 2)
		c.ok("WriteTxnMarkers", c.writeMarker(markerRequest(topic, p.identity, epoch)))
		want(c, "last stable offset", c.lastStable(topic), 4)
		want(c, "committed", c.committedKeys(topic), []string{"a"})
	})
}

// skimmed reads partition 0 as a consumer does, and checks that it reaches the end.
func (c *client) skimmed(topic string) (keys []string) {
	c.Helper()
	batches := c.readLog(topic)
	want(c, "the last offset read", batches[len(batches)-1].LastOffset()+1, c.logEnd(topic))
	for _, e := range c.entries(slices.DeleteFunc(batches, record.Batch.IsControl)...) {
		if e.Value != nil {
			keys = append(keys, e.Key)
		}
	}
	return keys
}

func TestCompactionNeitherShowsAbortedRecordsNorHidesTheEnd(t *testing.T) {
	c := dial(t)
	const brief = "delete.retention.ms=100"
	marked, buried, topic := c.newCompactingTopic(brief), c.newCompactingTopic(brief), c.newCompactingTopic(brief)
	lagging := c.newCompactingTopic(brief, "min.compaction.lag.ms=300")
	p, idempotent := c.newProducer(version1), c.newProducerID()
	p.put(marked, "live")
	p.end(commitIt)
	c.store(buried, sequenced(idempotent, 0, 0))
	c.store(buried, keyed("live", []byte("value")))
	c.store(buried, keyed("k", nil))

	committed := []string{"k"}
	both := func(commit bool, keys ...string) {
		p.put(topic, keys...)
		p.put(lagging, keys...)
		p.end(commit)
	}
	both(commitIt, "k")
	p.put(topic, "k")
	p.put(lagging, "k")
	time.Sleep(150 * time.Millisecond) // Over segment.ms, so that the transaction spans segments.
	both(abortIt, "j", "k")
	firstAbort := c.logEnd(topic) - 1
	for i := range 3 {
		committed = append(committed, fmt.Sprint("good-", i))
		both(commitIt, committed[i+1])
		both(abortIt, fmt.Sprint("bad-", i))
	}
	// A refused batch may roll the segment, so that the last record of the log is compacted too.
	p.ok("AddPartitionsToTxn", p.add(3, marked))
	c.wantCode("a gap", p.offerAt(9, marked, stamped(t0+foreverMillis), 9).ErrorCode, kerr.OutOfOrderSequenceNumber)
	c.wantCode("a gap", c.produce(buried, sequenced(idempotent, 0, 9)).ErrorCode, kerr.OutOfOrderSequenceNumber)

	check := func(topic string) {
		all := slices.DeleteFunc(c.readCommitted(topic), func(e entry) bool { return string(e.Value) == "filler" })
		var keys []string
		for _, e := range all {
			keys = append(keys, e.Key)
		}
		want(c, "committed", keys, committed)
		want(c, "the offset of k", all[0].Offset, 0)
		want(c, "last stable offset", c.lastStable(topic), c.logEnd(topic))
	}
	checkEnds := func() {
		want(c, "before a last marker", c.skimmed(marked), []string{"live"})
		want(c, "before a last tombstone", slices.Contains(c.skimmed(buried), "live"), true)
		want(c, "log ends", []int64{c.logEnd(marked), c.logEnd(buried)}, []int64{2, 3})
	}
	for _, topic := range []string{topic, lagging} {
		c.compactUntil(topic, func(all []entry) bool {
			check(topic)
			checkEnds()
			return !slices.ContainsFunc(all, func(e entry) bool { return strings.HasPrefix(e.Key, "bad") || e.Offset == firstAbort })
		})
	}

	c = restart(t)
	for _, topic := range []string{marked, buried, topic, lagging} {
		c.awaitLeader(topic, 0)
	}
	check(topic)
	check(lagging)
	checkEnds()
}
