package record

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestGettersNeedOnlyTheHeader(t *testing.T) {
	b := Batch((&kmsg.RecordBatch{
		FirstOffset: 100, Length: 1000, PartitionLeaderEpoch: 3, Magic: 2, Attributes: 0x7b, LastOffsetDelta: 9,
		FirstTimestamp: 5000, MaxTimestamp: 6000, ProducerID: 77, ProducerEpoch: 4, FirstSequence: 20, NumRecords: 8,
	}).AppendTo(nil))
	horizon, hasHorizon := b.DeleteHorizon()
	got := []any{
		len(b), b.BaseOffset(), b.LastOffset(), b.Size(), b.LeaderEpoch(), b.Magic(), b.Codec(),
		b.BaseTimestamp(), b.MaxTimestamp(), b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), b.LastSequence(), b.Count(),
		b.IsTransactional(), b.IsControl(), b.IsLogAppendTime(), horizon, hasHorizon, b.CheckHeader(),
	}
	want := []any{
		HeaderSize, int64(100), int64(109), 1012, int32(3), int8(2), LZ4,
		int64(5000), int64(6000), int64(77), int16(4), int32(20), int32(29), int32(8),
		true, true, true, int64(5000), true, nil,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestLastSequenceWraps(t *testing.T) {
	b := stamped(now, now, now)
	for base, want := range map[int32]int32{-1: -1, 0: 2, math.MaxInt32 - 2: math.MaxInt32, math.MaxInt32 - 1: 0, math.MaxInt32: 1} {
		if b.SetProducer(1, 0, base); b.LastSequence() != want {
			t.Errorf("three records from sequence %d end at %d, want %d", base, b.LastSequence(), want)
		}
	}
}

func TestCRCCoversAllButOffsetAndEpoch(t *testing.T) {
	b := stamped(now)
	b.SetBaseOffset(42)
	b.SetLeaderEpoch(7)
	if err := b.CheckCRC(); err != nil || b.BaseOffset() != 42 || b.LeaderEpoch() != 7 {
		t.Fatalf("offset %d, epoch %d, %v; want 42, 7 and a valid CRC", b.BaseOffset(), b.LeaderEpoch(), err)
	}
	for i := crcAt; i < len(b); i++ {
		damaged := slices.Clone(b)
		damaged[i] ^= 1
		if err := damaged.CheckCRC(); !errors.Is(err, ErrCorrupt) {
			t.Errorf("a flip in byte %d gave %v", i, err)
		}
	}
}

func TestSplitTellsShortFromCorrupt(t *testing.T) {
	a, b := stamped(now), stamped(now, now)
	first, rest, err := Split(slices.Concat(a, b))
	if err != nil || !slices.Equal(first, a) || !slices.Equal(rest, b) || cap(first) != len(a) {
		t.Fatalf("Split gave %d and %d bytes and %v, want %d and %d", len(first), len(rest), err, len(a), len(b))
	}
	for n := range a {
		if _, _, err := Split(a[:n]); !errors.Is(err, ErrShort) {
			t.Errorf("the first %d bytes gave %v, want ErrShort", n, err)
		}
	}
	for _, length := range []int32{math.MinInt32, -1, 0, 48, math.MaxInt32} {
		a.putInt32(lengthAt, length)
		if _, _, err := Split(a); !errors.Is(err, ErrCorrupt) {
			t.Errorf("length %d gave %v, want ErrCorrupt", length, err)
		}
	}
	if _, _, err := Split(make([]byte, 100)); !errors.Is(err, ErrCorrupt) {
		t.Errorf("zeros gave %v, want ErrCorrupt", err)
	}
}
