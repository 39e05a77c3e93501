package replica

import (
	"encoding/binary"
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm-io/klamm/internal/server/controller"
)

// A replication link carries frames, each of which holds any number of messages. A message begins with its kind and
// a slot: the number that the follower gave to one standing fetch of one partition. No slot is used twice, so
// a message that was on its way when its fetch ended is recognised and dropped.

type kind int8

// What a follower sends.
const (
	// kindHello comes first, and only once.
	kindHello kind = iota + 1
	// kindFetch asks for a partition's records from an offset on, until further notice.
	kindFetch
	// kindProgress says what the follower has on disk. It comes only once the leader has sent kindRecords.
	kindProgress
	// kindStop ends a fetch.
	kindStop
)

// What a leader sends.
const (
	// kindRecords has the next batches, if there are any. The first says that the two logs agree.
	kindRecords kind = iota + 5
	// kindDiverged ends a fetch: the follower has records that the leader lacks, and must truncate (KIP-595).
	kindDiverged
	// kindRestart ends a fetch: the follower's log does not touch the leader's, and must begin again.
	kindRestart
)

// unlimited is the allowance of a follower that is not throttled. Any other is good for one run of records.
const unlimited = -1

var errMalformed = errors.New("malformed replication message")

// request is a follower's message. Each kind uses the fields listed with it.
type request struct {
	kind kind
	slot int64

	// kindHello
	brokerEpoch uint64
	maxBytes    int32 // Of one run of records.

	// kindFetch
	partition              controller.PartitionID
	leaderEpoch, lastEpoch int32
	offset                 int64

	// kindProgress
	progress

	// kindFetch and kindProgress. Zero changes nothing.
	allowance int64
}

// progress is the part of a log that a follower has on disk.
type progress struct{ start, synced int64 }

func (r *request) appendTo(dst []byte) []byte {
	dst = kbin.AppendVarlong(kbin.AppendInt8(dst, int8(r.kind)), r.slot)
	switch r.kind {
	case kindHello:
		dst = appendVarlongs(dst, int64(r.brokerEpoch), int64(r.maxBytes))
	case kindFetch:
		dst = kbin.AppendUuid(dst, r.partition.TopicID)
		dst = appendVarlongs(dst, int64(r.partition.Partition), int64(r.leaderEpoch), int64(r.lastEpoch), r.offset, r.allowance)
	case kindProgress:
		dst = appendVarlongs(dst, r.start, r.synced, r.allowance)
	}
	return dst
}

func readRequest(in *kbin.Reader) (request, error) {
	r := request{kind: kind(in.Int8()), slot: in.Varlong()}
	switch r.kind {
	case kindHello:
		r.brokerEpoch, r.maxBytes = uint64(in.Varlong()), in.Varint()
	case kindFetch:
		r.partition = controller.PartitionID{TopicID: in.Uuid(), Partition: in.Varint()}
		r.leaderEpoch, r.lastEpoch, r.offset, r.allowance = in.Varint(), in.Varint(), in.Varlong(), in.Varlong()
	case kindProgress:
		r.start, r.synced, r.allowance = in.Varlong(), in.Varlong(), in.Varlong()
	case kindStop:
	default:
		return r, errMalformed
	}
	return r, complete(in)
}

// reply is a leader's message. Each kind uses the fields listed with it.
type reply struct {
	kind kind
	slot int64

	// kindRecords
	bounds
	records []byte

	// kindDiverged: the leader's last epoch that is not after the follower's, and where it ends.
	// kindRestart: only the offset, which is the leader's start.
	epoch  int32
	offset int64
}

// bounds is what a follower needs to know of its leader's log.
type bounds struct {
	start, end, highWatermark int64
	// replicated is the offset below which every replica, in sync or not, has the log.
	replicated int64
}

// appendTo leaves out the records. The caller appends them, and then calls [setLength].
func (r *reply) appendTo(dst []byte) []byte {
	dst = kbin.AppendVarlong(kbin.AppendInt8(dst, int8(r.kind)), r.slot)
	if r.kind != kindRecords {
		return appendVarlongs(dst, int64(r.epoch), r.offset)
	}
	return kbin.AppendInt32(appendVarlongs(dst, r.start, r.end, r.highWatermark, r.replicated), 0)
}

func readReply(in *kbin.Reader) (reply, error) {
	r := reply{kind: kind(in.Int8()), slot: in.Varlong()}
	switch r.kind {
	case kindRecords:
		r.start, r.end, r.highWatermark, r.replicated = in.Varlong(), in.Varlong(), in.Varlong(), in.Varlong()
		r.records = in.Span(int(in.Int32()))
	case kindDiverged, kindRestart:
		r.epoch, r.offset = in.Varint(), in.Varlong()
	default:
		return r, errMalformed
	}
	return r, complete(in)
}

const lengthSize = 4

// setLength fills in the length that stands before buf[from:].
func setLength(buf []byte, from int) {
	binary.BigEndian.PutUint32(buf[from-lengthSize:], uint32(len(buf)-from))
}

func appendVarlongs(dst []byte, values ...int64) []byte {
	for _, v := range values {
		dst = kbin.AppendVarlong(dst, v)
	}
	return dst
}

func complete(in *kbin.Reader) error {
	if !in.Ok() {
		return errMalformed
	}
	return nil
}
