package config

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func sets(settings string) []Change {
	var changes []Change
	for name, text := range pairs(settings) {
		changes = append(changes, Change{Name: name, Op: kmsg.IncrementalAlterConfigOpSet, Value: &text})
	}
	return changes
}

func TestGroupTakesItsOwnSettingsThenTheNodes(t *testing.T) {
	c := with(t, "group.share.delivery.count.limit=3 group.consumer.session.timeout.ms=50000")
	want := Group{
		ConsumerSessionTimeout: 50 * time.Second, ConsumerHeartbeatInterval: 5 * time.Second,
		ShareSessionTimeout: 45 * time.Second, ShareHeartbeatInterval: 5 * time.Second,
		ShareRecordLockDuration: 30 * time.Second, ShareDeliveryCountLimit: 3, ShareMaxRecordLocks: 2000, ShareRenewAcknowledge: true,
	}
	if diff := cmp.Diff(want, c.Group(nil)); diff != "" {
		t.Error(diff)
	}
	want.ShareDeliveryCountLimit, want.ShareReadCommitted, want.DeadLetterTopic = 7, true, "dlq.orders"
	want.ShareAutoOffsetReset = OffsetReset{ByDuration: true, Duration: time.Hour}
	got := c.Group(pairs(`share.delivery.count.limit=7 share.isolation.level=read_committed
		errors.deadletterqueue.topic.name=dlq.orders share.auto.offset.reset=by_duration:PT1H`))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if allocations := testing.AllocsPerRun(10, func() { c.Group(nil) }); allocations > 0 {
		t.Errorf("the defaults take %v allocations", allocations)
	}
}

func TestGroupSettingIsHeldWithinLimitsThatNarrowed(t *testing.T) {
	c, stored := Default(), pairs("consumer.session.timeout.ms=1000 share.delivery.count.limit=20")
	if g := c.Group(stored); g.ConsumerSessionTimeout != 45*time.Second || g.ShareDeliveryCountLimit != 10 {
		t.Errorf("got %+v", g)
	}
	entries := c.DescribeGroup(stored)
	e := entries[slices.IndexFunc(entries, func(e Entry) bool { return e.Name == "share.delivery.count.limit" })]
	if *e.Value != "10" || e.Source != kmsg.ConfigSourceGroupConfig {
		t.Errorf("described as %s from %v", *e.Value, e.Source)
	}
}

func TestBadGroupSettingsAreRefusedWithARemedy(t *testing.T) {
	static := with(t, "group.consumer.min.session.timeout.ms=6000").GroupDefaults()
	const fine = "consumer.session.timeout.ms=6000 share.auto.offset.reset=earliest"
	if got, err := AlterGroup(static, nil, sets(fine)); err != nil || !maps.Equal(got, pairs(fine)) {
		t.Errorf("got %v, %v", got, err)
	}
	for settings, want := range map[string]string{
		"consumer.session.timeout.ms=5999":                                     "from 6000 to 60000; to allow others, set group.consumer.min.session.timeout.ms",
		"consumer.session.timeout.ms=7000 consumer.heartbeat.interval.ms=7000": "must be below",
		"share.record.lock.duration.ms=60001":                                  "from 15000 to 60000",
		"share.auto.offset.reset=none":                                         "must be latest, earliest or by_duration",
		"share.isolation.level=serializable":                                   "must be read_committed or read_uncommitted",
		"errors.deadletterqueue.topic.name=__consumer_offsets":                 "must not begin with __",
		"errors.deadletterqueue.topic.name=" + strings.Repeat("x", 256):        "longer than 255 bytes",
		"streams.num.standby.replicas=1":                                       "no Streams groups",
		"group.share.session.timeout.ms=50000":                                 "the nearest known one is share.session.timeout.ms",
	} {
		_, err := AlterGroup(static, nil, sets(settings))
		wantError(t, settings, err, want)
		if !errors.Is(err, kerr.InvalidConfig) {
			t.Errorf("%s: %v is no INVALID_CONFIG", settings, err)
		}
	}
}

func TestCoordinatorSettingsAreHonouredOrRefused(t *testing.T) {
	c := with(t, `group.coordinator.rebalance.protocols=CLASSIC,streams group.consumer.migration.policy=UPGRADE
		group.consumer.assignors=org.apache.kafka.coordinator.group.assignor.RangeAssignor,uniform transaction.state.log.min.isr=2`)
	want := ConsumerGroups{MaxSize: maxInt, Assignors: []string{"range", "uniform"}, Upgrade: true}
	if diff := cmp.Diff(want, c.ConsumerGroups); diff != "" {
		t.Error(diff)
	}
	if got := c.ChosenInternalTopics(); got != (InternalTopics{Transactions: InternalTopic{MinISR: 2}}) {
		t.Errorf("chosen: %+v", got)
	}
	for settings, want := range map[string]string{
		"transaction.two.phase.commit.enable=true":       "no two-phase commit",
		"group.coordinator.rebalance.protocols=consumer": "must have classic",
		"group.consumer.assignors=com.example.Mine":      "cannot load Java plug-ins",
		"group.share.assignors=":                         "must name an assignor",
		"group.share.session.timeout.ms=10000":           `group.share.session.timeout.ms="10000" must be a whole number from 45000 to 60000`,
	} {
		_, _, err := Load(Sources{Set: pairs(settings)})
		wantError(t, settings, err, want)
	}
}

var isoDurations = map[string]time.Duration{
	"PT0S": 0, "P2D": 48 * time.Hour, "p1dt2h3m4.5s": 26*time.Hour + 3*time.Minute + 4500*time.Millisecond,
	"P99999999999999999999999D": century,
	"":                          -1, "P": -1, "P1DT": -1, "-PT1H": -1, "PT-1H": -1, "P1Y": -1, "PT1M1H": -1, "1h": -1,
}

func TestISODurations(t *testing.T) {
	for text, want := range isoDurations {
		if got, ok := parseISODuration(text); ok != (want >= 0) || ok && got != want {
			t.Errorf("%q: got %v, %v, want %v", text, got, ok, want)
		}
	}
}

func FuzzISODuration(f *testing.F) {
	for text := range isoDurations {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got, _ := parseISODuration(text); got < 0 || got > century {
			t.Errorf("%q is %v", text, got)
		}
	})
}
