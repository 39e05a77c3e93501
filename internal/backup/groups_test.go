package backup_test

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/client"
)

func (s site) wantGroupConfig(group, key, want string) {
	s.t.Helper()
	configs, err := s.Admin().GroupConfigs(s.t.Context(), group)
	s.must(err)
	if got := configs[group][slices.IndexFunc(configs[group], func(c client.Config) bool { return c.Name == key })]; got.Value != want {
		s.t.Errorf("group %q has %+v, want %s", group, got, want)
	}
}

func TestGroupsOfEveryTypeKeepTheirPlacesAndSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = "share.delivery.count.limit"
		source, target, ctx := newSmallSite(t, 1), newSmallSite(t, 1), t.Context()
		source.CreateTopics(client.TopicSpec{Name: "orders"}, client.TopicSpec{Name: "other"})
		source.produce("orders", "a", "b", "c")
		member := source.client(kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(), kgo.ServerSideBalancer())
		defer member.Close()
		source.must(member.CommitRecords(ctx, member.PollRecords(ctx, 1).Records()...))
		if info, err := source.Admin().DescribeGroup(ctx, "readers"); info.Type != client.GroupConsumer {
			t.Fatalf("the group is %+v, %v", info, err)
		}
		source.must(source.Admin().SetShareOffsets(ctx, "workers", client.Offsets{first("orders"): 2, first("other"): 0}))
		source.must(source.Admin().AlterGroupConfigs(ctx, "workers", client.SetConfig(limit, "3")))
		source.must(source.Admin().AlterGroupConfigs(ctx, "unborn", client.SetConfig(limit, "4")))
		time.Sleep(time.Second)
		dir := source.backUp()

		wantStarts := func(want client.Offsets) {
			t.Helper()
			if got, err := target.Admin().ShareOffsets(ctx, "workers"); !maps.Equal(got["workers"].Starts(), want) {
				t.Errorf("the share group has %v, %v, want %v", got, err, want)
			}
		}
		target.must(target.restore(dir, "orders"))
		wantStarts(client.Offsets{first("orders"): 2})
		target.wantGroupConfig("workers", limit, "3")
		target.wantGroupConfig("unborn", limit, "5")
		if offsets, err := target.Admin().CommittedOffsets(ctx, "readers"); offsets[first("orders")] != 1 {
			t.Errorf("the consumer group has %v, %v", offsets, err)
		}

		target.must(target.Admin().SetShareOffsets(ctx, "workers", client.Offsets{first("orders"): 3}))
		target.must(target.Admin().AlterGroupConfigs(ctx, "workers", client.SetConfig(limit, "7")))
		target.must(target.restore(dir))
		wantStarts(client.Offsets{first("orders"): 3, first("other"): 0})
		target.wantGroupConfig("workers", limit, "7")
		target.wantGroupConfig("unborn", limit, "4")
	})
}
