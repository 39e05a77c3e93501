package record

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func keepAll(Record) bool { return true }

func TestFilterKeepsOffsetsTimesAndProducer(t *testing.T) {
	c := NewCoder()
	rapid.Check(t, func(t *rapid.T) {
		built, _ := drawBatch(t)
		built.SetProducer(7, 2, 40)
		rules := &Rules{
			LogAppendTime: rapid.Bool().Draw(t, "append time"),
			Recompress:    true, Compression: Compression{Codec: genCodec.Draw(t, "codec")},
		}
		original := must(c.Validate(built, rules, now))
		original.SetBaseOffset(1000)
		original.SetLeaderEpoch(3)

		b, want, wantHorizon := original, entries(t, c, original), int64(-1)
		for range 2 { // Compaction also meets its own output.
			horizon := rapid.SampledFrom([]int64{-1, 0, now}).Draw(t, "horizon")
			if horizon != -1 {
				wantHorizon = horizon
			}
			before := want
			want = nil
			b = must(c.Filter(nil, b, func(Record) bool {
				keep := rapid.Bool().Draw(t, "keep")
				if keep {
					want = append(want, before[0])
				}
				before = before[1:]
				return keep
			}, horizon))

			checkHolds(t, c, b, want)
			checkFilteredHeader(t, original, b, want)
			if got, _ := b.DeleteHorizon(); got != wantHorizon {
				t.Fatalf("the delete horizon is %d, want %d", got, wantHorizon)
			}
		}
	})
}

func checkFilteredHeader(t *rapid.T, original, b Batch, kept []entry) {
	if b.BaseOffset() != 1000 || b.LastOffset() != original.LastOffset() || b.LeaderEpoch() != 3 || b.Size() != len(b) ||
		b.ProducerID() != 7 || b.ProducerEpoch() != 2 || b.LastSequence() != original.LastSequence() {
		t.Fatalf("the header went from %x to %x", original[:HeaderSize], b[:HeaderSize])
	}
	if len(kept) == 0 {
		if len(b) != HeaderSize || b.Codec() != None {
			t.Fatalf("an empty batch has %d bytes and codec %v", len(b), b.Codec())
		}
		return
	}
	latest := int64(-1)
	for _, e := range kept {
		latest = max(latest, e.Timestamp)
	}
	if b.Codec() != original.Codec() || b.MaxTimestamp() != latest {
		t.Fatalf("codec %v and max timestamp %d, want %v and %d", b.Codec(), b.MaxTimestamp(), original.Codec(), latest)
	}
}

func TestFilterLeavesAnUntouchedBatchByteForByte(t *testing.T) {
	eachCodec(t, allCodecs, func(t *testing.T, codec Codec) {
		b := pack(events(50), codec)
		if got, err := NewCoder().Filter([]byte("stale"), b, keepAll, -1); err != nil || !slices.Equal(got, b) {
			t.Errorf("got %d bytes and %v, want the same %d bytes", len(got), err, len(b))
		}
	})
}

func TestReadersReportAMalformedBatch(t *testing.T) {
	c, good := NewCoder(), stamped(now, now)
	b := withPayload(good, None, good[HeaderSize:len(good)-1])
	if _, err := c.Filter(nil, b, keepAll, -1); !errors.Is(err, ErrInvalid) {
		t.Errorf("Filter gave %v, want ErrInvalid", err)
	}
	var got []error
	for _, err := range c.Records(b) {
		got = append(got, err)
	}
	if len(got) != 2 || got[0] != nil || !errors.Is(got[1], ErrInvalid) {
		t.Errorf("Records gave %v, want one record and then ErrInvalid", got)
	}
}
