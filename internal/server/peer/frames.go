package peer

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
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
	fullOutboxBytes  = 4 << 20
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

// outbox gathers the frames that become ready during one write into the next. No call begins while it is full, at
// either end, so it outgrows that only by the calls that are under way.
type outbox struct {
	filled chan struct{}
	ended  chan struct{} // Closed once nothing more will be written.

	mu      sync.Mutex
	frames  []byte
	emptied chan struct{} // Nil unless someone waits for that.
}

func newOutbox() *outbox { return &outbox{filled: make(chan struct{}, 1), ended: make(chan struct{})} }

// awaitRoom returns once the outbox is not full.
func (o *outbox) awaitRoom(ctx context.Context) error {
	for {
		o.mu.Lock()
		if len(o.frames) < fullOutboxBytes {
			o.mu.Unlock()
			return nil
		}
		if o.emptied == nil {
			o.emptied = make(chan struct{})
		}
		emptied := o.emptied
		o.mu.Unlock()
		select {
		case <-emptied:
		case <-o.ended:
			return net.ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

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
	defer close(o.ended)
	var batch []byte
	for {
		select {
		case <-o.filled:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		o.mu.Lock()
		batch, o.frames = o.frames, batch[:0]
		if o.emptied != nil {
			close(o.emptied)
			o.emptied = nil
		}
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
