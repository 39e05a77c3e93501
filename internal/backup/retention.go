package backup

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm-io/klamm/client"
)

const (
	cleanupPolicy      = "cleanup.policy"
	retentionTime      = "retention.ms"
	tombstoneRetention = "delete.retention.ms"
)

// retentionSettings decide which records a topic keeps. Each has its name on a broker, and Kafka's default.
var retentionSettings = map[string]struct{ brokerName, usual string }{
	cleanupPolicy:           {"log.cleanup.policy", "delete"},
	retentionTime:           {"log.retention.ms", "604800000"},
	"retention.bytes":       {"log.retention.bytes", "-1"},
	tombstoneRetention:      {"log.cleaner.delete.retention.ms", "86400000"},
	"min.compaction.lag.ms": {"log.cleaner.min.compaction.lag.ms", "0"},
}

// inheritedRetention returns the unusual retention that a topic has from its brokers. A cluster that was started
// with other settings would delete records that the first had kept.
func inheritedRetention(configs []client.Config) map[string]string {
	inherited := map[string]string{}
	for _, c := range configs {
		if setting, ok := retentionSettings[c.Name]; ok && c.Source != client.SourceTopic && c.Value != setting.usual {
			inherited[c.Name] = c.Value
		}
	}
	return inherited
}

// retention returns the value that one of the retentionSettings had.
func (t *topic) retention(name string) string {
	for _, configs := range []map[string]string{t.Configs, t.Inherited} {
		if value, ok := configs[name]; ok {
			return value
		}
	}
	return retentionSettings[name].usual
}

func (t *topic) compacted() bool { return strings.Contains(t.retention(cleanupPolicy), "compact") }

// outlasts reports whether a time is longer than a setting in milliseconds, of which a negative one means for ever.
func outlasts(d time.Duration, setting string) bool {
	millis, err := strconv.ParseInt(setting, 10, 64)
	return err == nil && millis >= 0 && d.Milliseconds() > millis
}

// warnOfExpiry names the topics with a partition that retention is about to empty.
func (r *restore) warnOfExpiry(ctx context.Context) error {
	for topics := range slices.Chunk(r.manifest.Topics, topicsPerRequest) {
		configs, err := r.Admin.TopicConfigs(ctx, namesOf(topics)...)
		if err != nil {
			return err
		}
		for _, t := range topics {
			now := topic{Configs: worthKeeping(configs[t.Name])}
			expired := func(p partition) bool {
				return p.newest > 0 && outlasts(time.Since(time.UnixMilli(p.newest)), now.retention(retentionTime))
			}
			if strings.Contains(now.retention(cleanupPolicy), "delete") && slices.ContainsFunc(t.Partitions, expired) {
				r.warnings.add(fmt.Sprintf("topic %q has records that are older than its %s, and will soon lose them; "+
					"to keep them, delete it and restore it with --config %[2]s=-1", t.Name, retentionTime))
			}
		}
	}
	return nil
}
