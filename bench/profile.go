package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/klamm-io/klamm/internal/rig"
)

// runProfiled runs a trial. With -profile, perf samples klamm's processes meanwhile, and the last round's file stays.
func (r *runner) runProfiled(ctx context.Context, w workload, t *trial) error {
	if r.profileDir == "" || t.system.isKafka() {
		return t.run(ctx, w)
	}
	if err := os.MkdirAll(r.profileDir, 0o755); err != nil {
		return err
	}
	var pids []string
	for _, pid := range t.broker.pids() {
		pids = append(pids, fmt.Sprint(pid))
	}
	path := filepath.Join(r.profileDir, fmt.Sprintf("%s.%s.%s.perf", r.suite, w, t.system))
	// perf records until its command ends, which cat does when the pipe is closed.
	cmd := exec.Command("perf", "record", "--quiet", "--no-buildid-cache", "-g", "-F", "999", "-o", path, "-p", strings.Join(pids, ","), "--", "cat")
	cmd.Stderr = r.Progress
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	perf, err := rig.StartProcess(cmd)
	if err != nil {
		return err
	}
	err = t.run(ctx, w)
	_ = pipe.Close() // It is closed already if perf has ended.
	if failure := perf.Wait(); failure != nil {
		return errors.Join(err, fmt.Errorf("perf record: %w", failure))
	}
	return err
}
