package storage

import (
	"errors"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
)

const (
	checkpointName  = "checkpoint"
	checkpointMagic = "klamm-checkpoint1"
)

// manifest is the contents of the checkpoint file.
type manifest struct {
	number uint64 // Each checkpoint's is higher than the last.
	// salt and firstRound say which of the journal's rounds came after the checkpoint.
	salt, firstRound uint64
	// closed says that no round did.
	closed bool
	// truncating says that files were about to be cut, which a killed process may have done without a sync.
	truncating bool
	logs       []listedLog
}

// listedLog keeps the committed offset beside the log, so that a change of that alone costs no encoding and no sync.
type listedLog struct {
	saved     []byte // A savedLog.
	committed int64
}

func (m *manifest) encode() []byte {
	size := 64
	for _, l := range m.logs {
		size += 12 + len(l.saved)
	}
	b := append(make([]byte, 0, size), checkpointMagic...)
	b = appendInt64s(b, int64(m.number), int64(m.salt), int64(m.firstRound))
	b = kbin.AppendBool(kbin.AppendBool(b, m.closed), m.truncating)
	b = kbin.AppendArrayLen(b, len(m.logs))
	for _, l := range m.logs {
		b = kbin.AppendInt64(kbin.AppendBytes(b, l.saved), l.committed)
	}
	return seal(b)
}

func decodeManifest(data []byte) (m manifest, err error) {
	err = unseal(data, checkpointMagic, func(r *kbin.Reader) {
		m.number, m.salt, m.firstRound, m.closed = uint64(r.Int64()), uint64(r.Int64()), uint64(r.Int64()), r.Bool()
		m.truncating = r.Bool()
		for range r.ArrayLen() {
			m.logs = append(m.logs, listedLog{r.Bytes(), r.Int64()})
		}
	})
	return m, err
}

// savedLog is a log as a checkpoint lists it. Its files are durable up to the end of its last segment.
type savedLog struct {
	id     ID
	folder string
	logState
	segments []savedSegment
	// damage is set if the log is offline, with a path within its folder. Then offsets below durable, which may lie
	// past the end, have been acknowledged.
	damage  *DamageError
	durable int64
}

type savedSegment struct {
	summary
	indexEntries int
	lastIndexPos int64
	abortsSalt   uint32
	aborts       int
	abortsEnd    int64
}

// save encodes the log as it is. It is called with the mutex held.
func (l *Log) save() []byte {
	b := kbin.AppendString(appendID(make([]byte, 0, len(l.saved)+64), l.id), l.folder)
	b = appendInt64s(b, l.start, l.end, l.cleanedBelow, l.deleteHorizonMs)

	b = kbin.AppendArrayLen(b, len(l.segments))
	for _, seg := range l.segments {
		b = kbin.AppendUint32(b, seg.salt)
		b = appendInt64s(b, seg.base, seg.size, seg.maxTimestamp, seg.firstMs, seg.newestMs, int64(seg.index.count), seg.index.lastPos)
		b = appendInt64s(kbin.AppendUint32(b, seg.aborts.salt), int64(seg.aborts.count()), seg.aborts.end, seg.firstOpen)
	}
	b = kbin.AppendArrayLen(b, len(l.epochs))
	for _, e := range l.epochs {
		b = kbin.AppendInt64(kbin.AppendInt32(b, e.epoch), e.offset)
	}
	l.transactions.sweep(l.committed.Load())
	b = l.transactions.appendTo(l.producers.appendTo(b))
	damage, damaged := errors.AsType[*DamageError](l.err)
	if b = kbin.AppendBool(b, damaged); damaged {
		b = kbin.AppendString(kbin.AppendString(b, filepath.Base(damage.Path)), damage.Cause)
		b = appendInt64s(b, damage.Position, l.durable)
	}
	return b
}

// appendTo also starts the clock of each producer that has written since the last call.
func (all *producers) appendTo(b []byte) []byte {
	b = kbin.AppendArrayLen(b, len(*all))
	nowMs := time.Now().UnixMilli()
	for id, p := range *all {
		if p.idleSinceMs == 0 {
			p.idleSinceMs = nowMs
		}
		b = appendInt64s(b, id, p.idleSinceMs, p.lastTimestamp, p.epochEnd, p.markerEnd)
		b = kbin.AppendInt16(kbin.AppendInt32(b, p.coordinatorEpoch), p.epoch)
		b = kbin.AppendInt8(kbin.AppendBool(b, p.unsequenced), int8(p.count))
		for _, known := range p.batches[:p.count] {
			b = kbin.AppendInt32(kbin.AppendInt32(b, known.baseSequence), known.lastSequence)
			b = appendInt64s(b, known.baseOffset, known.endOffset, known.maxTimestamp)
		}
	}
	return b
}

func (all *producers) read(r *kbin.Reader) error {
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		id, p := r.Int64(), &producer{idleSinceMs: r.Int64(), lastTimestamp: r.Int64(), epochEnd: r.Int64(), markerEnd: r.Int64()}
		p.coordinatorEpoch, p.epoch, p.unsequenced, p.count = r.Int32(), r.Int16(), r.Bool(), int(r.Int8())
		if p.count < 0 || p.count > RememberedBatches {
			return errMalformed
		}
		for i := range p.count {
			p.batches[i] = producerBatch{r.Int32(), r.Int32(), r.Int64(), r.Int64(), r.Int64()}
		}
		all.put(id, p)
	}
	return nil
}

func (t *transactions) appendTo(b []byte) []byte {
	b = kbin.AppendArrayLen(kbin.AppendInt64(b, t.forgottenBelow), len(t.unstable))
	for _, txn := range t.unstable {
		b = appendInt64s(b, txn.producerID, txn.first, txn.marker)
	}
	return b
}

func (t *transactions) read(r *kbin.Reader) {
	t.forgottenBelow = r.Int64()
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		t.add(&transaction{r.Int64(), r.Int64(), r.Int64()})
	}
}

func appendInt64s(b []byte, values ...int64) []byte {
	for _, v := range values {
		b = kbin.AppendInt64(b, v)
	}
	return b
}

func decodeSavedLog(data []byte) (s savedLog, err error) {
	r := &kbin.Reader{Src: data}
	s.id, s.folder = readID(r), readFolder(r)
	s.start, s.end, s.cleanedBelow, s.deleteHorizonMs = r.Int64(), r.Int64(), r.Int64(), r.Int64()
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		sum := summary{salt: r.Uint32(), base: r.Int64(), size: r.Int64(), maxTimestamp: r.Int64(), firstMs: r.Int64(), newestMs: r.Int64()}
		seg := savedSegment{sum, int(r.Int64()), r.Int64(), r.Uint32(), int(r.Int64()), r.Int64()}
		seg.firstOpen = r.Int64()
		s.segments = append(s.segments, seg)
	}
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		s.epochs = append(s.epochs, epochStart{r.Int32(), r.Int64()})
	}
	if err := s.producers.read(r); err != nil {
		return s, err
	}
	s.transactions.read(r)
	if s.durable = s.end; r.Bool() {
		s.damage = &DamageError{Path: r.String(), Cause: r.String(), Position: r.Int64()}
		s.durable = r.Int64()
	}
	if !r.Ok() || len(r.Src) > 0 {
		return s, errMalformed
	}
	return s, nil
}
