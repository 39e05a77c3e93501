package delivery_test

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/share"
)

const deadLetters = "dlq.jobs"

func (c *trial) createDeadLetterTopic(name string, settings ...string) {
	c.CreateTopics(klamm.TopicSpec{Name: name, Replicas: [][]int32{{bystander}}, Configs: settingsOf(settings)})
}

// letters returns each dead letter as its offset header, a colon and its value.
func (c *trial) letters() (letters []string) {
	c.t.Helper()
	p := nodetest.Ask[*kmsg.FetchResponse](c.dial(c.Leader(deadLetters, 0)), &kmsg.FetchRequest{
		Version: 4, MaxBytes: 1 << 20,
		Topics: []kmsg.FetchRequestTopic{{Topic: deadLetters, Partitions: []kmsg.FetchRequestTopicPartition{{PartitionMaxBytes: 1 << 20}}}},
	}).Topics[0].Partitions[0]
	c.must(kerr.ErrorForCode(p.ErrorCode))
	for rest := p.RecordBatches; len(rest) > 0; {
		b, after, err := record.Split(rest)
		c.must(err)
		for r, err := range record.NewCoder().Records(b) {
			c.must(err)
			for h := range r.Headers.All() {
				if string(h.Key) == "__dlq.errors.offset" {
					letters = append(letters, string(h.Value)+":"+string(r.Value))
				}
			}
		}
		rest = after
	}
	return letters
}

func TestDeadLettersWaitForTheirLeaderAndOutliveTheirOwn(t *testing.T) {
	try(t, func(c *trial) {
		c.createDeadLetterTopic(deadLetters, "errors.deadletterqueue.group.enable=true", "max.message.bytes=1000")
		c.configure("errors.deadletterqueue.topic.name="+deadLetters, "errors.deadletterqueue.copy.record.enable=true")
		c.fill(0, 1, []byte("deleted"))
		c.fill(0, 3, []byte("small"))
		c.fill(0, 1, make([]byte, 1000))
		c.Kill(bystander)
		c.join(leader).want([]taken{{0, 4, 1}}).want(nil, ack(0, 1, share.Reject), ack(2, 2, share.Accept), ack(3, 4, share.Reject))
		time.Sleep(time.Minute)
		c.equal("lag while no letter can be written", c.lag(), int64(4))

		nodetest.Ask[*kmsg.DeleteRecordsResponse](c.dial(leader), &kmsg.DeleteRecordsRequest{
			TimeoutMillis: 60_000,
			Topics:        []kmsg.DeleteRecordsRequestTopic{{Topic: jobs, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}}},
		})
		c.CutPower(leader)
		c.Restart(bystander)
		c.join(c.Leader(jobs, 0)).want(nil)
		c.awaitLag(0)
		c.CutPower(bystander)
		c.Restart(bystander)
		c.equal("letters", c.letters(), []string{"0:", "1:small", "3:small", "4:"})
	})
}

func TestRecordsWaitForADeadLetterTopicThatTheGroupMayUse(t *testing.T) {
	try(t, func(c *trial) {
		c.createDeadLetterTopic("orders", "errors.deadletterqueue.group.enable=true")
		c.createDeadLetterTopic("dlq.closed")
		c.fill(0, 1, nil)
		m := c.join(leader).want([]taken{{0, 0, 1}})
		for i, topic := range [][2]string{{"orders", "does not begin with"}, {"dlq.closed", "does not take"}, {"dlq.missing", "does not exist"}} {
			if c.configure("errors.deadletterqueue.topic.name=" + topic[0]); i == 0 {
				m.want(nil, ack(0, 0, share.Reject))
			}
			time.Sleep(70 * time.Second)
			c.equal("lag", c.lag(), int64(1))
			c.equal("the log explains "+topic[0], strings.Contains(c.Log(), topic[1]), true)
		}
		c.configure("errors.deadletterqueue.topic.name=")
		c.awaitLag(0)
	})
}

func TestDeadLetterTopicIsCreatedIfAllowed(t *testing.T) {
	try(t, func(c *trial) {
		c.configure("errors.deadletterqueue.topic.name=" + deadLetters)
		c.fill(0, 1, []byte("not copied"))
		c.join(leader).want([]taken{{0, 0, 1}}).want(nil, ack(0, 0, share.Reject))
		c.awaitLag(0)
		c.equal("letters", c.letters(), []string{"0:"})
	}, "errors.deadletterqueue.auto.create.topics.enable=true")
}
