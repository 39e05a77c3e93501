package metadata

import (
	"encoding/base64"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/wire"
)

// The topics that hold the coordinators' state.
const (
	OffsetsTopic      = "__consumer_offsets"  // The members of groups, and their committed offsets.
	TransactionsTopic = "__transaction_state" // Transactional ids and their transactions.
	ShareStateTopic   = "__share_group_state" // What share groups have delivered.
)

// maxTopicNameLength leaves room for a partition's number in a folder name of 255 bytes.
const maxTopicNameLength = 249

// Topic is one life of a topic: if its name is deleted and used again, the new topic has another ID.
type Topic struct {
	Name string
	ID   [16]byte
	// CreatedAt is the index of the log entry that created the topic.
	CreatedAt uint64
	// GrowTo is the replication factor that the topic reaches by itself as brokers join. It is zero if the
	// factor was chosen for the topic.
	GrowTo int32
	// Partitions is indexed by partition number.
	Partitions []Partition
	// Configs holds only the settings that were given for this topic.
	Configs map[string]string
}

// Internal reports whether the topic holds a coordinator's state.
func (t *Topic) Internal() bool { return IsInternal(t.Name) }

// IsInternal reports whether name is that of a topic that holds a coordinator's state.
func IsInternal(name string) bool {
	return name == OffsetsTopic || name == TransactionsTopic || name == ShareStateTopic
}

// FormatID prints a topic id as Kafka does.
func FormatID(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// MetricName returns a topic's name as metrics spell it. No two topics may have the same one.
func MetricName(name string) string { return strings.ReplaceAll(name, ".", "_") }

// CheckTopicName returns INVALID_TOPIC_EXCEPTION if no topic can have that name.
// A name that passes is safe as part of a file name.
func CheckTopicName(name string) error {
	switch {
	case name == "":
		return wire.Errorf(kerr.InvalidTopicException, "a topic's name cannot be empty")
	case name == "." || name == "..":
		return wire.Errorf(kerr.InvalidTopicException, "a topic cannot be named %q", name)
	case len(name) > maxTopicNameLength:
		return wire.Errorf(kerr.InvalidTopicException,
			"the topic's name is %d bytes long; the limit is %d", len(name), maxTopicNameLength)
	case strings.ContainsFunc(name, illegalInTopicName):
		return wire.Errorf(kerr.InvalidTopicException,
			"topic name %q is not allowed; use only ASCII letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

func illegalInTopicName(r rune) bool {
	legal := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '_' || r == '-'
	return !legal
}
