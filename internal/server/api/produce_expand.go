package api

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/record"
	"github.com/klamm-io/klamm/internal/wire"
)

// A small Produce can have hours of decompression in it. After the first of these times it goes on in a lane.
// After the second its compressed batches are refused, so that it gives back its memory.
const quickExpansion, maxExpansion = 250 * time.Millisecond, 10 * time.Second

var (
	errExpansionTooLong = wire.Errorf(kerr.RequestTimedOut,
		"the request's batches took over %v to decompress, and this one was not stored; send fewer at once", maxExpansion)
	errNoRoomToExpand = wire.Errorf(kerr.RequestTimedOut,
		"too many requests are waiting for large batches to be decompressed, and this one was not stored; try again")
)

// expansion is how far a Produce has come with decompressing its batches.
type expansion struct {
	began        time.Time
	requestBytes int64
	roomBytes    int64 // What it holds of the lane's room.
	keepsTurn    bool
}

// validate checks a batch under quick rules if it can, and otherwise in the lane for expanding.
func (p *produce) validate(c *Call, sent record.Batch, rules *record.Rules) (record.Batch, error) {
	coder, nowMillis := p.server.coder, p.began.UnixMilli()
	needsCoder := rules.Recompress || len(sent) >= record.HeaderSize && sent.Codec() != record.None
	if !needsCoder || time.Since(p.began) < quickExpansion {
		if batch, err := coder.Validate(sent, rules, nowMillis); !errors.Is(err, record.ErrSlow) {
			return batch, err
		}
	}
	if err := p.awaitExpansion(c); err != nil {
		return nil, err
	}
	patient := *rules
	patient.Quick = false
	return coder.Validate(sent, &patient, nowMillis)
}

// awaitExpansion waits for the turn of one batch, unless there is no room to wait or the request's time is up.
//
// A restore stores all of a partition's batches or none. Several that took turns could all run out of time, at every
// try, so one keeps its first turn, and its time counts from then.
func (p *produce) awaitExpansion(c *Call) error {
	lanes := &p.server.lanes
	if p.roomBytes == 0 {
		size := min(p.requestBytes, lanes.expandingRoomBytes) // The largest get their turn when they are alone.
		if !lanes.expandingRoom.TryAcquire(size) {
			return errNoRoomToExpand
		}
		p.roomBytes = size
	}
	if !p.keepsTurn && time.Since(p.began) < maxExpansion {
		c.enter(lanes.expanding)
	}
	if time.Since(p.began) >= maxExpansion {
		return errExpansionTooLong
	}
	if !p.keepsTurn && p.restoring() {
		p.keepsTurn, p.began = true, time.Now()
	}
	return nil
}

func (p *produce) endExpansion() {
	if p.roomBytes > 0 {
		p.server.lanes.expandingRoom.Release(p.roomBytes)
	}
}
