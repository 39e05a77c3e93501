package replica

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/server/controller"
)

func FuzzRequestSurvivesARoundTrip(f *testing.F) {
	for _, r := range []request{
		{kind: kindHello, brokerEpoch: 7, maxBytes: 1 << 20},
		{kind: kindFetch, slot: 1, partition: controller.PartitionID{Partition: 3}, leaderEpoch: 2, lastEpoch: -1, offset: 1 << 40, allowance: unlimited},
		{kind: kindProgress, slot: 2, progress: progress{start: 5, synced: 9}, allowance: 100},
		{kind: kindStop, slot: 3},
	} {
		if got, err := readRequest(&kbin.Reader{Src: r.appendTo(nil)}); got != r || err != nil {
			f.Errorf("%+v came back as %+v, %v", r, got, err)
		}
		f.Add(r.appendTo(nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := readRequest(&kbin.Reader{Src: data})
		if err != nil {
			return
		}
		if second, err := readRequest(&kbin.Reader{Src: first.appendTo(nil)}); second != first || err != nil {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}

func FuzzReplySurvivesARoundTrip(f *testing.F) {
	encode := func(r reply) []byte {
		out := r.appendTo(nil)
		if from := len(out); r.kind == kindRecords {
			out = append(out, r.records...)
			setLength(out, from)
		}
		return out
	}
	for _, r := range []reply{
		{kind: kindRecords, slot: 1, bounds: bounds{1, 4, 3, 2}, records: []byte("batches")},
		{kind: kindDiverged, slot: 2, epoch: 3, offset: 9},
		{kind: kindRestart, slot: 3, offset: 100},
	} {
		if got, err := readReply(&kbin.Reader{Src: encode(r)}); !reflect.DeepEqual(got, r) || err != nil {
			f.Errorf("%+v came back as %+v, %v", r, got, err)
		}
		f.Add(encode(r))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := readReply(&kbin.Reader{Src: data})
		if err != nil {
			return
		}
		if second, err := readReply(&kbin.Reader{Src: encode(first)}); !reflect.DeepEqual(second, first) || err != nil {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}
