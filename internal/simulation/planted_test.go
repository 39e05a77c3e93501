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
)

var plant = flag.Bool("planted", false, "build the simulation with each planted fault, and require that it finds it")

var firstFinding = regexp.MustCompile(`seed=\d+ .*\n.* finding: .*`)

// plantedFault is a change to one line of a file in internal/server.
type plantedFault struct{ name, file, right, wrong string }

var plantedFaults = []plantedFault{
	{
		"acknowledge before the sync", "storage/journal.go",
		"if err := s.syncFile(j.current); err != nil {", "if err := error(nil); err != nil {",
	},
	{
		"elect a replica that is out of sync", "controller/election.go",
		"[][]int32{s.ISR, s.Eligible}", "[][]int32{s.ISR, s.Replicas}",
	},
	{
		"keep a wiped replica eligible", "controller/brokers.go",
		"if lost {", "if lost && previous == nil {",
	},
	{
		"forget producers on a follower", "storage/append.go",
		"l.producers.remember(b)", "if l.begun != noEpoch { l.producers.remember(b) }",
	},
	{
		"skip a truncation", "replica/subscription.go",
		"case epoch < fetch.lastEpoch || end < fetch.offset:", "case end < 0:",
	},
	{
		"commit without the followers", "replica/leading.go",
		"committed = min(committed, f.synced)", "",
	},
	{
		"commit below min.insync.replicas", "replica/partition.go",
		"p.belowMinISR.Store(len(state.ISR) < int(state.MinISR))", "",
	},
	{
		"drop a tombstone that a replica lacks", "replica/leading.go",
		"l.replicated = max(0, min(l.replicated, f.synced))", "",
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
			cmd := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-failfast", "-run", "ThroughFaults", ".", "-seeds", "2000")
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
