package wire

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FirstTopicIDVersion is where both Produce and Fetch begin to name a topic by its id (KIP-516).
const FirstTopicIDVersion = 13

// decoder reads the fields whose form depends on whether the version is flexible.
// Once a read fails, all later ones return zero values and Ok is false.
type decoder struct {
	kbin.Reader
	flexible bool
}

func (d *decoder) textLen() int {
	if d.flexible {
		return int(d.Uvarint()) - 1
	}
	return int(d.Int16())
}

func (d *decoder) text() []byte { return d.Span(d.textLen()) }

func (d *decoder) nullableText() []byte { return d.Span(max(d.textLen(), 0)) }

func (d *decoder) nullableBytes() []byte {
	if d.flexible {
		return d.CompactNullableBytes()
	}
	return d.NullableBytes()
}

// arrayLen is never more than the bytes that are left. A null array is empty.
func (d *decoder) arrayLen() int {
	if d.flexible {
		return max(int(d.CompactArrayLen()), 0)
	}
	return max(int(d.ArrayLen()), 0)
}

// skipTags is kmsg.SkipTags, whose interface argument would move the decoder to the heap.
func (d *decoder) skipTags() (skipped int) {
	if !d.flexible {
		return 0
	}
	for n := d.Uvarint(); n > 0 && d.Ok(); n-- {
		d.Uvarint()
		d.Span(int(d.Uvarint()))
		skipped++
	}
	return skipped
}

// encoder appends the fields of one version of a message.
type encoder struct {
	buf      []byte
	version  int16
	flexible bool
}

func (e *encoder) int16(v int16) { e.buf = kbin.AppendInt16(e.buf, v) }
func (e *encoder) int32(v int32) { e.buf = kbin.AppendInt32(e.buf, v) }
func (e *encoder) int64(v int64) { e.buf = kbin.AppendInt64(e.buf, v) }
func (e *encoder) uvarint(v int) { e.buf = kbin.AppendUvarint(e.buf, uint32(v)) }

// length begins an array or a run of bytes. Null is -1.
func (e *encoder) length(n int) {
	if e.flexible {
		e.uvarint(n + 1)
	} else {
		e.int32(int32(n))
	}
}

func (e *encoder) textLen(n int) {
	if e.flexible {
		e.uvarint(n + 1)
	} else {
		e.int16(int16(n))
	}
}

func (e *encoder) text(s string) {
	e.textLen(len(s))
	e.buf = append(e.buf, s...)
}

// nullableText writes the empty string as null.
func (e *encoder) nullableText(s string) {
	if s == "" {
		e.textLen(-1)
	} else {
		e.text(s)
	}
}

func (e *encoder) topic(name string, id [16]byte) {
	if e.version >= FirstTopicIDVersion {
		e.buf = append(e.buf, id[:]...)
	} else {
		e.text(name)
	}
}

// tags ends a structure. Each tagged field that is present must follow, between beginTag and endTag.
func (e *encoder) tags(present ...bool) {
	if !e.flexible {
		return
	}
	count := 0
	for _, is := range present {
		if is {
			count++
		}
	}
	e.uvarint(count)
}

func (e *encoder) beginTag(tag int) (start int) {
	e.uvarint(tag)
	return len(e.buf)
}

// endTag puts the size of the field in front of it.
func (e *encoder) endTag(start int) {
	var size [5]byte
	e.buf = slices.Insert(e.buf, start, kbin.AppendUvarint(size[:0], uint32(len(e.buf)-start))...)
}

// Leader points a client that asked the wrong broker to the right one (KIP-951).
type Leader struct {
	ID, Epoch int32
}

// Endpoint is the address of a [Leader].
type Endpoint struct {
	NodeID int32
	Host   string
	Port   int32
	Rack   string
}

func (e *encoder) leaderTag(tag int, leader *Leader) {
	start := e.beginTag(tag)
	e.leader(*leader)
	e.endTag(start)
}

func (e *encoder) leader(leader Leader) {
	e.int32(leader.ID)
	e.int32(leader.Epoch)
	e.tags()
}

// endWithEndpoints ends a Produce or Fetch reply, whose one tagged field exists from version since.
func (e *encoder) endWithEndpoints(endpoints []Endpoint, since int16) {
	present := e.version >= since && len(endpoints) > 0
	e.tags(present)
	if !present {
		return
	}
	start := e.beginTag(0)
	e.endpoints(endpoints)
	e.endTag(start)
}

func (e *encoder) endpoints(endpoints []Endpoint) {
	e.length(len(endpoints))
	for _, endpoint := range endpoints {
		e.int32(endpoint.NodeID)
		e.text(endpoint.Host)
		e.int32(endpoint.Port)
		e.nullableText(endpoint.Rack)
		e.tags()
	}
}

// beginReply starts a frame at the end of buf, and leaves its length prefix blank.
func beginReply(buf []byte, h RequestHeader) encoder {
	e := encoder{buf: buf, version: h.Version, flexible: h.flexible()}
	e.int32(0)
	e.int32(h.CorrelationID)
	// A client must read this one reply before it knows which versions the broker has (KIP-511).
	if h.Key != kmsg.ApiVersions.Int16() {
		e.tags()
	}
	return e
}
