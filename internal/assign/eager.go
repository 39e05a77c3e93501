package assign

import "slices"

// placeRanges gives the first subscribers of a topic one partition more than
// the rest when the division is not even.
func placeRanges(g *group) {
	for _, t := range g.topics {
		rest := t.partitions
		for i, member := range t.subscribers {
			waiting := len(t.subscribers) - i
			share := (len(rest) + waiting - 1) / waiting
			for n := range share {
				rest[n].owner = member
			}
			rest = rest[share:]
		}
	}
}

// placeInTurn passes over a member whose turn falls on a topic that it does
// not subscribe to.
func placeInTurn(g *group) {
	var next int32
	for _, t := range g.topics {
		first, _ := slices.BinarySearch(t.subscribers, next)
		for n := range t.partitions {
			member := t.subscribers[(first+n)%len(t.subscribers)]
			t.partitions[n].owner, next = member, member+1
		}
	}
}
