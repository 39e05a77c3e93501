package replica

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"time"
)

const (
	// frameBytes is the size at which a frame is sent even if there is more to say. Its last message may pass that.
	frameBytes = 1 << 20
	// Frames up to readBufferBytes are handled where they lie in the read buffer.
	readBufferBytes = 32 << 10
)

// frameReader reads a link's frames, each a length and that many bytes.
type frameReader struct {
	conn     net.Conn
	patience time.Duration
	in       *bufio.Reader
	large    []byte
}

// newFrameReader returns a reader that fails if the other side sends nothing for as long as patience.
func newFrameReader(conn net.Conn, patience time.Duration) *frameReader {
	r := &frameReader{conn: conn, patience: patience}
	r.in = bufio.NewReaderSize(r, readBufferBytes)
	return r
}

// Read implements [io.Reader] for the buffer.
func (r *frameReader) Read(p []byte) (int, error) {
	if err := r.conn.SetReadDeadline(time.Now().Add(r.patience)); err != nil {
		return 0, err
	}
	return r.conn.Read(p)
}

// next returns a frame that is valid until the next call.
func (r *frameReader) next() ([]byte, error) {
	header, err := r.take(lengthSize)
	if err != nil {
		return nil, err
	}
	size := int(int32(binary.BigEndian.Uint32(header)))
	switch {
	case size < 0:
		return nil, errMalformed
	case size == 0:
		r.large = nil // The link is idle.
	case size > readBufferBytes:
		return r.takeLarge(size)
	}
	return r.take(size)
}

func (r *frameReader) take(size int) ([]byte, error) {
	data, err := r.in.Peek(size)
	if err == nil {
		_, err = r.in.Discard(size)
	}
	return data, err
}

// takeLarge grows its buffer only as bytes arrive, so a false length costs little.
func (r *frameReader) takeLarge(size int) ([]byte, error) {
	for r.large = r.large[:0]; len(r.large) < size; {
		have := len(r.large)
		want := min(size, max(2*have, 2*frameBytes))
		r.large = slices.Grow(r.large, want-have)[:want]
		if _, err := io.ReadFull(r.in, r.large[have:]); err != nil {
			return nil, err
		}
	}
	return r.large, nil
}

// frameWriter gathers messages in buf, and sends them as one frame.
type frameWriter struct {
	conn net.Conn
	buf  []byte
	sent bool // Since the last keepAlive.
}

func newFrameWriter(conn net.Conn) *frameWriter {
	return &frameWriter{conn: conn, buf: make([]byte, lengthSize)}
}

func (w *frameWriter) full() bool { return len(w.buf) >= frameBytes }

// flush sends what has been gathered, if anything has.
func (w *frameWriter) flush() error {
	if len(w.buf) == lengthSize {
		return nil
	}
	w.sent = true
	return w.write()
}

// keepAlive sends an empty frame, unless another has gone since the last call. Nothing may be waiting in buf.
func (w *frameWriter) keepAlive() error {
	if w.sent {
		w.sent = false
		return nil
	}
	if cap(w.buf) > readBufferBytes {
		w.buf = make([]byte, lengthSize)
	}
	return w.write()
}

func (w *frameWriter) write() error {
	setLength(w.buf, lengthSize)
	_, err := w.conn.Write(w.buf)
	w.buf = w.buf[:lengthSize]
	return err
}
