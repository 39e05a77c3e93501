package wire

import (
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// kmsg makes a structure of each list entry and a map of each set of unknown tags, so a crafted body decodes into
// far more than its size. Only requests whose bulk is opaque bytes may pass maxListBytes, and only if they have
// few entries, which bounds the memory of any one decoding.
const (
	maxExpansion = 200
	maxListBytes = 1 << 20
	maxEntries   = 200_000
)

// MaxDecodedBytes bounds the memory that [DecodeRequest] takes for a frame, whatever is in it.
func MaxDecodedBytes(frameBytes int) int {
	return frameBytes + maxExpansion*min(frameBytes, maxListBytes)
}

// checkEntries refuses a body that might decode into more than [MaxDecodedBytes].
func checkEntries(h RequestHeader, body []byte) error {
	if len(body) <= maxListBytes {
		return nil
	}
	c := entryCounter{decoder: decoder{Reader: kbin.Reader{Src: body}, flexible: h.flexible()}, version: h.Version}
	switch kmsg.Key(h.Key) {
	case kmsg.JoinGroup:
		c.joinGroup()
	case kmsg.SyncGroup:
		c.syncGroup()
	case kmsg.OffsetCommit:
		c.offsetCommit()
	default:
		return fmt.Errorf("%w: a %s request of %d bytes is over the limit of %d; send smaller requests",
			ErrMalformed, kmsg.NameForKey(h.Key), len(body), maxListBytes)
	}
	c.tags()
	switch {
	case c.entries > maxEntries:
		return fmt.Errorf("%w: a %s request has over %d list entries and tags; send smaller requests",
			ErrMalformed, kmsg.NameForKey(h.Key), maxEntries)
	case !c.Ok():
		return errShortBody(h)
	}
	return nil
}

// entryCounter steps over the fields of a request, and counts its list entries and its tags.
type entryCounter struct {
	decoder
	version int16
	entries int
}

func (c *entryCounter) joinGroup() {
	c.text()                     // Group.
	c.Int32()                    // Session timeout.
	c.bytesIf(c.version >= 1, 4) // Rebalance timeout.
	c.text()                     // Member.
	c.textIf(c.version >= 5)     // Instance.
	c.text()                     // Protocol type.
	c.list(c.namedBytes)
	c.textIf(c.version >= 8) // Reason.
}

func (c *entryCounter) syncGroup() {
	c.text()                 // Group.
	c.Int32()                // Generation.
	c.text()                 // Member.
	c.textIf(c.version >= 3) // Instance.
	c.textIf(c.version >= 5) // Protocol type.
	c.textIf(c.version >= 5) // Protocol.
	c.list(c.namedBytes)
}

func (c *entryCounter) namedBytes() {
	c.text()
	c.nullableBytes()
}

func (c *entryCounter) offsetCommit() {
	c.text()                                       // Group.
	c.bytesIf(c.version >= 1, 4)                   // Generation.
	c.textIf(c.version >= 1)                       // Member.
	c.textIf(c.version >= 7)                       // Instance.
	c.bytesIf(c.version >= 2 && c.version <= 4, 8) // Retention.
	c.list(func() {
		c.textIf(c.version < 10)       // Topic.
		c.bytesIf(c.version >= 10, 16) // Topic id.
		c.list(func() {
			c.Span(4 + 8)                // Partition and offset.
			c.bytesIf(c.version == 1, 8) // Timestamp.
			c.bytesIf(c.version >= 6, 4) // Leader epoch.
			c.nullableText()             // Metadata.
		})
	})
}

func (c *entryCounter) textIf(present bool) {
	if present {
		c.nullableText()
	}
}

func (c *entryCounter) bytesIf(present bool, n int) {
	if present {
		c.Span(n)
	}
}

func (c *entryCounter) list(entry func()) {
	n := c.arrayLen()
	for c.entries += n; n > 0 && c.Ok() && c.entries <= maxEntries; n-- {
		entry()
		c.tags()
	}
}

func (c *entryCounter) tags() { c.entries += c.skipTags() }

// Footprint is the size of a decoded request.
type Footprint struct {
	Bytes   int // Roughly the memory that it keeps alive.
	Entries int // In all its lists.
}

// FootprintOf measures a request from [DecodeRequest].
func FootprintOf(req kmsg.Request, bodyBytes int) Footprint {
	// One copy of the body backs the byte fields, and the strings add up to another at most.
	f := Footprint{Bytes: 2 * bodyBytes}
	f.add(reflect.ValueOf(req))
	return f
}

// add counts all that v points to.
func (f *Footprint) add(v reflect.Value) {
	const mapBytes, mapEntryBytes = 336, 64
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() { //nolint:modernize // Fields also builds a description of each, which is slow.
			f.add(v.Field(i))
		}
	case reflect.Pointer:
		if !v.IsNil() {
			f.Bytes += int(v.Type().Elem().Size())
			f.add(v.Elem())
		}
	case reflect.Map:
		if !v.IsNil() {
			f.Bytes += mapBytes + v.Len()*mapEntryBytes
		}
	case reflect.Slice:
		entry := v.Type().Elem()
		if entry.Kind() != reflect.Uint8 {
			f.Bytes += v.Cap() * int(entry.Size())
			f.Entries += v.Len()
		}
		for i := 0; entry.Kind() == reflect.Struct && i < v.Len(); i++ {
			f.add(v.Index(i))
		}
	}
}
