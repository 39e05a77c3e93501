package fetcher

import (
	"errors"
	"fmt"
	"time"

	"github.com/klamm-io/klamm/internal/transport"
)

// warnAfterFailures keeps a change of leader or a quick restart out of the log.
const warnAfterFailures = 8

// retry spaces out the attempts at something that keeps failing.
type retry struct {
	failures int
	at       time.Time
}

func (r *retry) failed(backoff transport.Backoff) {
	r.failures++
	r.at = time.Now().Add(backoff.Delay(r.failures))
}

// requestFailed deals with a request that got no usable reply.
func (f *Fetcher) requestFailed(src *source, asks []ask, err error) {
	if f.err != nil {
		return
	}
	for _, a := range asks {
		if a.ofFollower {
			f.backToLeader(a.stream)
		}
	}
	f.lastErr = err
	if src.retry.failed(f.config.Backoff); src.retry.failures == warnAfterFailures {
		f.warn("cannot read from a broker; still trying", "broker", src.node.Address, "error", err)
	}
	if transport.Retriable(err) {
		f.cluster.Refresh()
		return
	}
	for _, a := range asks {
		if a.current() && !a.ofFollower {
			f.halt(a.stream, err)
		}
	}
}

// refused deals with a broker's error for one partition.
func (f *Fetcher) refused(s *Stream, err error) {
	if !transport.Retriable(err) {
		f.halt(s, err)
		return
	}
	f.lastErr = fmt.Errorf("read %s: %w", describe(s.TopicPartition), err)
	f.cluster.Refresh(s.Topic)
	if s.retry.failed(f.config.Backoff); s.retry.failures == warnAfterFailures {
		f.warn("cannot read a partition; still trying", "topic", s.Topic, "partition", s.Partition, "error", err)
	}
}

// halt stops a stream until the next loop, and ends this one with err.
func (f *Fetcher) halt(s *Stream, err error) {
	f.setFault(s, fmt.Errorf("read %s: %w", describe(s.TopicPartition), err))
}

func (f *Fetcher) setFault(s *Stream, fault error) {
	s.fault = fault
	f.reconsider(s)
}

// warn logs on a goroutine of its own, because the caller holds the lock and a log handler may block or call Stats.
func (f *Fetcher) warn(message string, args ...any) {
	f.tasks.Go(func() { f.config.Logger.Warn(message, args...) })
}

// unreachable returns why there is no metadata, if waiting will not cure it.
func (f *Fetcher) unreachable() error {
	if err := f.cluster.Snapshot().Err; err != nil && !transport.Retriable(err) {
		return err
	}
	return nil
}

// report hands over a stream's fault. Only now does a partition move past lost data, so no commit can hide the loss.
func (f *Fetcher) report(s *Stream) error {
	s.reported = true
	if loss, ok := errors.AsType[*DataLossError](s.fault); ok {
		f.totals.DataLosses++
		at := loss.Resume
		if loss.Truncated {
			at = min(at, s.resumeAt()) // Records below the cut may still be unfinished.
		}
		f.restart(s.TopicPartition, At(at))
	}
	return s.fault
}
