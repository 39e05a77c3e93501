package config

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	opSet      = kmsg.IncrementalAlterConfigOpSet
	opDelete   = kmsg.IncrementalAlterConfigOpDelete
	opAppend   = kmsg.IncrementalAlterConfigOpAppend
	opSubtract = kmsg.IncrementalAlterConfigOpSubtract
)

func TestValidateTopicRefusesByName(t *testing.T) {
	for overrides, want := range map[string]string{
		"retention.mss=1":                                 "nearest known one is retention.ms",
		"message.max.bytes=1":                             "nearest known one is max.message.bytes",
		"retention.ms=7d":                                 `retention.ms="7d" must be a whole number`,
		"segment.bytes=1000":                              "from 1048576",
		"cleanup.policy=compacted":                        "delete, compact",
		"compression.type=none":                           "producer, uncompressed, gzip, snappy, lz4 or zstd",
		"compression.gzip.level=0":                        "1 to 9",
		"min.cleanable.dirty.ratio=NaN":                   "0.0 to 1.0",
		"leader.replication.throttled.replicas=*,0:1":     "PARTITION:BROKER",
		"remote.storage.enable=true":                      "no remote storage",
		"min.compaction.lag.ms=2 max.compaction.lag.ms=1": "must not be above",
		"retention.ms=" + strings.Repeat("0", 1<<15):      "longer than",
	} {
		err := ValidateTopic(pairs(overrides))
		wantError(t, want, err, want)
		if !errors.Is(err, kerr.InvalidConfig) || len(err.Error()) > 400 {
			t.Errorf("got %v, want a short INVALID_CONFIG", err)
		}
	}
}

func TestAlterTopic(t *testing.T) {
	c := with(t, "log.cleanup.policy=compact")
	for _, test := range []struct {
		current string
		change  Change
		want    string
		err     error
	}{
		{current: "flush.ms=1", change: Change{"retention.ms", opSet, new("5")}, want: "flush.ms=1 retention.ms=5"},
		{current: "flush.ms=1", change: Change{"flush.ms", opDelete, nil}},
		{change: Change{"no.such.key", opDelete, nil}},
		{change: Change{"cleanup.policy", opAppend, new("delete")}, want: "cleanup.policy=compact,delete"},
		{current: "cleanup.policy=delete", change: Change{"cleanup.policy", opAppend, new("delete")}, want: "cleanup.policy=delete"},
		{current: "cleanup.policy=delete,compact", change: Change{"cleanup.policy", opSubtract, new("delete")}, want: "cleanup.policy=compact"},
		{change: Change{"cleanup.policy", opSubtract, new("compact")}, want: "cleanup.policy="},
		{change: Change{"cleanup.policy", opAppend, new("shred")}, err: kerr.InvalidConfig},
		{change: Change{"retention.ms", opAppend, new("1")}, err: kerr.InvalidConfig},
		{change: Change{"no.such.key", opSet, new("1")}, err: kerr.InvalidConfig},
		{current: "max.compaction.lag.ms=1", change: Change{"min.compaction.lag.ms", opSet, new("2")}, err: kerr.InvalidConfig},
		{change: Change{"cleanup.policy", opSet, nil}, err: kerr.InvalidRequest},
		{change: Change{"cleanup.policy", 9, new("")}, err: kerr.InvalidRequest},
	} {
		current := pairs(test.current)
		got, err := c.AlterTopic(Dynamic{}, current, []Change{test.change})
		if !errors.Is(err, test.err) || (err == nil && !maps.Equal(got, pairs(test.want))) {
			t.Errorf("%+v: got %v, %v", test, got, err)
		}
		if !maps.Equal(current, pairs(test.current)) {
			t.Errorf("%+v: the current overrides became %v", test, current)
		}
	}
}

func TestAKeyChangesOnlyOnceInARequest(t *testing.T) {
	_, err := Default().AlterTopic(Dynamic{}, nil, []Change{{"flush.ms", opSet, new("1")}, {"flush.ms", opDelete, nil}})
	if !errors.Is(err, kerr.InvalidRequest) {
		t.Errorf("got %v, want INVALID_REQUEST", err)
	}
}

func TestOnlySomeKeysChangeAtRunTime(t *testing.T) {
	got, err := Default().AlterBroker(pairs("log.cleanup.policy=compact"), nil, []Change{{"log.cleanup.policy", opAppend, new("delete")}})
	if err != nil || !maps.Equal(got, pairs("log.cleanup.policy=compact,delete")) {
		t.Errorf("got %v, %v", got, err)
	}
	for name, want := range map[string]string{
		"queued.max.requests":             "restart",
		"log.retention.hours":             "change log.retention.ms instead",
		"ssl.keystore.password":           "for one listener",
		"num.network.threads":             "no effect",
		"listener.name.a.ssl.client.auth": "restart",
		"retention.ms":                    "nearest that can change is log.retention.ms",
		"log.retention.ms":                "for no limit, use -1",
	} {
		_, err := Default().AlterBroker(nil, nil, []Change{{name, opSet, new("0")}})
		wantError(t, name, err, want)
	}
}

func FuzzAcceptedOverrideTakesEffect(f *testing.F) {
	f.Add("cleanup.policy", " compact,,delete", int8(opAppend))
	f.Add("retention.ms", "+5", int8(opSet))
	f.Add("min.cleanable.dirty.ratio", "1e-2", int8(opSet))
	f.Add("leader.replication.throttled.replicas", "0:1", int8(opSubtract))
	c := Default()
	f.Fuzz(func(t *testing.T, name, text string, op int8) {
		overrides, err := c.AlterTopic(Dynamic{}, nil, []Change{{name, kmsg.IncrementalAlterConfigOp(op), &text}})
		if err != nil || len(overrides) == 0 {
			return
		}
		e := find(t, c.TopicDescriber(Dynamic{}).Describe(overrides), name)
		if e.Source != kmsg.ConfigSourceDynamicTopicConfig || c.Topic(Dynamic{}, overrides) != c.Topic(Dynamic{}, map[string]string{name: *e.Value}) {
			t.Fatalf("%q was accepted, and is described as %s", overrides, show(e))
		}
	})
}
