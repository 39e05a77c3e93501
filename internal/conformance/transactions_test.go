package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestInitProducerIdRefusesBadArguments(t *testing.T) {
	c := parallel(t)
	p := c.newProducer(version1)
	want(c, "the first epoch", p.Epoch, 0)
	for what, test := range map[string]struct {
		change func(*producer)
		wanted *kerr.Error
	}{
		"timeout 0":           {func(p *producer) { p.timeoutMillis = 0 }, kerr.InvalidTransactionTimeout},
		"a negative timeout":  {func(p *producer) { p.timeoutMillis = -1 }, kerr.InvalidTransactionTimeout},
		"over 15 minutes":     {func(p *producer) { p.timeoutMillis = 900_001 }, kerr.InvalidTransactionTimeout},
		"an empty id":         {func(p *producer) { p.name = "" }, kerr.InvalidRequest},
		"no epoch":            {func(p *producer) { p.Epoch = -1 }, kerr.InvalidRequest},
		"no producer id":      {func(p *producer) { p.ID = -1 }, kerr.InvalidRequest},
		"another producer id": {func(p *producer) { p.ID++ }, kerr.ProducerFenced},
	} {
		bad := p.as(p.identity)
		test.change(bad)
		code, given := bad.init(4)
		c.wantCode(what, code, test.wanted)
		want(c, what, given, noIdentity)
	}
	p.timeoutMillis = 900_000
	want(c, "the next instance", p.successor().identity, p.plus(1))
}

func TestProducerWhoseIdWasForgottenStartsAnew(t *testing.T) {
	c := parallel(t)
	p := c.newProducer(version1).start()
	p.name = newName()
	code, given := p.init(4)
	c.ok("InitProducerId", code)
	if given.ID == p.ID || given.Epoch != 0 {
		t.Errorf("got %v after %v, want a new id at epoch 0", given, p.identity)
	}
}

func TestNewInstanceAbortsAndFencesTheOld(t *testing.T) {
	inBothVersions(t, func(old *producer, topic string) {
		old.put(topic, "old")
		p := old.successor()
		if p.ID != old.ID || p.Epoch <= old.Epoch {
			p.Errorf("got %v after %v, want the same id at a higher epoch", p.identity, old.identity)
		}
		want(p.client, "last stable offset", p.lastStable(topic), 2)
		p.wantCode("Produce", old.offer(topic), kerr.InvalidProducerEpoch)
		p.wantCode("a commit", old.tryEnd(commitIt), kerr.ProducerFenced)
		p.wantCode("an abort", old.tryEnd(abortIt), kerr.ProducerFenced)
		code, _ := old.init(4)
		p.wantCode("InitProducerId", code, kerr.ProducerFenced)

		p.put(topic, "new")
		p.end(commitIt)
		want(p.client, "committed", p.committedKeys(topic), []string{"new"})
	})
}

func TestProducerRaisesItsOwnEpochOnce(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		for _, keys := range [][]string{nil, {"left open"}} {
			p.put(topic, keys...)
			code, given := p.init(4)
			p.ok("InitProducerId", code)
			if given.ID != p.ID || given.Epoch <= p.Epoch {
				p.Errorf("got %v after %v, want the same id at a higher epoch", given, p.identity)
			}
			code, again := p.init(4)
			p.ok("a retry", code)
			want(p.client, "a retry", again, given)
			want(p.client, "state", p.describe().State, "Empty")
			p.wantCode("a commit at the old epoch", p.tryEnd(commitIt), kerr.ProducerFenced)
			p.become(given)
		}
		p.put(topic, "kept")
		p.end(commitIt)
		want(p.client, "committed", p.committedKeys(topic), []string{"kept"})
	})
}

func TestTimedOutProducerCannotCommitButMayRecover(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		group := p.newGroup()
		p.timeOut(topic)
		p.wantCode("Produce", p.offer(topic), kerr.InvalidProducerEpoch)
		p.wantCode("Produce elsewhere", p.offer(p.newTopic()), kerr.InvalidProducerEpoch)
		p.wantCode("TxnOffsetCommit", p.offerOffsets(p.protocol.offsetCommit, p.offsetsRequest(group, topic, 1)), kerr.InvalidProducerEpoch)
		p.wantCode("a commit", p.tryEnd(commitIt), kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.TransactionAbortable)
		want(p.client, "last stable offset", p.lastStable(topic), p.logEnd(topic))

		code, given := p.init(4)
		p.ok("InitProducerId", code)
		p.become(given)
		want(p.client, "committed", p.committedKeys(topic), nil)
		want(p.client, "state and epoch", fmt.Sprint(p.describe().State, p.describe().ProducerEpoch), fmt.Sprint("Empty", p.Epoch))
	})
}

// situations bring a producer that has begun nothing into each state.
var situations = map[string]func(p *producer, topic string){
	"Empty":          func(p *producer, _ string) { p.start() },
	"Ongoing":        func(p *producer, topic string) { p.start().put(topic, "k") },
	"CompleteCommit": func(p *producer, topic string) { p.start().put(topic, "k"); p.end(commitIt) },
	"CompleteAbort":  func(p *producer, topic string) { p.start().put(topic, "k"); p.end(abortIt) },
	"timed out":      func(p *producer, topic string) { p.timeOut(topic); p.Epoch++ },
}

func TestEndTxnInEachState(t *testing.T) {
	// A row answers a commit and an abort at the coordinator's epoch, and then at the one before.
	type row [4]*kerr.Error
	invalid, fenced := kerr.InvalidTxnState, kerr.ProducerFenced
	answers := map[protocol]map[string]row{
		version1: {
			"Empty":          {invalid, invalid, fenced, fenced},
			"Ongoing":        {none, none, fenced, fenced},
			"CompleteCommit": {none, invalid, fenced, fenced},
			"CompleteAbort":  {invalid, none, fenced, fenced},
			"timed out":      {invalid, none, fenced, fenced},
		},
		version2: {
			"Empty":          {invalid, none, fenced, fenced},
			"Ongoing":        {none, none, fenced, fenced},
			"CompleteCommit": {invalid, none, none, invalid},
			"CompleteAbort":  {invalid, none, invalid, none},
			"timed out":      {invalid, none, invalid, none},
		},
	}
	inBothVersions(t, func(first *producer, topic string) {
		for state, row := range answers[first.protocol] {
			for column, wanted := range row {
				p, commit, behind := first.newProducer(first.protocol), column%2 == 0, int16(column/2)
				situations[state](p, topic)
				what, sender := fmt.Sprintf("%s, commit %v, %d epochs behind", state, commit, behind), p.as(p.plus(-behind))
				code, given := sender.endWith(p.protocol.end, commit)
				p.wantCode(what, code, wanted)
				if code == 0 && p.protocol == version2 {
					want(p.client, what, given, sender.plus(1))
				}
			}
		}
	})
}

func TestCommitMayBeRepeatedAcrossConnectionsAndARestart(t *testing.T) {
	c := dial(t)
	topic, open := c.newTopic(), c.newTopic()
	p, unfinished := c.newProducer(version1), c.newProducer(version2)
	p.put(topic, "once")
	unfinished.put(open, "before")
	c.check(c.conn.Close())
	p.client = dial(t)
	p.end(commitIt)
	p.end(commitIt)
	want(p.client, "log end", p.logEnd(topic), 2)

	c = restart(t)
	p.client, unfinished.client = c, c
	c.awaitLeader(topic, 0)
	c.awaitLeader(open, 0)
	p.end(commitIt)
	c.wantCode("an abort", p.tryEnd(abortIt), kerr.InvalidTxnState)
	want(c, "committed", c.committedKeys(topic), []string{"once"})

	want(c, "last stable offset", c.lastStable(open), 0)
	unfinished.put(open, "after")
	unfinished.end(commitIt)
	want(c, "committed", c.committedKeys(open), []string{"before", "after"})
}

func TestLateAbortLeavesTheNextTransactionAlone(t *testing.T) {
	c := parallel(t)
	topic, p := c.newTopic(), c.newProducer(version2)
	p.put(topic, "a")
	late := p.as(p.identity)
	late.client = dial(t)
	p.end(abortIt)
	p.put(topic, "b")
	c.wantCode("the abort again", late.tryEnd(abortIt), kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, none)
	p.put(topic, "c")
	p.end(commitIt)
	want(c, "committed", c.committedKeys(topic), []string{"b", "c"})
}

func TestWrongEpochHasTheCodeThatEachVersionKnows(t *testing.T) {
	c := parallel(t)
	topic, group, p := c.newTopic(), c.newGroup(), c.newProducer(version1).start()
	for _, wrong := range []*producer{p.as(p.plus(-1)), p.as(p.plus(1))} {
		for version := range int16(7) {
			check := func(api string, code, fencedFrom int16) {
				wanted := kerr.InvalidProducerEpoch
				if version >= fencedFrom {
					wanted = kerr.ProducerFenced
				}
				c.wantCode(fmt.Sprintf("%s v%d at epoch %d", api, version, wrong.Epoch), code, wanted)
			}
			const never = 100
			check("TxnOffsetCommit", wrong.offerOffsets(version, wrong.offsetsRequest(group, topic, 1)), never)
			check("Produce, six above", wrong.offerAt(version+6, topic, stamped(t0), 0).ErrorCode, never)
			check("AddPartitionsToTxn", wrong.add(min(version, 3), topic), 2)
			check("AddOffsetsToTxn", wrong.addOffsets(min(version, 4), group), 2)
			code, _ := wrong.endWith(min(version, 5), commitIt)
			check("EndTxn", code, 2)
			code, _ = wrong.init(min(max(version, 3), 5))
			check("InitProducerId", code, 4)
		}
	}
	want(c, "state", p.describe().State, "Empty")
}

func TestRequestsNeedTheRightTransactionalIdAndProducerId(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		group := p.newGroup()
		unknown, unnamed := p.as(p.identity), p.as(p.identity)
		unknown.name, unnamed.name = newName(), ""
		for _, wrong := range []*producer{unknown, p.as(identity{p.ID + 1<<40, p.Epoch})} {
			p.wantCode("AddPartitionsToTxn", wrong.add(3, topic), kerr.InvalidProducerIDMapping)
			p.wantCode("AddOffsetsToTxn", wrong.addOffsets(3, group), kerr.InvalidProducerIDMapping)
			p.wantCode("EndTxn", wrong.tryEnd(abortIt), kerr.InvalidProducerIDMapping)
			p.wantCode("Produce", wrong.offer(topic), kerr.InvalidProducerIDMapping)
			p.wantCode("TxnOffsetCommit", wrong.offerOffsets(p.protocol.offsetCommit, wrong.offsetsRequest(group, topic, 1)), kerr.InvalidProducerIDMapping)
		}
		p.wantCode("AddPartitionsToTxn with no id", unnamed.add(3, topic), kerr.InvalidRequest)
		p.wantCode("AddOffsetsToTxn with no id", unnamed.addOffsets(3, group), kerr.InvalidRequest)
		p.wantCode("EndTxn with no id", unnamed.tryEnd(abortIt), kerr.InvalidRequest)
	})
}

func TestPartitionsAreAddedAllOrNone(t *testing.T) {
	c := parallel(t)
	topic, p := c.newTopic(), c.newProducer(version1)
	c.newGroup() // Makes the offsets topic.
	for other, wanted := range map[string]*kerr.Error{
		newName():            kerr.UnknownTopicOrPartition,
		"a b":                kerr.UnknownTopicOrPartition,
		"__consumer_offsets": kerr.TopicAuthorizationFailed,
	} {
		codes := map[string]string{}
		for _, t := range call(c, 3, p.addRequest(topic, other)).Topics {
			codes[t.Topic] = codeName(only(c, t.Partitions).ErrorCode)
		}
		want(c, "codes", codes, map[string]string{topic: kerr.OperationNotAttempted.Message, other: wanted.Message})
	}
	req := p.addRequest(topic)
	req.Topics[0].Partitions = []int32{1}
	c.wantCode("an unknown partition", only(c, only(c, call(c, 3, req).Topics).Partitions).ErrorCode, kerr.UnknownTopicOrPartition)
	want(c, "state", p.describe().State, "Empty")
}

func TestTransactionOutlivesOneOfItsTopics(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		doomed := p.newTopic()
		p.put(doomed, "lost")
		p.put(topic, "kept")
		p.deleteTopic(doomed)
		p.end(commitIt)
		want(p.client, "committed", p.committedKeys(topic), []string{"kept"})
	})
}

func TestDescribeTransactionsFollowsATransaction(t *testing.T) {
	inBothVersions(t, func(p *producer, topic string) {
		type state = kmsg.DescribeTransactionsResponseTransactionState
		wanted := state{TransactionalID: p.name, State: "Empty", TimeoutMillis: foreverMillis, StartTimestamp: -1, ProducerID: p.ID}
		want(p.client, "before", fmt.Sprint(p.describe()), fmt.Sprint(wanted))

		p.put(topic, "k")
		got := p.describe()
		if got.StartTimestamp < t0 {
			p.Errorf("the transaction started at %d, before the test", got.StartTimestamp)
		}
		wanted.State, wanted.StartTimestamp = "Ongoing", got.StartTimestamp
		wanted.Topics = []kmsg.DescribeTransactionsResponseTransactionStateTopic{{Topic: topic, Partitions: []int32{0}}}
		want(p.client, "open", fmt.Sprint(got), fmt.Sprint(wanted))

		p.end(commitIt)
		wanted.State, wanted.ProducerEpoch, wanted.Topics = "CompleteCommit", p.Epoch, nil
		want(p.client, "after", fmt.Sprint(p.describe()), fmt.Sprint(wanted))

		p.name = newName()
		p.wantCode("an unknown id", p.describe().ErrorCode, kerr.TransactionalIDNotFound)
		p.name = ""
		p.wantCode("an empty id", p.describe().ErrorCode, kerr.InvalidRequest)
	})
}

func TestListTransactionsAppliesEveryFilter(t *testing.T) {
	c := parallel(t)
	idle, open := c.newProducer(version2), c.newProducer(version2)
	open.put(c.newTopic(), "k")
	type request = kmsg.ListTransactionsRequest
	list := func(change func(*request)) (reply *kmsg.ListTransactionsResponse, states map[string]string) {
		req := &request{ProducerIDFilters: []int64{idle.ID, open.ID}, DurationFilterMillis: -1}
		change(req)
		c.persist(func() int16 { reply = call(c, 2, req); return reply.ErrorCode })
		states = map[string]string{}
		for _, s := range reply.TransactionStates {
			states[s.TransactionalID] = s.TransactionState
		}
		return reply, states
	}
	both, onlyOpen := map[string]string{idle.name: "Empty", open.name: "Ongoing"}, map[string]string{open.name: "Ongoing"}
	for what, test := range map[string]struct {
		change func(*request)
		wanted map[string]string
	}{
		"two producers":    {func(*request) {}, both},
		"one producer":     {func(r *request) { r.ProducerIDFilters = []int64{open.ID} }, onlyOpen},
		"a state":          {func(r *request) { r.StateFilters = []string{"Ongoing", "PrepareCommit"} }, onlyOpen},
		"an unknown state": {func(r *request) { r.StateFilters = []string{"Asleep"} }, nil},
		"a long duration":  {func(r *request) { r.ProducerIDFilters, r.DurationFilterMillis = []int64{open.ID}, foreverMillis }, nil},
		"a pattern":        {func(r *request) { r.TransactionalIDPattern = new("." + open.name[1:]) }, onlyOpen},
		"part of an id":    {func(r *request) { r.TransactionalIDPattern = new(open.name[1:]) }, nil},
		"an empty pattern": {func(r *request) { r.TransactionalIDPattern = new("") }, both},
	} {
		reply, states := list(test.change)
		c.ok(what, reply.ErrorCode)
		want(c, what, states, test.wanted)
	}
	c.await("the transaction to be a millisecond old", func() bool {
		_, states := list(func(r *request) { r.DurationFilterMillis = 1 })
		return states[open.name] != ""
	})
	reply, _ := list(func(r *request) { r.StateFilters = []string{"Empty", "Asleep"} })
	want(c, "unknown states", reply.UnknownStateFilters, []string{"Asleep"})
	reply, _ = list(func(r *request) { r.TransactionalIDPattern = new("(") })
	c.wantCode("a bad pattern", reply.ErrorCode, kerr.InvalidRegularExpression)
}
