package wire

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// populate gives every list in v three entries, and every string and pointer a value.
func populate(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				populate(field)
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 3, 3))
		for i := range v.Len() {
			populate(v.Index(i))
		}
	case reflect.String:
		v.SetString("text")
	}
}

func TestEntryCounterReadsEveryVersionAsKmsgDoes(t *testing.T) {
	for key := range int16(kmsg.MaxKey + 1) {
		if !new(entryCounter).request(kmsg.Key(key)) {
			continue
		}
		req := kmsg.RequestForKey(key)
		populate(reflect.ValueOf(req).Elem())
		for version := range req.MaxVersion() + 1 {
			req.SetVersion(version)
			body := req.AppendTo(nil)
			decoded, err := DecodeRequest(RequestHeader{Key: key, Version: version}, body)
			if err != nil {
				t.Fatal(err)
			}
			c := entryCounter{decoder: decoder{Reader: kbin.Reader{Src: body}, flexible: req.IsFlexible()}, version: version}
			c.request(kmsg.Key(key))
			if want := FootprintOf(decoded, 0).Entries; !c.Ok() || len(c.Src) > 0 || c.entries < want {
				t.Errorf("%T v%d: counted %d of %d entries, with %d bytes left (ok: %v)", req, version, c.entries, want, len(c.Src), c.Ok())
			}
		}
	}
}
