package record

import (
	"hash/crc32"
	"testing"
)

func TestJoinedSumsAreTheSumOfTheWhole(t *testing.T) {
	data := noise(1<<20 + 100)
	for _, first := range []int{0, 1, 40} {
		for _, second := range []int{0, 1, 2, 3, 255, sumStepBytes, 1<<20 - 1, 1 << 20} {
			whole := data[:first+second]
			got := joinSums(extendSum(0, whole[:first]), extendSum(0, whole[first:]), second)
			if want := crc32.Checksum(whole, crc32.MakeTable(crc32.Castagnoli)); got != want {
				t.Errorf("%d bytes and then %d give %08x, want %08x", first, second, got, want)
			}
		}
	}
}

// A producer builds a batch again for each new sequence, and moves it as it grows.
func TestRunningSumHoldsThroughRebuildsMovesAndResets(t *testing.T) {
	var b Builder
	for round, valueBytes := range []int{sumStepBytes / 3, 1, 2 * sumStepBytes, sumStepBytes / 3} {
		b.Reset()
		for n := range int32(8) {
			b.Add(now+int64(n), nil, noise(valueBytes+round))
			if n%3 == 0 {
				b.MoveTo(noise(b.Size()))
			}
			if batch := b.BuildInTransaction(7, int16(round), n); uint32(batch.int32At(crcAt)) != batch.checksum() {
				t.Fatalf("the CRC is wrong with %d values of %d bytes", n+1, valueBytes+round)
			}
		}
	}
}
