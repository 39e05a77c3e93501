package simulation

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/internal/checker"
)

var plant = flag.Bool("planted", false, "build the simulation with each planted fault, and require that it finds it")

var firstFinding = regexp.MustCompile(`seed=\d+ .*\n.* finding: .*`)

// plantedFault is a change to one line of a file in internal/server.
type plantedFault struct {
	name, file, right, wrong string
	// If these are set, it must be found as that anomaly, by the seeds of that theme.
	theme   string
	anomaly checker.Anomaly
}

var plantedFaults = []plantedFault{
	{
		name: "acknowledge before the sync", file: "storage/journal.go",
		right: "if err := s.syncFile(j.current); err != nil {", wrong: "if err := error(nil); err != nil {",
	},
	{
		name: "elect a replica that is out of sync", file: "controller/election.go",
		right: "[][]int32{s.ISR, s.Eligible}", wrong: "[][]int32{s.ISR, s.Replicas}",
	},
	{
		name: "keep a wiped replica eligible", file: "controller/brokers.go",
		right: "if lost {", wrong: "if lost && previous == nil {",
	},
	{
		name: "forget producers on a follower", file: "storage/append.go",
		right: "if l.rememberProducer(b);", wrong: "if l.begun != noEpoch { l.rememberProducer(b) }; if",
	},
	{
		name: "skip a truncation", file: "replica/subscription.go",
		right: "case epoch < fetch.lastEpoch || end < fetch.offset:", wrong: "case end < 0:",
	},
	{
		name: "commit without the followers", file: "replica/leading.go",
		right: "committed = min(committed, f.synced)", wrong: "",
	},
	{
		name: "commit below min.insync.replicas", file: "replica/partition.go",
		right: "p.belowMinISR.Store(len(state.ISR) < int(state.MinISR))", wrong: "",
	},
	{
		name: "drop a tombstone that a replica lacks", file: "replica/leading.go",
		right: "l.replicated = max(0, min(l.replicated, f.synced))", wrong: "",
	},
	{
		name: "forget aborts on a follower", file: "storage/transactions.go",
		right: "l.active().aborts.add(a)", wrong: "if l.begun != noEpoch { l.active().aborts.add(a) }",
		theme: "transactions", anomaly: checker.AbortedRead,
	},
	{
		name: "commit a transaction that times out or is fenced", file: "txn/transaction.go",
		right: "= PrepareAbort, t.producer.next(), former", wrong: "= PrepareCommit, t.producer.next(), former",
		theme: "transactions", anomaly: checker.AbortedRead,
	},
	{
		name: "acknowledge a commit after a timeout", file: "txn/end.go",
		right: "in.Commit && !t.committed() || ", wrong: "",
		theme: "transactions", anomaly: checker.LostTransaction,
	},
	{
		name: "abort where a marker has to be sent again", file: "coordinator/markers_send.go",
		right: "left = make([]txn.Partition, len(failed))", wrong: "left, req.Marker.Commit = make([]txn.Partition, len(failed)), false",
		theme: "transactions", anomaly: checker.Torn,
	},
	{
		name: "let a fenced producer commit", file: "txn/transaction.go",
		right: "case p != t.producer || p.Epoch == spentEpoch:", wrong: "case p.Epoch == spentEpoch:",
		theme: "transactions", anomaly: checker.Overturned,
	},
	{
		name: "give up on a marker", file: "coordinator/markers_send.go",
		right: "if len(failed) == 0 {", wrong: "if len(failed) == 0 || pause == maxMarkerPause {",
		theme: "transactions", anomaly: checker.Stuck,
	},
	{
		name: "give out an offset that a transaction is about to move", file: "group/offsets.go",
		right: "in.RequireStable && g.pendingOffsets[tp] != nil", wrong: "false",
		theme: "pipeline", anomaly: checker.Miscopied,
	},
	{
		name: "keep the offsets of an aborted transaction", file: "group/transactions.go",
		right: "if commit && !list[i].overtaken {", wrong: "if !list[i].overtaken {",
		theme: "pipeline", anomaly: checker.Miscopied,
	},
	{
		name: "assign a partition before it is released", file: "group/modern_reconcile.go",
		right: "c.owners[p] == nil || c.owners[p] == m", wrong: "true",
		theme: "handovers", anomaly: checker.TwoOwners,
	},
	{
		name: "store a locked record as done", file: "share/partition.go",
		right: "r.Status, r.Deliveries = Available, r.Deliveries-1", wrong: "r.Status, r.Deliveries = Done, 0",
		theme: "queue", anomaly: checker.Dropped,
	},
	{
		name: "acknowledge an accept before it is stored", file: "delivery/seat.go",
		right: "s.acknowledged = p.ask()", wrong: "",
		theme: "queue", anomaly: checker.Returned,
	},
}

// source returns the file's path, and its text with the fault in it.
func (f plantedFault) source(t *testing.T) (path, faulty string) {
	t.Helper()
	path = must(filepath.Abs(filepath.Join("..", "server", f.file)))
	text, err := os.ReadFile(path)
	if count := strings.Count(string(text), f.right); count != 1 {
		t.Fatalf("%s has %q %d times, so the fault must be planted anew (error: %v)", f.file, f.right, count, err)
	}
	return path, strings.Replace(string(text), f.right, f.wrong, 1)
}

func TestSimulationFindsEachPlantedFault(t *testing.T) {
	for _, fault := range plantedFaults {
		t.Run(fault.name, func(t *testing.T) {
			path, faulty := fault.source(t)
			if !*plant {
				t.Skip("it can still be planted; to look for it, pass -planted")
			}
			folder := t.TempDir()
			replacement, overlay := filepath.Join(folder, "faulty.go"), filepath.Join(folder, "overlay.json")
			write(t, replacement, []byte(faulty))
			write(t, overlay, must(json.Marshal(map[string]any{"Replace": map[string]string{path: replacement}})))
			cmd := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-failfast", "-run", "ThroughFaults", ".",
				"-seeds", "2000", "-theme", fault.theme, "-anomaly", string(fault.anomaly))
			cmd.Env = append(os.Environ(), "TMPDIR="+folder)
			output, _ := cmd.CombinedOutput() // It is meant to fail.
			finding := firstFinding.Find(output)
			if finding == nil {
				t.Fatalf("the simulation did not find it:\n%s", output)
			}
			t.Logf("%s", finding)
		})
	}
}

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}
