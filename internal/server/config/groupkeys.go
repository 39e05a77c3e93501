package config

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Group is the effective settings of one group. Its keys give each field's meaning.
type Group struct {
	ConsumerSessionTimeout     time.Duration
	ConsumerHeartbeatInterval  time.Duration
	ConsumerAssignmentInterval time.Duration

	ShareSessionTimeout     time.Duration
	ShareHeartbeatInterval  time.Duration
	ShareAssignmentInterval time.Duration

	ShareRecordLockDuration time.Duration
	ShareDeliveryCountLimit int
	ShareMaxRecordLocks     int
	ShareRenewAcknowledge   bool
	ShareReadCommitted      bool
	ShareAutoOffsetReset    OffsetReset

	DeadLetterTopic      string // Empty if the group has none.
	DeadLetterCopyRecord bool
}

// OffsetReset says where a share group starts in a partition that is new to it. The zero value is the end.
type OffsetReset struct {
	Earliest   bool
	ByDuration bool // At the first record that is stamped no more than Duration ago.
	Duration   time.Duration
}

// The keys that name a group's dead-letter topic, and have records copied to it.
const (
	DeadLetterTopicKey = "errors.deadletterqueue.topic.name"
	DeadLetterCopyKey  = "errors.deadletterqueue.copy.record.enable"
)

// sections is the table of group keys, bound to the fields of g.
func (g *Group) sections() []section {
	return []section{
		{"Groups of the consumer protocol", memberKeys("consumer", &g.ConsumerSessionTimeout, &g.ConsumerHeartbeatInterval, &g.ConsumerAssignmentInterval)},
		{"Members of share groups", memberKeys("share", &g.ShareSessionTimeout, &g.ShareHeartbeatInterval, &g.ShareAssignmentInterval)},
		{"Delivery in share groups", g.deliveryKeys()},
	}
}

func (g *Group) keys() []key { return allKeys(g.sections()) }

func memberKeys(kind string, session, heartbeat, assignment *time.Duration) []key {
	return []key{
		{
			name: kind + ".session.timeout.ms", broker: named("group." + kind + ".session.timeout.ms"),
			def: "45000", value: millis(session, 1, maxInt),
			doc: "A member that is silent for this long is removed.",
		},
		{
			name: kind + ".heartbeat.interval.ms", broker: named("group." + kind + ".heartbeat.interval.ms"),
			def: "5000", value: millis(heartbeat, 1, maxInt),
			doc: "How often the members of a settled group are told to send a heartbeat. Just after a change they are told to come sooner. It must be below the session timeout.",
		},
		{
			name: kind + ".assignment.interval.ms", broker: named("group." + kind + ".assignment.interval.ms"),
			def: "0", value: millis(assignment, 0, maxInt),
			doc: "The least time between two runs of a group's assignor. A large group is paced by its size even at 0. Kafka's default is 1000.",
		},
	}
}

func (g *Group) deliveryKeys() []key {
	return []key{
		{
			name: "share.record.lock.duration.ms", broker: named("group.share.record.lock.duration.ms"),
			def: "30000", value: millis(&g.ShareRecordLockDuration, 1000, 3_600_000),
			doc: "How long a member may hold a record before it goes to another.",
		},
		{
			name: "share.delivery.count.limit", broker: named("group.share.delivery.count.limit"),
			def: "5", value: number(&g.ShareDeliveryCountLimit, 2, 25),
			doc: "How many times a record is delivered before the group gives up on it.",
		},
		{
			name: "share.partition.max.record.locks", broker: named("group.share.partition.max.record.locks"),
			def: "2000", value: number(&g.ShareMaxRecordLocks, 100, 10_000),
			doc: "The most records of one partition that the group has in flight.",
		},
		{
			name: "share.renew.acknowledge.enable", def: "true", value: boolean{&g.ShareRenewAcknowledge},
			doc: "Let a member renew its lock on a record.",
		},
		{
			name: "share.auto.offset.reset", def: "latest", value: offsetReset{line{new(string)}, &g.ShareAutoOffsetReset},
			doc: "Where the group starts in a partition that is new to it. `by_duration:PT1H` is an hour back.",
		},
		{
			name: "share.isolation.level", def: "read_uncommitted",
			value: then{oneOf(new(string), "read_committed", "read_uncommitted"), g.setIsolation},
			doc:   "Under `read_committed`, the records of open and aborted transactions are not delivered.",
		},
		{
			name: DeadLetterTopicKey, value: then{line{&g.DeadLetterTopic}, refuseInternalName},
			doc: "The topic that is told of each record that is rejected or runs out of deliveries (KIP-1191). It needs `errors.deadletterqueue.group.enable`, and the prefix that `errors.deadletterqueue.topic.name.prefix` sets.",
		},
		{
			name: DeadLetterCopyKey, def: "false", value: boolean{&g.DeadLetterCopyRecord},
			doc: "A dead letter has the record's key and value, and not only the headers that say where to find it.",
		},
	}
}

func (g *Group) setIsolation(level string) error {
	g.ShareReadCommitted = level == "read_committed"
	return nil
}

func refuseInternalName(topic string) error {
	if strings.HasPrefix(topic, "__") {
		return errors.New("must not begin with __, which marks internal topics")
	}
	return nil
}

type offsetReset struct {
	line
	to *OffsetReset
}

func (v offsetReset) set(text string) (string, error) {
	period, byDuration := strings.CutPrefix(text, "by_duration:")
	switch ago, ok := parseISODuration(period); {
	case text == "latest" || text == "earliest":
		*v.to = OffsetReset{Earliest: text == "earliest"}
	case byDuration && ok:
		*v.to = OffsetReset{ByDuration: true, Duration: ago}
	default:
		return "", mustBe(v)
	}
	return text, nil
}

func (offsetReset) accepts() string { return "latest, earliest or by_duration:PnDTnHnMn.nS" }

var isoDuration = regexp.MustCompile(`^P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d{0,9})?)S)?)?$`)

// parseISODuration reads the days, hours, minutes and seconds of ISO 8601. It stops counting at a century.
func parseISODuration(text string) (time.Duration, bool) {
	text = strings.ToUpper(text)
	match := isoDuration.FindStringSubmatch(text)
	if match == nil || strings.HasSuffix(text, "P") || strings.HasSuffix(text, "T") {
		return 0, false
	}
	var total float64
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		n, _ := strconv.ParseFloat(match[i+1], 64) // Zero for a part that is left out, and infinite for a huge one.
		total += n * float64(unit)
	}
	return time.Duration(min(total, float64(century))).Round(time.Millisecond), true
}
