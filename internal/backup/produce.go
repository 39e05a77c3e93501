package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/wire"
)

var (
	errOtherRecords   = errors.New("it holds records that are not the backup's; delete its topic, or leave that out")
	errMissingRecords = errors.New("it lacks transactions that were unfinished in an older backup; delete its topic, or leave that out")
)

// checkPartition reads a partition's whole file, and finds where to go on if the cluster has a part of it.
func (r *restore) checkPartition(ctx context.Context, p part) error {
	start, reached := r.starts[p.TopicPartition], r.ends[p.TopicPartition]
	var crc uint32
	var end int64
	var lastPresent record.Batch
	for b, err := range p.batches(r.folder, 0) {
		if err != nil {
			return err
		}
		p.newest = max(p.newest, b.MaxTimestamp())
		if crc, end = updateCRC(crc, b), b.LastOffset()+1; end <= reached {
			p.resumeAt, lastPresent = p.resumeAt+int64(len(b)), append(lastPresent[:0], b...)
		}
	}
	if crc != p.CRC || end != p.End {
		return fmt.Errorf("%q is damaged: it does not match %s", p.path(), manifestName)
	}
	switch {
	case reached == 0 || p.Start == p.End && start >= p.End: // There is nothing to compare, or nothing to do.
		return nil
	case lastPresent == nil || lastPresent.LastOffset()+1 < min(reached, p.End):
		return errOtherRecords
	case start > p.Start:
		r.warnings.add(fmt.Sprintf("the cluster has deleted the first records of topic %q, and they cannot be put back; "+
			"to have them, delete the topic and restore it again", p.Topic))
	}
	// An older backup may have left records that would be trimmed, or whose tombstones this backup no longer has.
	until := p.Start
	if p.of.compacted() && reached < p.End {
		until = reached
	}
	if err := r.checkPresent(ctx, p, start, min(until, reached)); err != nil {
		return err
	}
	if err := r.checkNoneMissing(ctx, p, start, min(reached, p.End)); err != nil {
		return err
	}
	return r.send(ctx, p, slices.Clip(lastPresent)) // The cluster takes it again only if it has the very same.
}

// checkPresent fails if the cluster has records between two offsets that the backup lacks.
func (r *restore) checkPresent(ctx context.Context, p part, offset, until int64) error {
	next, stop := iter.Pull2(p.batches(r.folder, 0))
	defer stop()
	for offset < until {
		reply, err := r.leaders.fetch(ctx, p.TopicPartition, offset, readCommitted)
		if err != nil {
			return err
		}
		for rest := reply.RecordBatches; len(rest) > 0 && offset < until; {
			var present, saved record.Batch
			if present, rest, err = record.Split(rest); err != nil {
				return err
			}
			if offset = max(offset+1, present.LastOffset()+1); present.Count() == 0 || present.BaseOffset() >= until {
				continue
			}
			for more := true; more && err == nil && (saved == nil || saved.BaseOffset() < present.BaseOffset()); {
				saved, err, more = next()
			}
			if saved == nil || saved.BaseOffset() != present.BaseOffset() || saved.Count() < present.Count() {
				return cmp.Or(err, errOtherRecords)
			}
		}
	}
	return nil
}

// checkNoneMissing fails if the cluster lacks records between two offsets that the backup has, as when an older backup
// was restored that found their transaction open. A log takes nothing below its end.
func (r *restore) checkNoneMissing(ctx context.Context, p part, offset, until int64) error {
	if !p.Transactional {
		return nil
	}
	from, missing := max(offset, p.Start), int64(0)
	count := func(b record.Batch) int64 {
		if b.BaseOffset() < from || b.LastOffset() >= until {
			return 0
		}
		return int64(b.Count())
	}
	for b, err := range p.batches(r.folder, 0) {
		if err != nil {
			return err
		}
		missing += count(b)
	}
	for offset = from; offset < until; {
		reply, err := r.leaders.fetch(ctx, p.TopicPartition, offset, readUncommitted)
		if err == nil {
			err = eachFetched(reply, offset, func(b record.Batch) error {
				offset, missing = b.LastOffset()+1, missing-count(b)
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
	if missing > 0 && !p.of.compacted() {
		return errMissingRecords
	} else if missing > 0 {
		r.warnings.add(fmt.Sprintf("topic %q lacks records that the backup has; unless it was restored from this backup and "+
			"compacted since, delete it and restore it again", p.Topic))
	}
	return nil
}

func (r *restore) copyPartition(ctx context.Context, p part) error {
	var run []byte
	for b, err := range p.batches(r.folder, p.resumeAt) {
		if err == nil && len(run) > 0 && len(run)+len(b) > requestBytes {
			err, run = r.send(ctx, p, run), run[:0]
		}
		if err != nil {
			return err
		}
		run = append(run, b...)
	}
	if len(run) == 0 {
		return nil
	}
	return r.send(ctx, p, run)
}

// send stores batches at their own offsets. It is safe to repeat.
func (r *restore) send(ctx context.Context, p part, batches []byte) error {
	req := &kmsg.ProduceRequest{Acks: wire.AcksRestore, TimeoutMillis: 20_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: p.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: p.Partition, Records: batches}}},
	}}
	return r.leaders.ask(ctx, p.TopicPartition, req, func(resp kmsg.Response) error {
		topics := resp.(*kmsg.ProduceResponse).Topics
		if len(topics) == 0 || len(topics[0].Partitions) == 0 {
			return errLeftOut
		}
		switch outcome := topics[0].Partitions[0]; {
		case outcome.ErrorCode == kerr.OffsetOutOfRange.Code:
			return errOtherRecords
		case outcome.ErrorCode != 0 && outcome.ErrorMessage != nil:
			return wire.Errorf(kerr.TypedErrorForCode(outcome.ErrorCode), "%s", *outcome.ErrorMessage)
		default:
			return kerr.ErrorForCode(outcome.ErrorCode)
		}
	})
}
