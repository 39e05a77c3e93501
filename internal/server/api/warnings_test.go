package api_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

func TestClientThatKeepsAskingForAnImpossibleTopicDoesNotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := nodetest.New(t, map[string]string{"default.replication.factor": "3"})
		var logged strings.Builder
		m.Options.Logger = slog.New(slog.NewTextHandler(&logged, nil))
		m.MustBoot()
		c := m.Dial()
		for range 100 {
			nodetest.Ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("x")}}})
		}
		synctest.Wait()
		if lines := strings.Count(logged.String(), "replication factor 3"); lines < 1 || lines > 10 {
			t.Errorf("the cause was logged %d times, want 1 to 10", lines)
		}
	})
}
