package controller

import (
	"github.com/klamm-io/klamm/internal/server/config"
	"github.com/klamm-io/klamm/internal/server/metadata"
)

// None is the request or the reply of a call that needs none.
type None struct{}

// Outcomes holds an error or nil for each item of a request, in order.
type Outcomes struct{ Errs []error }

// CreateTopicsRequest asks for topics or, with ValidateOnly, for what would be done.
type CreateTopicsRequest struct {
	Topics       []NewTopic
	ValidateOnly bool
	// Defaults are the asking broker's, from [DefaultsOf]. They win over the controller's.
	Defaults Defaults
}

// Defaults holds the settings for new topics that are set on a node. Zero means not set.
type Defaults struct {
	Partitions, ReplicationFactor int
	Internal                      config.InternalTopics
}

// CreateTopicsReply has an outcome for each topic, in order.
type CreateTopicsReply struct{ Topics []Created }

// DeleteTopicsRequest names the topics to delete.
type DeleteTopicsRequest struct{ Topics []TopicRef }

// DeleteTopicsReply has an outcome for each topic, in order.
type DeleteTopicsReply struct{ Topics []Deleted }

// CreatePartitionsRequest asks for more partitions or, with ValidateOnly, whether they could be added.
type CreatePartitionsRequest struct {
	Topics       []NewPartitions
	ValidateOnly bool
}

// AlterConfigsRequest asks for changes to settings or, with ValidateOnly, whether they could be made.
type AlterConfigsRequest struct {
	Changes      []ConfigChange
	ValidateOnly bool
	// GroupDefaults are the asking broker's, from [config.Config.GroupDefaults]. A controller need not have them.
	GroupDefaults map[string]string
}

// Sender is one run of a broker. A call from any but the latest gets STALE_BROKER_EPOCH.
type Sender struct {
	Broker int32
	Epoch  uint64
}

// PartitionID names a partition of one life of a topic.
type PartitionID struct {
	TopicID   [16]byte
	Partition int32
}

// TopicPartition names a partition as an operator does.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// Registration announces a run of a broker.
type Registration struct {
	// Broker's Epoch, Fenced and Stopping are the controller's to set.
	Broker metadata.Broker
	// CleanEpoch is the broker epoch of the last run if that stopped cleanly, or else zero.
	CleanEpoch uint64
	// Suspect says that any of the broker's logs may have lost records that were synced.
	Suspect bool
	// Damaged lists the logs that the broker cannot read.
	Damaged []PartitionID
}

// NodeRequest names the broker to unregister.
type NodeRequest struct{ NodeID int32 }

// VoterRequest names a member of the quorum.
type VoterRequest struct {
	NodeID    int32
	Directory [16]byte
}

// ReplicaUpdates is what a broker has to say about its replicas. The image is the answer.
type ReplicaUpdates struct {
	Sender  Sender
	ISRs    []ISRChange
	Damaged []PartitionID
	Tips    []TipReport
}

// ISRChange is a leader's proposal. It is ignored unless both epochs are current, and otherwise always raises
// PartitionEpoch, even if an addition is refused.
type ISRChange struct {
	PartitionID
	LeaderEpoch, PartitionEpoch int32
	Add                         []Sender
	Remove                      []int32
}

// TipReport says where the sender's log of a leaderless partition ends. It is ignored unless LeaderEpoch is current.
type TipReport struct {
	PartitionID
	LeaderEpoch, LastEpoch int32
	End                    int64
}

// ReassignRequest starts, replaces or cancels moves of replicas.
type ReassignRequest struct {
	Moves                        []Move
	AllowReplicationFactorChange bool
}

// Move gives a partition the replicas in Target or, with Cancel, those that it had before its current move.
type Move struct {
	TopicPartition
	Target []int32
	Cancel bool
}

// ElectLeadersRequest asks for preferred leaders or, with Unclean, for any leader where there is none.
type ElectLeadersRequest struct {
	Unclean bool
	// All stands for every partition that needs an election, in place of Partitions.
	All        bool
	Partitions []TopicPartition
}

// ElectLeadersReply has an outcome for each partition: in the order of the request or, for All, by topic and number.
type ElectLeadersReply struct{ Elections []Election }

// Election is the outcome for one partition.
type Election struct {
	TopicPartition
	Err error
}

// Losses lists what [Survive] cannot vouch for, by topic and number.
type Losses struct {
	// Empty partitions had no copy on the survivor, and start again with no records.
	Empty []TopicPartition
	// Behind partitions had a copy that was not in sync, so their latest records may be gone.
	Behind []TopicPartition
}
