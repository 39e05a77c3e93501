package checker

import (
	"maps"
	"slices"
)

// partition is what clients have learned of one partition.
type partition struct {
	checker *checker
	name    string

	keys    map[Record]string // Of every record that was sent.
	acked   map[Record]bool
	offsets map[Record]int64 // Where each record was first seen.
	records map[int64]Record // What was first seen at each offset.
	// The records before mayBeTrimmed may be gone, and those before trimmed must be.
	mayBeTrimmed, trimmed int64
}

func newPartition(c *checker, name string) *partition {
	return &partition{
		checker: c, name: name,
		keys: map[Record]string{}, acked: map[Record]bool{}, offsets: map[Record]int64{}, records: map[int64]Record{},
	}
}

func (p *partition) report(anomaly Anomaly, e Entry, format string, args ...any) {
	p.checker.report(anomaly, "%v at offset %d of %s "+format, append([]any{e.Record, e.Offset, p.name}, args...)...)
}

func (p *partition) apply(e Event) {
	switch e.Kind {
	case Send:
		p.keys[e.Record] = e.Key
	case Ack:
		p.acked[e.Record] = true
		p.see(Entry{e.Offset, e.Record})
	case Read:
		p.see(Entry{e.Offset, e.Record})
	case Scan:
		p.checkPresent(e.Entries)
		p.checkAbsent(e.Entries)
	case Trim:
		p.mayBeTrimmed = max(p.mayBeTrimmed, e.Offset)
	case Trimmed:
		p.trimmed = max(p.trimmed, e.Offset)
	}
}

// see holds a record and its offset to each other for ever.
func (p *partition) see(e Entry) {
	if _, sent := p.keys[e.Record]; !sent {
		p.report(Phantom, e, "was never sent there")
	}
	if offset, seen := p.offsets[e.Record]; !seen {
		p.offsets[e.Record] = e.Offset
	} else if offset != e.Offset {
		p.report(Moved, e, "was at offset %d", offset)
	}
	if record, seen := p.records[e.Offset]; !seen {
		p.records[e.Offset] = e.Record
	} else if record != e.Record {
		p.report(Reused, e, "is where %v was", record)
	}
}

// checkPresent checks what a scan has.
func (p *partition) checkPresent(entries []Entry) {
	found := make(map[Record]bool, len(entries))
	latest := map[int]int{} // The number of each producer's last record.
	for i, e := range entries {
		if found[e.Record] {
			p.report(Doubled, e, "is there for the second time")
			continue
		}
		found[e.Record] = true
		p.see(e)
		if i > 0 && e.Offset <= entries[i-1].Offset {
			p.report(Reordered, e, "follows offset %d", entries[i-1].Offset)
		}
		if before, ok := latest[e.Record.Producer]; ok && e.Record.Number < before {
			p.report(Reordered, e, "follows record %d", before)
		}
		latest[e.Record.Producer] = e.Record.Number
		if e.Offset < p.trimmed {
			p.report(Resurrected, e, "is before %d, to which the partition was trimmed", p.trimmed)
		}
	}
}

// checkAbsent checks that all that a scan lacks was trimmed, or gave way to a later record with its key.
func (p *partition) checkAbsent(entries []Entry) {
	found := make(map[Record]bool, len(entries))
	latest := map[string]int64{} // The offset of each key's last record.
	for _, e := range entries {
		found[e.Record] = true
		if key := p.keys[e.Record]; key != "" {
			latest[key] = e.Offset
		}
	}
	for _, offset := range slices.Sorted(maps.Keys(p.records)) {
		switch e := (Entry{offset, p.records[offset]}); {
		case found[e.Record], offset < p.mayBeTrimmed, offset < latest[p.keys[e.Record]]:
		case p.acked[e.Record]:
			p.report(Lost, e, "was acknowledged, and is gone")
		default:
			p.report(Vanished, e, "was read, and is gone")
		}
	}
}
