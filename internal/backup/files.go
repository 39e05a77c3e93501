package backup

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/klamm-io/klamm/internal/record"
)

// A backup holds all that the cluster does, so it is private to its owner.
const (
	fileMode   = 0o600
	folderMode = 0o700
)

func updateCRC(crc uint32, data []byte) uint32 {
	return crc32.Update(crc, crc32.MakeTable(crc32.Castagnoli), data)
}

// batches yields a partition's batches from a position in its file.
func (p part) batches(folder *os.Root, from int64) iter.Seq2[record.Batch, error] {
	return readBatches(folder, p.path(), from, p.Bytes)
}

// readBatches yields the batches between two positions in a file. Each is valid until the next step.
func readBatches(folder *os.Root, path string, from, to int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		if from == to {
			return
		}
		file, err := folder.Open(path)
		if err != nil {
			yield(nil, err)
			return
		}
		defer file.Close()
		left := to - from
		in := bufio.NewReaderSize(io.NewSectionReader(file, from, left), int(min(left, 1<<20)))
		for b := record.Batch(nil); left > 0; left -= int64(len(b)) {
			if b, err = readBatch(in, b, left); err != nil {
				yield(nil, fmt.Errorf("%q is damaged at byte %d: %w", path, to-left, err))
				return
			}
			if !yield(b, nil) {
				return
			}
		}
	}
}

// readBatch overwrites b with the next batch, which may take at most maxBytes.
func readBatch(in *bufio.Reader, b record.Batch, maxBytes int64) (record.Batch, error) {
	header, _ := in.Peek(record.HeaderSize) // CheckHeader refuses one that is short.
	if err := record.Batch(header).CheckHeader(); err != nil {
		return nil, err
	}
	size := record.Batch(header).Size()
	if int64(size) > maxBytes {
		return nil, record.ErrShort
	}
	b = slices.Grow(b[:0], size)[:size]
	_, err := io.ReadFull(in, b)
	return b, err
}
