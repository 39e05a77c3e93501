package client_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

func TestAdminWaitsForTheNameOfATopicThatIsBeingDeleted(t *testing.T) {
	adminTest(t, func(t *testing.T, a *adminRig) {
		a.intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.CreateTopics && c.N <= 2 {
				resp := c.Request.ResponseKind().(*kmsg.CreateTopicsResponse)
				resp.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: "t", ErrorCode: kerr.TopicAlreadyExists.Code}}
				c.Reply(resp)
			}
		})
		adminOK(t, a.CreateTopics(t.Context(), client.TopicSpec{Name: "t"}))
		adminEqual(t, adminPartitionCounts(t, a.Admin), map[string]int{"t": 3})
	})
}
