package group

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/klamm-io/klamm/internal/assign"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// TopicPartitions is some of one topic's partitions.
type TopicPartitions struct {
	ID         [16]byte
	Name       string // Set only in a description.
	Partitions []int32
}

// partitionID tells a partition from one of an earlier topic of the same name.
type partitionID struct {
	topic  [16]byte
	number int32
}

func (p partitionID) compare(other partitionID) int {
	return cmp.Or(bytes.Compare(p.topic[:], other.topic[:]), cmp.Compare(p.number, other.number))
}

// partitionSet is sorted, has no repeats, and never changes once it is made.
type partitionSet []partitionID

func sortedSet(partitions []partitionID) partitionSet {
	slices.SortFunc(partitions, partitionID.compare)
	return slices.Compact(partitions)
}

func setOf(topics []TopicPartitions) partitionSet {
	var partitions []partitionID
	for _, t := range topics {
		for _, n := range t.Partitions {
			partitions = append(partitions, partitionID{topic: t.ID, number: n})
		}
	}
	return sortedSet(partitions)
}

// setOfNamed leaves out the partitions that do not exist.
func setOfNamed(image *metadata.Image, named assign.Partitions) partitionSet {
	var partitions []partitionID
	for name, numbers := range named {
		topic := image.Topic(name)
		for _, n := range numbers {
			if topic != nil && int(n) < len(topic.Partitions) {
				partitions = append(partitions, partitionID{topic: topic.ID, number: n})
			}
		}
	}
	return sortedSet(partitions)
}

func (s partitionSet) has(p partitionID) bool {
	_, found := slices.BinarySearchFunc(s, p, partitionID.compare)
	return found
}

func (s partitionSet) split(by func(partitionID) bool) (yes, no partitionSet) {
	for _, p := range s {
		if by(p) {
			yes = append(yes, p)
		} else {
			no = append(no, p)
		}
	}
	return yes, no
}

// byTopic yields the partitions of each topic.
func (s partitionSet) byTopic() iter.Seq2[[16]byte, partitionSet] {
	return func(yield func([16]byte, partitionSet) bool) {
		for first, end := 0, 0; first < len(s); first = end {
			for end < len(s) && s[end].topic == s[first].topic {
				end++
			}
			if !yield(s[first].topic, s[first:end]) {
				return
			}
		}
	}
}

// list is never nil.
func (s partitionSet) list() []TopicPartitions {
	topics := []TopicPartitions{}
	for id, partitions := range s.byTopic() {
		numbers := make([]int32, len(partitions))
		for i, p := range partitions {
			numbers[i] = p.number
		}
		topics = append(topics, TopicPartitions{ID: id, Partitions: numbers})
	}
	return topics
}

// namedList leaves out the topics that are gone.
func (s partitionSet) namedList(image *metadata.Image) (topics []TopicPartitions) {
	for _, t := range s.list() {
		if topic := image.TopicByID(t.ID); topic != nil {
			t.Name = topic.Name
			topics = append(topics, t)
		}
	}
	return topics
}

func (s partitionSet) named(image *metadata.Image) assign.Partitions {
	named := assign.Partitions{}
	for _, t := range s.namedList(image) {
		named[t.Name] = t.Partitions
	}
	return named
}
