package transport_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/clienttest"
	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/transport"
)

// world is a client and three scripted brokers.
type world struct {
	*testing.T
	*transport.NetworkClient
	net     *memnet.Network
	brokers *clienttest.Cluster

	mu     sync.Mutex
	dials  []time.Time
	events []*transport.Error
}

// inBubble runs a test on a network in memory, with a clock that costs nothing.
func inBubble(t *testing.T, cfg transport.Config, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newWorld(t, memnet.New(), cfg)) })
}

// newWorld uses loopback if network is nil.
func newWorld(t *testing.T, network *memnet.Network, cfg transport.Config) *world {
	w := &world{T: t, net: network, brokers: clienttest.NewCluster(t, network, 3)}
	if dial := cfg.Dial; network != nil {
		if dial == nil {
			dial = network.Dial
		}
		cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			w.mu.Lock()
			w.dials = append(w.dials, time.Now())
			w.mu.Unlock()
			return dial(ctx, network, address)
		}
	}
	cfg.OnDisconnect = func(err *transport.Error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events = append(w.events, err)
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	w.NetworkClient = transport.New(cfg)
	t.Cleanup(w.Close)
	return w
}

func (w *world) broker(id int32) transport.Target {
	return transport.Target{Node: transport.Node{ID: id, Address: w.brokers.Addrs[id]}}
}

func at(address string) transport.Target {
	return transport.Target{Node: transport.Node{ID: -1, Address: address}}
}

func (w *world) connected(id int32) transport.Target {
	w.Helper()
	if err := w.Connect(w.Context(), w.broker(id)); err != nil {
		w.Fatal(err)
	}
	return w.broker(id)
}

func (w *world) disconnects() []*transport.Error {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.events)
}

func (w *world) dialTimes() []time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.dials)
}

func (w *world) ask(to transport.Target) error {
	_, err := w.Do(w.Context(), to, kmsg.NewPtrMetadataRequest())
	return err
}

func (w *world) mustAsk(to transport.Target) {
	w.Helper()
	w.must(w.ask(to))
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// onMetadata hands the brokers' Metadata requests to a hook.
func (w *world) onMetadata(hook func(*clienttest.Call)) {
	w.brokers.Intercept(func(c *clienttest.Call) {
		if c.Key == kmsg.Metadata {
			hook(c)
		}
	})
}

// send waits until the connection is ready, sends a call, and returns a channel for its outcome.
func (w *world) send(to transport.Target, call *transport.Call) <-chan error {
	w.Helper()
	done := make(chan error, 1)
	if call.Done == nil {
		call.Done = func(err error) { done <- err }
	}
	for wake := make(chan struct{}, 1); ; <-wake {
		if ok, err := w.Ready(to, wake); err != nil {
			w.Fatal(err)
		} else if ok {
			break
		}
	}
	if err := w.Send(to, call); err != nil {
		w.Fatal(err)
	}
	return done
}

func callOf(req kmsg.Request) *transport.Call {
	return &transport.Call{Key: req.Key(), Version: req.GetVersion(), Body: [][]byte{req.AppendTo(nil)}}
}

func metadataCall() *transport.Call { return callOf(&kmsg.MetadataRequest{Version: 12}) }

// opaqueCall is for a peer that does not decode it. Its header is not flexible.
func opaqueCall(body ...[]byte) *transport.Call {
	return &transport.Call{Key: kmsg.Produce.Int16(), Version: 3, Body: body}
}

// peer serves each connection with a script, and then closes it.
func (w *world) peer(script func(net.Conn)) transport.Target {
	listen := net.Listen
	if w.net != nil {
		listen = w.net.Listen
	}
	l, err := listen("tcp", "127.0.0.1:0")
	if err != nil {
		w.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer conn.Close()
				script(conn)
			})
		}
	})
	w.Cleanup(func() {
		w.Close()
		l.Close()
		running.Wait()
	})
	return at(l.Addr().String())
}

// kafkaPeer is a peer whose script starts once versions have been exchanged.
func (w *world) kafkaPeer(script func(net.Conn)) transport.Target {
	return w.peer(func(conn net.Conn) {
		if req := readRequest(conn); req != nil {
			_, _ = conn.Write(replyTo(req, versionsReply()))
			script(conn)
		}
	})
}

func versionsReply() []byte {
	resp := kmsg.NewApiVersionsResponse()
	resp.Version = 4
	for key := range int16(kmsg.MaxKey + 1) {
		resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: 99})
	}
	return resp.AppendTo(nil)
}

// readRequest returns a frame without its length, or nil at the end of the stream.
func readRequest(r io.Reader) []byte {
	var size uint32
	if binary.Read(r, binary.BigEndian, &size) != nil {
		return nil
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil
	}
	return frame
}

func replyTo(request, body []byte) []byte {
	return slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(4+len(body))), request[4:8], body)
}

func drain(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

// wantError checks that err is a connection error at a step, with a cause and some words.
func (w *world) wantError(err error, to transport.Target, step transport.Step, cause error, words string) {
	w.Helper()
	e, ok := errors.AsType[*transport.Error](err)
	if !ok || e.Step != step || cause != nil && !errors.Is(err, cause) ||
		!strings.Contains(err.Error(), to.Address) || !strings.Contains(err.Error(), words) {
		w.Fatalf("got error %q, want one from %s at step %q, caused by %v, that says %q", err, to.Address, step, cause, words)
	}
}

func (w *world) wantElapsed(since time.Time, want time.Duration) {
	w.Helper()
	if got := time.Since(since); got != want {
		w.Fatalf("took %v, want %v", got, want)
	}
}

// near reports whether got is want with its jitter, and within a cap.
func near(got, want, limit time.Duration) bool {
	return got >= min(want, limit)*8/10 && got <= min(want*12/10, limit)
}
