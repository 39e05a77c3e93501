package transactor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/cluster"
	"github.com/klamm-io/klamm/client/internal/membership"
	"github.com/klamm-io/klamm/internal/transport"
)

const (
	maxClientAddPartitionsVersion = 3 // Later ones are for brokers.
	firstFencedCommitVersion      = 3 // Of TxnOffsetCommit: the first that names the member (KIP-447).
	maxCommitByName               = 5
	// firstVersion2 is the version from which EndTxn and TxnOffsetCommit mean version 2 of the protocol.
	firstVersion2 = 5
)

// Transaction is one transaction, as its coordinator sees it. It is safe for concurrent use.
type Transaction struct {
	Producer Producer
	// Version2 means that partitions join by being written to, and that each transaction has an epoch of its own.
	Version2 bool

	transactor *Transactor
	opened     atomic.Bool // The coordinator has acknowledged an addition.
}

// versioned bounds a request to the versions that belong to the transaction's protocol.
func (x *Transaction) versioned(req kmsg.Request, lowest int16) transport.Request {
	if x.Version2 {
		return transport.Request{Request: req, Min: firstVersion2}
	}
	return transport.Request{Request: req, Min: lowest, Max: firstVersion2 - 1}
}

// AddPartitions must come before the first write to each of them, unless the transaction is of version 2.
func (x *Transaction) AddPartitions(ctx context.Context, partitions []cluster.TopicPartition) error {
	t := x.transactor
	req := &kmsg.AddPartitionsToTxnRequest{TransactionalID: t.config.ID, ProducerID: x.Producer.ID, ProducerEpoch: x.Producer.Epoch}
	for _, tp := range slices.SortedFunc(slices.Values(partitions), cluster.TopicPartition.Compare) {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != tp.Topic {
			req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: tp.Topic})
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, tp.Partition)
	}
	bounded := transport.Request{Request: req, Max: maxClientAddPartitionsVersion}
	_, err := call(ctx, t, t.route(), bounded, func(r *kmsg.AddPartitionsToTxnResponse) error {
		var v verdict
		for _, topic := range r.Topics {
			for _, p := range topic.Partitions {
				v.add(topic.Topic, p.ErrorCode)
			}
		}
		return v.of(len(partitions))
	})
	if err != nil {
		return fmt.Errorf("add partitions to the transaction: %w", err)
	}
	x.opened.Store(true)
	return nil
}

// CommitOffsets makes offsets part of the transaction. The group refuses those of a member whose credentials are old.
func (x *Transaction) CommitOffsets(ctx context.Context, group string, member membership.Credentials, offsets map[cluster.TopicPartition]membership.Offset) error {
	if !x.Version2 {
		if err := x.addGroup(ctx, group); err != nil {
			return fmt.Errorf("add group %q to the transaction: %w", group, err)
		}
	}
	req := x.versioned(x.commitRequest(group, member, offsets), firstFencedCommitVersion)
	names := map[[16]byte]string{}
	for tp, offset := range offsets {
		if names[offset.TopicID] = tp.Topic; x.Version2 && offset.TopicID == [16]byte{} {
			req.Max = maxCommitByName
		}
	}
	var gone error
	_, err := call(ctx, x.transactor, cluster.GroupCoordinator(group, transport.Commit), req, func(r *kmsg.TxnOffsetCommitResponse) error {
		var v verdict
		for _, topic := range r.Topics {
			for _, p := range topic.Partitions {
				v.add(cmp.Or(topic.Topic, names[topic.TopicID]), p.ErrorCode)
			}
		}
		// A deleted topic does not come back, though its error says that it may.
		if errors.Is(v.err, kerr.UnknownTopicOrPartition) || errors.Is(v.err, kerr.UnknownTopicID) {
			gone = v.err
			return nil
		}
		return v.of(len(offsets))
	})
	if err = cmp.Or(err, gone); err != nil {
		return fmt.Errorf("commit the offsets of group %q: %w", group, err)
	}
	return nil
}

func (x *Transaction) addGroup(ctx context.Context, group string) error {
	t := x.transactor
	req := &kmsg.AddOffsetsToTxnRequest{TransactionalID: t.config.ID, ProducerID: x.Producer.ID, ProducerEpoch: x.Producer.Epoch, Group: group}
	_, err := call(ctx, t, t.route(), req, func(r *kmsg.AddOffsetsToTxnResponse) error { return cluster.Refusal(r.ErrorCode, nil) })
	if err == nil {
		x.opened.Store(true)
	}
	return err
}

func (x *Transaction) commitRequest(group string, member membership.Credentials, offsets map[cluster.TopicPartition]membership.Offset) *kmsg.TxnOffsetCommitRequest {
	req := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: x.transactor.config.ID, ProducerID: x.Producer.ID, ProducerEpoch: x.Producer.Epoch,
		Group: group, MemberID: member.MemberID, InstanceID: member.InstanceID, Generation: member.Generation,
	}
	noMetadata := new("")
	for _, tp := range slices.SortedFunc(maps.Keys(offsets), cluster.TopicPartition.Compare) {
		at := offsets[tp]
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != tp.Topic || req.Topics[n-1].TopicID != at.TopicID {
			req.Topics = append(req.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: tp.Topic, TopicID: at.TopicID})
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
			Partition: tp.Partition, Offset: at.Offset, LeaderEpoch: at.LeaderEpoch, Metadata: noMetadata,
		})
	}
	return req
}

// verdict sums up a reply that answers for each partition, to a request that must succeed as a whole.
type verdict struct {
	answers int
	err     error
}

// add keeps the first error that says why: the other partitions of a refused request are only "not attempted".
func (v *verdict) add(topic string, code int16) {
	if v.answers++; code != 0 && (v.err == nil || errors.Is(v.err, kerr.OperationNotAttempted)) {
		v.err = fmt.Errorf("topic %q: %w", topic, cluster.Refusal(code, nil))
	}
}

func (v *verdict) of(partitions int) error {
	if v.err == nil && v.answers < partitions {
		return fmt.Errorf("%w: the reply leaves out a partition", transport.ErrProtocol)
	}
	return v.err
}
