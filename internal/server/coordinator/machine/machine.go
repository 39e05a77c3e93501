// Package machine is the contract between a coordinator's state machine and the runtime that drives it.
// Inputs, the time and the cluster's topics go in; records and replies come out. The runtime promises that:
//   - A machine is used by one goroutine at a time.
//   - Records reach the log in the order written, and those covered by one Reserve share a batch.
//   - A reply is sent, and an effect carried out, only once every record written before it is committed.
//   - If records cannot be appended, the machine is thrown away and its unanswered calls fail.
package machine

import (
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// Machine is the state of one partition of a coordinator's topic. It reads no clock and does no I/O.
type Machine interface {
	// Replay applies a record from the log, whose memory it must not keep. It is only called before the first Step.
	Replay(r record.Record) error
	// Step handles one input. Unless call is NoCall, it must get one reply, in this turn or a later one.
	Step(turn *Turn, call Call, input any)
	// Deadline says when the machine next needs a Tick, or is zero if it needs none.
	Deadline() time.Time
	// Bytes estimates the memory of the state, as of the last Step.
	Bytes() int
}

// Transactional is a machine whose log also holds records that count only if a producer's transaction commits.
type Transactional interface {
	// ReplayPending is Replay for such a record.
	ReplayPending(producerID int64, r record.Record) error
	// EndTransaction applies a marker, in replay or between turns. It writes nothing.
	EndTransaction(producerID int64, commit bool)
}

// The inputs that every machine gets, all with NoCall.
type (
	// Loaded is the first input: the whole log has been replayed.
	Loaded struct{}
	// Tick says that the machine's deadline has passed.
	Tick struct{}
	// TopicsDeleted names topics that are gone. A name may already belong to a new topic.
	TopicsDeleted struct {
		Names []string
		IDs   [][16]byte
	}
)

// Call identifies a request that waits for its reply.
type Call uint64

// NoCall marks an input that takes no reply.
const NoCall Call = 0

// Reply is the answer to a call. One to [NoCall] carries an effect.
type Reply struct {
	To    Call
	Value any
	Err   error
}

// RecordOverhead bounds the bytes that a record with one header takes in a batch beyond its contents.
const RecordOverhead = 25

// Turn is one pass over the inputs that have queued up. It gives them one view of the world, and
// gathers their records so that they share an append. The zero value is ready for Begin.
type Turn struct {
	Now           time.Time
	Topics        *metadata.Image
	MaxBatchBytes int
	// Memory outlasts the turn. A machine claims from it before its state grows.
	Memory Account

	lastTopic *metadata.Topic
	full      []record.Batch
	builder   record.Builder
	replies   []Reply
}

// Begin starts a turn.
func (t *Turn) Begin(now time.Time, topics *metadata.Image, maxBatchBytes int) {
	t.Now, t.Topics, t.MaxBatchBytes, t.lastTopic = now, topics, maxBatchBytes, nil
}

// Topic returns the topic of that name, or nil. Partitions mostly come topic by topic, so most calls need no search.
func (t *Turn) Topic(name string) *metadata.Topic {
	if t.lastTopic == nil || t.lastTopic.Name != name {
		t.lastTopic = t.Topics.Topic(name)
	}
	return t.lastTopic
}

// Reserve reports whether records of the given total size, [RecordOverhead] included, fit in one batch.
// If so, the next ones written will share a batch, and so survive a crash together or not at all.
func (t *Turn) Reserve(bytes int) bool {
	if record.HeaderSize+bytes > t.MaxBatchBytes {
		return false
	}
	if t.builder.Size()+bytes > t.MaxBatchBytes {
		t.full = append(t.full, slices.Clone(t.builder.Build()))
		t.builder.Reset()
	}
	return true
}

// Write copies a record into the turn. A nil value is a tombstone.
func (t *Turn) Write(key, value []byte, headers ...record.Header) {
	size := RecordOverhead + len(key) + len(value)
	for _, h := range headers {
		size += len(h.Key) + len(h.Value)
	}
	// A record above the limit gets a batch of its own: it is the machine's job to refuse what it can.
	t.Reserve(min(size, t.MaxBatchBytes-record.HeaderSize))
	t.builder.Add(t.Now.UnixMilli(), key, value, headers...)
}

// Reply answers a call.
func (t *Turn) Reply(to Call, value any, err error) {
	t.replies = append(t.replies, Reply{To: to, Value: value, Err: err})
}

// Emit asks the runtime to act outside the log. It will, unless the machine is thrown away first,
// so a machine that has just loaded emits again whatever it finds unfinished.
func (t *Turn) Emit(effect any) { t.Reply(NoCall, effect, nil) }

// End hands the turn's batches to appendBatch and then, if none failed, its replies to reply.
// Either way the turn is left empty.
func (t *Turn) End(appendBatch func(record.Batch) error, reply func(Reply)) error {
	defer t.reset()
	if last := t.builder.Build(); last != nil {
		t.full = append(t.full, last)
	}
	for _, batch := range t.full {
		if err := appendBatch(batch); err != nil {
			return err
		}
	}
	for _, r := range t.replies {
		reply(r)
	}
	return nil
}

// reset keeps the memory of an ordinary turn for the next one.
func (t *Turn) reset() {
	const maxKeptBytes = 64 << 10
	if len(t.full) > 1 || t.builder.Size() > maxKeptBytes {
		*t = Turn{Memory: t.Memory}
		return
	}
	t.builder.Reset()
	clear(t.full)
	clear(t.replies)
	*t = Turn{Memory: t.Memory, builder: t.builder, full: t.full[:0], replies: t.replies[:0]}
}
