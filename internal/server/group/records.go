package group

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// A key's version says what kind of record it is.
const (
	offsetKeyVersion = 1 // Version 0 is the same.
	groupKeyVersion  = 2
)

// Values are written in the newest version that has no tagged fields, because lag monitors
// such as Burrow skip later ones. All of Kafka's versions are read.
const (
	offsetValueVersion         = 3
	expiringOffsetValueVersion = 1 // The only one with a time of expiry.
	groupValueVersion          = 3
	maxValueVersion            = 4
)

// topicIDHeader carries the id of an offset's topic, for which those versions have no field.
var topicIDHeader = []byte("topicId")

// Replay implements [machine.Machine].
func (s *Shard) Replay(r record.Record) error {
	if len(r.Key) < 2 {
		return errors.New("its key has no version")
	}
	switch version := int16(binary.BigEndian.Uint16(r.Key)); version {
	case 0, offsetKeyVersion:
		return s.replayOffset(r, nil)
	case groupKeyVersion:
		return s.replayGroup(r)
	default:
		if groupType, kind, ok := modernRecordKind(version); ok {
			return s.replayModern(r, groupType, kind)
		}
		return fmt.Errorf("its key has the unknown version %d; it may be from a newer release", version)
	}
}

func (s *Shard) replayOffset(r record.Record, producer *Producer) error {
	var key kmsg.OffsetCommitKey
	if err := key.ReadFrom(r.Key); err != nil {
		return fmt.Errorf("read the key of an offset: %w", err)
	}
	tp := TopicPartition{Topic: key.Topic, Partition: key.Partition}
	if r.Value == nil {
		if g := s.groups[key.Group]; g != nil {
			g.applyOffsetTombstone(tp)
		}
		return nil
	}
	var v kmsg.OffsetCommitValue
	if err := errors.Join(v.ReadFrom(r.Value), checkValueVersion(v.Version)); err != nil {
		return fmt.Errorf("read an offset of group %q: %w", key.Group, err)
	}
	c := committed{
		Position: Position{Offset: v.Offset, LeaderEpoch: -1, Metadata: v.Metadata},
		topicID:  v.TopicID, commitMs: v.CommitTimestamp,
	}
	switch {
	case v.Version == expiringOffsetValueVersion:
		c.expireMs = max(v.ExpireTimestamp, 0)
	case v.Version >= offsetValueVersion:
		c.LeaderEpoch = v.LeaderEpoch
	}
	for h := range r.Headers.All() {
		if bytes.Equal(h.Key, topicIDHeader) {
			copy(c.topicID[:], h.Value)
		}
	}
	s.replayedGroup(key.Group).applyOffset(tp, c, producer)
	return nil
}

func (s *Shard) replayGroup(r record.Record) error {
	var key kmsg.GroupMetadataKey
	if err := key.ReadFrom(r.Key); err != nil {
		return fmt.Errorf("read the key of a group: %w", err)
	}
	var v *kmsg.GroupMetadataValue
	if r.Value != nil {
		v = new(kmsg.GroupMetadataValue)
		// The members' metadata and assignments point into what is read.
		if err := errors.Join(v.ReadFrom(bytes.Clone(r.Value)), checkValueVersion(v.Version)); err != nil {
			return fmt.Errorf("read the members of group %q: %w", key.Group, err)
		}
	}
	s.replayedGroup(key.Group).applyGroup(v)
	return nil
}

func checkValueVersion(version int16) error {
	if version < 0 || version > maxValueVersion {
		return fmt.Errorf("its value has the unknown version %d; it may be from a newer release", version)
	}
	return nil
}

// replayedGroup is groupOrNew without the limits, which must not keep a log from loading.
func (s *Shard) replayedGroup(id string) *group {
	if g := s.groups[id]; g != nil {
		return g
	}
	return newGroup(s, id)
}

func (g *group) writeOffset(tp TopicPartition, c committed, producer *Producer) {
	v := kmsg.OffsetCommitValue{
		Version: offsetValueVersion, Offset: c.Offset, LeaderEpoch: c.LeaderEpoch, Metadata: c.Metadata,
		CommitTimestamp: c.commitMs, ExpireTimestamp: c.expireMs,
	}
	if c.expireMs != 0 {
		v.Version = expiringOffsetValueVersion
	}
	s := g.shard
	s.value = v.AppendTo(s.value[:0])
	s.turn.Write(g.offsetKey(tp), s.value, record.Header{Key: topicIDHeader, Value: c.topicID[:]})
	g.applyOffset(tp, c, producer)
}

func (g *group) writeOffsetTombstone(tp TopicPartition) {
	g.shard.turn.Write(g.offsetKey(tp), nil)
	g.applyOffsetTombstone(tp)
}

// offsetKey is valid until the next call.
func (g *group) offsetKey(tp TopicPartition) []byte {
	key := kmsg.OffsetCommitKey{Version: offsetKeyVersion, Group: g.id, Topic: tp.Topic, Partition: tp.Partition}
	g.shard.key = key.AppendTo(g.shard.key[:0])
	return g.shard.key
}

// offsetRecordBytes bounds the room that a commit takes in a batch.
func offsetRecordBytes(groupID string, c *Commit) int {
	const keyFields, valueFields = 10, 28 // Their numbers, and the lengths of their strings.
	return machine.RecordOverhead + keyFields + len(groupID) + len(c.Topic) +
		valueFields + len(c.Metadata) + len(topicIDHeader) + len(c.TopicID)
}

// writeGroup stores a generation. With nil it deletes the group, whose offsets must be gone.
func (g *group) writeGroup(v *kmsg.GroupMetadataValue) {
	g.stageGroup(v)
	g.shard.flush()
}

func (g *group) stageGroup(v *kmsg.GroupMetadataValue) {
	g.shard.stage(groupRecord(g.id, v))
	g.applyGroup(v)
}

// stage keeps a record until flush.
func (s *Shard) stage(key, value []byte) {
	s.staged = append(s.staged, record.Record{Key: key, Value: value})
}

// flush writes the staged records. If they fit in a batch, they survive a crash together or not at all.
func (s *Shard) flush() {
	if len(s.staged) == 0 {
		return
	}
	size := 0
	for _, r := range s.staged {
		size += machine.RecordOverhead + len(r.Key) + len(r.Value)
	}
	s.turn.Reserve(size)
	for _, r := range s.staged {
		s.turn.Write(r.Key, r.Value)
	}
	s.staged = nil
}

func groupRecord(id string, v *kmsg.GroupMetadataValue) (key, value []byte) {
	if v != nil {
		value = v.AppendTo(nil)
	}
	return (&kmsg.GroupMetadataKey{Version: groupKeyVersion, Group: id}).AppendTo(nil), value
}

// groupRecordBytes bounds the room that a generation takes in a batch.
func groupRecordBytes(id string, v *kmsg.GroupMetadataValue) int {
	key, value := groupRecord(id, v)
	return machine.RecordOverhead + len(key) + len(value)
}

// applyOffset takes a nil producer for an offset that is part of no transaction.
func (g *group) applyOffset(tp TopicPartition, c committed, producer *Producer) {
	if producer != nil {
		g.applyPending(tp, c, producer.ID)
		return
	}
	g.setOffset(tp, c)
	overtake(g.pendingOffsets[tp])
}

func (g *group) setOffset(tp TopicPartition, c committed) {
	partitions := g.offsets[tp.Topic]
	if partitions == nil {
		partitions = make(map[int32]committed)
		put(&g.offsets, tp.Topic, partitions)
		g.shard.groups[g.id] = g
		g.ofOffsets += topicBytes + len(tp.Topic)
	}
	if old, exists := partitions[tp.Partition]; exists {
		g.countOffset(-1, old.weight())
	}
	partitions[tp.Partition] = c
	g.countOffset(+1, c.weight())
}

// countOffset adds an offset, pending or not, to the totals, or takes it out of them.
func (g *group) countOffset(delta, weight int) {
	g.shard.offsetCount += delta
	g.ofOffsets += delta * weight
	g.touch()
}

func (g *group) applyOffsetTombstone(tp TopicPartition) {
	for _, p := range g.pendingOffsets[tp] {
		g.countOffset(-1, p.pendingWeight(tp.Topic))
	}
	delete(g.pendingOffsets, tp)
	partitions := g.offsets[tp.Topic]
	old, exists := partitions[tp.Partition]
	if !exists {
		return
	}
	g.countOffset(-1, old.weight())
	if delete(partitions, tp.Partition); len(partitions) == 0 {
		delete(g.offsets, tp.Topic)
		g.ofOffsets -= topicBytes + len(tp.Topic)
	}
}

func (g *group) applyGroup(v *kmsg.GroupMetadataValue) {
	g.stored, g.ofStored = v, storedWeight(v)
	g.keepIfUsed()
}

// keepIfUsed has the group in its shard just if the log holds something of it.
func (g *group) keepIfUsed() {
	g.touch()
	if g.stored == nil && g.modern == nil && !g.hasOffsets() {
		delete(g.shard.groups, g.id)
	} else {
		g.shard.groups[g.id] = g
	}
}
