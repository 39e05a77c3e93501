package delivery

import (
	"slices"
	"strconv"
	"time"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/replica"
	"github.com/klamm-io/klamm/internal/server/share"
)

// maxLettersBytes bounds a batch of several letters.
const maxLettersBytes = 1 << 20

// causes are word for word Kafka's, since readers of dead letters may match them.
var causes = map[share.Status]string{
	share.Rejected:  "Offset rejected by client.",
	share.Exhausted: "Offset delivery count exceeded the threshold.",
}

// letterWriter fills one batch with the letters of dead runs, in order (KIP-1191).
type letterWriter struct {
	group, topic string
	partition    int32
	dead         []share.Run
	maxBytes     int // Of a batch in the dead-letter topic.

	builder record.Builder
	headers record.Headers
	run     int   // The index in dead of the next letter,
	next    int64 // and its offset.
	full    bool
}

func newLetterWriter(group, topic string, partition int32, dead []share.Run, maxBytes int) *letterWriter {
	return &letterWriter{group: group, topic: topic, partition: partition, dead: dead, maxBytes: maxBytes, next: dead[0].First}
}

// write fills the batch. A record that the log no longer has gets a letter with only headers.
func (w *letterWriter) write(source *replica.Partition, coder *record.Coder, copyRecords bool) error {
	for copyRecords && !w.done() {
		copyRecords = false
		for batch, err := range source.Batches(w.next) {
			if err == nil {
				err = w.copyFrom(batch, coder)
			}
			if err != nil {
				return err
			}
			copyRecords = true
			break // The next letter may be for a record that is far ahead.
		}
	}
	for !w.done() {
		w.add(nil, nil)
	}
	return source.Err() // Under a later leader, these offsets may hold other records.
}

// copyFrom adds the letters up to the end of a batch.
func (w *letterWriter) copyFrom(batch record.Batch, coder *record.Coder) error {
	for r, err := range coder.Records(batch) {
		if err != nil {
			return err
		}
		if w.addBefore(r.Offset); !w.done() && w.next == r.Offset {
			w.add(r.Key, r.Value)
		}
	}
	w.addBefore(batch.LastOffset() + 1)
	return nil
}

func (w *letterWriter) addBefore(offset int64) {
	for !w.done() && w.next < offset {
		w.add(nil, nil)
	}
}

func (w *letterWriter) done() bool { return w.full || w.run == len(w.dead) }

// add adds the next letter, if there is room. One that the topic could never take goes without its key and value.
func (w *letterWriter) add(key, value []byte) {
	run := w.dead[w.run]
	headers := [...][2]string{
		{"__dlq.errors.topic", w.topic},
		{"__dlq.errors.partition", strconv.Itoa(int(w.partition))},
		{"__dlq.errors.offset", strconv.FormatInt(w.next, 10)},
		{"__dlq.errors.group", w.group},
		{"__dlq.errors.delivery.count", strconv.Itoa(int(run.Deliveries))},
		{"__dlq.errors.message", causes[run.Status]},
	}
	w.headers = w.headers[:0]
	for _, h := range headers {
		w.headers = record.AppendHeader(w.headers, h[0], []byte(h[1]))
	}
	letter := record.Entry{Timestamp: time.Now().UnixMilli(), Key: key, Value: value, Headers: w.headers, HeaderCount: len(headers)}
	if letter.MaxBatchSize() > w.maxBytes {
		letter.Key, letter.Value = nil, nil
	}
	if w.full = !w.builder.AddWithin(&letter, min(w.maxBytes, maxLettersBytes)); w.full {
		return
	}
	if w.next++; w.next == run.End {
		if w.run++; w.run < len(w.dead) {
			w.next = w.dead[w.run].First
		}
	}
}

// covered returns the runs that have their letters in the batch.
func (w *letterWriter) covered() []share.Run {
	covered := slices.Clone(w.dead[:min(w.run+1, len(w.dead))])
	covered[len(covered)-1].End = w.next
	return covered
}
