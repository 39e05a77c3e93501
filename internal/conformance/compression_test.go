package conformance

import (
	"bytes"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
)

const xerialHeader = "\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01"

func TestOldestProduceAndFetchKeepTheCodec(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	for _, codec := range []record.Codec{record.Gzip, record.Snappy, record.LZ4} {
		reply := c.produceWith(3, produceRequest(topic, 0, c.compress(series(100, 20), codec)))
		c.ok("Produce", reply.ErrorCode)
		got := only(c, c.batches(c.onlyFetched(call(c, 4, fetchRequest(topic, reply.BaseOffset, 0)))))
		want(c, "codec", got.Codec(), codec)
		want(c, "records", len(c.entries(got)), 100)
	}
}

func TestZstdNeedsProduceVersion7ButAnyFetchGetsIt(t *testing.T) {
	c := parallel(t)
	for _, topic := range []string{c.newTopic(), c.newTopic("compression.type=zstd")} {
		req := produceRequest(topic, 0, c.compress(stamped(t0), record.Zstd))
		c.wantCode("Produce v6", c.produceWith(6, req).ErrorCode, kerr.UnsupportedCompressionType)
		c.wantCode("Produce v7", c.produceWith(7, req).ErrorCode, none)
		want(c, "codec in Fetch v9", only(c, c.batches(c.onlyFetched(call(c, 9, fetchRequest(topic, 0, 0))))).Codec(), record.Zstd)
	}
}

func TestTopicsCodecReplacesTheProducers(t *testing.T) {
	c := parallel(t)
	plain := series(20, 100)
	for _, to := range codecs {
		name := to.String()
		if to == record.None {
			name = "uncompressed"
		}
		topic := c.newTopic("compression.type=" + name)
		for _, from := range codecs {
			got := only(c, c.batches(c.fetch(topic, c.store(topic, c.compress(plain, from)))))
			got.SetBaseOffset(0)
			want(c, "codec", got.Codec(), to)
			want(c, from.String()+" to "+name, c.entries(got), c.entries(plain))
		}
	}
}

func TestSnappyIsTakenBareOrFramedAndWrittenFramed(t *testing.T) {
	c := parallel(t)
	plain := series(96, 1000)
	bare := c.withPayload(plain, record.Snappy, snappy.Encode(nil, plain[record.HeaderSize:]))
	for name, batch := range map[string]record.Batch{"bare": bare, "framed": c.compress(plain, record.Snappy)} {
		topic := c.newTopic()
		c.store(topic, batch)
		want(c, "a lookup in "+name+" snappy", c.lookup(topic, t0+90), found{90, t0 + 90})
	}

	topic := c.newTopic("compression.type=snappy")
	c.store(topic, plain)
	got := only(c, c.readLog(topic))
	want(c, "framing", string(got[record.HeaderSize:][:len(xerialHeader)]), xerialHeader)
	want(c, "records", c.entries(got), c.entries(plain))
}

func TestLZ4IsWrittenInIndependentBlocks(t *testing.T) {
	c := parallel(t)
	topic, plain := c.newTopic("compression.type=lz4"), series(300, 1000)
	c.store(topic, plain)
	payload := only(c, c.readLog(topic))[record.HeaderSize:]
	want(c, "magic", string(payload[:4]), "\x04\x22\x4d\x18")
	want(c, "the flag for independent blocks", payload[4]&0x20, 0x20)

	var got bytes.Buffer
	_, err := got.ReadFrom(lz4.NewReader(bytes.NewReader(payload))) // Checks the descriptor's checksum.
	c.check(err)
	want(c, "the records are unchanged", bytes.Equal(got.Bytes(), plain[record.HeaderSize:]), true)
}

func TestLZ4IsTakenWithOrWithoutSizeAndChecksum(t *testing.T) {
	c := parallel(t)
	plain := series(100, 1000)
	for _, size := range []int{0, len(plain) - record.HeaderSize} {
		for _, checksum := range []bool{false, true} {
			var payload bytes.Buffer
			w := lz4.NewWriter(&payload)
			c.check(w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.SizeOption(uint64(size)), lz4.ChecksumOption(checksum)))
			_, err := w.Write(plain[record.HeaderSize:])
			c.check(err)
			c.check(w.Close())

			topic := c.newTopic()
			c.store(topic, c.withPayload(plain, record.LZ4, payload.Bytes()))
			want(c, "lookup", c.lookup(topic, t0+90), found{90, t0 + 90})
		}
	}
}

// payload returns data compressed, though it need not be records.
func (c *client) payload(data []byte, codec record.Codec) []byte {
	c.Helper()
	return c.compress(c.withPayload(stamped(t0), record.None, data), codec)[record.HeaderSize:]
}

// Kafka reads batches with the Java consumer's decoders, and has no proper code for their failures.
func TestCompressedDataThatJavaCannotReadIsRefused(t *testing.T) {
	c := parallel(t)
	topic, batch := c.newTopic(), keyed("k", bytes.Repeat([]byte("0123456789"), 1000))
	plain := batch[record.HeaderSize:]
	linked := c.payload(plain, record.LZ4)
	copy(linked[4:], "\x40\x40\xc0") // Flags without independent blocks, the block size, and their checksum.

	bad := map[string]record.Batch{
		"S2 as snappy":      c.withPayload(batch, record.Snappy, s2.Encode(nil, plain)),
		"linked lz4 blocks": c.withPayload(batch, record.LZ4, linked),
		"two lz4 frames":    c.withPayload(batch, record.LZ4, slices.Concat(c.payload(plain[:9], record.LZ4), c.payload(plain[9:], record.LZ4))),
	}
	for _, codec := range codecs[1:] {
		bad["half of "+codec.String()] = c.withPayload(batch, codec, c.payload(plain, codec)[:30])
	}
	for what, b := range bad {
		c.wantCode(what, c.produce(topic, b).ErrorCode, kerr.InvalidRecord, kerr.UnknownServerError)
	}
	want(c, "the next offset", c.store(topic, batch), 0)
}

func TestBatchThatExpandsToGigabytesIsRefused(t *testing.T) {
	c := parallel(t)
	topic := c.newTopic()
	bomb := c.withPayload(stamped(t0), record.Zstd, bytes.Repeat(c.payload(make([]byte, 1<<20), record.Zstd), 4096))
	want(c, "it is under the size limit as sent", len(bomb) < 1<<20, true)
	c.wantCode("Produce", c.produce(topic, bomb).ErrorCode, kerr.MessageTooLarge, kerr.InvalidRecord)
	want(c, "the next offset", c.store(topic, stamped(t0)), 0)
}
