package wire

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// neverByID is the first version with topic ids of a request that has none.
const neverByID = math.MaxInt16

// entryCounter steps over the fields of a request, and counts its list entries and its tags.
type entryCounter struct {
	decoder
	version int16
	entries int
}

// request steps over a whole body, and reports whether it knows how. It knows the requests that grow with
// a group or with the cluster, and that clients do not split.
func (c *entryCounter) request(key kmsg.Key) bool {
	switch key {
	case kmsg.JoinGroup:
		c.joinGroup()
	case kmsg.SyncGroup:
		c.syncGroup()
	case kmsg.OffsetCommit:
		c.offsetCommit()
	case kmsg.OffsetFetch:
		c.offsetFetch()
	case kmsg.Fetch:
		c.fetch()
	case kmsg.Metadata:
		c.metadata()
	case kmsg.ListOffsets:
		c.listOffsets()
	case kmsg.OffsetForLeaderEpoch:
		c.offsetForLeaderEpoch()
	case kmsg.DeleteRecords:
		c.deleteRecords()
	case kmsg.DescribeLogDirs:
		c.topicPartitions(neverByID)
	case kmsg.DescribeTopicPartitions:
		c.describeTopicPartitions()
	case kmsg.DescribeConfigs:
		c.describeConfigs()
	case kmsg.AlterPartitionAssignments:
		c.alterPartitionAssignments()
	case kmsg.ListPartitionReassignments:
		c.Int32() // Timeout.
		c.topicPartitions(neverByID)
	case kmsg.ElectLeaders:
		c.electLeaders()
	default:
		return false
	}
	// A request's own tags may hold structures with further tags, so each of their bytes counts.
	left := len(c.Src)
	c.skipTags()
	c.entries += left - len(c.Src)
	return true
}

func (c *entryCounter) joinGroup() {
	c.text()                     // Group.
	c.Int32()                    // Session timeout.
	c.bytesIf(c.version >= 1, 4) // Rebalance timeout.
	c.text()                     // Member.
	c.textIf(c.version >= 5)     // Instance.
	c.text()                     // Protocol type.
	c.list(c.namedBytes)
	c.textIf(c.version >= 8) // Reason.
}

func (c *entryCounter) syncGroup() {
	c.text()                 // Group.
	c.Int32()                // Generation.
	c.text()                 // Member.
	c.textIf(c.version >= 3) // Instance.
	c.textIf(c.version >= 5) // Protocol type.
	c.textIf(c.version >= 5) // Protocol.
	c.list(c.namedBytes)
}

func (c *entryCounter) namedBytes() {
	c.text()
	c.nullableBytes()
}

func (c *entryCounter) offsetCommit() {
	c.text()                                       // Group.
	c.bytesIf(c.version >= 1, 4)                   // Generation.
	c.textIf(c.version >= 1)                       // Member.
	c.textIf(c.version >= 7)                       // Instance.
	c.bytesIf(c.version >= 2 && c.version <= 4, 8) // Retention.
	c.list(func() {
		c.topic(10)
		c.list(func() {
			c.Span(4 + 8)                // Partition and offset.
			c.bytesIf(c.version == 1, 8) // Timestamp.
			c.bytesIf(c.version >= 6, 4) // Leader epoch.
			c.nullableText()             // Metadata.
		})
	})
}

func (c *entryCounter) offsetFetch() {
	group := func() {
		c.text()                     // Group.
		c.textIf(c.version >= 9)     // Member.
		c.bytesIf(c.version >= 9, 4) // Member epoch.
		c.topicPartitions(10)
	}
	if c.version >= 8 {
		c.list(group)
	} else {
		group()
	}
	c.bytesIf(c.version >= 7, 1) // Require stable.
}

func (c *entryCounter) fetch() {
	c.bytesIf(c.version <= 14, 4)  // Replica.
	c.Span(4 + 4)                  // Wait and least bytes.
	c.bytesIf(c.version >= 3, 4)   // Most bytes.
	c.bytesIf(c.version >= 4, 1)   // Isolation.
	c.bytesIf(c.version >= 7, 4+4) // Session and its epoch.
	c.list(func() {
		c.topic(13)
		c.list(func() {
			c.Int32()                     // Partition.
			c.bytesIf(c.version >= 9, 4)  // Leader epoch.
			c.Int64()                     // Offset.
			c.bytesIf(c.version >= 12, 4) // Last fetched epoch.
			c.bytesIf(c.version >= 5, 8)  // Log start.
			c.Int32()                     // Most bytes.
		})
	})
	if c.version >= 7 {
		c.topicPartitions(13) // To forget.
	}
	c.textIf(c.version >= 11) // Rack.
}

func (c *entryCounter) metadata() {
	c.list(func() {
		c.bytesIf(c.version >= 10, 16) // Topic id.
		c.nullableText()               // Topic.
	})
	c.bytesIf(c.version >= 4, 1)                    // Allow creation.
	c.bytesIf(c.version >= 8 && c.version <= 10, 1) // Include the cluster's operations.
	c.bytesIf(c.version >= 8, 1)                    // Include the topics' operations.
}

func (c *entryCounter) listOffsets() {
	c.Int32()                    // Replica.
	c.bytesIf(c.version >= 2, 1) // Isolation.
	c.list(func() {
		c.text() // Topic.
		c.list(func() {
			c.Int32()                    // Partition.
			c.bytesIf(c.version >= 4, 4) // Leader epoch.
			c.Int64()                    // Timestamp.
			c.bytesIf(c.version == 0, 4) // Most offsets.
		})
	})
	c.bytesIf(c.version >= 10, 4) // Timeout.
}

func (c *entryCounter) offsetForLeaderEpoch() {
	c.bytesIf(c.version >= 3, 4) // Replica.
	c.list(func() {
		c.text() // Topic.
		c.list(func() {
			c.Int32()                    // Partition.
			c.bytesIf(c.version >= 2, 4) // Current epoch.
			c.Int32()                    // Epoch asked for.
		})
	})
}

func (c *entryCounter) deleteRecords() {
	c.list(func() {
		c.text()                         // Topic.
		c.list(func() { c.Span(4 + 8) }) // Partition and offset.
	})
	c.Int32() // Timeout.
}

func (c *entryCounter) describeTopicPartitions() {
	c.list(func() { c.text() }) // Topics.
	c.Int32()                   // Most partitions.
	if hasCursor := c.Int8() != -1; hasCursor {
		c.text()  // Topic.
		c.Int32() // Partition.
		c.tags()
	}
}

func (c *entryCounter) describeConfigs() {
	c.list(func() {
		c.Int8()                      // Type.
		c.text()                      // Name.
		c.values(func() { c.text() }) // Keys.
	})
	c.bytesIf(c.version >= 1, 1) // Include synonyms.
	c.bytesIf(c.version >= 3, 1) // Include documentation.
}

func (c *entryCounter) alterPartitionAssignments() {
	c.Int32()                    // Timeout.
	c.bytesIf(c.version >= 1, 1) // Allow a change of replication factor.
	c.list(func() {
		c.text() // Topic.
		c.list(func() {
			c.Int32()                      // Partition.
			c.values(func() { c.Int32() }) // Replicas.
		})
	})
}

func (c *entryCounter) electLeaders() {
	c.bytesIf(c.version >= 1, 1) // Type.
	c.topicPartitions(neverByID)
	c.Int32() // Timeout.
}

func (c *entryCounter) textIf(present bool) {
	if present {
		c.nullableText()
	}
}

func (c *entryCounter) bytesIf(present bool, n int) {
	if present {
		c.Span(n)
	}
}

// topic steps over a topic's name or, from the given version on, its id.
func (c *entryCounter) topic(firstByID int16) {
	c.textIf(c.version < firstByID)
	c.bytesIf(c.version >= firstByID, 16)
}

// topicPartitions steps over a list of topics, each with a list of partition numbers.
func (c *entryCounter) topicPartitions(firstByID int16) {
	c.list(func() {
		c.topic(firstByID)
		c.values(func() { c.Int32() })
	})
}

// list steps over a list of structures, which have tags.
func (c *entryCounter) list(entry func()) {
	c.values(func() {
		entry()
		c.tags()
	})
}

func (c *entryCounter) values(value func()) {
	n := c.arrayLen()
	for c.entries += n; n > 0 && c.Ok() && c.entries <= maxEntries; n-- {
		value()
	}
}

func (c *entryCounter) tags() { c.entries += c.skipTags() }
