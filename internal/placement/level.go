package placement

import (
	"cmp"
	"slices"
)

// price says whether a step adds to the plan.
type price int

const (
	free price = iota // It only changes a move that is planned already.
	paid
)

// levelReplicas evens out how many replicas the open nodes have, by steps of the given prices.
func (l *layout) levelReplicas(prices ...price) {
	lv := leveller{layout: l, prices: prices, load: l.replicas, step: l.replace}
	lv.holders = func(p int) []int { return l.now[p] }
	lv.allows = func(p, from, to int, at price) bool {
		if at == free && slices.Contains(l.was[p], from) && !slices.Contains(l.was[p], to) {
			return false
		}
		return !slices.Contains(l.now[p], to) && slices.Contains(l.now[p], from) &&
			(l.nodes[from].rack == l.nodes[to].rack || l.inRack(p, to) < l.inRack(p, from))
	}
	lv.run()
}

// levelLeaders evens out how many partitions prefer each open node as their leader. It only reorders replicas.
func (l *layout) levelLeaders(prices ...price) {
	lv := leveller{layout: l, prices: prices, load: make([]int, len(l.nodes))}
	for _, holders := range l.now {
		if len(holders) > 0 {
			lv.load[holders[0]]++
		}
	}
	lv.holders = func(p int) []int { return l.now[p][:1] }
	lv.allows = func(p, from, to int, _ price) bool { return l.now[p][0] == from && slices.Contains(l.now[p], to) }
	lv.step = func(p, from, to int) {
		l.touch(p)
		l.now[p][slices.Index(l.now[p], to)], l.now[p][0] = from, to
		lv.load[from]--
		lv.load[to]++
	}
	lv.run()
}

// A leveller passes something that partitions have, a replica or the lead, from node to node. It ends when no node
// can pass one, directly or along a chain of others, to a node that has two fewer.
type leveller struct {
	*layout
	prices  []price // Cheapest first.
	load    []int
	holders func(p int) []int
	allows  func(p, from, to int, at price) bool
	step    func(p, from, to int) // Also updates load.

	// stock has the partitions that each node may pass on at each price, best first. The cursors say how many of
	// them have been found unfit for each other node, which keeps a pass linear.
	stock   [paid + 1][][]int
	cursors [paid + 1][]int
}

func (lv *leveller) run() {
	// A step can make a partition fit again that a cursor has passed, so only a pass with no step is final.
	for stepped := true; stepped && !lv.even(); {
		lv.takeStock()
		stepped = false
		for givers := slices.Clone(lv.open); len(givers) > 0 && !lv.even(); {
			from := slices.MaxFunc(givers, lv.byLoad)
			if lv.relieve(from) {
				stepped = true
			} else {
				givers = slices.DeleteFunc(givers, func(n int) bool { return n == from })
			}
		}
	}
}

func (lv *leveller) byLoad(x, y int) int { return cmp.Compare(lv.load[x], lv.load[y]) }

func (lv *leveller) even() bool {
	return len(lv.open) == 0 || lv.load[slices.MaxFunc(lv.open, lv.byLoad)]-lv.load[slices.MinFunc(lv.open, lv.byLoad)] < 2
}

// takeStock lists what each node has. The topics of which it has most beyond its share come first, so that evening
// out the nodes also evens out each topic, and a new node gets more than the emptiest topic's partitions.
func (lv *leveller) takeStock() {
	held, totals := make([][]int, len(lv.nodes)), make([]int, len(lv.partitions))
	for p := range lv.unpinned() {
		for _, n := range lv.holders(p) {
			held[n] = append(held[n], p)
			totals[lv.topics[p]]++
		}
	}
	for at := range lv.stock {
		lv.stock[at], lv.cursors[at] = make([][]int, len(lv.nodes)), make([]int, len(lv.nodes)*len(lv.nodes))
	}
	excess, counts := make([]int, len(lv.partitions)), make([]int, len(lv.partitions))
	for _, n := range lv.open {
		slices.SortFunc(held[n], func(x, y int) int {
			return cmp.Or(cmp.Compare(lv.partitions[x].Bytes, lv.partitions[y].Bytes), x-y)
		})
		for _, p := range slices.Backward(held[n]) {
			counts[lv.topics[p]]++
			excess[p] = counts[lv.topics[p]]*len(lv.open) - totals[lv.topics[p]]
		}
		slices.SortStableFunc(held[n], func(x, y int) int { return excess[y] - excess[x] })
		for _, p := range held[n] {
			counts[lv.topics[p]] = 0
			if lv.touched[p] {
				lv.stock[free][n] = append(lv.stock[free][n], p)
			}
		}
		lv.stock[paid][n] = held[n]
	}
}

// offer returns the best partition that one node can pass to another, or none.
func (lv *leveller) offer(from, to int) int {
	for _, at := range lv.prices {
		stock, cursor := lv.stock[at][from], &lv.cursors[at][from*len(lv.nodes)+to]
		for ; *cursor < len(stock); *cursor++ {
			if lv.allows(stock[*cursor], from, to, at) {
				return stock[*cursor]
			}
		}
	}
	return none
}

// relieve takes one off a node's load by the shortest chain that there is, and reports whether there was one.
func (lv *leveller) relieve(giver int) bool {
	chain := lv.chain(giver)
	for i := len(chain) - 1; i > 0; i-- { // From the far end, so that no node is overloaded if a link has gone.
		from, to := chain[i-1], chain[i]
		p := lv.offer(from, to)
		if p == none {
			return false
		}
		lv.step(p, from, to)
		for at := range lv.stock {
			lv.stock[at][to] = append(lv.stock[at][to], p)
		}
	}
	return chain != nil
}

// chain returns nodes from giver on, of which each can pass a partition to the next. The last is the emptiest of the
// nearest ones that have two fewer than giver. It returns nil if there is none.
func (lv *leveller) chain(giver int) []int {
	reached := make([]bool, len(lv.nodes))
	reached[giver] = true
	for chains := [][]int{{giver}}; len(chains) > 0; {
		var best []int
		taker, limit := none, lv.load[giver]-1
		for _, chain := range chains {
			for _, to := range lv.open {
				if lv.load[to] < limit && lv.offer(chain[len(chain)-1], to) != none {
					best, taker, limit = chain, to, lv.load[to]
				}
			}
		}
		if best != nil {
			return append(best, taker)
		}
		chains = lv.lengthen(chains, reached)
	}
	return nil
}

// lengthen returns a chain to each node that one more link reaches for the first time.
func (lv *leveller) lengthen(chains [][]int, reached []bool) (longer [][]int) {
	for _, chain := range chains {
		for _, to := range lv.open {
			if !reached[to] && lv.offer(chain[len(chain)-1], to) != none {
				reached[to], longer = true, append(longer, append(slices.Clip(chain), to))
			}
		}
	}
	return longer
}
