package metadata

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"
)

func newTopic(name string, id byte, partitions int) *TopicRecord {
	partition := Partition{Leader: 1, Replicas: []int32{1}, ISR: []int32{1}}
	return &TopicRecord{Topic{Name: name, ID: [16]byte{id}, Partitions: slices.Repeat([]Partition{partition}, partitions)}}
}

func mustApply(t rapid.TB, im *Image, records ...Record) (*Image, Delta) {
	t.Helper()
	next, delta, err := im.Apply(im.Index+1, records...)
	if err != nil {
		t.Fatal(err)
	}
	return next, delta
}

func names(topics []*Topic) (names []string) {
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	return names
}

func TestRecordsTakeTheIndexOfTheirEntry(t *testing.T) {
	im, _, err := Empty().Apply(7, newTopic("a", 1, 1), &BrokerRecord{Broker{ID: 3}})
	if err != nil {
		t.Fatal(err)
	}
	if im.Index != 7 || im.Topic("a").CreatedAt != 7 || im.Broker(3).Epoch != 7 {
		t.Errorf("index %d, topic %+v, broker %+v; want 7 in each", im.Index, im.Topic("a"), im.Broker(3))
	}
}

func TestDeltaListsATopicThatIsReplacedUnderBothIDs(t *testing.T) {
	before, _ := mustApply(t, Empty(), newTopic("a", 1, 1), newTopic("untouched", 2, 1))
	after, delta := mustApply(t, before,
		&RemoveTopicRecord{ID: [16]byte{1}}, newTopic("a", 3, 2),
		newTopic("fleeting", 4, 1), &RemoveTopicRecord{ID: [16]byte{4}})
	want := Delta{Changed: []*Topic{after.Topic("a")}, Deleted: []*Topic{before.Topic("a")}}
	if diff := cmp.Diff(want, delta); diff != "" {
		t.Error(diff)
	}
	if before.Topic("untouched") != after.Topic("untouched") {
		t.Error("an untouched topic was copied")
	}
}

func TestBrokerSettingsAreKeptApartFromTheClusters(t *testing.T) {
	im, delta := mustApply(t, Empty(),
		&BrokerConfigsRecord{BrokerID: 1, Configs: map[string]string{"k": "own"}},
		&BrokerConfigsRecord{BrokerID: AllBrokers, Configs: map[string]string{"k": "shared"}})
	one, two := im.DynamicConfig(1), im.DynamicConfig(2)
	if !delta.BrokerConfigs || one.Broker["k"] != "own" || one.Cluster["k"] != "shared" || two.Broker != nil {
		t.Errorf("delta %+v, broker 1 has %v, broker 2 has %v", delta, one, two)
	}
}

func TestRecordsThatContradictTheImageAreRefused(t *testing.T) {
	im, _ := mustApply(t, Empty(), newTopic("a.b", 1, 2), &ProducerIDsRecord{Next: 1000}, &VersionRecord{Version: 2})
	for name, record := range map[string]Record{
		"name in use":          newTopic("a.b", 2, 1),
		"metric name in use":   newTopic("a_b", 2, 1),
		"id in use":            newTopic("c", 1, 1),
		"name that is a path":  newTopic("../c", 2, 1),
		"unknown removal":      &RemoveTopicRecord{ID: [16]byte{2}},
		"unknown configs":      &TopicConfigsRecord{TopicID: [16]byte{2}},
		"unknown partitions":   &PartitionsRecord{TopicID: [16]byte{2}},
		"gap in partitions":    &PartitionsRecord{TopicID: [16]byte{1}, Changes: []PartitionChange{{Number: 3}}},
		"negative partition":   &PartitionsRecord{TopicID: [16]byte{1}, Changes: []PartitionChange{{Number: -1}}},
		"unknown growth":       &GrowToRecord{TopicID: [16]byte{2}},
		"version goes back":    &VersionRecord{Version: 1},
		"producer ids go back": &ProducerIDsRecord{Next: 999},
	} {
		if _, _, err := im.Apply(2, record); !errors.Is(err, ErrConflict) {
			t.Errorf("%s: got %v, want ErrConflict", name, err)
		}
	}
}

func TestTopicsComeInOrderOfName(t *testing.T) {
	im, _ := mustApply(t, Empty(), newTopic("c", 1, 1), newTopic("a", 2, 1), newTopic("b", 3, 1))
	if got := names(Whole(im).Changed); !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Errorf("all topics: %q", got)
	}
	if got := names(slices.Collect(im.TopicsFrom("aa"))); !slices.Equal(got, []string{"b", "c"}) {
		t.Errorf("from aa: %q", got)
	}
}

func TestCheckTopicName(t *testing.T) {
	for name, valid := range map[string]bool{
		"a": true, "...": true, "-": true, "Az09._-": true, strings.Repeat("x", 249): true,
		"": false, ".": false, "..": false, "a b": false, "a/b": false, `a\b`: false, "a\x00": false, "é": false,
		"\xff": false, strings.Repeat("x", 250): false,
	} {
		if err := CheckTopicName(name); valid && err != nil || !valid && !errors.Is(err, kerr.InvalidTopicException) {
			t.Errorf("CheckTopicName(%q) = %v", name, err)
		}
	}
}

func imageOfManyTopics(t *testing.T, count int) *Image {
	t.Helper()
	records := make([]Record, count)
	for i := range records {
		record := newTopic(fmt.Sprint("topic.", i), 1, 3)
		record.ID[1], record.ID[2] = byte(i), byte(i>>8)
		records[i] = record
	}
	im, _ := mustApply(t, Empty(), records...)
	return im
}

func TestLookupsDoNotAllocate(t *testing.T) {
	im := imageOfManyTopics(t, 1000)
	allocs := testing.AllocsPerRun(10, func() {
		if im.TopicByID(im.Topic("topic.500").ID) == nil {
			t.Fatal("topic not found by id")
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func TestAChangeCostsLittleMoreInALargeCluster(t *testing.T) {
	cost := func(topics int) float64 {
		im := imageOfManyTopics(t, topics)
		return testing.AllocsPerRun(10, func() { mustApply(t, im, newTopic("new.topic", 2, 1)) })
	}
	if small, large := cost(100), cost(10_000); large > 2*small {
		t.Errorf("%v allocations among 10,000 topics, %v among 100", large, small)
	}
}

// drawRecord returns a record that fits im.
func drawRecord(t *rapid.T, im *Image) Record {
	configs := rapid.MapOfN(rapid.StringN(0, 2, -1), rapid.StringN(0, 2, -1), 1, 3).Draw(t, "configs")
	name := rapid.SampledFrom([]string{"a", "b.c", "b_c", "d", "e-f"}).Draw(t, "name")
	topic := im.TopicByMetricName(name)
	switch choice := rapid.IntRange(0, 9).Draw(t, "choice"); {
	case choice == 0:
		return &BrokerRecord{Broker{ID: rapid.Int32Range(0, 2).Draw(t, "broker"), Rack: name}}
	case choice == 1:
		return &BrokerConfigsRecord{BrokerID: rapid.Int32Range(-1, 1).Draw(t, "broker"), Configs: configs}
	case choice == 4:
		return &RemoveBrokerRecord{ID: rapid.Int32Range(0, 2).Draw(t, "broker")}
	case choice == 5:
		return &MemberRecord{Member{RaftID: rapid.Uint64Range(1, 3).Draw(t, "member"), Address: name}}
	case choice == 6:
		return &RemoveMemberRecord{RaftID: rapid.Uint64Range(1, 3).Draw(t, "member")}
	case topic == nil:
		return newTopic(name, byte(im.Index), rapid.IntRange(1, 3).Draw(t, "partitions"))
	case choice == 2:
		return &TopicConfigsRecord{TopicID: topic.ID, Configs: configs}
	case choice == 7:
		return &GrowToRecord{TopicID: topic.ID, GrowTo: 3}
	case choice == 3:
		return &RemoveTopicRecord{ID: topic.ID}
	}
	return &PartitionsRecord{TopicID: topic.ID, Changes: []PartitionChange{{
		Number: rapid.Int32Range(0, int32(len(topic.Partitions))).Draw(t, "number"),
		State:  Partition{Leader: rapid.Int32().Draw(t, "leader")},
	}}}
}

func TestImagesDeltasAndSnapshotsAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		im, followed := Empty(), map[string]*Topic{}
		history := map[*Image][]byte{}
		for range rapid.IntRange(1, 30).Draw(t, "entries") {
			next, delta, err := im.ApplyEncoded(im.Index+1, Encode(drawRecord(t, im)))
			if err != nil {
				t.Fatal(err)
			}
			im, history[next] = next, next.Snapshot()
			for _, topic := range delta.Deleted {
				delete(followed, topic.Name)
			}
			for _, topic := range delta.Changed {
				followed[topic.Name] = topic
			}
		}
		for old, snapshot := range history {
			if !bytes.Equal(old.Snapshot(), snapshot) {
				t.Fatalf("the image at %d changed afterwards", old.Index)
			}
		}
		restored, err := Restore(im.Index, im.Snapshot())
		if err != nil {
			t.Fatal(err)
		}
		for _, im := range []*Image{im, restored} {
			checkHolds(t, im, followed)
		}
		if diff := cmp.Diff(slices.Collect(im.Brokers()), slices.Collect(restored.Brokers())); diff != "" {
			t.Fatal(diff)
		}
		if diff := cmp.Diff(slices.Collect(im.Members()), slices.Collect(restored.Members())); diff != "" {
			t.Fatal(diff)
		}
	})
}

func checkHolds(t *rapid.T, im *Image, want map[string]*Topic) {
	got, partitions := map[string]*Topic{}, 0
	for topic := range im.Topics() {
		got[topic.Name] = im.TopicByID(topic.ID)
		partitions += len(topic.Partitions)
	}
	if !maps.EqualFunc(got, want, func(a, b *Topic) bool { return cmp.Equal(a, b) }) {
		t.Fatal(cmp.Diff(want, got))
	}
	if im.TopicCount() != len(want) || im.PartitionCount() != partitions {
		t.Fatalf("counts are %d and %d, want %d and %d", im.TopicCount(), im.PartitionCount(), len(want), partitions)
	}
}
