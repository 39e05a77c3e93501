package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/wire"
)

// maxGroupValueBytes is room for a topic's name, which is the longest value that a group needs.
const maxGroupValueBytes = 255

// A groupLimit is the pair of broker keys that say how far a group may move one of its settings.
type groupLimit struct {
	key                      string
	min, max                 string // Their defaults.
	minAccepted, maxAccepted bounds
}

var groupLimits = [...]groupLimit{
	{"consumer.session.timeout.ms", "45000", "60000", bounds{1, maxInt}, bounds{1, maxInt}},
	{"consumer.heartbeat.interval.ms", "5000", "15000", bounds{1, maxInt}, bounds{1, maxInt}},
	{"consumer.assignment.interval.ms", "0", "15000", bounds{0, maxInt}, bounds{0, maxInt}},
	{"share.session.timeout.ms", "45000", "60000", bounds{1, maxInt}, bounds{1, maxInt}},
	{"share.heartbeat.interval.ms", "5000", "15000", bounds{1, maxInt}, bounds{1, maxInt}},
	{"share.assignment.interval.ms", "0", "15000", bounds{0, maxInt}, bounds{0, maxInt}},
	{"share.record.lock.duration.ms", "15000", "60000", bounds{1000, 30_000}, bounds{30_000, 3_600_000}},
	{"share.delivery.count.limit", "2", "10", bounds{2, 5}, bounds{5, 25}},
	{"share.partition.max.record.locks", "100", "4000", bounds{100, 2000}, bounds{2000, 10_000}},
}

// name returns the broker key of the end that is "min" or "max".
func (l groupLimit) name(end string) string {
	return "group." + strings.Replace(l.key, ".", "."+end+".", 1)
}

// groupRules is what a node's settings say of those of groups.
type groupRules struct {
	defaults Group
	allowed  [len(groupLimits)]bounds
}

func (r *groupRules) limitKeys() []key {
	var keys []key
	for i, l := range groupLimits {
		keys = append(keys,
			key{
				name: l.name("min"), def: l.min, value: number(&r.allowed[i].min, l.minAccepted.min, l.minAccepted.max),
				doc: "The lowest `" + l.key + "` of any group.",
			},
			key{
				name: l.name("max"), def: l.max, value: number(&r.allowed[i].max, l.maxAccepted.min, l.maxAccepted.max),
				doc: "The highest `" + l.key + "` of any group.",
			})
	}
	return keys
}

// check compares the settings of a group, or with no overrides the defaults, to the limits and to each other.
func (r *groupRules) check(static, overrides map[string]string) error {
	var (
		g    Group
		errs []error
	)
	keys, from := g.keys(), layers{group: overrides, static: static}
	resolveAll(keys, from)
	for i, l := range groupLimits {
		k := findKey(keys, l.key)
		text, _, _ := k.resolve(from)
		if _, err := r.allowed[i].parse(text); err != nil {
			name := k.broker[0].name
			if _, own := overrides[k.name]; own {
				name = k.name
			}
			errs = append(errs, invalid(name, text, fmt.Errorf("%w; to allow others, set %s and %s", err, l.name("min"), l.name("max"))))
		}
	}
	if g.ConsumerHeartbeatInterval >= g.ConsumerSessionTimeout {
		errs = append(errs, errors.New("a group's consumer.heartbeat.interval.ms must be below its consumer.session.timeout.ms"))
	}
	if g.ShareHeartbeatInterval >= g.ShareSessionTimeout {
		errs = append(errs, errors.New("a group's share.heartbeat.interval.ms must be below its share.session.timeout.ms"))
	}
	return errors.Join(errs...)
}

// clamp returns a copy of overrides that is within the limits, which may have narrowed since they were set.
func (r *groupRules) clamp(overrides map[string]string) map[string]string {
	clamped := maps.Clone(overrides)
	for i, l := range groupLimits {
		if text, ok := overrides[l.key]; ok {
			if n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil {
				clamped[l.key] = strconv.FormatInt(min(max(n, r.allowed[i].min), r.allowed[i].max), 10)
			}
		}
	}
	return clamped
}

// Group returns the effective settings of a group. With no overrides, it only copies the defaults.
func (c *Config) Group(overrides map[string]string) Group {
	if len(overrides) == 0 {
		return c.groups.defaults
	}
	var g Group
	resolveAll(g.keys(), layers{group: c.groups.clamp(overrides), static: c.static})
	return g
}

// GroupDefaults returns those of the node's static settings that AlterGroup reads.
func (c *Config) GroupDefaults() map[string]string {
	defaults := maps.Clone(c.static)
	maps.DeleteFunc(defaults, func(name, _ string) bool { return !strings.HasPrefix(name, "group.") })
	return defaults
}

// AlterGroup is AlterTopic for a group, under the GroupDefaults of the broker that was asked.
func AlterGroup(static, current map[string]string, changes []Change) (map[string]string, error) {
	keys := new(Group).keys()
	next, err := alter(current, changes, layers{static: static}, keys, groupKey)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(next)) {
		if len(next[name]) > maxGroupValueBytes {
			return nil, wire.Errorf(kerr.InvalidConfig, "%s is longer than %d bytes", name, maxGroupValueBytes)
		}
	}
	if err := checkEach(next, keys, groupKey); err != nil {
		return nil, err
	}
	var rules groupRules
	resolveAll(withOwnNames(rules.limitKeys()), layers{static: static})
	return next, withCode(kerr.InvalidConfig, rules.check(static, next))
}

// groupKey finds a key by the name that groups use.
func groupKey(keys []key, name string) (*key, error) {
	if k := findKey(keys, name); k != nil {
		return k, nil
	}
	if family := findIgnored("group." + name); family != nil {
		return nil, wire.Errorf(kerr.InvalidConfig, "%.200q would have no effect, because %s", name, family.because)
	}
	return nil, wire.Errorf(kerr.InvalidConfig, "unknown group config %.200q; the nearest known one is %s", name, nearestOverride(keys, name))
}
