package client_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klamm-io/klamm/client"
)

func TestShareRecordComesAgainOnlyIfItIsReleased(t *testing.T) {
	shareTest(t, 1, func(t *testing.T, w *shareWorld) {
		sendNumbers(t, w.Cluster, 3)
		c := w.consumer(func(cfg *client.ShareConsumerConfig) { cfg.FetchMaxRecords = 1 })
		var kept client.RawShareMessage
		got := shareDrain(t, c, 2*shareLock, func(m client.RawShareMessage) {
			time.Sleep(time.Second)
			if err := kept.Release(); !errors.Is(err, client.ErrSettled) {
				t.Errorf("releasing an earlier message: %v", err)
			}
			switch kept = m; {
			case m.Offset == 1:
				consumerMust(t, m.Reject())
				if err := m.Accept(); !errors.Is(err, client.ErrSettled) {
					t.Errorf("a second outcome: %v", err)
				}
			case m.Offset == 2 && m.DeliveryCount == 1:
				consumerMust(t, m.Release())
			}
		})
		consumerMust(t, c.Flush(t.Context()))
		s := c.Stats()
		if got != "0/1 1/1 2/1 2/2" || s.Delivered != 4 || s.Redelivered != 1 || s.Accepted != 2 || s.Released != 1 || s.Rejected != 1 {
			t.Errorf("the deliveries were %q, and the stats %+v", got, s)
		}
	})
}

func TestUnfinishedShareRecordIsReleased(t *testing.T) {
	for name, leave := range map[string]func(*client.ShareConsumer, context.CancelFunc) (goOn bool){
		"break":  func(*client.ShareConsumer, context.CancelFunc) bool { return false },
		"panic":  func(*client.ShareConsumer, context.CancelFunc) bool { panic("in the body") },
		"cancel": func(_ *client.ShareConsumer, cancel context.CancelFunc) bool { cancel(); return true },
		"close":  func(c *client.ShareConsumer, _ context.CancelFunc) bool { return c.Close(context.Background()) == nil },
	} {
		t.Run(name, func(t *testing.T) {
			shareTest(t, 1, func(t *testing.T, w *shareWorld) {
				sendNumbers(t, w.Cluster, 40)
				c := w.consumer()
				func() {
					defer func() { _ = recover() }()
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					for m, err := range c.Records(ctx) {
						if err != nil || m.Offset == 20 && !leave(c, cancel) {
							return
						}
					}
				}()
				time.Sleep(2 * time.Second)
				if got := shareDrain(t, w.consumer(), shareLock/3, nil); !strings.HasPrefix(got, "20/2 ") || len(strings.Fields(got)) != 20 {
					t.Errorf("the next member got %q", got)
				}
			})
		})
	}
}

func TestLoopsOfOneRecordUseUpNoDeliveries(t *testing.T) {
	shareTest(t, 1, func(t *testing.T, w *shareWorld) {
		sendNumbers(t, w.Cluster, 10)
		c := w.consumer()
		for want := range int64(10) {
			for m, err := range c.Records(t.Context()) {
				if err != nil || m.Offset != want || m.DeliveryCount != 1 || m.Accept() != nil {
					t.Fatalf("got delivery %d of offset %d, and %v", m.DeliveryCount, m.Offset, err)
				}
				break
			}
			time.Sleep(2 * time.Second)
		}
	})
}

func TestLocksAreRenewedUntilABodyIsStuck(t *testing.T) {
	for name, c := range map[string]struct {
		sleeps int
		renew  bool
		others string
	}{
		"slow":     {sleeps: 1},
		"stuck":    {sleeps: 3, others: "0/2"},
		"renewing": {sleeps: 3, renew: true},
	} {
		t.Run(name, func(t *testing.T) {
			shareTest(t, 1, func(t *testing.T, w *shareWorld) {
				sendNumbers(t, w.Cluster, 1)
				slow := w.consumer(func(cfg *client.ShareConsumerConfig) { cfg.MaxHold = 2 * shareLock })
				for m, err := range slow.Records(t.Context()) {
					consumerMust(t, err)
					other, others := w.consumer(func(cfg *client.ShareConsumerConfig) { cfg.FetchMaxWait = 5 * time.Second }), ""
					for range c.sleeps {
						if others += shareDrain(t, other, 3*shareLock/2, nil); c.renew {
							consumerMust(t, m.Renew(t.Context()))
						}
					}
					if err := m.Accept(); others != c.others || errors.Is(err, client.ErrLockLost) != (others != "") {
						t.Errorf("another member got %q, and Accept returned %v", others, err)
					}
					break
				}
				if err := slow.Flush(t.Context()); errors.Is(err, client.ErrLockLost) != (c.others != "") {
					t.Errorf("Flush returned %v", err)
				}
			})
		})
	}
}

func TestRecordWhoseLockRanOutInTheBufferIsNotGivenOut(t *testing.T) {
	shareTest(t, 1, func(t *testing.T, w *shareWorld) {
		w.configure("share.renew.acknowledge.enable", "false")
		sendNumbers(t, w.Cluster, 40)
		c, stale := w.consumer(), 0
		got := shareDrain(t, c, 3*shareLock, func(m client.RawShareMessage) {
			if m.Offset != 20 || m.DeliveryCount > 1 {
				return
			}
			time.Sleep(time.Second)
			if stale = c.Stats().Buffered; m.Renew(t.Context()) == nil {
				t.Error("Renew succeeded in a group that forbids it")
			}
			time.Sleep(shareLock)
		})
		if stale == 0 || strings.Contains(got, "21/1") || len(strings.Fields(got)) != 41 {
			t.Errorf("with %d records buffered, the deliveries were %q", stale, got)
		}
		failure, ok := errors.AsType[*client.AckError](c.Close(t.Context()))
		if !ok || failure.Records != 1 || failure.Offset != 20 || w.log.count("acknowledgement failed") != 1 {
			t.Errorf("Close reported %v", failure)
		}
	})
}

func TestSlowShareConsumerLeavesTheRestToOthers(t *testing.T) {
	shareTest(t, 1, func(t *testing.T, w *shareWorld) {
		sendNumbers(t, w.Cluster, 100)
		c := w.consumer()
		shareDrain(t, c, 20*time.Second, func(client.RawShareMessage) {
			if time.Sleep(time.Second); c.Stats().Buffered > 0 {
				t.Fatalf("%d records wait behind a slow body", c.Stats().Buffered)
			}
		})
	})
}

func TestFastShareConsumerMakesFewRequestsAndAllocations(t *testing.T) {
	shareTest(t, 1, func(t *testing.T, w *shareWorld) {
		const count = 20_000
		sendNumbers(t, w.Cluster, count)
		c := w.consumer()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for m, err := range c.Records(t.Context()) {
			if consumerMust(t, err); m.Offset == count-1 {
				break
			}
		}
		runtime.ReadMemStats(&after)
		if requests, allocations := c.Stats().Network.Requests, after.Mallocs-before.Mallocs; requests > count/100 || allocations > count {
			t.Errorf("%d records took %d requests, and %d allocations with the broker's", count, requests, allocations)
		}
	})
}

func TestLoopsOfOneShareConsumerWorkSideBySide(t *testing.T) {
	shareTest(t, 1, func(t *testing.T, w *shareWorld) {
		sendNumbers(t, w.Cluster, 100)
		c := w.consumer()
		var loops sync.WaitGroup
		for range 10 {
			loops.Go(func() { shareDrain(t, c, 20*time.Second, func(client.RawShareMessage) { time.Sleep(time.Second) }) })
		}
		loops.Wait()
		if s := c.Stats(); s.Delivered != 100 || s.Accepted != 100 {
			t.Errorf("the stats are %+v", s)
		}
	})
}

func TestUndecodableShareRecordIsRejected(t *testing.T) {
	shareTest(t, 1, func(t *testing.T, w *shareWorld) {
		sendNumbers(t, w.Cluster, 12)
		c, sum, bad := w.consumer(), 0, 0
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		for m, err := range client.NewTopic("t", client.NoKey, client.JSON[digit]()).ShareRecords(ctx, c) {
			if _, ok := errors.AsType[*client.RecordError](err); ok {
				bad++
			}
			sum += int(m.Value) * m.DeliveryCount
		}
		if s := c.Stats(); sum != 45 || bad != 2 || s.Accepted != 10 || s.Rejected != 2 {
			t.Errorf("the values add up to %d, with %d errors, and the stats are %+v", sum, bad, s)
		}
	})
}

type digit int

func (d *digit) UnmarshalJSON(text []byte) error {
	if len(text) > 1 {
		return errors.New("more than one digit")
	}
	*d = digit(text[0] - '0')
	return nil
}

func TestShareConsumerConfigNamesABadField(t *testing.T) {
	for field, cfg := range map[string]client.ShareConsumerConfig{
		"Group":           {Topics: []string{"t"}},
		"Topics":          {Group: "g"},
		"MaxHold":         {Group: "g", Topics: []string{"t"}, MaxHold: client.Off},
		"FetchMaxRecords": {Group: "g", Topics: []string{"t"}, FetchMaxRecords: -1},
	} {
		cfg.Brokers = []string{"127.0.0.1:1"}
		if _, err := client.NewShareConsumer(cfg); err == nil || !strings.Contains(err.Error(), "ShareConsumerConfig."+field) {
			t.Errorf("%s: got %v", field, err)
		}
	}
}
