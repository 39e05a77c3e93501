package record

import (
	"errors"
	"maps"
	"slices"
	"testing"
)

func seedBatches() []Batch {
	var b Builder
	b.Add(now, nil, []byte{}, Header{[]byte("trace"), []byte("abc")}, Header{[]byte("null"), nil})
	b.Add(now-300, []byte("key"), make([]byte, 200))
	all := dialects(b.Build())
	var seeds []Batch
	for _, name := range slices.Sorted(maps.Keys(all)) {
		seeds = append(seeds, all[name])
	}
	return seeds
}

// FuzzValidate checks that whatever is accepted reads the same here and in other libraries.
func FuzzValidate(f *testing.F) {
	for _, b := range seedBatches() {
		f.Add([]byte(b))
	}
	c := NewCoder()
	f.Fuzz(func(t *testing.T, data []byte) {
		b := Batch(slices.Clone(data))
		if len(b) >= HeaderSize {
			b.seal() // Or the CRC would stop nearly every input.
		}
		b, err := c.Validate(b, &Rules{}, now)
		if err != nil {
			kinds := []error{ErrCorrupt, ErrInvalid, ErrTooLarge, ErrUnsupportedCodec}
			if !slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }) {
				t.Fatalf("an error of no known kind: %v", err)
			}
			return
		}
		checkHolds(t, c, b, referenceEntries(t, b))
	})
}

// FuzzStoredBytes reads what may be a damaged log, with no check of the CRC.
func FuzzStoredBytes(f *testing.F) {
	for _, b := range seedBatches() {
		f.Add([]byte(slices.Concat(b, b[:20])))
	}
	c := NewCoder()
	f.Fuzz(func(t *testing.T, data []byte) {
		b, rest, err := Split(data)
		if err != nil {
			return
		}
		if len(b) != b.Size() || len(b)+len(rest) != len(data) {
			t.Fatalf("%d bytes were split into %d and %d", len(data), len(b), len(rest))
		}
		if filtered, err := c.Filter(nil, b, keepAll, now); err == nil {
			if got, want := entries(t, c, filtered), entries(t, c, b); len(got) != len(want) {
				t.Fatalf("Filter kept %d of %d records", len(got), len(want))
			}
		}
	})
}

func FuzzShortcutAgreesWithTheFullParser(f *testing.F) {
	for _, b := range []Batch{events(2), stamped(now, now-100, now+1<<20), oneValue(nil), oneValue(noise(200))} {
		f.Add([]byte(b[HeaderSize:]))
	}
	f.Fuzz(func(t *testing.T, plain []byte) {
		var quick, full layout
		for ok := true; ok; {
			if ok = quick.next(plain); ok != full.nextAny(plain) || quick != full {
				t.Fatalf("the shortcut gives %v and %+v, the full parser %+v", ok, quick, full)
			}
		}
	})
}
