// Package checker judges what clients saw of a broker that was under faults. It knows no protocol and no broker:
// clients add events to a [History], and [Check] says which promises they break. It relies on these:
//   - An attempt is added before it is made, and its outcome afterwards. An attempt with no outcome may or may not
//     have taken effect.
//   - Each producer numbers its records in the order in which it sends them, and is idempotent.
//   - One client at a time commits and fetches the offsets of a group, and its commits only rise.
//   - Nothing is written to a partition or deleted from it during a scan, or between looks at its replicas, and no
//     transaction is open then. Scans and share groups read only what is committed.
//   - Transactions and members are numbered from 1, and no number is used twice.
package checker

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
)

// Kind says what happened in an [Event].
type Kind string

// The kinds of event, each with the fields that it uses beside Partition.
const (
	Send Kind = "send" // Record is about to be sent, with a Key if the partition is compacted. It may be a Tombstone.
	Ack  Kind = "ack"  // Record was acknowledged at Offset.
	Read Kind = "read" // A consumer got Record at Offset. One that never seeks may give its number as Reader.
	Peek Kind = "peek" // So did one that also reads what is not committed.
	Scan Kind = "scan" // Entries are all that the partition holds.

	// Replica says that the disk of Node has Stored, in a log that runs from Offset to End.
	Replica Kind = "replica"

	Trim    Kind = "trim"    // The records before Offset are about to be deleted.
	Trimmed Kind = "trimmed" // That was acknowledged.

	Commit      Kind = "commit"       // Group is about to commit Offset.
	Committed   Kind = "committed"    // That was acknowledged.
	FetchCommit Kind = "fetch-commit" // The broker gave Offset, or -1, as the one that Group has committed.

	// These have a Transaction, which Send names too, and no Partition.
	Conclude  Kind = "conclude"  // Its commit is about to be asked for.
	Concluded Kind = "concluded" // That was acknowledged.
	Abort     Kind = "abort"     // It can never commit: it was aborted or refused for good, or its producer is fenced.

	// Stable says that the last stable offset is Offset and the high watermark End, long after the last transaction.
	Stable Kind = "stable"

	// These are about a pipeline that copies the Partition to another, whose offsets they have.
	Copied Kind = "copied" // A consumer got the copy of Record at Offset.
	Copy   Kind = "copy"   // Entries are all the copies, and the pipeline is done with the partition's last scan.

	// These have a Group and a Member. A member learns late that it has lost a partition, so only a claim proves that
	// it still has it.
	Assign  Kind = "assign"  // The member has been given the partition.
	Claim   Kind = "claim"   // It is about to do what only the owner may, such as to commit.
	Claimed Kind = "claimed" // That was acknowledged.

	// These have a share Group.
	Join    Kind = "join"    // Member is about to send its first request. There is no Partition.
	Deliver Kind = "deliver" // Member got Record at Offset.
	Accept  Kind = "accept"  // The record at Offset is about to be accepted.
	Reject  Kind = "reject"  // It is about to be rejected.
	Settled Kind = "settled" // One of those was acknowledged.
	Letter  Kind = "letter"  // It has a dead letter.
	Drained Kind = "drained" // The group is done with all of the partition's last scan, and its letters have been read.

	Grant Kind = "grant" // The broker gave out ProducerID. There is no Partition.
	Fault Kind = "fault" // Note says what was done to the broker. It is only for whoever reads the history.

	// These have only a Note.
	Unhealthy Kind = "unhealthy" // The cluster is not well, long after the last fault was mended.
	Halt      Kind = "halt"      // A node stopped by itself, with no cause.
	Error     Kind = "error"     // A client got an error that no fault excuses.
)

// Event is one thing that a client did or learned.
type Event struct {
	Kind Kind
	Time string `json:",omitzero"` // For whoever reads the history.
	// Partition is any name, but a topic that is created again needs new ones.
	Partition   string   `json:",omitzero"`
	Record      Record   `json:",omitzero"`
	Key         string   `json:",omitzero"`
	Tombstone   bool     `json:",omitzero"`
	Offset      int64    `json:",omitzero"`
	Entries     []Entry  `json:",omitzero"`
	Reader      int      `json:",omitzero"`
	Node        int32    `json:",omitzero"`
	End         int64    `json:",omitzero"`
	Stored      []Stored `json:",omitzero"`
	Group       string   `json:",omitzero"`
	ProducerID  int64    `json:",omitzero"`
	Transaction int      `json:",omitzero"`
	Member      int      `json:",omitzero"`
	// Note is for whoever reads the history, unless the kind says more.
	Note string `json:",omitzero"`
}

// Record identifies a record in the whole history.
type Record struct{ Producer, Number int }

func (r Record) String() string { return fmt.Sprintf("record %d of producer %d", r.Number, r.Producer) }

// Entry is a record where a scan found it.
type Entry struct {
	Offset int64
	Record Record
}

// Stored is a record in one replica. It has a Key if the partition is compacted.
type Stored struct {
	Offset    int64
	Key       string `json:",omitzero"`
	Tombstone bool   `json:",omitzero"`
	// Void means that compaction may drop it whatever follows, as it does markers and what was aborted.
	Void bool `json:",omitzero"`
	// Open means that it is part of a transaction which has no marker.
	Open bool `json:",omitzero"`
	// Digest stands for all else that the replicas must agree on.
	Digest uint32
}

// History is a list of events that many goroutines may add to. The zero value is empty.
type History struct {
	mu     sync.Mutex
	events []Event
}

// Add appends an event.
func (h *History) Add(e Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, e)
}

// Events returns the events so far.
func (h *History) Events() []Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.events)
}

// Save writes each event as a line of JSON, so that a [Finding] has the number of its line.
func (h *History) Save(w io.Writer) error {
	encoder := json.NewEncoder(w)
	for _, e := range h.Events() {
		if err := encoder.Encode(e); err != nil {
			return err
		}
	}
	return nil
}
