package record

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"testing"
)

func TestValidBatchIsStoredAsSent(t *testing.T) {
	eachCodec(t, allCodecs, func(t *testing.T, codec Codec) {
		sent := pack(events(360), codec)
		b := slices.Clone(sent)
		rules := &Rules{MaxBytes: len(b), RequireKeys: true, Recompress: true, Compression: Compression{Codec: codec}}
		got, err := NewCoder().Validate(b, rules, now)
		if err != nil || !slices.Equal(got, sent) || &got[0] != &b[0] {
			t.Errorf("the batch was refused, changed or copied: %v", err)
		}
	})
}

func TestValidateRefusesABadEnvelope(t *testing.T) {
	good := stamped(now, now)
	withAttributes := func(a uint16) Batch { return edited(good, func(b Batch) { b.setAttributes(a) }) }
	withInt32 := func(at int, v int32) Batch { return edited(good, func(b Batch) { b.putInt32(at, v) }) }
	for name, test := range map[string]struct {
		b     []byte
		rules Rules
		want  error
	}{
		"nothing":                   {b: nil, want: ErrInvalid},
		"half a header":             {b: good[:30], want: ErrInvalid},
		"cut short":                 {b: good[:len(good)-1], want: ErrInvalid},
		"a trailing byte":           {b: slices.Concat(good, Batch{0}), want: ErrInvalid},
		"two batches":               {b: slices.Concat(good, good), want: ErrInvalid},
		"an old format":             {b: edited(good, func(b Batch) { b[magicAt] = 1 }), want: ErrInvalid},
		"an unknown format":         {b: edited(good, func(b Batch) { b[magicAt] = 3 }), want: ErrCorrupt},
		"a wrong CRC":               {b: slices.Concat(good[:len(good)-1], Batch{9}), want: ErrCorrupt},
		"one byte too large":        {b: good, rules: Rules{MaxBytes: len(good) - 1}, want: ErrTooLarge},
		"a base offset":             {b: edited(good, func(b Batch) { b.SetBaseOffset(1) }), want: ErrInvalid},
		"a wrong last offset":       {b: withInt32(lastOffsetDeltaAt, 2), want: ErrInvalid},
		"a negative count":          {b: withInt32(countAt, -1), want: ErrInvalid},
		"a control batch":           {b: withAttributes(controlBit), want: ErrInvalid},
		"a transaction without id":  {b: withAttributes(transactionalBit), want: ErrInvalid},
		"an id without sequence":    {b: edited(good, func(b Batch) { b.SetProducer(0, 0, -1) }), want: ErrInvalid},
		"an unknown codec":          {b: withAttributes(5), want: ErrUnsupportedCodec},
		"zstd from an older client": {b: pack(good, Zstd), rules: Rules{RefuseZstd: true}, want: ErrUnsupportedCodec},
		"no records": {want: ErrInvalid, b: edited(good[:HeaderSize], func(b Batch) {
			b.putInt32(countAt, 0)
			b.putInt32(lastOffsetDeltaAt, -1)
		})},
	} {
		if _, err := NewCoder().Validate(test.b, &test.rules, now); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

// rawRecord encodes varints as one record. Small ones also serve as the bytes of a key or a value.
func rawRecord(fields ...int64) []byte {
	body := []byte{0}
	for _, field := range fields {
		body = binary.AppendVarint(body, field)
	}
	return appendField(nil, body)
}

func TestValidateRefusesMalformedRecords(t *testing.T) {
	good := rawRecord(0, 0, 1, 9, 1, 9, 1, 1, 9, -1)
	malformed := map[string][]byte{
		"no record":                 nil,
		"an extra record":           slices.Concat(good, rawRecord(0, 1, -1, -1, 0)),
		"a trailing byte":           slices.Concat(good, []byte{0}),
		"cut short":                 good[:len(good)-1],
		"an empty record":           {0},
		"a negative length":         {1},
		"a wrong offset delta":      rawRecord(0, 1, -1, -1, 0),
		"a key past the end":        rawRecord(0, 0, 3, -1, 0),
		"a huge value":              rawRecord(0, 0, -1, math.MaxInt32, 0),
		"a value of length -2":      rawRecord(0, 0, -1, -2, 0),
		"no header count":           rawRecord(0, 0, -1, -1),
		"a negative header count":   rawRecord(0, 0, -1, -1, -1),
		"a huge header count":       rawRecord(0, 0, -1, -1, math.MaxInt32),
		"a null header key":         rawRecord(0, 0, -1, -1, 1, -1, -1),
		"a header without value":    rawRecord(0, 0, -1, -1, 1, 0),
		"slack inside the record":   rawRecord(0, 0, -1, -1, 0, 0),
		"a six-byte offset delta":   appendField(nil, []byte("\x00\x00\x80\x80\x80\x80\x80\x00\x01\x01\x00")),
		"a length that wraps int32": rawRecord(0, 0, 1<<32, -1, 0),
	}
	eachCodec(t, allCodecs, func(t *testing.T, codec Codec) {
		c := NewCoder()
		if _, err := c.Validate(withPayload(stamped(now), codec, packBytes(good, codec)), &Rules{}, now); err != nil {
			t.Fatalf("the well-formed record: %v", err)
		}
		for name, plain := range malformed {
			b := withPayload(stamped(now), codec, packBytes(plain, codec))
			if _, err := c.Validate(b, &Rules{}, now); !errors.Is(err, ErrInvalid) {
				t.Errorf("%s: got %v, want ErrInvalid", name, err)
			}
		}
	})
}

func faultIndexes(err error) []int32 {
	var indexes []int32
	if refused, ok := errors.AsType[*FaultsError](err); ok {
		for _, fault := range refused.Faults {
			indexes = append(indexes, fault.Index)
		}
	}
	return indexes
}

func TestCompactedTopicNamesTheRecordsWithoutKeys(t *testing.T) {
	var b Builder
	for _, key := range [][]byte{[]byte("a"), nil, {}, nil} {
		b.Add(now, key, nil)
	}
	eachCodec(t, allCodecs, func(t *testing.T, codec Codec) {
		_, err := NewCoder().Validate(pack(b.Build(), codec), &Rules{RequireKeys: true}, now)
		if !errors.Is(err, ErrInvalid) || !slices.Equal(faultIndexes(err), []int32{1, 3}) {
			t.Errorf("got %v for records %v, want ErrInvalid for 1 and 3", err, faultIndexes(err))
		}
	})
}

func TestFaultsAreCappedAndATimestampSetsTheirKind(t *testing.T) {
	var b Builder
	b.Add(now+1, []byte("late"), nil)
	for range 2 * maxFaults {
		b.Add(now, nil, nil)
	}
	_, err := NewCoder().Validate(b.Build(), &Rules{RequireKeys: true, BoundTimestamps: true}, now)
	if !errors.Is(err, ErrTimestamp) || len(faultIndexes(err)) != maxFaults {
		t.Errorf("got %v with %d faults, want ErrTimestamp with %d", err, len(faultIndexes(err)), maxFaults)
	}
}

func TestTimestampsMustLieWithinTheTopicsBounds(t *testing.T) {
	bounds := func(before, after int64) Rules {
		return Rules{BoundTimestamps: true, TimestampBeforeMaxMs: before, TimestampAfterMaxMs: after}
	}
	for name, test := range map[string]struct {
		rules Rules
		want  []int32
	}{
		"both sides":   {bounds(10, 20), []int32{0, 3, 5}},
		"only after":   {bounds(-1, 20), []int32{3, 5}},
		"only before":  {bounds(10, -1), []int32{0}},
		"largest ones": {bounds(math.MaxInt64, math.MaxInt64), nil},
		"append time":  {Rules{BoundTimestamps: true, LogAppendTime: true}, nil},
	} {
		_, err := NewCoder().Validate(stamped(now-11, now-10, now+20, now+21, -1, math.MaxInt64), &test.rules, now)
		if !slices.Equal(faultIndexes(err), test.want) || (err != nil) != errors.Is(err, ErrTimestamp) {
			t.Errorf("%s: got %v for records %v, want records %v", name, err, faultIndexes(err), test.want)
		}
	}
}

func TestProducerCannotMisstateABatchsTimes(t *testing.T) {
	eachCodec(t, allCodecs, func(t *testing.T, codec Codec) {
		honest := pack(stamped(now+1, now+9, now+5), codec)
		for name, lie := range map[string]func(Batch){
			"no max timestamp":     func(b Batch) { b.putInt64(maxTimestampAt, -1) },
			"a late max timestamp": func(b Batch) { b.putInt64(maxTimestampAt, math.MaxInt64) },
			"a delete horizon":     func(b Batch) { b.setAttributes(b.attributes() | deleteHorizonBit) },
			"an append time":       func(b Batch) { b.setAttributes(b.attributes() | logAppendTimeBit) },
		} {
			if got, err := NewCoder().Validate(edited(honest, lie), &Rules{}, now); err != nil || !slices.Equal(got, honest) {
				t.Errorf("%s was not corrected: %v", name, err)
			}
		}
	})
}

func TestLogAppendTimeStampsEveryRecord(t *testing.T) {
	eachCodec(t, allCodecs, func(t *testing.T, codec Codec) {
		c, sent := NewCoder(), pack(stamped(1000, 2000, now+5), codec)
		want := entries(t, c, sent)
		for i := range want {
			want[i].Timestamp = now
		}
		checkHolds(t, c, must(c.Validate(sent, &Rules{LogAppendTime: true}, now)), want)
	})
}

func TestTopicsCodecReplacesTheProducers(t *testing.T) {
	c, plain := NewCoder(), events(1500)
	plain.SetProducer(7, 1, 30)
	want := entries(t, c, plain)
	eachCodec(t, allCodecs, func(t *testing.T, from Codec) {
		for _, to := range allCodecs {
			got := must(c.Validate(pack(plain, from), &Rules{Recompress: true, Compression: Compression{Codec: to}}, now))
			if got.Codec() != to || got.Size() != len(got) || !slices.Equal(got[lastOffsetDeltaAt:HeaderSize], plain[lastOffsetDeltaAt:HeaderSize]) {
				t.Fatalf("to %v: the header is %x", to, got[:HeaderSize])
			}
			checkHolds(t, c, got, want)
		}
	})
}

func TestSizeIsCheckedAgainAfterRecompression(t *testing.T) {
	sent := pack(oneValue(make([]byte, 1<<20)), Zstd)
	eachCodec(t, []Codec{None, Snappy}, func(t *testing.T, to Codec) {
		rules := &Rules{MaxBytes: 10_000, Recompress: true, Compression: Compression{Codec: to}}
		if _, err := NewCoder().Validate(sent, rules, now); len(sent) > rules.MaxBytes || !errors.Is(err, ErrTooLarge) {
			t.Errorf("%d bytes gave %v, want ErrTooLarge", len(sent), err)
		}
	})
}

func TestRecordLimitAppliesOnlyToCompressedBatches(t *testing.T) {
	const bodyBytes = 1007 // The value, its two-byte length, and five fields of one byte.
	eachCodec(t, allCodecs, func(t *testing.T, codec Codec) {
		c, b := NewCoder(), pack(oneValue(make([]byte, 1000)), codec)
		if _, err := c.Validate(b, &Rules{MaxExpandedRecordBytes: bodyBytes}, now); err != nil {
			t.Errorf("at the limit: %v", err)
		}
		if _, err := c.Validate(b, &Rules{MaxExpandedRecordBytes: bodyBytes - 1}, now); errors.Is(err, ErrInvalid) != (codec != None) {
			t.Errorf("over the limit: %v", err)
		}
	})
}

func appendField(dst, field []byte) []byte {
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}
