package record

import "iter"

// Record is one record of a batch. A nil key or value is null, which differs from empty.
type Record struct {
	Offset    int64
	Timestamp int64 // Milliseconds since 1970, or -1.
	Key       []byte
	Value     []byte
	Headers   Headers
}

// Header is one header of a record. A nil value is null.
type Header struct{ Key, Value []byte }

// Headers is a record's headers, still encoded. It is empty if there are none.
type Headers []byte

// All yields the headers in order.
func (h Headers) All() iter.Seq[Header] {
	return func(yield func(Header) bool) {
		for pos := 0; pos < len(h); {
			var key, value span
			key, pos = readSpan(h, pos)
			value, pos = readSpan(h, pos)
			if pos == malformed || !yield(Header{Key: key.in(h), Value: value.in(h)}) {
				return
			}
		}
	}
}

// Records yields the records of a whole batch, whose CRC it does not check. Their slices are valid
// until the next step. An error is the last thing yielded.
//
// A compressed batch holds part of the Coder's memory until the loop ends, so the loop's body must
// not wait for another use of the Coder.
func (c *Coder) Records(b Batch) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		plain, w, err := c.expand(b)
		if err == nil {
			defer c.release(w)
			err = walk(b, plain, func(r Record, _ []byte) bool { return yield(r, nil) })
		}
		if err != nil {
			yield(Record{}, err)
		}
	}
}

// walk calls visit, until it returns false, with each record in plain, which is b's records
// uncompressed. The tail is the record's encoding after its timestamp.
func walk(b Batch, plain []byte, visit func(r Record, tail []byte) bool) error {
	var at layout
	for i := range b.Count() {
		if !at.next(plain) {
			return errMalformedRecord(b, i)
		}
		r := Record{
			Offset:    b.BaseOffset() + at.offsetDelta,
			Timestamp: b.BaseTimestamp() + at.timestampDelta,
			Key:       at.key.in(plain),
			Value:     at.value.in(plain),
			Headers:   plain[at.headers:at.end:at.end],
		}
		if b.IsLogAppendTime() {
			r.Timestamp = b.MaxTimestamp()
		}
		if !visit(r, plain[at.tail:at.end]) {
			return nil
		}
	}
	return at.checkEnd(b, plain)
}
