package assign

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// ProtocolType is what JoinGroup calls the encodings in this file.
const ProtocolType = "consumer"

// NoGeneration is the generation of a member that has not had one.
const NoGeneration = -1

// ErrMalformed means that bytes are not in the consumer protocol's encoding.
var ErrMalformed = errors.New("not in the consumer protocol's encoding")

// Subscription is what a member tells the leader.
type Subscription struct {
	Topics []string
	// Owned is what the member holds as it joins, and Generation is when it
	// was last known to have the right to.
	Owned      Partitions
	Generation int32
}

// EncodeSubscription returns a member's metadata for this assignor.
//
// An eager assignor gets version 0, the only one that every client can read as
// leader. It has no field for held partitions, so they travel as user data in
// the layout of Kafka's sticky assignor, which other leaders ignore. With the
// generation in them, the bytes differ at each join, which is what lets any
// member start a rebalance.
func (a Assignor) EncodeSubscription(s Subscription) []byte {
	var version int16
	var userData []byte
	switch {
	case a.Cooperative:
		// Java before 3.4 looks for the generation in the user data.
		version, userData = 2, kbin.AppendInt32(nil, s.Generation)
	case s.Generation != NoGeneration:
		userData = kbin.AppendInt32(appendPartitions(nil, s.Owned), s.Generation)
	}
	b := kbin.AppendArrayLen(kbin.AppendInt16(nil, version), len(s.Topics))
	for _, topic := range s.Topics {
		b = kbin.AppendString(b, topic)
	}
	b = kbin.AppendBytes(b, userData)
	if a.Cooperative {
		b = kbin.AppendInt32(appendPartitions(b, s.Owned), s.Generation)
	}
	return b
}

// DecodeSubscription reads a member's metadata. Each version adds to the one
// before, so one from the future is read as far as it is known. Some clients
// state a version and leave out its fields, and that is accepted too.
func DecodeSubscription(data []byte) (Subscription, error) {
	r := &kbin.Reader{Src: data}
	s := Subscription{Generation: NoGeneration}
	version := r.Int16()
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		s.Topics = append(s.Topics, r.String())
	}
	if len(r.Src) > 0 {
		s.Owned, s.Generation = decodeUserData(r.NullableBytes())
	}
	if version >= 1 && len(r.Src) > 0 {
		s.Owned = readPartitions(r)
	}
	if version >= 2 && len(r.Src) > 0 {
		if generation := r.Int32(); generation != NoGeneration {
			s.Generation = generation
		}
	}
	if !r.Ok() || version < 0 {
		return Subscription{Generation: NoGeneration}, fmt.Errorf("a subscription of %d bytes is %w", len(data), ErrMalformed)
	}
	return s, nil
}

// decodeUserData knows two layouts: a generation alone, from Java, and held
// partitions and then a generation, from librdkafka and franz-go. User data is
// free-form, so anything else simply says nothing.
func decodeUserData(data []byte) (owned Partitions, generation int32) {
	r := &kbin.Reader{Src: data}
	if len(data) > 4 {
		owned = readPartitions(r)
	}
	if generation = r.Int32(); !r.Ok() || len(r.Src) > 0 {
		return nil, NoGeneration
	}
	return owned, generation
}

// EncodeAssignment returns a member's part of a plan, for SyncGroup.
func EncodeAssignment(p Partitions) []byte {
	const version = 0 // The later ones have the same fields.
	return kbin.AppendBytes(appendPartitions(kbin.AppendInt16(nil, version), p), nil)
}

// DecodeAssignment reads an assignment of any version. No bytes at all, which
// a member gets when the leader leaves it out, are an empty assignment.
func DecodeAssignment(data []byte) (Partitions, error) {
	if len(data) == 0 {
		return Partitions{}, nil
	}
	r := &kbin.Reader{Src: data}
	version, p := r.Int16(), readPartitions(r)
	if !r.Ok() || version < 0 {
		return nil, fmt.Errorf("an assignment of %d bytes is %w", len(data), ErrMalformed)
	}
	return p, nil
}

// HasUserData reports whether an assignment carries something from its assignor beside the partitions.
func HasUserData(assignment []byte) bool {
	r := &kbin.Reader{Src: assignment}
	r.Int16()
	readPartitions(r)
	return len(r.NullableBytes()) > 0
}

// appendPartitions sorts the topics, because a coordinator that sees a
// member's bytes change starts a rebalance.
func appendPartitions(b []byte, p Partitions) []byte {
	b = kbin.AppendArrayLen(b, len(p))
	for _, topic := range slices.Sorted(maps.Keys(p)) {
		b = kbin.AppendArrayLen(kbin.AppendString(b, topic), len(p[topic]))
		for _, n := range p[topic] {
			b = kbin.AppendInt32(b, n)
		}
	}
	return b
}

// readPartitions drops repeats and negative numbers.
func readPartitions(r *kbin.Reader) Partitions {
	p := Partitions{}
	for topics := r.ArrayLen(); topics > 0 && r.Ok(); topics-- {
		topic := r.String()
		for count := r.ArrayLen(); count > 0 && r.Ok(); count-- {
			if n := r.Int32(); n >= 0 {
				p[topic] = append(p[topic], n)
			}
		}
	}
	for topic, numbers := range p {
		slices.Sort(numbers)
		p[topic] = slices.Compact(numbers)
	}
	return p
}
