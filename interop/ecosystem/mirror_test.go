package ecosystem

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-io/klamm/internal/rig"
)

// With no lag allowed, the offset at the end of a partition is translated exactly, by the next flush.
const mirrorProperties = `
clusters=kafka,tested
kafka.bootstrap.servers=%s
tested.bootstrap.servers=%s
kafka->tested.enabled=true
tested->kafka.enabled=true
sync.group.offsets.enabled=true
offset.lag.max=0
emit.checkpoints.interval.seconds=1
sync.group.offsets.interval.seconds=1
kafka.offset.flush.interval.ms=2000
tested.offset.flush.interval.ms=2000
replication.factor=1
checkpoints.topic.replication.factor=1
heartbeats.topic.replication.factor=1
offset-syncs.topic.replication.factor=1
config.storage.replication.factor=1
offset.storage.replication.factor=1
status.storage.replication.factor=1
`

func TestMirrorMakerCopiesTopicsAndGroupOffsetsBothWays(t *testing.T) {
	skipUnlessSlow(t)
	classpath := install(t, "mirror")
	kafka, _ := startBroker(t, rig.StartKafka)
	tested, _ := startBroker(t, rig.Start)
	flows := []*flow{{name: "kafka", source: kafka, target: tested}, {name: "tested", source: tested, target: kafka}}
	for _, f := range flows {
		f.source.createTopic("orders", 3, map[string]*string{"retention.ms": new("123456789")})
		f.source.write("orders", numbers(0, 300))
		// With the first records gone, a copy's offsets are not the original's.
		deleted, err := f.source.admin.DeleteRecords(t.Context(), offsets{0: 10, 1: 20, 2: 30}.in("orders"))
		must(t, errors.Join(err, deleted.Error()))
		f.commitAll()
	}
	properties := writeConfig(t, "mirror.properties", mirrorProperties, kafka.bootstrap(), tested.bootstrap())
	startProgram(t, "mirror", java(t, classpath, "org.apache.kafka.connect.mirror.MirrorMaker", properties)...)

	for _, f := range flows {
		f.awaitCopy(offsets{0: 90, 1: 80, 2: 70})
		f.source.write("orders", numbers(300, 450))
		f.commitAll()
		f.awaitCopy(offsets{0: 140, 1: 130, 2: 120})
		f.awaitConfig("retention.ms", "123456789")
	}
}

// flow copies the topic "orders", and the offsets of a group that has the source's name.
type flow struct {
	name           string
	source, target *brokers
}

func (f *flow) copy() string { return f.name + ".orders" }

func (f *flow) commitAll() {
	t := f.source.t
	t.Helper()
	ends := f.source.highWatermarks("orders").in("orders")
	eventually(t, func(ctx context.Context) error { return f.source.admin.CommitAllOffsets(ctx, f.name, ends) })
}

// awaitCopy returns once the target has the source's records, which end at the given offsets, and its group is there too.
func (f *flow) awaitCopy(ends offsets) {
	t := f.source.t
	t.Helper()
	got := f.target.awaitCommitted(f.copy(), int(ends.sum()))
	must(t, same("the records of "+f.copy(), contents(got), contents(f.source.readCommitted("orders"))))
	f.target.awaitGroup(f.name, f.copy(), ends)
}

func (f *flow) awaitConfig(key, want string) {
	f.target.t.Helper()
	eventually(f.target.t, func(ctx context.Context) error {
		topics, err := f.target.admin.DescribeTopicConfigs(ctx, f.copy())
		var got string
		for _, topic := range topics {
			for _, config := range topic.Configs {
				if config.Key == key {
					got = config.MaybeValue()
				}
			}
		}
		return errors.Join(err, same(key+" of "+f.copy(), got, want))
	})
}

// contents returns, by partition, all that a copy keeps of each record.
func contents(records []*kgo.Record) map[int32][]string {
	partitions := map[int32][]string{}
	for _, r := range records {
		partitions[r.Partition] = append(partitions[r.Partition], fmt.Sprintf("%q %q %q %d", r.Key, r.Value, r.Headers, r.Timestamp.UnixMilli()))
	}
	return partitions
}
