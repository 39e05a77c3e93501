package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/fetcher"
	"github.com/klamm-io/klamm/client/internal/membership"
	"github.com/klamm-io/klamm/internal/transport"
)

// transformRound is one transaction of a Transformer. From its first record to its end the loop does not call Wait,
// so a rebalance that takes partitions away waits for the commit.
type transformRound struct {
	transformer *Transformer
	loop        *loop
	tx          *Transaction
	streams     map[*fetcher.Stream]bool // Those that it has read from.
	progress    []fetcher.Progress       // The offsets that it commits.
	filled      bool                     // Its commit has been asked for.
}

// fill waits for records, and puts their results and their offsets in the transaction.
func (r *transformRound) fill(ctx context.Context, transform transformFunc) error {
	if err := r.loop.wait(ctx); err != nil {
		return err
	}
	if err := r.gather(ctx, transform); err != nil {
		return err
	}
	r.transformer.producer.producer.acc.Flush() // The records travel while the offsets do.
	limited, cancel := context.WithTimeout(ctx, r.transformer.config.Producer.TransactionTimeout)
	defer cancel()
	if err := r.commitOffsets(limited); err != nil {
		r.tx.records.Fail(err)
	}
	r.filled = true
	return nil
}

// gather transforms records until the transaction is full, is due or has failed, or a rebalance is waiting.
func (r *transformRound) gather(ctx context.Context, transform transformFunc) error {
	l, config, start := r.loop, &r.transformer.config, time.Now()
	window, cancel := context.WithTimeout(ctx, config.CommitInterval)
	defer cancel()
	var m RawMessage
	for count := 0; ; {
		r.streams[l.reader.Stream()] = true
		for l.reader.Next() {
			l.read(ctx, &m)
			if err := transform(ctx, r.tx, m); err != nil {
				return fmt.Errorf("transform topic %q partition %d offset %d: %w", m.Topic, m.Partition, m.Offset, err)
			}
			if count++; count == config.MaxRecords || time.Since(start) >= config.CommitInterval || ctx.Err() != nil || r.tx.records.Err() != nil {
				return nil
			}
		}
		if l.headers.reset(); !l.reader.Linger(window) {
			return nil
		}
	}
}

// commitOffsets adds the offsets to the transaction. A rebalance that leaves the member its partitions still outdates
// its credentials, so a refusal of those is tried again until the member has new ones, or knows that it has lost.
func (r *transformRound) commitOffsets(ctx context.Context) error {
	c := r.transformer.consumer
	var partitions []cluster.TopicPartition
	for s := range r.streams {
		partitions = append(partitions, s.TopicPartition)
	}
	for failures := 1; ; failures++ {
		member, err := c.member.Vouch(ctx, partitions)
		if err != nil {
			return err
		}
		// Only now, in case a partition has been lost, and been assigned again, since it was read.
		if r.progress, err = r.loop.reader.Reached(maps.Keys(r.streams)); err != nil {
			return fmt.Errorf("%w: %w", ErrPartitionLost, err)
		}
		if err = r.sendOffsets(ctx, member); !isOutdatedMember(err) || !c.config.joins() {
			return err
		}
		if transport.Sleep(ctx, outdatedBackoff.Delay(failures)) != nil {
			return fmt.Errorf("%w: %w", ErrPartitionLost, err)
		}
	}
}

var outdatedBackoff = transport.Backoff{Base: 5 * time.Millisecond, Max: 200 * time.Millisecond}

func isOutdatedMember(err error) bool {
	return errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.StaleMemberEpoch) ||
		errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.UnknownMemberID)
}

func (r *transformRound) sendOffsets(ctx context.Context, member membership.Credentials) error {
	if len(r.progress) == 0 {
		return nil
	}
	offsets := make(map[cluster.TopicPartition]membership.Offset, len(r.progress))
	for _, p := range r.progress {
		offsets[p.Stream.TopicPartition] = membership.Offset(p.Offset)
	}
	return r.tx.records.Request(ctx, func(ctx context.Context) error {
		return r.tx.remote.CommitOffsets(ctx, r.transformer.config.Consumer.Group, member, offsets)
	})
}

// report tells the consumer what became of the offsets.
func (r *transformRound) report(outcome error) {
	c := r.transformer.consumer
	switch {
	case len(r.progress) == 0:
		return
	case outcome != nil:
		c.failedCommits.Add(1)
	default:
		c.commits.Add(1)
		for _, p := range r.progress {
			p.Stream.Finish(p.Offset.Offset)
			c.fetcher.Committed(p)
		}
	}
	c.interceptCommit(r.progress, outcome)
}
