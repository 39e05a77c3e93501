package record

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"strconv"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Codec is a batch's compression, numbered as in its attributes.
type Codec int8

// The codecs that Kafka defines.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

func (c Codec) String() string {
	if c < None || c > Zstd {
		return "codec " + strconv.Itoa(int(c))
	}
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c]
}

// Compression is a codec and how hard it works.
type Compression struct {
	Codec Codec
	Level int // On the scale of Kafka's compression.<codec>.level. 0 is the codec's default.
}

const (
	// MaxExpandedBytes is the most that one batch's records may take uncompressed.
	MaxExpandedBytes = 256 << 20

	minScratchBytes = 256 << 10
	maxScratchBytes = 8 << 20
)

// errNoRoom is how a decoder says that its output would not fit.
var errNoRoom = errors.New("it decompresses to more than it measured")

// Coder decompresses and compresses batches. It is safe for concurrent use, and bounds its memory
// by making callers wait: two batches for each core may be open at a time, each in a reused buffer
// of up to 8 MiB. Larger ones share a budget of [MaxExpandedBytes], and their buffers are not kept.
// Uncompressed batches are read in place and never wait.
type Coder struct {
	slots    chan struct{} // Holds one token for each workspace in use.
	idle     sync.Pool     // Of *workspace.
	oversize *semaphore.Weighted
}

// NewCoder returns a Coder that holds no memory until it is used. It starts no goroutine.
func NewCoder() *Coder {
	return &Coder{
		slots:    make(chan struct{}, 2*runtime.GOMAXPROCS(0)),
		idle:     sync.Pool{New: func() any { return new(workspace) }},
		oversize: semaphore.NewWeighted(MaxExpandedBytes),
	}
}

// workspace is the memory for working on one batch. Its parts are made on first use.
type workspace struct {
	scratch  []byte
	borrowed int64 // From the Coder's oversize budget.

	gzip   gzipCodec
	snappy snappyCodec
	lz4    lz4Codec
	zstd   zstdCodec
}

// codec is one compression format. It accepts only what Kafka's Java consumer can read.
type codec interface {
	// decode decompresses src into the capacity of dst, which is empty.
	// Its error need not tell bad input from a lack of room.
	decode(dst, src []byte) ([]byte, error)
	// measure returns the size that src decompresses to, without holding the result.
	// It may stop once the size is above MaxExpandedBytes.
	measure(src []byte) (int, error)
	// encode appends src, compressed, to dst.
	encode(dst, src []byte, level int) ([]byte, error)
}

func (w *workspace) codec(id Codec) (codec, error) {
	switch id {
	case Gzip:
		return &w.gzip, nil
	case Snappy:
		return &w.snappy, nil
	case LZ4:
		return &w.lz4, nil
	case Zstd:
		return &w.zstd, nil
	default:
		return nil, fmt.Errorf("%w: %v; use gzip, snappy, lz4, zstd or none", ErrUnsupportedCodec, id)
	}
}

func (c *Coder) acquire() *workspace {
	c.slots <- struct{}{}
	return c.idle.Get().(*workspace)
}

// release takes back w, which may be nil.
func (c *Coder) release(w *workspace) {
	if w == nil {
		return
	}
	c.borrow(w, 0)
	c.idle.Put(w)
	<-c.slots
}

// borrow sets w's share of the oversize budget. It gives back the old share before it waits for the
// new one, so that two borrowers cannot block each other.
func (c *Coder) borrow(w *workspace, bytes int64) {
	if w.borrowed > 0 {
		c.oversize.Release(w.borrowed)
	}
	if w.borrowed = bytes; bytes > 0 {
		_ = c.oversize.Acquire(context.Background(), bytes) // Fails only when its context ends.
	}
}

// expand returns the records of a whole batch, uncompressed. They are valid until the caller
// releases the workspace, which is nil if none was needed.
func (c *Coder) expand(b Batch) ([]byte, *workspace, error) {
	return c.expandWith(b, (*Coder).decompress)
}

type decompressor func(c *Coder, w *workspace, id Codec, src []byte) ([]byte, error)

func (c *Coder) expandWith(b Batch, decompress decompressor) ([]byte, *workspace, error) {
	if len(b) < HeaderSize {
		return nil, nil, ErrShort
	}
	if b.Codec() == None {
		return b[HeaderSize:], nil, nil
	}
	w := c.acquire()
	plain, err := decompress(c, w, b.Codec(), b[HeaderSize:])
	if err != nil {
		c.release(w)
		return nil, nil, err
	}
	return plain, w, nil
}

// decompressQuickly uses only the scratch buffer, and so never waits for the oversize budget.
func (*Coder) decompressQuickly(w *workspace, id Codec, src []byte) ([]byte, error) {
	format, err := w.codec(id)
	if err != nil {
		return nil, err
	}
	for size := max(cap(w.scratch), minScratchBytes); ; size = min(4*size, maxScratchBytes) {
		if size > cap(w.scratch) {
			w.scratch = make([]byte, 0, size)
		}
		if plain, err := format.decode(w.scratch, src); err == nil {
			return plain, nil
		}
		if size >= maxScratchBytes {
			return nil, ErrSlow
		}
	}
}

// decompress tries the scratch buffer first, which nearly always is enough. Otherwise it measures
// before it allocates, so that input which expands without bound is never held in memory.
func (c *Coder) decompress(w *workspace, id Codec, src []byte) ([]byte, error) {
	format, err := w.codec(id)
	if err != nil {
		return nil, err
	}
	if w.scratch == nil {
		w.scratch = make([]byte, 0, minScratchBytes)
	}
	if plain, err := format.decode(w.scratch, src); err == nil {
		return plain, nil
	}

	if id == Zstd {
		c.borrow(w, zstdMaxWindowBytes)
	}
	size, err := format.measure(src)
	if size > MaxExpandedBytes {
		return nil, errExpandsTooFar
	}
	var plain []byte
	if err == nil {
		plain, err = format.decode(c.buffer(w, size), src)
	}
	if err != nil {
		return nil, invalidf("its %v data cannot be read: %v", id, err)
	}
	return plain, nil
}

// buffer returns an empty buffer with room for more than size bytes: a decoder may need a spare
// byte to find the end of its stream.
func (c *Coder) buffer(w *workspace, size int) []byte {
	if size >= maxScratchBytes {
		c.borrow(w, int64(size))
		return make([]byte, 0, size+1)
	}
	c.borrow(w, 0)
	if size >= cap(w.scratch) {
		w.scratch = make([]byte, 0, 1<<bits.Len(uint(size)))
	}
	return w.scratch
}

// assemble overwrites dst with a batch that has header's fields and the records in plain.
// w may be nil if there is nothing to compress.
func (w *workspace) assemble(dst []byte, header Batch, plain []byte, as Compression) (Batch, error) {
	out := Batch(append(dst[:0], header[:HeaderSize]...))
	if as.Codec == None {
		out = append(out, plain...)
	} else {
		format, err := w.codec(as.Codec)
		if err != nil {
			return nil, err
		}
		if out, err = format.encode(out, plain, as.Level); err != nil {
			return nil, fmt.Errorf("compress with %v: %w", as.Codec, err)
		}
	}
	out.setCodec(as.Codec)
	out.seal()
	return out, nil
}
