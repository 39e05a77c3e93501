package conformance

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const clientID = "conformance"

// client is one connection, and the test that it belongs to. It never retries unless told to.
type client struct {
	*testing.T
	conn net.Conn
	sent int32 // The last correlation id.
}

func dial(t *testing.T) *client {
	t.Helper()
	if err := startBroker(); err != nil {
		t.Fatal(err)
	}
	return dialAddr(t, broker.Addr)
}

func dialAddr(t *testing.T, addr string) *client {
	t.Helper()
	conn, err := net.DialTimeout("tcp", addr, patience)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return &client{T: t, conn: conn}
}

// request is a kmsg request whose reply has type R.
type request[R kmsg.Response] interface {
	kmsg.Request
	RequestWith(context.Context, kmsg.Requestor) (R, error)
}

// call sends req and reads its reply.
func call[R kmsg.Response](c *client, version int16, req request[R]) R {
	c.Helper()
	return send(c, version, req)()
}

// send sends req, and returns the function that reads its reply.
func send[R kmsg.Response](c *client, version int16, req request[R]) func() R {
	c.Helper()
	id := c.writeRequest(version, req)
	return func() R {
		c.Helper()
		reply := req.ResponseKind()
		c.readReply(id, reply)
		return reply.(R)
	}
}

// exchange is call for a request of any type.
func (c *client) exchange(version int16, req kmsg.Request) kmsg.Response {
	c.Helper()
	id := c.writeRequest(version, req)
	reply := req.ResponseKind()
	c.readReply(id, reply)
	return reply
}

func (c *client) writeRequest(version int16, req kmsg.Request) (correlationID int32) {
	c.Helper()
	req.SetVersion(version)
	c.sent++
	c.write(frame(req, c.sent))
	return c.sent
}

func frame(req kmsg.Request, correlationID int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, req, correlationID)
}

func (c *client) write(b []byte) {
	c.Helper()
	c.check(c.conn.SetDeadline(time.Now().Add(patience)))
	_, err := c.conn.Write(b)
	c.check(err)
}

// readReply reads the next frame into reply, whose version is set. kmsg forgives trailing bytes and
// misplaced nulls, which other clients do not, so the reply must also encode to the same bytes.
func (c *client) readReply(correlationID int32, reply kmsg.Response) {
	c.Helper()
	name := fmt.Sprintf("%s v%d", kmsg.NameForKey(reply.Key()), reply.GetVersion())
	payload, err := c.readFrame()
	if err != nil {
		c.Fatalf("read the reply to %s: %v", name, err)
	}
	header := kbin.Reader{Src: payload}
	if got := header.Int32(); got != correlationID {
		c.Fatalf("the reply to %s has correlation id %d, want %d", name, got, correlationID)
	}
	if reply.IsFlexible() && reply.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&header)
	}
	if err := reply.ReadFrom(header.Src); err != nil {
		c.Fatalf("decode the reply to %s: %v\n%.300x", name, err, header.Src)
	}
	if again := reply.AppendTo(nil); !bytes.Equal(again, header.Src) {
		c.Errorf("the reply to %s is not canonical:\n got %.300x\nwant %.300x", name, header.Src, again)
	}
}

func (c *client) readFrame() ([]byte, error) {
	if err := c.conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(c.conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	payload := make([]byte, size)
	_, err := io.ReadFull(c.conn, payload)
	return payload, err
}

// wantClosed checks that the broker closes the connection with no reply.
func (c *client) wantClosed(what string) {
	c.Helper()
	if payload, err := c.readFrame(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.Errorf("%s: got %.100x and %v, want a closed connection", what, payload, err)
	}
}

func (c *client) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// want compares two values. Empty and nil slices and maps count as equal.
func want[T any](c *client, what string, got, wanted T) {
	c.Helper()
	if diff := cmp.Diff(wanted, got, cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(kmsg.Tags{})); diff != "" {
		c.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// only returns the one element of a list in a reply.
func only[T any](c *client, list []T) T {
	c.Helper()
	if len(list) != 1 {
		c.Fatalf("got %d of %T, want one: %+v", len(list), list, list)
	}
	return list[0]
}

var none = &kerr.Error{Message: "NONE"}

func codeName(code int16) string {
	if code == 0 {
		return none.Message
	}
	return kerr.TypedErrorForCode(code).Message
}

// wantCode checks that an error code is one of those that are right.
func (c *client) wantCode(what string, code int16, right ...*kerr.Error) {
	c.Helper()
	var names []string
	for _, e := range right {
		names = append(names, e.Message)
	}
	if !slices.Contains(names, codeName(code)) {
		c.Errorf("%s: got %s, want %v", what, codeName(code), names)
	}
}

// ok stops the test if a step that it depends on has failed.
func (c *client) ok(what string, code int16) {
	c.Helper()
	if code != 0 {
		c.Fatalf("%s: got %s", what, codeName(code))
	}
}

// await polls until done reports true.
func (c *client) await(what string, done func() bool) {
	c.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("waited %v for %s", patience, what)
		}
		time.Sleep(pause)
	}
}

// settle repeats a request while it fails as it may just after a creation or a restart.
func (c *client) settle(what string, try func() (code int16)) {
	c.Helper()
	passing := []*kerr.Error{
		kerr.UnknownTopicOrPartition, kerr.LeaderNotAvailable, kerr.NotLeaderForPartition, kerr.OffsetNotAvailable,
		kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable, kerr.NotCoordinator,
	}
	var code int16
	c.await(what, func() bool {
		code = try()
		return !slices.Contains(passing, kerr.TypedErrorForCode(code))
	})
	c.ok(what, code)
}

var (
	names    atomic.Int64
	madeName = regexp.MustCompile(`name-\d{7}`)
)

// namesIn returns what newName has made, wherever it is in a request or a reply.
func namesIn(message interface{ AppendTo([]byte) []byte }) []string {
	return madeName.FindAllString(string(message.AppendTo(nil)), -1)
}

// newName returns an unused name for a topic or a group. Later names sort after earlier ones.
func newName() string { return fmt.Sprintf("name-%07d", names.Add(1)) }
