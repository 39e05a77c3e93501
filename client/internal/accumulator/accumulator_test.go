package accumulator

import (
	"math"
	"testing"

	"github.com/klamm-io/klamm/internal/record"
)

func TestMurmur2MatchesJava(t *testing.T) {
	for key, want := range map[string]int32{"21": -973932308, "foobar": -790332482, "abc": 479470107} {
		if got := int32(Murmur2([]byte(key))); got != want {
			t.Errorf("Murmur2(%q) = %d, want %d", key, got, want)
		}
	}
}

func TestSequencesWrapToZero(t *testing.T) {
	last := stamp{sequence: math.MaxInt32 - 1}
	for records, want := range map[int]int32{1: math.MaxInt32, 2: 0, 5: 3} {
		if got := last.advanced(records).sequence; got != want {
			t.Errorf("after %d records: sequence %d, want %d", records, got, want)
		}
	}
}

func TestCompressionEstimateImprovesSlowlyAndWorsensAtOnce(t *testing.T) {
	a := New(Config{BatchBytes: 1 << 10, BufferBytes: 1 << 20, MaxRequestBytes: 1 << 20, Compression: record.Compression{Codec: record.Gzip}})
	topic := a.AddTopic("t")
	want := func(ratio float64) {
		t.Helper()
		if got := topic.expectedBytes(1e6); math.Abs(float64(got)-ratio*1.05e6) > 1 {
			t.Errorf("expects %d bytes of a million, want a ratio of %v plus 5%%", got, ratio)
		}
	}
	want(1)
	for range 100 {
		topic.observeCompression(1000, 100)
	}
	want(0.5)
	topic.observeCompression(1000, 800)
	want(0.8)
	topic.observeTooLarge(1 << 20)
	want(1)
}
