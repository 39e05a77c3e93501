package quorum

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

func clusterID(id string) setting { return func(cfg *config.Config) { cfg.ClusterID = id } }

func TestListedNodesFormOneClusterInMilliseconds(t *testing.T) {
	for _, listed := range []setting{voters(3), bootstrap(3)} {
		inCluster(t, func(c *cluster) {
			began := time.Now()
			all := []*machine{c.add(listed), c.add(listed, clusterID("ours")), c.add(listed), c.add(listed, brokerOnly)}
			c.start(all...)
			c.must(c.leader().count())
			c.settle("1v 2v 3v 4", 1)
			if took := time.Since(began); took > 100*time.Millisecond {
				t.Errorf("it took %v", took)
			}
			for _, m := range all {
				if m.Identity().ClusterID != "ours" || m.Alone() || m.Image().Version != 1 {
					t.Errorf("%s is %+v", m.name, m.Identity())
				}
			}
		})
	}
}

func TestANodeThatFindsOnlyItselfListedFoundsACluster(t *testing.T) {
	otherName := func(cfg *config.Config) { cfg.Bootstrap = []string{"localhost:9001"} }
	for _, listed := range []setting{voters(1), bootstrap(1), otherName} {
		alone(t, func(m *machine) {
			m.form(1, listed, brokerOnly)
			m.settle("1v 2", 0)
		}, listed)
	}
}

func TestAFirstStartWaitsForEveryVoterAndSaysSo(t *testing.T) {
	inCluster(t, func(c *cluster) {
		a, b, late := c.add(voters(3)), c.add(voters(3)), c.add(voters(3))
		a.launch()
		c.must(b.open())
		ctx, cancel := context.WithTimeout(c.t.Context(), patience)
		defer cancel()
		if err := b.Start(ctx); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), late.address) {
			t.Errorf("got %v", err)
		}
		if n := strings.Count(c.logged(), "every listed node to be up"); n < 2 || n > 10 {
			t.Errorf("they said so %d times", n)
		}
		c.start(late)
		c.settle("1v 2v 3v", 0)
	})
}

func TestFormingSurvivesAPowerCutAtAnyDiskCall(t *testing.T) {
	for victim := range 2 {
		for call, cut := int32(1), true; cut; call++ {
			inCluster(t, func(c *cluster) {
				all := []*machine{c.add(voters(3)), c.add(voters(3)), c.add(voters(3))}
				reached := cutAt(all[victim].disk, call)
				for _, m := range all {
					m.launch()
				}
				time.Sleep(100 * time.Millisecond)
				cut = reached()
				for _, m := range all {
					m.cutPower(uint64(call))
				}
				c.start(all...)
				c.settle("1v 2v 3v", 0)
			})
		}
	}
}

func TestEmptyNodesNeverFormAClusterOverASurvivor(t *testing.T) {
	inCluster(t, func(c *cluster) {
		all := c.form(3, voters(3))
		all[0].wipe()
		all[1].wipe()
		all[0].launch()
		all[1].launch()
		if err := all[0].outcome(); !errors.Is(err, errStillStarting) || !strings.Contains(c.logged(), "cluster recover") {
			t.Errorf("got %v", err)
		}
	})
}

func TestALoneNodeGrowsByJoins(t *testing.T) {
	alone(t, func(first *machine) {
		first.must(first.count())
		second := first.form(1, join(first), noNodeID)[0]
		first.settle("1v 2", 1)
		first.form(1, join(second), noNodeID)
		first.settle("1v 2v 3v", 1)
		first.form(3, join(second), noNodeID)
		first.await("five voters", func() bool { return strings.Count(first.roster(), "v") == 5 })

		roster := first.roster()
		for _, m := range first.machines {
			m.kill()
			m.config.Join = nil
		}
		first.start(first.machines...)
		first.settle(roster, 1)
		if strings.ReplaceAll(roster, "v", "") != "1 2 3 4 5 6" || first.Alone() {
			t.Errorf("the members are %s", roster)
		}
	})
}

func TestEveryAddressMayChange(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.form(3, bootstrap(3))
		c.form(1, bootstrap(3))
		recorded := func() bool {
			for _, m := range c.machines {
				if memberOf(m.Image(), m.config.NodeID).Address != m.address {
					return false
				}
			}
			return true
		}
		one := c.others(c.leader())[0]
		one.kill()
		one.address = addressOf(50)
		c.start(one)
		c.await("the new address", recorded)

		for i, m := range c.machines {
			m.kill()
			m.address, m.config.Bootstrap = addressOf(100+i), []string{addressOf(100), addressOf(101), addressOf(102)}
		}
		c.start(c.machines...)
		c.await("the new addresses", recorded)
	})
}

func TestNodesThatDoNotBelongAreRefusedWithTheReason(t *testing.T) {
	inCluster(t, func(c *cluster) {
		members := c.form(3, bootstrap(3))
		leader := c.leader()
		follower := c.others(leader)[0]

		stranger := c.form(1)[0]
		stranger.kill()
		join(follower)(stranger.config)
		stranger.refusedWith("belongs to cluster")
		c.add(join(follower), clusterID("theirs")).refusedWith(`not to cluster "theirs"`)
		for _, m := range members {
			c.add(join(follower), nodeID(m.config.NodeID)).refusedWith("is already running at " + m.address)
			twin := c.add(bootstrap(3), nodeID(m.config.NodeID))
			twin.disk = m.copyDisk()
			twin.refusedWith("must not be copied")
		}
		old := metadata.Member{RaftID: 9, NodeID: 9, Address: addressOf(99)}
		if err := leader.admit(c.t.Context(), leader.Image(), old); err == nil || !strings.Contains(err.Error(), "run a newer klamm") {
			t.Errorf("an old release got %v", err)
		}
		c.must(leader.count())
		c.settle("1v 2v 3v", 1)
		c.must(errors.Join(members[0].failure(), members[1].failure(), members[2].failure()))
	})
}

func TestACopyOfASoleVoterIsRefused(t *testing.T) {
	alone(t, func(m *machine) {
		m.form(1, join(m))
		twin := m.add(nodeID(1))
		twin.disk = m.copyDisk()
		twin.refusedWith("must not be copied")
	})
}

func TestTheVersionRisesOnceEveryMemberCanReadIt(t *testing.T) {
	inCluster(t, func(c *cluster) {
		all := []*machine{c.add(), c.add(), c.add()}
		var founders []metadata.Member
		for _, m := range all {
			c.must(m.open())
			founders = append(founders, m.greeting().from(m.Identity()).member)
		}
		founders[2].MaxVersion = 0
		image, err := foundingImage(founders)
		c.must(err)
		for i, m := range all {
			c.must(m.Quorum.settle(*seatIn(image, link.Identity{ClusterID: "ours"}, founders[i].RaftID)))
			m.kill()
		}
		c.start(all[:2]...)
		if time.Sleep(session); all[0].Image().Version != 0 {
			t.Error("it rose while a member could not read it")
		}
		c.start(all[2])
		c.await("the version to rise", func() bool { return all[0].Image().Version == 1 })
	})
}

func TestFoundersThatDisagreeAreTold(t *testing.T) {
	for reason, settings := range map[string][2][]setting{
		"both have id 1":          {{bootstrap(2)}, {bootstrap(2), nodeID(1)}},
		"set the same cluster.id": {{bootstrap(2), clusterID("a")}, {bootstrap(2), clusterID("b")}},
		"but node 7 is there":     {{voters(2)}, {bootstrap(2), nodeID(7)}},
	} {
		inCluster(t, func(c *cluster) {
			first := c.add(settings[0]...)
			c.add(settings[1]...).launch()
			first.refusedWith(reason)
		})
	}
}

func TestANodeThatTheLeaderCannotDialIsToldSo(t *testing.T) {
	alone(t, func(leader *machine) {
		m := leader.add(join(leader))
		m.must(m.open())
		m.opts.Address = addressOf(77)
		ctx, cancel := context.WithTimeout(m.t.Context(), patience)
		defer cancel()
		if err := m.Start(ctx); err == nil || !strings.Contains(err.Error(), "cannot reach this node at "+addressOf(77)) {
			t.Errorf("got %v", err)
		}
	})
}
