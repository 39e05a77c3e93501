package quorum

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/klamm-io/klamm/internal/server/link"
)

// The input is frames, with a newline between them, from a node that has the cluster's id but is no member.
func FuzzLinks(f *testing.F) {
	const hello = `{"Address":"127.0.0.1:9050","HasLog":true}` + "\n"
	m, err := proto.Marshal(&raftpb.Message{Type: raftpb.MsgApp.Enum(), From: new(raftID([16]byte{})), Term: new(uint64(7))})
	if err != nil {
		f.Fatal(err)
	}
	f.Add([]byte(hello + "\x00\n\x01" + string(m[:2]) + "\n\x02" + string(m[2:])))
	f.Add([]byte(hello + "\n\x09"))
	f.Add([]byte(`{"Address":"two words"}`))
	f.Fuzz(func(t *testing.T, frames []byte) {
		alone(t, func(m *machine) {
			self := func() link.Identity { return link.Identity{ClusterID: m.Identity().ClusterID, NodeID: 2} }
			links := link.New(link.Options{Dial: m.network.Dial, Self: self})
			defer links.Close()
			for _, purpose := range []link.Purpose{link.Raft, link.Join} {
				conn, err := links.Open(m.t.Context(), m.address, purpose)
				m.must(err)
				for frame := range bytes.SplitSeq(frames, []byte("\n")) {
					_ = conn.Send(frame) // The node may have hung up already.
				}
				_, _ = io.Copy(io.Discard, conn) // It must in the end, or the bubble would deadlock.
			}
			m.must(errors.Join(m.count(), m.failure()))
		})
	})
}
