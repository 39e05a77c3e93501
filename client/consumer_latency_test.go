package client_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/clienttest"
)

// consumerWantPrompt checks that the next record is at an offset, and that no backoff or idle Fetch delays it.
func consumerWantPrompt(t *testing.T, c *client.Consumer, offset int64) {
	t.Helper()
	began := time.Now()
	if m := consumerTake(t, c, 1)[0]; m.Offset != offset || time.Since(began) > 50*time.Millisecond {
		t.Fatalf("offset %d came after %v, want offset %d at once", m.Offset, time.Since(began), offset)
	}
}

func TestWaitingFetchHoldsUpNoOtherRecords(t *testing.T) {
	for name, upset := range map[string]func(*testing.T, *consumerWorld, *client.Consumer){
		"seek": func(t *testing.T, _ *consumerWorld, c *client.Consumer) {
			consumerWant(t, c, 0, 1)
			consumerMust(t, c.SeekAll(t.Context(), client.FromEarliest()))
		},
		"resume": func(t *testing.T, _ *consumerWorld, c *client.Consumer) {
			c.Pause(consumerPartition(0))
			consumerWant(t, c)
			c.ResumeAll()
		},
		"break": func(t *testing.T, _ *consumerWorld, c *client.Consumer) {
			for _, err := range c.Batches(t.Context()) {
				consumerMust(t, err)
				break
			}
			time.Sleep(time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			consumerTest(t, 2, func(t *testing.T, w *consumerWorld) {
				w.fill(0, 0, 2)
				c := w.consumer(client.ConsumerConfig{FetchMaxWait: time.Minute})
				upset(t, w, c)
				consumerWantPrompt(t, c, 0)
			})
		})
	}
}

func TestWaitingFetchDoesNotHoldUpANewPartition(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		c := w.consumer(client.ConsumerConfig{FetchMaxWait: time.Minute})
		consumerWant(t, c)
		_, err := w.admin.CreatePartitions(t.Context(), 1, "t")
		consumerMust(t, err)
		w.fill(1, 0, 1)
		consumerWant(t, c, 0)
	})
}

func TestFrequentResumesCostFewConnections(t *testing.T) {
	consumerTest(t, 2, func(t *testing.T, w *consumerWorld) {
		c := w.consumer(client.ConsumerConfig{})
		consumerWant(t, c)
		before := c.Stats().Network.Connections.Created
		for n := range 50 {
			c.Pause(consumerPartition(0))
			w.fill(0, n, n+1)
			time.Sleep(100 * time.Millisecond)
			c.ResumeAll()
			if got, err := consumerDrain(c, 50*time.Millisecond); len(got) != 1 {
				t.Fatalf("resume %d brought %d records, and error %v", n, len(got), err)
			}
		}
		if opened := c.Stats().Network.Connections.Created - before; opened > 8 {
			t.Errorf("%d connections were opened in 7.5 s", opened)
		}
	})
}

func TestReplyThatASeekOvertookCausesNoBackoff(t *testing.T) {
	consumerTest(t, 1, func(t *testing.T, w *consumerWorld) {
		w.fill(0, 0, 5)
		w.relay.Intercept(func(call *clienttest.Call) {
			if _, ok := call.Request.(*kmsg.FetchRequest); ok {
				call.Sleep(10 * time.Millisecond)
			}
		})
		c := w.relayed(client.ConsumerConfig{})
		consumerMust(t, c.SeekAll(t.Context(), client.FromEarliest()))
		_, _ = consumerDrain(c, 5*time.Millisecond)
		consumerMust(t, c.SeekAll(t.Context(), client.FromOffset(3)))
		consumerWantPrompt(t, c, 3)
	})
}
