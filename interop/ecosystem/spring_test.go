package ecosystem

import (
	"fmt"
	"slices"
	"testing"

	"github.com/klamm-io/klamm/internal/rig"
)

func TestSpringListenerCommitsAndRollsBackTransactions(t *testing.T) {
	skipUnlessSlow(t)
	const orders = 200
	dead := []string{"7", "107"}
	shipped := slices.DeleteFunc(numbers(0, orders), func(order string) bool { return slices.Contains(dead, order) })
	failures := orders/10 + 4*len(dead) // As the listener in Orders.java has them.

	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			classpath := install(t, "spring")
			b, _ := startBroker(t, rig.Start)
			startProgram(t, "spring", java(t, classpath, "-Dbrokers="+b.bootstrap(), "-Dprotocol="+protocol, fmt.Sprint("-Dorders=", orders), "Orders")...)

			placed, ends := b.awaitCommitted("orders", orders), offsets{}
			must(t, sameInAnyOrder("orders", values(placed), numbers(0, orders)))
			must(t, same("orders rolled back", b.countAborted("orders"), 1))
			for _, r := range placed {
				ends[r.Partition] = r.Offset + 1
			}
			b.awaitGroup("shipper", "orders", ends)
			must(t, sameInAnyOrder("shipments", values(b.readCommitted("shipments")), shipped))
			must(t, sameInAnyOrder("dead letters", values(b.readCommitted("orders-dlt")), dead))
			// A rebalance may roll back more.
			must(t, atLeast("shipments rolled back", b.countAborted("shipments"), failures))
			b.awaitGroupType("shipper", protocol)
		})
	}
}
