package storage

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
)

var errMalformed = errors.New("malformed contents")

// A sealed file is a magic string that ends in its version, a body, and a checksum of both.

func seal(magicAndBody []byte) []byte {
	return binary.BigEndian.AppendUint32(magicAndBody, crc32.Checksum(magicAndBody, castagnoli))
}

// unseal checks a sealed file and lets read decode its body, all of which it must use.
func unseal(data []byte, magic string, read func(*kbin.Reader)) error {
	end := len(data) - 4
	if end < len(magic) || binary.BigEndian.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli) {
		return errors.New("wrong checksum")
	}
	if found := string(data[:len(magic)]); found != magic {
		return fmt.Errorf("format is %q, not %q", found, magic)
	}
	r := &kbin.Reader{Src: data[len(magic):end]}
	if read(r); !r.Ok() || len(r.Src) > 0 {
		return errMalformed
	}
	return nil
}

func appendID(b []byte, id ID) []byte {
	b = kbin.AppendUuid(b, id.TopicID)
	b = kbin.AppendInt32(b, id.Partition)
	b = kbin.AppendInt64(b, int64(id.CreatedAt))
	return kbin.AppendString(b, id.Topic)
}

func readID(r *kbin.Reader) ID {
	return ID{TopicID: r.Uuid(), Partition: r.Int32(), CreatedAt: uint64(r.Int64()), Topic: r.String()}
}

// readFolder reads a folder's name, which must not lead out of the data folder.
func readFolder(r *kbin.Reader) string {
	name := r.String()
	if strings.ContainsAny(name, `/\`) || !strings.Contains(name, "-") {
		r.Span(len(r.Src) + 1) // Fails the reader.
	}
	return name
}
