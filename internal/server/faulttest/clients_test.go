package faulttest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-io/klamm/internal/checker"
)

// The workload's groups, and the static member of the first.
const (
	readers        = "readers"
	visitors       = "visitors"
	readerInstance = "reader"
)

func valueOf(r checker.Record, padding int) []byte {
	value := binary.BigEndian.AppendUint32(nil, uint32(r.Producer))
	value = binary.BigEndian.AppendUint32(value, uint32(r.Number))
	return append(value, bytes.Repeat([]byte{'.'}, padding)...)
}

func recordOf(r *kgo.Record) checker.Record {
	return checker.Record{Producer: int(binary.BigEndian.Uint32(r.Value)), Number: int(binary.BigEndian.Uint32(r.Value[4:]))}
}

func (w *workload) newProducer(t topic) *client {
	return w.newClient(
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(t.batchBytes),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.StopProducerOnDataLossDetected(),
	)
}

// produce sends a burst of records, and waits until all are acknowledged.
func (c *client) produce(t topic) error {
	count := 1 + c.random.IntN(t.burst)
	outcomes := make(chan error, count)
	for range count {
		record := checker.Record{Producer: c.id, Number: c.steps}
		c.steps++
		r := &kgo.Record{Topic: t.name, Partition: c.random.Int32N(t.partitions), Value: valueOf(record, c.random.IntN(t.valueBytes))}
		if t.keys > 0 {
			r.Key = []byte(strconv.Itoa(c.random.IntN(t.keys)))
		}
		partition := t.partition(r.Partition)
		c.w.history.Add(checker.Event{Kind: checker.Send, Partition: partition, Record: record, Key: string(r.Key)})
		c.Produce(context.Background(), r, func(r *kgo.Record, err error) {
			if err == nil {
				c.w.history.Add(checker.Event{Kind: checker.Ack, Partition: partition, Record: record, Offset: r.Offset})
				c.w.acks.Add(1)
			}
			outcomes <- err
		})
	}
	// A context would not do: an idempotent producer never gives up a batch that it has sent.
	timeout := time.After(patience)
	for range count {
		select {
		case err := <-outcomes:
			if err != nil {
				return fmt.Errorf("produce to %s: %w", t.name, err)
			}
		case <-timeout:
			return fmt.Errorf("produce to %s: no acknowledgement in %v", t.name, patience)
		}
	}
	return nil
}

func (w *workload) newConsumer() *client {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 9) // The last that takes topics by name.
	return w.newClient(
		kgo.ConsumerGroup(readers), kgo.ConsumeTopics(plain.name, keyed.name, bulk.name), kgo.DisableAutoCommit(),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()), kgo.InstanceID(readerInstance), kgo.MaxVersions(versions),
	)
}

// consume reads what has come and commits it. It first asks what is committed, since a commit would hide a lost one.
func (c *client) consume() error {
	fetches := c.PollFetches(c.w.stopping)
	for _, failed := range fetches.Errors() {
		if _, lost := errors.AsType[*kgo.ErrDataLoss](failed.Err); lost {
			return failed.Err
		}
	}
	var commits []checker.Event
	// CommitRecords would hold a mutex while it waits, which stops the clock of a synctest bubble.
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.InstanceID = readers, new(readerInstance)
	req.MemberID, req.Generation = c.GroupMetadata()
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		partition := topic{name: p.Topic}.partition(p.Partition)
		for _, r := range p.Records {
			c.w.history.Add(checker.Event{Kind: checker.Read, Partition: partition, Record: recordOf(r), Offset: r.Offset})
		}
		if n := len(p.Records); n > 0 && p.Records[n-1].Offset >= c.committed[partition] {
			c.committed[partition] = p.Records[n-1].Offset + 1
			commits = append(commits, checker.Event{Group: readers, Partition: partition, Offset: c.committed[partition]})
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{
				Topic: p.Topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
					{Partition: p.Partition, Offset: c.committed[partition], LeaderEpoch: -1},
				},
			})
		}
	})
	if err := c.fetchCommits(readers, lasting...); err != nil || len(commits) == 0 {
		return err
	}
	c.note(checker.Commit, commits...)
	if resp, err := req.RequestWith(c.w.stopping, c); err == nil {
		for i, t := range resp.Topics {
			if t.Partitions[0].ErrorCode == 0 { // Otherwise the group may have moved on.
				c.note(checker.Committed, commits[i])
			}
		}
	}
	return nil
}

func (c *client) note(kind checker.Kind, events ...checker.Event) {
	for _, e := range events {
		e.Kind = kind
		c.w.history.Add(e)
	}
}

func (c *client) fetchCommits(group string, topics ...topic) error {
	return c.insist("fetch the offsets of "+group, func(ctx context.Context) error {
		fetched, err := c.admin.FetchOffsets(ctx, group)
		if err := cmp.Or(err, fetched.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return err
		}
		for _, t := range topics {
			for n := range t.partitions {
				offset := int64(-1)
				if found, ok := fetched.Lookup(t.name, n); ok {
					offset = found.At
				}
				c.note(checker.FetchCommit, checker.Event{Group: group, Partition: t.partition(n), Offset: offset})
			}
		}
		return nil
	})
}

// trim deletes some of the oldest records of a partition. It leaves plain's first one whole, so that no loss can hide there.
func (c *client) trim() error {
	t, n := bulk, int32(0)
	if c.random.IntN(2) == 0 {
		t, n = plain, 1+c.random.Int32N(plain.partitions-1)
	}
	starts, ends, err := c.bounds(t)
	if err != nil {
		return err
	}
	trim := checker.Event{Partition: t.partition(n), Offset: starts[n] + c.random.Int64N(ends[n]-starts[n]+1)}
	c.note(checker.Trim, trim)
	return c.insist("delete records of "+trim.Partition, func(ctx context.Context) error {
		deleted, err := c.admin.DeleteRecords(ctx, kadm.OffsetsList{{Topic: t.name, Partition: n, At: trim.Offset}}.Offsets())
		if err = cmp.Or(err, deleted.Error()); err == nil {
			c.note(checker.Trimmed, trim)
		}
		return err
	})
}

// bounds returns the first and the next offset of each partition.
func (c *client) bounds(t topic) (starts, ends []int64, err error) {
	list := func(list func(context.Context, ...string) (kadm.ListedOffsets, error)) ([]int64, error) {
		offsets := make([]int64, t.partitions)
		return offsets, c.insist("list the offsets of "+t.name, func(ctx context.Context) error {
			listed, err := list(ctx, t.name)
			if err = cmp.Or(err, listed.Error()); err == nil {
				listed.Each(func(o kadm.ListedOffset) { offsets[o.Partition] = o.Offset })
			}
			return err
		})
	}
	if starts, err = list(c.admin.ListStartOffsets); err != nil {
		return nil, nil, err
	}
	ends, err = list(c.admin.ListEndOffsets)
	return starts, ends, err
}

func (c *client) askForProducerID() error {
	return c.insist("ask for a producer id", func(ctx context.Context) error {
		resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, c)
		if err != nil {
			return err
		}
		if resp.ErrorCode == 0 {
			c.note(checker.Grant, checker.Event{ProducerID: resp.ProducerID})
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

// passThroughTopic creates, fills, checks and deletes a topic. It always has the same name,
// so that a record or a commit that outlives a deletion shows up as a phantom.
func (c *client) passThroughTopic() error {
	t := passing
	c.steps++
	t.life = c.steps
	if err := c.create(t); err != nil {
		return err
	}
	// A client remembers a topic's id, so each life needs a new one.
	visitor := c.w.newProducer(t)
	defer visitor.Close()
	for _, step := range []func(topic) error{visitor.checkVisits, visitor.produce, visitor.commitVisit, visitor.produce} {
		if err := step(t); err != nil {
			return err
		}
	}
	c.w.pause(4 * c.w.pace)
	return cmp.Or(visitor.scan(t), visitor.checkVisits(t), c.delete(t))
}

func (c *client) checkVisits(t topic) error { return c.fetchCommits(visitors, t) }

func (c *client) commitVisit(t topic) error {
	commit := checker.Event{Group: visitors, Partition: t.partition(0), Offset: int64(t.life)}
	c.note(checker.Commit, commit)
	return c.insist("commit in "+t.name, func(ctx context.Context) error {
		err := c.admin.CommitAllOffsets(ctx, visitors, kadm.OffsetsList{{Topic: t.name, At: commit.Offset, LeaderEpoch: -1}}.Offsets())
		if err == nil {
			c.note(checker.Committed, commit)
		}
		return err
	})
}

// create and delete take it that an attempt whose reply was lost has done the work.
func (c *client) create(t topic) error {
	settings := map[string]*string{}
	for key, value := range t.settings {
		settings[key] = &value
	}
	return c.insist("create "+t.name, func(ctx context.Context) error {
		_, err := c.admin.CreateTopic(ctx, t.partitions, 1, settings, t.name)
		return unless(err, kerr.TopicAlreadyExists)
	})
}

func (c *client) delete(t topic) error {
	return c.insist("delete "+t.name, func(ctx context.Context) error {
		_, err := c.admin.DeleteTopic(ctx, t.name)
		return unless(err, kerr.UnknownTopicOrPartition)
	})
}

func unless(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// scan reads all of a topic to which nobody is writing.
func (c *client) scan(t topic) error {
	next, ends, err := c.bounds(t)
	if err != nil {
		return err
	}
	reader := c.w.newClient(kgo.ConsumeTopics(t.name), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
	defer reader.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	entries := make([][]checker.Entry, t.partitions)
	for !slices.Equal(next, ends) {
		if ctx.Err() != nil {
			return fmt.Errorf("scan %s: got to offsets %d of %d", t.name, next, ends)
		}
		for r := range reader.PollFetches(ctx).RecordsAll() {
			entries[r.Partition] = append(entries[r.Partition], checker.Entry{Offset: r.Offset, Record: recordOf(r)})
			next[r.Partition] = r.Offset + 1
		}
	}
	for n := range t.partitions {
		c.note(checker.Scan, checker.Event{Partition: t.partition(n), Entries: entries[n]})
	}
	return nil
}
