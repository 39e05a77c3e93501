package fetcher

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

// Position is a place in a partition. The zero value is the start of its log.
type Position struct {
	kind  positionKind
	value int64
}

type positionKind int8

const (
	earliest positionKind = iota
	latest
	exact
	byTime
)

// The times by which ListOffsets means the ends of a log.
const (
	latestTimestamp   = -1
	earliestTimestamp = -2
)

// Latest is the end of the log, as far as it can be read.
func Latest() Position { return Position{kind: latest} }

// At is an offset.
func At(offset int64) Position { return Position{kind: exact, value: offset} }

// Since is the first record whose timestamp is t or later, or else the end of the log.
func Since(t time.Time) Position { return Position{kind: byTime, value: max(t.UnixMilli(), 0)} }

// Check fails if p cannot be in any log.
func (p Position) Check() error {
	if p.value < 0 {
		return fmt.Errorf("offset %d is negative; use FromEarliest or FromLatest for the ends of a log", p.value)
	}
	return nil
}

type listedOffsets map[TopicPartition]kmsg.ListOffsetsResponseTopicPartition

func (f *Fetcher) startLookup(ctx context.Context, src *source) {
	src.lookingUp = true
	node, asks := src.node, src.unlocated
	f.tasks.Go(func() {
		found, err := f.lookUp(ctx, node, asks)

		f.mu.Lock()
		defer f.mu.Unlock()
		defer f.replan()
		src.lookingUp = false
		if err != nil {
			f.requestFailed(src, asks, err)
			return
		}
		f.lastErr = nil
		for _, a := range asks {
			if a.current() {
				f.absorbOffset(a.stream, found)
			}
		}
		f.changed.Broadcast()
	})
}

// lookUp turns positions into offsets. For a time it asks for the end of the log first, so that if there is no record
// that late, one that arrives between the two requests is not skipped.
func (f *Fetcher) lookUp(ctx context.Context, node transport.Node, asks []ask) (listedOffsets, error) {
	var timed []ask
	for _, a := range asks {
		if a.from.kind == byTime {
			timed = append(timed, a)
		}
	}
	found, err := f.listOffsets(ctx, node, asks, func(p Position) int64 {
		if p.kind == earliest {
			return earliestTimestamp
		}
		return latestTimestamp
	})
	if err != nil || len(timed) == 0 {
		return found, err
	}
	atTime, err := f.listOffsets(ctx, node, timed, func(p Position) int64 { return p.value })
	for _, a := range timed {
		tp := a.stream.TopicPartition
		if p, ok := atTime[tp]; !ok {
			delete(found, tp)
		} else if p.ErrorCode != 0 || p.Offset >= 0 {
			found[tp] = p
		}
	}
	return found, err
}

func (f *Fetcher) listOffsets(ctx context.Context, node transport.Node, asks []ask, timestamp func(Position) int64) (listedOffsets, error) {
	req, index := kmsg.NewPtrListOffsetsRequest(), map[string]int{}
	req.IsolationLevel = f.config.isolationLevel()
	for _, a := range asks {
		i, ok := index[a.stream.Topic]
		if !ok {
			i, index[a.stream.Topic] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: a.stream.Topic})
		}
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.Timestamp = a.stream.Partition, a.leaderEpoch, timestamp(a.from)
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, p)
	}
	resp, err := f.cluster.Network().Do(ctx, transport.Target{Node: node}, transport.Request{Request: req, Min: 2, Max: 10})
	if err != nil {
		return nil, err
	}
	found := listedOffsets{}
	for _, topic := range resp.(*kmsg.ListOffsetsResponse).Topics {
		for _, p := range topic.Partitions {
			found[TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = p
		}
	}
	return found, nil
}

func (f *Fetcher) absorbOffset(s *Stream, found listedOffsets) {
	p, ok := found[s.TopicPartition]
	if !ok || p.ErrorCode == 0 && p.Offset < 0 {
		p.ErrorCode = kerr.OffsetNotAvailable.Code
	}
	switch {
	case p.ErrorCode != 0:
		f.refused(s, cluster.Refusal(p.ErrorCode, nil))
	case !s.located:
		s.locate(p.Offset)
	case !s.outOfRange:
	case p.Offset == s.next:
		// The offset is good, so the leader did not know its epoch.
		s.outOfRange, s.epochs = false, nil
		s.retry.failed(f.config.Backoff)
	case s.from.kind == earliest && s.reached == s.start && p.Offset > s.next:
		// Retention moved the start before anything was fetched, and the start is what was asked for.
		s.outOfRange = false
		s.locate(p.Offset)
	default:
		f.setFault(s, &DataLossError{Topic: s.Topic, Partition: s.Partition, Offset: s.next, Resume: p.Offset})
	}
}
