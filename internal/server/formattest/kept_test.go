package formattest

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-io/klamm/internal/testcluster"
)

var keep = flag.String("keep", "", "write what this version stores to a new archive of this name in testdata")

// layouts has the number of nodes in each. Those of all but one are killed.
var layouts = map[string]int{"lone": 1, "stopped": 1, "cluster": 3}

// part is one kind of stored state. Its check must go on passing for every archive that has it, so give what is new
// a part of its own.
type part struct {
	name string
	// write comes before a clean restart, which puts it all in checkpoints, segments and, on a lone node, a snapshot.
	// writeLast comes just before the kill, so that it is only in the journal and in Raft's entries. Either may be nil.
	write, writeLast func(*site)
	check            func(*site)
	// nodes is the size of the layouts that have it, or 0 for all.
	nodes int
}

var parts = []part{
	{name: "members", write: writeMembers, writeLast: writeMembersLast, check: checkMembers, nodes: 3},
	{name: "topics", write: writeTopics, writeLast: writeTopicsLast, check: checkTopics},
	{name: "configs", write: writeConfigs, writeLast: writeConfigsLast, check: checkConfigs},
	{name: "rights", write: writeRights, writeLast: writeRightsLast, check: checkRights},
	{name: "codecs", write: writeCodecs, check: checkCodecs},
	{name: "segments", write: writeSegments, writeLast: writeSegmentsLast, check: checkSegments},
	{name: "compaction", write: writeCompacted, check: checkCompacted},
	{name: "damage", write: writeDamaged, check: checkDamaged, nodes: 1},
	{name: "producers", write: writeProducer, writeLast: writeProducerLast, check: checkProducer},
	{name: "offsets", write: writeOffsets, writeLast: writeOffsetsLast, check: checkOffsets},
	{name: "classic group", writeLast: writeClassicGroup, check: checkClassicGroup},
	{name: "consumer group", writeLast: writeConsumerGroup, check: checkConsumerGroup},
	{name: "mixed group", writeLast: writeMixedGroup, check: checkMixedGroup},
	{name: "deleted groups", write: writeDeletedGroups, check: checkDeletedGroups},
	{name: "share group", write: writeShareState, writeLast: writeShareGroup, check: checkShareGroup},
	// This comes before the other transactional ids, or they would expire too.
	{name: "old transactional ids", write: writeOldIDs, check: checkOldIDs, nodes: 1},
	{name: "transactions", write: writeTransactions, writeLast: writeTransactionsLast, check: checkTransactions},
	{name: "features", writeLast: writeFeatures, check: checkFeatures},
	{name: "journal", write: writeJournal, writeLast: writeJournalLast, check: checkJournal},
}

// writeLayout runs every part on new nodes, and returns their folders.
func writeLayout(t *testing.T, layout string) files {
	written := files{}
	synctest.Test(t, func(t *testing.T) {
		const snapshotBytes = "metadata.log.max.record.bytes.between.snapshots"
		s := newSite(t, layout, notes{Facts: map[string]string{}})
		if s.writing = true; len(s.nodes) == 1 {
			s.settings[snapshotBytes] = "1"
		}
		s.Restart(s.nodes...)
		s.WaitHealthy()
		own := slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return p.nodes != 0 && p.nodes != len(s.nodes) })
		for _, p := range own {
			if s.Parts = append(s.Parts, p.name); p.write != nil {
				p.write(s)
			}
		}
		delete(s.settings, snapshotBytes)
		s.Restart(s.nodes...)
		s.settle()
		for _, p := range own {
			if p.writeLast != nil {
				p.writeLast(s)
			}
		}
		time.Sleep(time.Second) // For the followers, and the witness.
		if layout == "stopped" {
			s.Stop(s.nodes...)
		}
		s.Kill(s.nodes...)
		if s.KilledAt = time.Now().UTC(); layout == "cluster" {
			markSuspect(s)
		}
		for _, id := range s.nodes {
			written.copyFrom(t, s.Disk(id), testcluster.DataDir, fmt.Sprint(id))
		}
		var err error
		written[notesFile], err = json.MarshalIndent(s.notes, "", "\t")
		must(t, err)
	})
	return written
}

// complaint matches the lines by which a node says that it could not take something as it was. A node that
// misread an index or a replica would otherwise pass, by making it anew.
var complaint = regexp.MustCompile(`(?m)^.*(level=WARN|level=ERROR|rebuilt an index|cutting off).*$`)

// checkLayout starts nodes on copies of the folders, and runs the checks of their parts. It must be in a bubble, whose
// clock begins at the same time as the one in which they were written. So nothing expires, whatever the year.
func checkLayout(t testing.TB, layout string, folders files) {
	s := newSite(t, layout, folders.notes(t))
	time.Sleep(time.Until(s.KilledAt) + time.Second)
	for _, id := range s.nodes {
		folders.under(fmt.Sprint(id)).copyTo(t, s.Disk(id))
	}
	s.Restart(s.nodes...)
	s.settle()
	for _, name := range s.Parts {
		i := slices.IndexFunc(parts, func(p part) bool { return p.name == name })
		if i < 0 {
			t.Fatalf("the folders have the part %q, and its check is gone", name)
		}
		parts[i].check(s)
	}
	time.Sleep(time.Second) // Indexes are rebuilt in the background.
	for _, line := range complaint.FindAllString(s.Log(), -1) {
		if !strings.Contains(line, "topic=damaged") {
			t.Errorf("a node complains: %s", line)
		}
	}
}

func checkArchive(t *testing.T, archive files) {
	for layout := range layouts {
		if folders := archive.under(layout); len(folders) > 0 {
			t.Run(layout, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { checkLayout(t, layout, folders) })
			})
		}
	}
	checkMoments(t, archive)
}

func TestKeptFoldersOpenWhole(t *testing.T) {
	for name, archive := range archives(t) {
		t.Run(name, func(t *testing.T) { checkArchive(t, archive) })
	}
}

func TestKeep(t *testing.T) {
	if *keep == "" {
		t.Skip("it writes a new archive, and needs -keep NAME")
	}
	archive := writeMoments(t)
	for layout := range layouts {
		for name, content := range writeLayout(t, layout) {
			archive[path.Join(layout, name)] = content
		}
	}
	checkArchive(t, archive)
	var err error
	archive[readingFile], err = json.MarshalIndent(readToKeep(t, archive), "", "\t")
	if must(t, err); !t.Failed() {
		must(t, archive.save(filepath.Join("testdata", *keep+archiveSuffix)))
	}
}

func TestAnArchiveIsNeverReplaced(t *testing.T) {
	name := filepath.Join(t.TempDir(), "kept"+archiveSuffix)
	must(t, files{"a": []byte("old")}.save(name))
	if err := (files{"a": []byte("new")}).save(name); !errors.Is(err, fs.ErrExist) || string(load(t, name)["a"]) != "old" {
		t.Errorf("the second save returned %v, and the archive has %q", err, load(t, name))
	}
}

// doomed is a test that is meant to fail. It notes why.
type doomed struct {
	testing.TB
	failures []string
}

func (w *doomed) Errorf(format string, args ...any) {
	w.failures = append(w.failures, fmt.Sprintf(format, args...))
}
func (w *doomed) Fatal(args ...any) { w.Fatalf("%s", fmt.Sprint(args...)) }
func (w *doomed) Fatalf(format string, args ...any) {
	w.Errorf(format, args...)
	panic(w)
}

func (w *doomed) run(test func()) {
	defer func() {
		if cause := recover(); cause != nil && cause != w {
			panic(cause)
		}
	}()
	test()
}

func TestAFolderThatHasLostSomethingFails(t *testing.T) {
	kept := archives(t)["v1"].under("lone")
	for _, lost := range []string{
		"raft/log", "checkpoint", "journal/*.jnl", "journal/witness", "segments-0/*.log", "segments-0/*.idx", "transactions-0/*.aborts",
		"codecs-0/partition.meta", "__consumer_offsets-*/*.log", "__transaction_state-*/*.log", "__share_group_state-*/*.log",
	} {
		folders := kept.without("1/" + lost)
		w := &doomed{}
		synctest.Test(t, func(t *testing.T) {
			w.TB = t
			w.run(func() { checkLayout(w, "lone", folders) })
		})
		if len(w.failures) == 0 {
			t.Errorf("the checks pass without %s", lost)
		} else {
			first, _, _ := strings.Cut(w.failures[0], "\n")
			t.Logf("without %s: %.200s", lost, first)
		}
	}
}
