package txn

import (
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/coordinator/machine"
)

// Records have Kafka's layout, so that its formatter reads them.
const (
	keyVersion   = 0
	valueVersion = 1
)

// ByTopic yields the partition numbers of each topic in a sorted list.
func ByTopic(partitions []Partition) iter.Seq2[string, []int32] {
	return func(yield func(string, []int32) bool) {
		numbers, first := make([]int32, len(partitions)), 0
		for i, p := range partitions {
			numbers[i] = p.Partition
			if i+1 < len(partitions) && partitions[i+1].Topic == p.Topic {
				continue
			}
			if !yield(p.Topic, numbers[first:i+1:i+1]) {
				return
			}
			first = i + 1
		}
	}
}

// maxRecordBytes bounds every record that a transaction with these partitions will need.
func maxRecordBytes(id string, partitions []Partition) int {
	const fixedBytes, topicBytes, partitionBytes = 80, 8, 4
	size := machine.RecordOverhead + fixedBytes + len(id) + partitionBytes*len(partitions)
	for topic := range ByTopic(partitions) {
		size += topicBytes + len(topic)
	}
	return size
}

// write stores a transactional id, or deletes it if d is nil.
func (s *Shard) write(id string, d *durable) {
	s.key = (&kmsg.TxnMetadataKey{Version: keyVersion, TransactionalID: id}).AppendTo(s.key[:0])
	if d == nil {
		s.turn.Write(s.key, nil)
		return
	}
	v := d.encode()
	s.value = v.AppendTo(s.value[:0])
	s.turn.Write(s.key, s.value)
}

func (d *durable) encode() kmsg.TxnMetadataValue {
	v := kmsg.NewTxnMetadataValue()
	v.Version, v.State, v.TimeoutMillis = valueVersion, d.state, int32(d.timeout.Milliseconds())
	v.StartTimestamp, v.LastUpdateTimestamp = d.startedMs, d.updatedMs
	v.ProducerID, v.ProducerEpoch, v.PreviousProducerID = d.producer.ID, d.producer.Epoch, d.former.ID
	if d.prepared() && d.marked != d.producer {
		v.ProducerID, v.ProducerEpoch, v.NextProducerID = d.marked.ID, d.marked.Epoch, d.producer.ID
	}
	for topic, numbers := range ByTopic(d.partitions) {
		v.Topics = append(v.Topics, kmsg.TxnMetadataValueTopic{Topic: topic, Partitions: numbers})
	}
	return v
}

func decode(v *kmsg.TxnMetadataValue) durable {
	d := durable{
		state: v.State, producer: Producer{v.ProducerID, v.ProducerEpoch}, former: NoProducer,
		timeout: time.Duration(v.TimeoutMillis) * time.Millisecond, startedMs: v.StartTimestamp, updatedMs: v.LastUpdateTimestamp,
	}
	switch { // A former producer is always one step behind.
	case v.PreviousProducerID == v.ProducerID:
		d.former = Producer{v.ProducerID, v.ProducerEpoch - 1}
	case v.PreviousProducerID >= 0:
		d.former = Producer{v.PreviousProducerID, spentEpoch - 1}
	}
	if d.prepared() {
		d.marked = d.producer
	}
	if v.NextProducerID >= 0 {
		d.producer = Producer{ID: v.NextProducerID}
	}
	for _, topic := range v.Topics {
		for _, n := range topic.Partitions {
			d.partitions = append(d.partitions, Partition{topic.Topic, n})
		}
	}
	return d
}

// Replay implements [machine.Machine].
func (s *Shard) Replay(r record.Record) error {
	var key kmsg.TxnMetadataKey
	if err := key.ReadFrom(r.Key); err != nil {
		return fmt.Errorf("read a transactional id: %w", err)
	}
	if key.Version != keyVersion {
		return fmt.Errorf("the key has version %d, which only a newer klamm can read", key.Version)
	}
	id := key.TransactionalID
	if r.Value == nil {
		if t := s.transactions[id]; t != nil {
			t.forget()
		}
		return nil
	}
	v := kmsg.NewTxnMetadataValue()
	if err := v.ReadFrom(r.Value); err != nil {
		return fmt.Errorf("read the state of transactional id %q: %w", id, err)
	}
	if v.Version != valueVersion || v.State < Empty || v.State > CompleteAbort {
		return fmt.Errorf("transactional id %q has state %d in version %d, which only a newer klamm can read", id, v.State, v.Version)
	}
	t := s.transactions[id]
	if t == nil {
		t = s.newTransaction(id)
	}
	t.set(decode(&v))
	return nil
}
