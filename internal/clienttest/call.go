package clienttest

import (
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

// Call is a request in the hands of a hook. Unless the hook calls Reply, Send, Withhold, Hang or
// Close, the usual reply is sent when it returns, with any changes made to the result of Serve.
type Call struct {
	Request       kmsg.Request // A hook may change it before it is served.
	Key           kmsg.Key
	N             int // Counts the requests with this key, from 1.
	CorrelationID int32
	ClientID      string
	Broker        int32
	Conn          int // Counts connections, from 1.
	At            time.Time
	Bytes         []byte // The whole frame as it arrived.

	server          *server
	conn            *conn
	stream          net.Conn
	usual           kmsg.Response
	served, settled bool
}

// Serve carries out the request, once, and returns the usual reply without sending it. That is nil
// for a Produce with acks=0, and if a relay has lost its broker.
func (c *Call) Serve() kmsg.Response {
	if !c.served {
		c.served, c.usual = true, c.server.serve(c)
	}
	return c.usual
}

// Reply sends resp at the request's version. Nil sends nothing.
func (c *Call) Reply(resp kmsg.Response) { c.Send(c.Frame(resp)) }

// Frame returns the bytes that Reply would send, for a test to damage or cut short.
func (c *Call) Frame(resp kmsg.Response) []byte {
	if resp == nil {
		return nil
	}
	header := wire.RequestHeader{Key: c.Key.Int16(), Version: c.Request.GetVersion(), CorrelationID: c.CorrelationID}
	resp.SetVersion(header.Version)
	if versions, ok := resp.(*kmsg.ApiVersionsResponse); ok && versions.ErrorCode == kerr.UnsupportedVersion.Code {
		resp.SetVersion(0) // KIP-511.
	}
	var b wire.Buffer
	b.AppendReply(header, resp)
	return b.Bytes()
}

// Send writes bytes as they are. It may be called more than once.
func (c *Call) Send(raw []byte) {
	c.settled = true
	if len(raw) == 0 {
		return
	}
	c.server.mu.Lock()
	c.server.traffic.ReplyBytes += int64(len(raw))
	c.server.mu.Unlock()
	_, _ = c.stream.Write(raw) // The reader notices a client that has left.
}

// RefuseProduce answers every partition of a Produce request with an error, and stores nothing.
func (c *Call) RefuseProduce(err *kerr.Error) {
	c.Reply(produceReply(c.Request.(*kmsg.ProduceRequest),
		func(_ *kmsg.ProduceRequestTopic, _ []byte, p *kmsg.ProduceResponseTopicPartition) {
			p.ErrorCode = err.Code
		}))
}

// Throttle puts a throttle time in the usual reply.
func (c *Call) Throttle(d time.Duration) {
	if resp, ok := c.Serve().(kmsg.SetThrottleResponse); ok {
		resp.SetThrottle(int32(d.Milliseconds()))
	}
}

// Withhold sends no reply, and goes on to the connection's next request.
func (c *Call) Withhold() { c.settled = true }

// Hang answers neither this request nor any behind it, and returns when the connection ends.
func (c *Call) Hang() {
	select {
	case <-c.conn.gone:
	case <-c.conn.ctx.Done():
	}
	c.Close()
}

// Close closes the connection. The requests behind this one are never served.
func (c *Call) Close() {
	c.settled = true
	c.conn.close()
	_ = c.conn.Close()
}

// Sleep holds up the connection for d, even if the client leaves meanwhile.
func (c *Call) Sleep(d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-c.conn.ctx.Done():
	}
}

// Await holds up the connection until release yields or is closed, even if the client leaves meanwhile.
func (c *Call) Await(release <-chan struct{}) {
	select {
	case <-release:
	case <-c.conn.ctx.Done():
	}
}

// produceReply returns the reply to req, with each partition filled in by outcome. It is nil for acks=0.
func produceReply(req *kmsg.ProduceRequest, outcome func(*kmsg.ProduceRequestTopic, []byte, *kmsg.ProduceResponseTopicPartition)) kmsg.Response {
	resp := kmsg.NewPtrProduceResponse()
	for _, t := range req.Topics {
		topic := kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, p := range t.Partitions {
			partition := kmsg.NewProduceResponseTopicPartition()
			partition.Partition, partition.BaseOffset = p.Partition, -1
			outcome(&t, p.Records, &partition)
			topic.Partitions = append(topic.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	if req.Acks == 0 {
		return nil
	}
	return resp
}
