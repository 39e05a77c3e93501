package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/klamm-io/klamm/interop/clients"
)

// sample returns records of every shape. Each is compressible on its own,
// because some clients send a batch plain if its codec gains nothing.
func sample(codec string) []clients.Record {
	text := func(label string, repeats int) *string {
		return new(label + strings.Repeat(" "+codec+" größer ✓", repeats))
	}
	headers := []clients.Header{{Key: "trace", Value: "4bf92f35"}, {Key: "codec", Value: codec}}
	records := []clients.Record{
		{Key: text("key", 1), Value: text("no headers", 30)},
		{Value: text("null key", 30)},
		{Key: text("tombstone", 30)},
		{Key: text("key", 1), Value: text("longer than a block of snappy or lz4", 8000)},
	}
	for i := range 96 {
		records = append(records, clients.Record{Key: text(fmt.Sprint(i), 1), Value: text("value", 30+i), Headers: headers})
	}
	return records
}

func TestRecordsGoBothWaysInEveryCodec(t *testing.T) {
	b := startBroker(t)
	b.eachClient(t, func(t *testing.T, kind clients.Kind, client clients.Client) {
		tp := b.createTopic(t, kind.Name, 1)
		var codecs []string
		for _, codec := range kind.Codecs {
			records := sample(codec)
			must(t, client.Produce(bounded(t), tp.name, codec, records))
			for _, r := range records {
				tp.expect(0, r)
				codecs = append(codecs, codec)
			}
		}

		stored := b.read(t, tp.name)
		must(t, equal("records stored", len(stored), len(codecs)))
		for i, r := range stored {
			mustBeSame(t, clients.FromFranz(r), tp.log[0][i])
			must(t, equal(fmt.Sprint("codec at offset ", i), clients.CodecName(r.Attrs.CompressionType()), codecs[i]))
		}

		awaitRecords(t, tp.records(), join(t, client, tp))
	})
}
