package main

import (
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/internal/record"
)

// dataset is the records that a producer sends over and over. It never changes, so no library has to copy a
// record to keep it, and it has no pointers for the collector to follow.
type dataset struct {
	shape
	count int // A multiple of chunkRecords.
	bytes []byte
	text  string // The same bytes.
}

func newDataset(s shape) *dataset {
	totalBytes := 1 << 20
	if s.Codec != record.None {
		totalBytes *= 16 // So that no batch has a record twice, which would flatter the codec.
	}
	d := &dataset{shape: s, count: (totalBytes/s.RecordBytes/chunkRecords + 1) * chunkRecords}
	d.bytes = events(d.count, s.RecordBytes)
	if s.Form != asBytes {
		d.text = string(d.bytes)
	}
	return d
}

// events returns so many keys and values, one after another.
func events(count, recordBytes int) []byte {
	random := rand.New(rand.NewPCG(1, 1))
	all := make([]byte, 0, (count+2)*recordBytes)
	for range count {
		all = harness.AppendEvent(all, random, recordBytes)
	}
	return all
}

func (d *dataset) raw(i int) (key, value []byte) {
	event := d.bytes[i*d.RecordBytes:][:d.RecordBytes]
	return event[:harness.KeyBytes], event[harness.KeyBytes:]
}

func (d *dataset) primitives(i int) (key int64, value string) {
	return int64(i), d.text[i*d.RecordBytes:][8:d.RecordBytes]
}

// order takes about 90 bytes as JSON.
type order struct {
	Number   int    `json:"order"`
	Customer string `json:"customer"`
	State    string `json:"state"`
	Cents    int    `json:"cents"`
	Currency string `json:"currency"`
}

func (d *dataset) order(i int) (key string, value order) {
	key = d.text[i*d.RecordBytes:][:harness.KeyBytes]
	return key, order{Number: 10_000_000 + i, Customer: key, State: "shipped", Cents: 10_000 + i, Currency: "EUR"}
}

// encode returns a record as a program gives it to a library that knows only bytes. It may reuse the key and value
// that an earlier call returned.
func (d *dataset) encode(i int, oldKey, oldValue []byte) (key, value []byte) {
	switch d.Form {
	case asPrimitives:
		number, text := d.primitives(i)
		return binary.BigEndian.AppendUint64(oldKey[:0], uint64(number)), append(oldValue[:0], text...)
	case asStruct:
		id, o := d.order(i)
		value, _ = json.Marshal(o) // It cannot fail for this type.
		return append(oldKey[:0], id...), value
	}
	return d.raw(i)
}
