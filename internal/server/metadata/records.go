package metadata

import (
	"cmp"
	"fmt"
	"slices"
)

// Record is one change to an image.
type Record interface {
	kind() kind
	// code names the record's fields in their stored order, for reading and writing alike.
	code(c *codec)
	apply(d *draft) error
}

// kind says how a stored record is laid out. A kind that has been released is read for ever, and its
// meaning never changes: to add a field, add a version.
type kind struct{ typ, version uint64 }

var (
	brokerV0        = kind{typ: 1}
	topicV0         = kind{typ: 2}
	removeTopicV0   = kind{typ: 3}
	partitionsV0    = kind{typ: 4}
	topicConfigsV0  = kind{typ: 5}
	brokerConfigsV0 = kind{typ: 6}
	producerIDsV0   = kind{typ: 7}
	removeBrokerV0  = kind{typ: 8}
	memberV0        = kind{typ: 9}
	removeMemberV0  = kind{typ: 10}
	versionV0       = kind{typ: 11}
	growToV0        = kind{typ: 12}
	groupConfigsV0  = kind{typ: 13}
	featureV0       = kind{typ: 14}
	aclV0           = kind{typ: 15}
	quotaV0         = kind{typ: 16}
	saltKeyV0       = kind{typ: 17}
	userV0          = kind{typ: 18}
)

// newRecord returns an empty record of that kind, or nil if this release does not know it.
func newRecord(k kind) Record {
	switch k {
	case brokerV0:
		return new(BrokerRecord)
	case topicV0:
		return new(TopicRecord)
	case removeTopicV0:
		return new(RemoveTopicRecord)
	case partitionsV0:
		return new(PartitionsRecord)
	case topicConfigsV0:
		return new(TopicConfigsRecord)
	case brokerConfigsV0:
		return new(BrokerConfigsRecord)
	case producerIDsV0:
		return new(ProducerIDsRecord)
	case removeBrokerV0:
		return new(RemoveBrokerRecord)
	case memberV0:
		return new(MemberRecord)
	case removeMemberV0:
		return new(RemoveMemberRecord)
	case versionV0:
		return new(VersionRecord)
	case growToV0:
		return new(GrowToRecord)
	case groupConfigsV0:
		return new(GroupConfigsRecord)
	case featureV0:
		return new(FeatureRecord)
	case aclV0:
		return new(ACLRecord)
	case quotaV0:
		return new(QuotaRecord)
	case saltKeyV0:
		return new(SaltKeyRecord)
	case userV0:
		return new(UserRecord)
	}
	return nil
}

// TopicRecord creates a topic. A CreatedAt of zero stands for the index of the record's own entry.
type TopicRecord struct{ Topic }

func (*TopicRecord) kind() kind { return topicV0 }

func (r *TopicRecord) code(c *codec) {
	c.string(&r.Name)
	c.uuid(&r.ID)
	c.uint64(&r.CreatedAt)
	c.int32(&r.GrowTo)
	c.configs(&r.Configs)
	codeList(c, &r.Partitions, codePartition)
}

func (r *TopicRecord) apply(d *draft) error {
	if err := CheckTopicName(r.Name); err != nil {
		return err
	}
	if other := cmp.Or(d.TopicByID(r.ID), d.TopicByMetricName(r.Name)); other != nil {
		return fmt.Errorf("new topic %q (id %s) clashes with %q (id %s)",
			r.Name, FormatID(r.ID), other.Name, FormatID(other.ID))
	}
	topic := r.Topic
	topic.CreatedAt = cmp.Or(topic.CreatedAt, d.Index)
	d.touch(topic.ID)
	d.putTopic(&topic)
	return nil
}

// RemoveTopicRecord deletes a topic, with its partitions and settings.
type RemoveTopicRecord struct{ ID [16]byte }

func (*RemoveTopicRecord) kind() kind { return removeTopicV0 }

func (r *RemoveTopicRecord) code(c *codec) { c.uuid(&r.ID) }

func (r *RemoveTopicRecord) apply(d *draft) error {
	topic, err := d.editTopic(r.ID)
	if err != nil {
		return err
	}
	d.removeTopic(topic)
	return nil
}

// PartitionsRecord replaces some of a topic's partitions, or adds to them.
type PartitionsRecord struct {
	TopicID [16]byte
	Changes []PartitionChange
}

// PartitionChange is the new state of a partition. A Number just past the topic's last adds a partition.
type PartitionChange struct {
	Number int32
	State  Partition
}

func (*PartitionsRecord) kind() kind { return partitionsV0 }

func (r *PartitionsRecord) code(c *codec) {
	c.uuid(&r.TopicID)
	codeList(c, &r.Changes, func(c *codec, change *PartitionChange) {
		c.int32(&change.Number)
		codePartition(c, &change.State)
	})
}

func (r *PartitionsRecord) apply(d *draft) error {
	topic, err := d.editTopic(r.TopicID)
	if err != nil {
		return err
	}
	topic.Partitions = slices.Clone(topic.Partitions)
	for _, change := range r.Changes {
		switch n, count := int(change.Number), len(topic.Partitions); {
		case n < 0 || n > count:
			return fmt.Errorf("topic %q has %d partitions, so partition %d cannot be set", topic.Name, count, n)
		case n == count:
			topic.Partitions = append(topic.Partitions, change.State)
		default:
			topic.Partitions[n] = change.State
		}
	}
	d.putTopic(topic)
	return nil
}

// TopicConfigsRecord replaces all of a topic's own settings.
type TopicConfigsRecord struct {
	TopicID [16]byte
	Configs map[string]string
}

func (*TopicConfigsRecord) kind() kind { return topicConfigsV0 }

func (r *TopicConfigsRecord) code(c *codec) {
	c.uuid(&r.TopicID)
	c.configs(&r.Configs)
}

func (r *TopicConfigsRecord) apply(d *draft) error {
	topic, err := d.editTopic(r.TopicID)
	if err != nil {
		return err
	}
	topic.Configs = r.Configs
	d.putTopic(topic)
	return nil
}

// GrowToRecord sets [Topic.GrowTo].
type GrowToRecord struct {
	TopicID [16]byte
	GrowTo  int32
}

func (*GrowToRecord) kind() kind { return growToV0 }

func (r *GrowToRecord) code(c *codec) {
	c.uuid(&r.TopicID)
	c.int32(&r.GrowTo)
}

func (r *GrowToRecord) apply(d *draft) error {
	topic, err := d.editTopic(r.TopicID)
	if err != nil {
		return err
	}
	topic.GrowTo = r.GrowTo
	d.putTopic(topic)
	return nil
}

// BrokerConfigsRecord replaces all the run-time settings of one broker, or of [AllBrokers].
type BrokerConfigsRecord struct {
	BrokerID int32
	Configs  map[string]string
}

func (*BrokerConfigsRecord) kind() kind { return brokerConfigsV0 }

func (r *BrokerConfigsRecord) code(c *codec) {
	c.int32(&r.BrokerID)
	c.configs(&r.Configs)
}

func (r *BrokerConfigsRecord) apply(d *draft) error {
	if len(r.Configs) == 0 {
		d.brokerConfigs.delete(brokerKey(r.BrokerID))
	} else {
		d.brokerConfigs.set(brokerKey(r.BrokerID), r.Configs)
	}
	d.brokerConfigsTouched = true
	return nil
}

// ProducerIDsRecord marks every producer id below Next as handed out.
type ProducerIDsRecord struct{ Next int64 }

func (*ProducerIDsRecord) kind() kind { return producerIDsV0 }

func (r *ProducerIDsRecord) code(c *codec) { c.int64(&r.Next) }

func (r *ProducerIDsRecord) apply(d *draft) error {
	if r.Next < d.NextProducerID {
		return fmt.Errorf("the next producer id would go back from %d to %d", d.NextProducerID, r.Next)
	}
	d.NextProducerID = r.Next
	return nil
}
