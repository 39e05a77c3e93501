package record

import (
	"bytes"
	"testing"
)

func TestAMarkerIsKafkasControlRecord(t *testing.T) {
	for kind, commit := range []bool{false, true} {
		want := Marker{ProducerID: 7, ProducerEpoch: 3, CoordinatorEpoch: 0x01020304, Commit: commit}
		b := want.Batch(1000)
		if got, ok := b.Marker(); !ok || got != want {
			t.Errorf("%+v is read as %+v, %t", want, got, ok)
		}
		if b.CheckCRC() != nil || !b.IsTransactional() || b.BaseSequence() != -1 || b.MaxTimestamp() != 1000 {
			t.Errorf("the batch is %x", b)
		}
		if tail := []byte{8, 0, 0, 0, byte(kind), 12, 0, 0, 1, 2, 3, 4, 0}; !bytes.HasSuffix(b, tail) {
			t.Errorf("the batch is %x, and should end in %x", b, tail)
		}
	}
}

func TestOtherBatchesHoldNoMarker(t *testing.T) {
	var builder Builder
	builder.Add(0, []byte{0, 0, 0, 1}, make([]byte, 6))
	emptied, err := NewCoder().Filter(nil, Marker{}.Batch(0), func(Record) bool { return false }, -1)
	if err != nil {
		t.Fatal(err)
	}
	unknown := Marker{}.Batch(0)
	unknown[len(unknown)-9] = 2 // The type.
	for _, b := range []Batch{builder.BuildInTransaction(1, 0, 0), emptied, unknown} {
		if m, ok := b.Marker(); ok || !b.IsTransactional() {
			t.Errorf("%x holds %+v", b, m)
		}
	}
}

func FuzzMarker(f *testing.F) {
	valid := Marker{ProducerID: 1, Commit: true}.Batch(0)
	f.Add([]byte(valid[HeaderSize:]))
	f.Fuzz(func(t *testing.T, body []byte) {
		if m, ok := Batch(append(bytes.Clone(valid[:HeaderSize]), body...)).Marker(); ok {
			if again, _ := m.Batch(0).Marker(); again != m {
				t.Errorf("%+v is read back as %+v", m, again)
			}
		}
	})
}
