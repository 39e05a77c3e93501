package record

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const now = 1_800_000_000_000

var (
	allCodecs        = []Codec{None, Gzip, Snappy, LZ4, Zstd}
	compressedCodecs = allCodecs[1:]
)

// fataler is what *testing.T, *testing.B and *rapid.T share.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// stamped returns an uncompressed batch with one keyed record for each timestamp.
func stamped(timestamps ...int64) Batch {
	var b Builder
	for i, timestamp := range timestamps {
		b.Add(timestamp, fmt.Appendf(nil, "key-%d", i), []byte("value"))
	}
	return b.Build()
}

// events returns an uncompressed batch of records of about 110 bytes that compress as logs do.
func events(count int) Batch {
	random := rand.New(rand.NewPCG(1, 2))
	var b Builder
	for i := range count {
		b.Add(now+int64(i/50), fmt.Appendf(nil, "user-%05d", random.IntN(100_000)), fmt.Appendf(nil,
			`{"order":%08d,"status":%q,"amount":%05d,"currency":"EUR","trace":"%016x"}`,
			i, []string{"created", "shipped", "settled"}[random.IntN(3)], random.IntN(100_000), random.Uint64()))
	}
	return b.Build()
}

// oneValue returns an uncompressed batch of one record.
func oneValue(value []byte) Batch {
	var b Builder
	b.Add(now, nil, value)
	return b.Build()
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// withPayload returns b's header over other bytes, under a valid CRC.
func withPayload(b Batch, codec Codec, payload []byte) Batch {
	out := slices.Concat(b[:HeaderSize], payload)
	out.setCodec(codec)
	out.seal()
	return out
}

// edited returns a changed copy of b under a valid CRC.
func edited(b Batch, edit func(Batch)) Batch {
	out := slices.Clone(b)
	edit(out)
	out.seal()
	return out
}

// pack compresses an uncompressed batch as a client would, without this package's codecs.
func pack(b Batch, codec Codec) Batch {
	return withPayload(b, codec, packBytes(b[HeaderSize:], codec))
}

func packBytes(plain []byte, codec Codec) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	switch codec {
	case Gzip:
		w = must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	case Snappy:
		return xerial.Encode(nil, plain)
	case LZ4:
		return packLZ4(plain, lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	case Zstd:
		w = must(zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<17),
			zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false)))
	default:
		return plain
	}
	must(w.Write(plain))
	must(0, w.Close())
	return out.Bytes()
}

func packLZ4(plain []byte, options ...lz4.Option) []byte {
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	must(0, w.Apply(options...))
	must(w.Write(plain))
	must(0, w.Close())
	return out.Bytes()
}

// unpack returns b's records uncompressed, without this package's codecs.
func unpack(b Batch) ([]byte, error) {
	src := bytes.NewReader(b[HeaderSize:])
	switch b.Codec() {
	case Gzip:
		r, err := gzip.NewReader(src)
		if err != nil {
			return nil, err
		}
		return io.ReadAll(r)
	case Snappy:
		return xerial.Decode(b[HeaderSize:])
	case LZ4:
		return io.ReadAll(lz4.NewReader(src))
	case Zstd:
		r := must(zstd.NewReader(src, zstd.WithDecoderConcurrency(1)))
		defer r.Close()
		return io.ReadAll(r)
	default:
		return b[HeaderSize:], nil
	}
}

// entry is a record that owns its bytes.
type entry struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []Header
}

func entries(t fataler, c *Coder, b Batch) []entry {
	t.Helper()
	var all []entry
	for r, err := range c.Records(b) {
		if err != nil {
			t.Fatalf("Records: %v", err)
		}
		e := entry{Offset: r.Offset, Timestamp: r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)}
		for h := range r.Headers.All() {
			e.Headers = append(e.Headers, Header{bytes.Clone(h.Key), bytes.Clone(h.Value)})
		}
		all = append(all, e)
	}
	return all
}

// referenceEntries reads b with kmsg and the compression libraries' own readers.
func referenceEntries(t fataler, b Batch) []entry {
	t.Helper()
	var header kmsg.RecordBatch
	if err := header.ReadFrom(b); err != nil || b.CheckCRC() != nil {
		t.Fatalf("read the header: %v; CRC: %v", err, b.CheckCRC())
	}
	plain, err := unpack(b)
	if err != nil {
		t.Fatalf("decompress %v: %v", b.Codec(), err)
	}
	var all []entry
	for len(plain) > 0 {
		length, n := binary.Varint(plain)
		var r kmsg.Record
		if err := r.ReadFrom(plain[:n+int(length)]); err != nil {
			t.Fatalf("read record %d: %v", len(all), err)
		}
		plain = plain[n+int(length):]
		e := entry{
			Offset: header.FirstOffset + int64(r.OffsetDelta), Timestamp: header.FirstTimestamp + r.TimestampDelta64,
			Key: r.Key, Value: r.Value,
		}
		if b.IsLogAppendTime() {
			e.Timestamp = header.MaxTimestamp
		}
		for _, h := range r.Headers {
			e.Headers = append(e.Headers, Header{[]byte(h.Key), h.Value})
		}
		all = append(all, e)
	}
	if len(all) != int(header.NumRecords) {
		t.Fatalf("the batch holds %d records, but counts %d", len(all), header.NumRecords)
	}
	return all
}

// checkHolds checks that this package and the reference both read want from b.
func checkHolds(t fataler, c *Coder, b Batch, want []entry) {
	t.Helper()
	if got := entries(t, c, b); !reflect.DeepEqual(got, want) {
		t.Fatalf("Records differs (-want +got):\n%s", cmp.Diff(want, got))
	}
	if got := referenceEntries(t, b); !reflect.DeepEqual(got, want) {
		t.Fatalf("the reference differs (-want +got):\n%s", cmp.Diff(want, got))
	}
}

func eachCodec(t *testing.T, codecs []Codec, test func(*testing.T, Codec)) {
	t.Helper()
	for _, codec := range codecs {
		t.Run(codec.String(), func(t *testing.T) { test(t, codec) })
	}
}
