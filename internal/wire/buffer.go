package wire

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// lengthBytes is the size of a frame's length prefix.
const lengthBytes = 4

// Buffer holds whole reply frames that are yet to be sent: bytes, with file ranges between them.
// An Append that fails or panics adds nothing. The zero value is empty.
type Buffer struct {
	bytes  []byte
	ranges []FileRange
}

// FileRange is a run of records that is sent straight from its file.
type FileRange struct {
	At      int // The position in [Buffer.Bytes] before which it belongs.
	Records Records
}

// Bytes returns all but the file ranges.
func (b *Buffer) Bytes() []byte { return b.bytes }

// FileRanges returns the file ranges in order. The buffer still owns them.
func (b *Buffer) FileRanges() []FileRange { return b.ranges }

// Reset empties the buffer, releases its file ranges and keeps its memory.
func (b *Buffer) Reset() {
	releaseRanges(b.ranges)
	b.bytes, b.ranges = b.bytes[:0], b.ranges[:0]
}

// Take moves all of other's frames to the end of b.
func (b *Buffer) Take(other *Buffer) {
	for _, r := range other.ranges {
		b.ranges = append(b.ranges, FileRange{At: len(b.bytes) + r.At, Records: r.Records})
	}
	b.bytes = append(b.bytes, other.bytes...)
	clear(other.ranges)
	other.bytes, other.ranges = other.bytes[:0], other.ranges[:0]
}

func releaseRanges(ranges []FileRange) {
	for _, r := range ranges {
		r.Records.Release()
	}
	clear(ranges)
}

// AppendReply adds the reply to request h. It is encoded at the version that is set in resp.
func (b *Buffer) AppendReply(h RequestHeader, resp kmsg.Response) {
	b.endReply(resp.AppendTo(beginReply(b.bytes, h).buf), 0)
}

// AppendBare adds a frame that has no header, as those of SASL have after version 0 of its handshake.
func (b *Buffer) AppendBare(message []byte) {
	b.bytes = append(binary.BigEndian.AppendUint32(b.bytes, uint32(len(message))), message...)
}

// endReply takes buf, which is b.bytes and one more frame, and fills in that frame's length.
func (b *Buffer) endReply(buf []byte, fileBytes int) {
	frame := buf[len(b.bytes):]
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-lengthBytes+fileBytes))
	b.bytes = buf
}
