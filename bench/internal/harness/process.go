package harness

import (
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// CPUSeconds returns the user and system time of a process, or NaN if that is unknown.
func CPUSeconds(pid int) float64 {
	const schedulerClock = 2
	var used unix.Timespec // From the clock that clock_getcpuclockid(3) names, since /proc counts in ticks of 10 ms.
	if pid <= 0 || unix.ClockGettime(int32(^pid<<3|schedulerClock), &used) != nil {
		return math.NaN()
	}
	return float64(used.Nano()) / 1e9
}

// ResidentBytes returns the resident memory of a process, or NaN if that is unknown.
func ResidentBytes(pid int) float64 {
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	var size, resident float64
	if _, err := fmt.Sscan(string(statm), &size, &resident); err != nil {
		return math.NaN()
	}
	return resident * float64(os.Getpagesize())
}

// Settle writes out what earlier work left dirty, and then touches and frees some memory. A virtual machine
// pays far more for the first use of a page than for a later one, which would swamp a write to the page cache.
// With no memory to touch it does nothing, since a sync of the whole machine is slow too.
func Settle(prefaultBytes int) error {
	if prefaultBytes <= 0 {
		return nil
	}
	unix.Sync()
	memory, err := unix.Mmap(-1, 0, prefaultBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
	if err != nil {
		return fmt.Errorf("touch %d bytes of memory: %w; lower -prefault-gb", prefaultBytes, err)
	}
	return unix.Munmap(memory)
}
