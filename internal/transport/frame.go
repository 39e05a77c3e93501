package transport

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

const (
	sizeBytes          = 4
	correlationIDBytes = 4
	// readBufferBytes holds the replies to most Produce requests, which then cost no allocation.
	readBufferBytes = 32 << 10
)

// header is what frames a request, and what its reply must match.
type header struct {
	key, version  int16
	correlationID int32
}

func (h header) flexible() bool { return wire.Flexible(h.key, h.version) }

// appendTo appends the start of a frame whose body has bodyBytes.
func (h header) appendTo(dst []byte, clientID string, bodyBytes int) []byte {
	start := len(dst)
	dst = kbin.AppendInt32(dst, 0)
	dst = kbin.AppendInt16(dst, h.key)
	dst = kbin.AppendInt16(dst, h.version)
	dst = kbin.AppendInt32(dst, h.correlationID)
	dst = kbin.AppendString(dst, clientID)
	if h.flexible() {
		dst = append(dst, 0) // No tagged fields.
	}
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-sizeBytes+bodyBytes))
	return dst
}

// replyBody checks that frame answers h, and returns what follows the reply's header.
func (h header) replyBody(frame []byte) ([]byte, error) {
	if id := int32(binary.BigEndian.Uint32(frame)); id != h.correlationID {
		return nil, protocolErrorf("got correlation id %d in the reply to %s request %d", id, wire.NameForKey(h.key), h.correlationID)
	}
	r := kbin.Reader{Src: frame[correlationIDBytes:]}
	// An ApiVersions reply has no tags here, so that a client can read it whatever its version.
	if h.flexible() && h.key != kmsg.ApiVersions.Int16() {
		for tags := r.Uvarint(); tags > 0 && r.Ok(); tags-- {
			r.Uvarint()
			r.Span(int(r.Uvarint()))
		}
	}
	if !r.Ok() {
		return nil, protocolErrorf("the header of a %s reply is cut short", wire.NameForKey(h.key))
	}
	return r.Src, nil
}

// frameReader cuts a stream into frames.
type frameReader struct {
	*bufio.Reader
}

func newFrameReader(r io.Reader) frameReader {
	return frameReader{bufio.NewReaderSize(r, readBufferBytes)}
}

// size waits for the next frame, and returns the length that it claims.
func (r frameReader) size() (int, error) {
	b, err := r.borrow(sizeBytes)
	if err != nil {
		return 0, err
	}
	return int(int32(binary.BigEndian.Uint32(b))), nil
}

// frame reads the rest of a frame. Unless keep is set, it is valid only until the next read.
func (r frameReader) frame(size int, keep bool) (frame []byte, err error) {
	if keep || size > r.Size() {
		frame = make([]byte, size)
		_, err = io.ReadFull(r.Reader, frame) // A large read goes past the buffer, straight to the socket.
	} else {
		frame, err = r.borrow(size)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return frame, err
}

func (r frameReader) borrow(n int) ([]byte, error) {
	b, err := r.Peek(n)
	if err != nil {
		return nil, err
	}
	_, err = r.Discard(n)
	return b[:n:n], err
}

// checkSize refuses a frame that cannot be the reply to h, before any memory is set aside for it.
func (r frameReader) checkSize(size, maxBytes int, h header) error {
	switch {
	case size < correlationIDBytes:
		return protocolErrorf("a reply claims to have %d bytes", size)
	case size <= maxBytes:
		return nil
	}
	err := protocolErrorf("a %s reply has %d bytes, and the limit is %d", wire.NameForKey(h.key), size, maxBytes)
	// With the right id it is a real reply rather than noise, and would be as large the next time.
	if id, _ := r.Peek(min(r.Buffered(), correlationIDBytes)); len(id) == correlationIDBytes && int32(binary.BigEndian.Uint32(id)) == h.correlationID {
		return permanentError{fmt.Errorf("%w; ask for less or raise MaxReplyBytes", err)}
	}
	return err
}
