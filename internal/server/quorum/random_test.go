package quorum

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/server/vfs/memfs"
)

var seeds = flag.Uint64("quorum.seeds", 8, "how many random histories to run")

// The seed fixes the faults. The order of goroutines, and Raft's timeouts, differ from run to run.
func TestMembersAgreeThroughRandomFaults(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				w := &weather{cluster: c, Rand: rand.New(rand.NewPCG(seed, 0))}
				c.form(3, bootstrap(3), snapshotAfter(40))
				c.form(int(seed%3), bootstrap(3), snapshotAfter(40))
				for range 3 {
					for range 12 {
						w.strike(c.machines[w.IntN(len(c.machines))])
						w.commitEverywhere()
						time.Sleep(time.Duration(w.Float64() * w.Float64() * float64(session)))
						w.commitEverywhere()
					}
					w.calm()
				}
			})
		})
	}
}

type weather struct {
	*cluster
	*rand.Rand
	acknowledged int64
	mayWipe      bool // The cluster was whole when it was last calm, and has lost no folder since.
}

func (w *weather) strike(m *machine) {
	other, fault := w.others(m)[w.IntN(len(w.machines)-1)], w.IntN(15)
	_, _ = fmt.Fprintf(w.cluster, "%v: fault %d strikes %s and %s\n", time.Now(), fault, m.name, other.name)
	switch fault {
	case 0:
		m.kill()
	case 1:
		m.cutPower(w.Uint64())
	case 2:
		w.isolate(m)
	case 3:
		w.network.Cut(m.name, other.name)
	case 4:
		w.network.Reset(m.name, other.name)
	case 5:
		w.network.Delay(m.name, other.name, time.Duration(w.IntN(100))*time.Millisecond)
	case 6:
		m.host.Pause()
	case 7:
		failAll(m.disk, memfs.OpWrite, syscall.ENOSPC)
	case 8:
		cutAt(m.disk, 1+w.Int32N(8))
	case 9:
		if w.mayWipe {
			w.mayWipe = false
			m.wipe()
			m.launch()
		}
	case 10:
		slowSyncs(m.disk, time.Duration(w.Float64()*w.Float64()*float64(2*session)))
	case 11, 12:
		w.heal()
	default:
		w.revive(m)
		w.revive(other)
	}
}

func (w *weather) revive(m *machine) {
	m.host.Resume()
	if m.disk.SetHook(nil); !m.isUp() {
		if err := m.failure(); err != nil && !slices.ContainsFunc([]error{memfs.ErrCrashed, errClosed, syscall.ENOSPC},
			func(expected error) bool { return errors.Is(err, expected) }) {
			w.t.Fatalf("%s failed: %v", m.name, err)
		}
		m.kill()
		m.launch()
	}
}

// commitEverywhere checks that no commit is lost, and that no node which it finds down is in contact without it.
func (w *weather) commitEverywhere() {
	for _, m := range w.machines {
		if !m.isUp() {
			continue
		}
		ctx, cancel := context.WithTimeout(w.t.Context(), 300*time.Millisecond)
		var count int64
		var down []int32
		p := m.process
		index, err := p.Commit(ctx, func(head *metadata.Image) []metadata.Record {
			count, down = head.NextProducerID+1, p.down()
			return increment(head)
		})
		if cancel(); err != nil {
			continue
		}
		if count <= w.acknowledged {
			w.t.Fatalf("%s counted to %d, after %d was acknowledged", m.name, count, w.acknowledged)
		}
		w.acknowledged = count
		for _, id := range down {
			if fenced := w.machines[id-1]; fenced.isUp() && fenced.InContact() && fenced.Image().Index < index {
				w.t.Fatalf("%s is in contact at %d, but was down at %d", fenced.name, fenced.Image().Index, index)
			}
		}
	}
}

// calm ends all faults, and waits for the cluster to be whole.
func (w *weather) calm() {
	w.heal()
	size := (len(w.machines) - 1) | 1
	w.await("the cluster to recover", func() bool {
		for _, m := range w.machines {
			w.revive(m)
		}
		before := w.acknowledged
		w.commitEverywhere()
		time.Sleep(300 * time.Millisecond)
		return w.acknowledged > before && !slices.ContainsFunc(w.machines, func(m *machine) bool {
			return !m.isUp() || !m.InContact() || m.counted() != w.acknowledged || strings.Count(m.roster(), "v") != size
		})
	})
	w.mayWipe = true
	for _, m := range w.machines {
		ctx, cancel := context.WithTimeout(w.t.Context(), session)
		if agrees, ok := query(ctx, m.Quorum, (*core).configurationAgrees); ok && !agrees {
			w.t.Errorf("on %s, Raft's configuration is not that of the member records", m.name)
		}
		cancel()
	}
}

func (c *core) configurationAgrees() bool {
	config := c.node.Status().Config
	for member := range c.applied.Members() {
		if _, votes := config.Voters[0][member.RaftID]; votes != member.Voter {
			return false
		}
	}
	return len(config.Voters[0])+len(config.Learners) == countMembers(c.applied)
}
