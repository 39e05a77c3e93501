package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// chunkRecords is how many records are sent between two looks at the clock, and in one call if a library takes many.
const chunkRecords = 128

// producer reports the outcome of each record to its tally.
type producer struct {
	// send sends chunkRecords records of the dataset, from the given one on. It is safe for concurrent use.
	send func(first int) error
	// flush ends the linger. It is nil if the library cannot.
	flush func(context.Context) error
}

type tally struct {
	outcomes atomic.Int64
	failure  atomic.Pointer[error] // The first.
}

// note counts the outcome of one record.
func (t *tally) note(offset int64, err error) {
	if err != nil || offset < 0 {
		failure := errors.Join(fmt.Errorf("a record failed, with offset %d", offset), err)
		t.failure.CompareAndSwap(nil, &failure)
	}
	t.outcomes.Add(1)
}

// await waits for the outcomes of all that was sent.
func (t *tally) await(sent int64) error {
	for t.outcomes.Load() < sent {
		time.Sleep(time.Millisecond)
	}
	if failure := t.failure.Load(); failure != nil {
		return *failure
	}
	if outcomes := t.outcomes.Load(); outcomes != sent {
		return fmt.Errorf("%d records had %d outcomes", sent, outcomes)
	}
	return nil
}

func (t *trial) produce(l library) (usage, error) {
	data, outcomes := newDataset(t.shape), new(tally)
	p, err := l.newProducer(t, data, outcomes)
	if err != nil {
		return usage{}, err
	}
	var sent atomic.Int64
	return t.warmUpAndMeter(func(until time.Time) (int64, error) {
		before := sent.Load()
		var senders errgroup.Group
		for range t.Senders {
			senders.Go(func() (err error) {
				for more := true; more && err == nil; more = time.Now().Before(until) {
					err = p.send(int(sent.Add(chunkRecords)) % data.count)
				}
				return err
			})
		}
		err := senders.Wait()
		if err == nil && p.flush != nil {
			err = p.flush(context.Background())
		}
		if err == nil {
			err = outcomes.await(sent.Load())
		}
		return sent.Load() - before, err
	})
}

func (t *trial) sendInTurn(l library) (usage, error) {
	data := newDataset(t.shape)
	send, err := l.newSender(t)
	if err != nil {
		return usage{}, err
	}
	return t.warmUpAndMeter(func(until time.Time) (sent int64, err error) {
		for more := true; more && err == nil; more = time.Now().Before(until) {
			err = send(data.raw(int(sent) % data.count))
			sent++
		}
		return sent, err
	})
}

// warmUpAndMeter calls a producer's load twice.
func (t *trial) warmUpAndMeter(load func(until time.Time) (sent int64, err error)) (usage, error) {
	warmup, err := load(time.Now().Add(t.Warmup))
	if err != nil {
		return usage{}, err
	}
	got, err := t.meter(func() (int64, error) { return load(time.Now().Add(t.Duration)) })
	got.Produced = warmup + got.Records
	return got, err
}
