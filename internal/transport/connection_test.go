package transport_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/transport"
)

func TestStalledWriteDelaysNeitherItsCallerNorOtherBrokers(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		stalled, start := w.kafkaPeer(func(net.Conn) { <-w.Context().Done() }), time.Now()
		body := make([]byte, 4<<20)
		done := w.send(stalled, opaqueCall(body))
		w.mustAsk(w.broker(0))
		if ok, _ := w.Ready(stalled, nil); ok {
			w.Fatal("a second frame may start while the first is unfinished")
		}
		w.wantElapsed(start, 0)
		w.wantError(<-done, stalled, transport.StepSend, transport.ErrTimeout, "Produce request timed out after 30s")
		clear(body) // The race detector would see a writer that still had it.
	})
}

func TestRepliesAreReadWhileAWriteIsStuck(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		to := w.kafkaPeer(func(conn net.Conn) {
			first := readRequest(conn)
			time.Sleep(time.Second)
			_, _ = conn.Write(replyTo(first, make([]byte, 4<<20)))
			_, _ = conn.Write(replyTo(readRequest(conn), nil))
		})
		first, second := w.send(to, opaqueCall()), w.send(to, opaqueCall(make([]byte, 4<<20)))
		if err := errors.Join(<-first, <-second); err != nil {
			w.Fatal(err)
		}
	})
}

func TestCallWithNoReplyIsDoneAfterItsLastByte(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		to := w.kafkaPeer(func(conn net.Conn) {
			time.Sleep(time.Second)
			readRequest(conn)
			_, _ = conn.Write(replyTo(readRequest(conn), nil))
			time.Sleep(time.Second)
		})
		call, start := opaqueCall(make([]byte, 4<<20)), time.Now()
		call.NoReply = true
		if err := <-w.send(to, call); err != nil {
			w.Fatal(err)
		}
		w.wantElapsed(start, time.Second)
		if err := <-w.send(to, opaqueCall()); err != nil {
			w.Fatalf("the next request did not get its own reply: %v", err)
		}
		call.Done = nil
		w.wantError(<-w.send(to, call), to, transport.StepSend, nil, "")
	})
}

func TestBrokerThatWithholdsRepliesSeesExactlyTheLimit(t *testing.T) {
	inBubble(t, transport.Config{MaxInFlight: 3}, func(w *world) {
		release := make(chan struct{})
		w.onMetadata(func(c *clienttest.Call) { c.Await(release) })
		outcomes := make(chan error)
		for range 10 {
			go func() { outcomes <- w.ask(w.broker(0)) }()
		}
		for answered := range 10 {
			synctest.Wait()
			if got, want := w.brokers.Count(kmsg.Metadata), min(answered+3, 10); got != want {
				w.Errorf("after %d replies the broker has seen %d requests, want %d", answered, got, want)
			}
			release <- struct{}{}
			if err := <-outcomes; err != nil {
				w.Error(err)
			}
		}
	})
}

func TestWaiterIsWokenOnceAndOnlyWhenThereIsRoom(t *testing.T) {
	inBubble(t, transport.Config{MaxInFlight: 1}, func(w *world) {
		w.onMetadata(func(c *clienttest.Call) { c.Sleep(20 * time.Second) })
		to, start, wake := w.connected(0), time.Now(), make(chan struct{}, 10)
		w.send(to, metadataCall())
		_, _ = w.Ready(to, wake)
		_, _ = w.Ready(to, wake)
		<-wake
		w.wantElapsed(start, 20*time.Second)
		time.Sleep(time.Hour)
		if len(wake) > 0 || len(w.dialTimes()) != 1 {
			w.Fatalf("an idle client gave %d more signals, and dialled %d times", len(wake), len(w.dialTimes()))
		}
	})
}

func TestTimeoutFailsEveryRequestOldestFirstAndNoLateReplyIsCredited(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.onMetadata(func(c *clienttest.Call) {
			if c.N == 1 {
				c.Sleep(31 * time.Second)
			}
		})
		to, start := w.connected(0), time.Now()
		var order []int
		for i := range 3 {
			call := metadataCall()
			call.Done = func(err error) {
				if errors.Is(err, transport.ErrTimeout) && transport.Retriable(err) && transport.MaybeSent(err) && time.Since(start) == 30*time.Second {
					order = append(order, i)
				}
			}
			w.send(to, call)
			time.Sleep(time.Second)
		}
		time.Sleep(27 * time.Second)
		if events := w.disconnects(); !slices.Equal(order, []int{0, 1, 2}) || len(events) != 1 {
			w.Fatalf("calls %v timed out, and the disconnects are %v", order, events)
		}
		w.mustAsk(to)
		time.Sleep(time.Minute)
		w.mustAsk(to)
	})
}

func TestTimeThatABrokerIsAskedToWaitDoesNotCount(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.brokers.Intercept(func(c *clienttest.Call) {
			if c.Key == kmsg.JoinGroup {
				c.Sleep(80 * time.Second)
				c.Reply(c.Request.ResponseKind())
			}
		})
		to, joined := w.connected(0), make(chan error)
		go func() {
			_, err := w.Do(w.Context(), to, &kmsg.JoinGroupRequest{RebalanceTimeoutMillis: 60_000})
			joined <- err
		}()
		synctest.Wait()
		if err := errors.Join(w.ask(to), <-joined); err != nil {
			w.Fatal(err)
		}
	})
}

func TestCancelledFetchDoesNotHoldUpTheNext(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.onMetadata(func(c *clienttest.Call) {
			if c.N == 1 {
				c.Hang()
			}
		})
		to, start := transport.Target{Node: w.broker(0).Node, Purpose: transport.Fetch}, time.Now()
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		if _, err := w.Do(ctx, to, kmsg.NewPtrMetadataRequest()); !errors.Is(err, context.DeadlineExceeded) {
			w.Fatal(err)
		}
		w.mustAsk(to)
		w.wantElapsed(start, time.Second)
	})
}

func TestRepliesAlreadyReceivedComeBeforeTheDisconnect(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		to := w.kafkaPeer(func(conn net.Conn) {
			first, second := readRequest(conn), readRequest(conn)
			time.Sleep(time.Second)
			_, _ = conn.Write(slices.Concat(replyTo(first, nil), replyTo(second, nil)))
		})
		var outcomes []error
		for _, size := range []int{1, 1, 4 << 20} { // The last write fails while the first reply is being handled.
			call := opaqueCall(make([]byte, size))
			call.Done = func(err error) {
				outcomes = append(outcomes, err)
				time.Sleep(time.Millisecond)
			}
			w.send(to, call)
		}
		time.Sleep(2 * time.Second)
		if events := w.disconnects(); len(outcomes) != 3 || outcomes[0] != nil || outcomes[1] != nil || len(events) != 1 {
			w.Fatalf("got outcomes %v and disconnects %v", outcomes, events)
		}
		w.wantError(outcomes[2], to, transport.StepSend, nil, "broken pipe")
	})
}

func TestConnectionIsNotReplacedUntilItsCallsHaveFailed(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.onMetadata((*clienttest.Call).Close)
		call, start := metadataCall(), time.Now()
		call.Done = func(error) { time.Sleep(time.Minute) }
		w.send(w.broker(0), call)
		synctest.Wait()
		w.connected(0)
		if got := time.Since(start); got < time.Minute {
			w.Fatalf("connected again after %v", got)
		}
	})
}

// On loopback, where callers write for themselves and race with the reader and with each close.
func TestConcurrentCallersGetTheirOwnRepliesThroughCutConnections(t *testing.T) {
	w := newWorld(t, nil, transport.Config{ReconnectBackoff: transport.Backoff{Base: time.Microsecond}})
	w.onMetadata(func(c *clienttest.Call) {
		if c.N%29 == 0 {
			c.Close()
		}
	})
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for answered := 0; answered < 100; {
				name := strconv.Itoa(caller*100 + answered)
				resp, err := w.Do(t.Context(), w.broker(0), &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
				if transport.Retriable(err) {
					continue
				}
				if err != nil || *resp.(*kmsg.MetadataResponse).Topics[0].Topic != name {
					t.Errorf("asked about %s, and got %+v, %v", name, resp, err)
					return
				}
				answered++
			}
		})
	}
	callers.Wait()
}

func TestPanicInAHandlerLeavesTheClientRunning(t *testing.T) {
	var log bytes.Buffer
	inBubble(t, transport.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(w *world) {
		call := metadataCall()
		call.Done = func(error) { panic("in Done") }
		w.send(w.broker(0), call)
		w.mustAsk(w.broker(0))

		call = metadataCall()
		call.Decode = func([]byte) (time.Duration, error) { panic("in Decode") }
		w.wantError(<-w.send(w.broker(1), call), w.broker(1), transport.StepReceive, transport.ErrProtocol, "in Decode")
		w.mustAsk(w.broker(0))

		w.brokers.StopBroker(2)
		_ = w.ask(w.broker(2))
		w.Close()
		for id, logged := range []bool{true, true, false} {
			if strings.Contains(log.String(), w.brokers.Addrs[id]) != logged {
				w.Errorf("broker %d logged: want %v in\n%s", id, logged, &log)
			}
		}
	})
}

func TestCloseEndsDialsCallsAndWaitsAtOnce(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.onMetadata((*clienttest.Call).Hang)
		stalled := w.kafkaPeer(func(net.Conn) { <-w.Context().Done() })
		silent, start, dialling := w.peer(drain), time.Now(), make(chan error, 1)
		go func() { dialling <- w.ask(silent) }()
		outcomes := []<-chan error{dialling, w.send(w.broker(0), metadataCall()), w.send(stalled, opaqueCall(make([]byte, 4<<20)))}
		synctest.Wait()
		w.Close()
		_, notReady := w.Ready(w.broker(1), nil)
		errs := []error{notReady, w.ask(w.broker(0)), w.Send(w.broker(0), metadataCall())}
		for _, outcome := range outcomes {
			errs = append(errs, <-outcome)
		}
		for i, err := range errs {
			if !errors.Is(err, transport.ErrClosed) || transport.Retriable(err) {
				w.Errorf("outcome %d is %v", i, err)
			}
		}
		w.wantElapsed(start, 0)
		synctest.Wait()
		if w.brokers.Traffic().Open != 0 || w.Stats().Connections.Open != 0 {
			w.Error("a connection is still open")
		}
	})
}

func TestIdleConnectionIsClosedAndReopenedUnseen(t *testing.T) {
	for maxIdle, wantOpen := range map[time.Duration]int{0: 0, -1: 1} {
		inBubble(t, transport.Config{MaxIdle: maxIdle}, func(w *world) {
			for range 3 {
				w.mustAsk(w.broker(0))
				time.Sleep(9*time.Minute - time.Second)
			}
			if got := w.brokers.Traffic(); got.Accepted != 1 || got.Open != 1 {
				w.Fatalf("traffic did not restart the clock: %+v", got)
			}
			time.Sleep(time.Second)
			synctest.Wait()
			if got := w.brokers.Traffic().Open; got != wantOpen {
				w.Fatalf("with MaxIdle %v, %d connections are open", maxIdle, got)
			}
			start := time.Now()
			w.mustAsk(w.broker(0))
			w.wantElapsed(start, 0)
		})
	}
}

func TestCloseByTheBrokerWhileIdleIsNoticedAndCausesNoError(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.mustAsk(w.broker(0))
		w.brokers.CloseConnections()
		w.wantError(w.disconnects()[0], w.broker(0), transport.StepIdle, io.EOF, "")
		if _, err := w.Ready(w.broker(0), nil); err != nil || w.LastError() != nil {
			w.Fatalf("got errors %v and %v", err, w.LastError())
		}
		w.mustAsk(w.broker(0))
	})
}

func TestStatsMatchWhatTheBrokersCount(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.onMetadata(func(c *clienttest.Call) { c.Sleep(time.Duration(c.N) * time.Second) })
		for _, id := range []int32{0, 0, 1} {
			w.mustAsk(w.broker(id))
		}
		w.Disconnect(w.broker(1))
		synctest.Wait()
		got, want := w.Stats(), w.brokers.Traffic()
		if got.BytesSent != want.RequestBytes || got.BytesReceived != want.ReplyBytes || got.Requests != 5 || got.Replies != 5 ||
			got.Latency != 6*time.Second || got.MaxLatency != 3*time.Second || got.WaitTime != 6*time.Second ||
			len(got.Brokers) != 2 || got.Brokers[0].Requests != 3 ||
			got.Connections != (transport.ConnectionCounts{Open: 1, Created: 2, Closed: 1}) {
			w.Fatalf("got %+v, and the brokers counted %+v", got, want)
		}
	})
}

func TestThrottleHoldsBackOneConnectionAndIsNotCutShort(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.onMetadata(func(c *clienttest.Call) {
			switch c.N {
			case 1:
				c.Sleep(time.Second)
				c.Throttle(time.Minute)
			case 2:
				c.Throttle(time.Second)
			case 3:
				c.Sleep(70 * time.Second) // Past the timeout, but for the throttle.
			}
		})
		to, start, outcomes := w.connected(0), time.Now(), make(chan error, 3)
		for range 3 {
			go func() { outcomes <- w.ask(to) }()
		}
		if err := errors.Join(<-outcomes, <-outcomes, w.ask(w.broker(1))); err != nil {
			w.Fatal(err)
		}
		w.wantElapsed(start, time.Second)
		last := w.send(to, metadataCall())
		w.wantElapsed(start, 61*time.Second)
		if err := errors.Join(<-outcomes, <-last); err != nil || w.Stats().ThrottleTime != time.Minute {
			w.Fatalf("got %v, and a throttle time of %v", err, w.Stats().ThrottleTime)
		}
	})
}

func TestThrottleInAnEarlyVersionHasBeenServedAlready(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.brokers.SetVersions(kmsg.Metadata, 0, 5)
		w.onMetadata(func(c *clienttest.Call) { c.Throttle(time.Minute) })
		start := time.Now()
		w.mustAsk(w.broker(0))
		w.mustAsk(w.broker(0))
		w.wantElapsed(start, 0)
	})
}

func TestLeastLoadedPrefersFewestInFlightThenConnectedThenLongestUntried(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		all := []transport.Node{w.broker(0).Node, w.broker(1).Node, w.broker(2).Node}
		picks := func(want ...int32) {
			w.Helper()
			var got []int32
			for range 64 {
				node, err := w.LeastLoaded(w.Context(), all)
				if err != nil {
					w.Fatal(err)
				}
				got = append(got, node.ID)
			}
			if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
				w.Fatalf("did not pick just %v", want)
			}
		}
		w.onMetadata((*clienttest.Call).Hang)
		w.connected(0)
		w.connected(1)
		picks(0, 1)
		w.send(w.broker(0), metadataCall())
		picks(1)
		for _, id := range []int32{1, 2} {
			w.Disconnect(w.connected(id))
			time.Sleep(transport.OverdueAfter / 4)
		}
		picks(0)
		w.Disconnect(w.broker(0))
		synctest.Wait()
		picks(1)
	})
}

func TestLeastLoadedGetsPastAddressesThatAreDeadOrSilent(t *testing.T) {
	inBubble(t, transport.Config{}, func(w *world) {
		w.brokers.StopBroker(1)
		web := w.peer(func(conn net.Conn) {
			readRequest(conn)
			_, _ = io.WriteString(conn, "HTTP/1.1 400")
		})
		bad, start := []transport.Node{w.peer(drain).Node, w.broker(1).Node, web.Node}, time.Now()
		_, err := w.LeastLoaded(w.Context(), bad)
		w.wantError(err, web, transport.StepVersions, transport.ErrProtocol, "HTTP")
		node, err := w.LeastLoaded(w.Context(), append(bad, w.broker(0).Node))
		if node.ID != 0 || err != nil || time.Since(start) > 2*time.Second {
			w.Fatalf("got %v, %v after %v", node, err, time.Since(start))
		}
	})
}
