package client

// ConsumerStats is a consumer's state at one moment. Its counts run from the consumer's creation.
type ConsumerStats struct {
	// Records counts what loops have been given, including records that came again.
	// While a loop is running it may be a few hundred, or one stored batch, behind.
	Records int64
	// Fetches counts replies, and FetchedBytes the batches in them, as compressed.
	Fetches, FetchedBytes int64
	// BufferedBytes is how much of [ConsumerConfig.BufferBytes] is in use.
	BufferedBytes int64
	// Commits counts the commits that were stored whole, and FailedCommits the others.
	Commits, FailedCommits int64
	// DataLosses counts each [DataLossError].
	DataLosses int64
	// Partitions has each assigned partition.
	Partitions map[TopicPartition]PartitionStats
	Network    NetworkStats
}

// PartitionStats says how far a consumer is in one partition. A number that is not yet known is -1.
type PartitionStats struct {
	// Finished is the offset below which all records are finished, and Committed the offset that the group has.
	Finished, Committed int64
	// HighWatermark follows the partition's last record, as of the last fetch. End is how far the consumer can read:
	// to the first transaction that is open, unless [ConsumerConfig.ReadUncommitted] is set.
	HighWatermark, End int64
	// Lag is how far Finished is below End.
	Lag    int64
	Paused bool
}

// Stats returns the consumer's state. It asks no broker.
func (c *Consumer) Stats() ConsumerStats {
	fetched := c.fetcher.Stats()
	stats := ConsumerStats{
		Records: fetched.Records, Fetches: fetched.Fetches, FetchedBytes: fetched.FetchedBytes,
		BufferedBytes: fetched.BufferedBytes, DataLosses: fetched.DataLosses,
		Commits: c.commits.Load(), FailedCommits: c.failedCommits.Load(),
		Partitions: make(map[TopicPartition]PartitionStats, len(fetched.Partitions)),
		Network:    c.cluster.Network().Stats(),
	}
	for tp, p := range fetched.Partitions {
		lag := int64(-1)
		if p.End >= 0 {
			lag = max(p.End-p.Finished, 0)
		}
		stats.Partitions[TopicPartition(tp)] = PartitionStats{
			Finished: p.Finished, Committed: p.Committed, HighWatermark: p.HighWatermark, End: p.End, Lag: lag, Paused: p.Paused,
		}
	}
	return stats
}
