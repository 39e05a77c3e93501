package conformance

import (
	"encoding/binary"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestPipelinedRequestsRunAndAnswerInOrder(t *testing.T) {
	c := parallel(t)
	idle, topic := c.newTopic(), c.newTopic()
	fetched := send(c, 11, waiting(fetchRequest(idle, 0, 0), 500))
	var produced []func() *kmsg.ProduceResponse
	for i := range 200 {
		produced = append(produced, send(c, 9, produceRequest(topic, 0, keyed(strconv.Itoa(i), nil))))
	}
	described := send(c, 9, metadataRequest(topic))
	listed := send(c, 5, listOffsetsRequest(topic, 0, latest))

	fetched() // Each of these checks its correlation id.
	for i, receive := range produced {
		want(c, "base offset", only(c, only(c, receive().Topics).Partitions).BaseOffset, int64(i))
	}
	described()
	want(c, "the end, as a request behind the writes sees it", only(c, only(c, listed().Topics).Partitions).Offset, 200)
	stored := c.entries(c.readLog(topic)...)
	want(c, "records", len(stored), 200)
	for i, e := range stored {
		want(c, "key", e.Key, strconv.Itoa(i))
	}
}

func TestRequestMayArriveInPiecesWhileOthersAreServed(t *testing.T) {
	c := parallel(t)
	other, req := dial(t), metadataRequest()
	req.SetVersion(9)
	for _, b := range frame(req, 77) {
		other.nodeID()
		c.write([]byte{b})
	}
	c.readReply(77, req.ResponseKind())
}

func TestBadRequestClosesOnlyItsConnection(t *testing.T) {
	c := parallel(t)
	const keyAt, versionAt = 4, 6
	req := metadataRequest("topic")
	req.SetVersion(4)
	good := frame(req, 1)
	patched := func(at int, value uint16) []byte {
		b := slices.Clone(good)
		binary.BigEndian.PutUint16(b[at:], value)
		return b
	}
	sized := func(payload []byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...)
	}
	oldProduce := produceRequest("topic", 0, stamped(t0))
	oldProduce.SetVersion(2)

	for what, bad := range map[string][]byte{
		"a negative size":        {0xff, 0xff, 0xff, 0xff},
		"a size over the limit":  binary.BigEndian.AppendUint32(nil, 100<<20+1),
		"HTTP":                   []byte("GET / HTTP/1.1\r\n\r\n"),
		"an empty frame":         sized(nil),
		"half a header":          sized(good[4:9]),
		"a cut-short body":       sized(good[4 : len(good)-3]),
		"an unknown API":         patched(keyAt, 9999),
		"an unknown version":     patched(versionAt, 999),
		"a huge array":           patched(len(good)-len("\x00\x00\x00\x01\x00\x05topic\x00"), 0x7fff),
		"a Produce older than 3": frame(oldProduce, 1),
	} {
		victim := dial(t)
		victim.write(bad)
		victim.wantClosed(what)
		c.nodeID()
	}
}
