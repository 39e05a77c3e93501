package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/rig"
)

// slowSync is what the slow disk adds to each sync.
const slowSync = 5 * time.Millisecond

var (
	// Each of its checkpoints has 1,000 files to sync.
	wideLoad = steadyLoad{shape{connections: 50, partitions: 1000, requestBatches: 20, batchRecords: 1, recordBytes: 1000}, 60 * mb}

	slowWideRows        = newLatencyRows("1,000 partitions, slow disk")
	slowLatencyP50      = metric{name: "Send to arrival, slow disk, p50", unit: elapsed}
	slowLatencyP99      = metric{name: "Send to arrival, slow disk, p99", unit: elapsed}
	slowSmallRate       = metric{name: "Small, slow disk", unit: records}
	slowBulkRate        = metric{name: "Bulk, slow disk", unit: bandwidth}
	slowTransactionRate = metric{name: "Transactions, slow disk", unit: commitsMade}
	slowCommitRate      = metric{name: "Offset commits, slow disk", unit: commitsMade}
)

// slowDiskSuite leaves Kafka out. With its defaults it does not sync, and it has no seam at which to add the delay.
func slowDiskSuite() suite {
	s := suite{name: "slow-disk", title: "A disk whose sync takes 5 ms", workloads: []workload{
		{name: "latency", run: latency(slowLatencyP50, slowLatencyP99)},
		{name: "wide", run: steadily(wideLoad, slowWideRows), adjust: lengthen},
		{name: "small", run: producing(small, slowSmallRate)},
		{name: "bulk", run: producing(bulk, slowBulkRate)},
		{name: "transactions", run: transactions(slowTransactionRate, true)},
		{name: "commits", run: commits(slowCommitRate)},
	}}
	for i, w := range s.workloads {
		w.run, w.systems, w.needsProcess = onSlowDisk(w), []system{klamm}, true
		s.workloads[i] = w
	}
	rows := []metric{
		slowLatencyP50, slowLatencyP99, slowWideRows.p50, slowWideRows.p99, slowWideRows.worst, slowWideRows.step,
		slowSmallRate, slowBulkRate, slowTransactionRate, slowCommitRate,
	}
	s.tables = []table{{title: "Workload", rows: rows, systems: []system{klamm}}}
	return s
}

// onSlowDisk runs a workload against a new process of the slowdisk program, in place of the trial's broker.
func onSlowDisk(w workload) func(context.Context, *trial) error {
	return func(ctx context.Context, t *trial) (err error) {
		program, dataDir := filepath.Join(t.Dir, "slowdisk"), filepath.Join(t.Dir, t.topic)
		if _, err := os.Stat(program); err != nil {
			build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", program, "github.com/klamm-io/klamm/bench/slowdisk")
			if _, err := rig.Output(build); err != nil {
				return err
			}
		}
		addr, err := rig.FreeAddr()
		if err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, program, "-data-dir", dataDir, "-listen", addr, "-delay", slowSync.String())
		cmd.Stderr = os.Stderr
		process, err := rig.StartProcess(cmd)
		if err != nil {
			return err
		}
		defer func() {
			process.Kill()
			err = errors.Join(err, os.RemoveAll(dataDir))
		}()
		if err := awaitServing(ctx, process, addr); err != nil {
			return err
		}
		slow := *t
		slow.broker = &broker{addrs: []string{addr}, foreignPID: cmd.Process.Pid}
		return slow.run(ctx, w)
	}
}

func awaitServing(ctx context.Context, process *rig.Process, addr string) error {
	for {
		_, err := rig.Ask[*kmsg.ApiVersionsResponse](ctx, addr, &kmsg.ApiVersionsRequest{})
		if err == nil {
			return nil
		}
		select {
		case <-process.Done(): // The end of the context kills it too.
			return errors.Join(err, process.Wait())
		case <-time.After(slowSync):
		}
	}
}
