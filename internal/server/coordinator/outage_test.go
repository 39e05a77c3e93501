package coordinator

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestNodeOutOfContactAnswersNothing(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		b.cutOff.Store(true)
		b.expect(b.send(read{}), kerr.NotCoordinator)
		b.expect(b.send(write("a")), kerr.NotCoordinator)
		b.cutOff.Store(false)
		b.expect(b.send(read{}), "")
	})
}

func TestTimersStartAfreshAfterCallsWereTurnedAway(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		waiting := b.send(sleep(time.Minute))
		b.expect(waiting, unanswered)
		b.cutOff.Store(true)
		b.expect(b.send(read{}), kerr.NotCoordinator)
		b.cutOff.Store(false)
		time.Sleep(time.Minute)
		b.expect(waiting, kerr.CoordinatorLoadInProgress)

		waiting = b.send(sleep(time.Minute))
		time.Sleep(time.Minute)
		b.expect(waiting, "awake")
	})
}

func TestMachineWithFixedDeadlinesIsNotLoadedAgainAtEachOfThem(t *testing.T) {
	onBench(t, func(b *bench) {
		b.fixedDeadlines = true
		b.elect(thisNode)
		waiting := b.send(sleep(time.Minute))
		b.expect(waiting, unanswered)
		b.cutOff.Store(true)
		time.Sleep(time.Minute)
		b.expect(waiting, "awake")
	})
}

func TestTooFewReplicasStopOnlyWrites(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		b.send(write("a"))
		b.log.commit()
		b.setInSync(thisNode)
		b.expect(b.send(write("b")), errTooFewReplicas)
		b.expect(b.send(read{}), "a")

		b.setInSync(thisNode, otherNode)
		written := b.send(write("c"))
		b.log.commit()
		b.expect(written, "ac")
	})
}

func TestShardServesAsSoonAsItsReplicasAreBack(t *testing.T) {
	onBench(t, func(b *bench) {
		b.elect(thisNode)
		b.log.change(func() { b.log.appendErr = kerr.NotEnoughReplicas }) // The log hears of it first.
		for range 20 {
			time.Sleep(maxRetryPause)
			synctest.Wait()
			b.expect(b.send(write("a")), errTooFewReplicas)
		}
		b.setInSync(thisNode)
		b.setInSync(thisNode, otherNode)
		b.expect(b.send(read{}), "")
		if b.logged.Len() > 0 {
			b.t.Errorf("logged %q", b.logged.String())
		}
	})
}
