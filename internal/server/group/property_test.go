package group

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// genCommand draws a line of a script, over few enough names that clients often meet.
var genCommand = rapid.Custom(func(t *rapid.T) string {
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }
	// Each client keeps to one group, so that what it remembers is of use. Two share an instance id.
	who := pick("a", "b", "c instance=I", "d instance=I", "e instance=J", "f group=h")
	topic, group := pick("x", "y"), pick("", "group=h")
	producer := pick("producer=1", "producer=2", "producer=3")
	switch verb := pick("join", "join", "join", "sync", "sync", "commit", "commit", "end", "beat", "beat", "advance", "other"); verb {
	case "join":
		return strings.Join([]string{
			verb, who, pick("", "", "id="), pick("version=3", "version=5", "version=9"), "topics=" + topic,
			pick("", "", "protocols=sticky,range", "protocols=sticky", "type=connect"), pick("", "rebalance=1s", "session=3h"),
		}, " ")
	case "sync":
		return fmt.Sprint("sync ", who, pick(" a=p0 c=p1 ", " a=x/0 c=x/1 "), pick("", "", "", "b=p*5000"))
	case "commit":
		return fmt.Sprint("commit ", who, " ", topic, "/", pick("0", "1"), ":", pick("1", "2", "3"), " ",
			pick("", "generation=-1"), " ", pick("", "epoch=4", "metadata=m", "retention=20m", "timestamp=5"), " ", pick("", "", producer))
	case "beat":
		return strings.Join([]string{
			pick("beat", "beat", "beat", "share"), who, pick("", "", "epoch=0", "epoch=-1", "epoch=-2"), pick("", "", "lost=yes"),
			pick("", "owns=", "owns=x/0", "topics="+topic, "pattern=.*", "pattern=.* hidden=x", "pattern=(", "assignor=range", "rack=r"),
		}, " ")
	case "end":
		return pick("commit-transaction ", "abort-transaction ") + producer
	case "advance":
		return "advance " + pick("1s", "3s", "9s", "1m", "45m")
	}
	return pick(
		"heartbeat "+who, "leave "+who, "leave "+who, "delete "+group, "delete-offsets "+topic+"/0 "+group,
		"create-topic "+topic, "delete-topic "+topic, "notify-deleted "+topic,
		"reload", "configure "+pick("max-size=2", "max-size=9", "initial-delay=3s", "initial-delay=0s", "migration=disabled"))
})

func drawScript(t *rapid.T) []string {
	return append([]string{"create-topic x", "create-topic y"}, rapid.SliceOfN(genCommand, 20, 120).Draw(t, "script")...)
}

// durable lists all that a shard must get back from its log.
func durable(s *Shard) (lines []string) {
	for _, g := range s.sortedGroups() {
		if g.stored != nil {
			lines = append(lines, fmt.Sprintf("%s %q", g.id, g.stored.AppendTo(nil)))
		}
		if c := g.modern; c != nil {
			lines = append(lines, fmt.Sprint(g.id, c.kind, c.stored, c.epoch, c.topicsHash, c.targetEpoch, c.assignedAtMs))
			for _, m := range c.sortedMembers() {
				p := m.modernProfile
				p.rackID = nil
				lines = append(lines, fmt.Sprint(m.MemberID, orEmpty(m.InstanceID), orEmpty(m.rackID), p, m.stored, m.target,
					m.epoch, m.previousEpoch, m.assigned, m.revoking, m.since))
			}
		}
		if g.hasOffsets() {
			lines = append(lines, fmt.Sprint(g.id, g.offsets, g.pendingOffsets))
		}
	}
	return append(lines, fmt.Sprint(s.offsetCount, " offsets"))
}

// compacted keeps the last record of each key, unless that is a tombstone or was aborted.
// Like the log's cleaner, it stops at the first open transaction.
func compacted(log []entry) (kept []entry) {
	stable, aborted, markers := len(log), make([]bool, len(log)), map[int64]entry{}
	for i, e := range slices.Backward(log) {
		if marker, ended := markers[e.producer]; e.marker {
			markers[e.producer] = e
		} else if e.producer != 0 && !ended {
			stable = i
		} else {
			aborted[i] = ended && !marker.commit
		}
	}
	seen := map[string]bool{}
	for i, e := range slices.Backward(log[:stable]) {
		if e.marker || !aborted[i] && !seen[string(e.Key)] && e.Value != nil {
			kept = append(kept, e)
		}
		seen[string(e.Key)] = seen[string(e.Key)] || !aborted[i]
	}
	slices.Reverse(kept)
	return append(kept, log[stable:]...)
}

func TestReplayRebuildsTheDurableState(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld()
		for _, line := range drawScript(t) {
			w.run(line)
			for _, log := range [][]entry{w.log, compacted(w.log)} {
				if diff := cmp.Diff(durable(w.shard), durable(replayed(w.config, log))); diff != "" {
					t.Fatalf("after %q, with %d of %d records (-live +replayed):\n%s", line, len(log), len(w.log), diff)
				}
			}
		}
	})
}

func TestEqualInputsGiveEqualOutputs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first, second := newWorld(), newWorld()
		for _, line := range drawScript(t) {
			first.run(line)
			second.run(line)
		}
		if diff := cmp.Diff(first.lines, second.lines); diff != "" {
			t.Fatal(diff)
		}
	})
}

// A reply to a call that is not waiting panics in the harness, so each is answered exactly once.
func TestSilenceAnswersEveryCallAndLeavesNothingBehind(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld()
		for _, line := range drawScript(t) {
			w.run(line)
			for _, g := range w.shard.groups {
				if problem := inconsistency(g); problem != "" {
					t.Fatalf("after %q, group %s in state %s: %s", line, g.id, g.state, problem)
				}
			}
		}
		for id := range w.shard.transactions {
			w.shard.EndTransaction(id, true)
		}
		w.advance(24 * time.Hour)
		for _, id := range []string{"g", "h"} { // A share group does not expire.
			if g := w.shard.groups[id]; g != nil && g.kind() == Share {
				w.run("delete group=" + id)
			}
			w.run("delete state-gone group=" + id)
		}
		w.advance(time.Hour)
		if len(w.waiting) > 0 || len(w.shard.groups) > 0 || !w.shard.Deadline().IsZero() {
			t.Fatalf("left calls %v, groups %v and a deadline of %v", w.waiting, w.shard.list(), w.shard.Deadline())
		}
	})
}

// inconsistency checks the group's running totals against its members.
func inconsistency(g *group) string {
	if err := checkHistory(g); err != nil {
		return err.Error()
	}
	if g.modern != nil {
		return modernInconsistency(g.modern)
	}
	joined, size, support := 0, 0, map[string]int{}
	for _, m := range g.members {
		if m.joinCall != machine.NoCall {
			joined++
		} else if m.syncCall == machine.NoCall && !m.session.Running() {
			return m.MemberID + " can never time out"
		}
		size += m.bytes()
		for _, p := range m.protocols {
			support[p.Name]++
		}
	}
	got, want := fmt.Sprint(g.joined, g.memberBytes, g.support), fmt.Sprint(joined, size, support)
	settled := g.state == Stable || g.state == CompletingRebalance
	switch {
	case got != want:
		return "totals are " + got + ", want " + want
	case g.state == Empty && len(g.members) > 0:
		return "it has members"
	case settled && (g.leader == nil || joined > 0 || support[g.protocol] != len(g.members)):
		return "its members have not all agreed"
	case g.state == PreparingRebalance && !g.phase.Running():
		return "the join phase can never end"
	}
	return ""
}

func modernInconsistency(c *modernGroup) string {
	recount, held := modernGroup{}, 0
	patterns := map[string]bool{"": true}
	for _, m := range c.members {
		if !m.session.Running() {
			return m.MemberID + " can never time out"
		}
		recount.count(&m.modernProfile, +1)
		patterns[m.pattern] = true
		if c.kind == Consumer {
			held += len(m.assigned) + len(m.revoking)
		}
	}
	got := fmt.Sprint(c.memberBytes, c.classic, c.names, c.support, len(c.owners), len(c.patterns))
	want := fmt.Sprint(recount.memberBytes, recount.classic, recount.names, recount.support, held, len(patterns)-1)
	switch g := c.group; {
	case got != want:
		return "totals are " + got + ", want " + want
	case g.state != Empty || len(g.members) > 0 || g.stored != nil:
		return "it is a classic group too"
	}
	return ""
}
