package group

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/record"
)

func (c command) list(key, fallback string) []string {
	return append([]string{}, strings.FieldsFunc(c.text(key, fallback), func(r rune) bool { return r == ',' })...)
}

func (c command) optional(key string) *string {
	if _, ok := c.options[key]; !ok {
		return nil
	}
	return new(c.text(key, ""))
}

func (c command) named(key string) assign.Partitions {
	named := assign.Partitions{}
	for _, tp := range partitions(c.list(key, "")) {
		named[tp.Topic] = append(named[tp.Topic], tp.Partition)
	}
	return named
}

// beatRequest reads "beat", for a consumer group, or "share". A client that has no epoch joins, and then says
// everything. Otherwise it says what the options give. Its id is its name.
func (w *world) beatRequest(c command, cl *client) *MemberHeartbeat {
	cl.memberID = c.words[0]
	in := &MemberHeartbeat{
		Type: Consumer, Group: c.group(), Identity: Identity{MemberID: cl.memberID, InstanceID: cl.instanceID},
		Epoch: int32(c.number("epoch", int(max(cl.generation, 0)))), RebalanceTimeout: -1, Connection: uint64(c.number("connection", 1)),
		RackID: c.optional("rack"), Pattern: c.optional("pattern"), Assignor: c.optional("assignor"),
		MaySee: func(topic string) bool { return !slices.Contains(c.list("hidden", ""), topic) },
	}
	if w.showsEffects { // They name the client.
		in.ClientID, in.ClientHost = cl.memberID, "/127.0.0.1"
	}
	if in.Epoch == 0 || c.optional("topics") != nil {
		in.Topics = c.list("topics", "x")
	}
	if c.verb == "share" {
		in.Type, in.InstanceID, in.Pattern, in.Assignor = Share, nil, nil, nil
		return in
	}
	if in.Epoch == 0 || c.optional("owns") != nil {
		in.Owned = setOfNamed(w.image, c.named("owns")).list()
	}
	if in.Epoch == 0 {
		in.RebalanceTimeout = c.duration("rebalance", 30*time.Second)
	}
	return in
}

func (w *world) showPartitions(topics []TopicPartitions) string {
	return strings.TrimPrefix(fmt.Sprint(setOf(topics).named(w.image)), "map")
}

// showModern shows the replies that name partitions by topic id.
func (w *world) showModern(value any) string {
	var b strings.Builder
	switch v := value.(type) {
	case Beat:
		if v.Epoch != 0 {
			fmt.Fprintf(&b, " epoch=%d interval=%v", v.Epoch, v.Interval)
		}
		if v.Assignment != nil {
			b.WriteString(" " + w.showPartitions(v.Assignment))
		}
	case ModernDescription:
		if v.State != "" {
			fmt.Fprintf(&b, " %s epoch=%d target=%d %s", v.State, v.Epoch, v.TargetEpoch, v.Assignor)
		}
		for _, m := range v.Members {
			fmt.Fprintf(&b, " %s@%d%s->%s", m.MemberID, m.Epoch, w.showPartitions(m.Assigned), w.showPartitions(m.Target))
		}
	}
	return b.String()
}

func showModernRecord(r record.Record, kind recordKind) string {
	key := &kbin.Reader{Src: r.Key[2:]}
	text := strings.TrimSpace(fmt.Sprint(key.String(), " ", []string{"epoch", "target-epoch", "member", "target", "current"}[kind], " ", key.String()))
	if r.Value == nil {
		text += " deleted"
	}
	return text
}
