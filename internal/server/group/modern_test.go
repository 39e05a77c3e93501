package group

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// Kafka 4.4's own classes read these bytes as the same facts, and write them back unchanged.
func TestModernRecordsHaveKafkasLayout(t *testing.T) {
	w := runAll("create-topic x", "beat a instance=I rack=r pattern=p assignor=range", "join c metadata=\x00\x00\x00\x00\x00\x00", "beat a",
		"share s group=h rack=r")
	var got []string
	for _, e := range compacted(w.log) {
		got = append(got, hex.EncodeToString(e.Key)+" "+hex.EncodeToString(e.Value))
	}
	want := strings.Split(strings.TrimSpace(`
0005000167000161 00000249027201010202780270000075300672616e676501000100
0007000167000161 000002000000010000000000000000000000000300000000000000010000
0003000167 000000000003010008c0e618920f30478c
00050001670026632d30303030303030302d303030302d303030302d303030302d303030303030303030303031 0000000002630b2f3132372e302e302e3101000000ea60000100150100002710020672616e6765070000000000000000
0006000167 0000000000030100080000018bcfe56800
00080001670026632d30303030303030302d303030302d303030302d303030302d303030303030303030303031 0000000000030000000000010100
0008000167000161 000000000003000000020002000000010000000000000000000000000300000000000000010100090300000002000000020100
000b000168 000000000002c0e618920f30478c00
000a000168000173 00000272010102027800
000d000168000173 000002000000010000000000000000000000000300000000000000010000
000c000168 0000000000020100080000018bcfe56800
000e000168000173 000000000002000000000002000000010000000000000000000000000300000000000000010000
`), "\n")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// arrive has members join 10ms apart, and send heartbeats just when they are told to, until the group has settled.
func arrive(w *world, members int) (took time.Duration, heartbeats int) {
	start := w.now
	var clock machine.Timers
	for i := range members {
		in := w.beatRequest(parseCommand(fmt.Sprint("beat m", i)), new(client))
		timer := new(machine.Timer)
		timer.Fire = func() {
			heartbeats++
			w.submit(waiter{then: func(r machine.Reply) {
				beat := must(r.Value.(Beat), r.Err)
				in.Epoch, in.Topics, in.Owned = beat.Epoch, nil, beat.Assignment
				clock.Start(timer, w.now.Add(beat.Interval))
			}}, in)
		}
		clock.Start(timer, start.Add(time.Duration(i)*10*time.Millisecond))
	}
	for settled := false; !settled; {
		w.advance(10 * time.Millisecond)
		clock.FireDue(w.now)
		c := w.shard.groups["g"].modern
		settled, w.lines = len(c.members) == members && c.state() == Stable, nil
	}
	return w.now.Sub(start), heartbeats
}

func TestCrowdSettlesSoonAfterItsLastArrival(t *testing.T) {
	w := runAll("records off", "create-topic x partitions=1000")
	w.maxBatchBytes = 1 << 20
	if took, heartbeats := arrive(w, 100); took > 1300*time.Millisecond || heartbeats > 2000 {
		t.Errorf("members that arrived over a second settled after %v and %d heartbeats", took, heartbeats)
	}
}

func BenchmarkCrowd(b *testing.B) {
	for _, members := range []int{100, 1000} {
		b.Run(fmt.Sprint(members), func(b *testing.B) {
			for b.Loop() {
				w := runAll("records off", fmt.Sprint("create-topic x partitions=", 10*members))
				w.maxBatchBytes, w.shard.config.Consumer.MaxSize = 1<<20, members
				took, heartbeats := arrive(w, members)
				b.ReportMetric(took.Seconds(), "simulated-s")
				b.ReportMetric(float64(heartbeats), "heartbeats")
				b.ReportMetric(float64(len(w.log)), "records")
			}
		})
	}
}

func TestMemberIsNotGivenMoreThanARecordCanList(t *testing.T) {
	w := runAll("records off", "create-topic x partitions=600", "beat a", "beat b")
	if len(w.lines) != 2 || w.lines[0] != "beat a: UNKNOWN_SERVER_ERROR" || !strings.HasPrefix(w.lines[1], "beat b: NONE") {
		t.Errorf("one member is too few, and two are enough, but got:\n%.200s", w.story())
	}
}

func TestPatternsOfAGroupAreLimited(t *testing.T) {
	w := runAll("configure max-size=1000")
	for i := range maxPatterns + 1 {
		w.run(fmt.Sprintf("beat m%d pattern=p%d", i, i))
	}
	if last := w.lines[len(w.lines)-1]; !strings.HasSuffix(last, "INVALID_REQUEST") || len(w.shard.groups["g"].modern.members) != maxPatterns {
		t.Errorf("the last member got %q", last)
	}
}

func TestGroupWithManySubscriptionsSoonGetsItsNextTarget(t *testing.T) {
	w := runAll("records off", "configure max-size=1000")
	w.maxBatchBytes = 1 << 20
	topics := make([]string, 3000) // Those that do not exist count too.
	for i := range topics {
		topics[i] = fmt.Sprintf("t%04d", i)
	}
	for i := range 100 {
		in := w.beatRequest(parseCommand(fmt.Sprint("beat m", i)), new(client))
		in.Topics = topics
		w.submit(waiter{then: func(machine.Reply) {}}, in)
	}
	w.advance(time.Second)
	w.run("beat last")
	c := w.shard.groups["g"].modern
	if wait := c.nextTarget.Sub(w.now); c.targetEpoch != c.epoch || wait > 5*time.Second {
		t.Errorf("the target is at epoch %d of %d, and the next is %v away", c.targetEpoch, c.epoch, wait)
	}
}
