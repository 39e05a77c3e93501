package testcluster

import (
	"encoding/binary"
	"io"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

const lengthBytes = 4

// tap is a client's connection, on which faults are injected. A request that must not be done is swapped for a
// harmless one, and then its reply for the error, so that replies keep their order with no queue here.
type tap struct {
	net.Conn
	node   int32
	faults *injector

	mu                sync.Mutex
	requests, replies splitter
	swaps             map[int32]func(reply []byte) []byte // By correlation id. A nil result hangs up.
	unread            []byte
	hungUp            bool
}

func (t *tap) Write(p []byte) (int, error) {
	t.mu.Lock()
	out := t.requests.feed(p, t.faults.any, t.onRequest)
	t.mu.Unlock()
	if _, err := t.Conn.Write(out); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (t *tap) Read(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.unread) == 0 && len(p) > 0 {
		if t.hungUp {
			return 0, io.EOF
		}
		t.mu.Unlock()
		n, err := t.Conn.Read(p)
		t.mu.Lock()
		if err != nil {
			return 0, err
		}
		t.unread = t.replies.feed(p[:n], func() bool { return len(t.swaps) > 0 || t.hungUp }, t.onReply)
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (t *tap) onRequest(frame []byte) []byte {
	header, _, body, err := wire.ParseRequest(frame[lengthBytes:])
	if err != nil {
		return frame
	}
	req, err := wire.DecodeRequest(header, body)
	if err != nil {
		return frame
	}
	// Within a session, a Fetch does not name its partitions. The client is made to start again, and name them.
	fetch, isFetch := req.(*kmsg.FetchRequest)
	inSession := isFetch && fetch.Version >= 7 && fetch.SessionEpoch > 0
	fault, ok := t.faults.match(t.node, req, !inSession)
	if !ok {
		return frame
	}
	if produce, ok := req.(*kmsg.ProduceRequest); ok && produce.Acks == 0 { // It has no reply.
		if fault.Done {
			return frame
		}
		return nil
	}
	if t.swaps == nil {
		t.swaps = map[int32]func([]byte) []byte{}
	}
	t.swaps[header.CorrelationID] = func(reply []byte) []byte {
		switch {
		case inSession:
			lost := &kmsg.FetchResponse{Version: fetch.Version, ErrorCode: kerr.FetchSessionIDNotFound.Code}
			return encodeReply(header.CorrelationID, lost)
		case fault.Code == 0:
			return nil
		}
		return encodeReply(header.CorrelationID, failureOf(req, reply, fault.Code))
	}
	if fault.Done || req.Key() == kmsg.Metadata.Int16() {
		return frame
	}
	return new(kmsg.RequestFormatter).AppendRequest(nil, new(kmsg.ApiVersionsRequest), header.CorrelationID)
}

func (t *tap) onReply(frame []byte) []byte {
	id := int32(binary.BigEndian.Uint32(frame[lengthBytes:]))
	if swap := t.swaps[id]; swap != nil {
		delete(t.swaps, id)
		frame = swap(frame)
	}
	if t.hungUp = t.hungUp || frame == nil; t.hungUp {
		return nil
	}
	return frame
}

// splitter follows the frames in a stream of bytes.
type splitter struct {
	held    []byte // The start of a frame.
	passing int64  // What is left of a frame that is not held.
}

// feed returns the bytes to pass on. It asks at the start of each frame whether to hold it, and passes on what
// change makes of those that it held.
func (s *splitter) feed(p []byte, hold func() bool, change func(frame []byte) []byte) (out []byte) {
	for len(p) > 0 {
		if s.passing > 0 {
			n := min(s.passing, int64(len(p)))
			out, p, s.passing = append(out, p[:n]...), p[n:], s.passing-n
			continue
		}
		n := min(s.missing(), int64(len(p)))
		s.held, p = append(s.held, p[:n]...), p[n:]
		switch {
		case len(s.held) == lengthBytes && !hold():
			out, s.passing, s.held = append(out, s.held...), s.missing(), s.held[:0]
		case s.missing() == 0:
			out, s.held = append(out, change(s.held)...), s.held[:0]
		}
	}
	return out
}

// missing returns how many bytes would complete the length that is held, or else the frame.
func (s *splitter) missing() int64 {
	want := int64(lengthBytes)
	if len(s.held) >= lengthBytes {
		want += int64(binary.BigEndian.Uint32(s.held))
	}
	return want - int64(len(s.held))
}
