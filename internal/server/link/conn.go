package link

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"github.com/klamm-io/klamm/internal/tlsio"
)

const lengthBytes = 4

// Conn is one link. Close it through its own method, and not that of the connection inside.
type Conn struct {
	// Conn is the socket, or a [tlsio.Conn] over it.
	net.Conn
	Peer Identity

	links   *Links
	socket  net.Conn      // As it was dialed or accepted. Unlike Conn, it never changes.
	sending chan struct{} // Holds a token while a frame is written.
}

// Send writes one frame after its length. Any number of goroutines may call it.
func (c *Conn) Send(frame []byte) error {
	c.sending <- struct{}{}
	defer func() { <-c.sending }()
	parts := net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame}
	return tlsio.WriteBuffers(c.Conn, &parts)
}

// Receive reads one frame into new memory. After an error the link is of no more use.
func (c *Conn) Receive(maxBytes int) ([]byte, error) { return ReadFrame(c.Conn, maxBytes) }

// ReadFrame is [Conn.Receive] for a link that is read through a buffer.
func ReadFrame(r io.Reader, maxBytes int) ([]byte, error) {
	var length [lengthBytes]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(length[:]))
	if size > int64(maxBytes) {
		return nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxBytes)
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil, err
	}
	return frame, nil
}

// Close closes the link.
func (c *Conn) Close() error {
	c.links.forget(c)
	return c.socket.Close()
}
