package fetcher

// Totals counts what a Fetcher has done.
type Totals struct {
	Fetches, FetchedBytes, Records, DataLosses int64
}

// PartitionState has -1 for each offset that is not known.
type PartitionState struct {
	Finished, Committed, HighWatermark, End int64
	Paused                                  bool
}

// Stats is a Fetcher's state at one moment.
type Stats struct {
	Totals
	BufferedBytes int64
	Partitions    map[TopicPartition]PartitionState
}

// Stats counts records when the reader leaves a stream, so its count may be a batch behind.
func (f *Fetcher) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	stats := Stats{
		Totals:        f.totals,
		BufferedBytes: f.expandedBytes.Load(),
		Partitions:    make(map[TopicPartition]PartitionState, len(f.streams)),
	}
	for _, src := range f.sources {
		stats.BufferedBytes += int64(src.heldBytes)
	}
	for tp, s := range f.streams {
		state := PartitionState{Finished: none, Committed: s.committed, HighWatermark: s.highWatermark, End: s.end, Paused: s.paused}
		if s.located {
			state.Finished = s.resumeAt()
		}
		stats.Partitions[tp] = state
	}
	return stats
}
