package network

import (
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/klamm-io/klamm/internal/wire"
)

// inspect connects, has one request answered, and calls f with the server's socket.
func inspect(t *testing.T, opts Options, f func(fd int)) {
	server, dial := serveTCP(t, opts)
	c := client{dial(), t}
	c.send(requests(ordered, 0))
	c.wantReplies(0)
	server.eachProcessor(func(p *Processor) {
		raw := must(p.socket.conn.(*net.TCPConn).SyscallConn())
		wantEqual(t, "error", raw.Control(func(fd uintptr) { f(int(fd)) }), nil)
	})
}

func TestSocketOptionsAreSet(t *testing.T) {
	opts := Options{Handler: handleFunc(func(r *Request) error { return echo(r, 0) })}
	opts.SendBufferBytes, opts.ReceiveBufferBytes = 30_000, 40_000
	inspect(t, opts, func(fd int) {
		wantEqual(t, "TCP_NODELAY", must(unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY)), 1)
		wantEqual(t, "SO_KEEPALIVE", must(unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)), 1)
		// Linux doubles the sizes, to leave room for its own records.
		wantEqual(t, "SO_SNDBUF", must(unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)), 60_000)
		wantEqual(t, "SO_RCVBUF", must(unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)), 80_000)
	})
	opts.SendBufferBytes, opts.ReceiveBufferBytes = -1, -1
	inspect(t, opts, func(fd int) {
		// Kernels before 5.14 cannot say whether a size is fixed.
		if fixed, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK); err == nil {
			wantEqual(t, "buffers that the system may not tune", fixed, 0)
		}
	})
}

func TestHeadersTravelWithTheirRecords(t *testing.T) {
	s := newSegment()
	s.moveToDisk(t)
	handler := handleFunc(func(r *Request) error {
		h := wire.RequestHeader{Key: kmsg.Fetch.Int16(), Version: 12}
		return r.Reply().AppendFetch(h, &wire.FetchReply{Topics: []wire.FetchReplyTopic{{
			Partitions: []wire.FetchReplyPartition{{Records: fileRecords{s.file, 0, 40_000, &s.open}}},
		}}})
	})
	inspect(t, Options{Handler: handler}, func(fd int) {
		info := must(unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO))
		packets := info.Data_segs_out - info.Total_retrans
		if needed := 40_100/info.Snd_mss + 1; packets > max(needed, 2) {
			t.Errorf("the reply took %d packets of up to %d bytes", packets, info.Snd_mss)
		}
	})
}
