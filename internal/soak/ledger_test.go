package main

import (
	"slices"
	"testing"

	"github.com/klamm-io/klamm/internal/checker"
)

// story is a partition in which record n is at offset n.
type story struct {
	*ledger
	rows []row
}

const storyPartition = "p-0"

func (s *story) write(key string, tombstone bool) {
	n := len(s.rows)
	r := row{checker.Entry{Offset: int64(n), Record: checker.Record{Producer: 1, Number: n}}, key, tombstone}
	s.rows = append(s.rows, r)
	s.add(checker.Event{Kind: checker.Send, Partition: storyPartition, Record: r.Record, Key: key, Tombstone: tombstone})
	s.add(checker.Event{Kind: checker.Ack, Partition: storyPartition, Record: r.Record, Offset: r.Offset})
}

func (s *story) scanOnly(floor int64, offsets ...int) {
	var rows []row
	for _, offset := range offsets {
		rows = append(rows, s.rows[offset])
	}
	s.scan(storyPartition, floor, rows)
}

func (s *story) readAs(reader int, offsets ...int) {
	for _, offset := range offsets {
		s.read(reader, reader != loneReader, storyPartition, s.rows[offset].Entry)
	}
}

func (s *story) share(kind checker.Kind, offsets ...int64) {
	for _, offset := range offsets {
		s.add(checker.Event{Kind: kind, Group: shareGroup, Partition: storyPartition, Offset: offset})
	}
}

func (s *story) anomalies() (found []checker.Anomaly) {
	for _, finding := range checker.Check(s.turn().Events()) {
		found = append(found, finding.Anomaly)
	}
	return slices.Compact(found)
}

func TestLedgerHoldsARoundToTheRoundsBefore(t *testing.T) {
	for name, test := range map[string]struct {
		second func(*story)
		want   checker.Anomaly
	}{
		"all stays":                 {func(s *story) { s.scanOnly(0, 0, 1, 2, 3, 4, 5, 6, 7) }, ""},
		"compaction takes its due":  {func(s *story) { s.scanOnly(0, 0, 2, 5, 6, 7) }, ""},
		"retention takes its due":   {func(s *story) { s.scanOnly(6, 6, 7) }, ""},
		"a replica is late to trim": {func(s *story) { s.scanOnly(7, 0, 2, 5, 6, 7) }, ""},
		"a group reads again":       {func(s *story) { s.readAs(classicGroup, 1, 5, 6, 6, 7); s.scanOnly(0, 0, 2, 5, 6, 7) }, ""},
		"the share group is done": {func(s *story) {
			s.share(checker.Accept, 6, 7)
			s.scanOnly(0, 0, 2, 5, 6, 7)
			s.share(checker.Drained, 0)
		}, ""},
		"an old record goes":             {func(s *story) { s.scanOnly(0, 2, 5, 6, 7) }, checker.Lost},
		"a new record goes":              {func(s *story) { s.scanOnly(0, 0, 2, 5, 7) }, checker.Lost},
		"retention takes too much":       {func(s *story) { s.scanOnly(5, 6, 7) }, checker.Lost},
		"a key's last value goes":        {func(s *story) { s.scanOnly(0, 0, 5, 6, 7) }, checker.Lost},
		"a deleted key comes back":       {func(s *story) { s.scanOnly(0, 0, 2, 3, 5, 6, 7) }, checker.Phantom},
		"an old record comes twice":      {func(s *story) { s.scanOnly(0, 0, 0, 2, 5, 6, 7) }, checker.Doubled},
		"a group skips between rounds":   {func(s *story) { s.readAs(classicGroup, 7); s.scanOnly(0, 0, 2, 5, 6, 7) }, checker.Skipped},
		"the lone reader goes back":      {func(s *story) { s.readAs(loneReader, 5) }, checker.Reordered},
		"the share group drops a record": {func(s *story) { s.share(checker.Accept, 7); s.scanOnly(0, 0, 2, 5, 6, 7); s.share(checker.Drained, 0) }, checker.Dropped},
	} {
		s := &story{ledger: newLedger()}
		for i, key := range []string{"", "kept", "kept", "deleted", "deleted", ""} {
			s.write(key, i == 4)
			s.readAs(loneReader, i)
			s.readAs(classicGroup, i)
			s.share(checker.Accept, int64(i))
		}
		s.scanOnly(0, 0, 1, 2, 3, 4, 5)
		if got := s.anomalies(); got != nil {
			t.Fatalf("the first round has %v", got)
		}
		s.write("", false)
		s.write("", false)
		test.second(s)
		if got := s.anomalies(); !slices.Equal(got, slices.DeleteFunc([]checker.Anomaly{test.want}, func(a checker.Anomaly) bool { return a == "" })) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestLedgerDoesNotGrowWithTheRounds(t *testing.T) {
	s := &story{ledger: newLedger()}
	var sizes []int
	for n := range 50 {
		s.write("", false)
		s.readAs(loneReader, n)
		s.share(checker.Accept, int64(n))
		s.scanOnly(int64(n), n)
		sizes = append(sizes, len(s.turn().Events()))
	}
	if slices.Max(sizes) != sizes[1] {
		t.Errorf("the rounds have these numbers of events: %v", sizes)
	}
}
