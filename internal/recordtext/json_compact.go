package recordtext

import (
	"encoding/base64"
	"math"
	"time"
	"unicode/utf8"

	"github.com/klamm-io/klamm/client"
)

// compactLine reads the lines that [AppendJSON] writes, with or without their optional fields, in one pass. It takes
// no spaces, no other order and no \u escapes: at anything that it does not expect, it gives up and leaves the line
// to the general parser, which also words every error.
type compactLine struct {
	rest    []byte // Empty once it has given up, so that nothing more matches.
	data    []byte // The keys and values are appended to it.
	headers []client.Header
}

func (c *compactLine) record(r *client.Record) (ok bool) {
	c.expect(`{`)
	if c.take(`"topic":`) {
		c.text()
		c.expect(`,`)
	}
	if c.take(`"partition":`) {
		r.Partition = client.InPartition(int32(c.number(math.MaxInt32)))
		c.expect(`,`)
	}
	if c.take(`"offset":`) {
		c.number(math.MaxInt64)
		c.expect(`,`)
	}
	if c.take(`"timestamp":`) {
		r.Timestamp = c.timestamp()
		c.expect(`,`)
	}
	if c.take(`"key":`) {
		r.Key = c.bytes()
		c.expect(`,`)
	}
	c.expect(`"value":`)
	r.Value = c.bytes()
	if c.take(`,"headers":[`) {
		r.Headers = c.headerList()
	}
	return string(c.rest) == `}`
}

func (c *compactLine) headerList() []client.Header {
	for more := !c.take(`]`); more; {
		c.expect(`{"key":`)
		key := string(c.text())
		c.expect(`,"value":`)
		c.headers = append(c.headers, client.Header{Key: key, Value: c.bytes()})
		if more = c.take(`},`); !more {
			c.expect(`}]`)
		}
	}
	return c.headers
}

func (c *compactLine) timestamp() (t time.Time) {
	if !c.take(`null`) && (t.UnmarshalText(c.text()) != nil || t.UnixMilli() < 0) {
		c.giveUp()
	}
	return t
}

func (c *compactLine) number(limit int64) (n int64) {
	const maxDigits = 18 // More could overflow.
	digits := 0
	for ; digits < min(len(c.rest), maxDigits) && '0' <= c.rest[digits] && c.rest[digits] <= '9'; digits++ {
		n = 10*n + int64(c.rest[digits]-'0')
	}
	if digits == 0 || digits > 1 && c.rest[0] == '0' || n > limit {
		c.giveUp()
		return 0
	}
	c.rest = c.rest[digits:]
	return n
}

func (c *compactLine) bytes() []byte {
	if c.take(`null`) {
		return nil
	}
	if !c.take(`{"base64":`) {
		return c.text()
	}
	encoded := c.text()
	c.expect(`}`)
	start := len(c.data)
	var err error
	if c.data, err = base64.StdEncoding.AppendDecode(c.data, encoded); err != nil {
		c.giveUp()
	}
	return c.data[start:]
}

// unescaped undoes shortEscapes.
var unescaped = [256]byte{'"': '"', '\\': '\\', 'n': '\n', 'r': '\r', 't': '\t'}

func (c *compactLine) text() []byte {
	c.expect(`"`)
	rest, data := c.rest, c.data
	for len(rest) > 1 { // A brace at the least follows the closing quote.
		switch first := rest[0]; {
		case first == '"':
			text := data[len(c.data):]
			c.rest, c.data = rest[1:], data
			return text
		case first == '\\' && unescaped[rest[1]] != 0:
			data, rest = append(data, unescaped[rest[1]]), rest[2:]
		default:
			n := literalPrefix(rest)
			if n == 0 {
				c.giveUp()
				return nil
			}
			data, rest = append(data, rest[:n]...), rest[n:]
		}
	}
	c.giveUp()
	return nil
}

// literalPrefix returns the length of the plain ASCII, or else of the one other character, that a string goes on with.
func literalPrefix(text []byte) int {
	if text[0] < utf8.RuneSelf {
		return plainPrefix(text)
	}
	if _, size := utf8.DecodeRune(text); size > 1 {
		return size
	}
	return 0
}

// take passes over some text if it comes next.
func (c *compactLine) take(text string) bool {
	if len(c.rest) < len(text) || string(c.rest[:len(text)]) != text {
		return false
	}
	c.rest = c.rest[len(text):]
	return true
}

func (c *compactLine) expect(text string) {
	if !c.take(text) {
		c.giveUp()
	}
}

func (c *compactLine) giveUp() { c.rest = nil }
