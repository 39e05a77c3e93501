// Package txn is the transaction coordinator's state machine. A [Shard] holds the transactional ids of one partition
// of __transaction_state, and speaks both versions of the protocol: in version 2, each transaction ends with a new
// producer epoch (KIP-890). Invariants:
//   - It reads no clock, does no I/O and starts no goroutine. Equal inputs give equal records and replies.
//   - Every change to a transactional id is written whole, so its last record is its state.
//   - A transaction's outcome is decided once, by the record that prepares it. Its [Markers] are emitted after that
//     record, and again by each later coordinator, until they are [Written].
//   - Nothing joins a transaction once it is prepared, and the next does not begin before the markers are written.
//   - No two producers are ever given the same id and epoch.
package txn

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// Config holds the broker settings that govern transactions.
type Config struct {
	MaxTimeout   time.Duration // transaction.max.timeout.ms
	IDExpiration time.Duration // transactional.id.expiration.ms
}

// Limits that no setting changes.
const (
	maxIDBytes = 4096
	// maxIDs bounds one shard.
	maxIDs = 200_000
)

// ErrNeedProducerID answers a request that has changed nothing. Make it again with an unused producer id.
var ErrNeedProducerID = errors.New("a new producer id is needed")

// Shard is the [machine.Machine] for transactions. Its inputs are pointers to this package's request types,
// each of which names its reply.
type Shard struct {
	config       Config
	transactions map[string]*transaction
	timers       machine.Timers
	bytes        int
	peak         machine.Peak

	turn       *machine.Turn // That of the input being handled.
	key, value []byte        // Scratch space for records.
}

// NewShard returns a shard with no transactional ids.
func NewShard(config Config) *Shard {
	return &Shard{config: config, transactions: make(map[string]*transaction)}
}

// Step implements [machine.Machine].
func (s *Shard) Step(turn *machine.Turn, call machine.Call, input any) {
	s.turn = turn
	switch in := input.(type) {
	case machine.Loaded:
		for _, id := range slices.Sorted(maps.Keys(s.transactions)) {
			s.transactions[id].carryOn()
		}
	case machine.Tick:
		s.timers.FireDue(turn.Now)
	case machine.TopicsDeleted: // Markers are not sent to what is gone.
	case Written:
		s.complete(in.Markers)
	case request:
		s.serve(call, in)
	case *Describe:
		description, err := s.describe(in)
		turn.Reply(call, description, err)
	case *List:
		turn.Reply(call, s.list(in), nil)
	default:
		panic(fmt.Sprintf("txn: input of unknown type %T", input))
	}
	if s.peak.Halved(s.bytes) {
		machine.Shrink(&s.transactions)
	}
}

// Bytes implements [machine.Machine].
func (s *Shard) Bytes() int { return s.bytes }

// Deadline implements [machine.Machine].
func (s *Shard) Deadline() time.Time { return s.timers.Next() }
