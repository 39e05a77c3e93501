package main

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
	"github.com/klamm-io/klamm/internal/record"
)

// Where a batch keeps the two fields that change from one send to the next.
const (
	crcAt      = 17
	sequenceAt = 53
)

// newBatch returns a batch of keyed records. A record's size is that of its key and value together.
func (s shape) newBatch() (record.Batch, error) {
	random := rand.New(rand.NewPCG(1, 1))
	var builder record.Builder
	now := time.Now().UnixMilli()
	for range s.batchRecords {
		event := harness.AppendEvent(nil, random, s.recordBytes)
		builder.Add(now, event[:harness.KeyBytes], event[harness.KeyBytes:])
	}
	if s.codec == record.None {
		return builder.Build(), nil
	}
	return record.NewCoder().Compress(nil, builder.Build(), record.Compression{Codec: s.codec})
}

// sequencer changes a batch's sequence number without hashing the batch again. A CRC is linear: among messages
// of one length, flipping a given bit always flips the same bits of the CRC. These are those, for each bit of
// the sequence.
type sequencer [31]uint32

func newSequencer(batch record.Batch) *sequencer {
	batch = slices.Clone(batch)
	crcWith := func(sequence int32) uint32 {
		batch.SetProducer(0, 0, sequence)
		return binary.BigEndian.Uint32(batch[crcAt:])
	}
	var s sequencer
	zero := crcWith(0)
	for bit := range s {
		s[bit] = crcWith(1<<bit) ^ zero
	}
	return &s
}

// advance gives the batch the sequence number that follows its last record.
func (s *sequencer) advance(batch record.Batch) {
	const mask = 1<<31 - 1 // Sequences wrap to zero.
	old := uint32(batch.BaseSequence())
	next := (old + uint32(batch.Count())) & mask
	crc := binary.BigEndian.Uint32(batch[crcAt:])
	for flipped := old ^ next; flipped != 0; flipped &= flipped - 1 {
		crc ^= s[bits.TrailingZeros32(flipped)]
	}
	binary.BigEndian.PutUint32(batch[sequenceAt:], next)
	binary.BigEndian.PutUint32(batch[crcAt:], crc)
}
