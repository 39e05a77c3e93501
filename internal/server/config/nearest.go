package config

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxNameBytes bounds the work of finding the nearest key. No key is nearly as long.
const maxNameBytes = 100

// nearest returns the known name that is most like name, and whether name could be a slip for it.
func nearest(name string, known []string) (best string, likely bool) {
	name = strings.ToLower(name[:min(len(name), maxNameBytes)])
	name = strings.NewReplacer("_", ".", "-", ".").Replace(name)
	least := maxInt
	for _, k := range known {
		if distance := levenshtein.ComputeDistance(name, k); distance < least {
			best, least = k, distance
		}
	}
	return best, least <= len(best)/6
}

// brokerNames lists the names under which keys are set at broker level.
func brokerNames(keys []key) []string {
	var names []string
	for _, k := range keys {
		for _, a := range k.broker {
			names = append(names, a.name)
		}
	}
	return names
}

// ownNames lists the names of keys.
func ownNames(keys []key) []string {
	names := make([]string, len(keys))
	for i, k := range keys {
		names[i] = k.name
	}
	return names
}
