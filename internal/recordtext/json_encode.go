package recordtext

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/bits"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/klamm-io/klamm/client"
)

// AppendJSON appends a record as one JSON object, with no newline:
//
//	{"topic":"t","partition":0,"offset":7,"timestamp":"2027-01-02T15:04:05.000Z","key":null,"value":"v","headers":[{"key":"h","value":""}]}
//
// Bytes that are not UTF-8 become {"base64":"..."} in place of the string. A field of its own for them
// would leave "value" null, and a script that did not expect it would make tombstones.
func AppendJSON(dst []byte, m *client.RawMessage) []byte {
	dst = appendBytes(append(dst, `{"topic":`...), []byte(m.Topic))
	dst = strconv.AppendInt(append(dst, `,"partition":`...), int64(m.Partition), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), m.Offset, 10)
	dst = appendTimestamp(append(dst, `,"timestamp":`...), m.Timestamp)
	dst = appendNullable(append(dst, `,"key":`...), m.Key)
	dst = appendNullable(append(dst, `,"value":`...), m.Value)
	dst = append(dst, `,"headers":[`...)
	for i, h := range m.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendBytes(append(dst, `{"key":`...), []byte(h.Key))
		dst = append(appendNullable(append(dst, `,"value":`...), h.Value), '}')
	}
	return append(dst, "]}"...)
}

// lastRFC3339Milli ends the year 9999. A producer that sends nanoseconds goes far beyond it.
const lastRFC3339Milli = 253402300799999

func appendTimestamp(dst []byte, t time.Time) []byte {
	switch ms := t.UnixMilli(); {
	case t.IsZero():
		return append(dst, "null"...)
	case ms < 0 || ms > lastRFC3339Milli:
		return strconv.AppendInt(dst, ms, 10)
	}
	return append(AppendTime(append(dst, '"'), t), '"')
}

func appendNullable(dst, data []byte) []byte {
	if data == nil {
		return append(dst, "null"...)
	}
	return appendBytes(dst, data)
}

// appendBytes escapes more than JSON asks for, so that the same output is safe on a terminal.
func appendBytes(dst, data []byte) []byte {
	start := len(dst)
	dst = append(dst, '"')
	for rest := data; ; {
		n := plainPrefix(rest)
		if dst, rest = append(dst, rest[:n]...), rest[n:]; len(rest) == 0 {
			return append(dst, '"')
		}
		if c := rest[0]; c < utf8.RuneSelf && shortEscapes[c] != 0 {
			dst, rest = append(dst, '\\', shortEscapes[c]), rest[1:]
			continue
		}
		r, size := utf8.DecodeRune(rest)
		switch {
		case r == utf8.RuneError && size == 1:
			return append(base64.StdEncoding.AppendEncode(append(dst[:start], `{"base64":"`...), data), `"}`...)
		case showsAsItself(r):
			dst = append(dst, rest[:size]...)
		default:
			for _, unit := range utf16.AppendRune(make([]uint16, 0, 2), r) {
				dst = fmt.Appendf(dst, `\u%04x`, unit)
			}
		}
		rest = rest[size:]
	}
}

var shortEscapes = [utf8.RuneSelf]byte{'"': '"', '\\': '\\', '\n': 'n', '\r': 'r', '\t': 't'}

// plainPrefix returns how many bytes at the start of data are printable ASCII that needs no escape.
func plainPrefix(data []byte) (n int) {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for ; n+8 <= len(data); n += 8 {
		// A byte gets its top bit if it is below a space, above a tilde, a quote or a backslash.
		w := binary.LittleEndian.Uint64(data[n:])
		if odd := (w | (w - ones*' ') | (w + ones) | ((w ^ ones*'"') - ones) | ((w ^ ones*'\\') - ones)) & tops; odd != 0 {
			return n + bits.TrailingZeros64(odd)/8 // A carry can mark other bytes too, but only later ones.
		}
	}
	for n < len(data) && data[n] >= ' ' && data[n] <= '~' && data[n] != '"' && data[n] != '\\' {
		n++
	}
	return n
}
