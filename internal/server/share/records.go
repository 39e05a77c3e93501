package share

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// A record holds one share partition. With integers big-endian, and varints as in record batches:
//
//	key:   version int16, topic id [16]byte, partition int32, the group id
//	value: version int16, the topic's first size and leader epoch int32, state epoch, changes and start offset varint,
//	       and for each run: length varint, status int8, deliveries varint
const (
	keyVersion   = 1000 // Far from Kafka's, whose tools must not take these records for their own.
	valueVersion = 0

	maxBytesWithoutRuns = 2 + 16 + 4 + 2 + 2*4 + 3*10 // But for the group id.
)

var errMalformed = errors.New("it is not the state of a share partition")

// Replay implements [machine.Machine].
func (s *Shard) Replay(r record.Record) error {
	key := kbin.Reader{Src: r.Key}
	if err := readVersion(&key, keyVersion); err != nil {
		return err
	}
	var id PartitionID
	copy(id.Topic[:], key.Span(len(id.Topic)))
	if id.Partition = key.Int32(); !key.Ok() {
		return errMalformed
	}
	group := string(key.Src)
	if r.Value == nil {
		s.applyTombstone(group, id)
		return nil
	}
	st, err := readValue(r.Value)
	if err != nil {
		return fmt.Errorf("read a state of share group %q: %w", group, err)
	}
	s.applyState(group, id, st)
	return nil
}

func readVersion(r *kbin.Reader, known int16) error {
	if version := r.Int16(); r.Ok() && version != known {
		return fmt.Errorf("it has the unknown version %d; it may be from a newer release", version)
	}
	return nil
}

func readValue(value []byte) (st stored, err error) {
	r := kbin.Reader{Src: value}
	if err := readVersion(&r, valueVersion); err != nil {
		return st, err
	}
	st.firstSize, st.LeaderEpoch = r.Int32(), r.Int32()
	st.StateEpoch, st.changes, st.Start = r.Varlong(), uint64(r.Varlong()), r.Varlong()
	valid := st.Start >= 0 || st.Start == NoOffset && len(r.Src) == 0
	for next := st.Start; valid && len(r.Src) > 0; {
		run := Run{First: next, End: next + r.Varlong(), Status: Status(r.Int8()), Deliveries: int16(r.Varint())}
		valid = run.End > run.First && run.Status < acquired && run.Deliveries >= 0
		st.Runs, next = append(st.Runs, run), run.End
	}
	if !valid || !r.Ok() {
		return st, errMalformed
	}
	return st, nil
}

func appendKey(dst []byte, group string, id PartitionID) []byte {
	dst = append(kbin.AppendInt16(dst, keyVersion), id.Topic[:]...)
	return append(kbin.AppendInt32(dst, id.Partition), group...)
}

func appendValue(dst []byte, st stored) []byte {
	dst = kbin.AppendInt16(dst, valueVersion)
	dst = kbin.AppendInt32(kbin.AppendInt32(dst, st.firstSize), st.LeaderEpoch)
	for _, n := range [...]int64{st.StateEpoch, int64(st.changes), st.Start} {
		dst = kbin.AppendVarlong(dst, n)
	}
	for _, r := range st.Runs {
		dst = append(kbin.AppendVarlong(dst, r.len()), byte(r.Status))
		dst = kbin.AppendVarint(dst, int32(r.Deliveries))
	}
	return dst
}

// reserve has the next records, which have no runs, share a batch if one can hold them.
func (s *Shard) reserve(group string, records int) {
	s.turn.Reserve(records * (machine.RecordOverhead + maxBytesWithoutRuns + len(group)))
}

func (s *Shard) write(group string, id PartitionID, st stored) {
	s.key, s.value = appendKey(s.key[:0], group, id), appendValue(s.value[:0], st)
	s.turn.Write(s.key, s.value)
	s.applyState(group, id, st)
}

func (s *Shard) remove(group string, id PartitionID) {
	s.key = appendKey(s.key[:0], group, id)
	s.turn.Write(s.key, nil)
	s.applyTombstone(group, id)
}
