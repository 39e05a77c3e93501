package conformance

import (
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// These are the cases that the table of rights cannot state.

// named returns the names in a reply that are among the given ones. Other tests' topics come and go.
func named(reply kmsg.Response, among ...string) []string {
	all := namesIn(reply)
	return slices.DeleteFunc(slices.Clone(among), func(name string) bool { return !slices.Contains(all, name) })
}

func TestListsHaveOnlyWhatTheCallerMayDescribe(t *testing.T) {
	a := strict.parallel(t)
	open, closed := newFixture(a.client), newFixture(a.client)
	shown, hidden := open.inTransaction().name, closed.inTransaction().name
	user := a.userWith(allow(opRead, onTopic, open.topic), allow(opRead, onGroup, open.group), allow(opWrite, onTransaction, shown))
	all := []string{open.topic, closed.topic, open.group, closed.group, shown, hidden}

	want(user, "Metadata", named(call(user, 12, &kmsg.MetadataRequest{}), all...), []string{open.topic})
	want(user, "Metadata v0", named(call(user, 0, metadataRequest()), all...), []string{open.topic})
	want(user, "DescribeTopicPartitions", named(call(user, 0, describePartitionsRequest(2000)), all...), []string{open.topic})
	want(user, "ListGroups", named(call(user, 5, &kmsg.ListGroupsRequest{}), all...), []string{open.group})
	want(user, "ListTransactions", named(call(user, 1, kmsg.NewPtrListTransactionsRequest()), all...), []string{shown})

	overseer := a.userWith(allow(opDescribe, onCluster, theCluster))
	want(overseer, "ListGroups with Describe on the cluster", named(call(overseer, 5, &kmsg.ListGroupsRequest{}), all...), []string{open.group, closed.group})
}

func TestPageOfPartitionsDoesNotPointAtAHiddenTopic(t *testing.T) {
	a, stem := strict.parallel(t), newName()
	first, _, last := a.create(topicSpec(stem+".a", 1)), a.create(topicSpec(stem+".b", 1)), a.create(topicSpec(stem+".c", 1))
	user := a.userWith(allow(opDescribe, onTopic, first), allow(opDescribe, onTopic, last))
	req := describePartitionsRequest(1)
	req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: first}
	want(user, "the next page", call(user, 0, req).NextCursor, &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: last})
}

func TestRefusedTopicDoesNotHoldUpItsNeighbour(t *testing.T) {
	a := strict.parallel(t)
	closed, open, group := a.newTopic(), a.newTopic(), a.newGroup()
	user := a.userWith(allow(opAll, onTopic, open), allow(opRead, onGroup, group))
	wanted, got := map[string]int16{open: 0, closed: kerr.TopicAuthorizationFailed.Code}, map[string]int16{}

	produce := produceRequest(closed, 0, stamped(t0))
	produce.Topics = append(produce.Topics, produceRequest(open, 0, stamped(t0)).Topics...)
	for _, topic := range call(user, 9, produce).Topics {
		got[topic.Topic] = only(user, topic.Partitions).ErrorCode
	}
	want(user, "Produce", got, wanted)
	want(user, "the ends", []int64{a.logEnd(closed), a.logEnd(open)}, []int64{0, 1})

	clear(got)
	fetch := fetchRequest(closed, 0, 0)
	fetch.Topics = append(fetch.Topics, fetchRequest(open, 0, 0).Topics...)
	for _, topic := range call(user, 11, fetch).Topics {
		got[topic.Topic] = only(user, topic.Partitions).ErrorCode
	}
	want(user, "Fetch", got, wanted)

	clear(got)
	for _, topic := range call(user, 6, commitRequest(group, 1, closed, open)).Topics {
		got[topic.Topic] = only(user, topic.Partitions).ErrorCode
	}
	want(user, "OffsetCommit", got, wanted)
	want(user, "the commits", []int64{a.committed(group, closed), a.committed(group, open)}, []int64{-1, 1})
}

func TestRefusedTopicKeepsItsNeighbourOutOfATransaction(t *testing.T) {
	a := strict.parallel(t)
	closed, open, p := a.newTopic(), a.newTopic(), a.newProducer(version1)
	user := a.userWith(allow(opWrite, onTopic, open), allow(opWrite, onTransaction, p.name))
	got := map[string]string{}
	for _, topic := range call(user, 3, p.addRequest(closed, open)).Topics {
		got[topic.Topic] = codeName(only(user, topic.Partitions).ErrorCode)
	}
	want(user, "AddPartitionsToTxn", got, map[string]string{open: kerr.OperationNotAttempted.Message, closed: kerr.TopicAuthorizationFailed.Message})
	want(user, "the transaction's topics", p.describe().Topics, nil)
}

func TestRefusedProduceWithNoAcksClosesTheConnection(t *testing.T) {
	a := strict.parallel(t)
	topic, user := a.newTopic(), a.userWith()
	req := produceRequest(topic, 0, stamped(t0))
	req.Acks = 0
	user.writeRequest(9, req)
	user.wantClosed("Produce")
	want(user, "the end", a.logEnd(topic), 0)
}

func TestTransactionalBatchNeedsARightWhateverTheRequestSays(t *testing.T) {
	a := strict.parallel(t)
	topic, p := a.newTopic(), a.newProducer(version1)
	p.put(topic, "first")
	user := a.userWith(allow(opWrite, onTopic, topic))
	user.wantCode("with no transactional id", user.produce(topic, p.batch(stamped(t0), 1)).ErrorCode, kerr.TransactionalIDAuthorizationFailed)
	want(user, "the end", a.logEnd(topic), 1)
}

func TestIdempotenceNeedsWriteOnSomeTopic(t *testing.T) {
	a := strict.parallel(t)
	a.newProducerID()
	topic := newName()
	for what, test := range map[string]struct {
		acls []acl
		code *kerr.Error
	}{
		"one topic":       {[]acl{allow(opWrite, onTopic, topic)}, none},
		"a prefix":        {[]acl{asPrefix(allow(opAll, onTopic, topic)), deny(opWrite, onTopic, topic)}, none},
		"only Read":       {[]acl{allow(opRead, onTopic, topic)}, kerr.ClusterAuthorizationFailed},
		"a denied topic":  {[]acl{allow(opWrite, onTopic, topic), deny(opWrite, onTopic, topic)}, kerr.ClusterAuthorizationFailed},
		"a denied prefix": {[]acl{allow(opWrite, onTopic, topic+"x"), asPrefix(deny(opWrite, onTopic, topic))}, kerr.ClusterAuthorizationFailed},
		"all are denied":  {[]acl{allow(opWrite, onTopic, topic), deny(opAll, onTopic, "*")}, kerr.ClusterAuthorizationFailed},
	} {
		user := a.userWith(test.acls...)
		user.wantCode(what, call(user, 4, kmsg.NewPtrInitProducerIDRequest()).ErrorCode, test.code)
	}
}

func TestRightOnTheClusterCoversEveryTopic(t *testing.T) {
	a, topic := strict.parallel(t), newName()
	creator := a.userWith(allow(opCreate, onCluster, theCluster))
	made := only(creator, call(creator, 7, createTopicsRequest(topicSpec(topic, 1))).Topics)
	creator.ok("CreateTopics", made.ErrorCode)
	creator.wantCode("its configs", made.ConfigErrorCode, kerr.TopicAuthorizationFailed)
	want(creator, "its configs", made.Configs, nil)
	a.awaitLeader(topic, 0)

	peer := a.userWith(allow(opClusterAction, onCluster, theCluster))
	want(peer, "OffsetForLeaderEpoch", errorsIn(call(peer, 4, offsetForEpochRequest(topic, 0))), nil)
	deleter := a.userWith(allow(opDelete, onCluster, theCluster))
	want(deleter, "DeleteTopics", errorsIn(call(deleter, 5, deleteTopicsRequest(topic))), nil)
}

func TestMetadataCreatesATopicOnlyForACallerThatMay(t *testing.T) {
	a := strict.parallel(t)
	refused, made := newName(), newName()
	req := metadataRequest(refused)
	req.AllowAutoTopicCreation = true
	for what, acls := range map[string][]acl{"without Create": {allow(opWrite, onTopic, refused)}, "without Describe": {allow(opCreate, onTopic, refused)}} {
		user := a.userWith(acls...)
		user.wantCode(what, only(user, call(user, 12, req).Topics).ErrorCode, kerr.TopicAuthorizationFailed)
	}
	req.Topics[0].Topic = &made
	call(a.userWith(allow(opDescribe, onTopic, made), allow(opCreate, onTopic, made)), 12, req)
	a.awaitLeader(made, 0)
	want(a.client, "the refused topic exists", a.exists(refused), false)
}

// An id cannot be guessed, so a caller may learn whether one that it holds is in use, but nothing more.
func TestTopicsIDDoesNotRevealItsName(t *testing.T) {
	a := strict.parallel(t)
	topic, id := a.newTopicOf(1)
	user := a.userWith()
	for id, code := range map[[16]byte]*kerr.Error{id: kerr.TopicAuthorizationFailed, unknownID: kerr.UnknownTopicID} {
		for _, req := range []kmsg.Request{
			&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}},
			&kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: foreverMillis, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}},
		} {
			reply := user.exchange(req.GetVersion(), req)
			want(user, kmsg.NameForKey(req.Key()), errorsIn(reply), map[string]string{perTopic: code.Message})
			want(user, "names in the reply", named(reply, topic), nil)
		}
	}
	want(user, "the topic exists", a.exists(topic), true)
}

func TestClientCannotPoseAsAFollower(t *testing.T) {
	a := strict.parallel(t)
	topic := a.newTopic()
	a.store(topic, stamped(t0))
	user, req := a.userWith(allow(opAll, onTopic, topic)), fetchRequest(topic, 0, 0)
	req.ReplicaID = 2
	p := user.onlyFetched(call(user, 11, req))
	user.wantCode("Fetch", p.ErrorCode, kerr.TopicAuthorizationFailed)
	want(user, "records", p.RecordBatches, nil)
}

func TestUserAndRightsHoldOnEveryBrokerOfACluster(t *testing.T) {
	p := place(t, []int32{1, 2, 3})
	admin{client: p.client}.grant("alice", allow(opDescribe, onTopic, p.topic))
	addrs := map[int32]string{}
	for _, n := range cluster.Brokers {
		addrs[n.ID] = n.Secured[rig.SASLPlaintext]
	}
	for _, addr := range addrs {
		c := dialAddr(t, addr).logIn(scram512.login("alice", alicePassword))
		c.await("the right", func() bool { return c.mayDescribe(p.topic) })
		c.wantCode("DeleteTopics", only(c, call(c, 5, deleteTopicsRequest(p.topic)).Topics).ErrorCode, kerr.TopicAuthorizationFailed)
		got := map[int32]string{}
		for _, b := range call(c, 12, metadataRequest()).Brokers {
			got[b.NodeID] = net.JoinHostPort(b.Host, fmt.Sprint(b.Port))
		}
		want(c, "brokers", got, addrs)
	}
}

func TestPatternSubscribesOnlyToWhatTheMemberMayDescribe(t *testing.T) {
	a, stem := strict.parallel(t), newName()
	open, group := a.create(topicSpec(stem+".open", 1)), a.newGroup()
	a.create(topicSpec(stem+".closed", 1))
	user := a.userWith(allow(opRead, onTopic, open), allow(opRead, onGroup, group))
	m := user.newConsumer(group)
	m.join.SubscribedTopicRegex = new(stem + `\..*`)
	m.enter().await("an assignment", func() bool { m.beat(); return m.owned.count() > 0 })
	want(user, "the assignment", m.owned, assignment{a.metadata(open).TopicID: {0}})
}

func TestAcknowledgingNeedsReadOnTheTopic(t *testing.T) {
	a, name := strict.parallel(t), newName()
	q := a.newQueue(fromEarliest).fill(2)
	topicRight := allow(opRead, onTopic, q.topic)
	a.grant(name, allow(opRead, onGroup, q.group), topicRight)
	m := (&taker{client: a.as(name), queue: q, id: newName()}).wantTaken(taken{0, 1, 1}).ack(acking(1, 1, ackAccept))
	a.revoke(exactly(of(name, topicRight)[0]))

	m.wantCode("ShareAcknowledge", m.tryAck(acking(0, 0, ackAccept)), kerr.TopicAuthorizationFailed)
	p := m.outcome(call(m.client, 2, m.request(acking(0, 0, ackAccept))))
	m.wantCode("ShareFetch", p.ErrorCode, kerr.TopicAuthorizationFailed)
	m.wantCode("its acknowledgement", p.AcknowledgeErrorCode, kerr.TopicAuthorizationFailed)
	q.awaitLag(1)
}
