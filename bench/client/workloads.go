package main

import (
	"cmp"
	"context"
	"math"

	"github.com/klamm-io/klamm/internal/record"
)

// What every library is given, where it has such a setting.
const (
	bufferBytes         = 32 << 20
	fetchBytes          = 4 << 20
	fetchPartitionBytes = 1 << 20
)

type activity int

const (
	producing activity = iota
	consuming
	sendingInTurn // One synchronous send at a time, with the library's defaults.
)

// form is what the program has in hand before it sends.
type form int

const (
	asBytes      form = iota
	asPrimitives      // An int64 key and a string value.
	asStruct          // A string key, and a value to be written as JSON.
)

// shape is the load. A record's size is that of its key and value together.
type shape struct {
	Activity                         activity
	Partitions, Senders, RecordBytes int
	Codec                            record.Codec
	Form                             form
}

// workload is a row of the report.
type workload struct {
	name, title string
	shape
	// How many times less klamm should take than the best peer, and than franz-go with pooled records.
	target, pooledTarget float64
	maxAllocations       float64 // For each record. Zero is no target.
}

func (w workload) String() string { return w.name }

func allWorkloads() []workload {
	all := []workload{
		{name: "produce", title: "Produce", target: 2.5, pooledTarget: 2, maxAllocations: 0.02},
		{name: "consume", title: "Consume", shape: shape{Activity: consuming}, target: 2.5, maxAllocations: 0.02},
		{name: "sync", title: "One synchronous send at a time", shape: shape{Activity: sendingInTurn}, target: 2},
		{name: "goroutines", title: "Produce from 64 goroutines", shape: shape{Senders: 64}, target: 2},
		{name: "partitions", title: "Produce to 1,000 partitions", shape: shape{Partitions: 1000}, target: 2},
		{name: "typed", title: "Produce typed: int64 and string", shape: shape{Form: asPrimitives}, target: 2},
		{name: "json", title: "Produce typed: a struct as JSON", shape: shape{Form: asStruct}, target: 2},
	}
	bothWays := func(name, title string, s shape) {
		all = append(all, workload{name: "produce-" + name, title: "Produce " + title, shape: s, target: 1.2})
		s.Activity = consuming
		all = append(all, workload{name: "consume-" + name, title: "Consume " + title, shape: s, target: 1.2})
	}
	bothWays("large", "10 KB records", shape{RecordBytes: 10_000})
	for _, codec := range []record.Codec{record.Gzip, record.Snappy, record.LZ4, record.Zstd} {
		bothWays(codec.String(), "in "+codec.String(), shape{Codec: codec})
	}
	for i := range all {
		w := &all[i]
		w.Partitions, w.Senders, w.RecordBytes = cmp.Or(w.Partitions, 12), cmp.Or(w.Senders, 1), cmp.Or(w.RecordBytes, 100)
		w.pooledTarget = cmp.Or(w.pooledTarget, math.NaN()) // No target.
	}
	return all
}

// library is one way to use one client. Nothing closes a producer, since its process ends with the measurement.
// A function is nil if this way of use has none of its own.
type library struct {
	name        string
	newProducer func(*trial, *dataset, *tally) (producer, error)
	// newSender returns a synchronous send.
	newSender func(*trial) (func(key, value []byte) error, error)
	// consume reads until the pass is over, and then returns a function that closes its client.
	consume func(context.Context, *trial, *pass) (closeClient func(), _ error)
}

func (l library) String() string { return l.name }

func (l library) can(a activity) bool {
	return map[activity]bool{producing: l.newProducer != nil, consuming: l.consume != nil, sendingInTurn: l.newSender != nil}[a]
}

func (l library) isPeer() bool { return l.name != ours && l.name != pooled && l.name != bare }

const (
	ours   = "klamm"
	pooled = "franz-go-pooled"
	bare   = "bare-socket"
)

var allLibraries = []library{
	{ours, newKlammProducer, newKlammSender, consumeWithKlamm},
	{"franz-go", newFranzProducer, newFranzSender, consumeWithFranz},
	{pooled, newPooledFranzProducer, nil, consumeWithPooledFranz},
	{"sarama", newSaramaProducer, newSaramaSender, consumeWithSarama},
	{"kafka-go", newKafkaGoProducer, newKafkaGoSender, consumeWithKafkaGo},
	{bare, nil, newBareSender, nil},
}
