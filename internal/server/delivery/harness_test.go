package delivery_test

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/nodetest"
	"github.com/klamm-io/klamm/internal/server/share"
	"github.com/klamm-io/klamm/internal/testcluster"
)

const (
	jobs    = "jobs"
	workers = "workers"
)

// The brokers of a trial. Only the first two keep jobs, and only the third the group and its state.
const leader, follower, coordinator, bystander int32 = 1, 2, 3, 4

// trial is a cluster in a bubble, with a topic and a share group.
type trial struct {
	*testcluster.Cluster
	t       *testing.T
	topicID [16]byte
	members int
}

// try runs a test on four brokers and a controller. Each setting is KEY=VALUE.
func try(t *testing.T, test func(*trial), settings ...string) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		all := map[string]string{"min.insync.replicas": "1"}
		maps.Copy(all, settingsOf(settings))
		c := &trial{Cluster: testcluster.Start(t, testcluster.Options{Nodes: 4, Controllers: 1, Settings: all}), t: t}
		c.CreateTopics(
			klamm.TopicSpec{Name: jobs, Replicas: [][]int32{{leader, follower}, {leader, follower}}},
			klamm.TopicSpec{Name: metadata.ShareStateTopic, Replicas: [][]int32{{coordinator}}},
			klamm.TopicSpec{Name: metadata.OffsetsTopic, Replicas: [][]int32{{coordinator}}},
		)
		c.topicID = c.Newest().Topic(jobs).ID
		c.configure("share.auto.offset.reset=earliest")
		test(c)
	})
}

func settingsOf(pairs []string) map[string]string {
	settings := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		settings[key] = value
	}
	return settings
}

func (c *trial) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *trial) equal(what string, got, want any) {
	c.t.Helper()
	if !reflect.DeepEqual(got, want) {
		c.t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func (c *trial) configure(settings ...string) {
	c.t.Helper()
	for key, value := range settingsOf(settings) {
		c.must(c.Admin().AlterGroupConfigs(c.t.Context(), workers, klamm.SetConfig(key, value)))
	}
	time.Sleep(time.Second) // Until every broker has heard.
}

func (c *trial) dial(id int32) *nodetest.Conn {
	c.t.Helper()
	conn, err := c.Dial(c.t.Context(), "tcp", c.Addr(id))
	c.must(err)
	return nodetest.NewConn(c.t, conn)
}

// fill stores a batch of so many records.
func (c *trial) fill(partition int32, records int, value []byte) {
	c.t.Helper()
	var b record.Builder
	for range records {
		b.Add(time.Now().UnixMilli(), nil, value)
	}
	reply := nodetest.Ask[*kmsg.ProduceResponse](c.dial(c.Leader(jobs, partition)), &kmsg.ProduceRequest{
		Version: 12, Acks: -1, TimeoutMillis: 60_000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: jobs, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: b.Build()}}}},
	})
	c.must(kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode))
}

// awaitFailover waits until the follower leads partition 0.
func (c *trial) awaitFailover() {
	c.t.Helper()
	c.Await("a new leader", func() error {
		if c.Partition(jobs, 0).Leader != follower {
			return kerr.LeaderNotAvailable
		}
		return nil
	})
	c.Leader(jobs, 0)
}

// awaitLag waits until the group's lag in partition 0 is as given.
func (c *trial) awaitLag(want int64) {
	c.t.Helper()
	c.Await(fmt.Sprint("a lag of ", want), func() error {
		if got := c.lag(); got != want {
			return fmt.Errorf("it is %d", got)
		}
		return nil
	})
}

func (c *trial) lag() int64 {
	conn := c.dial(c.Leader(jobs, 0))
	defer conn.Close()
	group := nodetest.Ask[*kmsg.DescribeShareGroupOffsetsResponse](conn, &kmsg.DescribeShareGroupOffsetsRequest{
		Version: 1, Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: workers}},
	}).Groups[0]
	if len(group.Topics) == 0 {
		return -1
	}
	return group.Topics[0].Partitions[0].Lag
}

// member is a share session with one broker, of partition 0 unless partitions says otherwise.
type member struct {
	*trial
	conn       *nodetest.Conn
	id         string
	epoch      int32
	partitions []int32
	maxRecords int32
	minBytes   int32
}

// heartbeat speaks for the group's one member, which stands for all the sessions.
func (c *trial) heartbeat(epoch int32) {
	c.t.Helper()
	c.Await("the heartbeat", func() error {
		conn := c.dial(c.Coordinator(workers))
		defer conn.Close()
		return kerr.ErrorForCode(nodetest.Ask[*kmsg.ShareGroupHeartbeatResponse](conn, &kmsg.ShareGroupHeartbeatRequest{
			Version: 1, GroupID: workers, MemberID: "member", MemberEpoch: epoch, SubscribedTopicNames: []string{jobs},
		}).ErrorCode)
	})
}

func (c *trial) joinGroup() { c.heartbeat(0) }

// leaveGroup joins first, since the member's session may have run out.
func (c *trial) leaveGroup() {
	c.joinGroup()
	c.heartbeat(-1)
}

func (c *trial) join(broker int32) *member {
	c.joinGroup()
	c.members++
	return &member{trial: c, conn: c.dial(broker), id: fmt.Sprint("member-", c.members), partitions: []int32{0}, maxRecords: 100}
}

// taken is a range of acquired offsets.
type taken struct {
	first, last int64
	deliveries  int16
}

// outcome is the reply for one partition.
type outcome struct {
	partition   int32
	taken       []taken
	err, ackErr error
	leader      int32
}

// start sends a fetch, whose acknowledgements are of the first partition, and returns the function that reads its reply.
func (m *member) start(maxWait time.Duration, acks ...share.Acknowledgement) func() outcome {
	req := &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new(workers), MemberID: &m.id, ShareSessionEpoch: m.epoch, ShareAcquireMode: 1,
		MaxWaitMillis: int32(maxWait.Milliseconds()), MinBytes: m.minBytes, MaxBytes: 1 << 20, MaxRecords: m.maxRecords,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: m.topicID}},
	}
	m.epoch++
	for _, n := range m.partitions {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: n})
	}
	for _, a := range acks {
		p := &req.Topics[0].Partitions[0]
		p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
			FirstOffset: a.First, LastOffset: a.Last, AcknowledgeTypes: a.Types,
		})
	}
	conn := m.conn
	conn.Send(req)
	return func() outcome { return outcomeOf(nodetest.Reply[*kmsg.ShareFetchResponse](conn, req)) }
}

// outcomeOf prefers a partition that has records.
func outcomeOf(reply *kmsg.ShareFetchResponse) outcome {
	if reply.ErrorCode != 0 {
		return outcome{err: kerr.ErrorForCode(reply.ErrorCode)}
	}
	all := reply.Topics[0].Partitions
	p := all[max(0, slices.IndexFunc(all, func(p kmsg.ShareFetchResponseTopicPartition) bool { return len(p.AcquiredRecords) > 0 }))]
	o := outcome{partition: p.Partition, err: kerr.ErrorForCode(p.ErrorCode), ackErr: kerr.ErrorForCode(p.AcknowledgeErrorCode)}
	for _, a := range p.AcquiredRecords {
		o.taken = append(o.taken, taken{a.FirstOffset, a.LastOffset, a.DeliveryCount})
	}
	o.leader = max(p.CurrentLeader.LeaderID, 0)
	return o
}

func (m *member) fetch(acks ...share.Acknowledgement) outcome {
	return m.start(3*time.Second, acks...)()
}

// want fetches, and checks that nothing failed and what came.
func (m *member) want(ranges []taken, acks ...share.Acknowledgement) *member {
	m.t.Helper()
	m.equal(m.id, m.fetch(acks...), outcome{taken: ranges})
	return m
}

func ack(first, last int64, kind int8) share.Acknowledgement {
	return share.Acknowledgement{First: first, Last: last, Types: []int8{kind}}
}
