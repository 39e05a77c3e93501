package backup

import (
	"slices"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/client"
	"github.com/klamm-io/klamm/internal/record"
)

func TestCutKeepsWholeTransactionsAndWhatTheyRead(t *testing.T) {
	const top = rungs - 1
	a, b, offsets := client.TopicPartition{Topic: "a"}, client.TopicPartition{Topic: "b"}, client.TopicPartition{Topic: offsetsTopic}
	type row struct {
		name     string
		in       client.TopicPartition
		producer int64
		epoch    int16
		rung     int // Negative if it is open or aborted.
		reads    []position
	}
	for name, test := range map[string]struct {
		pieces []row // Each begins at the next offset of its partition.
		kept   string
		torn   bool
	}{
		"markers on both sides of the first rung": {
			pieces: []row{{"x", a, 1, 0, 0, nil}, {"x", b, 1, 0, 1, nil}, {"y", a, 1, 1, 1, nil}, {"y", b, 1, 1, 2, nil}},
			kept:   "x x",
		},
		"behind one that is open": {pieces: []row{{"x", a, 1, 0, -1, nil}, {"y", a, 2, 0, 0, nil}}, kept: "y"},
		"one epoch, up to a pause": {
			pieces: []row{{"x", a, 1, 0, 0, nil}, {"x", b, 1, 0, 1, nil}, {"y", a, 1, 0, 2, nil}, {"z", a, 1, 0, 4, nil}},
			kept:   "x x y",
		},
		"one epoch, with no pause": {
			pieces: []row{
				{"x", a, 1, 0, 0, nil}, {"x", a, 1, 0, 1, nil}, {"x", a, 1, 0, 2, nil}, {"x", a, 1, 0, 3, nil},
				{"x", a, 1, 0, 4, nil}, {"x", a, 1, 0, 5, nil}, {"x", a, 1, 0, 6, nil}, {"x", a, 1, 0, top, nil},
			},
			kept: "x x x x x x x x", torn: true,
		},
		"read by one that is kept, with its producer's earlier ones and what those read": {
			pieces: []row{
				{"u", offsets, 1, 0, 0, []position{{a, 1}}},
				{"v", offsets, 2, 0, 1, []position{{b, 1}}}, {"w", a, 2, 1, 1, nil}, {"x", a, 2, 2, 1, nil},
				{"y", b, 3, 0, 1, nil}, {"z", b, 3, 1, 1, nil},
			},
			kept: "u v w y",
		},
		"read while it was open": {
			pieces: []row{{"x", offsets, 1, 0, 0, []position{{a, 2}}}, {"y", a, 2, 0, top, nil}, {"z", a, 3, 0, -1, nil}},
			kept:   "x",
		},
	} {
		pieces, names := map[client.TopicPartition][]*piece{}, map[*piece]string{}
		for _, r := range test.pieces {
			p := &piece{
				producerID: r.producer, producerEpoch: r.epoch, firstOffset: int64(len(pieces[r.in])),
				committed: r.rung >= 0, rung: r.rung, reads: r.reads,
			}
			pieces[r.in], names[p] = append(pieces[r.in], p), r.name
		}
		whole := chooseTransactions(pieces)
		var kept []string
		for p, name := range names {
			if p.kept() {
				kept = append(kept, name)
			}
		}
		if slices.Sort(kept); strings.Join(kept, " ") != test.kept || whole == test.torn {
			t.Errorf("%s: kept %q, and whole is %v", name, kept, whole)
		}
	}
}

func TestTailNoticesThatCompactionHasOvertakenIt(t *testing.T) {
	at := func(offset int64) record.Batch {
		var builder record.Builder
		builder.Add(0, nil, nil)
		b := builder.Build()
		b.SetBaseOffset(offset)
		return b
	}
	for name, test := range map[string]struct {
		second    record.Batch
		overtaken bool
	}{"the next batch": {at(6), false}, "a gap": {at(7), true}, "an emptied batch": {record.Placeholder(6), true}} {
		tail := newTail(client.TopicPartition{}, 5, nil)
		tail.note(at(5))
		if tail.note(test.second); tail.overtaken != test.overtaken {
			t.Errorf("after %s, overtaken is %v", name, tail.overtaken)
		}
	}
}
