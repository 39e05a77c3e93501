package replica

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/storage"
	"github.com/klamm-io/klamm/internal/wire"
)

// NoOffset is the answer to a lookup that finds no record.
var NoOffset = storage.TimeOffset{Offset: -1, Timestamp: -1, LeaderEpoch: -1}

// Earliest returns the first offset that a consumer can read.
func (p *Partition) Earliest() (storage.TimeOffset, error) {
	start := p.log.Offsets().Start
	return storage.TimeOffset{Offset: start, Timestamp: -1, LeaderEpoch: p.log.EpochAt(start)}, p.checkRead(p.log.Err())
}

// Latest returns the offset after the last that a consumer can read.
func (p *Partition) Latest(isolation Isolation) (storage.TimeOffset, error) {
	offsets := p.Offsets()
	latest := storage.TimeOffset{Offset: offsets.Limit(isolation), Timestamp: -1, LeaderEpoch: p.epoch}
	return latest, p.checkRead(cmp.Or(p.log.Err(), p.checkHighWatermarkKnown(offsets.HighWatermark)))
}

// checkHighWatermarkKnown refuses an answer that could be lower than one that the last leader gave (KIP-207).
func (p *Partition) checkHighWatermarkKnown(highWatermark int64) error {
	if highWatermark < p.leading.epochStart {
		return kerr.OffsetNotAvailable
	}
	return nil
}

// OffsetForTime returns the first record that a consumer can read whose time is not before timestamp.
func (p *Partition) OffsetForTime(timestamp int64, isolation Isolation) (storage.TimeOffset, error) {
	offsets := p.Offsets()
	at, found, err := p.log.OffsetForTime(timestamp, offsets.Limit(isolation))
	if !found {
		err = cmp.Or(err, p.checkHighWatermarkKnown(offsets.HighWatermark))
	}
	return p.orNoOffset(at, found, err)
}

// MaxTimestamp returns the record with the latest time among those that a consumer can read.
func (p *Partition) MaxTimestamp(isolation Isolation) (storage.TimeOffset, error) {
	offsets := p.Offsets()
	if err := p.checkHighWatermarkKnown(offsets.HighWatermark); err != nil {
		return NoOffset, p.checkRead(err)
	}
	return p.orNoOffset(p.log.MaxTimestamp(offsets.Limit(isolation)))
}

// NextRecord returns the first record at or after an offset that is below the high watermark, and is neither a marker
// nor aborted; or [NoOffset]. Its age is the lag in time of a reader at that offset. See [storage.Log.NextRecord].
func (p *Partition) NextRecord(offset int64) (storage.TimeOffset, error) {
	return p.orNoOffset(p.log.NextRecord(offset, p.Offsets().HighWatermark))
}

func (p *Partition) orNoOffset(at storage.TimeOffset, found bool, err error) (storage.TimeOffset, error) {
	if !found {
		at = NoOffset
	}
	return at, p.checkRead(err)
}

// EndOfEpoch returns the latest leader epoch that is not after the one asked for, and where it ends (KIP-279).
func (p *Partition) EndOfEpoch(asked int32) (wire.EpochEnd, error) {
	epoch, end := p.log.EndOfEpoch(asked)
	return wire.EpochEnd{Epoch: epoch, EndOffset: end}, p.checkRead(p.log.Err())
}
