package config

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxValueBytes is the longest value that every version of the protocol can carry.
const maxValueBytes = 1<<15 - 1

// A key is one row of the table.
type key struct {
	name     string
	def      string
	optional bool // It has no default, and is described as null until it is set.
	value    value
	doc      string

	byMechanism bool // It may have the prefix of a SASL mechanism, after that of a listener.
	ownLimit    bool // For a listener, it does not fall back on the node's key of the same name.

	// broker is the key's names at broker level, strongest first: for a topic or group key, those that set
	// its default. Only the first of a topic key's can change at run time.
	broker []alias
}

// A section is a part of the table, under its heading in the reference page.
type section struct {
	title string
	keys  []key
}

func allKeys(sections []section) []key {
	parts := make([][]key, len(sections))
	for i, s := range sections {
		parts[i] = s.keys
	}
	return slices.Concat(parts...)
}

// withOwnNames makes each key's name the strongest under which it is set at broker level.
func withOwnNames(keys []key) []key {
	for i := range keys {
		keys[i].broker = append(named(keys[i].name), keys[i].broker...)
	}
	return keys
}

// An alias is a name under which a key is set at broker level.
type alias struct {
	name string
	unit time.Duration // If set, the alias counts in this unit and the key in milliseconds.
}

func named(name string) []alias { return []alias{{name: name}} }

// toKey converts a value of the alias to the key's own unit.
func (a alias) toKey(text string) (string, error) {
	if a.unit == 0 {
		return text, nil
	}
	n, err := bounds{-1, maxInt}.parse(text)
	return strconv.FormatInt(max(n*a.unit.Milliseconds(), -1), 10), err
}

// fromKey converts a valid value of the key to the alias's unit, rounding up.
func (a alias) fromKey(text string) string {
	ms, err := strconv.ParseInt(text, 10, 64)
	if a.unit == 0 || err != nil || ms <= 0 {
		return text
	}
	return strconv.FormatInt(min((ms-1)/a.unit.Milliseconds()+1, maxInt), 10)
}

// store checks a value that was set under the alias, and fills the key's field with it.
func (k *key) store(a alias, text string) (string, error) {
	if len(text) > maxValueBytes && !k.sensitive() { // A secret is never sent, and may be a long chain of certificates.
		return "", fmt.Errorf("is longer than %d bytes", maxValueBytes)
	}
	text, err := a.toKey(strings.TrimSpace(text))
	if err != nil {
		return "", err
	}
	return k.value.set(text)
}

// layers is the places where a value may be set. Any may be nil.
type layers struct {
	topic   map[string]string
	group   map[string]string
	dynamic Dynamic
	static  map[string]string
}

// A candidate is a value that some layer holds for a key.
type candidate struct {
	alias
	text   string
	source kmsg.ConfigSource
}

// candidates yields the key's values, strongest first, and its default last.
func (k *key) candidates(from layers) iter.Seq[candidate] {
	return func(yield func(candidate) bool) {
		own := alias{name: k.name}
		if text, ok := from.topic[k.name]; ok && !yield(candidate{own, text, kmsg.ConfigSourceDynamicTopicConfig}) {
			return
		}
		if text, ok := from.group[k.name]; ok && !yield(candidate{own, text, kmsg.ConfigSourceGroupConfig}) {
			return
		}
		for _, layer := range [...]struct {
			values map[string]string
			source kmsg.ConfigSource
		}{
			{from.dynamic.Broker, kmsg.ConfigSourceDynamicBrokerConfig},
			{from.dynamic.Cluster, kmsg.ConfigSourceDynamicDefaultBrokerConfig},
			{from.static, kmsg.ConfigSourceStaticBrokerConfig},
		} {
			for _, a := range k.broker {
				if text, ok := layer.values[a.name]; ok && !yield(candidate{a, text, layer.source}) {
					return
				}
			}
		}
		if len(k.broker) > 0 {
			own = k.broker[0]
		}
		if !k.optional {
			yield(candidate{own, k.def, kmsg.ConfigSourceDefaultConfig})
		}
	}
}

// resolve fills the key's field with its strongest valid value, and returns that value.
// ok is false for an optional key that is not set.
func (k *key) resolve(from layers) (text string, source kmsg.ConfigSource, ok bool) {
	for c := range k.candidates(from) {
		if text, err := k.store(c.alias, c.text); err == nil {
			return text, c.source, true
		}
	}
	return "", kmsg.ConfigSourceDefaultConfig, false
}

func resolveAll(keys []key, from layers) {
	for i := range keys {
		keys[i].resolve(from)
	}
}

// findKey returns the key of that name, or nil.
func findKey(keys []key, name string) *key {
	for i := range keys {
		if keys[i].name == name {
			return &keys[i]
		}
	}
	return nil
}

// findAlias returns the key that a broker-level name sets, or nil.
func findAlias(keys []key, name string) (*key, alias) {
	for i := range keys {
		for _, a := range keys[i].broker {
			if a.name == name {
				return &keys[i], a
			}
		}
	}
	return nil, alias{}
}
