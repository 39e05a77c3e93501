//go:build linux

package rig

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestClusterLosesANodeToEachFaultAndGetsItBack(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	c, err := StartCluster(ctx, ClusterOptions{Relayed: true, Options: Options{
		Dir: t.TempDir(), Settings: map[string]string{"broker.session.timeout.ms": "1000", "broker.heartbeat.interval.ms": "200"},
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()

	first, second, victim := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	victimIsGone := func(ctx context.Context, addr string) error {
		resp, err := Ask[*kmsg.MetadataResponse](ctx, addr, &kmsg.MetadataRequest{Version: 8})
		if slices.ContainsFunc(resp.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == victim.ID }) {
			return fmt.Errorf("it lists node %d", victim.ID)
		}
		return err
	}
	for name, fault := range map[string]struct{ do, undo func() error }{
		"cut":   {func() error { c.Cut(victim, first); c.Cut(second, victim); return nil }, func() error { c.Heal(); return nil }},
		"pause": {victim.Pause, victim.Resume},
		"kill":  {func() error { victim.Kill(); return nil }, victim.Launch},
	} {
		for _, step := range []func() error{
			fault.do, func() error { return first.await(ctx, victimIsGone) }, fault.undo, func() error { return c.AwaitHealthy(ctx) },
		} {
			if err := step(); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
	}
}
