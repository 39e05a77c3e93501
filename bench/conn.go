package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/tlsio"
)

const (
	readBufferBytes = 256 << 10
	// Small requests gather in the write buffer and leave together. Large ones bypass it, uncopied.
	writeBufferBytes = 4 << 10
	maxReplyBytes    = 64 << 20
	correlationIDAt  = 8
)

// versions are the last of each API with fixed-width fields, which can be patched and skipped in place, if it has one.
var versions = map[kmsg.Key]int16{
	kmsg.Produce: 8, kmsg.Fetch: 11, kmsg.ListOffsets: 5, kmsg.Metadata: 8, kmsg.InitProducerID: 1,
	kmsg.CreateTopics: 4, kmsg.DeleteTopics: 3, kmsg.IncrementalAlterConfigs: 0,
	kmsg.FindCoordinator: 2, kmsg.JoinGroup: 5, kmsg.SyncGroup: 3, kmsg.LeaveGroup: 3,
	kmsg.OffsetCommit: 7, kmsg.OffsetFetch: 5, kmsg.AddPartitionsToTxn: 2, kmsg.EndTxn: 2,
	kmsg.ConsumerGroupHeartbeat: 1, kmsg.ShareGroupHeartbeat: 1, kmsg.ShareFetch: 1,
	kmsg.SASLHandshake: 1, kmsg.SASLAuthenticate: 1, kmsg.CreateACLs: 1,
}

// encode returns a request as a frame that can be sent many times. The request may ask for a later version.
func encode(req kmsg.Request) []byte {
	req.SetVersion(max(req.GetVersion(), versions[kmsg.Key(req.Key())]))
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench")).AppendRequest(nil, req, 0)
}

// conn is a connection for one goroutine. It lasts until the context of its dial ends.
type conn struct {
	r              *bufio.Reader
	w              *bufio.Writer
	sent, received uint32 // Correlation ids.
	scratch        []byte
}

func (a access) dial(ctx context.Context, addr string) (*conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	if a.tls != nil {
		socket = tlsio.Client(socket, a.tls)
	}
	c := newConn(ctx, socket)
	if a.login != nil {
		err = c.logIn(ctx, a.login)
	}
	return c, err
}

func newConn(ctx context.Context, socket net.Conn) *conn {
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	return &conn{r: bufio.NewReaderSize(socket, readBufferBytes), w: bufio.NewWriterSize(socket, writeBufferBytes)}
}

// queue is done with the frame when it returns. The next flush reports any error.
func (c *conn) queue(frame []byte) {
	c.sent++
	binary.BigEndian.PutUint32(frame[correlationIDAt:], c.sent)
	_, _ = c.w.Write(frame)
}

func (c *conn) send(frame []byte) error {
	c.queue(frame)
	return c.w.Flush()
}

// read returns the next n bytes, which are valid until the next read.
func (c *conn) read(n int) (kbin.Reader, error) {
	c.scratch = slices.Grow(c.scratch[:0], n)[:n]
	if _, err := io.ReadFull(c.r, c.scratch); err != nil {
		return kbin.Reader{}, fmt.Errorf("read a reply: %w", err)
	}
	return kbin.Reader{Src: c.scratch}, nil
}

// beginReply reads the header of the next reply, and returns the size of its body.
func (c *conn) beginReply() (int, error) {
	header, err := c.read(8)
	if err != nil {
		return 0, err
	}
	c.received++
	size, id := int(header.Int32())-4, header.Uint32()
	if id != c.received || size < 0 || size > maxReplyBytes {
		return 0, fmt.Errorf("got a reply of %d bytes to request %d, while waiting for that to %d", size, id, c.received)
	}
	return size, nil
}

func (c *conn) receive() (kbin.Reader, error) {
	size, err := c.beginReply()
	if err != nil {
		return kbin.Reader{}, err
	}
	return c.read(size)
}

// pipeline keeps inFlight requests under way until next returns nil, and hands each reply to check.
func (c *conn) pipeline(inFlight int, next func() []byte, check func(kbin.Reader) error) error {
	for more := true; ; {
		for more && int(c.sent-c.received) < inFlight {
			frame := next()
			if more = frame != nil; more {
				c.queue(frame)
			}
		}
		if c.sent == c.received {
			return nil
		}
		if c.r.Buffered() == 0 { // So the replies of one read are answered by one write.
			if err := c.w.Flush(); err != nil {
				return err
			}
		}
		body, err := c.receive()
		if err == nil {
			err = check(body)
		}
		if err != nil {
			return err
		}
	}
}

// call makes one request, and waits for its reply.
func call[Response kmsg.Response](c *conn, req kmsg.Request) (Response, error) {
	frame := encode(req)
	resp, _ := req.ResponseKind().(Response)
	if err := c.send(frame); err != nil {
		return resp, err
	}
	body, err := c.receive()
	if err != nil {
		return resp, err
	}
	if req.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	return resp, resp.ReadFrom(slices.Clone(body.Src))
}

func codeError(api kmsg.Key, code int16) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", api.Name(), kerr.ErrorForCode(code))
}

// retry repeats try while the broker says that it is not ready yet. It pauses for 2% of the time so far,
// so a quick start is timed finely and a slow one does not compete with the polling.
func retry(ctx context.Context, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		if !kerr.IsRetriable(err) {
			return err
		}
		if stopped := sleep(ctx, time.Since(start)/50); stopped != nil {
			return errors.Join(err, stopped)
		}
	}
}
