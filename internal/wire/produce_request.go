package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
)

const (
	// maxProduceEntries bounds the topics and partitions of one request, taken together. An entry of three
	// bytes costs far more than that to decode and to answer, and a Produce frame may be very large.
	maxProduceEntries = 100_000

	// These bound what a ProduceRequest keeps from one use to the next.
	maxKeptEntries   = 4096
	maxKeptNames     = 1024
	maxKeptNameBytes = 255
)

// AcksRestore, as the acks of a Produce, asks klamm to keep the offsets that the batches have, and to wait as for
// acks=all. A partition may then have any number of batches. Kafka answers INVALID_REQUIRED_ACKS.
const AcksRestore int16 = -1000

// ProduceRequest is a Produce request of v3 or later. One that is used again decodes without allocating.
type ProduceRequest struct {
	TransactionalID string // Empty if there is none.
	Acks            int16
	TimeoutMillis   int32
	Topics          []ProduceTopic

	partitions []ProducePartition // Those of all topics, end to end.
	names      map[string]string
}

// ProduceTopic has a Name up to v12, and an ID from v13. The Name may be kept.
type ProduceTopic struct {
	Name       string
	ID         [16]byte
	Partitions []ProducePartition
}

// ProducePartition is the data for one partition. Records points into the frame.
type ProducePartition struct {
	Partition int32
	Records   []byte
}

// Decode replaces r with the request in body.
func (r *ProduceRequest) Decode(h RequestHeader, body []byte) error {
	r.Reset()
	d := decoder{Reader: kbin.Reader{Src: body}, flexible: h.flexible()}
	r.TransactionalID = r.intern(d.nullableText())
	r.Acks = d.Int16()
	r.TimeoutMillis = d.Int32()
	topics := d.arrayLen()
	for i := 0; i < topics && d.Ok(); i++ {
		var topic ProduceTopic
		if h.Version >= FirstTopicIDVersion {
			topic.ID = d.Uuid()
		} else {
			topic.Name = r.intern(d.text())
		}
		count := d.arrayLen()
		if topics+len(r.partitions)+count > maxProduceEntries {
			return fmt.Errorf("%w: Produce lists more than %d topics and partitions; send smaller requests",
				ErrMalformed, maxProduceEntries)
		}
		topic.Partitions = r.decodePartitions(&d, count)
		d.skipTags()
		r.Topics = append(r.Topics, topic)
	}
	d.skipTags()
	if !d.Ok() {
		return errShortBody(h)
	}
	return nil
}

func (r *ProduceRequest) decodePartitions(d *decoder, count int) []ProducePartition {
	first := len(r.partitions)
	for i := 0; i < count && d.Ok(); i++ {
		r.partitions = append(r.partitions, ProducePartition{Partition: d.Int32(), Records: d.nullableBytes()})
		d.skipTags()
	}
	return r.partitions[first:len(r.partitions):len(r.partitions)]
}

// Reset lets go of the frame, so that a request that is kept for reuse does not keep the frame alive.
func (r *ProduceRequest) Reset() {
	r.Topics, r.partitions = emptied(r.Topics), emptied(r.partitions)
}

func emptied[T any](s []T) []T {
	if cap(s) > maxKeptEntries {
		return nil
	}
	clear(s)
	return s[:0]
}

// intern returns name as a string, and allocates only for one that it has not seen lately.
func (r *ProduceRequest) intern(name []byte) string {
	if len(name) == 0 || len(name) > maxKeptNameBytes {
		return string(name)
	}
	if s, ok := r.names[string(name)]; ok {
		return s
	}
	if r.names == nil || len(r.names) == maxKeptNames {
		r.names = make(map[string]string)
	}
	s := string(name)
	r.names[s] = s
	return s
}
