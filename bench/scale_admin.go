package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/rig"
)

const (
	partitionsOfEach = 10
	// topicsAtOnce keeps a request below the 10,000 metadata records that Kafka allows.
	topicsAtOnce = 100
)

var partitionCounts = sizes{{1000, "1,000 partitions"}, {10_000, "10,000 partitions"}}

var (
	createTime  = twice("CreateTopics until served", elapsed)
	growTime    = twice("CreatePartitions until served", elapsed)
	deleteTime  = twice("DeleteTopics until unlisted", elapsed)
	removalTime = twice("DeleteTopics until files go", elapsed)
)

// adminCall is something that can be asked again and again of all topics. It checks the answer.
type adminCall struct {
	name string
	ask  func(*estate) error
}

// Of wireCalls only the wait for the broker counts, without encoding or decoding. Of toolCalls everything does.
var (
	wireCalls = []adminCall{
		{"Metadata", (*estate).metadata},
		{"DescribeTopicPartitions", (*estate).describePartitions},
		{"DescribeConfigs", (*estate).describeConfigs},
		{"ListOffsets of the end", func(e *estate) error { return e.listOffsets(latestOffset, span(0, partitionsOfEach), 1) }},
		{"ListOffsets by time", func(e *estate) error { return e.listOffsets(1, span(0, partitionsOfEach), 0) }},
		{"DescribeLogDirs", (*estate).describeLogDirs},
		{"OffsetCommit", (*estate).commitOffsets},
		{"OffsetFetch", (*estate).fetchOffsets},
		{"IncrementalAlterConfigs", (*estate).alterConfigs},
	}
	toolCalls = []adminCall{
		{"`Admin.ListTopics`", (*estate).adminTopics},
		{"`Admin.Lag`", (*estate).adminLag},
		{"`klamm topic list`", func(e *estate) error { return e.command(len(e.topics), "topic", "list") }},
		{"`klamm group lag`", func(e *estate) error { return e.command(len(e.topics)*partitionsOfEach, "group", "lag", e.stem) }},
	}
)

const latestOffset = -1

func adminRows() []metric {
	metrics := []metric{createTime, growTime, deleteTime, removalTime}
	for _, c := range slices.Concat(wireCalls, toolCalls) {
		metrics = append(metrics, twice(c.name, elapsed))
	}
	return partitionCounts.rows(metrics...)
}

// timedSocket adds up the time that its user has spent sending and waiting.
type timedSocket struct {
	net.Conn
	spent time.Duration
}

func (s *timedSocket) time(transfer func([]byte) (int, error), p []byte) (int, error) {
	start := time.Now()
	n, err := transfer(p)
	s.spent += time.Since(start)
	return n, err
}

func (s *timedSocket) Read(p []byte) (int, error)  { return s.time(s.Conn.Read, p) }
func (s *timedSocket) Write(p []byte) (int, error) { return s.time(s.Conn.Write, p) }

// estate is many topics with a record in each partition, and a group that has yet to read those.
type estate struct {
	*conn
	ctx         context.Context //nolint:containedctx // That of the trial, as for the connection.
	socket      *timedSocket
	admin       *client.Admin
	addr        string
	stem        string // Of the topics' names. It names the group.
	topics      []string
	retentionMs int // The last that was set.
	commits     int // Each has its number as its metadata.
}

// administer times the life of an estate.
func administer(ctx context.Context, t sizedTrial) error {
	e, err := t.newEstate(ctx)
	if err != nil {
		return err
	}
	defer e.admin.Close()
	once := func(m metric, steps ...func() error) error {
		if err := t.settle(false); err != nil {
			return err
		}
		return t.timeOnce(m, func() error {
			for _, step := range steps {
				if err := retry(ctx, step); err != nil {
					return err
				}
			}
			return nil
		})
	}
	served := func(partitions []int32) func() error {
		return func() error { return e.listOffsets(latestOffset, partitions, 0) }
	}
	if err := once(createTime, e.create, served(span(0, partitionsOfEach))); err != nil {
		return err
	}
	if err := errors.Join(e.populate(), t.awaitFiles(ctx), t.settle(false)); err != nil {
		return err
	}
	if err := e.timeCalls(t); err != nil {
		return err
	}
	if err := once(growTime, e.grow, served(span(partitionsOfEach, 1))); err != nil {
		return err
	}
	var deleting time.Time
	begin := func() error { deleting = time.Now(); return nil }
	if err := once(deleteTime, begin, e.delete, e.checkGone); err != nil {
		return err
	}
	if err := t.broker.awaitRemoval(ctx, e.stem); err != nil || t.broker.processes == nil {
		return err
	}
	t.report(removalTime, since(deleting))
	return nil
}

// awaitFiles returns once each partition with a record has its files. klamm makes those at a checkpoint, and until then
// has less to do than Kafka. The deletion of one topic starts a checkpoint, and the files of another go only at the next.
func (t *trial) awaitFiles(ctx context.Context) error {
	if t.broker.processes == nil {
		return nil
	}
	first, second := "first-"+t.topic, "second-"+t.topic
	for _, topic := range []string{first, second} {
		if err := t.admin.createTopic(kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}); err != nil {
			return err
		}
	}
	if err := errors.Join(t.admin.writeToEach(ctx, second, 1), t.admin.deleteTopic(first)); err != nil {
		return err
	}
	err := retry(ctx, func() error {
		if _, err := os.Stat(filepath.Join(t.broker.processes[0].DataDir, second+"-0")); err != nil {
			return errors.Join(err, kerr.RequestTimedOut)
		}
		return nil
	})
	return errors.Join(err, t.admin.deleteTopic(second), t.broker.awaitRemoval(ctx, second))
}

func (t sizedTrial) newEstate(ctx context.Context) (*estate, error) {
	e := &estate{ctx: ctx, addr: t.broker.addrs[0], stem: t.topic, retentionMs: 1e9}
	for i := range max(t.count/partitionsOfEach, 1) {
		e.topics = append(e.topics, fmt.Sprintf("%s-%04d", e.stem, i))
	}
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", e.addr)
	if err != nil {
		return nil, err
	}
	e.socket = &timedSocket{Conn: socket}
	e.conn = newConn(ctx, e.socket)
	e.admin, err = client.NewAdmin(client.AdminConfig{Brokers: []string{e.addr}})
	return e, err
}

func (e *estate) timeCalls(t sizedTrial) error {
	for i, c := range slices.Concat(wireCalls, toolCalls) {
		got, err := medianSeconds(t.duration/10, func() (time.Duration, error) {
			start, before := time.Now(), e.socket.spent
			if err := c.ask(e); err != nil || i >= len(wireCalls) {
				return time.Since(start), err
			}
			return e.socket.spent - before, nil
		})
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		t.report(twice(c.name, elapsed), got)
	}
	return nil
}

func (e *estate) owns(topic string) bool { return strings.HasPrefix(topic, e.stem+"-") }

func (e *estate) expectEach(what string, got int) error {
	return expectCount(what, got, len(e.topics)*partitionsOfEach)
}

func (e *estate) create() error {
	for topics := range slices.Chunk(e.topics, topicsAtOnce) {
		req := &kmsg.CreateTopicsRequest{TimeoutMillis: requestTimeoutMillis}
		for _, topic := range topics {
			req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: partitionsOfEach, ReplicationFactor: 1})
		}
		resp, err := call[*kmsg.CreateTopicsResponse](e.conn, req)
		code := func(t kmsg.CreateTopicsResponseTopic) int16 { return t.ErrorCode }
		if err := errors.Join(err, succeeded(kmsg.CreateTopics, resp.Topics, len(topics), code)); err != nil {
			return err
		}
	}
	return nil
}

func (e *estate) populate() error {
	batch, err := small.newBatch()
	if err != nil {
		return err
	}
	for topics := range slices.Chunk(e.topics, topicsAtOnce) {
		req := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: requestTimeoutMillis}
		for _, topic := range topics {
			req.Topics = append(req.Topics, produceRequest(topic, span(0, partitionsOfEach), batch).Topics...)
		}
		if _, err := call[*kmsg.ProduceResponse](e.conn, req); err != nil {
			return err
		}
	}
	_, err = e.committedOffset(e.ctx, e.stem, e.topics[0]) // It waits for the coordinator.
	return errors.Join(err, e.listOffsets(latestOffset, span(0, partitionsOfEach), 1))
}

func (e *estate) grow() error {
	req := &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: requestTimeoutMillis}
	for _, topic := range e.topics {
		req.Topics = append(req.Topics, kmsg.CreatePartitionsRequestTopic{Topic: topic, Count: partitionsOfEach + 1})
	}
	resp, err := call[*kmsg.CreatePartitionsResponse](e.conn, req)
	code := func(t kmsg.CreatePartitionsResponseTopic) int16 { return t.ErrorCode }
	return errors.Join(err, succeeded(kmsg.CreatePartitions, resp.Topics, len(e.topics), code))
}

func (e *estate) delete() error {
	resp, err := call[*kmsg.DeleteTopicsResponse](e.conn, &kmsg.DeleteTopicsRequest{TimeoutMillis: requestTimeoutMillis, TopicNames: e.topics})
	code := func(t kmsg.DeleteTopicsResponseTopic) int16 { return t.ErrorCode }
	return errors.Join(err, succeeded(kmsg.DeleteTopics, resp.Topics, len(e.topics), code))
}

// countListed returns how many topics Metadata lists, and how many partitions with a leader.
func (e *estate) countListed() (topics, led int, err error) {
	resp, err := call[*kmsg.MetadataResponse](e.conn, &kmsg.MetadataRequest{Version: 12})
	for _, t := range resp.Topics {
		if t.Topic == nil || !e.owns(*t.Topic) {
			continue
		}
		topics++
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 && p.Leader >= 0 {
				led++
			}
		}
	}
	return topics, led, err
}

func (e *estate) checkGone() error {
	topics, _, err := e.countListed()
	if err == nil && topics > 0 {
		return fmt.Errorf("%d deleted topics are still listed: %w", topics, kerr.LeaderNotAvailable)
	}
	return err
}

func (e *estate) metadata() error {
	_, led, err := e.countListed()
	return errors.Join(err, e.expectEach("partitions with a leader", led))
}

func (e *estate) describePartitions() error {
	led := 0
	for req := kmsg.NewPtrDescribeTopicPartitionsRequest(); ; {
		resp, err := call[*kmsg.DescribeTopicPartitionsResponse](e.conn, req)
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if t.Topic != nil && e.owns(*t.Topic) && p.ErrorCode == 0 && p.LeaderID >= 0 {
					led++
				}
			}
		}
		if err != nil || resp.NextCursor == nil {
			return errors.Join(err, e.expectEach("partitions with a leader", led))
		}
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: resp.NextCursor.Topic, Partition: resp.NextCursor.Partition}
	}
}

// countConfigured returns how many of some topics have a retention that is wanted.
func (e *estate) countConfigured(topics []string, wanted func(retentionMs string) bool) (count int, err error) {
	req := &kmsg.DescribeConfigsRequest{Version: 4}
	for _, topic := range topics {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic})
	}
	resp, err := call[*kmsg.DescribeConfigsResponse](e.conn, req)
	for _, r := range resp.Resources {
		for _, c := range r.Configs {
			if c.Name == "retention.ms" && c.Value != nil && wanted(*c.Value) {
				count++
			}
		}
	}
	return count, err
}

func (e *estate) describeConfigs() error {
	described, err := e.countConfigured(e.topics, func(ms string) bool { return ms != "" })
	return errors.Join(err, expectCount("topics with their settings", described, len(e.topics)))
}

// alterConfigs gives every topic a new value, and waits until the last has it: Kafka answers before its broker knows.
func (e *estate) alterConfigs() error {
	e.retentionMs++
	req := &kmsg.IncrementalAlterConfigsRequest{}
	for _, topic := range e.topics {
		req.Resources = append(req.Resources, kmsg.IncrementalAlterConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new(fmt.Sprint(e.retentionMs))}},
		})
	}
	resp, err := call[*kmsg.IncrementalAlterConfigsResponse](e.conn, req)
	code := func(r kmsg.IncrementalAlterConfigsResponseResource) int16 { return r.ErrorCode }
	if err := errors.Join(err, succeeded(kmsg.IncrementalAlterConfigs, resp.Resources, len(e.topics), code)); err != nil {
		return err
	}
	return retry(e.ctx, func() error {
		altered, err := e.countConfigured(e.topics[len(e.topics)-1:], func(ms string) bool { return ms == fmt.Sprint(e.retentionMs) })
		if err == nil && altered == 0 {
			return fmt.Errorf("the new value is not described: %w", kerr.RequestTimedOut)
		}
		return err
	})
}

// listOffsets checks that some partitions of each topic have the wanted offset at a timestamp.
func (e *estate) listOffsets(timestamp int64, partitions []int32, want int64) error {
	req := &kmsg.ListOffsetsRequest{ReplicaID: -1}
	for _, topic := range e.topics {
		req.Topics = append(req.Topics, offsetsAt(topic, partitions, timestamp))
	}
	resp, err := call[*kmsg.ListOffsetsResponse](e.conn, req)
	right := 0
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				return codeError(kmsg.ListOffsets, p.ErrorCode)
			}
			if p.Offset == want {
				right++
			}
		}
	}
	return errors.Join(err, expectCount("right offsets", right, len(e.topics)*len(partitions)))
}

func offsetsAt(topic string, partitions []int32, timestamp int64) kmsg.ListOffsetsRequestTopic {
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, p := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: timestamp})
	}
	return asked
}

func (e *estate) describeLogDirs() error {
	resp, err := call[*kmsg.DescribeLogDirsResponse](e.conn, &kmsg.DescribeLogDirsRequest{Version: 4})
	dir, err := only(resp.Dirs, err)
	sized := 0
	for _, t := range dir.Topics {
		for _, p := range t.Partitions {
			if e.owns(t.Topic) && p.Size > 0 {
				sized++
			}
		}
	}
	return errors.Join(err, e.expectEach("partitions with a size", sized))
}

// commitOffsets commits for a hundred topics at a time, since Kafka needs a commit to fit in one batch.
func (e *estate) commitOffsets() error {
	e.commits++
	committed, mark := 0, fmt.Sprint(e.commits)
	for topics := range slices.Chunk(e.topics, topicsAtOnce) {
		req := &kmsg.OffsetCommitRequest{Group: e.stem, Generation: -1}
		for _, topic := range topics {
			t := kmsg.OffsetCommitRequestTopic{Topic: topic}
			for _, p := range span(0, partitionsOfEach) {
				t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p, LeaderEpoch: -1, Metadata: &mark})
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := call[*kmsg.OffsetCommitResponse](e.conn, req)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					committed++
				}
			}
		}
	}
	return e.expectEach("offsets committed", committed)
}

func (e *estate) fetchOffsets() error {
	req := &kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{{Group: e.stem, MemberEpoch: -1}}}
	resp, err := call[*kmsg.OffsetFetchResponse](e.conn, req)
	group, err := only(resp.Groups, err)
	fetched, mark := 0, fmt.Sprint(e.commits)
	for _, t := range group.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 && p.Offset == 0 && p.Metadata != nil && *p.Metadata == mark {
				fetched++
			}
		}
	}
	return errors.Join(err, e.expectEach("offsets of the last commit", fetched))
}

func (e *estate) adminTopics() error {
	topics, err := e.admin.ListTopics(e.ctx)
	partitions := 0
	for _, t := range topics {
		if e.owns(t.Name) {
			partitions += len(t.Partitions)
		}
	}
	return errors.Join(err, e.expectEach("partitions", partitions))
}

func (e *estate) adminLag() error {
	lag, err := only(e.admin.Lag(e.ctx, e.stem))
	return errors.Join(err, e.expectEach("records of lag", int(lag.Total)))
}

// command runs klamm's own command, whichever the broker, and checks that it has a line for each topic or partition.
func (e *estate) command(lines int, args ...string) error {
	binary, err := rig.BuildKlamm()
	if err != nil {
		return err
	}
	out, err := rig.Output(exec.CommandContext(e.ctx, binary, append(args, "--brokers", e.addr)...))
	return errors.Join(err, expectCount("lines with a topic", strings.Count(out, e.stem+"-"), lines))
}
