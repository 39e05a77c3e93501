// Package harness holds what the benchmarks of the broker, the client and the commands share: their flags and records, the
// choice of rows by name, and the form of a report.
package harness

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// KeyBytes is how much of an event is its key.
const KeyBytes = 10

var states = []string{"created", "paid", "packed", "shipped", "delivered", "returned"}

// AppendEvent adds size bytes: a key, and a value that looks like JSON, so that it compresses as such data does.
func AppendEvent(dst []byte, random *rand.Rand, size int) []byte {
	end := len(dst) + size
	dst = fmt.Appendf(dst, "k%09d", random.IntN(1e9))
	for len(dst) < end {
		dst = fmt.Appendf(dst, `{"order":%d,"customer":"%08x","state":%q,"cents":%d,"currency":"EUR"}`,
			random.IntN(1e8), random.Uint32(), states[random.IntN(len(states))], random.IntN(1e5))
	}
	return dst[:end]
}

// Join returns the list that makes Choose return all.
func Join[T fmt.Stringer](all []T) string {
	var names []string
	for _, item := range all {
		names = append(names, item.String())
	}
	return strings.Join(names, ",")
}

// Choose returns the items that a comma-separated list names, in the order of all. An empty list names all.
func Choose[T fmt.Stringer](kind string, all []T, list string) ([]T, error) {
	names := strings.Split(cmp.Or(list, Join(all)), ",")
	for _, name := range names {
		if !slices.ContainsFunc(all, func(item T) bool { return item.String() == name }) {
			return nil, fmt.Errorf("unknown %s %q; choose from %s", kind, name, Join(all))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !slices.Contains(names, item.String()) }), nil
}
