package accumulator

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// PartitionOf returns the partition to which Kafka's Java client sends a key.
func (l *Layout) PartitionOf(key []byte) int32 {
	return int32(Murmur2(key) & math.MaxInt32 % uint32(len(l.Leaders)))
}

// Murmur2 is the 32-bit MurmurHash2 with Kafka's seed.
func Murmur2(key []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		for i, c := range key {
			h ^= uint32(c) << (8 * i & 31)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}

// stickyQueue returns the queue for keyless records. It draws another if that is spent or has lost its leader.
func (l *Layout) stickyQueue(spent *queue, now time.Duration) *queue {
	q := l.topic.sticky.Load()
	if q != nil && q != spent && int(q.partition) < len(l.Leaders) && (l.Leaders[q.partition] >= 0 || len(l.Available) == 0) {
		return q
	}
	next := l.draw(now)
	l.topic.sticky.CompareAndSwap(q, next)
	return next
}

// draw picks a partition at random, with the weight (longest queue + 1 - its own queue) of KIP-794.
func (l *Layout) draw(now time.Duration) *queue {
	candidates := l.candidates(now)
	if len(candidates) == 0 {
		return l.queues[rand.IntN(len(l.queues))]
	}
	if !l.topic.acc.config.Adaptive {
		return l.queues[candidates[rand.IntN(len(candidates))]]
	}
	shortest, longest := int32(math.MaxInt32), int32(0)
	for _, p := range candidates {
		depth := l.queues[p].depth.Load()
		shortest, longest = min(shortest, depth), max(longest, depth)
	}
	for { // Rejection gives those weights without a table, and stays right while the queues change.
		q := l.queues[candidates[rand.IntN(len(candidates))]]
		if shortest+rand.Int32N(longest+1-shortest) >= min(q.depth.Load(), longest) {
			return q
		}
	}
}

// candidates returns the partitions that have a leader, less those of stalled brokers if any others remain.
func (l *Layout) candidates(now time.Duration) []int32 {
	a := l.topic.acc
	stalled := *a.stalled.Load()
	if len(stalled) == 0 {
		return l.Available
	}
	responsive := slices.DeleteFunc(slices.Clone(l.Available), func(p int32) bool {
		since, is := stalled[l.Leaders[p]]
		return is && now-since > a.config.AvailabilityTimeout
	})
	if len(responsive) == 0 {
		return l.Available
	}
	return responsive
}
