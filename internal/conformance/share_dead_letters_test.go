package conformance

import (
	"strconv"
	"testing"
)

// letter is a record of a dead-letter topic.
type letter struct {
	Key, Value []byte
	Headers    [][2]string
}

// newDeadLetterQueue returns a group that gives each record two deliveries, and its dead-letter topic.
func (c *client) newDeadLetterQueue(configs ...string) (q *queue, deadLetters string) {
	c.Helper()
	deadLetters = c.create(topicSpec("dlq."+newName(), 1, "errors.deadletterqueue.group.enable=true", "max.message.bytes=2000"))
	return c.newQueue(append(configs, fromEarliest, "share.delivery.count.limit=2", "errors.deadletterqueue.topic.name="+deadLetters)...), deadLetters
}

func (c *client) awaitLetters(topic string, count int64) (letters []letter) {
	c.Helper()
	c.await("dead letters", func() bool { return c.logEnd(topic) >= count })
	for _, b := range c.readLog(topic) {
		for r, err := range coder.Records(b) {
			c.check(err)
			l := letter{Key: r.Key, Value: r.Value}
			for h := range r.Headers.All() {
				l.Headers = append(l.Headers, [2]string{string(h.Key), string(h.Value)})
			}
			letters = append(letters, l)
		}
	}
	return letters
}

func (q *queue) letterHeaders(offset, deliveries int, message string) [][2]string {
	return [][2]string{
		{"__dlq.errors.topic", q.topic}, {"__dlq.errors.partition", "0"}, {"__dlq.errors.offset", strconv.Itoa(offset)},
		{"__dlq.errors.group", q.group}, {"__dlq.errors.delivery.count", strconv.Itoa(deliveries)}, {"__dlq.errors.message", message},
	}
}

const rejectedMessage = "Offset rejected by client."

func TestRejectedAndExhaustedRecordsGetDeadLetters(t *testing.T) {
	q, deadLetters := parallel(t).newDeadLetterQueue()
	m := q.fill(4).newTaker().wantTaken(taken{0, 3, 1}).ack(acking(0, 3, ackAccept, ackReject, ackGap, ackRelease))
	q.awaitLetters(deadLetters, 1)
	m.wantTaken(taken{3, 3, 2}).ack(acking(3, 3, ackRelease))
	want(q.client, "letters", q.awaitLetters(deadLetters, 2), []letter{
		{Headers: q.letterHeaders(1, 1, rejectedMessage)},
		{Headers: q.letterHeaders(3, 2, "Offset delivery count exceeded the threshold.")},
	})
	q.awaitLag(0)
	m.wantNothing()
}

func TestDeadLetterCopiesItsRecordIfAsked(t *testing.T) {
	q, deadLetters := parallel(t).newDeadLetterQueue("errors.deadletterqueue.copy.record.enable=true")
	var wanted []letter
	for i := range 5 { // More than one batch of the dead-letter topic holds.
		key, value := strconv.Itoa(i), make([]byte, 500)
		q.store(q.topic, keyed(key, value))
		wanted = append(wanted, letter{[]byte(key), value, q.letterHeaders(i, 1, rejectedMessage)})
	}
	q.newTaker().wantTaken(taken{0, 4, 1}).ack(acking(0, 4, ackReject))
	want(q.client, "letters", q.awaitLetters(deadLetters, 5), wanted)
}
