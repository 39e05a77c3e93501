package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

// ValidateTopic checks a topic's overrides. Its error is an INVALID_CONFIG.
func ValidateTopic(overrides map[string]string) error {
	var t Topic
	if err := checkEach(overrides, t.keys(), topicKey); err != nil {
		return err
	}
	return withCode(kerr.InvalidConfig, t.check())
}

// checkEach fills the keys' fields from the overrides of a topic or a group, up to the first that is not valid.
func checkEach(overrides map[string]string, keys []key, find func([]key, string) (*key, error)) error {
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		k, err := find(keys, name)
		if err != nil {
			return err
		}
		if _, err := k.store(alias{}, overrides[name]); err != nil {
			return withCode(kerr.InvalidConfig, invalid(name, overrides[name], err))
		}
	}
	return nil
}

// ValidateBroker checks the settings made at run time for one node, or for the cluster.
// Its error is an INVALID_REQUEST, as in Kafka.
func ValidateBroker(values map[string]string) error {
	var t Topic
	keys := dynamicKeys(&t)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		k, err := dynamicKey(keys, name)
		if err != nil {
			return err
		}
		if k.sensitive() && placeholder.MatchString(values[name]) { // Resolving it would let a client read the node's files.
			return wire.Errorf(kerr.InvalidRequest, "%s %v", name, errPlaceholder)
		}
		if err := k.checkBroker(k.broker[0], values[name]); err != nil {
			return withCode(kerr.InvalidRequest, err)
		}
	}
	return withCode(kerr.InvalidRequest, t.check())
}

func withCode(code *kerr.Error, err error) error {
	if err == nil {
		return nil
	}
	return wire.Errorf(code, "%v", err)
}

// checkBroker checks a value that is set at broker level.
func (k *key) checkBroker(a alias, text string) error {
	stored, err := k.store(a, text)
	if err == nil && k.name == "retention.ms" && stored == "0" {
		err = errors.New("would delete every topic's records at once; for no limit, use -1")
	}
	switch {
	case err == nil:
		return nil
	case k.sensitive():
		return fmt.Errorf("%s %w", a.name, err)
	}
	return invalid(a.name, text, err)
}

// check compares the fields that depend on each other, where both are filled.
func (t *Topic) check() error {
	if t.MaxCompactionLagMs > 0 && t.MinCompactionLagMs > t.MaxCompactionLagMs {
		return errors.New("min.compaction.lag.ms must not be above max.compaction.lag.ms")
	}
	return nil
}

// topicKey finds a key by the name that topics use.
func topicKey(keys []key, name string) (*key, error) {
	if k := findKey(keys, name); k != nil {
		return k, nil
	}
	return nil, wire.Errorf(kerr.InvalidConfig, "unknown topic config %.200q; the nearest known one is %s", name, nearestOverride(keys, name))
}

// staticKeys are those that are read once, at the start.
func staticKeys() []key { return slices.Concat(new(draft).keys(), protocolKeys(), new(Group).keys()) }

// dynamicKeys are those that change at broker level while the node runs.
func dynamicKeys(t *Topic) []key {
	return slices.Concat(t.keys(), new(tuning).keys(), new(Live).keys())
}

// dynamicKey finds a key by the name under which it changes at broker level.
func dynamicKey(keys []key, name string) (*key, error) {
	k, a := findAlias(keys, name)
	if k != nil && a == k.broker[0] {
		return k, nil
	}
	if k != nil {
		return nil, wire.Errorf(kerr.InvalidRequest, "%s cannot change while the node runs; change %s instead", name, k.broker[0].name)
	}
	if k := findScoped(liveScopedKeys(), name); k != nil {
		return k, nil
	}
	if findKey(liveScopedKeys(), name) != nil {
		return nil, wire.Errorf(kerr.InvalidRequest, "%s changes at run time for one listener; put %sNAME. before it, in lower case", name, listenerPrefix)
	}
	if k, _ := findAlias(staticKeys(), name); k != nil || findScoped(scopedKeys(), name) != nil {
		return nil, wire.Errorf(kerr.InvalidRequest, "%s cannot change while the node runs; set it where the node starts, and restart", name)
	}
	if family := findIgnored(name); family != nil {
		return nil, wire.Errorf(kerr.InvalidRequest, "%.200q would have no effect, because %s", name, family.because)
	}
	best, _ := nearestAtBroker(keys, name)
	return nil, wire.Errorf(kerr.InvalidRequest, "unknown broker config %.200q; the nearest that can change is %s", name, best)
}

// A Change is one step of an IncrementalAlterConfigs request.
type Change struct {
	Name  string
	Op    kmsg.IncrementalAlterConfigOp
	Value *string // Only a deletion may have none.
}

// AlterTopic returns a topic's overrides after the changes, checked. It leaves current as it is.
// To replace every override, pass nil as current.
func (c *Config) AlterTopic(dyn Dynamic, current map[string]string, changes []Change) (map[string]string, error) {
	next, err := alter(current, changes, layers{dynamic: dyn, static: c.static}, new(Topic).keys(), topicKey)
	if err != nil {
		return nil, err
	}
	return next, ValidateTopic(next)
}

// AlterBroker is AlterTopic for the run-time settings of a node, which inherits the cluster's
// defaults, or for those defaults themselves, where inherited is nil.
func (c *Config) AlterBroker(inherited, current map[string]string, changes []Change) (map[string]string, error) {
	next, err := alter(current, changes, layers{dynamic: Dynamic{Cluster: inherited}, static: c.static}, dynamicKeys(new(Topic)), dynamicKey)
	if err != nil {
		return nil, err
	}
	return next, ValidateBroker(next)
}

func alter(current map[string]string, changes []Change, below layers, keys []key, find func([]key, string) (*key, error)) (map[string]string, error) {
	next := map[string]string{}
	maps.Copy(next, current)
	seen := map[string]bool{}
	for _, change := range changes {
		if seen[change.Name] {
			return nil, wire.Errorf(kerr.InvalidRequest, "%.200q is changed twice in one request", change.Name)
		}
		seen[change.Name] = true
		if change.Op == kmsg.IncrementalAlterConfigOpDelete {
			delete(next, change.Name)
			continue
		}
		k, err := find(keys, change.Name)
		if err != nil {
			return nil, err
		}
		old, ok := current[change.Name]
		if !ok {
			old, _, _ = k.resolve(below)
		}
		if next[change.Name], err = change.apply(k, old); err != nil {
			return nil, err
		}
	}
	return next, nil
}

// apply returns the value that the change makes of old.
func (c Change) apply(k *key, old string) (string, error) {
	switch {
	case c.Value == nil:
		return "", wire.Errorf(kerr.InvalidRequest, "%s has no value; to return to the default, delete it", c.Name)
	case len(*c.Value) > maxValueBytes:
		return "", wire.Errorf(kerr.InvalidConfig, "%s is longer than %d bytes", c.Name, maxValueBytes)
	case c.Op == kmsg.IncrementalAlterConfigOpSet:
		return *c.Value, nil
	case c.Op != kmsg.IncrementalAlterConfigOpAppend && c.Op != kmsg.IncrementalAlterConfigOpSubtract:
		return "", wire.Errorf(kerr.InvalidRequest, "unknown operation %d on %s", c.Op, c.Name)
	case k.value.configType() != kmsg.ConfigTypeList:
		return "", wire.Errorf(kerr.InvalidConfig, "%s is not a list, so it can only be set or deleted", c.Name)
	case c.Op == kmsg.IncrementalAlterConfigOpAppend:
		return strings.Join(splitList(old+","+*c.Value), ","), nil
	}
	gone := map[string]bool{}
	for _, item := range splitList(*c.Value) {
		gone[item] = true
	}
	left := slices.DeleteFunc(splitList(old), func(item string) bool { return gone[item] })
	return strings.Join(left, ","), nil
}
