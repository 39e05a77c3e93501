package backup

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"os"
	"runtime"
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

func syncPath(folder *os.Root, name string) error {
	file, err := folder.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func syncFolder(folder *os.Root, name string) error {
	if runtime.GOOS == "windows" { // It has no such call.
		return nil
	}
	dir, err := folder.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// batches yields a partition's batches from a position in its file. Each is valid until the next step.
func (p part) batches(folder *os.Root, from int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		if from == p.Bytes {
			return
		}
		file, err := folder.Open(p.path())
		if err != nil {
			yield(nil, err)
			return
		}
		defer file.Close()
		left := p.Bytes - from
		in := bufio.NewReaderSize(io.NewSectionReader(file, from, left), int(min(left, 1<<20)))
		for b := record.Batch(nil); left > 0; left -= int64(len(b)) {
			if b, err = readBatch(in, b, left); err != nil {
				yield(nil, fmt.Errorf("%q is damaged at byte %d: %w", p.path(), p.Bytes-left, err))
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
