package storage

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm-io/klamm/internal/record"
)

// transactionalProducers write to a transactional model, beside one that is only idempotent.
const transactionalProducers = 3

func (b modelBatch) String() string {
	if m, ok := b.Marker(); ok {
		return fmt.Sprintf("%+v", m)
	}
	return fmt.Sprintf("%d bytes of producer %d/%d/%d", len(b.Batch), b.ProducerID(), b.ProducerEpoch(), b.BaseSequence())
}

// next returns the epoch and the sequence of a producer's next batch.
func (m *modelLog) next(producerID int64) (epoch int16, sequence int32) {
	for _, b := range m.batches {
		if b.ProducerID() == producerID && (!b.IsControl() || b.ProducerEpoch() != epoch) {
			epoch, sequence = b.ProducerEpoch(), b.LastSequence()+1
		}
	}
	return epoch, sequence
}

// marker raises the epochs of some producers, as the second version of the transaction protocol does.
func (s *simulation) marker(producerID int64, epoch int16, offset int64) modelBatch {
	b := record.Marker{ProducerID: producerID, ProducerEpoch: epoch + int16(producerID%2), Commit: s.random.IntN(2) == 0}.Batch(0)
	b.SetBaseOffset(offset)
	records, _, _ := appendRecords(nil, s.store.coder, b, offset)
	return modelBatch{b, records}
}

func (m *modelLog) append(b record.Batch) (AppendResult, error) {
	if marker, ok := b.Marker(); ok {
		b.SetLeaderEpoch(m.epoch)
		return m.log.WriteMarker(marker, -1, m.epoch)
	}
	return m.log.AppendVerified(b, m.epoch, m.end())
}

func (s *simulation) harmAnIndexOfAborts() {
	folder := dataDir + "/" + usualFolder(s.logs[s.random.IntN(len(s.logs))].id)
	names, _ := s.disk.List(folder)
	for _, name := range names {
		if path := folder + "/" + name; strings.HasSuffix(name, abortsSuffix) && s.random.IntN(2) == 0 {
			s.note("remove %s", path)
			_ = s.disk.Remove(path)
		}
	}
}

// outcomes works out, from batches alone, those that a consumer of committed records gets, and the last stable offset.
func outcomes(batches []record.Batch, highWatermark int64) (visible []record.Batch, lastStable int64) {
	lastStable = highWatermark
	markers := map[int64]record.Batch{} // The next of each producer.
	for _, b := range slices.Backward(batches) {
		marker := markers[b.ProducerID()]
		switch {
		case b.IsControl():
			markers[b.ProducerID()] = b
		case !b.IsTransactional() || b.Count() == 0:
			visible = append(visible, b)
		case marker == nil || marker.BaseOffset() >= highWatermark:
			lastStable = min(lastStable, b.BaseOffset())
		default:
			if m, _ := marker.Marker(); m.Commit {
				visible = append(visible, b)
			}
		}
	}
	slices.Reverse(visible)
	return visible, lastStable
}

// checkTransactions checks what a consumer of committed records gets, from the log and from a copy of it.
func (m *modelLog) checkTransactions(copied []byte, start int64, maxBytes int) error {
	var written []record.Batch
	for _, b := range m.batches {
		written = append(written, b.Batch)
	}
	// A transaction that has no batch left may or may not hold the log back.
	_, lowest := outcomes(written, m.committed)
	visible, highest := outcomes(slices.DeleteFunc(written, func(b record.Batch) bool { return b.LastOffset() < start }), m.committed)
	stable := m.log.LastStable(m.committed)
	if stable < lowest || stable > highest {
		return violationf("%s is stable below %d of %d, not from %d to %d", m.id.Topic, stable, m.committed, lowest, highest)
	}
	recordsOf := func(batches []record.Batch) (records []stored) {
		for _, b := range batches {
			if b.LastOffset() < stable {
				records, _, _ = appendRecords(records, m.log.store.coder, b, start)
			}
		}
		return records
	}
	consumed, err := committedBatches(m.log, start, stable, maxBytes)
	if err != nil {
		return err
	}
	inCopy, stableInCopy := outcomes(split(copied), m.committed)
	if stableInCopy < stable {
		return violationf("a copy of %s is stable below %d, not %d", m.id.Topic, stableInCopy, stable)
	}
	want := recordsOf(visible)
	return errors.Join(m.compare(recordsOf(consumed), want, start, true), m.compare(recordsOf(inCopy), want, start, true))
}

func split(data []byte) (batches []record.Batch) {
	for len(data) > 0 {
		size := record.Batch(data).Size()
		batches, data = append(batches, data[:size]), data[size:]
	}
	return batches
}

// committedBatches reads as Kafka's consumers do: a producer counts as aborted from the first offset of a transaction that
// the reply lists, until an abort marker of its own.
func committedBatches(l *Log, next, limit int64, maxBytes int) (batches []record.Batch, err error) {
	for next < limit {
		found, err := l.Read(Query{Offset: next, Limit: limit, MaxBytes: maxBytes, AtLeastOne: true, ListAborts: true})
		if found.Records == nil {
			return batches, err
		}
		data, err := found.Records.AppendTo(nil)
		if found.Records.Release(); err != nil {
			return nil, err
		}
		aborting := map[int64]bool{}
		for _, b := range split(data) {
			found.Aborted = slices.DeleteFunc(found.Aborted, func(a Abort) bool {
				aborting[a.ProducerID] = aborting[a.ProducerID] || a.FirstOffset <= b.LastOffset()
				return a.FirstOffset <= b.LastOffset()
			})
			if m, ok := b.Marker(); ok && !m.Commit {
				delete(aborting, m.ProducerID)
			} else if !ok && (!b.IsTransactional() || !aborting[b.ProducerID()]) {
				batches = append(batches, b)
			}
			next = b.LastOffset() + 1
		}
	}
	return batches, nil
}
