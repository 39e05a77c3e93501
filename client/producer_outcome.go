package client

import (
	"context"
	"errors"
	"time"

	"github.com/klamm-io/klamm/client/internal/accumulator"
)

// Future is the outcome of one record, which may still be to come. It is a small value that may be
// copied, kept for as long as you like, waited on any number of times, or ignored.
type Future struct{ ticket accumulator.Ticket }

// Wait returns the record's outcome, after the callbacks of its batch have run. It ends the linger
// of that batch, so a send that is waited on leaves at once.
//
// If ctx ends first, the record is still sent. The error then matches both that of ctx and
// [ErrOutcomeUnknown], and a later Wait gets the outcome.
func (f Future) Wait(ctx context.Context) (meta Metadata, _ error) {
	if f.ticket.Result == nil {
		return Metadata{Partition: -1, Offset: -1}, errors.New("wait on a Future that no send returned")
	}
	ticket, err := f.ticket.Wait(ctx)
	if err != nil {
		meta.set(ticket, -1, ticket.Timestamp)
		return meta, err
	}
	offset, timestamp, err := ticket.Outcome()
	meta.set(ticket, offset, timestamp)
	return meta, err
}

func (m *Metadata) set(t accumulator.Ticket, offset, timestampMillis int64) {
	m.Topic, m.Partition, m.Offset = t.Result.Topic, t.Result.Partition, offset
	m.Timestamp, m.KeySize, m.ValueSize = time.UnixMilli(timestampMillis), int(t.KeySize), int(t.ValueSize)
}

// notify delivers one record's outcome to the interceptors and to its callback.
func (p *Producer) notify(intercepted context.Context, ticket accumulator.Ticket, callback any) {
	offset, timestamp, err := ticket.Outcome()
	var meta Metadata
	meta.set(ticket, offset, timestamp)
	if intercepted != nil {
		for _, interceptor := range p.interceptors {
			p.callOnOutcome(intercepted, interceptor, meta, err)
		}
	}
	if call, ok := callback.(func(Metadata, error)); ok {
		defer p.survive("callback", callback)
		call(meta, err)
	}
}
