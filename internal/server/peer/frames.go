package peer

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"sync"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/link"
)

// A frame is what a link between brokers carries:
//
//	length uint32 | kind uint8 | id uint64 | body
type frame struct {
	kind frameKind
	id   uint64 // Of the call, which its caller chooses.
	body []byte
}

type frameKind uint8

const (
	callFrame   frameKind = iota + 1 // The body is the method's name and the request.
	resultFrame                      // Each call gets exactly one, even after a cancelFrame.
	cancelFrame
	pingFrame // It is sent straight back.
)

const (
	frameHeaderBytes = 9
	bufferBytes      = 64 << 10 // What a link reads at a time, and keeps for writing.
)

// readFrames passes each frame to take, until that or the link fails.
func readFrames(conn io.Reader, take func(frame) error) error {
	r := bufio.NewReaderSize(conn, bufferBytes)
	for {
		data, err := link.ReadFrame(r, frameHeaderBytes+maxMessageBytes)
		if err != nil {
			return err
		}
		if len(data) < frameHeaderBytes {
			return errMalformed
		}
		if err := take(frame{frameKind(data[0]), binary.BigEndian.Uint64(data[1:]), data[frameHeaderBytes:]}); err != nil {
			return err
		}
	}
}

// outbox gathers the frames that become ready during one write into the next. The limit on calls bounds it.
type outbox struct {
	filled chan struct{}

	mu     sync.Mutex
	frames []byte
}

func newOutbox() *outbox { return &outbox{filled: make(chan struct{}, 1)} }

// put never waits.
func (o *outbox) put(f frame) {
	o.mu.Lock()
	first := len(o.frames) == 0
	o.frames = binary.BigEndian.AppendUint32(o.frames, uint32(frameHeaderBytes+len(f.body)))
	o.frames = binary.BigEndian.AppendUint64(append(o.frames, byte(f.kind)), f.id)
	o.frames = append(o.frames, f.body...)
	o.mu.Unlock()
	if first {
		notify.Send(o.filled)
	}
}

// drain writes frames until that fails or ctx ends.
func (o *outbox) drain(ctx context.Context, conn io.Writer) error {
	var batch []byte
	for {
		select {
		case <-o.filled:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		o.mu.Lock()
		batch, o.frames = o.frames, batch[:0]
		o.mu.Unlock()
		if _, err := conn.Write(batch); err != nil {
			return err
		}
		if cap(batch) > bufferBytes {
			batch = nil
		}
	}
}

// converse reads and writes frames until either fails or ctx ends. It then closes the link, and says why.
func converse(ctx context.Context, conn *link.Conn, out *outbox, take func(frame) error) error {
	ctx, end := context.WithCancelCause(ctx)
	var sides sync.WaitGroup
	sides.Go(func() { end(readFrames(conn, take)) })
	sides.Go(func() { end(out.drain(ctx, conn)) })
	<-ctx.Done()
	_ = conn.Close()
	sides.Wait()
	return context.Cause(ctx)
}
