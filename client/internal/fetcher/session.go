package fetcher

import (
	"cmp"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchState is what a Fetch says of one partition.
type fetchState struct {
	topicID     [16]byte
	offset      int64
	leaderEpoch int32
	lastEpoch   int32 // Of the record before offset. With it, the leader can tell whether its log differs from ours.
}

// session is our copy of what a broker remembers between Fetches, so that a request names only the partitions that
// have changed, and a reply only those with news (KIP-227).
type session struct {
	id, epoch  int32 // Epoch 0 asks for a new session in place of id.
	partitions map[TopicPartition]ask
	topics     map[[16]byte]string
	byID       bool // Every topic has an id.
}

// reset makes the next request a full one.
func (s *session) reset() { s.epoch = 0 }

// advance notes a successful reply. Its id is 0 if the broker had no room for a session.
func (s *session) advance(id int32) {
	switch s.id = id; {
	case id == 0:
		s.reset()
	case s.epoch == math.MaxInt32:
		s.epoch = 1
	default:
		s.epoch++
	}
}

// request returns a Fetch that changes the session's partitions to asks.
func (s *session) request(asks []ask, partitionBytes int) *kmsg.FetchRequest {
	before := s.partitions
	s.replace(asks)

	req := kmsg.NewPtrFetchRequest()
	req.SessionID, req.SessionEpoch = s.id, s.epoch
	if s.epoch != 0 {
		req.ForgottenTopics = s.forgotten(before)
		asks = slices.DeleteFunc(slices.Clone(asks), func(a ask) bool {
			old, known := before[a.stream.TopicPartition]
			return known && old.fetchState == a.fetchState
		})
	}
	// A broker fills its reply in this order, so those that have waited longest go first.
	slices.SortFunc(asks, func(a, b ask) int {
		if a.served != b.served {
			return cmp.Compare(a.served, b.served)
		}
		return a.stream.Compare(b.stream.TopicPartition)
	})
	for _, a := range asks {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != a.stream.Topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: a.stream.Topic, TopicID: a.topicID})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = a.stream.Partition, a.offset, int32(partitionBytes)
		p.CurrentLeaderEpoch, p.LastFetchedEpoch = a.leaderEpoch, a.lastEpoch
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
	}
	return req
}

// replace sets the partitions. A session cannot change how it names a topic, so that takes a new one.
func (s *session) replace(asks []ask) {
	partitions, topics, byID := make(map[TopicPartition]ask, len(asks)), map[[16]byte]string{}, true
	for _, a := range asks {
		tp := a.stream.TopicPartition
		if old, known := s.partitions[tp]; known && old.topicID != a.topicID {
			s.reset()
		}
		partitions[tp], topics[a.topicID] = a, tp.Topic
		byID = byID && a.topicID != [16]byte{}
	}
	if byID != s.byID {
		s.reset()
	}
	s.partitions, s.topics, s.byID = partitions, topics, byID
}

func (s *session) forgotten(before map[TopicPartition]ask) (topics []kmsg.FetchRequestForgottenTopic) {
	index := map[string]int{}
	for tp, old := range before {
		if _, kept := s.partitions[tp]; kept {
			continue
		}
		i, ok := index[tp.Topic]
		if !ok {
			i, index[tp.Topic] = len(topics), len(topics)
			topics = append(topics, kmsg.FetchRequestForgottenTopic{Topic: tp.Topic, TopicID: old.topicID})
		}
		topics[i].Partitions = append(topics[i].Partitions, tp.Partition)
	}
	return topics
}

// name returns the name of a topic in a reply, which from v13 has only its id.
func (s *session) name(topic *kmsg.FetchResponseTopic) string {
	return cmp.Or(topic.Topic, s.topics[topic.TopicID])
}
