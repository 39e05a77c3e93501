package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// located is a broker as a reply names it.
type located struct {
	ID         int32
	Addr, Rack string
}

func locate(id int32, host string, port int32, rack *string) located {
	return located{id, fmt.Sprint(host, ":", port), orEmpty(rack)}
}

func (c *client) wantNode(what string, got located, id int32) {
	c.Helper()
	n := node(c.T, id)
	want(c, what, got, located{id, n.Addr, n.Rack})
}

func TestProduceToAnotherBrokerNamesTheLeader(t *testing.T) {
	p := place(t, []int32{1, 2})
	for _, c := range []*client{p.brokers[2], p.brokers[3]} {
		reply := call(c, 10, produceRequest(p.topic, 0, stamped(t0)))
		got, leader := only(c, only(c, reply.Topics).Partitions), only(c, reply.Brokers)
		c.wantCode("Produce", got.ErrorCode, kerr.NotLeaderForPartition)
		want(c, "offset, leader and epoch",
			[]int64{got.BaseOffset, int64(got.CurrentLeader.LeaderID), int64(got.CurrentLeader.LeaderEpoch)}, []int64{-1, 1, int64(p.leaderEpoch())})
		c.wantNode("the leader", locate(leader.NodeID, leader.Host, leader.Port, leader.Rack), 1)
		c.wantCode("Produce v9", c.produce(p.topic, stamped(t0)).ErrorCode, kerr.NotLeaderForPartition)
	}
	want(p.client, "the end of the log", p.logEnd(p.topic), 0)
}

func TestFetchFromABrokerWithNoCopyNamesTheLeader(t *testing.T) {
	p := place(t, []int32{1, 2})
	c := p.brokers[3]
	reply := call(c, 16, p.fetchFrom("", 0))
	got, leader := c.onlyFetched(reply), only(c, reply.Brokers)
	c.wantCode("Fetch", got.ErrorCode, kerr.NotLeaderForPartition)
	want(c, "leader and epoch", []int32{got.CurrentLeader.LeaderID, got.CurrentLeader.LeaderEpoch}, []int32{1, p.leaderEpoch()})
	c.wantNode("the leader", locate(leader.NodeID, leader.Host, leader.Port, leader.Rack), 1)
	want(c, "the leader at v15", c.onlyFetched(call(c, 15, p.fetchFrom("", 0))).CurrentLeader.LeaderID, -1)
}

func TestWaitingFetchEndsWithItsEpoch(t *testing.T) {
	p := place(t, []int32{1, 2, 3})
	c, req := dialNode(t, 1), waiting(p.fetchFrom("", 0), foreverMillis)
	req.Topics[0].Partitions[0].CurrentLeaderEpoch = p.leaderEpoch()
	receive := send(c, 16, req)
	p.moveLeader(2, 1, 3)
	got := c.onlyFetched(receive())
	c.wantCode("Fetch", got.ErrorCode, kerr.FencedLeaderEpoch, kerr.NotLeaderForPartition)
	want(c, "leader and epoch", []int32{got.CurrentLeader.LeaderID, got.CurrentLeader.LeaderEpoch}, []int32{2, p.leaderEpoch()})
}

func TestLeaderSendsAConsumerToAReplicaInItsRack(t *testing.T) {
	p := place(t, []int32{1, 2})
	p.store(p.topic, stamped(t0))
	var got kmsg.FetchResponseTopicPartition
	p.await("a preferred replica", func() bool {
		got = p.onlyFetched(call(p.client, 11, waiting(p.fetchFrom("r2", 0), foreverMillis)))
		return got.PreferredReadReplica == 2
	})
	want(p.client, "batches and high watermark", []int64{int64(len(p.batches(got))), got.HighWatermark}, []int64{0, 1})
	for _, rack := range []string{"", "r1", "r3", "elsewhere"} {
		got := p.onlyFetched(call(p.client, 11, p.fetchFrom(rack, 0)))
		want(p.client, "replica and batches for rack "+rack, []int{int(got.PreferredReadReplica), len(p.batches(got))}, []int{-1, 1})
	}
	p.wantCode("beyond the end", p.onlyFetched(call(p.client, 11, p.fetchFrom("r2", 5))).ErrorCode, kerr.OffsetOutOfRange)
}

func TestFollowerServesOnlyWhatItMay(t *testing.T) {
	p := place(t, []int32{1, 2})
	c := p.brokers[2]
	receive := send(c, 11, waiting(p.fetchFrom("r2", 0), foreverMillis))
	p.store(p.topic, stamped(t0))
	want(c, "records", c.entries(c.batches(c.onlyFetched(receive()))...), p.entries(p.readLog(p.topic)...))

	c.wantCode("Fetch v10", c.onlyFetched(call(c, 10, p.fetchFrom("", 0))).ErrorCode, kerr.NotLeaderForPartition)
	// Either sends the consumer back to the leader.
	c.wantCode("beyond the end", c.onlyFetched(call(c, 11, p.fetchFrom("r2", 5))).ErrorCode, kerr.OffsetOutOfRange, kerr.NotLeaderForPartition)
	ahead := p.fetchFrom("r2", 0)
	ahead.Topics[0].Partitions[0].CurrentLeaderEpoch = p.leaderEpoch() + 1
	c.wantCode("a later epoch", c.onlyFetched(call(c, 11, ahead)).ErrorCode, kerr.UnknownLeaderEpoch)
	c.wantCode("ListOffsets", c.listOffsets(5, listOffsetsRequest(p.topic, 0, latest)).ErrorCode, kerr.NotLeaderForPartition)
	c.wantCode("DeleteRecords", c.deleteRecords(p.topic, 1).ErrorCode, kerr.NotLeaderForPartition)
}

func TestDeletedRecordsStayDeletedUnderANewLeader(t *testing.T) {
	p := place(t, []int32{1, 2, 3})
	for range 3 {
		p.store(p.topic, stamped(t0))
	}
	want(p.client, "the new start", p.trim(p.topic, 2), 2)
	p.moveLeader(3, 2, 1)
	c := p.brokers[3]
	want(c, "start and end", []int64{c.logStart(p.topic), c.logEnd(p.topic)}, []int64{2, 3})
}

func TestOnlyItsCoordinatorServesAGroup(t *testing.T) {
	p, group := place(t, []int32{1}), newName()
	var found []int32
	for _, c := range p.brokers {
		c.settle("FindCoordinator", func() int16 {
			reply := call(c, 3, &kmsg.FindCoordinatorRequest{CoordinatorKey: group})
			if reply.ErrorCode == 0 {
				found = append(found, reply.NodeID)
				want(c, "its address", locate(reply.NodeID, reply.Host, reply.Port, nil).Addr, node(t, reply.NodeID).Addr)
			}
			return reply.ErrorCode
		})
	}
	coordinator := found[0]
	want(p.client, "the coordinator at each broker", found, []int32{coordinator, coordinator, coordinator})
	p.brokers[coordinator].awaitCoordinator(group)
	for id, c := range p.brokers {
		wanted := kerr.NotCoordinator
		if id == coordinator {
			wanted = none
		}
		c.wantCode("OffsetCommit", c.commitWith(6, commitRequest(group, 1, p.topic)), wanted)
		want(c, "whether it is listed", c.isListed(group, kmsg.ListGroupsRequest{}), id == coordinator)
	}
}

func TestBrokersGiveOutDifferentProducerIDs(t *testing.T) {
	t.Parallel()
	ids := map[int64]bool{}
	for id := range int32(6) {
		ids[dialNode(t, id%3+1).newProducerID()] = true
	}
	if len(ids) != 6 {
		t.Errorf("six producers got the ids %v", ids)
	}
}
