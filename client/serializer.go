package client

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
)

// Serializer turns the keys or values of a [Topic] into bytes and back. It must be safe for concurrent use.
// An error from either method affects that record alone.
type Serializer[T any] interface {
	// Append adds the bytes of v to dst and returns the result, as the built-in append does. A nil result
	// is null, which differs from empty. The producer passes a dst that is not nil, and reuses it
	// afterwards, so it must not be kept. The headers must not be changed.
	Append(dst []byte, topic string, headers []Header, v T) ([]byte, error)
	// Decode is the reverse. A Topic never passes it null, for which it uses the zero T.
	// The result may point into data, which is never reused.
	Decode(data []byte, topic string, headers []Header) (T, error)
}

// These serializers write the same bytes as their counterparts in Kafka's Java client, and allocate nothing to do so.
var (
	// Bytes leaves bytes as they are. A nil slice is null.
	Bytes Serializer[[]byte] = bytesSerializer{}
	// String writes the bytes of a string, which Java reads as UTF-8. The empty string is not null.
	String Serializer[string] = stringSerializer{}
	// Int16 writes two bytes, big-endian, like Java's ShortSerializer.
	Int16 Serializer[int16] = int16Serializer{}
	// Int32 writes four bytes, big-endian, like Java's IntegerSerializer.
	Int32 Serializer[int32] = int32Serializer{}
	// Int64 writes eight bytes, big-endian, like Java's LongSerializer.
	Int64 Serializer[int64] = int64Serializer{}
	// Float32 writes the four bytes of IEEE 754, big-endian, like Java's FloatSerializer.
	Float32 Serializer[float32] = float32Serializer{}
	// Float64 writes the eight bytes of IEEE 754, big-endian, like Java's DoubleSerializer.
	Float64 Serializer[float64] = float64Serializer{}
	// Bool writes one byte, 0 or 1.
	Bool Serializer[bool] = boolSerializer{}
	// UUID writes 36 characters of text, such as "123e4567-e89b-12d3-a456-426614174000".
	// The UUID types of the common libraries can be assigned to and from [16]byte.
	UUID Serializer[[16]byte] = uuidSerializer{}
)

// NoKey is the key serializer of a topic without keys. Pass nil as the key of each send: it is null,
// so the records spread over the partitions. When reading, a key that a record has anyway is ignored.
var NoKey Serializer[Null] = nullSerializer{}

// Null is the key type that goes with [NoKey]. Its only value is nil.
type Null interface{ null() }

type nullSerializer struct{}

func (nullSerializer) Append([]byte, string, []Header, Null) ([]byte, error) { return nil, nil }
func (nullSerializer) Decode([]byte, string, []Header) (Null, error)         { return nil, nil }

// notNull keeps an empty field from turning into a null one when it is appended to nil.
func notNull(dst []byte) []byte {
	if dst == nil {
		return []byte{}
	}
	return dst
}

type bytesSerializer struct{}

func (bytesSerializer) Append(dst []byte, _ string, _ []Header, v []byte) ([]byte, error) {
	if v == nil {
		return nil, nil
	}
	return append(notNull(dst), v...), nil
}

func (bytesSerializer) Decode(data []byte, _ string, _ []Header) ([]byte, error) { return data, nil }

type stringSerializer struct{}

func (stringSerializer) Append(dst []byte, _ string, _ []Header, v string) ([]byte, error) {
	return append(notNull(dst), v...), nil
}

// Decode copies, or a string kept as the key of a map would keep a whole reply alive.
func (stringSerializer) Decode(data []byte, _ string, _ []Header) (string, error) {
	return string(data), nil
}

func errFieldSize(data []byte, kind string, size int) error {
	return fmt.Errorf("%s takes %d bytes, not %d", kind, size, len(data))
}

type int16Serializer struct{}

func (int16Serializer) Append(dst []byte, _ string, _ []Header, v int16) ([]byte, error) {
	return binary.BigEndian.AppendUint16(dst, uint16(v)), nil
}

func (int16Serializer) Decode(data []byte, _ string, _ []Header) (int16, error) {
	if len(data) != 2 {
		return 0, errFieldSize(data, "an int16", 2)
	}
	return int16(binary.BigEndian.Uint16(data)), nil
}

type int32Serializer struct{}

func (int32Serializer) Append(dst []byte, _ string, _ []Header, v int32) ([]byte, error) {
	return binary.BigEndian.AppendUint32(dst, uint32(v)), nil
}

func (int32Serializer) Decode(data []byte, _ string, _ []Header) (int32, error) {
	if len(data) != 4 {
		return 0, errFieldSize(data, "an int32", 4)
	}
	return int32(binary.BigEndian.Uint32(data)), nil
}

type int64Serializer struct{}

func (int64Serializer) Append(dst []byte, _ string, _ []Header, v int64) ([]byte, error) {
	return binary.BigEndian.AppendUint64(dst, uint64(v)), nil
}

func (int64Serializer) Decode(data []byte, _ string, _ []Header) (int64, error) {
	if len(data) != 8 {
		return 0, errFieldSize(data, "an int64", 8)
	}
	return int64(binary.BigEndian.Uint64(data)), nil
}

type float32Serializer struct{}

func (float32Serializer) Append(dst []byte, _ string, _ []Header, v float32) ([]byte, error) {
	return binary.BigEndian.AppendUint32(dst, math.Float32bits(v)), nil
}

func (float32Serializer) Decode(data []byte, _ string, _ []Header) (float32, error) {
	if len(data) != 4 {
		return 0, errFieldSize(data, "a float32", 4)
	}
	return math.Float32frombits(binary.BigEndian.Uint32(data)), nil
}

type float64Serializer struct{}

// javaNaN is what Java writes for every NaN of type double. That of [math.NaN] differs in its last bit.
const javaNaN = 0x7ff8000000000000

func (float64Serializer) Append(dst []byte, _ string, _ []Header, v float64) ([]byte, error) {
	if math.IsNaN(v) {
		return binary.BigEndian.AppendUint64(dst, javaNaN), nil
	}
	return binary.BigEndian.AppendUint64(dst, math.Float64bits(v)), nil
}

func (float64Serializer) Decode(data []byte, _ string, _ []Header) (float64, error) {
	if len(data) != 8 {
		return 0, errFieldSize(data, "a float64", 8)
	}
	return math.Float64frombits(binary.BigEndian.Uint64(data)), nil
}

type boolSerializer struct{}

func (boolSerializer) Append(dst []byte, _ string, _ []Header, v bool) ([]byte, error) {
	if v {
		return append(dst, 1), nil
	}
	return append(dst, 0), nil
}

func (boolSerializer) Decode(data []byte, _ string, _ []Header) (bool, error) {
	switch {
	case len(data) != 1:
		return false, fmt.Errorf("a bool takes 1 byte, not %d", len(data))
	case data[0] > 1:
		return false, fmt.Errorf("a bool is 0 or 1, but this is %d", data[0])
	}
	return data[0] == 1, nil
}

type uuidSerializer struct{}

// uuidGroups returns the parts of a UUID that hyphens separate in its text.
func uuidGroups(id *[16]byte) [5][]byte {
	return [5][]byte{id[:4], id[4:6], id[6:8], id[8:10], id[10:]}
}

func (uuidSerializer) Append(dst []byte, _ string, _ []Header, v [16]byte) ([]byte, error) {
	for i, group := range uuidGroups(&v) {
		if i > 0 {
			dst = append(dst, '-')
		}
		dst = hex.AppendEncode(dst, group)
	}
	return dst, nil
}

func (uuidSerializer) Decode(data []byte, _ string, _ []Header) (id [16]byte, _ error) {
	if len(data) != 36 {
		return id, errFieldSize(data, "a UUID as text", 36)
	}
	start := 0
	for _, group := range uuidGroups(&id) {
		end := start + 2*len(group)
		if _, err := hex.Decode(group, data[start:end]); err != nil || end < len(data) && data[end] != '-' {
			return [16]byte{}, fmt.Errorf("%q is not a UUID", data)
		}
		start = end + 1
	}
	return id, nil
}
