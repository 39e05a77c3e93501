package storage

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// The first scrub waits until a start has settled. Each reads scrubBytes and then pauses, which comes to 8 MiB a second.
	firstScrubDelay = 10 * time.Minute
	scrubInterval   = 24 * time.Hour
	scrubBytes      = 1 << 20
	scrubPause      = 125 * time.Millisecond
)

// runScrub reads everything slowly and checks its CRCs, because sendfile does not.
func (s *Store) runScrub() {
	for delay := firstScrubDelay; s.await(nil, time.After(delay)); delay = scrubInterval {
		logs := s.Logs()
		// A node that restarts often should not check the same logs each time.
		rand.Shuffle(len(logs), func(i, j int) { logs[i], logs[j] = logs[j], logs[i] })
		read := 0
		for _, l := range logs {
			for b, err := range l.Batches(0, l.Offsets().Synced) {
				s.warn("cannot check a log", err, "topic", l.id.Topic, "partition", l.id.Partition)
				if read += len(b); read >= scrubBytes {
					if !s.await(nil, time.After(scrubPause*time.Duration(read/scrubBytes))) {
						return
					}
					read = 0
				}
			}
		}
	}
}

// runReindexer rebuilds the indexes that searches have found broken.
func (s *Store) runReindexer() {
	for s.await(s.reindexWanted, nil) {
		for _, l := range s.Logs() {
			l.mu.Lock()
			var bases []int64
			for _, seg := range l.segments {
				if seg.index.broken {
					bases = append(bases, seg.base)
				}
			}
			l.mu.Unlock()
			for _, base := range bases {
				s.warn("cannot rebuild an index", l.reindex(base), "topic", l.id.Topic, "partition", l.id.Partition)
			}
		}
	}
}

func (l *Log) reindex(base int64) error {
	s := l.store
	for v, err := range l.views(base, math.MaxInt64) {
		if err != nil {
			return err
		}
		whole := segment{summary: summary{maxTimestamp: -1}, index: index{file: v.index.file, salt: v.index.salt}}
		if _, err := v.summarize(&whole, v.size); err != nil {
			return err
		}
		rebuilt := whole.index
		s.checkpointTurn <- struct{}{} // A checkpoint counts on the index that it is storing.
		l.mu.Lock()
		if old := v.segment.index; v.segment.size >= v.size && slices.Contains(l.segments, v.segment) {
			for _, e := range old.recent {
				if e.pos >= v.size {
					rebuilt.add(e)
				}
			}
			v.segment.index = rebuilt
			l.touch()
		}
		l.mu.Unlock()
		<-s.checkpointTurn
		s.logger.Info("rebuilt an index", "file", v.index.file.name())
		s.requestCheckpoint()
		break
	}
	return nil
}
