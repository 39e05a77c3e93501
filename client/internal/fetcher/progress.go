package fetcher

import (
	"fmt"
	"iter"
	"maps"
	"slices"
)

// Offset is a place to commit: the next offset to read, and the leader epoch of the record before it.
type Offset struct {
	Offset      int64
	LeaderEpoch int32
	TopicID     [16]byte // Of the topic in which the offset was read, if that is known.
}

// Progress is an offset that a stream has got to, and that has not been committed.
type Progress struct {
	Stream *Stream
	Offset
}

// Uncommitted returns how far each partition is finished, if that is not what was last committed.
func (f *Fetcher) Uncommitted() (progress []Progress) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.streams {
		if at := s.resumeAt(); s.located && at != s.committed {
			progress = append(progress, s.progress(at))
		}
	}
	return progress
}

// Finish marks a partition's records below next as finished. It returns what to commit, which is nothing if a later
// offset has been committed, and fails if the partition's present stream has not got that far.
func (f *Fetcher) Finish(tp TopicPartition, next int64) (_ Progress, uncommitted bool, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.streams[tp]
	switch {
	case s == nil:
		return Progress{}, false, fmt.Errorf("%s is not assigned to it", describe(tp))
	case !s.located || next > s.reached:
		return Progress{}, false, fmt.Errorf("%s has been moved or reassigned since offset %d was read", describe(tp), next-1)
	}
	next = max(next, s.start) // The record may be from before a seek.
	s.Finish(next)
	return s.progress(next), next > s.committed, nil
}

// Reached ends the visit, and returns how far the streams have been read, finished or not, if that is not what was
// last committed. It fails if one of them has been replaced or taken away.
func (r *Reader) Reached(streams iter.Seq[*Stream]) (progress []Progress, _ error) {
	r.fetcher.mu.Lock()
	defer r.fetcher.mu.Unlock()
	r.leave()
	for s := range streams {
		if s.retired {
			return nil, fmt.Errorf("%s has been moved or reassigned since it was read", describe(s.TopicPartition))
		}
		if s.position != s.committed {
			progress = append(progress, s.progress(s.position))
		}
	}
	return progress, nil
}

func (s *Stream) progress(at int64) Progress {
	return Progress{Stream: s, Offset: Offset{Offset: at, LeaderEpoch: s.epochs.before(at), TopicID: s.topicID}}
}

// Committed notes that the group has stored p.
func (f *Fetcher) Committed(p Progress) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p.Stream.committed = p.Offset.Offset
}

// Assignment returns the partitions, sorted.
func (f *Fetcher) Assignment() []TopicPartition {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(maps.Keys(f.streams), TopicPartition.Compare)
}
