package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// trialVariable makes this program a child. It holds a trial as JSON.
	trialVariable = "KLAMM_BENCH_TRIAL"
	topic         = "bench"
)

// trial is one measurement of one library.
type trial struct {
	settings
	shape
	Library, Addr string
	Profile       string // The file for a CPU profile, if one is wanted.
}

// usage is what a child spent on so many records.
type usage struct {
	Records, Allocations int64
	CPU, Elapsed         time.Duration
	Produced             int64 // All that it sent, the warm-up included.
}

func (u usage) checkArrived(arrived int64) error {
	if arrived != u.Produced {
		return fmt.Errorf("%d records were sent, but the broker got %d", u.Produced, arrived)
	}
	return nil
}

func runChild(spec string, out io.Writer) error {
	var t trial
	if err := json.Unmarshal([]byte(spec), &t); err != nil {
		return fmt.Errorf("read %s: %w", trialVariable, err)
	}
	i := slices.IndexFunc(allLibraries, func(l library) bool { return l.name == t.Library })
	act := map[activity]func(library) (usage, error){producing: t.produce, consuming: t.consume, sendingInTurn: t.sendInTurn}[t.Activity]
	if i < 0 || act == nil {
		return fmt.Errorf("%s names an unknown client or activity", trialVariable)
	}
	got, err := act(allLibraries[i])
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(got)
}

// meter returns what the whole process spends on load, which says how many records it handled.
// If the trial asks for a profile, that of the last load is the one that stays.
func (t *trial) meter(load func() (records int64, err error)) (_ usage, err error) {
	if t.Profile != "" {
		file, createErr := os.Create(t.Profile)
		if createErr != nil {
			return usage{}, createErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return usage{}, err
		}
		defer pprof.StopCPUProfile()
	}
	allocations, cpu, start := allocationsSoFar(), cpuSoFar(), time.Now()
	records, err := load()
	return usage{Records: records, Elapsed: time.Since(start), CPU: cpuSoFar() - cpu, Allocations: allocationsSoFar() - allocations}, err
}

// cpuSoFar includes system time.
func cpuSoFar() time.Duration {
	var spent unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &spent) // It fails only for bad arguments.
	return time.Duration(spent.Utime.Nano() + spent.Stime.Nano())
}

func allocationsSoFar() int64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.Mallocs)
}
