package backup

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-io/klamm/internal/record"
)

func FuzzManifestThatParsesCanBeWalked(f *testing.F) {
	const good = `{"version":1,"topics":[{"name":"a","partitions":[{"start":1,"end":2,"bytes":61}]}]}`
	for _, text := range []string{good, "\ufeff" + good + "\r\n\r\n"} {
		if _, err := parseManifest([]byte(text)); err != nil {
			f.Errorf("%q: %v", text, err)
		}
		f.Add([]byte(text))
	}
	f.Add([]byte(`{"version":1,"topics":[null]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if m, err := parseManifest(text); err == nil && m.summary(nil).Partitions < len(m.Topics) {
			t.Errorf("a topic of %q has no partitions", text)
		}
	})
}

func TestBackupLeavesOutAbortedRecordsAndMarkers(t *testing.T) {
	const plain, transactional, control = 0, 0x10, 0x30
	reply := &fetched{AbortedTransactions: []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 7, FirstOffset: 2}}}
	for offset, batch := range []struct {
		producer   int64
		attributes byte
	}{{7, transactional}, {7, control}, {7, transactional}, {8, transactional}, {-1, plain}, {7, control}, {7, transactional}, {7, control}} {
		var builder record.Builder
		builder.Add(0, nil, []byte("value"))
		b := builder.Build()
		b[22] = batch.attributes
		b.SetProducer(batch.producer, 0, 0)
		b.SetBaseOffset(int64(offset))
		reply.RecordBatches = append(reply.RecordBatches, b...)
	}
	reply.RecordBatches = append(reply.RecordBatches, reply.RecordBatches[:30]...) // As Kafka may end a reply.

	file, err := os.Create(filepath.Join(t.TempDir(), "0.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	c := copier{part: part{partition: new(partition)}, file: file}
	if err := c.add(reply); err != nil || c.next != 8 {
		t.Fatalf("the next offset is %d, with error %v", c.next, err)
	}
	var kept []int64
	for data, _ := os.ReadFile(file.Name()); len(data) > 0; {
		b, rest, err := record.Split(data)
		if err != nil || record.NewCoder().CheckRestored(b) != nil {
			t.Fatalf("the file has the batch %x, or the error %v", b, err)
		}
		kept, data = append(kept, b.BaseOffset()), rest
	}
	if want := []int64{0, 3, 4, 6}; !slices.Equal(kept, want) {
		t.Errorf("kept the offsets %v, want %v", kept, want)
	}
}
