package client

import (
	"math"
	"slices"
	"time"

	"github.com/klamm-io/klamm/client/internal/processor"
	"github.com/klamm-io/klamm/internal/transport"
)

// ProcessConfig holds the settings of [Consumer.Process]. A field that is zero takes its default.
type ProcessConfig struct {
	// Concurrency is the most handlers that run at once. A record that waits for a retry takes no place. Default: 64.
	Concurrency int
	// BufferBytes bounds the unfinished records that Process holds, each counted as its size plus 512 bytes. It may be
	// exceeded by one batch of [ConsumerConfig.MaxBatchRecords]. A partition waits once it has as much as is left free,
	// so one that is stuck takes about half. Default: 32 MiB.
	BufferBytes int

	// Retries is how often a record is tried again after its first failure: [Off] for never, [math.MaxInt] for no end.
	// The count starts afresh with each owner of the partition. Default: 10, which takes about 40 s.
	Retries int
	// RetryBackoff is the wait after a record's first failure. It doubles up to RetryBackoffMax.
	// Defaults: 100 ms and 10 s.
	RetryBackoff, RetryBackoffMax time.Duration
	// DeadLetterTopic gets each record that has failed for good, with its key, value and headers, and these headers:
	//
	//	dead-letter.topic, dead-letter.partition, dead-letter.offset   where it came from
	//	dead-letter.timestamp   its time in Unix milliseconds, if it had one
	//	dead-letter.group       the consumer's group, if it has one
	//	dead-letter.attempts    how often the handler was tried
	//	dead-letter.error       the last error, cut to 2 KiB
	//
	// All are text. The record is finished once every in-sync replica has it, and the rest of its key then goes on.
	// If the topic does not take it, Process stops with a [*ProcessError]. Default: none.
	DeadLetterTopic string

	// DrainTimeout bounds the wait for handlers when a partition is revoked, or Process is stopping. During its first
	// half, records are still started if a later one has been, so that no finished record need come again. At its end
	// the handlers' context is cancelled, and a second later the partition is given up whether they have returned or
	// not. It must be at most half of [ConsumerConfig.RebalanceTimeout]. Default: 20 s, or that half if it is less.
	DrainTimeout time.Duration
}

func (cfg *ProcessConfig) check(c *Consumer) (_ processor.Config, retries int, _ error) {
	s := &settings{owner: "ProcessConfig"}
	longestDrain := c.settings.member.RebalanceTimeout / 2
	out := processor.Config{
		Concurrency:  s.number("Concurrency", cfg.Concurrency, 64, 1, 1<<20),
		BufferBytes:  s.number("BufferBytes", cfg.BufferBytes, 32<<20, 1, math.MaxInt32),
		Backoff:      s.backoff("RetryBackoff", cfg.RetryBackoff, cfg.RetryBackoffMax, transport.Backoff{Base: 100 * time.Millisecond, Max: 10 * time.Second}),
		DrainTimeout: s.duration("DrainTimeout", cfg.DrainTimeout, min(20*time.Second, longestDrain)),
	}
	retries = s.optionalNumber("Retries", cfg.Retries, 10, math.MaxInt)
	if c.config.joins() && out.DrainTimeout > longestDrain {
		s.fail("DrainTimeout", "must be at most %v, which is half of ConsumerConfig.RebalanceTimeout, not %v", longestDrain, out.DrainTimeout)
	}
	if topic := cfg.DeadLetterTopic; topic != "" && c.config.reads(topic) {
		s.fail("DeadLetterTopic", "the consumer reads %q itself, so a record that fails would go round for ever", topic)
	}
	return out, retries, s.err
}

func (cfg *ConsumerConfig) reads(topic string) bool {
	return slices.Contains(cfg.Topics, topic) || cfg.Pattern != nil && cfg.Pattern.MatchString(topic) ||
		slices.ContainsFunc(cfg.Partitions, func(tp TopicPartition) bool { return tp.Topic == topic })
}
