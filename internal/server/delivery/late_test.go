package delivery_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/share"
)

// move gives the one partition of a coordinator's topic other replicas, of which the first is to lead.
func (c *trial) move(topic string, replicas ...int32) {
	c.t.Helper()
	c.must(c.Admin().Reassign(c.t.Context(), map[klamm.TopicPartition][]int32{{Topic: topic}: replicas}))
	c.Await("the move", func() error {
		if p := c.Partition(topic, 0); p.Leader != replicas[0] || len(p.ISR) != len(replicas) {
			return fmt.Errorf("the partition is %+v", p)
		}
		return nil
	})
}

func TestLateDeleteOrAlterSparesTheProgressOfANewMember(t *testing.T) {
	const trip = 400 * time.Millisecond // From either coordinator to the other, by the bubble's clock.
	for name, change := range map[string]struct {
		request kmsg.Request
		want    error
	}{
		"delete the group": {&kmsg.DeleteGroupsRequest{Groups: []string{workers}}, kerr.NotCoordinator},
		"delete offsets": {&kmsg.DeleteShareGroupOffsetsRequest{
			GroupID: workers, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: jobs}},
		}, kerr.NonEmptyGroup},
		"alter offsets": {&kmsg.AlterShareGroupOffsetsRequest{
			GroupID: workers, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
				Topic: jobs, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: 0}},
			}},
		}, kerr.NonEmptyGroup},
	} {
		for trips := range 3 { // The member comes during each trip that leads up to the change.
			t.Run(fmt.Sprint(name, " after ", trips), func(t *testing.T) {
				try(t, func(c *trial) {
					c.move(metadata.ShareStateTopic, bystander)
					c.move(metadata.OffsetsTopic, coordinator, follower)
					c.fill(0, 1, nil)
					c.join(leader).want([]taken{{0, 0, 1}}).want(nil, ack(0, 0, share.Accept))
					c.leaveGroup()
					c.fill(0, 1, nil)

					admin := c.dial(coordinator)
					nodetest.Ask[kmsg.Response](admin, &kmsg.DescribeShareGroupOffsetsRequest{ // Opens the link.
						Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: workers}},
					})
					c.Delay(coordinator, bystander, trip)
					admin.Send(change.request)
					time.Sleep(time.Duration(trips)*trip + trip/10)
					if change.request.Key() == kmsg.DeleteGroups.Int16() {
						c.move(metadata.OffsetsTopic, follower) // The next coordinator lets members in.
					}
					m := c.join(leader)
					c.equal("the fetch", m.start(0)(), outcome{taken: []taken{{1, 1, 1}}})
					c.equal("the acknowledgement", m.start(0, ack(1, 1, share.Accept))(), outcome{})

					code := codeOf(nodetest.Reply[kmsg.Response](admin, change.request))
					c.equal("lag", c.lag(), int64(0))
					c.equal("the reply", kerr.ErrorForCode(code), change.want)
				})
			})
		}
	}
}

func codeOf(reply kmsg.Response) int16 {
	switch r := reply.(type) {
	case *kmsg.DeleteShareGroupOffsetsResponse:
		return r.ErrorCode
	case *kmsg.AlterShareGroupOffsetsResponse:
		return r.ErrorCode
	}
	return reply.(*kmsg.DeleteGroupsResponse).Groups[0].ErrorCode
}
