package sharefetcher

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/client/internal/fetcher"
	"github.com/klamm-io/klamm/internal/record"
)

func batchAt(offset int64, count int) []byte {
	var builder record.Builder
	for range count {
		builder.Add(0, nil, []byte("value"))
	}
	b := builder.Build()
	b.SetBaseOffset(offset)
	return b
}

func markerAt(offset int64) []byte {
	b := record.Marker{ProducerID: 1, Commit: true}.Batch(0)
	b.SetBaseOffset(offset)
	return b
}

// readAll returns the offsets that a reply gives out, and the acknowledgements that it makes by itself.
func readAll(data []byte, ranges ...acquired) (given []int64, acks []ack, _ error) {
	f := &Fetcher{coder: record.NewCoder(), loops: map[*Loop]bool{}}
	src := &source{fetcher: f}
	src.acquire(partition{}, &kmsg.ShareFetchResponseTopicPartition{Records: data, AcquiredRecords: ranges},
		&kmsg.ShareFetchResponse{AcquisitionLockTimeoutMillis: int32(time.Hour.Milliseconds())})
	l, err := f.Open()
	for found := true; found && err == nil; {
		if found, err = l.take(time.Now()); found {
			given = append(given, l.Record.Offset)
		}
	}
	if f.buffered != 0 || src.bufferedBytes != 0 {
		panic(fmt.Sprintf("%d records and %d bytes are still counted", f.buffered, src.bufferedBytes))
	}
	return given, src.acks, err
}

func span(first, last int64) acquired { return acquired{FirstOffset: first, LastOffset: last} }

func TestOnlyOffsetsThatAreShownToHaveNoRecordAreGaps(t *testing.T) {
	damaged := batchAt(2, 2)
	damaged[len(damaged)-2]++
	for name, c := range map[string]struct {
		data    []byte
		ranges  []acquired
		want    string
		corrupt bool
	}{
		"parts of a batch": {data: batchAt(0, 9), ranges: []acquired{span(6, 7), span(2, 2)}, want: "[2 6 7]"},
		"a marker":         {data: slices.Concat(batchAt(0, 1), markerAt(1)), ranges: []acquired{span(0, 1)}, want: "[0] gap 1-1"},
		"compacted":        {data: slices.Concat(batchAt(2, 1), batchAt(6, 1)), ranges: []acquired{span(0, 6)}, want: "[2 6] gap 0-1 gap 3-5"},
		"cut short":        {data: slices.Concat(batchAt(0, 2), batchAt(2, 2)[:70]), ranges: []acquired{span(0, 3)}, want: "[0 1] release 2-3"},
		"damaged":          {data: slices.Concat(batchAt(0, 2), damaged), ranges: []acquired{span(0, 3)}, want: "[0 1] release 2-3", corrupt: true},
	} {
		given, acks, err := readAll(c.data, c.ranges...)
		got := []string{fmt.Sprint(given)}
		for _, a := range acks {
			got = append(got, fmt.Sprintf("%s %d-%d", map[Outcome]string{gap: "gap", Release: "release"}[a.as], a.first, a.last))
		}
		if strings.Join(got, " ") != c.want || errors.Is(err, fetcher.ErrCorruptBatch) != c.corrupt {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, c.want)
		}
	}
}

func FuzzEachAcquiredOffsetIsGivenOutOrAcknowledgedOnce(f *testing.F) {
	f.Add(slices.Concat(batchAt(0, 3), markerAt(3), batchAt(8, 4)), int64(1), int64(3), int64(5), int64(9))
	f.Add(batchAt(0, 3), int64(0), int64(2), int64(2), int64(1))
	f.Fuzz(func(t *testing.T, data []byte, a, b, c, d int64) {
		want, ok := sortRanges([]acquired{span(a, b), span(c, d)})
		given, acks, err := readAll(data, span(a, b), span(c, d))
		if !ok && err == nil {
			t.Fatal("impossible ranges were taken")
		}
		count := len(given)
		for _, run := range acks {
			count += int(run.last - run.first + 1)
		}
		foreign := func(offset int64) bool { return (offset < a || offset > b) && (offset < c || offset > d) }
		if count != want || !slices.IsSorted(given) || slices.ContainsFunc(given, foreign) {
			t.Fatalf("of %d offsets it gave out %v, and acknowledged %d", want, given, count-len(given))
		}
	})
}
