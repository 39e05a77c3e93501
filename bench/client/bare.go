package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/wire"
)

// bareHeader starts each frame: room for its size, then Produce v8, correlation id 0 and no client id.
var bareHeader = []byte{0, 0, 0, 0, 0, 0, 0, bareVersion, 0, 0, 0, 0, 0xFF, 0xFF}

const bareVersion = 8

// bareSender is the floor under a synchronous send: one goroutine writes a request to a socket and reads the reply.
// It has no metadata, retries, timeouts or idempotence.
type bareSender struct {
	socket     net.Conn
	replies    *bufio.Reader
	partitions int32
	next       int32

	builder record.Builder
	request wire.ProduceRequest
	body    wire.Body
	frame   []byte
	reply   wire.ProduceReply
}

func newBareSender(t *trial) (func(key, value []byte) error, error) {
	socket, err := net.Dial("tcp", t.Addr)
	s := &bareSender{socket: socket, replies: bufio.NewReader(socket), partitions: int32(t.Partitions)}
	s.request.Acks, s.request.TimeoutMillis = -1, 30_000
	return func(key, value []byte) error {
		if err := s.write(key, value); err != nil {
			return err
		}
		return s.read()
	}, err
}

func (s *bareSender) write(key, value []byte) error {
	s.builder.Reset()
	s.builder.Add(time.Now().UnixMilli(), key, value)
	s.request.Reset()
	s.request.Add(topic, s.next, s.builder.Build())
	s.next = (s.next + 1) % s.partitions
	s.body.Reset()
	s.request.Encode(bareVersion, &s.body)

	s.frame = append(s.frame[:0], bareHeader...)
	for _, piece := range s.body.Pieces {
		s.frame = append(s.frame, piece...)
	}
	binary.BigEndian.PutUint32(s.frame, uint32(len(s.frame)-4))
	_, err := s.socket.Write(s.frame)
	return err
}

func (s *bareSender) read() error {
	header := s.frame[:8] // The size and the correlation id.
	if _, err := io.ReadFull(s.replies, header); err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(header)) - 4
	s.frame = slices.Grow(s.frame[:0], size)[:size]
	if _, err := io.ReadFull(s.replies, s.frame); err != nil {
		return err
	}
	if err := s.reply.Decode(bareVersion, s.frame); err != nil {
		return err
	}
	if len(s.reply.Topics) != 1 || len(s.reply.Topics[0].Partitions) != 1 {
		return fmt.Errorf("the reply is not for one partition: %+v", s.reply)
	}
	return kerr.ErrorForCode(s.reply.Topics[0].Partitions[0].ErrorCode)
}
