package checker

import (
	"cmp"
	"maps"
	"slices"
)

// transaction is what the whole history says of one. Its fields but the last hold events, or 0 for none.
type transaction struct {
	number                    int
	asked, concluded, refused int
	seen                      bool // A reader of what is committed has had one of its records.
}

// surveyTransactions looks ahead, because what one scan must have depends on what a later one shows.
func (c *checker) surveyTransactions(events []Event) {
	for i, e := range events {
		if e.Transaction != 0 && c.transactions[e.Transaction] == nil {
			c.transactions[e.Transaction] = &transaction{number: e.Transaction}
		}
		switch t := c.transactions[e.Transaction]; e.Kind {
		case Send:
			c.sentIn[e.Record] = t
		case Conclude:
			t.asked = cmp.Or(t.asked, i+1)
		case Concluded:
			t.concluded = cmp.Or(t.concluded, i+1)
		case Abort:
			t.refused = cmp.Or(t.refused, i+1)
		case Read, Deliver:
			c.noteSeen(e.Record)
		case Scan:
			for _, entry := range e.Entries {
				c.noteSeen(entry.Record)
			}
		default:
		}
	}
}

func (c *checker) noteSeen(r Record) {
	if t := c.sentIn[r]; t != nil {
		t.seen = true
	}
}

// mayCount reports whether a record that was stored may have taken effect.
func (c *checker) mayCount(r Record) bool {
	t := c.sentIn[r]
	return t == nil || t.asked > 0 && t.refused == 0
}

// mustCount reports whether a record that was stored has taken effect.
func (c *checker) mustCount(r Record) bool {
	t := c.sentIn[r]
	return t == nil || c.mayCount(r) && (t.concluded > 0 || t.seen)
}

func (c *checker) applyOutcome(e Event) {
	if t := c.transactions[e.Transaction]; t.concluded > 0 && t.refused > 0 && c.event == max(t.concluded, t.refused) {
		c.report(Overturned, "transaction %d was committed at event %d, and refused at event %d", t.number, t.concluded, t.refused)
	}
}

// checkCommitted checks a record that has come to a reader of what is committed.
func (p *partition) checkCommitted(e Entry) {
	switch t := p.checker.sentIn[e.Record]; {
	case t == nil:
	case t.refused > 0:
		p.report(AbortedRead, e, "is in transaction %d, which is aborted at event %d", t.number, t.refused)
	case t.asked == 0 || t.asked > p.checker.event:
		p.report(AbortedRead, e, "is in transaction %d, whose commit has not been asked for", t.number)
	}
}

// reportAbsentPart judges a transaction's record that a scan lacks, with no trim or compaction to explain that.
func (p *partition) reportAbsentPart(e Entry) {
	switch t := p.checker.sentIn[e.Record]; {
	case !p.checker.mustCount(e.Record):
	case t.seen:
		p.report(Torn, e, "is missing from transaction %d, which readers have seen", t.number)
	default:
		p.report(LostTransaction, e, "is gone with transaction %d, whose commit was acknowledged", t.number)
	}
}

// checkUnstored finds the transactions that committed without waiting for a record.
func (p *partition) checkUnstored() {
	byNumber := func(a, b Record) int { return cmp.Or(a.Producer-b.Producer, a.Number-b.Number) }
	for _, r := range slices.SortedFunc(maps.Keys(p.keys), byNumber) {
		_, stored := p.offsets[r]
		if t := p.checker.sentIn[r]; t != nil && !stored && p.checker.mustCount(r) {
			p.checker.report(Torn, "%v was never stored in %s, and its transaction %d has committed", r, p.name, t.number)
		}
	}
}

// checkCopy checks that a pipeline's output is the last scan, each record once and in order.
func (p *partition) checkCopy(output []Entry) {
	copies, input, at := map[Record]int{}, map[Record]bool{}, map[Entry]bool{}
	for _, e := range output {
		copies[e.Record]++
		at[e] = true
	}
	for _, e := range p.copied {
		if !at[e] {
			p.checker.report(AbortedRead, "%v was read at offset %d of the copy of %s, and is not there", e.Record, e.Offset, p.name)
		}
	}
	for _, e := range p.scanned {
		if input[e.Record] = true; copies[e.Record] != 1 {
			p.report(Miscopied, e, "is in the pipeline's output %d times", copies[e.Record])
			return
		}
	}
	for i, e := range output {
		if !input[e.Record] || e.Record != p.scanned[i].Record {
			p.checker.report(Miscopied, "%v does not belong at offset %d of the copy of %s", e.Record, e.Offset, p.name)
			return
		}
	}
}
