package interop

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/interop/clients"
)

// briskGroups saves the seconds that members spend waiting for their next heartbeat.
var briskGroups = map[string]string{
	"group.initial.rebalance.delay.ms":         "0",
	"group.consumer.heartbeat.interval.ms":     "200",
	"group.consumer.min.heartbeat.interval.ms": "200",
	"group.share.heartbeat.interval.ms":        "200",
	"group.share.min.heartbeat.interval.ms":    "200",
}

// The types of member that ConsumerGroupDescribe tells apart.
const (
	classicMember int8 = iota
	consumerMember
)

// reconciled checks that a topic's group is a stable consumer group, with
// its partitions shared evenly among members of the given types.
func (b *broker) reconciled(t *testing.T, tp *topic, types ...int8) error {
	t.Helper()
	reply, err := (&kmsg.ConsumerGroupDescribeRequest{Groups: []string{tp.name}}).RequestWith(bounded(t), b.client)
	if err != nil {
		return err
	}
	group := reply.Groups[0]
	var got []int8
	for _, m := range group.Members {
		share := 0
		for _, assigned := range m.Assignment.TopicPartitions {
			share += len(assigned.Partitions)
		}
		got, err = append(got, m.MemberType), errors.Join(err, equal("partitions of "+m.MemberID, share, len(tp.log)/len(types)))
	}
	slices.Sort(got)
	return errors.Join(err, kerr.ErrorForCode(group.ErrorCode), equal("state", group.State, "Stable"),
		equal("types of member", fmt.Sprint(got), fmt.Sprint(types)))
}

func TestMembersChangeProtocolOneByOneAndBack(t *testing.T) {
	t.Parallel()
	b := startBrokerWith(t, briskGroups)
	eachThatIs(t, b, func(t *testing.T, name string, client clients.Versatile) {
		tp := b.createTopic(t, name, 4)
		var all []*member
		add := func(protocol clients.Protocol) { all = append(all, join(t, client.Using(protocol), tp)) }
		// Records keep coming while the group changes, so that a gap would show.
		await := func(settled func() error) {
			t.Helper()
			eventually(t, func() error {
				b.write(t, tp, 1)
				return settled()
			})
			b.write(t, tp, 1)
			awaitRecords(t, tp.records(), all...)
		}
		awaitClassic := func() { await(func() error { return b.settled(t, tp, 1) }) }
		awaitConsumer := func(types ...int8) { await(func() error { return b.reconciled(t, tp, types...) }) }

		add(clients.Classic)
		awaitClassic()
		add(clients.Consumer)
		awaitConsumer(classicMember, consumerMember)
		all[0].leave()
		add(clients.Consumer)
		awaitConsumer(consumerMember, consumerMember)
		all[1].leave()
		add(clients.Classic)
		awaitConsumer(classicMember, consumerMember)
		all[2].leave()
		awaitClassic()
		all[3].leave()
		must(t, errors.Join(b.committed(t, tp), b.empty(t, tp)))
	})
}

// setOnGroup changes a group's config, and waits until every broker has it.
func (b *broker) setOnGroup(t *testing.T, group, key, value string) {
	t.Helper()
	reply, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}},
	}}}).RequestWith(bounded(t), b.client)
	must(t, err)
	must(t, kerr.ErrorForCode(reply.Resources[0].ErrorCode))
	for _, addr := range b.addrs() {
		eventually(t, func() error {
			return checkConfig(bounded(t), addr, kmsg.ConfigResourceTypeGroupConfig, group, key, value)
		})
	}
}

func TestSharedPartitionGivesEachRecordToOneMember(t *testing.T) {
	t.Parallel()
	b := startBrokerWith(t, briskGroups)
	eachThatIs(t, b, func(t *testing.T, name string, client clients.Versatile) {
		tp := b.createTopic(t, name, 1)
		b.setOnGroup(t, name, "share.auto.offset.reset", "earliest")
		b.write(t, tp, 10)
		first, second := join(t, client.Using(clients.Share), tp), join(t, client.Using(clients.Share), tp)
		eventually(t, func() error {
			b.write(t, tp, 3)
			return equal("both members have received records", len(first.records()) > 0 && len(second.records()) > 0, true)
		})
		awaitRecords(t, tp.records(), first, second)
		first.leave()
		awaitRecords(t, b.write(t, tp, 3), second)
		second.leave()
		must(t, equal("records received", len(first.records())+len(second.records()), len(tp.records())))

		eventually(t, func() error {
			req := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
				GroupID: name, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: name, Partitions: []int32{0}}},
			}}}
			reply, err := req.RequestWith(bounded(t), b.client)
			must(t, err)
			must(t, kerr.ErrorForCode(reply.Groups[0].ErrorCode))
			return equal("lag", reply.Groups[0].Topics[0].Partitions[0].Lag, 0) // Kafka's start offset may trail.
		})
	})
}
