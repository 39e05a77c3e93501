package rig

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Ports are drawn from below the range that systems give to outgoing
// connections, so that none of those takes a broker's port during a restart.
const firstPort, lastPort = 20000, 32000

const maxReplyBytes = 64 << 20

// A program takes its ports in a row, so that it never picks one twice.
var (
	portsStart = rand.IntN(lastPort - firstPort)
	portsTaken atomic.Int32
)

// FreeAddr returns a loopback address that nothing listens on.
func FreeAddr() (addr string, err error) {
	for range 100 {
		addr = "127.0.0.1:" + strconv.Itoa(firstPort+(portsStart+int(portsTaken.Add(1)))%(lastPort-firstPort))
		var l net.Listener
		if l, err = new(net.ListenConfig).Listen(context.Background(), "tcp", addr); err == nil {
			return addr, l.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

// await returns once check passes for the broker's address. The pause between
// tries is 1% of the time so far: a quick start is timed finely, and a slow one
// does not compete with the polling.
func (b *Broker) await(ctx context.Context, check func(ctx context.Context, addr string) error) error {
	for start := time.Now(); ; {
		err := check(ctx, b.Addr)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(max(200*time.Microsecond, time.Since(start)/100)):
			continue
		case <-b.Done():
			err = fmt.Errorf("it has ended: %s", b.process.Load().cmd.ProcessState)
		case <-ctx.Done():
			err = errors.Join(context.Cause(ctx), err)
		}
		return fmt.Errorf("wait for the broker at %s: %w; its log ends:\n%s", b.Addr, err, b.Log())
	}
}

// ping asks for ApiVersions. A connection alone proves nothing, because a
// broker may listen before it has recovered.
func ping(ctx context.Context, addr string) error {
	_, err := Ask[*kmsg.ApiVersionsResponse](ctx, addr, &kmsg.ApiVersionsRequest{})
	return err
}

// Ask sends one request, at the version that it has, over a new connection to addr.
func Ask[Response kmsg.Response](ctx context.Context, addr string, req kmsg.Request) (Response, error) {
	resp, _ := req.ResponseKind().(Response)
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return resp, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	if _, err := conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("rig")).AppendRequest(nil, req, 1)); err != nil {
		return resp, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return resp, err
	}
	headerBytes := uint32(4) // The correlation id.
	if req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		headerBytes++ // And no tagged fields.
	}
	if size < headerBytes || size > maxReplyBytes {
		return resp, fmt.Errorf("%s sent a reply of %d bytes", addr, size)
	}
	reply := make([]byte, size)
	if _, err := io.ReadFull(conn, reply); err != nil {
		return resp, err
	}
	return resp, resp.ReadFrom(reply[headerBytes:])
}
