package node_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/server/nodetest"
)

// lostWrites counts the Produce requests to one broker that got no reply.
type lostWrites struct {
	broker atomic.Int32
	atomic.Int64
}

func (l *lostWrites) OnBrokerE2E(to kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if to.NodeID == l.broker.Load() && key == kmsg.Produce.Int16() && e2e.Err() != nil {
		l.Add(1)
	}
}

func TestRollingRestartAnswersEveryWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startThree(t)
		c.createOrders(3)
		var (
			lost    lostWrites
			sent    []string
			slowest time.Duration
			enough  atomic.Bool
			writer  sync.WaitGroup
		)
		client := c.client(kgo.WithHooks(&lost))
		c.writeAll(client, 3, "first")
		writer.Go(func() {
			for !enough.Load() {
				sent = append(sent, fmt.Sprint(len(sent)))
				slowest = max(slowest, timed(func() { c.writeAll(client, 3, sent[len(sent)-1]) }))
				time.Sleep(40 * time.Millisecond)
			}
		})
		for _, m := range c.machines {
			lost.broker.Store(m.Node.Config().NodeID)
			if took := timed(func() { mustStop(t, m.Machine) }); took > 1100*time.Millisecond {
				t.Errorf("%s took %v to stop", m.name, took)
			}
			time.Sleep(200 * time.Millisecond)
			lost.broker.Store(-1)
			m.MustBoot()
			c.awaitThreeCopies()
		}
		enough.Store(true)
		writer.Wait()
		if lost.Load() > 0 || slowest > time.Second {
			t.Errorf("%d writes got no reply, and the slowest took %v", lost.Load(), slowest)
		}
		for p := range int32(3) {
			wantValues(t, c.machines[0].Machine, "orders", p, slices.Concat([]string{"first"}, sent)...)
		}
	})
}

func TestStopIsQuickWithNobodyToHandOverTo(t *testing.T) {
	for name, stop := range map[string]func(*cluster){
		"all at once": func(c *cluster) { c.together((*nodetest.Machine).Stop) },
		"one by one": func(c *cluster) {
			for _, m := range c.machines {
				mustStop(c.t, m.Machine)
			}
		},
		"the last is the controller": func(c *cluster) {
			leader, _ := c.controller()
			for _, m := range c.machines {
				if m != leader {
					m.kill()
				}
			}
			mustStop(c.t, leader.Machine)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := startThree(t)
				c.createOrders(3)
				c.writeAll(c.client(), 3, "a")
				if took := timed(func() { stop(c) }); took > 1500*time.Millisecond {
					t.Errorf("the stop took %v", took)
				}
				c.together((*nodetest.Machine).Boot)
				for p := range int32(3) {
					wantValues(t, c.machines[0].Machine, "orders", p, "a")
				}
			})
		})
	}
}
