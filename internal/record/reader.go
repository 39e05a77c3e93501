package record

import "bytes"

// Reader steps through the records of one batch. Unlike those of [Coder.Records], they stay valid for as long as the
// batch does, and the Coder is free meanwhile. The zero value has no records.
//
// A step stores no pointer, because while the garbage collector runs that would cost more than the decoding.
type Reader struct {
	Offset, Timestamp int64 // Of the current record.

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

// Next moves to the next record. After it has returned false, only Err may be called.
func (r *Reader) Next() bool {
	if r.left <= 0 || !r.at.next(r.plain) {
		return false
	}
	r.left--
	r.Offset, r.Timestamp = r.baseOffset+r.at.offsetDelta, r.baseTimestamp
	if !r.appendTime {
		r.Timestamp += r.at.timestampDelta
	}
	return true
}

// Key returns the current record's key, which is nil if it is null.
func (r *Reader) Key() []byte { return r.at.key.in(r.plain) }

// Value returns the current record's value, which is nil if it is null.
func (r *Reader) Value() []byte { return r.at.value.in(r.plain) }

// Headers returns the current record's headers.
func (r *Reader) Headers() Headers { return r.plain[r.at.headers:r.at.end:r.at.end] }

// Err says why Next returned false. It is nil at the end of a well-formed batch.
func (r *Reader) Err() error {
	if r.left != 0 {
		return errMalformedRecord(r.batch, r.batch.Count()-r.left)
	}
	return r.at.checkEnd(r.batch, r.plain)
}
