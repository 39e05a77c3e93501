package quorum

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func slowSyncs(disk *memfs.FS, each time.Duration) {
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			time.Sleep(each)
		}
		return nil
	})
}

// countPatiently is count for a cluster whose disks are slow.
func (p *process) countPatiently() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := p.Commit(ctx, increment)
	return err
}

func TestSlowDisksCostNeitherTheLeadershipNorANode(t *testing.T) {
	for name, slow := range map[string][]int{"leader": {0}, "follower": {1}, "all": {0, 1, 2}} {
		t.Run(name, func(t *testing.T) {
			withThree(t, func(c *cluster, leader, a, b *machine) {
				for _, i := range slow {
					slowSyncs([]*machine{leader, a, b}[i].disk, 4*time.Second)
				}
				_, leaderChanged := leader.Leader()
				_, downChanged := leader.Down()
				for range 3 {
					c.must(leader.countPatiently())
				}
				c.settle("1v 2v 3v", 3)
				select {
				case <-leaderChanged:
					t.Error("the leader changed")
				case <-downChanged:
					t.Error("a node was down")
				default:
				}
			}, snapshotAfter(1))
		})
	}
}

func TestALeadersSlowDiskCostsNobodyContact(t *testing.T) {
	withThree(t, func(c *cluster, leader, a, _ *machine) {
		slowSyncs(leader.disk, 2*session)
		go func() { _ = leader.countPatiently() }() // The count shows the outcome.
		c.await("the commit", func() bool {
			if !leader.InContact() || !a.InContact() {
				t.Fatal("a node is out of contact")
			}
			return a.counted() == 1
		})
	})
}

func TestVotersWithSlowDisksElectALeaderInOneTerm(t *testing.T) {
	for _, each := range []time.Duration{50 * time.Millisecond, 4 * time.Second} {
		withThree(t, func(c *cluster, old, a, b *machine) {
			slowSyncs(a.disk, each)
			slowSyncs(b.disk, each)
			was, _ := old.Leader()
			old.kill()
			next := c.leader(old)
			c.must(next.countPatiently())
			if now, _ := next.Leader(); now.Term != was.Term+1 {
				t.Errorf("syncs of %v took the term from %d to %d", each, was.Term, now.Term)
			}
		})
	}
}

func TestANodeWhoseDiskHangsIsGivenUp(t *testing.T) {
	for _, leads := range []bool{true, false} {
		withThree(t, func(c *cluster, leader, hung, _ *machine) {
			if leads {
				hung = leader
			}
			gate := holdSyncs(hung.disk)
			defer close(gate)
			_ = leader.count() // It fails if the leader's own disk hangs.
			c.await("the node to be down", func() bool { return c.leader(hung).findsDown(hung) })
			c.must(c.leader(hung).count())
			if hung.InContact() || !strings.Contains(c.logged(), "check the disk") {
				t.Error("it is in contact, or has not said what is wrong")
			}
		})
	}
}

func TestANodeWithASlowDiskStartsWhileTheMetadataKeepsChanging(t *testing.T) {
	withThree(t, func(c *cluster, leader, slow, _ *machine) {
		slow.kill()
		slowSyncs(slow.disk, 4*time.Second)
		ctx, stop := context.WithCancel(c.t.Context())
		defer stop()
		go func() {
			for ctx.Err() == nil && leader.count() == nil {
				time.Sleep(300 * time.Millisecond)
			}
		}()
		c.start(slow)
	})
}
