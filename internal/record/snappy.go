package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
)

// Java producers frame snappy as the xerial library does: a magic, a version and the oldest
// compatible version, then blocks that each follow a big-endian length. Others send one bare block.
const (
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeader     = xerialMagic + "\x00\x00\x00\x01\x00\x00\x00\x01"
	xerialBlockBytes = 32 << 10

	// snappyMaxRatio bounds honest expansion: at best, three bytes stand for 64.
	snappyMaxRatio = 22
)

var errXerialFrame = errors.New("the xerial framing is cut short or malformed")

type snappyCodec struct{}

func (snappyCodec) decode(dst, src []byte) ([]byte, error) {
	err := eachSnappyBlock(src, func(block []byte, size int) error {
		if size > cap(dst)-len(dst) {
			return errNoRoom
		}
		// The faster Decode also takes S2's extensions, on which other decoders fail.
		_, err := snappy.DecodeStrict(dst[len(dst):len(dst)+size], block)
		dst = dst[:len(dst)+size]
		return err
	})
	return dst, err
}

func (snappyCodec) measure(src []byte) (int, error) {
	total := 0
	err := eachSnappyBlock(src, func(_ []byte, size int) error {
		total += size
		return nil
	})
	return total, err
}

// eachSnappyBlock calls visit with each block of src and the size that the block claims.
func eachSnappyBlock(src []byte, visit func(block []byte, size int) error) error {
	if !bytes.HasPrefix(src, []byte(xerialMagic)) {
		return visitSnappyBlock(src, visit)
	}
	// Java refuses a version below 1, and ignores the compatible version.
	if len(src) < len(xerialHeader) || int32(binary.BigEndian.Uint32(src[len(xerialMagic):])) < 1 {
		return errXerialFrame
	}
	for src = src[len(xerialHeader):]; len(src) > 0; {
		if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
			return errXerialFrame
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		if err := visitSnappyBlock(src[4:end], visit); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}

func visitSnappyBlock(block []byte, visit func(block []byte, size int) error) error {
	size, err := snappy.DecodedLen(block)
	if err != nil || size/snappyMaxRatio > len(block) {
		return snappy.ErrCorrupt
	}
	return visit(block, size)
}

func (snappyCodec) encode(dst, src []byte, _ int) ([]byte, error) {
	dst = append(dst, xerialHeader...)
	for chunk := range slices.Chunk(src, xerialBlockBytes) {
		dst = slices.Grow(dst, 4+s2.MaxEncodedLen(len(chunk)))
		block := s2.EncodeSnappy(dst[len(dst)+4:cap(dst)], chunk)
		dst = binary.BigEndian.AppendUint32(dst, uint32(len(block)))
		dst = dst[:len(dst)+len(block)]
	}
	return dst, nil
}
