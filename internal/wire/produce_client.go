package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
)

const (
	// MinProduceVersion is the first version that carries record batches of magic 2.
	MinProduceVersion = 3
	// MaxNamedProduceVersion is the last version that names topics, and the last that a client here sends.
	MaxNamedProduceVersion = FirstTopicIDVersion - 1

	firstFlexibleProduceVersion = 9

	// maxCopiedBatchBytes is the size up to which copying a batch costs less than one more piece for writev.
	maxCopiedBatchBytes = 1024
)

// Add puts one partition's records at the end of the request. Those of one topic must be added in a row.
func (r *ProduceRequest) Add(topic string, partition int32, records []byte) {
	if len(r.Topics) == 0 || r.Topics[len(r.Topics)-1].Name != topic {
		r.Topics = append(r.Topics, ProduceTopic{Name: topic})
	}
	last := &r.Topics[len(r.Topics)-1]
	r.partitions = append(r.partitions, ProducePartition{Partition: partition, Records: records})
	last.Partitions = r.partitions[len(r.partitions)-len(last.Partitions)-1:]
}

// Body is a request without its header, in pieces to be written one after another.
type Body struct {
	Pieces [][]byte

	own []byte // All but the large runs of records.
}

// Reset lets go of the records, and keeps the body's own memory.
func (b *Body) Reset() { b.Pieces = emptied(b.Pieces) }

// Encode replaces body with the request, to whose larger runs of records it then refers.
func (r *ProduceRequest) Encode(version int16, body *Body) {
	body.Reset()
	e := encoder{buf: body.own[:0], version: version, flexible: version >= firstFlexibleProduceVersion}
	e.nullableText(r.TransactionalID)
	e.int16(r.Acks)
	e.int32(r.TimeoutMillis)
	e.length(len(r.Topics))
	cut := 0 // If e.buf moves as it grows, the pieces cut so far stay valid where they were.
	for _, topic := range r.Topics {
		e.topic(topic.Name, topic.ID)
		e.length(len(topic.Partitions))
		for _, p := range topic.Partitions {
			e.int32(p.Partition)
			e.length(len(p.Records))
			if len(p.Records) <= maxCopiedBatchBytes {
				e.buf = append(e.buf, p.Records...)
			} else {
				body.Pieces = append(body.Pieces, e.buf[cut:], p.Records)
				cut = len(e.buf)
			}
			e.tags()
		}
		e.tags()
	}
	e.tags()
	if cut < len(e.buf) {
		body.Pieces = append(body.Pieces, e.buf[cut:])
	}
	body.own = e.buf
}

// Decode replaces r with the reply in body, which follows the header and is not kept.
// A reply that is used again decodes without allocating, unless it reports errors.
func (r *ProduceReply) Decode(version int16, body []byte) error {
	d := decoder{Reader: kbin.Reader{Src: body}, flexible: version >= firstFlexibleProduceVersion}
	r.Topics, r.Endpoints = r.Topics[:0], nil
	for n := d.arrayLen(); n > 0 && d.Ok(); n-- {
		r.Topics = extended(r.Topics)
		r.Topics[len(r.Topics)-1].decode(&d, version)
	}
	r.ThrottleMillis = d.Int32()
	ok := true
	if field, found := d.firstTag(); found && version >= produceLeaderVersion {
		for n := field.arrayLen(); n > 0 && field.Ok(); n-- {
			r.Endpoints = append(r.Endpoints, Endpoint{
				NodeID: field.Int32(), Host: string(field.text()), Port: field.Int32(), Rack: string(field.nullableText()),
			})
			field.skipTags()
		}
		ok = field.Ok()
	}
	if !ok || !d.Ok() {
		return fmt.Errorf("%w: a Produce v%d reply ends before its last field", ErrMalformed, version)
	}
	return nil
}

// extended adds an element that still has what it held before, so that its memory is reused.
func extended[T any](s []T) []T {
	if len(s) < cap(s) {
		return s[:len(s)+1]
	}
	var zero T
	return append(s, zero)
}

func (t *ProduceReplyTopic) decode(d *decoder, version int16) {
	if version >= FirstTopicIDVersion {
		t.ID = d.Uuid()
	} else if name := d.text(); string(name) != t.Name {
		t.Name = string(name)
	}
	t.Partitions = t.Partitions[:0]
	for n := d.arrayLen(); n > 0 && d.Ok(); n-- {
		t.Partitions = append(t.Partitions, decodeProduceReplyPartition(d, version))
	}
	d.skipTags()
}

func decodeProduceReplyPartition(d *decoder, version int16) ProduceReplyPartition {
	p := ProduceReplyPartition{
		Partition: d.Int32(), ErrorCode: d.Int16(), BaseOffset: d.Int64(), LogAppendTime: d.Int64(), LogStartOffset: -1,
	}
	if version >= 5 {
		p.LogStartOffset = d.Int64()
	}
	if version >= 8 {
		for n := d.arrayLen(); n > 0 && d.Ok(); n-- {
			p.RecordErrors = append(p.RecordErrors, RecordError{Index: d.Int32(), Message: string(d.nullableText())})
			d.skipTags()
		}
		p.ErrorMessage = string(d.nullableText())
	}
	if field, found := d.firstTag(); found && version >= produceLeaderVersion {
		if leader := (Leader{ID: field.Int32(), Epoch: field.Int32()}); field.Ok() {
			p.CurrentLeader = new(leader)
		}
	}
	return p
}

// firstTag reads the tagged fields that end a structure, and returns the one numbered 0.
func (d *decoder) firstTag() (field decoder, found bool) {
	if !d.flexible {
		return field, false
	}
	for n := d.Uvarint(); n > 0 && d.Ok(); n-- {
		tag := d.Uvarint()
		if data := d.Span(int(d.Uvarint())); tag == 0 {
			field, found = decoder{Reader: kbin.Reader{Src: data}, flexible: true}, true
		}
	}
	return field, found
}
