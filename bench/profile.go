package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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
	pids := t.broker.pids()
	stop, err := startPerf(filepath.Join(r.profileDir, fmt.Sprintf("%s.%s.%s.perf", r.suite, w, t.system)), pids)
	if err != nil {
		return fmt.Errorf("start perf: %w", err)
	}
	err = t.run(ctx, w)
	if stopErr := stop(); slices.Equal(pids, t.broker.pids()) { // A restart ends the profile, and perf with a signal.
		err = errors.Join(err, stopErr)
	}
	return err
}

// startPerf returns once perf is recording. It records for as long as its command runs, which is a cat: that shows
// that it has begun by echoing a byte, and ends with its input.
func startPerf(path string, pids []int) (stop func() error, _ error) {
	var names []string
	for _, pid := range pids {
		names = append(names, fmt.Sprint(pid))
	}
	_ = os.Remove(path) // Or perf would keep it under another name.
	cmd := exec.Command("perf", "record", "-g", "-F", "999", "-o", path, "-p", strings.Join(names, ","), "--", "cat")
	var complaints strings.Builder
	cmd.Stderr = &complaints
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	perf, err := rig.StartProcess(cmd)
	if err != nil {
		return nil, err
	}
	stop = func() error {
		_ = in.Close() // It is closed already if perf has ended.
		if err := perf.Wait(); err != nil {
			return fmt.Errorf("perf record: %w: %s", err, &complaints)
		}
		return nil
	}
	echo := []byte{'\n'}
	_, _ = in.Write(echo) // If this fails, so does the read.
	if _, err := io.ReadFull(out, echo); err != nil {
		return nil, errors.Join(err, stop())
	}
	return stop, nil
}
