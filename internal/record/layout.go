package record

// A record is these fields, where each number is a zigzag varint and each run of bytes follows its
// length, which is -1 for null:
//
//	length, attributes (one unused byte), timestamp delta, offset delta, key, value,
//	header count, and that many of: header key, header value
//
// This file is the broker's hottest loop. Its helpers are small enough to be inlined, and they pass
// a failure along as the position, so that a record needs one check instead of one for each field.

// malformed is the position after a field that cannot be read. Reading at it fails again.
const malformed = -1

// The most bits that the varint of an int32 and of an int64 can carry, at seven to a byte.
const (
	varint32Bits = 35
	varint64Bits = 70
)

// layout locates the fields of one record among a batch's uncompressed records.
// The zero value stands before the first.
type layout struct {
	timestampDelta, offsetDelta int64
	key, value                  span
	body                        int // Where the attributes start.
	tail                        int // Where the offset delta starts.
	headers                     int // Where the first header starts.
	end                         int
}

// span locates a run of bytes. A null one has length -1.
type span struct{ start, length int }

func (s span) in(b []byte) []byte {
	if s.length < 0 {
		return nil
	}
	return b[s.start : s.start+s.length : s.start+s.length]
}

// next moves to the following record, and reports whether its fields fill it exactly.
// It is a shortcut for most records: those without headers, and with no varint longer than two bytes.
// It leaves all others, well-formed or not, to nextAny.
func (l *layout) next(plain []byte) bool {
	const headBytes = 9 // The most that the fields before the key take.
	start := l.end
	if len(plain)-start < headBytes {
		return l.nextAny(plain)
	}
	head := plain[start : start+headBytes]
	length, body := readShort(head, 0)
	timestampDelta, tail := readShort(head, body+1)
	offsetDelta, pos := readShort(head, tail)
	keyLength, pos := readShort(head, pos)

	// Half of a zigzag length is the size of its bytes, for null too.
	end := start + body + int(length>>1)
	key := start + pos
	pos = key + int(keyLength>>1)
	if end > len(plain) || pos+2 > end {
		return l.nextAny(plain)
	}
	valueLength, value := readShort(plain, pos)
	if value+int(valueLength>>1) != end-1 || plain[end-1] != 0 ||
		length|timestampDelta|offsetDelta|keyLength|valueLength >= 1<<14 ||
		length&1 != 0 || unzigzag(keyLength) < -1 || unzigzag(valueLength) < -1 {
		return l.nextAny(plain)
	}
	l.timestampDelta, l.offsetDelta = unzigzag(timestampDelta), unzigzag(offsetDelta)
	l.key, l.value = span{key, int(unzigzag(keyLength))}, span{value, int(unzigzag(valueLength))}
	l.body, l.tail, l.headers, l.end = start+body, start+tail, end, end
	return true
}

func (l *layout) nextAny(plain []byte) bool {
	length, pos := readVarint(plain, l.end, varint32Bits)
	if length <= 0 || length > int64(len(plain)-pos) {
		return false
	}
	b := plain[:pos+int(length)]
	l.body, l.end = pos, len(b)

	l.timestampDelta, pos = readVarint(b, pos+1, varint64Bits)
	l.tail = pos
	l.offsetDelta, pos = readVarint(b, pos, varint32Bits)
	length, pos = readVarint(b, pos, varint32Bits)
	l.key, pos = skip(b, pos, length)
	length, pos = readVarint(b, pos, varint32Bits)
	l.value, pos = skip(b, pos, length)
	headers, pos := readVarint(b, pos, varint32Bits)
	l.headers = pos

	for ; headers > 0 && pos != malformed; headers-- {
		var key span
		if key, pos = readSpan(b, pos); key.length < 0 {
			return false
		}
		_, pos = readSpan(b, pos)
	}
	return headers == 0 && pos == len(b)
}

// checkEnd fails unless l is the last record in plain.
func (l *layout) checkEnd(b Batch, plain []byte) error {
	if l.end != len(plain) {
		return invalidf("%d bytes follow the last of its %d records", len(plain)-l.end, b.Count())
	}
	return nil
}

func errMalformedRecord(b Batch, index int32) error {
	return invalidf("record %d of %d is missing, cut short or malformed", index, b.Count())
}

// readVarint returns the number at pos and the position after it, or 0 and malformed.
func readVarint(b []byte, pos int, maxBits uint) (int64, int) {
	var u uint64
	for shift := uint(0); uint(pos) < uint(len(b)) && shift < maxBits; shift += 7 {
		c := b[pos]
		pos++
		u |= uint64(c&0x7f) << (shift & 63)
		if c < 0x80 {
			return unzigzag(u), pos
		}
	}
	return 0, malformed
}

// readShort returns the varint at pos, still in zigzag form, and the position after it. Two bytes
// must be there. If the varint is longer than that, the result is 1<<14 or more.
func readShort(b []byte, pos int) (uint64, int) {
	if b[pos] < 0x80 {
		return uint64(b[pos]), pos + 1
	}
	return uint64(b[pos]&0x7f) | uint64(b[pos+1])<<7, pos + 2
}

func unzigzag(u uint64) int64 { return int64(u>>1) ^ -int64(u&1) }

// skip steps over the bytes whose length was read just before pos.
func skip(b []byte, pos int, length int64) (span, int) {
	if uint64(length) <= uint64(len(b)-pos) {
		return span{pos, int(length)}, pos + int(length)
	}
	if length != -1 {
		pos = malformed
	}
	return span{pos, -1}, pos
}

func readSpan(b []byte, pos int) (span, int) {
	length, pos := readVarint(b, pos, varint32Bits)
	return skip(b, pos, length)
}
