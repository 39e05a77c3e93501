package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

const (
	mb = 1e6
	gb = 1e9
)

// cpuSeconds returns the user and system time of a process, or NaN if that is unknown.
func cpuSeconds(pid int) float64 {
	const userField, systemField, ticksPerSecond = 11, 12, 100 // Counted from after the command's name.
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	return (number(fields, userField) + number(fields, systemField)) / ticksPerSecond
}

// residentBytes returns the resident memory of a process, or NaN if that is unknown.
func residentBytes(pid int) float64 {
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	return number(strings.Fields(string(statm)), 1) * float64(os.Getpagesize())
}

func number(fields []string, i int) float64 {
	if i < len(fields) {
		if n, err := strconv.ParseFloat(fields[i], 64); err == nil {
			return n
		}
	}
	return math.NaN()
}

// settle writes out what earlier work left dirty, and then touches and frees some memory. A virtual machine
// pays far more for the first use of a page than for a later one, which would swamp a write to the page cache.
func settle(prefaultBytes int) error {
	unix.Sync()
	if prefaultBytes <= 0 {
		return nil
	}
	memory, err := unix.Mmap(-1, 0, prefaultBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
	if err != nil {
		return fmt.Errorf("touch %d bytes of memory: %w; lower -prefault-gb", prefaultBytes, err)
	}
	return unix.Munmap(memory)
}

// pause is for times under a millisecond, to which time.Sleep rounds up.
func pause(d time.Duration) {
	left := unix.NsecToTimespec(int64(d))
	for errors.Is(unix.Nanosleep(&left, &left), unix.EINTR) {
		continue
	}
}

// timeSyncedWrites writes and syncs a block over and over, stride bytes further on each time, for as long as
// it is given. It returns the seconds that each took.
func timeSyncedWrites(ctx context.Context, dir string, blockBytes, stride int, total time.Duration) (seconds []float64, err error) {
	name := filepath.Join(dir, "disk")
	f, err := vfs.OS{}.OpenFile(name, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close(), os.Remove(name)) }()
	block := make([]byte, blockBytes)
	_, _ = rand.Read(block) // It never fails.
	for began := time.Now(); len(seconds) == 0 || time.Since(began) < total; {
		start := time.Now()
		_, err := f.WriteAt(block, int64(len(seconds))*int64(stride))
		if err := errors.Join(err, f.Sync(), ctx.Err()); err != nil {
			return nil, err
		}
		seconds = append(seconds, time.Since(start).Seconds())
	}
	return seconds, nil
}
