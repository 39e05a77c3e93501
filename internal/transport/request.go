package transport

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Request is a kmsg.Request with instructions for [NetworkClient.Do].
type Request struct {
	kmsg.Request
	// Min and Max bound the version. A zero Max means the highest that kmsg has.
	Min, Max int16
	// Wait is [Call.Wait]. If it is zero, it is taken from the request's own timeout.
	Wait time.Duration
}

// Do makes one attempt at a request, and waits for the reply. It sets the version of req to the
// highest that both sides have. The reply's byte fields point into a buffer that the caller may keep.
//
// If ctx ends first, a Fetch or Join connection is closed, since the broker could go on holding the
// request and all that came after it.
func (c *NetworkClient) Do(ctx context.Context, to Target, req kmsg.Request) (kmsg.Response, error) {
	r := instructed(req)
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := c.await(ctx, to, func(ch *channel) bool { return ch.conn != nil && ch.conn.ready() }); err != nil {
			return nil, err
		}
		if resp, err := c.attempt(ctx, to, r); !errors.Is(err, ErrNotReady) {
			return resp, err
		}
	}
}

func (c *NetworkClient) attempt(ctx context.Context, to Target, r Request) (kmsg.Response, error) {
	version, err := c.Version(to, r.Key(), r.Min, r.Max)
	if err != nil {
		return nil, err
	}
	r.SetVersion(version)
	resp, done := r.ResponseKind(), make(chan error, 1)
	produce, isProduce := r.Request.(*kmsg.ProduceRequest)
	err = c.Send(to, &Call{
		Key: r.Key(), Version: version, Body: [][]byte{r.AppendTo(nil)},
		NoReply: isProduce && produce.Acks == 0, KeepReply: true, Wait: r.Wait,
		Decode: func(reply []byte) (time.Duration, error) { return decode(resp, reply) },
		Done:   func(err error) { done <- err },
	})
	if err != nil {
		return nil, err
	}
	select {
	case err := <-done:
		if err != nil {
			return nil, err
		}
		return resp, nil
	case <-ctx.Done():
		if to.Purpose.held() {
			c.Disconnect(to)
		}
		return nil, ctx.Err()
	}
}

// instructed returns req with all its instructions filled in.
func instructed(req kmsg.Request) Request {
	var r Request
	switch req := req.(type) {
	case Request:
		r = req
	case *Request:
		r = *req
	default:
		r.Request = req
	}
	if r.Max == 0 || r.Max > r.MaxVersion() {
		r.Max = r.MaxVersion()
	}
	if r.Wait == 0 {
		r.Wait = max(0, time.Duration(waitMillis(r.Request))*time.Millisecond)
	}
	return r
}

// waitMillis is how long req allows the broker to hold it.
func waitMillis(req kmsg.Request) int32 {
	switch req := req.(type) {
	case *kmsg.FetchRequest:
		return req.MaxWaitMillis
	case *kmsg.ShareFetchRequest:
		return req.MaxWaitMillis
	case *kmsg.JoinGroupRequest:
		return req.RebalanceTimeoutMillis
	case kmsg.TimeoutRequest:
		return req.Timeout()
	}
	return 0
}

func decode(resp kmsg.Response, body []byte) (throttle time.Duration, err error) {
	if err := resp.ReadFrom(body); err != nil {
		return 0, err
	}
	if resp, ok := resp.(kmsg.ThrottleResponse); ok {
		// In early versions the broker has served the delay itself, before replying.
		if millis, afterReply := resp.Throttle(); afterReply {
			throttle = time.Duration(millis) * time.Millisecond
		}
	}
	return throttle, nil
}
