package record

import "slices"

// Filter overwrites dst, which may be nil and must not overlap b, with the batch that is left of b
// when only the records that keep accepts stay. It calls keep once for each record, in order, under
// the terms of [Coder.Records].
//
// The result covers the same offsets, and has the same producer fields and codec. If no record
// stays, it is a bare header with no codec, which still tells the producer's last sequence.
// A deleteHorizon other than -1 becomes the batch's.
func (c *Coder) Filter(dst []byte, b Batch, keep func(Record) bool, deleteHorizon int64) (Batch, error) {
	plain, w, err := c.expand(b)
	if err != nil {
		return nil, err
	}
	defer c.release(w)

	header := Batch(append(slices.Grow(dst[:0], len(b)), b[:HeaderSize]...))
	if deleteHorizon != noTimestamp {
		header.setAttributes(header.attributes() | deleteHorizonBit)
		header.putInt64(baseTimestampAt, deleteHorizon)
	}
	var (
		kept         = []byte(header[HeaderSize:]) // Where they end up, unless they are compressed.
		count        int32
		maxTimestamp int64 = noTimestamp
	)
	if b.Codec() != None {
		kept = make([]byte, 0, len(plain))
	}
	err = walk(b, plain, func(r Record, tail []byte) bool {
		if keep(r) {
			kept = append(appendRecordHead(kept, r.Timestamp-header.BaseTimestamp(), len(tail)), tail...)
			maxTimestamp = max(maxTimestamp, r.Timestamp)
			count++
		}
		return true
	})
	if err != nil {
		return nil, err
	}

	header.putInt32(countAt, count)
	switch {
	case count == 0:
		return w.assemble(header, header, nil, Compression{Codec: None})
	case string(header) == string(b[:HeaderSize]): // Nothing changed, so keep the producer's bytes.
		return append(header, b[HeaderSize:]...), nil
	}
	header.putInt64(maxTimestampAt, maxTimestamp)
	return w.assemble(header, header, kept, Compression{Codec: b.Codec()})
}
