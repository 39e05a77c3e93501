package quorum

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/server/datadir"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

func TestAMemberThatCannotTrustItsLogRejoinsAsANewOne(t *testing.T) {
	for name, harm := range map[string]func(m *machine, old *memfs.FS){
		"wiped":    func(m *machine, _ *memfs.FS) { m.wipe() },
		"restored": func(m *machine, old *memfs.FS) { m.disk = old },
		"flipped":  func(m *machine, _ *memfs.FS) { m.disk.FlipBit(logFile, 1100) },
		"missing":  func(m *machine, _ *memfs.FS) { m.must(vfs.RemoveAll(m.disk, dataDir+"/raft")) },
		"truncated": func(m *machine, _ *memfs.FS) {
			file, err := m.disk.OpenFile(logFile, os.O_WRONLY)
			m.must(errors.Join(err, file.Truncate(1024)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withThree(t, func(c *cluster, leader, a, _ *machine) {
				was, old := a.Identity(), a.copyDisk()
				c.must(leader.count())
				c.settle("1v 2v 3v", 1)
				a.kill()
				if harm(a, old); name != "wiped" {
					a.config.Voters = nil // The folder knows where its peers are.
				}
				c.start(a)
				c.settle("1v 2v 3v", 1)
				if now := a.Identity(); now.Directory == was.Directory || memberOf(leader.Image(), was.NodeID).Directory != now.Directory {
					t.Errorf("%+v became %+v", was, now)
				}
			})
		})
	}
}

func TestAWipedVoterCannotHelpToElectALeaderThatLacksACommit(t *testing.T) {
	withThree(t, func(c *cluster, a, b, lagging *machine) {
		c.isolate(lagging)
		time.Sleep(2 * session)
		c.must(a.count())
		b.wipe()
		a.host.Pause()
		c.heal()
		b.launch()
		err := b.outcome()
		if leader, _ := lagging.Leader(); leader.Known || lagging.InContact() || !errors.Is(err, errStillStarting) {
			t.Fatalf("the leader is %+v, and the start gave %v", leader, err)
		}
		a.host.Resume()
		c.settle("1v 2v 3v", 1)
	})
}

func TestAReplacedNodeThatComesBackIsStopped(t *testing.T) {
	withThree(t, func(c *cluster, _, old, _ *machine) {
		replacement := c.add(bootstrap(3), nodeID(old.config.NodeID))
		c.isolate(old)
		c.start(replacement)
		c.heal()
		c.await("the old node to stop", func() bool { return errors.Is(old.failure(), errNotMember) })
		old.kill()
		old.refusedWith("is already running at " + replacement.address)
		c.settle("1v 2v 3v", 0)
	})
}

func (m *machine) recover() error {
	dir, err := datadir.OpenExisting(m.disk, dataDir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }() // The disk may have crashed.
	return Recover(m.disk, dir, func(*metadata.Image) []metadata.Record {
		return []metadata.Record{&metadata.ProducerIDsRecord{Next: 100}}
	})
}

func TestRecoverBeginsALineageThatOnlyEmptyNodesCanJoin(t *testing.T) {
	withThree(t, func(c *cluster, survivor, a, b *machine) {
		was := survivor.Identity()
		a.kill()
		b.kill()
		if err := survivor.count(); !errors.Is(err, ErrOutcomeUnknown) {
			t.Fatalf("got %v", err)
		}
		survivor.kill()
		dir, err := datadir.OpenExisting(survivor.disk, dataDir)
		c.must(err)
		image, err := Inspect(survivor.disk, dir)
		if c.must(errors.Join(err, dir.Close())); image.NextProducerID != 1 {
			t.Errorf("the whole log counts to %d", image.NextProducerID)
		}

		c.must(survivor.recover())
		c.start(survivor)
		c.must(survivor.count())
		a.refusedWith("cluster recover")
		a.wipe()
		b.wipe()
		c.start(a, b)
		c.settle("1v 2v 3v", 101)
		if now := b.Identity(); now.ClusterID != was.ClusterID || now.Lineage != was.Lineage+1 {
			t.Errorf("%+v became %+v", was, now)
		}
	})
}

func TestRecoverCanBeRepeatedAfterAPowerCutAtAnyDiskCall(t *testing.T) {
	withThree(t, func(c *cluster, _, survivor, _ *machine) {
		for _, m := range c.machines {
			m.kill()
		}
		stopped := survivor.disk
		for call, cut := int32(1), true; cut; call++ {
			survivor.disk = stopped.Kill()
			reached := cutAt(survivor.disk, call)
			_ = survivor.recover() // The disk may have crashed.
			cut, survivor.disk = reached(), survivor.disk.Crash(uint64(call))

			c.must(survivor.open())
			if survivor.ledger.head().NextProducerID > 0 && survivor.Identity().Lineage == 0 {
				t.Fatalf("call %d: the log has parted from the others within their lineage", call)
			}
			survivor.kill()
			c.must(survivor.recover())
			c.forgetHistory()
			if c.start(survivor); survivor.counted() != 100 {
				t.Fatalf("call %d: the count is %d", call, survivor.counted())
			}
			survivor.kill()
		}
	})
}

func TestASoleVoterFromAnOldCopyDoesNotLead(t *testing.T) {
	alone(t, func(m *machine) {
		learner := m.form(1, join(m))[0]
		old := m.copyDisk()
		for range 3 {
			m.must(m.count())
		}
		m.settle("1v 2", 3)
		m.kill()
		m.disk = old
		m.refusedWith("is an old copy")
		m.must(learner.failure())
	})
}

func TestASoleVoterFromAnOldCopyStopsOnceALearnerShowsMore(t *testing.T) {
	alone(t, func(m *machine) {
		learner := m.form(1, join(m))[0]
		old := m.copyDisk()
		for range 3 {
			m.must(m.count())
		}
		m.settle("1v 2", 3)
		m.kill()
		m.disk = old
		m.isolate(learner)
		m.start(m)
		m.heal()
		m.await("the voter to stop", func() bool { return errors.Is(m.failure(), errRival) })
	})
}

func TestACopyFromBeforeTheClusterGrewStops(t *testing.T) {
	alone(t, func(m *machine) {
		old := m.copyDisk()
		m.form(2, join(m))
		m.settle("1v 2v 3v", 0)
		m.kill()
		m.must(m.leader().count())
		m.disk = old
		m.forgetHistory()
		m.launch()
		m.await("the copy to stop", func() bool { return errors.Is(m.failure(), errRival) })
	})
}

func TestASecondRecoveredNodeIsRefusedAndKeepsItsLog(t *testing.T) {
	withThree(t, func(c *cluster, first, second, _ *machine) {
		for _, m := range c.machines {
			m.kill()
		}
		c.must(errors.Join(first.recover(), second.recover()))
		c.start(first)
		second.refusedWith("on two nodes")
		if _, err := second.disk.Stat(logFile); err != nil || first.failure() != nil {
			t.Errorf("the second's log: %v; the first: %v", err, first.failure())
		}
	})
}
