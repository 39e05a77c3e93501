package network

import (
	"bytes"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

// fileRecords is a range of a file, and counts itself in open until it is released.
type fileRecords struct {
	file      io.ReaderAt
	pos, size int
	open      *atomic.Int64
}

func (r fileRecords) Len() int                        { return r.size }
func (r fileRecords) File() (io.ReaderAt, int64)      { return r.file, int64(r.pos) }
func (r fileRecords) Release()                        { r.open.Add(-1) }
func (r fileRecords) AppendTo([]byte) ([]byte, error) { panic("a large range was copied") }

// segment answers request n with two ranges of its file, which begin at n and at 2n.
type segment struct {
	data []byte
	file io.ReaderAt
	open atomic.Int64
}

const rangeBytes = 1<<20 + 17

func newSegment() *segment {
	data := make([]byte, 2*rangeBytes)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return &segment{data: data, file: bytes.NewReader(data)}
}

func (s *segment) fetch(r *Request, id int) error {
	s.open.Add(2)
	h := wire.RequestHeader{Key: kmsg.Fetch.Int16(), Version: 11, CorrelationID: int32(id)}
	return r.Reply().AppendFetch(h, &wire.FetchReply{Topics: []wire.FetchReplyTopic{{Partitions: []wire.FetchReplyPartition{
		{Records: fileRecords{s.file, id, rangeBytes, &s.open}},
		{Records: fileRecords{s.file, 2 * id, rangeBytes, &s.open}},
	}}}})
}

func (s *segment) checkReply(c client, want int) {
	resp := kmsg.FetchResponse{Version: 11}
	id, body, err := c.receive()
	if err != nil || id != want || resp.ReadFrom(body) != nil {
		c.t.Errorf("got reply %d, %v; want a Fetch reply %d", id, err, want)
		return
	}
	for i, p := range resp.Topics[0].Partitions {
		if !bytes.Equal(p.RecordBatches, s.data[(i+1)*id:][:rangeBytes]) {
			c.t.Errorf("range %d of reply %d is wrong", i, id)
		}
	}
}

// watchedFile counts the reads that sendfile would have saved.
type watchedFile struct {
	*os.File
	reads atomic.Int64
}

func (f *watchedFile) ReadAt(p []byte, pos int64) (int, error) {
	f.reads.Add(1)
	return f.File.ReadAt(p, pos)
}

func (s *segment) moveToDisk(t *testing.T) *watchedFile {
	file := &watchedFile{File: must(os.Create(filepath.Join(t.TempDir(), "0.log")))}
	t.Cleanup(func() { file.Close() })
	must(file.Write(s.data))
	s.file = file
	return file
}

// serveTCP starts a server on loopback, and returns a function that connects to it.
func serveTCP(tb testing.TB, opts Options) (*Server, func() net.Conn) {
	opts.Logger = slog.New(slog.DiscardHandler)
	s, l := NewServer(opts, slots(8)), must(net.Listen("tcp", "127.0.0.1:0"))
	s.Serve(Listener{Name: "test"}, l)
	tb.Cleanup(s.Close)
	return s, func() net.Conn {
		conn := must(net.Dial("tcp", l.Addr().String()))
		tb.Cleanup(func() { conn.Close() })
		return conn
	}
}

func TestFileRangesAreCopiedWhereSendfileCannotBeUsed(t *testing.T) {
	s := newSegment()
	withRig(t, Options{}, func(t *testing.T, g *rig) {
		g.handle = s.fetch
		s.checkReply(g.dial(requests(ordered, 1234)), 1234)
		synctest.Wait()
		wantEqual(t, "ranges not released", s.open.Load(), 0)

		g.dial(requests(ordered, 1)).Close()
		g.dial(requests(ordered, 2)) // It never reads.
		synctest.Wait()
		wantEqual(t, "ranges held for the client that does not read", s.open.Load(), 2)

		if _, _, err := g.dial(requests(ordered, rangeBytes)).receive(); err == nil {
			t.Error("a range past the end of its file was sent")
		}
		g.wantLog("read records at position")
	})
	wantEqual(t, "ranges not released", s.open.Load(), 0)
}

func TestConnectionsShareOneFileWithSendfile(t *testing.T) {
	s := newSegment()
	file := s.moveToDisk(t)
	// A small send buffer makes sendfile stop and go on many times.
	server, dial := serveTCP(t, Options{
		SendBufferBytes: 128 << 10,
		Handler:         handleFunc(func(r *Request) error { return s.fetch(r, idOf(r)) }),
	})
	var clients sync.WaitGroup
	for n := range 4 {
		c := client{dial(), t}
		clients.Go(func() {
			c.send(requests(ordered, n*1001, n*77))
			s.checkReply(c, n*1001)
			s.checkReply(c, n*77)
		})
	}
	clients.Wait()
	if runtime.GOOS == "linux" || runtime.GOOS == "darwin" {
		wantEqual(t, "reads of the file", file.reads.Load(), 0)
	}

	gone, short := client{dial(), t}, client{dial(), t}
	gone.send(requests(ordered, 1))
	must(gone.Read(make([]byte, 1)))
	gone.Close()
	short.send(requests(ordered, rangeBytes-100))
	if _, _, err := short.receive(); err == nil {
		t.Error("a range past the end of its file was sent")
	}
	server.Close()
	wantEqual(t, "ranges not released", s.open.Load(), 0)
}

// produceLoad sends rounds of five requests. Their replies are deferred until the last has been handled.
type produceLoad struct {
	disk    disk
	replies [5]loadReply
	next    int
}

type loadReply struct{ diskReply }

func (*loadReply) Finish(out *wire.Buffer) {
	out.AppendProduce(wire.RequestHeader{Version: 3}, &wire.ProduceReply{})
}

const loadReplyBytes = 16

func (l *produceLoad) Open(ConnInfo) Session {
	return handleFunc(func(r *Request) error {
		reply := &l.replies[l.next%len(l.replies)]
		reply.disk, reply.id = &l.disk, l.next
		r.Defer(reply, time.Hour, 100)
		if l.next++; l.next%len(l.replies) == 0 {
			l.disk.syncTo(l.next)
		}
		return nil
	})
}

func startLoad(tb testing.TB, size int) (round func()) {
	load := &produceLoad{}
	_, dial := serveTCP(tb, Options{Handler: load, IdleTimeout: time.Hour})
	conn := dial()
	frames := slices.Repeat(request(pipelined, 0, size), len(load.replies))
	replies := make([]byte, loadReplyBytes*len(load.replies))
	return func() {
		must(conn.Write(frames))
		must(io.ReadFull(conn, replies))
	}
}

func TestRequestsAllocateNothing(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes pools drop buffers")
	}
	for _, size := range []int{200, 100_000} {
		wantEqual(t, "allocations", testing.AllocsPerRun(200, startLoad(t, size)), 0)
	}
}

func BenchmarkFiveRequestsInFlight(b *testing.B) {
	for name, size := range map[string]int{"200B": 200, "500KB": 500_000} {
		b.Run(name, func(b *testing.B) {
			round := startLoad(b, size)
			b.SetBytes(5 * int64(size))
			b.ReportAllocs()
			for b.Loop() {
				round()
			}
		})
	}
}
