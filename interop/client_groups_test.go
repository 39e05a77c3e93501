package interop

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/client"
)

// TestClientProtocols runs klamm's own client in consumer groups (KIP-848) and share groups (KIP-932).
// Each scenario names its topics and its group after itself.
func TestClientProtocols(t *testing.T) {
	if strings.HasPrefix(os.Getenv("KLAMM_TEST_BROKER"), "kafka-2.") {
		t.Skip("Kafka 2 has only the classic protocol")
	}
	b := startBrokerWith(t, map[string]string{
		"group.consumer.min.heartbeat.interval.ms": "100",
		"group.share.min.heartbeat.interval.ms":    "100",
		"group.share.min.record.lock.duration.ms":  "1000",
	})
	for name, scenario := range map[string]func(*testing.T, *broker, string){
		"converts-a-classic-group":    convertsAClassicGroup,
		"restarts-a-static-member":    restartsAStaticMember,
		"describes-features":          describesFeatures,
		"shares-a-partition":          sharesAPartition,
		"settles-each-way":            settlesEachWay,
		"renews-locks":                renewsLocks,
		"passes-transaction-markers":  passesTransactionMarkers,
		"administers-a-shared-offset": administersASharedOffset,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, b, name)
		})
	}
}

// configureGroup gives a group fast heartbeats and other settings, and waits until the broker shows them.
func (b *broker) configureGroup(t *testing.T, group string, changes ...client.ConfigChange) *client.Admin {
	t.Helper()
	admin := b.newAdmin(t)
	changes = append(changes, client.SetConfig("consumer.heartbeat.interval.ms", "200"), client.SetConfig("share.heartbeat.interval.ms", "200"))
	must(t, admin.AlterGroupConfigs(bounded(t), group, changes...))
	eventually(t, func() error {
		configs, err := admin.GroupConfigs(bounded(t), group)
		own := slices.DeleteFunc(configs[group], func(c client.Config) bool { return c.Source != client.SourceGroup })
		return errors.Join(err, equal("settings of the group's own", len(own), len(changes)))
	})
	return admin
}

// awaitBalance waits until a group of the given type is stable, with each member holding the same number of partitions.
func awaitBalance(t *testing.T, admin *client.Admin, name string, kind client.GroupType, members, each int) (group client.GroupInfo) {
	t.Helper()
	eventually(t, func() (err error) {
		group, err = admin.DescribeGroup(bounded(t), name)
		err = errors.Join(err, equal("type", group.Type, kind), equal("state", group.State, "Stable"), equal("members", len(group.Members), members))
		for _, m := range group.Members {
			err = errors.Join(err, equal("partitions of "+m.ID, len(m.Assignment), each))
		}
		return err
	})
	return group
}

func convertsAClassicGroup(t *testing.T, b *broker, name string) {
	tp, admin := b.createTopic(t, name, 6), b.configureGroup(t, name)
	start := func(cfg client.ConsumerConfig) *member {
		cfg.Group = name
		return join(t, configured{consumer: b.newConsumer(t, cfg)}, tp)
	}
	b.write(t, tp, 5)
	old := start(client.ConsumerConfig{Topics: []string{name}})
	awaitRecords(t, tp.records(), old)

	named := start(client.ConsumerConfig{Topics: []string{name}, Protocol: client.ProtocolConsumer, ServerAssignor: client.AssignRange})
	b.write(t, tp, 5)
	group := awaitBalance(t, admin, name, client.GroupConsumer, 2, 3)
	must(t, errors.Join(equal("assignor", group.Assignor, "range"), equal("assignment epoch", group.AssignmentEpoch, group.Epoch),
		equal("just one member is classic", group.Members[0].Classic, !group.Members[1].Classic)))
	for _, m := range group.Members {
		must(t, errors.Join(equal("target", fmt.Sprint(m.Target), fmt.Sprint(m.Assignment)), equal("epoch", m.Epoch, group.Epoch)))
	}

	matching := start(client.ConsumerConfig{Pattern: regexp.MustCompile("^" + name), Protocol: client.ProtocolConsumer})
	b.write(t, tp, 5)
	awaitBalance(t, admin, name, client.GroupConsumer, 3, 2)
	awaitRecords(t, tp.records(), old, named, matching)
	must(t, equal("deliveries", len(old.records())+len(named.records())+len(matching.records()), len(tp.records())))

	old.leave()
	b.write(t, tp, 5)
	awaitBalance(t, admin, name, client.GroupConsumer, 2, 3)
	awaitRecords(t, tp.records(), old, named, matching)
	mustBe(t, admin.SetOffsets(bounded(t), name, client.Offsets{{Topic: name}: 0}), client.ErrGroupNotEmpty)

	named.leave()
	matching.leave()
	lags, err := admin.Lag(bounded(t), name)
	must(t, err)
	must(t, errors.Join(equal("members left", len(lags[0].Members), 0), equal("partitions", len(lags[0].Partitions), 6)))
}

func restartsAStaticMember(t *testing.T, b *broker, name string) {
	tp, admin := b.createTopic(t, name, 4), b.configureGroup(t, name)
	cfg := client.ConsumerConfig{Group: name, Topics: []string{name}, Protocol: client.ProtocolConsumer}
	bystander := join(t, configured{consumer: b.newConsumer(t, cfg)}, tp)
	cfg.InstanceID = "static"
	before := b.newConsumer(t, cfg)
	first := join(t, configured{consumer: before}, tp)
	epoch := awaitBalance(t, admin, name, client.GroupConsumer, 2, 2).Epoch
	awaitRecords(t, b.write(t, tp, 5), bystander, first)
	assignment := fmt.Sprint(before.Assignment())

	first.leave()
	b.write(t, tp, 5)
	after := b.newConsumer(t, cfg)
	take(t, after, 10)
	must(t, errors.Join(equal("assignment after the restart", fmt.Sprint(after.Assignment()), assignment),
		equal("epoch after the restart", awaitBalance(t, admin, name, client.GroupConsumer, 2, 2).Epoch, epoch)))
}

func describesFeatures(t *testing.T, b *broker, _ string) {
	admin := b.newAdmin(t)
	features, err := admin.Features(bounded(t))
	must(t, err)
	if want := (client.Feature{Name: "group.version", Level: 1, MaxLevel: 1}); !slices.Contains(features, want) {
		t.Errorf("the features are %+v, without %+v", features, want)
	}
	must(t, admin.UpdateFeatures(bounded(t), client.FeatureUpdate{Name: "group.version", Level: 1}))
	mustBe(t, admin.UpdateFeatures(bounded(t), client.FeatureUpdate{Name: "group.version", Level: 0}), kerr.InvalidUpdateVersion)
}
