package record

import (
	"bytes"
	"reflect"
	"testing"
)

// A Reader must find what Records finds, in bytes that outlast the Coder's next use.
func FuzzReaderAgreesWithRecords(f *testing.F) {
	coder := NewCoder()
	var builder Builder
	builder.Add(5, []byte("key"), nil)
	builder.Add(9, nil, bytes.Repeat([]byte("value"), 50), Header{Key: []byte("h"), Value: []byte{}})
	plain := builder.Build()
	for codec := None; codec <= Zstd; codec++ {
		b, err := coder.Compress(nil, plain, Compression{Codec: codec})
		if err != nil {
			f.Fatal(err)
		}
		f.Add([]byte(b))
		f.Add([]byte(b[:len(b)-3]))
	}
	stamped := Batch(bytes.Clone(plain))
	stamped.setAttributes(logAppendTimeBit)
	f.Add([]byte(stamped))
	builder = Builder{}
	builder.Add(0, nil, make([]byte, 1000))
	other, err := coder.Compress(nil, builder.Build(), Compression{Codec: Snappy})
	if err != nil {
		f.Fatal(err)
	}

	f.Fuzz(func(t *testing.T, data []byte) {
		var got []Record
		r, err := coder.Open(data)
		if err == nil {
			for r.Next() {
				got = append(got, Record{r.Offset, r.Timestamp, r.Key(), r.Value(), r.Headers()})
			}
			err = r.Err()
		}
		if _, err := coder.Open(other); err != nil {
			t.Fatal(err)
		}
		kept := make([]Record, len(got))
		for i, rec := range got {
			kept[i] = Record{rec.Offset, rec.Timestamp, bytes.Clone(rec.Key), bytes.Clone(rec.Value), bytes.Clone(rec.Headers)}
		}
		for want, wantErr := range coder.Records(data) {
			if wantErr != nil {
				if err == nil {
					t.Fatalf("no error, want %v", wantErr)
				}
				break
			}
			if len(kept) == 0 || !reflect.DeepEqual(kept[0], want) {
				t.Fatalf("the records left are %+v, want %+v first", kept, want)
			}
			kept = kept[1:]
		}
		if len(kept) > 0 {
			t.Fatalf("%d records too many", len(kept))
		}
	})
}
