package sharefetcher

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	// briefWait is the longest that a fetch waits while it may hold up an acknowledgement, or the answer to one.
	// It cannot be cut short, because the session would end with the connection.
	briefWait = 25 * time.Millisecond
	// limitRecords asks the leader not to round up to whole batches (KIP-1206).
	limitRecords = 1
)

var errOldBroker = fmt.Errorf("locks can be renewed only from Kafka 4.2 on: %w", kerr.UnsupportedVersion)

// fetch acquires records, and takes the acknowledgements along.
func (src *source) fetch() {
	f := src.fetcher
	src.sent, src.acks = src.acks, nil
	reply, ok := exchange(src, src.fetchRequest(), func(r *kmsg.ShareFetchResponse) error { return cluster.Refusal(r.ErrorCode, r.ErrorMessage) })
	if src.demanded = false; !ok {
		return
	}
	all, fruitful := answers{}, false
	var hints []cluster.Hint
	var obstacle error
	for _, t := range reply.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			from, asked := src.inSession[address{t.TopicID, p.Partition}]
			if !asked {
				continue
			}
			all[from.address()] = cluster.Refusal(p.AcknowledgeErrorCode, p.AcknowledgeErrorMessage)
			switch err := cluster.Refusal(p.ErrorCode, p.ErrorMessage); {
			case err != nil:
				obstacle = fmt.Errorf("topic %q partition %d: %w", from.topic, from.number, err)
				if src.refused(obstacle); moved(err) && p.CurrentLeader.LeaderID >= 0 {
					hints = append(hints, cluster.Hint{Topic: from.topic, Partition: from.number, Leader: p.CurrentLeader.LeaderID, LeaderEpoch: p.CurrentLeader.LeaderEpoch})
				}
			case len(p.AcquiredRecords) > 0:
				src.acquire(from, p, reply)
				fruitful = true
			}
		}
	}
	if fruitful { // One partition's trouble must not slow the others.
		src.troubled, src.retryAt = false, time.Time{}
	}
	src.confirm(all)
	if len(hints) > 0 {
		f.cluster.ApplyHints(hints, cluster.BrokersAt(reply.NodeEndpoints))
	}
}

// fetchRequest names only the partitions that are new to the session, leave it, or have acknowledgements.
func (src *source) fetchRequest() *kmsg.ShareFetchRequest {
	config, size := &src.fetcher.config, int32(src.fetcher.fetchSize())
	wait := config.MaxWait
	if len(src.leases) > 0 || len(src.sent) > 0 {
		wait = min(wait, briefWait)
	}
	req := &kmsg.ShareFetchRequest{
		GroupID: &config.Group, MemberID: &config.MemberID, ShareSessionEpoch: src.epoch,
		MaxWaitMillis: int32(wait.Milliseconds()), MinBytes: 1, MaxBytes: int32(config.MaxBytes),
		MaxRecords: size, BatchSize: size, ShareAcquireMode: limitRecords,
	}
	named, forgotten := byPartition(src.sent), map[[16]byte][]int32{}
	for p := range src.assigned {
		if _, ok := src.inSession[p.address()]; !ok {
			src.inSession[p.address()] = p
			named.add(p)
		}
	}
	for at, p := range src.inSession {
		if !src.assigned[p] {
			delete(src.inSession, at)
			forgotten[at.topicID] = append(forgotten[at.topicID], at.number)
		}
	}
	for id, partitions := range named {
		t := kmsg.ShareFetchRequestTopic{TopicID: id}
		for number, acks := range partitions {
			t.Partitions = append(t.Partitions, kmsg.ShareFetchRequestTopicPartition{
				Partition: number, AcknowledgementBatches: encode[kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch](acks),
			})
		}
		req.Topics = append(req.Topics, t)
	}
	for id, numbers := range forgotten {
		req.ForgottenTopicsData = append(req.ForgottenTopicsData, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: id, Partitions: numbers})
	}
	return req
}

// acquire puts a partition's part of a reply in line for the loops.
func (src *source) acquire(from partition, p *kmsg.ShareFetchResponseTopicPartition, reply *kmsg.ShareFetchResponse) {
	f, now := src.fetcher, time.Now()
	count, ok := sortRanges(p.AcquiredRecords)
	if !ok || reply.AcquisitionLockTimeoutMillis <= 0 {
		f.fail(fmt.Errorf("topic %q partition %d: %w: the reply has impossible locks", from.topic, from.number, transport.ErrProtocol))
		return
	}
	l := &lease{partition: from, source: src, unread: p.AcquiredRecords, batches: p.Records, bytes: len(p.Records), progressAt: now}
	l.locked(now, time.Duration(reply.AcquisitionLockTimeoutMillis)*time.Millisecond)
	if reply.Version < renewVersion {
		l.unrenewable = errOldBroker
	}
	src.leases, src.bufferedBytes = append(src.leases, l), src.bufferedBytes+l.bytes
	f.ready, f.buffered = append(f.ready, l), f.buffered+count
}

// sortRanges returns how many offsets the ranges have, and whether they make sense.
func sortRanges(ranges []acquired) (count int, ok bool) {
	slices.SortFunc(ranges, func(x, y acquired) int { return cmp.Compare(x.FirstOffset, y.FirstOffset) })
	last := int64(-1)
	for _, r := range ranges {
		if r.FirstOffset <= last || r.LastOffset < r.FirstOffset || r.LastOffset == math.MaxInt64 || r.LastOffset-r.FirstOffset >= int64(math.MaxInt32-count) {
			return 0, false
		}
		last, count = r.LastOffset, count+int(r.LastOffset-r.FirstOffset+1)
	}
	return count, true
}
