package group

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// recordKind is one of the records of a consumer or share group. They have Kafka's layouts, whose values
// are all at version 0 and have tagged fields. Each stands alone, so compaction may leave them in any order.
type recordKind int

const (
	epochRecord       recordKind = iota // The group's epoch.
	targetEpochRecord                   // The epoch of its target assignment.
	memberRecord                        // A member's profile. From here on, the key also has a member id.
	targetRecord                        // A member's part of the target.
	currentRecord                       // A member's epoch, and what it owns.
)

// keyVersions holds the version that marks the key of each kind of record.
var keyVersions = map[Type][]int16{Consumer: {3, 6, 5, 7, 8}, Share: {11, 12, 10, 13, 14}}

// recordKinds says which of a group's or a member's records the log holds.
type recordKinds uint8

func (k recordKinds) has(kind recordKind) bool { return k&(1<<kind) != 0 }

func (k *recordKinds) set(kind recordKind, stored bool) {
	if *k &^= 1 << kind; stored {
		*k |= 1 << kind
	}
}

// write stages a record, or with a nil value its tombstone.
func (c *modernGroup) write(stored *recordKinds, kind recordKind, memberID string, value []byte) {
	key := kbin.AppendString(kbin.AppendInt16(nil, keyVersions[c.kind][kind]), c.group.id)
	if kind >= memberRecord {
		key = kbin.AppendString(key, memberID)
	}
	c.shard.stage(key, value)
	c.group.touch()
	stored.set(kind, value != nil)
}

func (c *modernGroup) erase(stored *recordKinds, memberID string, kinds ...recordKind) {
	for _, kind := range kinds {
		if stored.has(kind) {
			c.write(stored, kind, memberID, nil)
		}
	}
}

func (c *modernGroup) eraseMember(m *modernMember) {
	c.erase(&m.stored, m.MemberID, currentRecord, targetRecord, memberRecord)
}

func (c *modernGroup) writeWholeMember(m *modernMember) {
	c.writeMember(m)
	c.writeTarget(m)
	c.writeCurrent(m)
}

func newValue() []byte { return kbin.AppendInt16(nil, 0) }

// appendTag ends a structure. None has any tagged field but number 0, which is left out if nil.
func appendTag(b, field []byte) []byte {
	if field == nil {
		return append(b, 0)
	}
	return append(kbin.AppendUvarint(append(b, 1, 0), uint32(len(field))), field...)
}

// readTag reads the end of a structure, and returns its tagged field 0, or nil.
func readTag(r *kbin.Reader) (field []byte) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		if tag, content := r.Uvarint(), r.Span(int(r.Uvarint())); tag == 0 {
			field = content
		}
	}
	return field
}

func (c *modernGroup) writeEpoch() {
	b, hash := kbin.AppendInt32(newValue(), c.epoch), kbin.AppendInt64(nil, c.topicsHash)
	if c.kind == Share {
		b, hash = append(b, hash...), nil
	}
	c.write(&c.stored, epochRecord, "", appendTag(b, hash))
}

func (c *modernGroup) readEpoch(r *kbin.Reader) {
	if c.epoch = r.Int32(); c.kind == Share {
		c.topicsHash = r.Int64()
	} else {
		c.topicsHash = (&kbin.Reader{Src: readTag(r)}).Int64()
	}
}

// writeTargetEpoch says that the members' targets are those of the group's epoch.
func (c *modernGroup) writeTargetEpoch() {
	c.vacated = 0
	c.targetEpoch, c.assignedAtMs = c.epoch, c.shard.turn.Now.UnixMilli()
	b := appendTag(kbin.AppendInt32(newValue(), c.targetEpoch), kbin.AppendInt64(nil, c.assignedAtMs))
	c.write(&c.stored, targetEpochRecord, "", b)
}

func (c *modernGroup) readTargetEpoch(r *kbin.Reader) {
	c.targetEpoch, c.assignedAtMs = r.Int32(), (&kbin.Reader{Src: readTag(r)}).Int64()
}

func (c *modernGroup) writeMember(m *modernMember) {
	c.weigh(m)
	b := newValue()
	if c.kind == Consumer {
		b = kbin.AppendCompactNullableString(b, m.InstanceID)
	}
	b = kbin.AppendCompactNullableString(b, m.rackID)
	b = kbin.AppendCompactString(kbin.AppendCompactString(b, m.clientID), m.clientHost)
	b = kbin.AppendCompactArrayLen(b, len(m.topics))
	for _, name := range m.topics {
		b = kbin.AppendCompactString(b, name)
	}
	var classic []byte
	if c.kind == Consumer {
		classic = m.classicField()
		b = kbin.AppendCompactNullableString(b, orNil(m.pattern))
		b = kbin.AppendInt32(b, int32(m.rebalanceTimeout.Milliseconds()))
		b = kbin.AppendCompactNullableString(b, orNil(m.assignor))
	}
	c.write(&m.stored, memberRecord, m.MemberID, appendTag(b, classic))
}

func (p *modernProfile) classicField() []byte {
	const null, present = 0, 1 // Kafka reads a field that is left out as an empty structure, and not as null.
	if !p.isClassic() {
		return []byte{null}
	}
	b := kbin.AppendInt32([]byte{present}, int32(p.sessionTimeout.Milliseconds()))
	b = kbin.AppendCompactArrayLen(b, len(p.protocols))
	for _, protocol := range p.protocols {
		b = appendTag(kbin.AppendCompactBytes(kbin.AppendCompactString(b, protocol.Name), protocol.Metadata), nil)
	}
	return appendTag(b, nil)
}

func (c *modernGroup) readMember(r *kbin.Reader, m *modernMember) error {
	var p modernProfile
	if c.kind == Consumer {
		m.InstanceID = r.CompactNullableString()
	}
	p.rackID, p.clientID, p.clientHost = r.CompactNullableString(), r.CompactString(), r.CompactString()
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		p.topics = append(p.topics, r.CompactString())
	}
	m.modernProfile, m.topics = p, sortedNames(p.topics)
	if c.kind == Share {
		return nil
	}
	m.pattern = orEmpty(r.CompactNullableString())
	m.rebalanceTimeout = time.Duration(r.Int32()) * time.Millisecond
	m.assignor = orEmpty(r.CompactNullableString())
	classic := &kbin.Reader{Src: readTag(r)}
	if present := classic.Uvarint(); present == 0 {
		return nil
	}
	m.sessionTimeout = time.Duration(classic.Int32()) * time.Millisecond
	for n := classic.CompactArrayLen(); n > 0 && classic.Ok(); n-- {
		m.protocols = append(m.protocols, Protocol{Name: classic.CompactString(), Metadata: bytes.Clone(classic.CompactBytes())})
		readTag(classic)
	}
	return classic.Complete()
}

func (c *modernGroup) writeTarget(m *modernMember) {
	c.weigh(m)
	c.write(&m.stored, targetRecord, m.MemberID, appendTag(appendPartitions(newValue(), m.target, nil), nil))
}

func (c *modernGroup) writeCurrent(m *modernMember) {
	const stable, unrevoked, unreleased = 0, 1, 2 // For those who read the log. Replay can tell without.
	state := int8(stable)
	if len(m.revoking) > 0 {
		state = unrevoked
	} else if len(m.assigned) < len(m.target) {
		state = unreleased
	}
	b := kbin.AppendInt8(kbin.AppendInt32(kbin.AppendInt32(newValue(), m.epoch), m.previousEpoch), state)
	if b = appendPartitions(b, m.assigned, m.since); c.kind == Consumer {
		b = appendPartitions(b, m.revoking, m.since)
	}
	c.write(&m.stored, currentRecord, m.MemberID, appendTag(b, nil))
}

func (c *modernGroup) readCurrent(r *kbin.Reader, m *modernMember) {
	m.epoch, m.previousEpoch, _ = r.Int32(), r.Int32(), r.Int8()
	if m.since = nil; c.kind == Share {
		m.assigned = readPartitions(r, nil)
		return
	}
	m.since = make(map[partitionID]int32)
	m.assigned, m.revoking = readPartitions(r, m.since), readPartitions(r, m.since)
}

// appendPartitions adds each one's epoch, unless since is nil.
func appendPartitions(b []byte, set partitionSet, since map[partitionID]int32) []byte {
	topics := set.list()
	b = kbin.AppendCompactArrayLen(b, len(topics))
	for _, t := range topics {
		var epochs []byte
		if since != nil {
			epochs = kbin.AppendCompactArrayLen(nil, len(t.Partitions))
		}
		b = kbin.AppendCompactArrayLen(kbin.AppendUuid(b, t.ID), len(t.Partitions))
		for _, n := range t.Partitions {
			if b = kbin.AppendInt32(b, n); since != nil {
				epochs = kbin.AppendInt32(epochs, since[partitionID{topic: t.ID, number: n}])
			}
		}
		b = appendTag(b, epochs)
	}
	return b
}

// readPartitions puts each one's epoch in since, unless that is nil.
func readPartitions(r *kbin.Reader, since map[partitionID]int32) partitionSet {
	var partitions []partitionID
	for topics := r.CompactArrayLen(); topics > 0 && r.Ok(); topics-- {
		first, id := len(partitions), r.Uuid()
		for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
			partitions = append(partitions, partitionID{topic: id, number: r.Int32()})
		}
		epochs := &kbin.Reader{Src: readTag(r)}
		if epochs.CompactArrayLen(); since != nil {
			for _, p := range partitions[first:] {
				since[p] = epochs.Int32()
			}
		}
	}
	return sortedSet(partitions)
}

// assignmentRecordBytes bounds a batch with any record that lists the partitions, or some of them.
func assignmentRecordBytes(groupID, memberID string, set partitionSet) int {
	const fields, perTopic, perPartition = 32, 2 * 27, 8 // A topic may be both assigned and being revoked.
	size := record.HeaderSize + machine.RecordOverhead + fields + len(groupID) + len(memberID) + perPartition*len(set)
	for range set.byTopic() {
		size += perTopic
	}
	return size
}

// replayModern only fills in what is durable. The rest is made when the group is restored.
func (s *Shard) replayModern(r record.Record, groupType Type, kind recordKind) error {
	key := &kbin.Reader{Src: r.Key[2:]}
	id, memberID := key.String(), ""
	if kind >= memberRecord {
		memberID = key.String()
	}
	if err := key.Complete(); err != nil {
		return fmt.Errorf("read the key of a %s group: %w", groupType, err)
	}
	g := s.replayedGroup(id)
	if g.modern == nil || g.modern.kind != groupType {
		if r.Value == nil {
			return nil
		}
		g.modern = newModernGroup(g, groupType)
	}
	if err := g.modern.replay(kind, memberID, r.Value); err != nil {
		return fmt.Errorf("read a record of %s group %q: %w", groupType, id, err)
	}
	if g.modern.stored == 0 && len(g.modern.members) == 0 {
		g.modern = nil
	}
	g.keepIfUsed()
	return nil
}

// replay reads a tombstone as a value that is all zeros, which is what a reader gives once it has run out.
func (c *modernGroup) replay(kind recordKind, memberID string, value []byte) (err error) {
	r, m := &kbin.Reader{Src: value}, c.members[memberID]
	if r.Int16() != 0 {
		return errors.New("its value has an unknown version; it may be from a newer release")
	}
	if m == nil {
		m = &modernMember{Identity: Identity{MemberID: memberID}}
	}
	switch kind {
	case epochRecord:
		c.readEpoch(r)
	case targetEpochRecord:
		c.readTargetEpoch(r)
	case memberRecord:
		err = c.readMember(r, m)
	case targetRecord:
		m.target = readPartitions(r, nil)
	case currentRecord:
		c.readCurrent(r, m)
	}
	if kind < memberRecord {
		c.stored.set(kind, value != nil)
	} else if m.stored.set(kind, value != nil); m.stored == 0 {
		delete(c.members, memberID)
	} else {
		put(&c.members, memberID, m)
	}
	if value == nil {
		return nil
	}
	return cmp.Or(err, r.Complete())
}

// modernRecordKind says what a key's version marks.
func modernRecordKind(version int16) (groupType Type, kind recordKind, ok bool) {
	for groupType, versions := range keyVersions {
		if i := slices.Index(versions, version); i >= 0 {
			return groupType, recordKind(i), true
		}
	}
	return "", 0, false
}

func orNil(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
