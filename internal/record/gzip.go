package record

import (
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
)

type gzipCodec struct {
	src    bytes.Reader
	reader gzip.Reader

	dst    bytes.Buffer
	writer *gzip.Writer
	level  int // Of writer.
}

func (g *gzipCodec) open(src []byte) error {
	g.src.Reset(src)
	return g.reader.Reset(&g.src)
}

func (g *gzipCodec) decode(dst, src []byte) ([]byte, error) {
	defer g.src.Reset(nil)
	if err := g.open(src); err != nil {
		return nil, err
	}
	for len(dst) < cap(dst) {
		n, err := g.reader.Read(dst[len(dst):cap(dst)])
		dst = dst[:len(dst)+n]
		if errors.Is(err, io.EOF) {
			return dst, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errNoRoom
}

func (g *gzipCodec) measure(src []byte) (int, error) {
	defer g.src.Reset(nil)
	if err := g.open(src); err != nil {
		return 0, err
	}
	return measureStream(&g.reader)
}

func (g *gzipCodec) encode(dst, src []byte, level int) ([]byte, error) {
	if level == 0 {
		level = gzip.DefaultCompression
	}
	if g.writer == nil || g.level != level {
		writer, err := gzip.NewWriterLevel(nil, level)
		if err != nil {
			return nil, err
		}
		g.writer, g.level = writer, level
	}
	g.dst = *bytes.NewBuffer(dst)
	defer func() { g.dst = bytes.Buffer{} }()

	g.writer.Reset(&g.dst)
	if _, err := g.writer.Write(src); err != nil {
		return nil, err
	}
	err := g.writer.Close()
	return g.dst.Bytes(), err
}

// measureStream counts what r yields, up to one byte past the limit.
func measureStream(r io.Reader) (int, error) {
	n, err := io.Copy(io.Discard, io.LimitReader(r, MaxExpandedBytes+1))
	return int(n), err
}
