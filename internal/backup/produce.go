package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/wire"
)

var (
	errOtherRecords = errors.New("it holds records that are not the backup's; delete its topic, or leave that out")
	errNotKlamm     = errors.New("this cluster cannot store records at given offsets; only klamm can")
)

// checkPartition reads a partition's whole file, and finds where to go on if the cluster has a part of it.
func (r *restore) checkPartition(ctx context.Context, p part) error {
	reached := r.ends[p.TopicPartition]
	var crc uint32
	var resumeAt, end int64
	var lastPresent record.Batch
	for b, err := range p.batches(r.folder, 0) {
		if err != nil {
			return err
		}
		if crc, end = updateCRC(crc, b), b.LastOffset()+1; end <= reached {
			resumeAt, lastPresent = resumeAt+int64(len(b)), append(lastPresent[:0], b...)
		}
	}
	if crc != p.CRC || end != p.End {
		return fmt.Errorf("%q is damaged: it does not match %s", p.path(), manifestName)
	}
	r.resumeAt.Store(p.TopicPartition, resumeAt)
	switch {
	case reached == 0 || p.Start == p.End && reached >= p.End: // There is nothing to compare, or nothing to lose.
		return nil
	case lastPresent == nil || lastPresent.LastOffset()+1 < min(reached, p.End):
		return errOtherRecords
	}
	return r.send(ctx, p, slices.Clip(lastPresent)) // The cluster takes it again only if it has the very same.
}

func (r *restore) copyPartition(ctx context.Context, p part) error {
	resumeAt, _ := r.resumeAt.Load(p.TopicPartition)
	var run []byte
	for b, err := range p.batches(r.folder, resumeAt.(int64)) {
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
		case outcome.ErrorCode == kerr.InvalidRequiredAcks.Code:
			return errNotKlamm
		case outcome.ErrorCode == kerr.OffsetOutOfRange.Code:
			return errOtherRecords
		case outcome.ErrorCode != 0 && outcome.ErrorMessage != nil:
			return wire.Errorf(kerr.TypedErrorForCode(outcome.ErrorCode), "%s", *outcome.ErrorMessage)
		default:
			return kerr.ErrorForCode(outcome.ErrorCode)
		}
	})
}
