package storage

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/server/config"
)

// modelLog is what one log must and may hold.
type modelLog struct {
	id     ID
	config config.Topic
	log    *Log

	base    int64 // Where it was last empty.
	batches []modelBatch
	acked   atomic.Int64 // Every offset below it must survive.
	// The start must end up from minStart to maxStart.
	minStart, maxStart int64
	committed          int64
	epoch              int32
	producerID         int64
	damaged, oldCopy   bool
	transactional      bool

	// These are under way, so a crash may or may not undo them.
	emptying           *int64
	damaging, deleting bool
}

type modelBatch struct {
	record.Batch // As stored.
	records      []stored
}

func (m *modelLog) end() int64 {
	if len(m.batches) == 0 {
		return m.base
	}
	return m.batches[len(m.batches)-1].LastOffset() + 1
}

func (m *modelLog) endAfterCut(offset int64) (end int64, emptied bool) {
	start := m.log.Offsets().Start
	for _, b := range m.batches {
		if b.LastOffset() < offset {
			end = b.LastOffset() + 1
		}
	}
	if end <= start {
		return min(offset, start), true
	}
	return end, false
}

func (m *modelLog) cut(end int64) {
	m.batches = slices.DeleteFunc(m.batches, func(b modelBatch) bool { return b.LastOffset() >= end })
	m.committed = min(m.committed, end)
}

func (m *modelLog) empty() {
	offset := *m.emptying
	m.base, m.batches, m.minStart, m.maxStart, m.committed = offset, nil, offset, offset, offset
	m.oldCopy = m.oldCopy || m.damaged
	m.emptying, m.damaged, m.damaging = nil, false, false
	m.acked.Store(offset)
	m.producerID += 1 + transactionalProducers
}

// recovered checks the bounds of a log that has just recovered, and takes on what survived.
func (m *modelLog) recovered() error {
	bounds, err := m.log.Offsets(), m.log.Err()
	if errors.Is(err, ErrDamaged) && m.damaging {
		m.damaged = true
		return nil
	}
	if errors.Is(err, ErrDamaged) {
		return violation{err}
	} else if err != nil {
		return err
	}
	// The old log can have the same bounds, but only it can have transactions.
	if m.emptying != nil && bounds.Start == *m.emptying && bounds.End == *m.emptying && m.log.LastStable(noOffset) == noOffset {
		m.empty()
	}
	m.emptying, m.damaging = nil, false
	written := m.end()
	m.cut(bounds.End)
	switch {
	case m.damaged:
		return violationf("%s is no longer damaged, and has %+v", m.id.Topic, bounds)
	case m.oldCopy && !m.log.HasOldCopy():
		return violationf("%s has lost its old copy", m.id.Topic)
	case bounds.End < m.acked.Load() || bounds.End != m.end() || bounds.Start < m.minStart || bounds.Start > m.maxStart:
		return violationf("%s has %+v; %d were written and %d acknowledged, and the start is from %d to %d",
			m.id.Topic, bounds, written, m.acked.Load(), m.minStart, m.maxStart)
	case m.log.Committed() > max(m.committed, bounds.Start):
		return violationf("%s has %d committed, not %d", m.id.Topic, m.log.Committed(), m.committed)
	}
	m.acked.Store(bounds.End)
	m.minStart = bounds.Start
	m.log.SetCommitted(m.committed)
	return nil
}

// checkRecords reads the log as a consumer and as a follower.
func (m *modelLog) checkRecords(maxBytes int) error {
	start := m.log.Offsets().Start
	consumed, err := contents(m.log, maxBytes)
	if err != nil {
		return err
	}
	data, err := copyOf(m.log, maxBytes)
	if err != nil {
		return err
	}
	copied, _, err := appendRecords(nil, m.log.store.coder, data, start)
	var written []stored
	for _, b := range m.batches {
		written = append(written, b.records...)
	}
	// Compaction goes by what was committed, so only then is the last record of each key sure to stay.
	err = errors.Join(err, m.compare(consumed, written, start, !m.transactional), m.compare(copied, written, start, !m.transactional))
	return errors.Join(err, m.checkEpochs(start), m.checkTransactions(data, start, maxBytes))
}

func (m *modelLog) compare(got, all []stored, start int64, wantLatest bool) error {
	written, latest, readLatest := map[int64]stored{}, map[string]stored{}, map[string]stored{}
	for _, r := range all {
		if r.offset >= start {
			written[r.offset], latest[r.key] = r, r
		}
	}
	for i, r := range got {
		if r != written[r.offset] || i > 0 && r.offset <= got[i-1].offset {
			return violationf("%s holds %v, and %v was written", m.id.Topic, r, written[r.offset])
		}
		readLatest[r.key] = r
	}
	if !m.config.Compact && len(got) != len(written) {
		return violationf("%s holds %d records from %d on, not %d", m.id.Topic, len(got), start, len(written))
	}
	for key, want := range latest {
		if r, ok := readLatest[key]; wantLatest && r != want && (ok || want.value != "") {
			return violationf("%s ends with %v for its key, not %v", m.id.Topic, r, want)
		}
	}
	return nil
}

func (m *modelLog) checkEpochs(start int64) error {
	for _, b := range m.batches {
		if epoch := m.log.EpochAt(b.LastOffset()); b.LastOffset() >= start && epoch != b.LeaderEpoch() {
			return violationf("%s puts offset %d in epoch %d, not %d", m.id.Topic, b.LastOffset(), epoch, b.LeaderEpoch())
		}
	}
	if epoch, end := m.log.Tip(); len(m.batches) > 0 && epoch != m.batches[len(m.batches)-1].LeaderEpoch() || end != m.end() {
		return violationf("%s has its tip at %d in epoch %d", m.id.Topic, end, epoch)
	}
	return nil
}

// checkRetry sends the last batch again.
func (m *modelLog) checkRetry() error {
	if len(m.batches) == 0 || m.end() == m.log.Offsets().Start || m.batches[len(m.batches)-1].IsControl() {
		return nil
	}
	last := m.batches[len(m.batches)-1]
	result, err := m.log.Append(slices.Clone(last.Batch), m.epoch)
	if err == nil && (!result.Duplicate || result.BaseOffset != last.BaseOffset()) {
		return violationf("%s answers a retry of offset %d with %+v", m.id.Topic, last.BaseOffset(), result)
	}
	return err
}
