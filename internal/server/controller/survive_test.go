package controller

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheSurvivorLeadsEverythingAndSaysWhatIsLost(t *testing.T) {
	c := newCluster(t, 4, assigned("t", []int32{2, 3, 1}, []int32{1, 2, 3}, []int32{2, 3, 4}), assigned("u", []int32{2}))
	c.shrink(1)
	c.must(c.move(2, 3, 4))
	before := c.image
	losses, records := Survive(c.image, 1)
	want := Losses{Empty: []TopicPartition{{"t", 2}, {"u", 0}}, Behind: []TopicPartition{{"t", 0}}}
	if diff := cmp.Diff(want, losses); diff != "" {
		t.Error(diff)
	}
	c.apply(records...)
	c.restart(1, killed)
	for topic := range c.image.Topics() {
		for _, p := range topic.Partitions {
			if describe(p) != "leader 1, isr [1]" || p.MinISR != 1 || p.LeaderEpoch < survivorEpochJump {
				t.Errorf("%s has %+v", topic.Name, p)
			}
		}
	}
	if c.image.BrokerCount() != 1 || c.image.NextProducerID < before.NextProducerID+survivorProducerIDJump {
		t.Errorf("%d brokers, and the next producer id is %d", c.image.BrokerCount(), c.image.NextProducerID)
	}
	c.join(2, 7)
	c.want("leader 1, isr [1 2 7]")
	c.wantMinISR(2)
}

func TestASurvivorThatIsNoBrokerLeadsNothing(t *testing.T) {
	c := newCluster(t, 2, on(1, 2))
	losses, records := Survive(c.image, 9)
	c.apply(records...)
	c.want("leader -1, isr []")
	if len(losses.Empty) != 1 {
		t.Errorf("the losses are %+v", losses)
	}
}
