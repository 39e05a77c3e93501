package storage

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

const (
	roundMagic      = 0x6b6c6a31 // "klj1"
	roundHeaderSize = 32
)

// roundHeader starts each round, which is one write to the journal, on a block boundary.
type roundHeader struct {
	// salt is random for each start, and number counts up for ever, so neither what an earlier use left in a
	// reused file nor a record's contents can pass for a current round.
	salt, number uint64
	size         uint32 // Of the entries.
	checksum     uint32 // Of the entries.
}

func (h roundHeader) put(b []byte) {
	binary.BigEndian.PutUint32(b, roundMagic)
	binary.BigEndian.PutUint64(b[4:], h.salt)
	binary.BigEndian.PutUint64(b[12:], h.number)
	binary.BigEndian.PutUint32(b[20:], h.size)
	binary.BigEndian.PutUint32(b[24:], h.checksum)
	binary.BigEndian.PutUint32(b[28:], crc32.Checksum(b[:28], castagnoli))
}

func parseRoundHeader(b []byte) (h roundHeader, ok bool) {
	if len(b) < roundHeaderSize || binary.BigEndian.Uint32(b) != roundMagic ||
		binary.BigEndian.Uint32(b[28:]) != crc32.Checksum(b[:28], castagnoli) {
		return h, false
	}
	return roundHeader{
		salt: binary.BigEndian.Uint64(b[4:]), number: binary.BigEndian.Uint64(b[12:]),
		size: binary.BigEndian.Uint32(b[20:]), checksum: binary.BigEndian.Uint32(b[24:]),
	}, true
}

func wholeBlocks(bytes int) int { return (bytes + vfs.BlockSize - 1) / vfs.BlockSize * vfs.BlockSize }

type entryKind int8

const (
	// entryDeclare names a log that no checkpoint lists yet.
	entryDeclare entryKind = 1 + iota
	// entryDurable says that a log is durable below an offset, and may hold the bytes that make it so.
	entryDurable
)

// entry is one item of a round.
type entry struct {
	kind   entryKind
	id     ID     // All of it in a declaration, and otherwise its key.
	folder string // In a declaration.

	end          int64
	segment, pos int64
	data         []byte
}

// maxEntryOverhead bounds the size of an entry without its data.
const maxEntryOverhead = 1024

func appendDeclaration(b []byte, id ID, folder string) []byte {
	return kbin.AppendString(appendID(append(b, byte(entryDeclare)), id), folder)
}

func appendDurable(b []byte, id *ID, end, segment, pos int64, data []byte) []byte {
	b = append(append(b, byte(entryDurable)), id.TopicID[:]...)
	b = binary.BigEndian.AppendUint32(b, uint32(id.Partition))
	b = binary.BigEndian.AppendUint64(b, uint64(end))
	b = binary.BigEndian.AppendUint64(b, uint64(segment))
	b = binary.BigEndian.AppendUint32(b, uint32(pos))
	return kbin.AppendBytes(b, data)
}

func readEntry(r *kbin.Reader) (e entry, ok bool) {
	switch e.kind = entryKind(r.Int8()); e.kind {
	case entryDeclare:
		e.id, e.folder = readID(r), readFolder(r)
	case entryDurable:
		e.id.TopicID, e.id.Partition = r.Uuid(), r.Int32()
		e.end, e.segment, e.pos, e.data = r.Int64(), r.Int64(), int64(r.Uint32()), r.Bytes()
	default:
		return e, false
	}
	return e, r.Ok()
}
