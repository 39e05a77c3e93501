package network

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	lengthBytes = 4
	// prefixBytes covers a frame's length, API key and version.
	prefixBytes = lengthBytes + 4
	// ownBufferBytes is the read buffer that a connection keeps for life.
	ownBufferBytes = 4 << 10
)

// frameReader cuts a connection's bytes into frames. Small frames are handled where they lie in its own
// buffer, which one read fills with many. A large frame is read into a pooled buffer, charged to the budget.
type frameReader struct {
	socket *socket
	budget *requestBudget // It may change between frames.
	claim  requestClaim
	// beforeWait is called before anything that may block.
	beforeWait func()

	own        []byte
	start, end int // The part of own that has been read but not yet taken.

	large   *[]byte
	charged bool
}

// prefix is the start of a frame.
type prefix struct {
	size         int
	key, version int16
}

// peek waits for the next frame to begin, and checks its length.
func (f *frameReader) peek(maxBytes int) (prefix, error) {
	size, err := f.peekLength()
	if err != nil {
		return prefix{}, err
	}
	if size < prefixBytes-lengthBytes || size > maxBytes {
		return prefix{}, errBadLength(f.own[f.start:f.start+lengthBytes], size, maxBytes)
	}
	if err := f.fill(prefixBytes); err != nil {
		return prefix{}, err
	}
	head := f.own[f.start+lengthBytes:]
	return prefix{size, int16(binary.BigEndian.Uint16(head)), int16(binary.BigEndian.Uint16(head[2:]))}, nil
}

// peekBare is peek for a frame that has no header.
func (f *frameReader) peekBare(maxBytes int) (size int, err error) {
	if size, err = f.peekLength(); err == nil && (size < 0 || size > maxBytes) {
		err = fmt.Errorf("a message of its login has %d bytes, and the limit is %d", uint32(size), maxBytes)
	}
	return size, err
}

func (f *frameReader) peekLength() (int, error) {
	if err := f.fill(lengthBytes); err != nil {
		return 0, err
	}
	return int(int32(binary.BigEndian.Uint32(f.unread()))), nil
}

// errBadLength explains a length prefix, which often is the start of some other protocol.
func errBadLength(raw []byte, size, maxBytes int) error {
	switch text := string(raw); {
	case isTLS(raw):
		return errors.New("it began a TLS handshake on a listener without TLS; set security.protocol to PLAINTEXT or SASL_PLAINTEXT in the client")
	case text == "GET " || text == "POST" || text == "HEAD" || text == "PUT ":
		return errors.New("it sent HTTP to a port that speaks the Kafka protocol")
	case size > maxBytes:
		return fmt.Errorf("a request of %d bytes is over the limit of %d; send smaller requests or raise socket.request.max.bytes",
			size, maxBytes)
	}
	return fmt.Errorf("a request cannot be %d bytes long; the peer may not be a Kafka client", size)
}

// take returns the frame that peek saw. It is valid until release, which must follow even after an error.
func (f *frameReader) take(ctx context.Context, size int) ([]byte, error) {
	// A large frame must fill the own buffer too, so that a length alone earns no memory.
	if err := f.fill(min(lengthBytes+size, len(f.own))); err != nil {
		return nil, err
	}
	f.start += lengthBytes
	if size > f.end-f.start {
		return f.takeLarge(ctx, size)
	}
	frame := f.own[f.start : f.start+size : f.start+size]
	f.start += size
	return frame, nil
}

// fill reads until n bytes are buffered.
func (f *frameReader) fill(n int) error {
	if f.end-f.start >= n {
		return nil
	}
	f.beforeWait()
	f.start, f.end = 0, copy(f.own, f.own[f.start:f.end])
	for f.end < n {
		if err := f.readMore(); err != nil {
			return err
		}
	}
	return nil
}

// readMore reads once into the free end of the own buffer. It moves nothing, so a frame stays valid.
func (f *frameReader) readMore() error {
	n, err := f.socket.read(f.own[f.end:])
	f.end += n
	return err
}

func (f *frameReader) unread() []byte { return f.own[f.start:f.end] }
func (f *frameReader) discard()       { f.start = f.end }
func (f *frameReader) empty() bool    { return f.start == f.end }
func (f *frameReader) full() bool     { return f.end == len(f.own) }

func (f *frameReader) takeLarge(ctx context.Context, size int) ([]byte, error) {
	f.beforeWait()
	f.charged = true
	got := f.unread()
	for len(got) < size {
		room, err := f.reserve(ctx, len(got), size)
		if err != nil {
			return nil, err
		}
		next := getBytes(room)
		have := copy(*next, got)
		if f.large != nil {
			putBytes(f.large)
		}
		f.large = next
		// Any slack takes in the start of the next frame, which saves a read.
		buf := (*next)[:min(len(*next), size+len(f.own))]
		if got, err = f.receive(buf, have, min(len(buf), size)); err != nil {
			return nil, err
		}
	}
	f.start, f.end = 0, copy(f.own, got[size:])
	return got[:size:size], nil
}

// reserve returns the size of the next buffer for a frame of which have bytes have arrived.
func (f *frameReader) reserve(ctx context.Context, have, size int) (int, error) {
	whole := bufferSize(size)
	if f.large == nil && f.budget.tryAdvance(&f.claim, int64(whole)) {
		return whole, nil
	}
	room := bufferSize(min(2*have, size))
	return room, f.budget.grow(ctx, &f.claim, int64(room))
}

// chargeMore waits until the budget covers bytes beside the last frame. What a small frame can take is bounded by
// the number of handler slots, so it never waits.
func (f *frameReader) chargeMore(ctx context.Context, bytes int) error {
	if !f.charged {
		return nil
	}
	return f.budget.grow(ctx, &f.claim, int64(len(*f.large)+bytes))
}

// receive reads into buf, after the bytes that it has, until it holds at least want.
func (f *frameReader) receive(buf []byte, have, want int) ([]byte, error) {
	f.claim.receiving.Store(true)
	defer f.claim.receiving.Store(false)
	for have < want {
		n, err := f.socket.read(buf[have:])
		if err != nil {
			return nil, err
		}
		have += n
		f.claim.due.Add(-int64(n))
	}
	return buf[:have], nil
}

// release gives back the memory of the last frame.
func (f *frameReader) release() {
	if f.large != nil {
		putBytes(f.large)
	}
	f.disown()
}

// disown gives back the last frame's budget, and leaves its bytes to whoever still points at them.
func (f *frameReader) disown() {
	if f.charged {
		f.budget.release(&f.claim)
	}
	f.large, f.charged = nil, false
}
