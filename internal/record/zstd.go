package record

import (
	"bytes"
	"errors"

	"github.com/klauspost/compress/zstd"
)

const (
	// zstdMaxWindowBytes is what the highest level asks for, and the most that the reference
	// decoder accepts by default.
	zstdMaxWindowBytes = 128 << 20
	// zstdWindowBytes is the window of what is written here. It spans a batch of the default limit.
	zstdWindowBytes = 1 << 20
)

// zstdCodec runs its coders at concurrency 1, where they start no goroutine and need no Close.
type zstdCodec struct {
	decoder  *zstd.Decoder
	encoders [zstd.SpeedBestCompression + 1]*zstd.Encoder
}

func newZstdDecoder() (*zstd.Decoder, error) {
	return zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(1),
		zstd.WithDecoderMaxWindow(zstdMaxWindowBytes),
		zstd.WithDecoderMaxMemory(MaxExpandedBytes),
		zstd.WithDecodeAllCapLimit(true))
}

// decode uses dst as the window, so the size that a frame asks for costs nothing.
func (z *zstdCodec) decode(dst, src []byte) (_ []byte, err error) {
	if z.decoder == nil {
		if z.decoder, err = newZstdDecoder(); err != nil {
			return nil, err
		}
	}
	return z.decoder.DecodeAll(src, dst)
}

// measure has to hold a window, so it uses a decoder that is not kept.
func (*zstdCodec) measure(src []byte) (int, error) {
	decoder, err := newZstdDecoder()
	if err != nil {
		return 0, err
	}
	defer decoder.Close()
	if err := decoder.Reset(bytes.NewReader(src)); err != nil {
		return 0, err
	}
	size, err := measureStream(decoder)
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return MaxExpandedBytes + 1, nil
	}
	return size, err
}

func (z *zstdCodec) encode(dst, src []byte, level int) (_ []byte, err error) {
	speed := zstd.SpeedDefault
	if level != 0 {
		speed = zstd.EncoderLevelFromZstd(level)
	}
	if z.encoders[speed] == nil {
		z.encoders[speed], err = zstd.NewWriter(nil,
			zstd.WithEncoderConcurrency(1),
			zstd.WithEncoderLevel(speed),
			zstd.WithWindowSize(zstdWindowBytes),
			zstd.WithEncoderCRC(false)) // The batch has its own.
		if err != nil {
			return nil, err
		}
	}
	return z.encoders[speed].EncodeAll(src, dst), nil
}
