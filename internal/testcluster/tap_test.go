package testcluster

import (
	"bytes"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func FuzzSplitterPassesEveryByteInOrder(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02ab\x00\x00\x00\x00\x00\x00\x00\x03cde\x00\x00"), uint8(3), uint64(5))
	f.Add([]byte("\xff\xff\xff\xffab"), uint8(1), uint64(1))
	f.Fuzz(func(t *testing.T, stream []byte, step uint8, holds uint64) {
		var s splitter
		var out []byte
		hold := func() bool {
			holds >>= 1
			return holds&1 == 0
		}
		for piece := range slices.Chunk(stream, 1+int(step)) {
			out = append(out, s.feed(piece, hold, bytes.Clone)...)
		}
		if !bytes.Equal(append(out, s.held...), stream) {
			t.Errorf("passed %q and holds %q", out, s.held)
		}
	})
}

func TestEveryAPIHasAFailureThatCanBeRead(t *testing.T) {
	for key := range int16(kmsg.MaxKey + 1) {
		req := kmsg.RequestForKey(key)
		for version := int16(0); req != nil && version <= req.MaxVersion(); version++ {
			req.SetVersion(version)
			resp := req.ResponseKind()
			frame := encodeReply(1, failureOf(req, encodeReply(1, resp), 44))
			if err := resp.ReadFrom(frame[len(replyHeader(1, resp)):]); err != nil {
				t.Errorf("%s v%d: %v", kmsg.NameForKey(key), version, err)
			}
		}
	}
}
