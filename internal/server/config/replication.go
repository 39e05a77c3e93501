package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/wire"
)

const cordonKey = "cordoned.log.dirs"

// tuning is the settings of a node that are not defaults for topics, and yet change at run time.
type tuning struct {
	leaderRate, followerRate int64
	cordoned                 []string
}

func (t *tuning) keys() []key {
	return withOwnNames([]key{
		{
			name: "leader.replication.throttled.rate", def: unlimited, value: number(&t.leaderRate, 0, maxLong),
			doc: "The bytes a second that the node sends of the partitions in `leader.replication.throttled.replicas`, to followers that are not in sync.",
		},
		{
			name: "follower.replication.throttled.rate", def: unlimited, value: number(&t.followerRate, 0, maxLong),
			doc: "The bytes a second that the node takes of the partitions in `follower.replication.throttled.replicas`, while it is not in sync.",
		},
		{
			name: cordonKey, value: list{"empty, `*` or the data folder", keep(&t.cordoned)},
			doc: "If it is not empty, new replicas go to other brokers (KIP-1066), and those that the node has stay. Where too few others are up to make up a replication factor, klamm uses the node all the same, and Kafka refuses.",
		},
	})
}

func tuningOf(static map[string]string, dyn Dynamic) tuning {
	var t tuning
	resolveAll(t.keys(), layers{dynamic: dyn, static: static})
	return t
}

// Throttles returns the bytes a second that throttled replicas may be sent and may take, or math.MaxInt64.
func (c *Config) Throttles(dyn Dynamic) (leader, follower int64) {
	t := tuningOf(c.static, dyn)
	return t.leaderRate, t.followerRate
}

// checkCordon checks that cordoned.log.dirs names nothing but this node's folder.
func (c *Config) checkCordon(dirs []string) error {
	for _, dir := range dirs {
		if dir != "*" && !sameFolder(dir, c.LogDir) {
			return fmt.Errorf("%s names %.200q, but the data folder is %q; name that, or *", cordonKey, dir, c.LogDir)
		}
	}
	return nil
}

func sameFolder(a, b string) bool {
	a, errA := filepath.Abs(a)
	b, errB := filepath.Abs(b)
	return errA == nil && errB == nil && a == b
}

// checkFolders checks the folders that are named in changes to the run-time settings of a broker or, if that is
// negative, of the cluster. Only a node itself knows its folder.
func (c *Config) checkFolders(broker int32, changes []Change) error {
	for _, change := range changes {
		removes := change.Op == kmsg.IncrementalAlterConfigOpDelete || change.Op == kmsg.IncrementalAlterConfigOpSubtract
		if change.Name != cordonKey || change.Value == nil || removes {
			continue
		}
		switch dirs := splitList(*change.Value); {
		case broker == c.NodeID:
			return withCode(kerr.InvalidRequest, c.checkCordon(dirs))
		case broker < 0:
			return wire.Errorf(kerr.InvalidRequest, "%s cannot be a default of the cluster; set it for one broker", cordonKey)
		case len(dirs) > 0 && !slices.Equal(dirs, []string{"*"}):
			return wire.Errorf(kerr.InvalidRequest, "only broker %d knows its folder; ask that broker, or set %s to *", broker, cordonKey)
		}
	}
	return nil
}

// Replication is the settings on which the controller's decisions about one topic on one broker depend.
type Replication struct {
	MinISR       int // 0 if min.insync.replicas is set nowhere.
	Unclean      bool
	WriteCaching bool
	Cordoned     bool
}

// ControllerDefaults returns those of the node's static settings that ReplicationOf reads, or nil if it has none.
func (c *Config) ControllerDefaults() map[string]string {
	names := []string{cordonKey}
	for _, k := range new(Topic).safetyKeys() {
		names = append(names, k.broker[0].name)
	}
	var defaults map[string]string
	for _, name := range names {
		if text, ok := c.static[name]; ok {
			if defaults == nil {
				defaults = map[string]string{}
			}
			defaults[name] = text
		}
	}
	return defaults
}

// ReplicationOf resolves a topic's overrides against a broker's ControllerDefaults and run-time settings.
func ReplicationOf(static map[string]string, dyn Dynamic, overrides map[string]string) Replication {
	if len(static)+len(dyn.Broker)+len(dyn.Cluster)+len(overrides) == 0 {
		return Replication{}
	}
	var t Topic
	for _, k := range t.safetyKeys() {
		k.optional = true // So that a key that is set nowhere leaves its field zero.
		k.resolve(layers{topic: overrides, dynamic: dyn, static: static})
	}
	return Replication{
		MinISR: t.minInSyncReplicas, Unclean: t.uncleanLeaderElection, WriteCaching: t.WriteCaching,
		Cordoned: len(tuningOf(static, dyn).cordoned) > 0,
	}
}

// ThrottledReplicas is a set of a topic's replicas: empty, "*" for all, or ",PARTITION:BROKER,...," for some.
type ThrottledReplicas string

// Has reports whether the set holds that broker's replica of the partition.
func (r ThrottledReplicas) Has(partition, broker int32) bool {
	if r == "" || r == "*" {
		return r == "*"
	}
	return strings.Contains(string(r), ","+replicaName(partition, broker)+",")
}

func replicaName(partition, broker int32) string {
	return strconv.Itoa(int(partition)) + ":" + strconv.Itoa(int(broker))
}

func throttledReplicas(to *ThrottledReplicas) value {
	return list{"PARTITION:BROKER pairs, or `*`", func(items []string) error {
		if len(items) == 0 || slices.Equal(items, []string{"*"}) {
			*to = ThrottledReplicas(strings.Join(items, ""))
			return nil
		}
		names := make([]string, len(items))
		for i, item := range items {
			left, right, _ := strings.Cut(item, ":")
			partition, errLeft := strconv.ParseUint(left, 10, 31)
			broker, errRight := strconv.ParseUint(right, 10, 31)
			if errLeft != nil || errRight != nil {
				return errors.New("must be PARTITION:BROKER pairs with commas between, or *")
			}
			names[i] = replicaName(int32(partition), int32(broker))
		}
		*to = ThrottledReplicas("," + strings.Join(names, ",") + ",")
		return nil
	}}
}
