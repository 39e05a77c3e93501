package checker

import "fmt"

// Anomaly is a kind of broken promise.
type Anomaly string

// The anomalies that [Check] finds.
const (
	Lost            Anomaly = "lost"             // An acknowledged record is missing from a scan.
	Vanished        Anomaly = "vanished"         // A record that was read is missing from a scan.
	Doubled         Anomaly = "doubled"          // A scan has a record twice.
	Moved           Anomaly = "moved"            // A record has been at two offsets.
	Reused          Anomaly = "reused"           // An offset has had two records.
	Reordered       Anomaly = "reordered"        // A scan or a reader has offsets, or a scan a producer's records, out of order.
	Phantom         Anomaly = "phantom"          // A partition has a record or a commit that nobody sent to it.
	Resurrected     Anomaly = "resurrected"      // A scan or a replica has a record whose deletion was acknowledged.
	Rewound         Anomaly = "rewound"          // A committed offset went back.
	Reissued        Anomaly = "reissued"         // A producer id was given out twice.
	Skipped         Anomaly = "skipped"          // A reader passed over a record.
	Revived         Anomaly = "revived"          // A scan has a key's old record, and not the tombstone that deleted it.
	Diverged        Anomaly = "diverged"         // Two replicas differ, by more than trimming and compaction explain.
	AbortedRead     Anomaly = "aborted read"     // A reader or a scan has a record whose transaction has not committed.
	LostTransaction Anomaly = "lost transaction" // A commit was acknowledged, and nothing of it is to be seen.
	Torn            Anomaly = "torn"             // Only a part of a transaction is to be seen.
	Overturned      Anomaly = "overturned"       // A commit was acknowledged, though it had been refused for good.
	Stuck           Anomaly = "stuck"            // A last stable offset stays behind, or a replica keeps a transaction open.
	Miscopied       Anomaly = "miscopied"        // A pipeline's output has a record too often, or lacks it.
	TwoOwners       Anomaly = "two owners"       // Two members of a group have had a partition at once.
	Dropped         Anomaly = "dropped"          // A share group is done with a record that nobody accepted, and that has no dead letter.
	Returned        Anomaly = "returned"         // A share group has delivered a record that was settled.
	Unrecovered     Anomaly = "unrecovered"      // See [Unhealthy].
	Halted          Anomaly = "halted"           // See [Halt].
	Failed          Anomaly = "failed"           // See [Error].
)

// Finding is one broken promise.
type Finding struct {
	Anomaly Anomaly
	Event   int // The one that shows it, counting from 1.
	Detail  string
}

func (f Finding) String() string {
	return fmt.Sprintf("%s at event %d: %s", f.Anomaly, f.Event, f.Detail)
}

// Check returns all that is wrong with a history, in the order in which it shows.
func Check(events []Event) []Finding {
	c := checker{
		partitions: map[string]*partition{}, commits: map[groupPartition]*commits{}, granted: map[int64]bool{},
		transactions: map[int]*transaction{}, sentIn: map[Record]*transaction{}, tenures: map[groupPartition][]*tenure{},
		queues: map[groupPartition]*queue{}, joined: map[int]int{},
	}
	c.surveyTransactions(events)
	for i, e := range events {
		c.event = i + 1
		c.apply(e)
	}
	return c.findings
}

type checker struct {
	partitions   map[string]*partition
	commits      map[groupPartition]*commits
	granted      map[int64]bool
	transactions map[int]*transaction
	sentIn       map[Record]*transaction
	tenures      map[groupPartition][]*tenure
	queues       map[groupPartition]*queue
	joined       map[int]int // The event at which each member of a share group began.

	event    int
	findings []Finding
}

func (c *checker) report(anomaly Anomaly, format string, args ...any) {
	c.findings = append(c.findings, Finding{anomaly, c.event, fmt.Sprintf(format, args...)})
}

func (c *checker) apply(e Event) {
	switch e.Kind {
	case Send, Ack, Read, Peek, Scan, Replica, Trim, Trimmed, Stable, Copied, Copy:
		c.partition(e.Partition).apply(e)
	case Conclude, Concluded, Abort:
		c.applyOutcome(e)
	case Assign, Claim, Claimed:
		c.applyTenure(e)
	case Join:
		c.joined[e.Member] = c.event
	case Deliver, Accept, Reject, Settled, Letter, Drained:
		c.applyShare(e)
	case Commit, Committed, FetchCommit:
		c.applyCommit(e)
	case Grant:
		if c.granted[e.ProducerID] {
			c.report(Reissued, "producer id %d", e.ProducerID)
		}
		c.granted[e.ProducerID] = true
	case Unhealthy:
		c.report(Unrecovered, "%s", e.Note)
	case Halt:
		c.report(Halted, "%s", e.Note)
	case Error:
		c.report(Failed, "%s", e.Note)
	case Fault:
	default:
		panic(fmt.Sprintf("checker: unknown kind of event %q", e.Kind))
	}
}

func (c *checker) partition(name string) *partition {
	if c.partitions[name] == nil {
		c.partitions[name] = newPartition(c, name)
	}
	return c.partitions[name]
}

type groupPartition struct{ group, partition string }

// commits is what a group has done in one partition.
type commits struct {
	tried map[int64]bool
	floor int64 // The highest offset that has been acknowledged or fetched.
}

func (c *checker) applyCommit(e Event) {
	const none = -1
	key := groupPartition{e.Group, e.Partition}
	if c.commits[key] == nil {
		c.commits[key] = &commits{tried: map[int64]bool{none: true}, floor: none}
	}
	known := c.commits[key]
	switch {
	case e.Kind == Commit:
		known.tried[e.Offset] = true
	case !known.tried[e.Offset]:
		c.report(Phantom, "group %q never committed %d in %s", e.Group, e.Offset, e.Partition)
	case e.Offset < known.floor:
		c.report(Rewound, "group %q went from %d to %d in %s", e.Group, known.floor, e.Offset, e.Partition)
	default:
		known.floor = e.Offset
	}
}
