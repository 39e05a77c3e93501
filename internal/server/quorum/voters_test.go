package quorum

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// In a cluster, each word is a node, from 1 on, and the first leads. It is a voter or a learner, and may be
// a broker only (b), chosen (c), slow (s), down (d) or down for long (x).
func TestNextVoterChange(t *testing.T) {
	for _, c := range []struct {
		cluster    string
		configured []int32
		want       int32
	}{
		{"v l", nil, 0},
		{"v l l", nil, 2},
		{"v l ls", nil, 0},
		{"v l lb", nil, 0},
		{"v v l", nil, 3},
		{"v v", nil, 2},
		{"v v v l", nil, 0},
		{"v v v v v l l", nil, 0},
		{"v v vd v", nil, 3},
		{"v v vd l", nil, 0},
		{"v v vx l", nil, 3},
		{"v v vx ld", nil, 0},
		{"v vx vx v v", nil, 0},
		{"v vb vd", nil, 3},
		{"vb l", nil, 2},
		{"vb v", nil, 1},
		{"vb", nil, 0},
		{"v l l", []int32{1, 3}, 3},
		{"v v vx l", []int32{1, 2, 3}, 0},
		{"v v vd", []int32{1, 3}, 0},
		{"v v v", []int32{1, 3}, 2},
		{"vc vc l l", nil, 0},
		{"vc vc l lc", []int32{1, 2, 3}, 4},
	} {
		var members []standing
		for i, word := range strings.Fields(c.cluster) {
			is := func(letters string) bool { return strings.ContainsAny(word, letters) }
			members = append(members, standing{
				Member: &metadata.Member{RaftID: uint64(i), NodeID: int32(i + 1), Voter: is("v"), Controller: !is("b"), Chosen: is("c")},
				leads:  i == 0, live: !is("dx"), caughtUp: !is("sdx"), lost: is("x"),
			})
		}
		var configured []config.Voter
		for _, id := range c.configured {
			configured = append(configured, config.Voter{NodeID: id})
		}
		var got int32
		if member := nextVoterChange(members, configured); member != nil {
			got = member.NodeID
		}
		if got != c.want {
			t.Errorf("%q with %v configured: changed node %d, want %d", c.cluster, c.configured, got, c.want)
		}
	}
}

func TestALearnerTakesTheVoteOfANodeThatStaysDown(t *testing.T) {
	inCluster(t, func(c *cluster) {
		dead := c.form(3, bootstrap(3))[1]
		c.form(1, bootstrap(3))
		dead.kill()
		time.Sleep(5 * session)
		c.settle("1v 2v 3v 4", 0)
		c.settle("1v 2 3v 4v", 0)

		leader := c.leader()
		if err := leader.RemoveNode(c.t.Context(), 4); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("removing a live node gave %v", err)
		}
		c.must(errors.Join(leader.RemoveNode(c.t.Context(), 2), leader.RemoveNode(c.t.Context(), 2)))
		c.settle("1v 3v 4v", 0)
		c.start(dead)
		c.settle("1v 2 3v 4v", 0)
	})
}

func TestVotersThatAreChosenByHandStay(t *testing.T) {
	for _, listed := range []setting{voters(3), bootstrap(3)} {
		inCluster(t, func(c *cluster) {
			c.form(3, listed)
			fourth := c.form(1, bootstrap(3))[0]
			c.form(1, listed, brokerOnly)
			ctx, leader := c.t.Context(), c.leader()
			c.must(leader.AddVoter(ctx, 4, fourth.Identity().Directory))
			for want, err := range map[error]error{
				kerr.DuplicateVoter: leader.AddVoter(ctx, 4, [16]byte{}),
				kerr.InvalidRequest: leader.AddVoter(ctx, 5, [16]byte{}),
				kerr.VoterNotFound:  leader.RemoveVoter(ctx, 4, [16]byte{1}),
			} {
				if !errors.Is(err, want) {
					t.Errorf("got %v, want %v", err, want)
				}
			}
			time.Sleep(session)
			c.settle("1v 2v 3v 4v 5", 0)

			id := leader.config.NodeID
			c.must(leader.RemoveVoter(ctx, id, [16]byte{}))
			if took := c.await("a successor", func() bool { return c.leader(leader).count() == nil }); took > 10*time.Millisecond {
				t.Errorf("it took %v", took)
			}
			fourth.wipe()
			c.start(fourth)
			time.Sleep(session)
			c.settle(strings.Replace("1v 2v 3v 4v 5", string('0'+id)+"v", string('0'+id), 1), 1)
		})
	}
}

func TestNoChangeByHandCostsTheMajority(t *testing.T) {
	withThree(t, func(c *cluster, leader, live, dead *machine) {
		dead.kill()
		time.Sleep(time.Second)
		if err := leader.RemoveVoter(c.t.Context(), live.config.NodeID, [16]byte{}); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("got %v", err)
		}
		c.must(leader.count())
		status, err := leader.Describe(c.t.Context())
		c.must(err)
		ahead, behind := status.Members[live.config.NodeID-1], status.Members[dead.config.NodeID-1]
		if status.Leader != leader.config.NodeID || ahead.End != status.Committed || behind.End >= ahead.End ||
			!behind.LastCaughtUp.Before(ahead.LastCaughtUp) {
			t.Errorf("the status is %+v", status)
		}
	})
}
