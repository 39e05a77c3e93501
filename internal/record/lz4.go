package record

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/pierrec/lz4/v4"
)

// An LZ4 frame is little-endian:
//
//	magic, flags, block size code, [content size], descriptor checksum,
//	blocks of: length, data, [checksum]; a zero length; [content checksum]
//
// The library's frame reader copies each block, keeps buffers of up to 4 MiB, and takes linked
// blocks and further frames, which Java consumers cannot read. So only its block coder is used.
const (
	lz4Magic = 0x184D2204

	lz4Version         = 0x40
	lz4Independent     = 0x20
	lz4BlockChecksums  = 0x10
	lz4ContentSize     = 0x08
	lz4ContentChecksum = 0x04
	lz4Optional        = lz4BlockChecksums | lz4ContentSize | lz4ContentChecksum

	lz4Code64KiB = 0x40
	lz4StoredBit = 1 << 31 // In a block's length: the data is not compressed.

	lz4DefaultLevel = 9 // At its default level, Kafka uses the fast compressor.
)

var (
	errLZ4Frame    = errors.New("the frame is cut short or malformed")
	errLZ4Flags    = errors.New("the frame must be version 1, with independent blocks and no dictionary")
	errLZ4Checksum = errors.New("a checksum or the content size does not match")
)

type lz4Codec struct {
	fast *lz4.Compressor
	high *lz4.CompressorHC
}

func (*lz4Codec) decode(dst, src []byte) ([]byte, error) {
	frame, err := openLZ4Frame(src)
	for err == nil && !frame.atEnd() {
		var n int
		n, err = frame.readBlock(dst[len(dst):cap(dst)])
		dst = dst[:len(dst)+n]
	}
	if err != nil {
		return nil, err
	}
	return dst, frame.checkEnd(dst)
}

func (*lz4Codec) measure(src []byte) (int, error) {
	frame, err := openLZ4Frame(src)
	block := make([]byte, frame.maxBlockBytes)
	total := 0
	for err == nil && !frame.atEnd() && total <= MaxExpandedBytes {
		var n int
		n, err = frame.readBlock(block)
		total += n
	}
	return total, err
}

func (c *lz4Codec) encode(dst, src []byte, level int) ([]byte, error) {
	dst = binary.LittleEndian.AppendUint32(dst, lz4Magic)
	dst = append(dst, lz4Version|lz4Independent, lz4Code64KiB)
	dst = append(dst, lz4DescriptorChecksum(dst[len(dst)-2:]))
	for chunk := range slices.Chunk(src, lz4BlockBytes(lz4Code64KiB)) {
		dst = slices.Grow(dst, 4+lz4.CompressBlockBound(len(chunk)))
		n, err := c.compressBlock(dst[len(dst)+4:cap(dst)], chunk, level)
		if err != nil {
			return nil, err
		}
		if n > 0 && n < len(chunk) {
			dst = binary.LittleEndian.AppendUint32(dst, uint32(n))
			dst = dst[:len(dst)+n]
		} else {
			dst = binary.LittleEndian.AppendUint32(dst, uint32(len(chunk))|lz4StoredBit)
			dst = append(dst, chunk...)
		}
	}
	return binary.LittleEndian.AppendUint32(dst, 0), nil
}

func (c *lz4Codec) compressBlock(dst, src []byte, level int) (int, error) {
	if level <= 0 || level == lz4DefaultLevel {
		if c.fast == nil {
			c.fast = new(lz4.Compressor)
		}
		return c.fast.CompressBlock(src, dst)
	}
	if c.high == nil {
		c.high = new(lz4.CompressorHC)
	}
	c.high.Level = 1 << (level - 1) // The number of matches tried.
	return c.high.CompressBlock(src, dst)
}

// lz4Frame reads one frame.
type lz4Frame struct {
	rest          []byte
	flags         byte
	maxBlockBytes int
	contentSize   uint64
}

func openLZ4Frame(src []byte) (lz4Frame, error) {
	if len(src) < 7 || binary.LittleEndian.Uint32(src) != lz4Magic {
		return lz4Frame{}, errLZ4Frame
	}
	flags, code, end := src[4], src[5], 6
	if flags&^lz4Optional != lz4Version|lz4Independent {
		return lz4Frame{}, errLZ4Flags
	}
	if flags&lz4ContentSize != 0 {
		end += 8
	}
	if code&^0x30 != lz4Code64KiB || len(src) <= end {
		return lz4Frame{}, errLZ4Frame
	}
	if src[end] != lz4DescriptorChecksum(src[4:end]) {
		return lz4Frame{}, errLZ4Checksum
	}
	frame := lz4Frame{rest: src[end+1:], flags: flags, maxBlockBytes: lz4BlockBytes(code)}
	if flags&lz4ContentSize != 0 {
		frame.contentSize = binary.LittleEndian.Uint64(src[6:])
	}
	return frame, nil
}

func lz4BlockBytes(code byte) int { return 1 << (8 + 2*(code>>4)) }

func lz4DescriptorChecksum(descriptor []byte) byte { return byte(xxh32(descriptor) >> 8) }

func (f *lz4Frame) atEnd() bool {
	return len(f.rest) >= 4 && binary.LittleEndian.Uint32(f.rest) == 0
}

func (f *lz4Frame) readUint32() (uint32, bool) {
	if len(f.rest) < 4 {
		return 0, false
	}
	v := binary.LittleEndian.Uint32(f.rest)
	f.rest = f.rest[4:]
	return v, true
}

// readChecksum reports whether the checksum of data comes next.
func (f *lz4Frame) readChecksum(data []byte) bool {
	sum, ok := f.readUint32()
	return ok && sum == xxh32(data)
}

// readBlock decompresses the next block into dst, and returns its size.
func (f *lz4Frame) readBlock(dst []byte) (int, error) {
	word, ok := f.readUint32()
	length := int(word &^ lz4StoredBit)
	// Java takes any block of length 0 for the end of the frame.
	if !ok || length == 0 || length > min(len(f.rest), f.maxBlockBytes) {
		return 0, errLZ4Frame
	}
	data := f.rest[:length]
	f.rest = f.rest[length:]
	if f.flags&lz4BlockChecksums != 0 && !f.readChecksum(data) {
		return 0, errLZ4Checksum
	}
	if word&lz4StoredBit == 0 {
		return lz4.UncompressBlock(data, dst[:min(len(dst), f.maxBlockBytes)])
	}
	if length > len(dst) {
		return 0, errNoRoom
	}
	return copy(dst, data), nil
}

// checkEnd checks what follows the last block, given all that the blocks held.
func (f *lz4Frame) checkEnd(content []byte) error {
	f.rest = f.rest[4:]
	if f.flags&lz4ContentSize != 0 && f.contentSize != uint64(len(content)) ||
		f.flags&lz4ContentChecksum != 0 && !f.readChecksum(content) {
		return errLZ4Checksum
	}
	if len(f.rest) > 0 {
		return errLZ4Frame
	}
	return nil
}
