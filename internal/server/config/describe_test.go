package config

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const static = kmsg.ConfigSourceStaticBrokerConfig

func find(t *testing.T, entries []Entry, name string) Entry {
	t.Helper()
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name })
	if i < 0 {
		t.Fatalf("%s is not described", name)
	}
	return entries[i]
}

// show gives an entry as "name=value/source [synonyms]".
func show(e Entry) string {
	value := "null"
	if e.Value != nil {
		value = *e.Value
	}
	var synonyms []string
	for _, s := range e.Synonyms {
		synonyms = append(synonyms, fmt.Sprintf("%s=%s/%d", s.Name, s.Value, s.Source))
	}
	return fmt.Sprintf("%s=%s/%d %v", e.Name, value, e.Source, synonyms)
}

func TestRetentionComesFromTheStrongestLayer(t *testing.T) {
	for _, c := range []struct {
		static, cluster, broker, topic string
		want                           int64
	}{
		{want: 7 * 24 * 3600_000},
		{static: "log.retention.hours=2", want: 7200_000},
		{static: "log.retention.hours=-1", want: -1},
		{static: "log.retention.hours=2 log.retention.minutes=3", want: 180_000},
		{static: "log.retention.hours=2 log.retention.minutes=3 log.retention.ms=4", want: 4},
		{static: "log.retention.ms=4", cluster: "log.retention.ms=5", want: 5},
		{cluster: "log.retention.ms=5", broker: "log.retention.ms=6", want: 6},
		{broker: "log.retention.ms=6", topic: "retention.ms=0", want: 0},
	} {
		cfg, dyn := with(t, c.static), Dynamic{Broker: pairs(c.broker), Cluster: pairs(c.cluster)}
		got := cfg.Topic(dyn, pairs(c.topic)).RetentionMs
		described := find(t, cfg.TopicDescriber(dyn).Describe(pairs(c.topic)), "retention.ms")
		if got != c.want || *described.Value != fmt.Sprint(c.want) {
			t.Errorf("%+v: got %d, described as %s", c, got, show(described))
		}
	}
}

func TestOverridesReachTheirFields(t *testing.T) {
	want := Default().Topic(Dynamic{}, nil)
	want.Compact, want.LogAppendTime, want.WriteCaching = true, true, true
	want.SegmentBytes, want.RetentionBytes, want.MinCleanableDirtyRatio = 4096, -1, 0.01
	got := Default().Topic(Dynamic{}, pairs(`cleanup.policy=compact,delete message.timestamp.type=LogAppendTime write.caching=TRUE
		segment.bytes=2000000 internal.segment.bytes=4096 retention.bytes=-7 min.cleanable.dirty.ratio=.01`))
	if got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if got := Default().Topic(Dynamic{}, pairs("cleanup.policy=")); got.Delete || got.Compact {
		t.Errorf("an empty policy gives %+v, want records kept", got)
	}
}

func TestDescriptionsGiveValueSourceAndSynonyms(t *testing.T) {
	c := with(t, "broker.id=4 log.retention.minutes=90")
	dyn := Dynamic{Broker: pairs("message.max.bytes=1"), Cluster: pairs("message.max.bytes=2")}
	entries := slices.Concat(c.TopicDescriber(dyn).Describe(map[string]string{"cleanup.policy": " compact, delete"}), c.DescribeBroker(dyn))
	for name, want := range map[string]string{
		"cleanup.policy":      "compact,delete/1 [cleanup.policy= compact, delete/1 log.cleanup.policy=delete/5]",
		"max.message.bytes":   "1/2 [message.max.bytes=1/2 message.max.bytes=2/3 message.max.bytes=1048588/5]",
		"log.retention.ms":    "5400000/4 [log.retention.minutes=90/4 log.retention.ms=604800000/5]",
		"log.retention.hours": "2/4 [log.retention.minutes=90/4 log.retention.ms=604800000/5]",
		"node.id":             "4/4 [broker.id=4/4 node.id=1/5]",
		"broker.rack":         "null/5 []",
	} {
		if got := show(find(t, entries, name)); got != name+"="+want {
			t.Errorf("got  %s\nwant %s=%s", got, name, want)
		}
	}
	if got := c.DescribeCluster(dyn); len(got) != 1 || *got[0].Value != "2" {
		t.Errorf("the cluster's defaults are %+v, want only message.max.bytes=2", got)
	}
}

func TestATopicsSettingsDoNotReachTheNextThatIsDescribed(t *testing.T) {
	d := Default().TopicDescriber(Dynamic{Cluster: pairs("log.retention.ms=5")})
	for _, c := range [][2]string{{"retention.ms=1", "1"}, {"", "5"}, {"retention.ms=2", "2"}, {"segment.ms=3", "5"}} {
		if got := find(t, d.Describe(pairs(c[0])), "retention.ms"); *got.Value != c[1] {
			t.Errorf("a topic with %q has %s, want %s", c[0], show(got), c[1])
		}
	}
}

func TestWhatIsDescribedCanBeSetAgain(t *testing.T) {
	overrides := map[string]string{}
	for _, e := range Default().TopicDescriber(Dynamic{}).Describe(nil) {
		overrides[e.Name] = *e.Value
	}
	if err := ValidateTopic(overrides); err != nil {
		t.Error(err)
	}
	for _, e := range Default().DescribeBroker(Dynamic{}) {
		if e.Value == nil {
			continue
		}
		if err := ValidateBroker(map[string]string{e.Name: *e.Value}); (err != nil) != e.ReadOnly {
			t.Errorf("%s has ReadOnly %v, and changing it gives %v", e.Name, e.ReadOnly, err)
		}
	}
}
