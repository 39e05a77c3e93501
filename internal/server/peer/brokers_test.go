package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/server/link"
	"github.com/klamm-io/klamm/internal/server/link/linktest"
	"github.com/klamm-io/klamm/internal/server/metadata"
	"github.com/klamm-io/klamm/internal/wire"
)

// pair is brokers 1 and 2.
type pair struct {
	*testing.T
	network  *memnet.Network
	image    atomic.Pointer[metadata.Image]
	one, two *testBroker
}

type testBroker struct {
	*Brokers
	host    *memnet.Host
	echo    *Method[[]byte, []byte]
	hold    *Method[struct{}, struct{}] // Returns only when it is cancelled.
	holding atomic.Int32
}

func withPair(t *testing.T, test func(p *pair)) {
	synctest.Test(t, func(t *testing.T) {
		p := &pair{T: t, network: memnet.New()}
		p.image.Store(metadata.Empty())
		p.one, p.two = p.start(1), p.start(2)
		test(p)
	})
}

func (p *pair) start(id int32) *testBroker {
	logger := slog.New(slog.DiscardHandler)
	b := &testBroker{host: p.network.Boot(fmt.Sprint(id))}
	links := link.New(link.Options{Dial: b.host.Dial, Self: func() link.Identity { return link.Identity{ClusterID: "c", NodeID: id} }, Logger: logger})
	b.Brokers = NewBrokers(Options{NodeID: id, Links: links, Image: p.image.Load, Logger: logger})
	b.echo = NewMethod(b.Brokers, "echo", func(_ context.Context, data []byte) ([]byte, error) {
		if len(data) == 0 {
			return nil, wire.Errorf(kerr.NotCoordinator, "broker %d got nothing", id)
		}
		return data, nil
	})
	b.hold = NewMethod(b.Brokers, "hold", func(ctx context.Context, none struct{}) (struct{}, error) {
		b.holding.Add(1)
		defer b.holding.Add(-1)
		<-ctx.Done()
		return none, ctx.Err()
	})
	b.Start()
	address := fmt.Sprintf("127.0.0.%d:9092", id)
	listener, err := b.host.Listen("tcp", address)
	if err != nil {
		p.Fatal(err)
	}
	p.Cleanup(links.Close)
	p.Cleanup(linktest.Serve(links, listener))
	p.Cleanup(b.Close)
	p.register(metadata.Broker{ID: id, ReplicationAddress: address})
	return b
}

func (p *pair) register(broker metadata.Broker) {
	image, _, err := p.image.Load().Apply(p.image.Load().Index+1, &metadata.BrokerRecord{Broker: broker})
	if err != nil {
		p.Fatal(err)
	}
	p.image.Store(image)
	if p.one != nil {
		p.one.Review()
	}
}

// hold begins a call from 1 to 2 that does not end by itself.
func (p *pair) hold(ctx context.Context) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		_, err := p.one.hold.Call(ctx, 2, struct{}{})
		outcome <- err
	}()
	return outcome
}

func (p *pair) echo(broker int32, text string) {
	if got, err := p.one.echo.Call(p.Context(), broker, []byte(text)); err != nil || string(got) != text {
		p.Errorf("broker %d answered %.20q with %.20q, %v", broker, text, got, err)
	}
}

func TestEachCallGetsItsOwnReplyOrError(t *testing.T) {
	withPair(t, func(p *pair) {
		var calls sync.WaitGroup
		for i := range 200 {
			calls.Go(func() { p.echo(int32(1+i%2), strings.Repeat(fmt.Sprint(i), 1+i*i)) })
		}
		calls.Wait()
		if _, err := p.one.echo.Call(p.Context(), 2, nil); !errors.Is(err, kerr.NotCoordinator) || !strings.Contains(err.Error(), "broker 2 got nothing") {
			p.Errorf("got %v", err)
		}
	})
}

func TestCallsFailPromptlyWhenTheirBrokerIsLost(t *testing.T) {
	change := func(p *pair, change func(*metadata.Broker)) {
		broker := *p.image.Load().Broker(2)
		change(&broker)
		p.register(broker)
	}
	for name, loss := range map[string]struct {
		cause  func(p *pair)
		within time.Duration
	}{
		"killed":    {func(p *pair) { p.two.host.Kill() }, 0},
		"stopping":  {func(p *pair) { p.two.Close() }, 0},
		"fenced":    {func(p *pair) { change(p, func(b *metadata.Broker) { b.Fenced = true }) }, 0},
		"restarted": {func(p *pair) { change(p, func(b *metadata.Broker) { b.Epoch = 0 }) }, 0},
		"we stop":   {func(p *pair) { p.one.Close() }, 0},
		"cut off":   {func(p *pair) { p.network.Cut("2", "1") }, defaultSilence * 4 / 3},
	} {
		t.Run(name, func(t *testing.T) {
			withPair(t, func(p *pair) {
				outcome := p.hold(p.Context())
				time.Sleep(time.Minute + time.Millisecond) // A call may take long, so long as its broker is there.
				if len(outcome) > 0 {
					p.Fatalf("ended early: %v", <-outcome)
				}
				began := time.Now()
				loss.cause(p)
				if err := <-outcome; !errors.Is(err, kerr.NetworkException) || time.Since(began) > loss.within {
					p.Errorf("got %v after %v", err, time.Since(began))
				}
				if synctest.Wait(); p.two.holding.Load() != 0 {
					p.Error("the call is still being served")
				}
			})
		})
	}
}

func TestBrokerIsCalledAgainOnceItIsBack(t *testing.T) {
	withPair(t, func(p *pair) {
		p.echo(2, "before")
		p.two.host.Kill()
		p.register(metadata.Broker{ID: 3, ReplicationAddress: "127.0.0.1:9092"})
		for broker, want := range map[int32]string{2: "did not answer", 3: "node 1 has its address", 4: "not registered"} {
			if _, err := p.one.echo.Call(p.Context(), broker, []byte("x")); !errors.Is(err, kerr.NetworkException) || !strings.Contains(err.Error(), want) {
				p.Errorf("broker %d: got %v", broker, err)
			}
		}
		p.start(2)
		p.echo(2, "after")
	})
}

func TestMethodAtItsLimitHoldsUpNoOther(t *testing.T) {
	withPair(t, func(p *pair) {
		first, giveUp := context.WithCancel(p.Context())
		outcome := p.hold(first)
		synctest.Wait()
		for range maxMethodCalls + 10 {
			p.hold(p.Context())
		}
		synctest.Wait()
		p.echo(2, "through")

		giveUp()
		if err := <-outcome; !errors.Is(err, context.Canceled) {
			p.Errorf("got %v", err)
		}
		if synctest.Wait(); p.two.holding.Load() != maxMethodCalls {
			p.Errorf("%d calls are being served", p.two.holding.Load())
		}
	})
}

func TestCallThatIsGivenUpIsCancelledWhereItRuns(t *testing.T) {
	withPair(t, func(p *pair) {
		brief, cancel := context.WithTimeout(p.Context(), time.Second)
		defer cancel()
		if err := <-p.hold(brief); !errors.Is(err, context.DeadlineExceeded) {
			p.Errorf("got %v", err)
		}
		if synctest.Wait(); p.two.holding.Load() != 0 {
			p.Error("the call is still being served")
		}
		p.echo(2, "the link lives on")
	})
}

func TestUnknownMethodIsRefused(t *testing.T) {
	withPair(t, func(p *pair) {
		newer := NewMethod(p.one.Brokers, "newer", func(_ context.Context, n int) (int, error) { return n, nil })
		if _, err := newer.Call(p.Context(), 2, 1); !errors.Is(err, kerr.UnsupportedVersion) {
			p.Errorf("got %v", err)
		}
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func TestFramesThatAreReadyTogetherShareAWrite(t *testing.T) {
	out := newOutbox()
	for id := range uint64(100) {
		out.put(frame{callFrame, id, []byte("body")})
	}
	var ids uint64
	_ = out.drain(t.Context(), writerFunc(func(data []byte) (int, error) {
		return 0, readFrames(bytes.NewReader(data), func(f frame) error {
			if f.id == ids && string(f.body) == "body" {
				ids++
			}
			return nil
		})
	}))
	if ids != 100 {
		t.Errorf("the first write had %d frames", ids)
	}
}

func FuzzServingFrames(f *testing.F) {
	out := newOutbox()
	out.put(frame{callFrame, 1, encode(encode(nil, "echo"), []byte("x"))})
	out.put(frame{kind: cancelFrame, id: 1})
	out.put(frame{kind: pingFrame})
	f.Add(out.frames)
	b := NewBrokers(Options{NodeID: 1})
	NewMethod(b, "echo", func(_ context.Context, data []byte) ([]byte, error) { return data, nil })
	f.Fuzz(func(t *testing.T, data []byte) {
		d, closeDesk := newDesk(b)
		_ = readFrames(bytes.NewReader(data), d.take)
		if closeDesk(); len(d.cancels) != 0 || d.counts[0] != 0 {
			t.Errorf("%d calls are left", d.counts[0])
		}
	})
}

func TestABrokerThatNeverReadsIsNoLongerRead(t *testing.T) {
	withPair(t, func(p *pair) {
		conn, err := p.one.opts.Links.Open(p.Context(), "127.0.0.2:9092", link.Calls)
		if err != nil {
			p.Fatal(err)
		}
		const size = 1 << 20
		call := append([]byte{byte(callFrame), 0, 0, 0, 0, 0, 0, 0, 1}, encode(encode(nil, "echo"), make([]byte, size))...)
		for sent := 0; err == nil; sent += size {
			if sent > 4*fullOutboxBytes {
				p.Fatalf("it has taken %d bytes, and its answers pile up", sent)
			}
			_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
			err = conn.Send(call)
			synctest.Wait()
		}
		p.echo(2, "other links go on")
	})
}
