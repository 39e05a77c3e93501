package record

import "bytes"

// Reader steps through the records of one batch. Unlike those of [Coder.Records], they stay valid for as long as the
// batch does, and the Coder is free meanwhile. The zero value has no records.
type Reader struct {
	batch         Batch
	plain         []byte
	at            layout
	left          int32
	baseOffset    int64
	baseTimestamp int64
	appendTime    bool
}

// Open returns a Reader of a whole batch, whose CRC it does not check.
// A compressed batch is expanded into memory of its own.
func (c *Coder) Open(b Batch) (Reader, error) {
	plain, w, err := c.expand(b)
	if err != nil {
		return Reader{}, err
	}
	if w != nil && w.borrowed == 0 { // It is in the scratch buffer.
		plain = bytes.Clone(plain)
	}
	c.release(w)
	r := Reader{batch: b, plain: plain, left: b.Count(), baseOffset: b.BaseOffset(), baseTimestamp: b.BaseTimestamp()}
	if b.IsLogAppendTime() {
		r.baseTimestamp, r.appendTime = b.MaxTimestamp(), true
	}
	return r, nil
}

// Size is the size of all the batch's records in bytes, uncompressed.
func (r *Reader) Size() int { return len(r.plain) }

// Next reads the next record into rec. After it has returned false, only Err may be called.
func (r *Reader) Next(rec *Record) bool {
	if r.left <= 0 || !r.at.next(r.plain) {
		return false
	}
	r.left--
	rec.Offset = r.baseOffset + r.at.offsetDelta
	rec.Timestamp = r.baseTimestamp
	if !r.appendTime {
		rec.Timestamp += r.at.timestampDelta
	}
	rec.Key = r.at.key.in(r.plain)
	rec.Value = r.at.value.in(r.plain)
	rec.Headers = r.plain[r.at.headers:r.at.end:r.at.end]
	return true
}

// Err says why Next returned false. It is nil at the end of a well-formed batch.
func (r *Reader) Err() error {
	if r.left != 0 {
		return errMalformedRecord(r.batch, r.batch.Count()-r.left)
	}
	return r.at.checkEnd(r.batch, r.plain)
}
