package wire

import (
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// kmsg makes a structure of each list entry and a map of each set of unknown tags, so a crafted body decodes into
// far more than its size. A request may pass maxListBytes only if its entries can be counted first, and are
// few, which bounds the memory of any one decoding.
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
	if !c.request(kmsg.Key(h.Key)) {
		return fmt.Errorf("%w: a %s request of %d bytes is over the limit of %d; send smaller requests",
			ErrMalformed, kmsg.NameForKey(h.Key), len(body), maxListBytes)
	}
	switch {
	case c.entries > maxEntries:
		return fmt.Errorf("%w: a %s request has over %d list entries and tags; send smaller requests",
			ErrMalformed, kmsg.NameForKey(h.Key), maxEntries)
	case !c.Ok():
		return errShortBody(h)
	}
	return nil
}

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
