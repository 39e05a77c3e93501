package faulttest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	klamm "github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/server/vfs"
	"github.com/klamm-io/klamm/internal/testcluster"
)

const (
	segmentFolder = orders + "-0"
	snapshotOften = "metadata.log.max.record.bytes.between.snapshots=1"
)

// place is a byte on a node's disk.
type place struct {
	disk vfs.FS
	path string
	pos  int64
}

// find returns where some text is in one of a node's folders.
func (c *trial) find(id int32, folder, text string) place {
	c.t.Helper()
	synctest.Wait()
	disk, folder := c.Harm(id), filepath.Join(testcluster.DataDir, folder)
	names, err := disk.List(folder)
	c.must(err)
	for _, name := range names {
		path := filepath.Join(folder, name)
		content, err := vfs.ReadFile(disk, path)
		c.must(err)
		if pos := bytes.Index(content, []byte(text)); pos >= 0 {
			return place{disk, path, int64(pos)}
		}
	}
	c.t.Fatalf("%q is in none of %q in %s on node %d", text, names, folder, id)
	return place{}
}

func (p place) rewrite(change func(content []byte) []byte) error {
	content, err := vfs.ReadFile(p.disk, p.path)
	if err != nil {
		return err
	}
	file, err := p.disk.OpenFile(p.path, os.O_WRONLY)
	if err != nil {
		return err
	}
	content = change(content)
	_, err = file.WriteAt(content, 0)
	return errors.Join(err, file.Truncate(int64(len(content))), file.Sync(), file.Close())
}

func (p place) flip() error {
	return p.rewrite(func(content []byte) []byte {
		content[p.pos] ^= 1
		return content
	})
}

func (p place) truncate() error {
	return p.rewrite(func(content []byte) []byte { return content[:p.pos] })
}

// damage is harm to the place where a folder has some text. Records named "old" are from before a checkpoint.
// Those named "new" are in the journal, but for one that is so large that it went straight to its segment.
type damage struct {
	folder, text string
	harm         func(place) error
	settings     []string
}

// seenAfterCleanStop is false for damage that such a start does not look for. It needs no journal, and leaves
// flipped bits in segments to the first read and the scrub.
func (d damage) seenAfterCleanStop() bool { return !strings.HasPrefix(d.text, "new") }

var damages = map[string]damage{
	"segment flipped":    {segmentFolder, "new and large", place.flip, nil},
	"segment truncated":  {segmentFolder, "old-0002", place.truncate, nil},
	"journal flipped":    {"journal", "new-0001", place.flip, nil},
	"journal truncated":  {"journal", "new-0001", place.truncate, nil},
	"Raft log flipped":   {"raft", orders, place.flip, nil},
	"Raft log truncated": {"raft", orders, place.truncate, nil},
	"snapshot flipped":   {"raft", orders, place.flip, []string{snapshotOften}},
	"snapshot truncated": {"raft", orders, place.truncate, []string{snapshotOften}},
}

func TestDamagedCopyDoesNotLeadAndIsRepaired(t *testing.T) {
	for name, d := range damages {
		for ending, end := range endings {
			if ending == "stopped" && !d.seenAfterCleanStop() {
				continue
			}
			t.Run(name+"/"+ending, func(t *testing.T) {
				tryWithOnlyCopy(t, d.settings, end, func(c *trial, victim, partner int32) {
					c.must(d.harm(c.find(victim, d.folder, d.text)))
					c.distance(victim, 20*time.Millisecond) // So that it cannot lead and step down unseen.
					c.Restart(victim)
					c.within(time.Minute, "it to serve", func() bool { return !c.leaderless() || c.Image(victim) != nil })
					c.throughout(time.Second, "no copy leads", c.leaderless)
					c.distance(victim, 0)
					if d.folder == "raft" {
						c.checkDurable(victim)
					}
					c.Restart(partner)
					c.checkCopies()
					c.reassign(victim, partner)
					c.prefer()
					c.checkLog()
				})
			})
		}
	}
}

func (c *trial) distance(id int32, delay time.Duration) {
	for _, other := range c.others(id) {
		c.Delay(id, other, delay)
	}
}

// This shows that it is the damage which keeps the copies above from leading.
func TestSoundCopyLeadsWhenItIsTheOnlyOne(t *testing.T) {
	for ending, end := range endings {
		t.Run(ending, func(t *testing.T) {
			tryWithOnlyCopy(t, nil, end, func(c *trial, victim, _ int32) {
				c.Restart(victim)
				c.awaitServing(victim)
				c.within(atOnce, "it to lead", func() bool { return c.state().Leader == victim })
				c.checkDurable(victim)
			})
		})
	}
}

// tryWithOnlyCopy ends both nodes that have the partition, while three other voters go on. The victim is a node that
// was the leader, or the follower, and would be elected if it came back alone.
func tryWithOnlyCopy(t *testing.T, settings []string, end func(*trial, ...int32), test func(c *trial, victim, partner int32)) {
	opts := with(testcluster.Options{Nodes: 5}, append(settings, "auto.leader.rebalance.enable=false")...)
	tryEach(t, opts, map[string][]int32{"leader": {1, 2}, "follower": {2, 1}}, func(c *trial, replicas []int32) {
		c.create(replicas, "min.insync.replicas=2")
		c.write(numbered("old", 5)...)
		c.Restart(1)
		c.prefer()
		c.write("new and large" + strings.Repeat(".", 256<<10))
		c.write(numbered("new", 5)...)
		end(c, 1, 2)
		c.within(10*time.Second, "no leader", c.leaderless)
		c.require(slices.Contains(c.state().Eligible, 1), "node 1 is not eligible in %+v", c.state())
		test(c, 1, 2)
	})
}

// flipOldBit leaves node 1 running and in sync, with a flipped bit that it does not know of.
func (c *trial) flipOldBit(replicas ...int32) {
	c.create(replicas)
	c.write(numbered("old", 5)...)
	c.Restart(1)
	c.prefer()
	c.must(c.find(1, segmentFolder, "old-0002").flip())
	c.require(c.onDisk(1).Damaged, "the copy is sound")
}

func TestScrubFindsAFlippedBitAndTheCopyIsRepaired(t *testing.T) {
	opts := with(threeBrokers, "broker.session.timeout.ms=60000") // Fewer heartbeats make the wait cheaper.
	tryEach(t, opts, map[string][]int32{"leader": {1, 2, 3}, "follower": {2, 1, 3}}, func(c *trial, replicas []int32) {
		c.flipOldBit(replicas...)
		time.Sleep(11 * time.Minute)
		c.write("new")
		c.checkCopies()
	})
}

func TestLeaderWithAFlippedBitStepsDownInsteadOfCopyingIt(t *testing.T) {
	try(t, threeBrokers, func(c *trial) {
		c.flipOldBit(1, 2)
		c.reassign(1, 2, 3)
		c.awaitISR(1, 2, 3)
		c.checkCopies()
	})
}

func TestLeaderWithAFlippedBitStepsDownInsteadOfServingIt(t *testing.T) {
	try(t, threeBrokers, func(c *trial) {
		c.create([]int32{1, 2, 3})
		c.write("old" + strings.Repeat(".", 256<<10)) // Large enough for sendfile.
		c.Restart(1)
		c.prefer()
		c.must(c.find(1, segmentFolder, "old...").flip())
		_, err := c.read(1)
		// The leader may have stepped down before it answers.
		retried := errors.Is(err, kerr.KafkaStorageError) || errors.Is(err, kerr.NotLeaderForPartition)
		c.require(retried, "the read ended with %v, want an error that clients retry", err)
		c.checkLog()
		c.checkCopies()
	})
}

func TestMetadataThatWentBackDeletesNothing(t *testing.T) {
	tryEach(t, threeNodes, victims, func(c *trial, choose func(*trial) int32) {
		victim := choose(c)
		path := filepath.Join(testcluster.DataDir, "raft", "log")
		synctest.Wait()
		old, err := vfs.ReadFile(c.Disk(victim), path)
		c.must(err)
		c.create([]int32{victim})
		c.write("the only copy")
		c.Kill(victim)
		c.must(place{disk: c.Harm(victim), path: path}.rewrite(func([]byte) []byte { return old }))
		c.Restart(victim)
		time.Sleep(5 * time.Second)
		if !c.Running(victim) { // It may ask for a second start, to rejoin as a new member.
			c.Restart(victim)
		}
		c.awaitServing(victim)
		c.checkDurable(victim)
		_, err = c.Admin().ElectLeaders(c.t.Context(), klamm.UncleanElection, ordersPartition)
		c.must(err)
		c.checkCopies()
	})
}

func TestWipedNodeIsReplacedUnderItsIDAndCannotLeadMeanwhile(t *testing.T) {
	for name, opts := range map[string]testcluster.Options{"configured": {Nodes: 5}, "joined": {Nodes: 5, Join: true}} {
		t.Run(name, func(t *testing.T) {
			tryEach(t, opts, victims, func(c *trial, choose func(*trial) int32) {
				wiped := choose(c)
				partner := c.others(wiped)[0]
				c.create([]int32{wiped, partner}, "min.insync.replicas=2")
				c.write(numbered("kept", 3)...)
				c.Kill(partner)
				c.awaitISR(wiped)
				c.Wipe(wiped) // The last one in sync.
				c.Restart(wiped)
				c.awaitServing(wiped)
				c.throughout(5*time.Second, "no copy leads", c.leaderless)
				c.Restart(partner)
				c.prefer()
				c.write("after")
				c.checkCopies()
			})
		})
	}
}

func TestWipedVoterDoesNotHelpALaggingOneToUndoACommit(t *testing.T) {
	for name, opts := range map[string]testcluster.Options{"configured": threeNodes, "joined": {Nodes: 3, Join: true}} {
		t.Run(name, func(t *testing.T) {
			try(t, opts, func(c *trial) {
				a := c.Controller()
				b, lagging := c.others(a)[0], c.others(a)[1]
				c.Kill(lagging)
				c.create([]int32{a, b})
				c.write("kept")
				c.Pause(a)
				c.Wipe(b)
				c.Restart(b, lagging)
				c.throughout(20*time.Second, "there is no controller", func() bool {
					_, err := c.FindController()
					return err != nil && c.Image(b) == nil && c.Image(lagging) == nil
				})
				c.Resume(a)
				c.checkCopies()
			})
		})
	}
}

func TestReplayDoesNotBringBackTruncatedRecords(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			opts := threeBrokers
			opts.Seed = seed
			tryEach(t, opts, map[string]int{"none in their place": 0, "fewer": 1, "as many": 3, "more": 5}, func(c *trial, count int) {
				c.create([]int32{1, 2, 3})
				c.write("before")
				c.CutOneWay(1, 2)
				for _, value := range numbered("void", 3) {
					c.send(1, writeOf(value))
					c.find(3, "journal", value)
				}
				c.killUnheard(1)
				c.require(c.leader() == 2, "node 2 does not lead")
				c.within(atOnce, "node 3 to truncate", func() bool { return c.onDisk(3).End == 1 })
				c.write(numbered("kept", count)...)
				c.CutPower(2, 3)

				c.Restart(3) // Alone, so that no leader can correct it.
				c.awaitServing(3)
				c.checkDurable(3)
				c.require(c.onDisk(3).End == int64(1+count), "node 3 has %+v", c.onDisk(3).Records)
				c.Restart(1, 2)
				c.checkCopies()
			})
		})
	}
}

func TestRecreatedTopicHasOnlyItsOwnData(t *testing.T) {
	scenes := map[string]struct {
		downThroughout bool
		settings       []string
	}{"replayed": {}, "missed": {true, nil}, "missed, and learnt from a snapshot": {true, []string{snapshotOften}}}
	for name, scene := range scenes {
		t.Run(name, func(t *testing.T) {
			tryEach(t, with(threeNodes, scene.settings...), endings, func(c *trial, end func(*trial, ...int32)) {
				c.create([]int32{1, 2, 3})
				c.write(numbered("old", 5)...)
				c.commit(5)
				replicas := []int32{1} // No other copy can make up for a wrong deletion.
				if scene.downThroughout {
					end(c, 1)
					c.awaitISR(2, 3)
					replicas = []int32{1, 2, 3}
				}
				c.must(c.Admin().DeleteTopics(c.t.Context(), orders))
				clear(c.acked)
				c.create(replicas)
				c.write(numbered("new", 2)...)
				end(c, 1)
				c.Restart(1)
				c.prefer()
				c.checkCopies()
				c.checkCommit(-1)
				logs := slices.DeleteFunc(c.Stored(1), func(r testcluster.Replica) bool { return r.Topic != orders })
				c.require(len(logs) == 1, "node 1 has %d logs of that name", len(logs))
			})
		})
	}
}

func TestKeyStaysDeletedForAReplicaThatMissedItsTombstone(t *testing.T) {
	tryEach(t, with(threeBrokers, "log.cleaner.backoff.ms=500"), map[string]bool{"down": false, "moved away and back": true}, func(c *trial, moved bool) {
		c.create([]int32{3, 1, 2}, "cleanup.policy=compact", "segment.ms=500", "min.cleanable.dirty.ratio=0.01", "delete.retention.ms=1000")
		c.put(writeKey("gone", []byte("secret")))
		c.put(writeKey("kept", []byte("value")))
		c.Stop(3)
		if moved {
			c.reassign(1, 2)
		}
		c.put(writeKey("gone", nil))
		c.letCompact()
		c.require(!c.holds(c.leader(), "secret") && c.holds(3, "secret"), "the leader has not compacted, or node 3 has")
		if moved {
			c.require(len(c.history(c.leader(), "gone")) == 0, "the tombstone is still there")
			c.reassign(3, 1, 2)
		}

		c.Restart(3)
		c.prefer()
		history := c.history(3, "gone")
		c.require(len(history) == 0 || history[len(history)-1] == nil, "the key is back, with %q", history)
		c.letCompact()
		for _, id := range c.state().Replicas {
			c.require(len(c.history(id, "gone")) == 0 && c.holds(id, "value"), "node %d ends with %+v", id, c.onDisk(id).Records)
		}
	})
}

// letCompact writes until well past the retention of tombstones.
func (c *trial) letCompact() {
	for range 15 {
		time.Sleep(600 * time.Millisecond)
		c.put(writeKey(time.Now().String(), []byte(strings.Repeat("filler", 10))))
	}
}

// history returns the values that a node has for a key, oldest first.
func (c *trial) history(id int32, key string) (values [][]byte) {
	for _, r := range c.onDisk(id).Records {
		if string(r.Key) == key {
			values = append(values, r.Value)
		}
	}
	return values
}
