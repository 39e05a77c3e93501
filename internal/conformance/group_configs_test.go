package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	groupResource = kmsg.ConfigResourceTypeGroupConfig
	fromGroup     = kmsg.ConfigSourceGroupConfig
)

// editGroupRequest does the same to several of a group's configs. Each is "key=value".
func editGroupRequest(group string, op kmsg.IncrementalAlterConfigOp, configs ...string) *kmsg.IncrementalAlterConfigsRequest {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: groupResource, ResourceName: group}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: op, Value: &value})
	}
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
}

func (c *client) awaitGroupSetting(group, key string, wanted setting) {
	c.Helper()
	c.await(key+" to be "+wanted.Value, func() bool { return c.configs(groupResource, group, key)[key] == wanted })
}

func (c *client) listsConfigsOf(group string) bool {
	c.Helper()
	reply := call(c, 1, &kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(groupResource)}})
	return slices.ContainsFunc(reply.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool { return r.Name == group })
}

func TestGroupHasConfigsWithoutExisting(t *testing.T) {
	c, group := parallel(t), newName()
	const reset, limit = "share.auto.offset.reset", "share.delivery.count.limit"
	want(c, "defaults", c.configs(groupResource, group, reset, limit, "share.isolation.level", "errors.deadletterqueue.topic.name"), map[string]setting{
		reset: {"latest", fromDefault}, limit: {"5", fromDefault},
		"share.isolation.level": {"read_uncommitted", fromDefault}, "errors.deadletterqueue.topic.name": {"", fromDefault},
	})
	want(c, "listed with no configs", c.listsConfigsOf(group), false)

	c.ok("set", c.alter(editGroupRequest(group, kmsg.IncrementalAlterConfigOpSet, reset+"=by_duration:PT1H", limit+"=3")))
	c.awaitGroupSetting(group, reset, setting{"by_duration:PT1H", fromGroup})
	c.await("the group to be listed", func() bool { return c.listsConfigsOf(group) })
	req := describeConfigsRequest(groupResource, group, limit)
	req.IncludeSynonyms = true
	var synonyms []string
	for _, s := range only(c, only(c, call(c, 4, req).Resources).Configs).ConfigSynonyms {
		synonyms = append(synonyms, fmt.Sprintf("%s=%s from %d", s.Name, orEmpty(s.Value), s.Source))
	}
	want(c, "synonyms", synonyms, []string{limit + "=3 from 8", "group." + limit + "=5 from 5"})

	replace := replaceTopicRequest(group, limit, "4")
	replace.Resources[0].ResourceType = groupResource
	c.ok("replace", only(c, call(c, 2, replace).Resources).ErrorCode)
	c.awaitGroupSetting(group, limit, setting{"4", fromGroup})
	c.awaitGroupSetting(group, reset, setting{"latest", fromDefault})

	c.ok("delete", c.alter(editGroupRequest(group, kmsg.IncrementalAlterConfigOpDelete, limit)))
	c.await("the group to be listed no more", func() bool { return !c.listsConfigsOf(group) })
}

func TestRefusedOrDryGroupConfigChangesNothing(t *testing.T) {
	c, group := parallel(t), newName()
	const set, good = kmsg.IncrementalAlterConfigOpSet, "share.isolation.level=read_committed"
	for _, bad := range []string{
		"no.such.key=1", "consumer.session.timeout.ms=soon", "consumer.session.timeout.ms=3600000", "share.delivery.count.limit=11",
		"share.partition.max.record.locks=99", "share.auto.offset.reset=EARLIEST", "share.auto.offset.reset=by_duration",
		"share.auto.offset.reset=by_duration:-PT1H", "errors.deadletterqueue.topic.name=__mine",
	} {
		c.wantCode(bad, c.alter(editGroupRequest(group, set, good, bad)), kerr.InvalidConfig)
	}
	c.wantCode("an append", c.alter(editGroupRequest(group, kmsg.IncrementalAlterConfigOpAppend, good)), kerr.InvalidConfig)
	c.wantCode("a change with no group", c.alter(editGroupRequest("", set, good)), kerr.InvalidRequest)
	c.wantCode("a description with no group", only(c, call(c, 4, describeConfigsRequest(groupResource, "")).Resources).ErrorCode, kerr.InvalidRequest)
	dryRun := editGroupRequest(group, set, good)
	dryRun.ValidateOnly = true
	c.ok("a dry run", c.alter(dryRun))

	c.ok("a later change", c.alter(editGroupRequest(group, set, "share.renew.acknowledge.enable=false")))
	c.awaitGroupSetting(group, "share.renew.acknowledge.enable", setting{"false", fromGroup})
	c.awaitGroupSetting(group, "share.isolation.level", setting{"read_uncommitted", fromDefault})
}
