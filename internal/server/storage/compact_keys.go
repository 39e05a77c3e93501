package storage

import (
	"hash/maphash"
	"iter"
	"math"
	"math/bits"

	"github.com/klamm-io/klamm/internal/record"
)

const (
	keySlotBytes = 16
	// keyMapEntryBytes is what one key costs in a full map, in which a fifth of the slots stay free.
	keyMapEntryBytes = keySlotBytes * 5 / 4
	// A map starts with up to so many slots, and each step multiplies them. Long steps leave little to the collector.
	firstKeySlots, keyMapGrowth = 4096, 4
	// keysAhead is how many keys are hashed before the first of them is looked up.
	keysAhead = 64
)

// keyMap holds the last offset of each key, in bounded memory. The more keys fit, the fewer passes a log takes, and a
// Go map needs over twice the space. This is a table with linear probing, from which nothing is removed.
type keyMap struct {
	seeds    [2]maphash.Seed
	maxSlots int
	slots    []keySlot
	count    int
	base     int64  // The offset before the first that was put.
	fetched  uint32 // Of no use, but that the compiler keeps the loads of prefetch.
}

// keyHash stands for a key. It has 96 bits and secret seeds, so a producer cannot aim at a collision, and the chance of
// one in a pass that checks a billion records against ten million keys is below one in a trillion.
type keyHash struct {
	high uint64
	low  uint32
}

// keySlot repeats the fields of keyHash, whose padding it uses.
type keySlot struct {
	high uint64
	low  uint32
	past uint32 // How far the offset is past the base, or 0 in a free slot.
}

func newKeyMap(maxBytes int64) *keyMap {
	return &keyMap{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, maxSlots: int(max(maxBytes/keySlotBytes, 2))}
}

// emptied keeps the map's memory.
func (m *keyMap) emptied() *keyMap {
	clear(m.slots)
	m.count = 0
	return m
}

func (m *keyMap) hash(key []byte) keyHash {
	return keyHash{maphash.Bytes(m.seeds[0], key), uint32(maphash.Bytes(m.seeds[1], key))}
}

// keyedRecord is what compaction needs to know of a record.
type keyedRecord struct {
	hash              keyHash
	offset            int64
	hasKey, tombstone bool
}

// records yields those of a batch, ready to be looked up. An error is the last thing yielded.
func (m *keyMap) records(coder *record.Coder, b record.Batch) iter.Seq2[keyedRecord, error] {
	return func(yield func(keyedRecord, error) bool) {
		ahead := make([]keyedRecord, 0, keysAhead)
		flush := func() bool {
			m.prefetch(ahead)
			for _, r := range ahead {
				if !yield(r, nil) {
					return false
				}
			}
			ahead = ahead[:0]
			return true
		}
		for r, err := range coder.Records(b) {
			if err != nil {
				yield(keyedRecord{}, err)
				return
			}
			ahead = append(ahead, keyedRecord{m.hash(r.Key), r.Offset, r.Key != nil, r.Value == nil})
			if len(ahead) == keysAhead && !flush() {
				return
			}
		}
		flush()
	}
}

// prefetch loads the places of some keys. Each misses the processor's cache, and in a loop that does not branch on
// them the misses overlap.
func (m *keyMap) prefetch(records []keyedRecord) {
	const slotsInLine = 64 / keySlotBytes
	if m.count == 0 {
		return
	}
	var sum uint32
	for i := range records {
		at := m.home(records[i].hash)
		sum += m.slots[at].past + m.slots[min(at+slotsInLine, len(m.slots)-1)].past
	}
	m.fetched = sum
}

func (m *keyMap) home(h keyHash) int {
	at, _ := bits.Mul64(h.high, uint64(len(m.slots)))
	return int(at)
}

// find returns the key's slot, or the free one in which it belongs.
func (m *keyMap) find(h keyHash) *keySlot {
	for at := m.home(h); ; at++ {
		if at == len(m.slots) {
			at = 0
		}
		if slot := &m.slots[at]; slot.past == 0 || slot.high == h.high && slot.low == h.low {
			return slot
		}
	}
}

// supersedes reports whether the key has a later offset than this one.
func (m *keyMap) supersedes(h keyHash, offset int64) bool {
	if m.count == 0 {
		return false
	}
	slot := m.find(h)
	return slot.past != 0 && m.base+int64(slot.past) > offset
}

// put takes rising offsets, and reports whether there was room. An empty map always has some.
func (m *keyMap) put(h keyHash, offset int64) bool {
	if m.count == 0 {
		m.base = offset - 1
	}
	if offset-m.base > math.MaxUint32 {
		return false
	}
	if m.full() && len(m.slots) < m.maxSlots {
		m.grow()
	}
	slot := m.find(h)
	if slot.past == 0 {
		if m.full() {
			return false
		}
		m.count++
	}
	*slot = keySlot{h.high, h.low, uint32(offset - m.base)}
	return true
}

func (m *keyMap) full() bool { return (m.count+1)*keyMapEntryBytes > len(m.slots)*keySlotBytes }

// grow takes steps that end just at the bound.
func (m *keyMap) grow() {
	old, size := m.slots, m.maxSlots
	for size > firstKeySlots && size/keyMapGrowth > len(old) {
		size /= keyMapGrowth
	}
	m.slots = make([]keySlot, size)
	for _, slot := range old {
		if slot.past != 0 {
			*m.find(keyHash{slot.high, slot.low}) = slot
		}
	}
}
