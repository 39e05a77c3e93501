package config

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An Entry is one key as DescribeConfigs and CreateTopics report it.
type Entry struct {
	Name      string
	Value     *string // The effective value. Nil if there is none, or if it is sensitive.
	Source    kmsg.ConfigSource
	Type      kmsg.ConfigType
	Doc       string
	ReadOnly  bool
	Sensitive bool
	Synonyms  []Synonym // Every value that applies, strongest first.
}

// A Synonym is a value that is set for a key at some level. Value is empty if the key is sensitive.
type Synonym struct {
	Name, Value string
	Source      kmsg.ConfigSource
}

// TopicDescriber lists the settings of any number of topics, and works out only once those that they inherit.
// It is for one goroutine.
type TopicDescriber struct {
	keys      []key   // Sorted by name.
	inherited []Entry // For each of those.
	from      layers
}

// TopicDescriber returns one for the given defaults.
func (c *Config) TopicDescriber(dyn Dynamic) *TopicDescriber {
	d := &TopicDescriber{keys: new(Topic).keys(), from: layers{dynamic: dyn, static: c.static}}
	slices.SortFunc(d.keys, func(a, b key) int { return strings.Compare(a.name, b.name) })
	for i := range d.keys {
		d.inherited = append(d.inherited, d.keys[i].describe(d.from))
	}
	return d
}

// Describe lists a topic's settings, sorted by name. Topics share what the entries point to.
func (d *TopicDescriber) Describe(overrides map[string]string) []Entry {
	entries, from := make([]Entry, 0, len(d.keys)), d.from
	from.topic = overrides
	for i, e := range d.inherited {
		if _, set := overrides[e.Name]; set {
			e = d.keys[i].describe(from)
		}
		if e.Value != nil {
			entries = append(entries, e)
		}
	}
	return entries
}

// DescribeGroup lists a group's settings, sorted by name.
func (c *Config) DescribeGroup(overrides map[string]string) []Entry {
	from := layers{group: c.groups.clamp(overrides), static: c.static}
	var entries []Entry
	for _, k := range new(Group).keys() {
		if e := k.describe(from); e.Value != nil {
			entries = append(entries, e)
		}
	}
	return sortEntries(entries)
}

// DescribeBroker lists this node's settings, sorted by name. A key with several names is listed
// under each, with its effective value in that name's unit.
func (c *Config) DescribeBroker(dyn Dynamic) []Entry {
	from := layers{dynamic: dyn, static: c.static}
	var entries []Entry
	for _, k := range staticKeys() {
		for _, a := range k.broker {
			entries = append(entries, k.describeAs(a, from, true))
		}
	}
	for _, k := range dynamicKeys(new(Topic)) {
		for i, a := range k.broker {
			entries = append(entries, k.describeAs(a, from, i > 0))
		}
	}
	live := c.Live(dyn)
	for i := range entries {
		if n, ok := map[string]int{maxConnectionsKey: live.MaxConnections, perIPKey: live.MaxConnectionsPerIP}[entries[i].Name]; ok {
			entries[i].Value = new(strconv.Itoa(n)) // Their defaults follow from the machine.
		}
	}
	return sortEntries(append(entries, describeScoped(from)...))
}

// describeScoped lists the settings that are made for one listener.
func describeScoped(from layers) (entries []Entry) {
	all, live, seen := scopedKeys(), liveScopedKeys(), map[string]bool{}
	for _, values := range []map[string]string{from.static, from.dynamic.Cluster, from.dynamic.Broker} {
		for name := range values {
			if k := findScoped(all, name); k != nil && !seen[name] {
				seen[name] = true
				entries = append(entries, k.describeAs(k.broker[0], from, findScoped(live, name) == nil))
			}
		}
	}
	return entries
}

// DescribeCluster lists the defaults that were set at run time for every node, sorted by name.
func (c *Config) DescribeCluster(dyn Dynamic) []Entry {
	return slices.DeleteFunc(c.DescribeBroker(Dynamic{Cluster: dyn.Cluster}), func(e Entry) bool {
		_, set := dyn.Cluster[e.Name]
		return !set
	})
}

func (k *key) describe(from layers) Entry {
	text, source, ok := k.resolve(from)
	e := Entry{Name: k.name, Source: source, Type: k.value.configType(), Doc: k.doc, Sensitive: k.sensitive()}
	if ok && !e.Sensitive {
		e.Value = &text
	}
	for c := range k.candidates(from) {
		if e.Sensitive {
			c.text = ""
		}
		e.Synonyms = append(e.Synonyms, Synonym{c.name, c.text, c.source})
	}
	return e
}

func (k *key) describeAs(a alias, from layers, readOnly bool) Entry {
	e := k.describe(from)
	e.Name, e.ReadOnly = a.name, readOnly
	if a.unit != 0 {
		e.Value, e.Type = new(a.fromKey(*e.Value)), kmsg.ConfigTypeInt
	}
	return e
}

func sortEntries(entries []Entry) []Entry {
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries
}
