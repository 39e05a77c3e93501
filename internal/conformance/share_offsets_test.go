package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (q *queue) alterOffset(topic string, partition int32, offset int64) (code int16) {
	q.Helper()
	return q.persist(func() int16 {
		reply := call(q.client, 0, &kmsg.AlterShareGroupOffsetsRequest{GroupID: q.group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
			Topic: topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{Partition: partition, StartOffset: offset}},
		}}})
		if reply.ErrorCode != 0 {
			return reply.ErrorCode
		}
		return only(q.client, only(q.client, reply.Topics).Partitions).ErrorCode
	})
}

func (q *queue) deleteOffsets(topic string) (code int16) {
	q.Helper()
	reply := call(q.client, 0, &kmsg.DeleteShareGroupOffsetsRequest{
		GroupID: q.group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: topic}},
	})
	if reply.ErrorCode != 0 {
		return reply.ErrorCode
	}
	return only(q.client, reply.Topics).ErrorCode
}

// finish has a member accept the records of the one batch, which has so many, and go.
func (q *queue) finish(records int64) *queue {
	q.Helper()
	m := q.newTaker().wantTaken(taken{0, records - 1, 1}).ack(acking(0, records-1, ackAccept))
	q.check(m.conn.Close()) // Only then does Kafka's leader forget the state.
	q.awaitLag(0)
	return q
}

func TestShareOffsetsAreAlteredOnlyInAnEmptyGroup(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest).fill(5).finish(5)
	q.wantCode("with a member", q.alterOffset(q.topic, 0, 2), kerr.NonEmptyGroup)
	q.leave()
	q.wantCode("unknown topic", q.alterOffset(newName(), 0, 2), kerr.UnknownTopicOrPartition)
	q.wantCode("unknown partition", q.alterOffset(q.topic, 1, 2), kerr.UnknownTopicOrPartition)
	q.ok("altering", q.alterOffset(q.topic, 0, 2))
	want(q.client, "progress", q.progress(), progress{Start: 2, Lag: 3})
	q.join().newTaker().wantTaken(taken{2, 4, 1})
}

func TestAlteringShareOffsetsCreatesTheGroup(t *testing.T) {
	c := parallel(t)
	q := &queue{client: c, group: c.newGroup()}
	q.topic, q.topicID = c.newTopicOf(1)
	q.fill(3)
	want(c, "before", q.progress(), progress{-1, -1})
	c.wantCode("deleting", q.deleteOffsets(q.topic), kerr.GroupIDNotFound)
	c.ok("altering", q.alterOffset(q.topic, 0, 1))

	all := q.describeOffsetsRequest()
	all.Groups[0].Topics = nil
	topic := only(c, only(c, call(c, 0, all).Groups).Topics)
	want(c, "topic", []any{topic.Topic, topic.TopicID, only(c, topic.Partitions).StartOffset}, []any{q.topic, q.topicID, int64(1)})
	q.join().newTaker().wantTaken(taken{1, 2, 1})
}

func TestDeletedShareOffsetsStartAgain(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest).fill(2).finish(2)
	q.wantCode("with a member", q.deleteOffsets(q.topic), kerr.NonEmptyGroup)
	q.leave()
	q.wantCode("unknown topic", q.deleteOffsets(newName()), kerr.UnknownTopicOrPartition)
	q.wantCode("a topic that it never read", q.deleteOffsets(q.newTopic()), kerr.UnknownTopicOrPartition)
	q.ok("deleting", q.deleteOffsets(q.topic))
	all := q.describeOffsetsRequest()
	all.Groups[0].Topics = nil
	want(q.client, "topics", only(q.client, call(q.client, 1, all).Groups).Topics, nil)
	q.join().newTaker().wantTaken(taken{0, 1, 1})
}

func TestDeletedShareGroupStartsAgain(t *testing.T) {
	q := parallel(t).newQueue(fromEarliest).fill(2).finish(2)
	q.leave()
	q.ok("DeleteGroups", q.deleteGroup(q.group))
	q.join().newTaker().wantTaken(taken{0, 1, 1})
}
