package record

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

var (
	genBytes = rapid.OneOf(
		rapid.SliceOfN(rapid.Byte(), 1, 20),
		rapid.SampledFrom([][]byte{{}, noise(63), noise(64), make([]byte, 8192)}))
	genNullable = rapid.OneOf(genBytes, rapid.Just[[]byte](nil))
	genCodec    = rapid.SampledFrom(allCodecs)
)

// drawBatch returns an uncompressed batch and what it holds.
func drawBatch(t *rapid.T) (Batch, []entry) {
	var b Builder
	all := make([]entry, rapid.IntRange(1, 70).Draw(t, "count"))
	for i := range all {
		e := entry{
			Offset: int64(i), Timestamp: rapid.Int64Min(-1).Draw(t, "timestamp"),
			Key: genNullable.Draw(t, "key"), Value: genNullable.Draw(t, "value"),
		}
		for range rapid.IntRange(0, 2).Draw(t, "headers") {
			e.Headers = append(e.Headers, Header{genBytes.Draw(t, "name"), genNullable.Draw(t, "header")})
		}
		b.Add(e.Timestamp, e.Key, e.Value, e.Headers...)
		all[i] = e
	}
	return b.Build(), all
}

func TestBuiltBatchesAreValidAndReadBack(t *testing.T) {
	c := NewCoder()
	rapid.Check(t, func(t *rapid.T) {
		built, want := drawBatch(t)
		b := must(c.Compress(nil, built, Compression{Codec: genCodec.Draw(t, "codec")}))
		if got, err := c.Validate(slices.Clone(b), &Rules{}, now); err != nil || !slices.Equal(got, b) {
			t.Fatalf("Validate changed or refused the batch: %v", err)
		}
		checkHolds(t, c, b, want)
	})
}

func TestResetBuilderStartsAfresh(t *testing.T) {
	var b Builder
	b.Add(now+5, []byte("old"), noise(500))
	first := b.Build()
	first.SetProducer(7, 1, 3)
	first.SetBaseOffset(9)
	b.Reset()
	if b.Build() != nil || b.Size() != 0 || b.Count() != 0 {
		t.Fatalf("after Reset: %d records in %d bytes", b.Count(), b.Size())
	}
	b.Add(now, []byte("key-0"), []byte("value"))
	if diff := cmp.Diff(stamped(now), b.Build()); diff != "" || b.Size() != len(b.Build()) || b.Count() != 1 {
		t.Errorf("%d records in %d bytes: %s", b.Count(), b.Size(), diff)
	}
}
