package main

import (
	"errors"
	"fmt"
	"strings"
	"sync"
)

// deed is a thing that the soak is there to do.
type deed string

const (
	records     deed = "records"
	commits     deed = "commits"
	aborts      deed = "aborts"
	rebalances  deed = "rebalances"
	stops       deed = "clean stops"
	kills       deed = "kills"
	retained    deed = "scans after retention"
	compacted   deed = "scans after compaction"
	producerIDs deed = "passing producers"
	txnIDs      deed = "passing transactional ids"
	groups      deed = "passing groups"
	shareGroups deed = "passing share groups"
	topicNames  deed = "passing topics"
)

var deeds = []deed{
	records, commits, aborts, rebalances, stops, kills, retained, compacted, producerIDs, txnIDs, groups, shareGroups, topicNames,
}

// tally counts deeds, so that a run cannot pass by doing nothing.
type tally struct {
	mu           sync.Mutex
	done, failed map[deed]int
}

func newTally() *tally { return &tally{done: map[deed]int{}, failed: map[deed]int{}} }

func (t *tally) add(d deed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done[d]++
}

func (t *tally) fail(d deed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failed[d]++
}

// check requires that each deed has been done, and four times as often as it has failed.
func (t *tally) check() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, d := range deeds {
		if t.done[d] <= 4*t.failed[d] {
			err = errors.Join(err, fmt.Errorf("the load had too few %s: %d, and %d that failed", d, t.done[d], t.failed[d]))
		}
	}
	return err
}

func (t *tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var lines []string
	for _, d := range deeds {
		line := fmt.Sprintf("%9d %s", t.done[d], d)
		if t.failed[d] > 0 {
			line += fmt.Sprintf(", and %d that failed", t.failed[d])
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}
