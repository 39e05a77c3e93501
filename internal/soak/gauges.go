package main

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm-io/klamm/internal/rig"
)

const (
	sampleInterval = 2 * time.Second
	mebibyte       = 1 << 20
)

// resource is a thing that a process must not use ever more of.
type resource struct {
	name string
	// slack is the growth that means nothing, however little there was before.
	slack float64
}

var (
	resident   = resource{"resident MiB", 2}
	heap       = resource{"live heap MiB", 0.25}
	goroutines = resource{"goroutines", 5}
	openFiles  = resource{"open files", 5}
	disk       = resource{"disk MiB", 0.25}
)

// gauge is the use of one resource by one process.
type gauge struct {
	owner string
	resource
	// resets says that restarts clear it, so that it could hide a leak and is not judged.
	resets  bool
	samples []sample
}

type sample struct {
	at    time.Duration
	value float64
}

// startSampling samples the nodes and this process, until finish is called. All but the first node restart.
func startSampling(nodes []*rig.Node, ownHeap *settledHeap) (finish func() []*gauge) {
	ctx, stop := context.WithCancel(context.Background())
	var gauges []*gauge
	var sampling sync.WaitGroup
	watch := func(owner string, restarts bool, probe func() map[resource]float64, resources ...resource) {
		var own []*gauge
		for _, r := range resources {
			own = append(own, &gauge{owner: owner, resource: r, resets: restarts && r != disk})
		}
		gauges = append(gauges, own...)
		sampling.Go(func() { keepSampling(ctx, probe, own) })
	}
	for i, n := range nodes {
		watch(fmt.Sprint("node ", n.ID), i > 0, func() map[resource]float64 { return probeNode(ctx, n) }, resident, heap, goroutines, openFiles, disk)
	}
	watch("clients", false, func() map[resource]float64 { return probeSelf(ownHeap) }, heap, goroutines, openFiles)
	return func() []*gauge {
		stop()
		sampling.Wait()
		return gauges
	}
}

func keepSampling(ctx context.Context, probe func() map[resource]float64, gauges []*gauge) {
	for began := time.Now(); pause(ctx, sampleInterval); {
		values := probe()
		for _, g := range gauges {
			if value, ok := values[g.resource]; ok {
				g.samples = append(g.samples, sample{time.Since(began), value})
			}
		}
	}
}

// probeNode leaves out what a node that is down cannot tell.
func probeNode(ctx context.Context, n *rig.Node) map[resource]float64 {
	values := probeProcess(n.PID())
	values[disk] = float64(folderBytes(n.DataDir)) / mebibyte
	for line := range strings.Lines(scrape(ctx, n.HTTPAddr)) {
		if value, ok := metric(line, "go_goroutines"); ok {
			values[goroutines] = value
		} else if value, ok := metric(line, "go_gc_heap_live_bytes"); ok {
			values[heap] = value / mebibyte
		}
	}
	return values
}

func scrape(ctx context.Context, addr string) string {
	ctx, cancel := context.WithTimeout(ctx, 5*sampleInterval)
	defer cancel()
	resp, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/metrics", nil)))
	if err != nil {
		return ""
	}
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	if err != nil {
		return ""
	}
	return string(page)
}

func metric(line, name string) (value float64, ok bool) {
	if line, ok = strings.CutPrefix(line, name+" "); !ok {
		return 0, false
	}
	_, err := fmt.Sscan(line, &value)
	return value, err == nil
}

// settledHeap is this process's live heap between two rounds. At any other time most of its memory is the round's
// history, which would drown what the clients keep.
type settledHeap struct{ bytes atomic.Uint64 }

func (h *settledHeap) measure() {
	runtime.GC()
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	h.bytes.Store(live[0].Value.Uint64())
}

func probeSelf(ownHeap *settledHeap) map[resource]float64 {
	values := probeProcess(os.Getpid())
	values[heap], values[goroutines] = float64(ownHeap.bytes.Load())/mebibyte, float64(runtime.NumGoroutine())
	return values
}

func probeProcess(pid int) map[resource]float64 {
	values := map[resource]float64{}
	var sizePages, residentPages int
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if _, err := fmt.Sscan(string(statm), &sizePages, &residentPages); err == nil {
		values[resident] = float64(residentPages*os.Getpagesize()) / mebibyte
	}
	if files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid)); err == nil {
		values[openFiles] = float64(len(files))
	}
	return values
}

// folderBytes counts whole blocks, and one at least, so that empty files and folders that pile up show too.
func folderBytes(dir string) (total int64) {
	const blockBytes = 4096
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // It has been deleted since it was listed.
		}
		if info, err := entry.Info(); err == nil {
			total += max(1, (info.Size()+blockBytes-1)/blockBytes) * blockBytes
		}
		return nil
	})
	return total
}
