package api

import (
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/notify"
	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/wire"
)

func (c *Call) reply(resp kmsg.Response, throttleMillis int32) {
	appendReply(c.request.Reply(), c.stats, c.header, resp, throttleMillis)
}

func appendReply(out *wire.Buffer, counts *stats.API, header wire.RequestHeader, resp kmsg.Response, throttleMillis int32) {
	countErrors(counts, resp)
	resp.SetVersion(header.Version)
	if throttled, ok := resp.(kmsg.SetThrottleResponse); ok {
		throttled.SetThrottle(throttleMillis)
	}
	out.AppendReply(header, resp)
}

// Defer lets the handler return nil now and answer later. Any goroutine may call finish, which never blocks.
// It must be called once, whatever happens, because no later reply on the connection can go before this one.
func (c *Call) Defer() (finish func(kmsg.Response)) {
	const never = 100 * 365 * 24 * time.Hour
	reply := &deferredReply{header: c.header, stats: c.stats, throttleMillis: c.throttle()}
	c.deferred = true
	c.request.Defer(reply, never, c.request.KeptBytes)
	return reply.set
}

// deferredReply is a network.Deferred whose content comes from another goroutine.
type deferredReply struct {
	header         wire.RequestHeader
	stats          *stats.API
	throttleMillis int32

	mu   sync.Mutex
	resp kmsg.Response
	wake chan<- struct{}
}

func (d *deferredReply) set(resp kmsg.Response) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.resp = resp
	notify.Send(d.wake)
}

func (d *deferredReply) Ready(wake chan<- struct{}) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.resp == nil {
		d.wake = wake
	}
	return d.resp != nil
}

func (d *deferredReply) Finish(out *wire.Buffer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.resp != nil { // Otherwise the connection has failed.
		appendReply(out, d.stats, d.header, d.resp, d.throttleMillis)
	}
}
