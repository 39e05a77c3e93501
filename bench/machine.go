package main

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/internal/server/vfs"
)

const (
	mb = 1e6
	gb = 1e9
)

// pause is for times under a millisecond, to which time.Sleep rounds up.
func pause(d time.Duration) {
	left := unix.NsecToTimespec(int64(d))
	for errors.Is(unix.Nanosleep(&left, &left), unix.EINTR) {
		continue
	}
}

// settleFor readies the machine with a share of -prefault-gb.
func (o options) settleFor(share float64) error {
	return harness.Settle(int(share * o.prefaultGB * gb))
}

// timeSyncedWrites writes and syncs a block over and over, after a gap and stride bytes further on each time, for
// as long as it is given. It returns the seconds that each took.
func timeSyncedWrites(ctx context.Context, dir string, blockBytes, stride int, gap, total time.Duration) (seconds []float64, err error) {
	name := filepath.Join(dir, "disk")
	f, err := vfs.OS{}.OpenFile(name, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close(), os.Remove(name)) }()
	block := make([]byte, blockBytes)
	_, _ = rand.Read(block) // It never fails.
	for began := time.Now(); len(seconds) == 0 || time.Since(began) < total; {
		if gap > 0 {
			pause(gap)
		}
		start := time.Now()
		_, err := f.WriteAt(block, int64(len(seconds))*int64(stride))
		if err := errors.Join(err, f.Sync(), ctx.Err()); err != nil {
			return nil, err
		}
		seconds = append(seconds, time.Since(start).Seconds())
	}
	return seconds, nil
}
