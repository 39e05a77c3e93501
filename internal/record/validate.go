package record

import (
	"fmt"
	"math"
)

// Rules is what a topic and a request ask of a produced batch. The zero value asks nothing.
type Rules struct {
	// MaxBytes bounds the batch as sent and as stored. 0 means no bound.
	MaxBytes int
	// MaxExpandedRecordBytes bounds each record of a compressed batch, uncompressed. 0 means no bound.
	MaxExpandedRecordBytes int
	// RequireKeys is set for a compacted topic.
	RequireKeys bool
	// RefuseZstd is set for a request older than that codec (KIP-110).
	RefuseZstd bool
	// LogAppendTime replaces the producer's timestamps with the broker's.
	LogAppendTime bool
	// BoundTimestamps turns on the two limits on how far the producer's timestamps may lie before
	// and after the broker's. A negative limit is no limit.
	BoundTimestamps                           bool
	TimestampBeforeMaxMs, TimestampAfterMaxMs int64
	// Recompress is set if the topic stores every batch in Compression's codec.
	Recompress  bool
	Compression Compression
	// Quick gives up on a batch that does not decompress into 8 MiB, so that the caller can choose when to take it on.
	Quick bool
}

// Validate checks the bytes that a client produced to one partition, and returns the batch to
// store: b itself, perhaps with its header corrected in place, or a copy in the topic's codec.
// Faults of single records come as a [*FaultsError].
func (c *Coder) Validate(b []byte, rules *Rules, nowMillis int64) (Batch, error) {
	batch := Batch(b)
	if err := checkOnlyBatch(batch); err != nil {
		return nil, err
	}
	if err := rules.checkEnvelope(batch); err != nil {
		return nil, err
	}
	plain, w, err := c.expandWith(batch, rules.decompressor())
	if err != nil {
		return nil, err
	}
	defer c.release(w)

	maxTimestamp, err := rules.checkRecords(batch, plain, nowMillis)
	if err != nil {
		return nil, err
	}
	rules.correctTimes(batch, maxTimestamp, nowMillis)
	if !rules.Recompress || rules.Compression.Codec == batch.Codec() {
		return batch, nil
	}
	if w == nil {
		w = c.acquire()
		defer c.release(w)
	}
	return rules.recompress(w, batch, plain)
}

func (r *Rules) decompressor() decompressor {
	if r.Quick {
		return (*Coder).decompressQuickly
	}
	return (*Coder).decompress
}

// checkOnlyBatch checks that b is exactly one batch in the current format.
func checkOnlyBatch(b Batch) error {
	if len(b) > magicAt && (b.Magic() == 0 || b.Magic() == 1) {
		return invalidf("message format %d predates Kafka 0.11; upgrade the client, or raise its protocol version", b.Magic())
	}
	if len(b) < HeaderSize {
		return invalidf("%d bytes are too few to be one", len(b))
	}
	if err := b.CheckHeader(); err != nil {
		return err
	}
	if b.Size() != len(b) {
		return invalidf("its header gives %d bytes, but %d were sent; send exactly one batch to a partition", b.Size(), len(b))
	}
	return nil
}

// checkEnvelope checks all that needs no look at the records, in the order that gives Kafka's errors.
func (r *Rules) checkEnvelope(b Batch) error {
	if b.Codec() == Zstd && r.RefuseZstd {
		return fmt.Errorf("%w: zstd needs Produce version 7 or later", ErrUnsupportedCodec)
	}
	if b.BaseOffset() != 0 {
		return invalidf("its base offset is %d; a producer must send 0", b.BaseOffset())
	}
	if err := r.checkSize(len(b), "as sent"); err != nil {
		return err
	}
	if err := b.CheckCRC(); err != nil {
		return err
	}
	switch {
	case b.Count() <= 0:
		return invalidf("its record count is %d", b.Count())
	case b.LastOffsetDelta() != b.Count()-1:
		return invalidf("its last offset delta is %d, but it counts %d records", b.LastOffsetDelta(), b.Count())
	case b.IsControl():
		return invalidf("only a broker may write a control batch")
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return invalidf("it has producer id %d but no sequence", b.ProducerID())
	case b.ProducerID() < 0 && b.IsTransactional():
		return invalidf("it is transactional but has no producer id; get one with InitProducerId, and number the batches from 0")
	}
	return nil
}

func (r *Rules) checkSize(size int, form string) error {
	if r.MaxBytes > 0 && size > r.MaxBytes {
		return fmt.Errorf("%w: %d bytes %s, and the topic allows %d; send smaller batches or raise max.message.bytes",
			ErrTooLarge, size, form, r.MaxBytes)
	}
	return nil
}

// checkRecords checks every record of b, given uncompressed, and returns their latest timestamp.
func (r *Rules) checkRecords(b Batch, plain []byte, nowMillis int64) (int64, error) {
	var (
		earliest, latest = r.timestampRange(nowMillis)
		baseTimestamp    = b.BaseTimestamp()
		maxTimestamp     = int64(noTimestamp)
		at               layout
		refused          *FaultsError
	)
	maxRecordBytes := math.MaxInt
	if r.MaxExpandedRecordBytes > 0 && b.Codec() != None {
		maxRecordBytes = r.MaxExpandedRecordBytes
	}
	for i := range b.Count() {
		if !at.next(plain) {
			return 0, errMalformedRecord(b, i)
		}
		if at.offsetDelta != int64(i) {
			return 0, invalidf("record %d has offset delta %d", i, at.offsetDelta)
		}
		if at.end-at.body > maxRecordBytes {
			return 0, invalidf("record %d expands to %d bytes, and the topic allows %d; "+
				"send smaller records or raise max.decompressed.message.bytes", i, at.end-at.body, maxRecordBytes)
		}
		timestamp := baseTimestamp + at.timestampDelta
		maxTimestamp = max(maxTimestamp, timestamp)

		switch {
		case at.key.length < 0 && r.RequireKeys:
			refused = refused.with(i, ErrInvalid, "a compacted topic takes no record without a key")
		case (timestamp < earliest || timestamp > latest) && timestamp != noTimestamp:
			refused = refused.with(i, ErrTimestamp, fmt.Sprintf(
				"timestamp %d is outside %d to %d; check the producer's clock, "+
					"or raise message.timestamp.before.max.ms or message.timestamp.after.max.ms",
				timestamp, earliest, latest))
		default:
			continue
		}
		if len(refused.Faults) == maxFaults {
			break
		}
	}
	if refused != nil {
		return 0, refused
	}
	return maxTimestamp, at.checkEnd(b, plain)
}

// timestampRange returns the earliest and the latest timestamp that a record may have.
func (r *Rules) timestampRange(nowMillis int64) (earliest, latest int64) {
	earliest, latest = math.MinInt64, math.MaxInt64
	if !r.BoundTimestamps || r.LogAppendTime {
		return earliest, latest
	}
	if r.TimestampBeforeMaxMs >= 0 {
		earliest = nowMillis - r.TimestampBeforeMaxMs
	}
	if r.TimestampAfterMaxMs >= 0 && r.TimestampAfterMaxMs < math.MaxInt64-nowMillis {
		latest = nowMillis + r.TimestampAfterMaxMs
	}
	return earliest, latest
}

// correctTimes sets what retention, compaction and lookups by time take on trust. A producer has no
// say in it: a delete horizon of its own could make tombstones vanish before anyone had read them.
func (r *Rules) correctTimes(b Batch, maxTimestamp, nowMillis int64) {
	attributes := b.attributes() &^ (logAppendTimeBit | deleteHorizonBit)
	if r.LogAppendTime {
		attributes |= logAppendTimeBit
		maxTimestamp = nowMillis
	}
	if attributes != b.attributes() || maxTimestamp != b.MaxTimestamp() {
		b.setAttributes(attributes)
		b.putInt64(maxTimestampAt, maxTimestamp)
		b.seal()
	}
}

func (r *Rules) recompress(w *workspace, b Batch, plain []byte) (Batch, error) {
	const form = "in the topic's compression.type"
	if r.Compression.Codec == None { // The size is known, so spare the copy.
		if err := r.checkSize(HeaderSize+len(plain), form); err != nil {
			return nil, err
		}
	}
	out, err := w.assemble(make([]byte, 0, len(b)), b, plain, r.Compression)
	if err != nil {
		return nil, err
	}
	if err := r.checkSize(len(out), form); err != nil {
		return nil, err
	}
	return out, nil
}
