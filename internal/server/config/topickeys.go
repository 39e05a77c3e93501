package config

import (
	"errors"
	"math"
	"slices"
	"time"
)

const unlimited = "9223372036854775807"

// sections is the table of topic keys, bound to the fields of t.
func (t *Topic) sections() []section {
	return []section{
		{"Retention and compaction", t.retentionKeys()},
		{"Durability and replication", append(t.safetyKeys(), t.throttleKeys()...)},
		{"Writing", t.appendKeys()},
		{"Segments", t.segmentKeys()},
		{"Stored and described, with no effect", idleTopicKeys()},
	}
}

func (t *Topic) keys() []key { return allKeys(t.sections()) }

func (t *Topic) retentionKeys() []key {
	return []key{
		{
			name: "cleanup.policy", broker: named("log.cleanup.policy"),
			def: "delete", value: list{"delete, compact, both or neither", t.setCleanupPolicy},
			doc: "How old records go. `delete` drops whole segments by age or size, and `compact` keeps the last record of each key. With neither, records stay for ever.",
		},
		{
			name:   "retention.ms",
			broker: []alias{{name: "log.retention.ms"}, {"log.retention.minutes", time.Minute}, {"log.retention.hours", time.Hour}},
			def:    "604800000", value: limit(&t.RetentionMs, -1),
			doc: "Under `delete`, a segment goes once its newest record is this old. -1 is no limit.",
		},
		{
			name: "retention.bytes", broker: named("log.retention.bytes"),
			def: "-1", value: limit(&t.RetentionBytes, math.MinInt64),
			doc: "Under `delete`, a partition's oldest segment goes if this much is left without it. -1 is no limit.",
		},
		{
			name: "delete.retention.ms", broker: named("log.cleaner.delete.retention.ms"),
			def: "86400000", value: number(&t.DeleteRetentionMs, 0, maxLong),
			doc: "How long a tombstone stays after compaction first passes it. A reader that takes longer to catch up may miss a deletion.",
		},
		{
			name: "min.compaction.lag.ms", broker: named("log.cleaner.min.compaction.lag.ms"),
			def: "0", value: number(&t.MinCompactionLagMs, 0, maxLong),
			doc: "Compaction leaves alone records younger than this.",
		},
		{
			name: "max.compaction.lag.ms", broker: named("log.cleaner.max.compaction.lag.ms"),
			def: unlimited, value: number(&t.MaxCompactionLagMs, 1, maxLong),
			doc: "A record this old that was never compacted makes its partition due, whatever the dirty ratio.",
		},
		{
			name: "min.cleanable.dirty.ratio", broker: named("log.cleaner.min.cleanable.ratio"),
			def: "0.5", value: ratio{&t.MinCleanableDirtyRatio},
			doc: "A partition is due for compaction once this share of its bytes was never compacted.",
		},
	}
}

// safetyKeys are those that the controller reads.
func (t *Topic) safetyKeys() []key {
	return []key{
		{
			name: "write.caching", broker: named("log.write.caching"),
			def: "false", value: boolean{&t.WriteCaching},
			doc: "Acknowledge a write once the operating system has it, as Kafka does, and not once it is on disk. A power cut can then lose acknowledged records. Internal topics never cache. Kafka has no such key.",
		},
		{
			name: "min.insync.replicas", broker: named("min.insync.replicas"),
			def: "1", value: number(&t.minInSyncReplicas, 1, maxInt),
			doc: "The fewest in-sync replicas with which a partition takes `acks=all` writes and shows new records. A partition that has fewer replicas needs only all of them. If it is set nowhere, it becomes 2 once three replicas have been in sync. Where the defaults of a partition's brokers differ, the highest counts.",
		},
		{
			name: "unclean.leader.election.enable", broker: named("unclean.leader.election.enable"),
			def: "false", value: boolean{&t.uncleanLeaderElection},
			doc: "When no replica that is sure to hold every committed record is up, let the most complete of the others lead. Acknowledged records can then be lost.",
		},
	}
}

func (t *Topic) throttleKeys() []key {
	return []key{
		{
			name: "leader.replication.throttled.replicas", value: throttledReplicas(&t.LeaderThrottled),
			doc: "The replicas that `leader.replication.throttled.rate` holds back when they lead.",
		},
		{
			name: "follower.replication.throttled.replicas", value: throttledReplicas(&t.FollowerThrottled),
			doc: "The replicas that `follower.replication.throttled.rate` holds back when they follow.",
		},
	}
}

func (t *Topic) appendKeys() []key {
	return []key{
		{
			name: "flush.messages", broker: named("log.flush.interval.messages"),
			def: unlimited, value: number(&t.FlushMessages, 1, maxLong),
			doc: "With `write.caching`, sync a partition after this many records. Without it, every write is synced.",
		},
		{
			name: "flush.ms", broker: []alias{{name: "log.flush.interval.ms"}, {name: "log.flush.scheduler.interval.ms"}},
			def: unlimited, value: number(&t.FlushMs, 0, maxLong),
			doc: "With `write.caching`, sync a partition this long after a write. Without it, every write is synced.",
		},
		{
			name: "max.message.bytes", broker: named("message.max.bytes"),
			def: "1048588", value: number(&t.MaxMessageBytes, 0, maxInt),
			doc: "The largest record batch, after compression.",
		},
		{
			name: "max.decompressed.message.bytes", broker: named("max.decompressed.message.bytes"),
			def: "2147483639", value: number(&t.MaxDecompressedBytes, 1, maxInt-8),
			doc: "The largest record in a compressed batch, after decompression.",
		},
		{
			name: "message.timestamp.type", broker: named("log.message.timestamp.type"),
			def: "CreateTime", value: then{oneOf(new(string), "CreateTime", "LogAppendTime"), t.setTimestampType},
			doc: "Whether records keep the producer's timestamp or take the broker's.",
		},
		{
			name: "message.timestamp.before.max.ms", broker: named("log.message.timestamp.before.max.ms"),
			def: unlimited, value: number(&t.TimestampBeforeMaxMs, 0, maxLong),
			doc: "Under `CreateTime`, refuse a record stamped more than this far in the past.",
		},
		{
			name: "message.timestamp.after.max.ms", broker: named("log.message.timestamp.after.max.ms"),
			def: "3600000", value: number(&t.TimestampAfterMaxMs, 0, maxLong),
			doc: "Under `CreateTime`, refuse a record stamped more than this far in the future.",
		},
		{
			name: "compression.type", broker: named("compression.type"),
			def: "producer", value: oneOf(&t.CompressionType, "producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
			doc: "The codec of stored batches. `producer` keeps each batch as it came; any other makes the broker recompress those that differ.",
		},
		{
			name: "compression.gzip.level", broker: named("compression.gzip.level"),
			def: "-1", value: then{number(&t.GzipLevel, -1, 9), refuseGzipLevelZero},
			doc: "The level at which the broker recompresses to gzip: 1 to 9, or -1 for the codec's default.",
		},
		{
			name: "compression.lz4.level", broker: named("compression.lz4.level"),
			def: "9", value: number(&t.LZ4Level, 1, 17),
			doc: "The level at which the broker recompresses to LZ4.",
		},
		{
			name: "compression.zstd.level", broker: named("compression.zstd.level"),
			def: "3", value: number(&t.ZstdLevel, -131072, 22),
			doc: "The level at which the broker recompresses to zstd. The encoder takes the nearest of its four speeds.",
		},
		{
			name: "errors.deadletterqueue.group.enable", def: "false", value: boolean{&t.DeadLetters},
			doc: "Let share groups use the topic for their dead letters (KIP-1191).",
		},
	}
}

func (t *Topic) segmentKeys() []key {
	return []key{
		{
			name: "segment.bytes", broker: named("log.segment.bytes"),
			def: "1073741824", value: number(&t.SegmentBytes, 1<<20, maxInt),
			doc: "The largest segment file. Retention and compaction work on whole segments.",
		},
		{
			// It follows segment.bytes, so as to overwrite the field.
			name: "internal.segment.bytes", optional: true, value: number(&t.SegmentBytes, 100, maxInt),
			doc: "Replaces `segment.bytes`, and may be under 1 MiB. Meant for tests.",
		},
		{
			name: "segment.ms", broker: []alias{{name: "log.roll.ms"}, {"log.roll.hours", time.Hour}},
			def: "604800000", value: number(&t.SegmentMs, 1, maxLong),
			doc: "The age at which a segment is closed even though it is not full.",
		},
		{
			name: "segment.jitter.ms", broker: []alias{{name: "log.roll.jitter.ms"}, {"log.roll.jitter.hours", time.Hour}},
			def: "0", value: number(&t.SegmentJitterMs, 0, maxLong),
			doc: "Up to this much is taken off `segment.ms` for each segment, so that partitions do not all roll at once.",
		},
		{
			name: "segment.index.bytes", broker: named("log.index.size.max.bytes"),
			def: "10485760", value: number(&t.SegmentIndexBytes, 4, maxInt),
			doc: "A segment is closed once its index reaches this size.",
		},
		{
			name: "index.interval.bytes", broker: named("log.index.interval.bytes"),
			def: "4096", value: number(&t.IndexIntervalBytes, 0, maxInt),
			doc: "The bytes of records between two index entries.",
		},
	}
}

// idleTopicKeys are Kafka's topic keys that change nothing here. They are checked, stored and
// described, because tools copy a topic's settings from one cluster to another.
func idleTopicKeys() []key {
	const remote = "No effect, because klamm has no remote storage."
	flag, long := boolean{new(bool)}, new(int64)
	return []key{
		{
			name: "file.delete.delay.ms", broker: named("log.segment.delete.delay.ms"),
			def: "60000", value: number(long, 0, maxLong),
			doc: "No effect, because a deleted segment's file stays open for as long as a reply needs it.",
		},
		{
			name: "preallocate", broker: named("log.preallocate"), def: "false", value: flag,
			doc: "No effect, because segment files grow as they are written.",
		},
		{
			name: "remote.storage.enable", def: "false", value: only{flag, "false", "klamm has no remote storage"},
			doc: "klamm has no remote storage.",
		},
		{name: "local.retention.ms", broker: named("log.local.retention.ms"), def: "-2", value: number(long, -2, maxLong), doc: remote},
		{name: "local.retention.bytes", broker: named("log.local.retention.bytes"), def: "-2", value: number(long, -2, maxLong), doc: remote},
		{name: "remote.copy.lag.ms", broker: named("log.remote.copy.lag.ms"), def: "0", value: number(long, -1, maxLong), doc: remote},
		{name: "remote.copy.lag.bytes", broker: named("log.remote.copy.lag.bytes"), def: "-1", value: number(long, -1, maxLong), doc: remote},
		{name: "remote.log.copy.disable", def: "false", value: flag, doc: remote},
		{name: "remote.log.delete.on.disable", def: "false", value: flag, doc: remote},
	}
}

func (t *Topic) setCleanupPolicy(policies []string) error {
	for _, policy := range policies {
		if policy != "delete" && policy != "compact" {
			return errors.New("must be delete, compact, or both with a comma between")
		}
	}
	t.Delete, t.Compact = slices.Contains(policies, "delete"), slices.Contains(policies, "compact")
	return nil
}

func (t *Topic) setTimestampType(name string) error {
	t.LogAppendTime = name == "LogAppendTime"
	return nil
}

func refuseGzipLevelZero(level string) error {
	if level == "0" {
		return errors.New("must be 1 to 9, or -1")
	}
	return nil
}
