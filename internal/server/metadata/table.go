package metadata

import (
	"encoding/binary"

	"github.com/tidwall/btree"
)

// A sealedTree holds a pointer to a B-tree. The compiler builds a generic type anew in each package that can reach it
// through a field or an inlined call, so trees in plain sight would add a third to the time of building the tests.
type sealedTree any

// table is a map in order of key, whose copies share all that neither changes. The zero value is empty.
type table[V any] struct{ tree sealedTree }

func (t table[V]) get(key string) (value V, ok bool) {
	value, ok = treeGet(t.tree, key).(V)
	return value, ok
}

func (t *table[V]) set(key string, value V) { t.tree = treeSet(t.tree, key, value) }
func (t *table[V]) delete(key string)       { treeDelete(t.tree, key) }
func (t table[V]) len() int                 { return treeLen(t.tree) }

// from yields the entries whose keys do not sort before first.
func (t table[V]) from(first string, yield func(string, V) bool) {
	treeAscend(t.tree, first, func(key string, value any) bool { return yield(key, value.(V)) })
}

func (t table[V]) all(yield func(string, V) bool) { t.from("", yield) }

// fork lets t be changed without affecting the table that it was copied from.
func (t *table[V]) fork() { t.tree = treeCopy(t.tree) }

// numberKey sorts as its number does.
func numberKey(n uint64) string {
	var key [8]byte
	binary.BigEndian.PutUint64(key[:], n)
	return string(key[:])
}

// brokerKey sorts as its id does, from [AllBrokers] up.
func brokerKey(id int32) string { return numberKey(uint64(id) + 1) }

func brokerOf(key string) int32 { return int32(binary.BigEndian.Uint64([]byte(key)) - 1) }

// unseal returns a new tree for nil.
func unseal(tree sealedTree) *btree.Map[string, any] {
	if tree == nil {
		return new(btree.Map[string, any])
	}
	return tree.(*btree.Map[string, any])
}

//go:noinline
func treeGet(tree sealedTree, key string) any {
	value, _ := unseal(tree).Get(key)
	return value
}

//go:noinline
func treeSet(tree sealedTree, key string, value any) sealedTree {
	m := unseal(tree)
	m.Set(key, value)
	return m
}

//go:noinline
func treeDelete(tree sealedTree, key string) { unseal(tree).Delete(key) }

//go:noinline
func treeLen(tree sealedTree) int { return unseal(tree).Len() }

//go:noinline
func treeAscend(tree sealedTree, first string, yield func(string, any) bool) {
	unseal(tree).Ascend(first, yield)
}

//go:noinline
func treeCopy(tree sealedTree) sealedTree {
	own := *unseal(tree) // Copy also writes to its receiver, which others may be reading.
	return own.Copy()
}
