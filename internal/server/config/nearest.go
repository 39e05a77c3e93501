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
	name = looseSpelling.Replace(name)
	least := maxInt
	for _, k := range known {
		if distance := levenshtein.ComputeDistance(name, k); distance < least {
			best, least = k, distance
		}
	}
	return best, least <= len(best)/6
}

// nearestAtBroker is nearest among the names under which keys are set at broker level.
func nearestAtBroker(keys []key, name string) (best string, likely bool) {
	var names []string
	for _, k := range keys {
		for _, a := range k.broker {
			if k.name == name {
				return a.name, true // A topic's key, where its default belongs.
			}
			names = append(names, a.name)
		}
	}
	return nearest(name, names)
}

// nearestOverride is nearest among the names that topics, or groups, use.
func nearestOverride(keys []key, name string) string {
	if k, _ := findAlias(keys, name); k != nil {
		return k.name // The default's name, where the override's belongs.
	}
	names := make([]string, len(keys))
	for i, k := range keys {
		names[i] = k.name
	}
	best, _ := nearest(name, names)
	return best
}
