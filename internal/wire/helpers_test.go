package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

// fakeRecords lies at position 3 of its file, if it has one.
type fakeRecords struct {
	data     []byte
	inFile   bool
	readErr  error
	releases int
}

func (r *fakeRecords) Len() int { return len(r.data) }
func (r *fakeRecords) Release() { r.releases++ }

func (r *fakeRecords) AppendTo(dst []byte) ([]byte, error) {
	if r.readErr != nil {
		return nil, r.readErr
	}
	return append(dst, r.data...), nil
}

func (r *fakeRecords) File() (io.ReaderAt, int64) {
	if !r.inFile {
		return nil, 0
	}
	return bytes.NewReader(append([]byte("pad"), r.data...)), 3
}

// sent returns the bytes that a peer would receive.
func sent(b *Buffer) []byte {
	var out bytes.Buffer
	at := 0
	for _, r := range b.FileRanges() {
		out.Write(b.Bytes()[at:r.At])
		at = r.At
		file, pos := r.Records.File()
		_, _ = out.ReadFrom(io.NewSectionReader(file, pos, int64(r.Records.Len())))
	}
	return append(out.Bytes(), b.Bytes()[at:]...)
}

// replyFrame frames resp without the help of this package.
func replyFrame(correlationID int32, resp kmsg.Response) []byte {
	body := binary.BigEndian.AppendUint32(nil, uint32(correlationID))
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		body = append(body, 0)
	}
	body = resp.AppendTo(body)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func allocatedBytes(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// seedProperty gives a fuzz target that is made from a property some inputs to start from.
func seedProperty(f *testing.F) {
	for seed := range byte(4) {
		input := make([]byte, 16<<10)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(input)
		f.Add(input)
	}
}

func drawText(t *rapid.T) string { return rapid.StringN(0, 200, -1).Draw(t, "text") }
func drawCount(t *rapid.T) int   { return rapid.IntRange(0, 3).Draw(t, "count") }
func draw[T any](t *rapid.T) T   { return rapid.Make[T]().Draw(t, "field") }

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func drawEndpoints(t *rapid.T) (endpoints []Endpoint) {
	for range drawCount(t) {
		endpoints = append(endpoints, Endpoint{draw[int32](t), drawText(t), draw[int32](t), drawText(t)})
	}
	return endpoints
}

func drawLeader(t *rapid.T) *Leader {
	if draw[bool](t) {
		return nil
	}
	return &Leader{ID: rapid.Int32Min(0).Draw(t, "leader"), Epoch: draw[int32](t)}
}
