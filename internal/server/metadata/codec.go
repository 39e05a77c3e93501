package metadata

import (
	"encoding/binary"
	"maps"
	"slices"
)

// codec either appends the values that it is shown to buf or fills them from buf, so that each layout is
// written down once. While writing, it never stores through a pointer: the values may be in a shared image.
type codec struct {
	buf     []byte
	reading bool
	failed  bool // Once set, buf is empty and all that is read is zero.
}

func (c *codec) fail() { c.buf, c.failed = nil, true }

func (c *codec) kind(k *kind) {
	c.uint64(&k.typ)
	c.uint64(&k.version)
}

// uint64 is a varint.
func (c *codec) uint64(v *uint64) {
	if !c.reading {
		c.buf = binary.AppendUvarint(c.buf, *v)
		return
	}
	value, n := binary.Uvarint(c.buf)
	if n <= 0 {
		c.fail()
		return
	}
	*v, c.buf = value, c.buf[n:]
}

// int64 is a zigzag varint.
func (c *codec) int64(v *int64) {
	zigzag := uint64(*v<<1 ^ *v>>63)
	if c.uint64(&zigzag); c.reading {
		*v = int64(zigzag>>1) ^ -int64(zigzag&1)
	}
}

// int32 is a zigzag varint.
func (c *codec) int32(v *int32) { codeNarrow(c, v) }

// codeNarrow is a zigzag varint that must fit its type.
func codeNarrow[T ~int8 | int16 | int32](c *codec, v *T) {
	wide := int64(*v)
	if c.int64(&wide); c.reading {
		if *v = T(wide); int64(*v) != wide {
			c.fail()
		}
	}
}

// bool is 0 or 1.
func (c *codec) bool(v *bool) {
	var n uint64
	if *v {
		n = 1
	}
	if c.uint64(&n); c.reading {
		if *v = n == 1; n > 1 {
			c.fail()
		}
	}
}

// uuid is 16 bytes.
func (c *codec) uuid(v *[16]byte) {
	switch {
	case !c.reading:
		c.buf = append(c.buf, v[:]...)
	case len(c.buf) < len(v):
		c.fail()
	default:
		c.buf = c.buf[copy(v[:], c.buf):]
	}
}

// count writes n, or reads a count. Each counted thing takes a byte or more, so a count that was read is
// no larger than the input, which bounds what bad input can allocate.
func (c *codec) count(n int) int {
	wide := uint64(n)
	if c.uint64(&wide); c.reading && wide > uint64(len(c.buf)) {
		c.fail()
		return 0
	}
	return int(wide)
}

// string is a count and that many bytes.
func (c *codec) string(v *string) {
	n := c.count(len(*v))
	if c.reading {
		*v, c.buf = string(c.buf[:n]), c.buf[n:]
	} else {
		c.buf = append(c.buf, *v...)
	}
}

// configs is a list of name and value, in order of name.
func (c *codec) configs(v *map[string]string) {
	var pairs [][2]string
	for _, name := range slices.Sorted(maps.Keys(*v)) {
		pairs = append(pairs, [2]string{name, (*v)[name]})
	}
	codeList(c, &pairs, func(c *codec, pair *[2]string) {
		c.string(&pair[0])
		c.string(&pair[1])
	})
	if c.reading && len(pairs) > 0 {
		*v = make(map[string]string, len(pairs))
		for _, pair := range pairs {
			(*v)[pair[0]] = pair[1]
		}
	}
}

// codeList is a count and that many elements. An empty list is read as nil.
func codeList[T any](c *codec, list *[]T, element func(*codec, *T)) {
	if n := c.count(len(*list)); c.reading && n > 0 {
		*list = make([]T, n)
	}
	for i := range *list {
		element(c, &(*list)[i])
	}
}

// codeOptional is a bool and, if that is true, the value.
func codeOptional[T any](c *codec, v **T, value func(*codec, *T)) {
	present := *v != nil
	if c.bool(&present); !present {
		return
	}
	if c.reading {
		*v = new(T)
	}
	value(c, *v)
}
