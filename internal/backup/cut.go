package backup

import (
	"cmp"
	"slices"

	"github.com/klamm-io/klamm/client"
)

// A transaction's markers land one by one, and no log says in which other partitions it has records. So a backup finds
// whole transactions by a ladder: it reads the ends of all partitions several times over, and before each rung waits
// for the commits that are under way. A marker belongs to the first rung that is past it. Then:
//   - The markers of one transaction are on one rung, or on two that are adjacent.
//   - A transaction that has any marker below the stable offsets read before the ladder has them all on rung 0.
const rungs = 8

// piece is the part of a transaction that is in one tail.
type piece struct {
	producerID    int64
	producerEpoch int16
	firstOffset   int64
	committed     bool
	rung          int // Of its marker.
	// reads has the offsets that it commits for groups.
	reads []position

	unit *unit // Set by chooseTransactions, if it is committed.
}

type position struct {
	client.TopicPartition
	offset int64
}

func (p *piece) kept() bool { return p.unit != nil && p.unit.kept }

// unit is the pieces that are kept or left out together: those of one producer and epoch with no empty rung between
// them. Where each transaction has its own epoch (KIP-890), that is one transaction. Otherwise it may be several.
type unit struct {
	pieces  []*piece // In order of rung.
	earlier *unit    // Of the same producer.
	kept    bool
}

// whole reports whether the unit is sure to have no marker beyond the ladder.
func (u *unit) whole() bool { return u.pieces[len(u.pieces)-1].rung < rungs-1 }

// chooseTransactions keeps each transaction that had begun to commit by the first rung, and each whose records were
// read by one that is kept. It takes each partition's pieces in order, and reports whether all that it keeps is whole.
func chooseTransactions(pieces map[client.TopicPartition][]*piece) (whole bool) {
	var due []*unit
	for _, u := range formUnits(pieces) {
		if u.pieces[0].rung == 0 {
			due = append(due, u)
		}
	}
	whole = true
	passed := map[client.TopicPartition]int{} // How many pieces begin below an offset that is kept.
	for ; len(due) > 0; due = due[1:] {
		u := due[0]
		if u == nil || u.kept {
			continue
		}
		u.kept, whole = true, whole && u.whole()
		due = append(due, u.earlier)
		for _, p := range u.pieces {
			for _, read := range p.reads {
				source, n := pieces[read.TopicPartition], passed[read.TopicPartition]
				for ; n < len(source) && source[n].firstOffset < read.offset; n++ {
					if source[n].committed && source[n].unit.whole() {
						due = append(due, source[n].unit)
					}
				}
				passed[read.TopicPartition] = n
			}
		}
	}
	return whole
}

func formUnits(pieces map[client.TopicPartition][]*piece) (units []*unit) {
	var committed []*piece
	for _, some := range pieces {
		committed = append(committed, some...)
	}
	committed = slices.DeleteFunc(committed, func(p *piece) bool { return !p.committed })
	slices.SortFunc(committed, func(a, b *piece) int {
		return cmp.Or(cmp.Compare(a.producerID, b.producerID), cmp.Compare(a.producerEpoch, b.producerEpoch), cmp.Compare(a.rung, b.rung))
	})
	var last *piece
	for _, p := range committed {
		switch {
		case last == nil || last.producerID != p.producerID:
			units = append(units, &unit{})
		case last.producerEpoch != p.producerEpoch || last.rung+1 < p.rung:
			units = append(units, &unit{earlier: last.unit})
		}
		p.unit, last = units[len(units)-1], p
		p.unit.pieces = append(p.unit.pieces, p)
	}
	return units
}
