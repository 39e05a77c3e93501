package fetcher

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/transport"
)

// Versions of Fetch.
const (
	minFetchVersion    = 4 // The first with record batches.
	maxFetchByName     = 12
	maxFetchVersion    = 18
	magicPosition      = 16 // In a batch, and in the messages that came before batches.
	firstBatchingMagic = 2
)

// staleLeaderAttempts is how often a leader that seems out of date is asked before it is believed. The epoch in a
// commit may instead be from an earlier life of the topic.
const staleLeaderAttempts = 7

var errOldFormat = errors.New("it is in the message format of Kafka 0.10 or older")

// fetch sends one Fetch, and hands its reply to the streams.
func (f *Fetcher) fetch(ctx context.Context, src *source, fl *flight) {
	req := src.session.request(fl.asks, min(f.config.PartitionBytes, fl.maxBytes))
	req.MinBytes, req.MaxBytes = int32(min(f.config.MinBytes, fl.maxBytes)), int32(fl.maxBytes)
	req.MaxWaitMillis, req.Rack = int32(fl.maxWait.Milliseconds()), fl.rack
	req.IsolationLevel = f.config.isolationLevel()
	bounded := transport.Request{Request: req, Min: minFetchVersion, Max: maxFetchByName}
	if src.session.byID {
		bounded.Max = maxFetchVersion
	}
	answer, err := f.cluster.Network().Do(ctx, transport.Target{Node: fl.node, Purpose: transport.Fetch}, bounded)
	resp, _ := answer.(*kmsg.FetchResponse)
	if err == nil {
		err = cluster.Refusal(resp.ErrorCode, nil)
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.replan()
	src.flight = nil
	switch {
	case err == nil:
		src.session.advance(resp.SessionID)
		src.retry, f.lastErr = retry{}, nil
		f.absorb(src, resp)
	case fl.cut || req.SessionEpoch != 0 && sessionLost(err):
		src.session.reset()
	default:
		src.session.reset()
		f.requestFailed(src, fl.asks, err)
	}
}

func sessionLost(err error) bool {
	return errors.Is(err, kerr.FetchSessionIDNotFound) || errors.Is(err, kerr.InvalidFetchSessionEpoch) ||
		errors.Is(err, kerr.FetchSessionTopicIDError) || errors.Is(err, kerr.InconsistentTopicID)
}

func (f *Fetcher) absorb(src *source, resp *kmsg.FetchResponse) {
	f.totals.Fetches++
	memory := &reply{source: src}
	var hints []cluster.Hint
	overtaken := false // A stream has moved since it was asked for, so the next Fetch will differ.
	for i := range resp.Topics {
		topic := src.session.name(&resp.Topics[i])
		for j := range resp.Topics[i].Partitions {
			p := &resp.Topics[i].Partitions[j]
			memory.bytes += len(p.RecordBatches)
			a, asked := src.session.partitions[TopicPartition{Topic: topic, Partition: p.Partition}]
			if !asked || !a.current() {
				overtaken = overtaken || asked
				continue
			}
			f.absorbPartition(a, p, memory)
			if leader := p.CurrentLeader; p.ErrorCode != 0 && leader.LeaderID >= 0 && leader.LeaderEpoch > a.leaderEpoch {
				hints = append(hints, cluster.Hint{Topic: topic, Partition: p.Partition, Leader: leader.LeaderID, LeaderEpoch: leader.LeaderEpoch})
			}
		}
	}
	f.totals.FetchedBytes += int64(memory.bytes)
	if memory.chunks > 0 {
		src.heldBytes += memory.bytes
		f.changed.Broadcast()
	} else if memory.bytes > 0 && !overtaken {
		src.retry.failed(f.config.Backoff) // Nothing in it was of use, and asking again may bring the same.
	}
	if len(hints) > 0 {
		f.cluster.ApplyHints(hints, cluster.BrokersAt(resp.Brokers))
	}
}

func (f *Fetcher) absorbPartition(a ask, p *kmsg.FetchResponseTopicPartition, memory *reply) {
	s := a.stream
	disowned := p.ErrorCode == kerr.OffsetOutOfRange.Code || p.ErrorCode == 0 && p.DivergingEpoch.EndOffset >= 0
	switch {
	case a.ofFollower && (disowned || p.ErrorCode != 0): // It may only be behind.
		f.backToLeader(s)
	case disowned && a.behind() && s.retry.failures < staleLeaderAttempts:
		f.refused(s, cluster.Refusal(kerr.UnknownLeaderEpoch.Code, nil))
	case p.ErrorCode == kerr.OffsetOutOfRange.Code:
		s.outOfRange = true
	case p.ErrorCode != 0:
		f.refused(s, cluster.Refusal(p.ErrorCode, nil))
	case p.DivergingEpoch.EndOffset >= 0:
		f.diverged(s, p.DivergingEpoch)
	default:
		s.retry, s.highWatermark, s.end = retry{}, p.HighWatermark, p.LastStableOffset
		if f.config.ReadUncommitted {
			s.end, p.AbortedTransactions = p.HighWatermark, nil
		}
		if p.PreferredReadReplica >= 0 && !a.ofFollower && f.config.Rack != "" {
			a.refer(p.PreferredReadReplica)
		}
		batches, err := s.scan(p.RecordBatches)
		if len(batches) > 0 {
			s.chunks = append(s.chunks, chunk{batches: batches, aborted: abortedBatches(batches, p.AbortedTransactions), reply: memory})
			s.served = f.totals.Fetches
			memory.chunks++
			f.offer(s)
		}
		if err != nil {
			f.setFault(s, corrupt(s.TopicPartition, s.next, err))
		}
	}
}

// behind reports whether a commit has shown a later leader epoch than that of the leader which is asked (KIP-320).
func (a *ask) behind() bool { return a.leaderEpoch >= 0 && a.lastEpoch > a.leaderEpoch }

// diverged deals with a leader whose log does not have our last epoch up to our offset (KIP-320, KIP-595).
func (f *Fetcher) diverged(s *Stream, at kmsg.FetchResponseTopicPartitionDivergingEpoch) {
	// The leader names its last epoch that is not above ours. What we have read of any later one is not in its log.
	end := at.EndOffset
	for i, start := range s.epochs {
		if i > 0 && start.epoch > at.Epoch {
			end = min(end, start.offset)
		}
	}
	if end < s.next {
		f.setFault(s, &DataLossError{Topic: s.Topic, Partition: s.Partition, Offset: s.next, Resume: end, Truncated: true})
		return
	}
	s.epochs = nil // The epoch came from a commit, and was not that of a record.
}

// scan returns the whole batches at the start of data, and moves next past them. A broker may cut the last one short.
// Their CRCs are left to the reader, which is about to bring the bytes into its cache anyway.
func (s *Stream) scan(data []byte) ([]byte, error) {
	start, rest := s.next, data
	var err error
	for len(rest) > 0 {
		var b record.Batch
		if b, rest, err = record.Split(rest); err != nil {
			break
		}
		if b.LastOffset() >= s.next {
			s.epochs.add(b.LeaderEpoch(), max(b.BaseOffset(), s.next))
			s.next = b.LastOffset() + 1
		}
	}
	switch {
	case len(rest) > magicPosition && rest[magicPosition] < firstBatchingMagic:
		err = errOldFormat
	case errors.Is(err, record.ErrShort):
		err = nil
	}
	if s.reached = max(s.reached, s.next); s.next == start {
		return nil, err
	}
	return data[:len(data)-len(rest)], err
}
