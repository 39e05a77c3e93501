package ecosystem

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

var flinkSettings = []string{
	"jobmanager.bind-host=127.0.0.1", "jobmanager.rpc.address=127.0.0.1",
	"taskmanager.bind-host=127.0.0.1", "taskmanager.host=127.0.0.1",
	"rest.bind-address=127.0.0.1", "rest.address=127.0.0.1", "rest.bind-port=0",
	"execution.checkpointing.interval=500ms", "execution.checkpointing.min-pause=500ms",
	"execution.checkpointing.create-subdir=false",
	"restart-strategy.type=none", // Any error ends the process, and so fails the test.
	"pekko.ask.timeout=2min", "heartbeat.timeout=4min",
}

// Flink finds the transactions to abort in two ways: with INCREMENTING it probes
// for them with InitProducerId, and with POOLING it asks the broker for a list.
func TestFlinkSinkIsExactAcrossRestores(t *testing.T) {
	skipUnlessSlow(t)
	for _, naming := range []string{"INCREMENTING", "POOLING"} {
		t.Run(naming, func(t *testing.T) {
			argv := java(t, install(t, "flink"), "Copy", "copy.naming="+naming)
			b, process := startBroker(t, rig.Start)
			b.createTopic("input", 2, nil)
			b.createTopic("output", 3, nil)
			want := numbers(0, 50_000)
			b.write("input", want)
			job := &flinkJob{brokers: b, argv: slices.Concat(argv, flinkSettings, []string{"copy.brokers=" + b.bootstrap()})}

			first := job.crash()
			second := job.crash()
			process.Kill() // This restore finds its transactions in what the broker has recovered.
			must(t, process.Restart(t.Context()))
			job.start()

			b.awaitGroup("copy", "input", b.highWatermarks("input"))
			got := b.awaitCommitted("output", len(want))
			must(t, sameInAnyOrder("the output", values(got), want))
			for _, open := range [][]*kgo.Record{first, second} {
				committed := countAmong(open, got)
				t.Logf("of %d records in open transactions, the restore committed %d", len(open), committed)
				must(t, atLeast("records that a restore committed", committed, 1))
				must(t, atLeast("records that a restore aborted", len(open)-committed, 1))
			}
		})
	}
}

type flinkJob struct {
	*brokers
	argv       []string
	checkpoint string // The folder to restore from, if there is one.
}

func (j *flinkJob) start(settings ...string) (job *program, checkpoints string) {
	j.t.Helper()
	checkpoints = j.t.TempDir()
	settings = append(settings, "execution.checkpointing.dir=file://"+checkpoints)
	if j.checkpoint != "" {
		settings = append(settings, "execution.state-recovery.path=file://"+j.checkpoint)
	}
	return startProgram(j.t, "flink", slices.Concat(j.argv, settings)...), checkpoints
}

// crash runs the job, and kills it between a checkpoint and that checkpoint's commit.
// It returns the records that are then in open transactions.
func (j *flinkJob) crash() (open []*kgo.Record) {
	j.t.Helper()
	job, checkpoints := j.start("copy.stall=true")
	stalled := regexp.MustCompile(`stalled after checkpoint (\d+)\n`)
	eventually(j.t, func(context.Context) error {
		match := stalled.FindStringSubmatch(job.log())
		if match == nil {
			return errors.New("the job has not stalled")
		}
		j.checkpoint = filepath.Join(checkpoints, "chk-"+match[1])
		_, err := os.Stat(filepath.Join(j.checkpoint, "_metadata"))
		return err
	})
	eventually(j.t, func(context.Context) error {
		stable := j.lastStable("output")
		open = slices.DeleteFunc(j.read("output", kgo.ReadUncommitted(), j.highWatermarks("output")), func(r *kgo.Record) bool {
			return r.Offset < stable[r.Partition]
		})
		producers := map[int64]bool{}
		for _, r := range open {
			producers[r.ProducerID] = true
		}
		return same("open transactions", len(producers), 2)
	})
	job.kill()
	return open
}

// countAmong returns how many of some records of a topic are among others, by their place.
func countAmong(some, others []*kgo.Record) (count int) {
	place := func(r *kgo.Record) [2]int64 { return [2]int64{int64(r.Partition), r.Offset} }
	places := map[[2]int64]bool{}
	for _, r := range others {
		places[place(r)] = true
	}
	for _, r := range some {
		if places[place(r)] {
			count++
		}
	}
	return count
}
