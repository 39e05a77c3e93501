package storage

import (
	"fmt"
	"math"
	"testing"
	"unsafe"
)

func TestAKeyMapTakesKeysUpToItsBoundAndKnowsTheLastOffsetOfEach(t *testing.T) {
	for _, room := range []int{1, 4, 1000, 20_000} { // The last makes it grow twice.
		m := newKeyMap(int64(room) * keyMapEntryBytes)
		hash := func(key int) keyHash { return m.hash(fmt.Append(nil, key)) }
		for _, first := range []int64{0, 1 << 40} {
			m = m.emptied()
			for i := range room + room/2 { // The first half come twice.
				if !m.put(hash(i%room), first+int64(i)) {
					t.Fatalf("a map for %d keys refuses record %d", room, i)
				}
			}
			if m.put(hash(room), first+int64(2*room)) || m.supersedes(hash(room), -1) {
				t.Errorf("a map for %d keys takes one more", room)
			}
			for i := range room + room/2 {
				if got := m.supersedes(hash(i%room), first+int64(i)); got != (i < room/2) {
					t.Fatalf("of %d keys, record %d is superseded: %v", room, i, got)
				}
			}
		}
		if bytes := len(m.slots) * int(unsafe.Sizeof(keySlot{})); bytes > max(room*keyMapEntryBytes, 2*keySlotBytes) {
			t.Errorf("a map for %d keys takes %d bytes", room, bytes)
		}
	}
}

func TestAKeyMapRefusesAnOffsetThatItCannotHold(t *testing.T) {
	m := newKeyMap(1 << 20)
	key, last := m.hash([]byte("k")), int64(7+math.MaxUint32-1)
	if !m.put(key, 7) || !m.put(key, last) || m.put(key, last+1) {
		t.Error("the map does not take just the offsets that fit in 32 bits")
	}
	if !m.supersedes(key, last-1) || m.supersedes(key, last) {
		t.Error("the map has lost the last offset")
	}
}

func TestAKeyMapTellsHashesApartByEitherPart(t *testing.T) {
	m := newKeyMap(1 << 20)
	m.put(keyHash{math.MaxUint64, 1}, 5) // In the last slot, so that a search goes round.
	if m.supersedes(keyHash{math.MaxUint64, 2}, 0) || m.supersedes(keyHash{math.MaxUint64 - 1, 1}, 0) {
		t.Error("a record is superseded by another key")
	}
}
