package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// dialects returns b as the clients in use may compress it.
func dialects(b Batch) map[string]Batch {
	plain := b[HeaderSize:]
	half := len(plain) / 2
	inLZ4 := func(options ...lz4.Option) Batch { return withPayload(b, LZ4, packLZ4(plain, options...)) }
	size := lz4.SizeOption(uint64(len(plain)))
	all := map[string]Batch{
		"bare snappy":              withPayload(b, Snappy, snappy.Encode(nil, plain)),
		"two gzip members":         withPayload(b, Gzip, slices.Concat(packBytes(plain[:half], Gzip), packBytes(plain[half:], Gzip))),
		"two zstd frames":          withPayload(b, Zstd, slices.Concat(packBytes(plain[:half], Zstd), packBytes(plain[half:], Zstd))),
		"zstd with size and sum":   withPayload(b, Zstd, must(zstd.NewWriter(nil)).EncodeAll(plain, nil)),
		"lz4 with a checksum":      inLZ4(),
		"lz4 with a size":          inLZ4(size, lz4.ChecksumOption(false)),
		"lz4 with all its options": inLZ4(size, lz4.BlockChecksumOption(true), lz4.BlockSizeOption(lz4.Block256Kb)),
	}
	for _, codec := range allCodecs {
		all[codec.String()] = pack(b, codec)
	}
	return all
}

func TestEveryClientsDialectIsRead(t *testing.T) {
	for _, plain := range []Batch{stamped(now), events(4000), oneValue(noise(300_000))} {
		want := referenceEntries(t, plain)
		for name, b := range dialects(plain) {
			c := NewCoder()
			if _, err := c.Validate(b, &Rules{}, now); err != nil {
				t.Fatalf("%s of %d bytes: %v", name, len(plain), err)
			}
			checkHolds(t, c, b, want)
		}
	}
}

func TestCompressedDataMustBeWholeAndAlone(t *testing.T) {
	c := NewCoder()
	for name, b := range dialects(events(3)) {
		payload := b[HeaderSize:]
		for n := range payload {
			if _, err := c.Validate(withPayload(b, b.Codec(), payload[:n]), &Rules{}, now); !errors.Is(err, ErrInvalid) {
				t.Errorf("%s cut to %d of %d bytes: got %v, want ErrInvalid", name, n, len(payload), err)
			}
		}
		for _, extra := range []Batch{{0}, Batch("trailing garbage")} {
			if _, err := c.Validate(withPayload(b, b.Codec(), slices.Concat(payload, extra)), &Rules{}, now); !errors.Is(err, ErrInvalid) {
				t.Errorf("%s and then %q: got %v, want ErrInvalid", name, extra, err)
			}
		}
	}
}

func TestEveryByteOfACheckedLZ4FrameIsChecked(t *testing.T) {
	c, b := NewCoder(), dialects(oneValue(noise(100)))["lz4 with all its options"]
	for i := HeaderSize; i < len(b); i++ {
		if _, err := c.Validate(edited(b, func(b Batch) { b[i] ^= 1 }), &Rules{}, now); !errors.Is(err, ErrInvalid) {
			t.Errorf("a flip in byte %d of the frame: got %v, want ErrInvalid", i-HeaderSize, err)
		}
	}
}

// One such batch in a log would stop every Java consumer of its partition.
func TestWhatOnlyGoLibrariesCanReadIsRefused(t *testing.T) {
	b := oneValue(bytes.Repeat([]byte("0123456789"), 1000))
	plain := b[HeaderSize:]
	linked := packBytes(plain, LZ4)
	linked[4] &^= lz4Independent
	linked[6] = lz4DescriptorChecksum(linked[4:6])

	for name, poison := range map[string]Batch{
		"S2 as snappy":      withPayload(b, Snappy, s2.Encode(nil, plain)),
		"linked lz4 blocks": withPayload(b, LZ4, linked),
		"two lz4 frames":    withPayload(b, LZ4, slices.Concat(packLZ4(plain[:9]), packLZ4(plain[9:]))),
	} {
		if got, err := unpack(poison); err != nil || !bytes.Equal(got, plain) {
			t.Fatalf("%s: the Go library does not read it: %v", name, err)
		}
		if _, err := NewCoder().Validate(poison, &Rules{}, now); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v, want ErrInvalid", name, err)
		}
	}
}

func TestOutputIsFramedAsJavaExpects(t *testing.T) {
	for codec, want := range map[Codec]string{
		Snappy: "\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01",
		LZ4:    "\x04\x22\x4d\x18\x60\x40\x82",
	} {
		for _, plain := range []Batch{events(3000), oneValue(noise(100_000))} {
			c := NewCoder()
			b := must(c.Compress(nil, plain, Compression{Codec: codec}))
			if got := b[HeaderSize:][:len(want)]; string(got) != want {
				t.Errorf("%v starts % x, want % x", codec, got, want)
			}
			checkHolds(t, c, b, referenceEntries(t, plain))
		}
	}
}

func TestHigherLevelCompressesMore(t *testing.T) {
	c, plain := NewCoder(), events(1000)
	for codec, levels := range map[Codec][2]int{Gzip: {1, 9}, LZ4: {lz4DefaultLevel, 17}, Zstd: {-5, 22}} {
		low := must(c.Compress(nil, plain, Compression{codec, levels[0]}))
		high := must(c.Compress(nil, plain, Compression{codec, levels[1]}))
		if len(high) >= len(low) {
			t.Errorf("%v gives %d and %d bytes at levels %v", codec, len(low), len(high), levels)
		}
		checkHolds(t, c, high, referenceEntries(t, low))
	}
}

func TestXXH32MatchesTheLZ4Library(t *testing.T) {
	data := noise(100)
	for n := range data {
		frame := packLZ4(data[:n], lz4.BlockSizeOption(lz4.Block64Kb))
		if want := binary.LittleEndian.Uint32(frame[len(frame)-4:]); xxh32(data[:n]) != want {
			t.Errorf("%d bytes hash to %08x, want %08x", n, xxh32(data[:n]), want)
		}
	}
}
