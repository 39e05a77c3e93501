package checker

import (
	"maps"
	"math"
	"slices"
)

// partition is what clients have learned of one partition.
type partition struct {
	checker *checker
	name    string

	keys       map[Record]string // Of every record that was sent.
	tombstones []Record
	acked      map[Record]bool
	offsets    map[Record]int64 // Where each record was first seen.
	records    map[int64]Record // What was first seen at each offset.
	// The records before mayBeTrimmed may be gone, and those before trimmed must be.
	mayBeTrimmed, trimmed int64
	reads                 map[int][]int64 // The offsets that each numbered reader got.
	replicas              []Event
	copied                []Entry // What a pipeline's readers got.
	scanned               []Entry // By the last scan.
}

func newPartition(c *checker, name string) *partition {
	return &partition{
		checker: c, name: name,
		keys: map[Record]string{}, acked: map[Record]bool{}, offsets: map[Record]int64{}, records: map[int64]Record{},
		reads: map[int][]int64{},
	}
}

func (p *partition) report(anomaly Anomaly, e Entry, format string, args ...any) {
	p.checker.report(anomaly, "%v at offset %d of %s "+format, append([]any{e.Record, e.Offset, p.name}, args...)...)
}

func (p *partition) apply(e Event) {
	switch e.Kind {
	case Send:
		p.keys[e.Record] = e.Key
		if e.Tombstone {
			p.tombstones = append(p.tombstones, e.Record)
		}
	case Ack:
		p.acked[e.Record] = true
		p.see(Entry{e.Offset, e.Record})
	case Read:
		p.read(e.Reader, Entry{e.Offset, e.Record})
	case Peek:
		p.see(Entry{e.Offset, e.Record})
	case Replica:
		p.checkReplica(e)
	case Scan:
		p.checkPresent(e.Entries)
		p.checkAbsent(e.Entries)
		p.checkUnstored()
		p.scanned = e.Entries
		p.checkReaders()
	case Copied:
		p.copied = append(p.copied, Entry{e.Offset, e.Record})
	case Copy:
		p.checkCopy(e.Entries)
	case Stable:
		if e.Offset < e.End {
			p.checker.report(Stuck, "%s is stable up to %d, and ends at %d", p.name, e.Offset, e.End)
		}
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

func (p *partition) read(reader int, e Entry) {
	p.see(e)
	p.checkCommitted(e)
	if reader == 0 {
		return
	}
	if before := p.reads[reader]; len(before) > 0 && e.Offset <= before[len(before)-1] {
		p.report(Reordered, e, "came to reader %d after offset %d", reader, before[len(before)-1])
		return
	}
	p.reads[reader] = append(p.reads[reader], e.Offset)
}

// lasting returns the entries of the last scan that no replica may have compacted away.
func (p *partition) lasting() []Entry {
	last := map[string]int64{}
	for offset, record := range p.records {
		if key := p.keys[record]; key != "" && p.checker.mayCount(record) {
			last[key] = max(last[key], offset)
		}
	}
	return slices.DeleteFunc(slices.Clone(p.scanned), func(e Entry) bool {
		return e.Offset < last[p.keys[e.Record]] || slices.Contains(p.tombstones, e.Record)
	})
}

// checkReaders checks that each reader got all that lasts between its first record and its last.
func (p *partition) checkReaders() {
	entries := p.lasting()
	for _, reader := range slices.Sorted(maps.Keys(p.reads)) {
		for _, e := range entries {
			if i, got := slices.BinarySearch(p.reads[reader], e.Offset); !got && i > 0 && i < len(p.reads[reader]) {
				p.report(Skipped, e, "never came to reader %d", reader)
			}
		}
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
		p.checkCommitted(e)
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

// checkAbsent checks that all that a scan lacks was trimmed, gave way to a later record with its key, is a
// tombstone that has done its work, or need not have committed.
func (p *partition) checkAbsent(entries []Entry) {
	found := make(map[Record]bool, len(entries))
	last := map[string]Entry{} // Each key's last record.
	for _, e := range entries {
		found[e.Record] = true
		if key := p.keys[e.Record]; key != "" {
			last[key] = e
		}
	}
	deleted := p.checkDeleted(last)
	for _, offset := range slices.Sorted(maps.Keys(p.records)) {
		e := Entry{offset, p.records[offset]}
		switch key := p.keys[e.Record]; {
		case found[e.Record], offset < p.mayBeTrimmed, offset < last[key].Offset, offset < deleted[key]:
		case p.checker.sentIn[e.Record] != nil:
			p.reportAbsentPart(e)
		case p.acked[e.Record]:
			p.report(Lost, e, "was acknowledged, and is gone")
		default:
			p.report(Vanished, e, "was read, and is gone")
		}
	}
}

// checkDeleted checks each key's last record against the tombstones. It returns, for each key, the offset before which
// its records may be gone.
func (p *partition) checkDeleted(last map[string]Entry) map[string]int64 {
	deleted := map[string]int64{}
	for _, tombstone := range p.tombstones {
		key := p.keys[tombstone]
		switch offset, stored := p.offsets[tombstone]; {
		case !p.checker.mayCount(tombstone):
		case !stored: // It may have come and gone anywhere.
			deleted[key] = math.MaxInt64
		default:
			deleted[key] = max(deleted[key], offset+1)
			if e, ok := last[key]; ok && e.Offset < offset && p.checker.mustCount(tombstone) {
				p.report(Revived, e, "is the last of key %q, which was deleted at offset %d", key, offset)
			}
		}
	}
	return deleted
}
