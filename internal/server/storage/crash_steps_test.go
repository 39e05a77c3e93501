package storage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing/synctest"
	"time"
)

func (s *simulation) step() error {
	m := s.logs[s.random.IntN(len(s.logs))]
	switch n := s.random.IntN(100); {
	case n < 40:
		return s.append(m)
	case n < 62:
		return s.appendCopy(m)
	case n < 74:
		synctest.Wait()
	case n < 77:
		time.Sleep(2 * sealDelay)
	case n < 80:
		s.store.requestCheckpoint()
	case n < 86:
		s.clean()
	case n < 88:
		return s.deleteRecords()
	case n < 92:
		return s.truncate()
	case n < 93:
		return s.reset(m)
	case n < 94:
		return s.damage(m)
	case n < 95:
		m.oldCopy = false
		m.log.DropOldCopy()
	case n < 97:
		s.recreate(m)
	case n < 98:
		l := m.log
		s.background.Go(func() { _, _ = contents(l, 300); _, _ = copyOf(l, 300) }) // A race may fail them, but no more.
	default:
		return m.checkRecords(500)
	}
	return nil
}

func (s *simulation) clean() {
	s.note("retain and compact")
	for _, m := range s.logs {
		m.committed = max(m.committed, m.acked.Load()-s.random.Int64N(10))
		m.log.SetCommitted(m.committed)
	}
	s.background.Wait()
	s.store.retain()
	s.background.Go(s.store.compact)
	for _, m := range s.logs {
		if m.config.Delete {
			m.maxStart = max(m.maxStart, m.log.Offsets().Start)
		}
	}
}

// batch makes the log's next batch, for the given offset.
func (s *simulation) batch(m *modelLog, base int64, before int) modelBatch {
	var (
		pairs []string
		b     modelBatch
	)
	id, inTransaction := m.producerID, m.transactional && s.random.IntN(5) > 0
	if inTransaction {
		id += 1 + s.random.Int64N(transactionalProducers)
	}
	epoch, sequence := m.next(id)
	if inTransaction && before == 0 && s.random.IntN(3) == 0 {
		return s.marker(id, epoch, base)
	}
	for i := range int64(before + 1 + s.random.IntN(3)) {
		size := []int{0, 20, 20, 200, 1000}[s.random.IntN(5)]
		if before > 0 { // The batch has more records, and must still fit in a segment.
			size /= 2
		}
		r := stored{base + i, fmt.Sprint("key", s.random.IntN(6)), strings.Repeat(fmt.Sprintf("%04x", s.random.IntN(1<<16)), size/4)}
		b.records, pairs = append(b.records, r), append(pairs, r.key, r.value)
	}
	if b.Batch = from(id, epoch, sequence, batchOf(pairs...)); inTransaction {
		b.SetTransactional()
	}
	return b
}

func (s *simulation) append(m *modelLog) error {
	base := m.end()
	b := s.batch(m, base, 0)
	s.note("append %s to %s at %d", b, m.id.Topic, base)
	result, err := m.append(b.Batch)
	if err != nil {
		return err
	}
	if result.BaseOffset != base || result.Duplicate {
		return violationf("%s answers an append at %d with %+v", m.id.Topic, base, result)
	}
	m.batches = append(m.batches, b)
	return nil
}

func (s *simulation) appendCopy(m *modelLog) error {
	var data []byte
	for range 1 + s.random.IntN(5) {
		base, before := m.end()+[]int64{0, 0, 0, 0, 0, 1, 7, 300, 1 << 33}[s.random.IntN(9)], 0
		if len(m.batches) == 0 && m.base > 2 && s.random.IntN(2) == 0 {
			base, before = m.base-2, 2
		}
		m.epoch += int32(s.random.IntN(10) / 9)
		b := s.batch(m, base, before)
		b.SetBaseOffset(base)
		b.SetLeaderEpoch(m.epoch)
		s.note("copy %s to %s at %d", b, m.id.Topic, base)
		data, m.batches = append(data, b.Batch...), append(m.batches, b)
	}
	_, err := m.log.AppendCopy(data)
	return err
}

// some returns a random subset of the logs.
func (s *simulation) some() []*modelLog {
	return slices.DeleteFunc(slices.Clone(s.logs), func(*modelLog) bool { return s.random.IntN(2) == 0 })
}

func (s *simulation) deleteRecords() error {
	logs := slices.DeleteFunc(s.some(), func(m *modelLog) bool { return m.config.Compact || len(m.batches) == 0 })
	var cuts []Cut
	for _, m := range logs {
		offset := max(0, m.batches[s.random.IntN(len(m.batches))].LastOffset()+1-s.random.Int64N(3))
		s.note("delete %s before %d", m.id.Topic, offset)
		m.maxStart, cuts = max(m.maxStart, offset), append(cuts, Cut{m.log, offset})
	}
	errs := s.store.DeleteBefore(cuts)
	for i, m := range logs {
		if errs[i] == nil {
			m.minStart = max(m.minStart, cuts[i].Offset)
		}
	}
	return errors.Join(errs...)
}

func (s *simulation) truncate() error {
	var (
		logs []*modelLog
		cuts []Cut
	)
	for _, m := range s.some() {
		if len(m.batches) == 0 {
			continue
		}
		b := m.batches[len(m.batches)-1-s.random.IntN(min(8, len(m.batches)))]
		offset := max(0, b.LastOffset()-s.random.Int64N(4))
		if end, _ := m.endAfterCut(offset); !m.config.Compact || end >= m.committed {
			s.note("truncate %s to %d", m.id.Topic, offset)
			logs, cuts = append(logs, m), append(cuts, Cut{m.log, offset})
		}
	}
	ends := make([]int64, len(logs))
	for i, m := range logs {
		var emptied bool
		if ends[i], emptied = m.endAfterCut(cuts[i].Offset); emptied {
			m.emptying = &ends[i]
		}
	}
	errs := s.store.Truncate(cuts)
	if errors.Join(errs...) != nil {
		synctest.Wait()
	}
	for i, m := range logs {
		m.acked.Store(min(m.acked.Load(), ends[i]))
		switch {
		case errs[i] != nil:
		case m.emptying != nil:
			m.empty()
		default:
			m.cut(ends[i])
		}
		if end := m.log.Offsets().End; errs[i] == nil && end != m.end() {
			errs[i] = violationf("%s ends at %d after the truncation, not %d", m.id.Topic, end, m.end())
		}
	}
	return errors.Join(errs...)
}

func (s *simulation) reset(m *modelLog) error {
	offset := []int64{0, m.end(), s.random.Int64N(m.end() + 50)}[s.random.IntN(3)]
	s.note("reset %s to %d", m.id.Topic, offset)
	m.emptying = &offset
	if err := m.log.Reset(offset); err != nil {
		return err
	}
	m.empty()
	return nil
}

func (s *simulation) damage(m *modelLog) error {
	if len(m.batches) == 0 {
		return nil
	}
	s.note("damage %s", m.id.Topic)
	m.damaging = true
	if err := cmp.Or(m.log.condemn(Piece{Path: "file", Cause: errMisplaced}), s.store.checkpoint(false)); err != nil {
		return err
	}
	m.damaged = true
	return s.reset(m)
}

func (s *simulation) recreate(m *modelLog) {
	fresh := &modelLog{id: testID(m.id.Topic, byte(m.id.CreatedAt)+byte(s.random.IntN(2))), config: m.config, transactional: m.transactional}
	s.note("delete %s and create it again, with the same ID: %t", m.id.Topic, fresh.id == m.id)
	s.store.Delete(m.log)
	s.logs[slices.Index(s.logs, m)] = fresh
	s.attach(fresh)
}
