package network

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm-io/klamm/internal/memnet"
	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A test request is an API key, which picks its class, a version, an id and any padding.
const (
	ordered int16 = iota
	pipelined
	capped // At cappedBytes.
	unknown

	cappedBytes     = 100
	minRequestBytes = 8
)

// request returns a frame whose length prefix is size.
func request(key int16, id, size int) []byte {
	frame := make([]byte, lengthBytes+size)
	binary.BigEndian.PutUint32(frame, uint32(size))
	binary.BigEndian.PutUint16(frame[4:], uint16(key))
	binary.BigEndian.PutUint32(frame[8:], uint32(id))
	return frame
}

// requests returns small frames with the given ids.
func requests(key int16, ids ...int) (frames []byte) {
	for _, id := range ids {
		frames = append(frames, request(key, id, minRequestBytes)...)
	}
	return frames
}

func upTo(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i
	}
	return ids
}

func idOf(r *Request) int { return int(binary.BigEndian.Uint32(r.Frame[4:])) }

// padding is a reply body of that many bytes.
type padding struct {
	kmsg.Response
	bytes int
}

func (p padding) AppendTo(dst []byte) []byte { return append(dst, make([]byte, p.bytes)...) }

func appendReply(out *wire.Buffer, id, size int) {
	out.AppendReply(wire.RequestHeader{CorrelationID: int32(id)}, padding{bytes: size})
}

func echo(r *Request, id int) error {
	appendReply(r.Reply(), id, 0)
	return nil
}

// handleFunc is a Handler and a Session.
type handleFunc func(r *Request) error

func (f handleFunc) Open(ConnInfo) Session   { return f }
func (f handleFunc) Handle(r *Request) error { return f(r) }
func (handleFunc) Close()                    {}

func (handleFunc) Classify(key, _ int16) (Class, error) {
	switch key {
	case capped:
		return Class{MaxBytes: cappedBytes}, nil
	case unknown:
		return Class{}, errors.New("unknown API key")
	}
	return Class{Pipelined: key == pipelined}, nil
}

// disk stands for a log: a deferred reply is ready once the disk has synced past its id.
type disk struct {
	mu               sync.Mutex
	synced           int
	waiters          []chan<- struct{}
	issued, finished atomic.Int64
}

func (d *disk) syncTo(end int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.synced = end
	for _, wake := range d.waiters {
		notify.Send(wake)
	}
	d.waiters = d.waiters[:0]
}

func (d *disk) deferReply(r *Request, id int, timeout time.Duration) {
	d.issued.Add(1)
	r.Defer(&diskReply{d, id}, timeout, 100)
}

type diskReply struct {
	disk *disk
	id   int
}

func (r *diskReply) Ready(wake chan<- struct{}) bool {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	if r.id >= r.disk.synced {
		r.disk.waiters = append(r.disk.waiters, wake)
	}
	return r.id < r.disk.synced
}

func (r *diskReply) Finish(out *wire.Buffer) {
	r.disk.finished.Add(1)
	appendReply(out, r.id, 0)
}

// rig is a server on an in-memory network, which records what is done to it.
type rig struct {
	*Server
	t       *testing.T
	network *memnet.Network
	disk    disk
	// handle serves each request. The default is echo.
	handle func(r *Request, id int) error

	reads, writes, deadlines, sessions atomic.Int64

	mu      sync.Mutex
	handled []int
	logged  bytes.Buffer
}

// withRig runs test in a bubble, and then checks that a stopped server holds nothing.
func withRig(t *testing.T, opts Options, test func(t *testing.T, g *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		g := &rig{t: t, network: memnet.New(), handle: echo}
		opts.Handler, opts.Logger = cmp.Or[Handler](opts.Handler, g), slog.New(slog.NewTextHandler(g, nil))
		g.Server = NewServer(opts, slots(8))
		g.Serve(Listener{Name: "test"}, countingListener{must(g.network.Listen("tcp", "localhost:9092")), g})
		defer func() {
			g.Close()
			if stats := g.load(); stats != (load{}) || g.sessions.Load() != 0 {
				t.Errorf("the stopped server has %+v and %d sessions", stats, g.sessions.Load())
			}
			if q := g.quotas; len(q.byAddress)+len(q.placed)+len(q.waiting)+q.lobby.Len() > 0 {
				t.Errorf("the stopped server still counts connections: %v", q.byAddress)
			}
			if issued, finished := g.disk.issued.Load(), g.disk.finished.Load(); issued != finished {
				t.Errorf("%d deferred replies were finished %d times", issued, finished)
			}
		}()
		test(t, g)
	})
}

// slots returns limits that bound only the handlers.
func slots(n int) Limits {
	return Limits{HandlerSlots: n, Server: ConnectionLimits{Unlimited, Unlimited}, PerAddress: Unlimited}
}

// load is what a server holds at one moment.
type load struct {
	Connections, QueuedRequests, BusyHandlers int
	RequestBytes, ReplyBytes                  int64
}

func (g *rig) load() load {
	pool := &g.requests.handlers
	l := load{QueuedRequests: len(g.requests.queue), BusyHandlers: pool.size + int(pool.surplus.Load()) - len(pool.free)}
	g.eachProcessor(func(*Processor) { l.Connections++ })
	for _, budget := range []*requestBudget{g.requests.budget, g.requests.guests} {
		budget.mu.Lock()
		l.RequestBytes += budget.used
		budget.mu.Unlock()
	}
	g.replies.mu.Lock()
	l.ReplyBytes = g.replies.used
	g.replies.mu.Unlock()
	return l
}

type rigSession struct {
	handleFunc
	rig *rig
}

func (s rigSession) Close() { s.rig.sessions.Add(-1) }

func (g *rig) Open(ConnInfo) Session {
	g.sessions.Add(1)
	return rigSession{rig: g, handleFunc: func(r *Request) error {
		g.mu.Lock()
		g.handled = append(g.handled, idOf(r))
		g.mu.Unlock()
		return g.handle(r, idOf(r))
	}}
}

// deferToDisk is a handle function.
func (g *rig) deferToDisk(r *Request, id int) error {
	g.disk.deferReply(r, id, time.Hour)
	return nil
}

func (g *rig) Write(line []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.logged.Write(line)
}

func (g *rig) logs() string {
	synctest.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.logged.String()
}

func (g *rig) wantLog(text string) {
	g.t.Helper()
	if logs := g.logs(); !strings.Contains(logs, text) {
		g.t.Errorf("the log lacks %q:\n%s", text, logs)
	}
}

func (g *rig) wantHandled(ids ...int) {
	g.t.Helper()
	synctest.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Equal(g.handled, ids) {
		g.t.Fatalf("handled %v, want %v", g.handled, ids)
	}
}

// dial connects, and sends the frames in one write.
func (g *rig) dial(frames ...[]byte) client {
	c := client{must(g.network.Dial(g.t.Context(), "tcp", "localhost:9092")), g.t}
	c.send(frames...)
	return c
}

// door is a further listener of a rig, whose clients may be at any address.
type door struct {
	net.Listener
	rig  *rig
	from chan netip.Addr
}

func (g *rig) listen(l Listener) door {
	d := door{must(g.network.Listen("tcp", "localhost:0")), g, make(chan netip.Addr, 100)}
	g.Serve(l, d)
	return d
}

// dial connects from 192.0.2.host, lets the server take the connection in, and sends the frames.
func (d door) dial(host byte, frames ...[]byte) client {
	d.from <- netip.AddrFrom4([4]byte{192, 0, 2, host})
	c := client{must(d.rig.network.Dial(d.rig.t.Context(), "tcp", d.Addr().String())), d.rig.t}
	synctest.Wait()
	c.offer(slices.Concat(frames...))
	return c
}

func (d door) Accept() (net.Conn, error) {
	conn, err := d.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return connFrom{conn, <-d.from}, nil
}

type connFrom struct {
	net.Conn
	address netip.Addr
}

func (c connFrom) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.address, 1))
}

type countingListener struct {
	net.Listener
	rig *rig
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return countingConn{conn, l.rig}, err
}

type countingConn struct {
	net.Conn
	rig *rig
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.rig.reads.Add(1)
	return n, err
}

func (c countingConn) Write(p []byte) (int, error) {
	c.rig.writes.Add(1)
	return c.Conn.Write(p)
}

func (c countingConn) SetReadDeadline(t time.Time) error {
	c.rig.deadlines.Add(1)
	return c.Conn.SetReadDeadline(t)
}

type client struct {
	net.Conn
	t *testing.T
}

func (c client) send(frames ...[]byte) { must(c.Write(slices.Concat(frames...))) }

// offer sends bytes that the server may refuse.
func (c client) offer(bytes []byte) { _, _ = c.Write(bytes) }

func (c client) receive() (id int, body []byte, err error) {
	var head [8]byte
	if _, err := io.ReadFull(c, head[:]); err != nil {
		return 0, nil, err
	}
	body = make([]byte, binary.BigEndian.Uint32(head[:])-4)
	_, err = io.ReadFull(c, body)
	return int(binary.BigEndian.Uint32(head[4:])), body, err
}

func (c client) wantReplies(ids ...int) {
	c.t.Helper()
	for _, want := range ids {
		if id, _, err := c.receive(); err != nil || id != want {
			c.t.Fatalf("got reply %d, %v; want reply %d", id, err, want)
		}
	}
}

func (c client) wantSilence() {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(time.Nanosecond))
	defer func() { _ = c.SetReadDeadline(time.Time{}) }()
	if id, _, err := c.receive(); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got reply %d, %v; want nothing yet", id, err)
	}
}

func (c client) wantClosed() {
	c.t.Helper()
	if id, _, err := c.receive(); !errors.Is(err, io.EOF) {
		c.t.Fatalf("got reply %d, %v; want the connection closed", id, err)
	}
}

// timed returns how long f took on the bubble's clock.
func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
