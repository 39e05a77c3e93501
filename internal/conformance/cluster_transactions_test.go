package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

// coordinatedBy returns a producer, connected to the broker that coordinates it.
func (p *placed) coordinatedBy(id int32, protocol protocol) *producer {
	p.Helper()
	w := &producer{client: p.brokers[id], protocol: protocol, timeoutMillis: foreverMillis}
	p.await("a transactional id of that broker", func() bool {
		w.name = newName()
		reply := call(p.client, 3, findTransactionRequest(w.name))
		return reply.ErrorCode == 0 && reply.NodeID == id
	})
	return w.start()
}

func TestTransactionFollowsItsPartitionToANewLeader(t *testing.T) {
	p := place(t, []int32{1, 2, 3})
	w := p.coordinatedBy(3, version2)
	putAt := func(leader int32, key string) {
		at := w.as(w.identity)
		at.client = p.brokers[leader]
		at.put(p.topic, key)
	}
	putAt(1, "aborted")
	w.end(abortIt)
	putAt(1, "before")
	p.moveLeader(2, 1, 3)
	leader := p.brokers[2]
	want(leader, "last stable offset", leader.lastStable(p.topic), 2)
	putAt(2, "after")
	p.wantCode("EndTxn at another broker", call(leader, 5, w.endRequest(commitIt)).ErrorCode, kerr.NotCoordinator, kerr.CoordinatorNotAvailable)
	w.end(commitIt)
	for _, c := range p.brokers { // Followers serve the same.
		c.await("the marker", func() bool { return c.fetchCommitted(p.topic, 0).LastStableOffset == 5 })
		want(c, "committed", c.committedKeys(p.topic), []string{"before", "after"})
	}
}
