package network

import (
	"sync"

	"github.com/klamm-io/klamm/internal/server/stats"
	"github.com/klamm-io/klamm/internal/wire"
)

// replyBuffer is replies that leave in one write, with the spans of those that are timed.
type replyBuffer struct {
	wire.Buffer
	spans []stats.Span
}

var replyPool = sync.Pool{New: func() any { return new(replyBuffer) }}

// getReplies returns an empty buffer. All of its room is charged, however short the reply, so one that has grown to
// a large part of the budget is not used again.
func (b *replyBudget) getReplies() *replyBuffer {
	buf := replyPool.Get().(*replyBuffer)
	if int64(memoryOf(buf)) > b.limit/32 {
		return new(replyBuffer)
	}
	return buf
}

func putReplies(buf *replyBuffer) {
	buf.Reset()
	buf.spans = buf.spans[:0]
	if memoryOf(buf) <= maxPooledBytes {
		replyPool.Put(buf)
	}
}

func memoryOf(buf *replyBuffer) int {
	const fileRangeBytes = 128 // With what a log keeps for it, roughly.
	return cap(buf.Bytes()) + len(buf.FileRanges())*fileRangeBytes
}
