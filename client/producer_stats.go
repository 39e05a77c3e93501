package client

import "time"

// ProducerStats holds a producer's totals since it was made, and its present state.
// For a rate or an average over a period, take the difference of two readings.
type ProducerStats struct {
	// RecordsSent and RecordsFailed count outcomes. RecordsRetried counts a record once for each retry.
	RecordsSent, RecordsFailed, RecordsRetried int64
	// Batches counts a batch when it is first sent, and the fields after it are sums over those.
	// BatchBytes over UncompressedBytes is the compression ratio.
	Batches, BatchBytes, UncompressedBytes int64
	// QueueTime runs from a batch's first record to its first request.
	QueueTime time.Duration
	// Splits counts the batches that a broker refused as too large, and that were sent again in halves.
	Splits int64
	// Requests counts Produce requests, and RequestsInFlight those that have not ended.
	Requests, RequestsInFlight int64

	// MetadataAge is the time since metadata was last refreshed, or zero before the first time.
	MetadataAge time.Duration
	// MetadataWait is how long sends have waited for metadata.
	MetadataWait time.Duration

	// BufferBytes is the budget for batches, and BufferAvailableBytes the part that none has reserved.
	BufferBytes, BufferAvailableBytes int
	// BufferWaiters is how many sends are waiting for memory, and BufferWait how long sends have waited.
	BufferWaiters int
	BufferWait    time.Duration
	// BufferExhausted counts the sends that failed with [ErrBufferFull].
	BufferExhausted int64

	// Network has the traffic, latency and throttle time, in all and for each broker.
	Network NetworkStats
}

// Stats returns the producer's figures. It may be called at any time, also after Close.
func (p *Producer) Stats() ProducerStats {
	a := p.acc.Stats()
	stats := ProducerStats{
		RecordsSent: a.Sent, RecordsFailed: a.Failed, RecordsRetried: a.Retried,
		Batches: a.Batches, BatchBytes: a.BatchBytes, UncompressedBytes: a.RawBytes, QueueTime: a.QueueTime, Splits: a.Splits,
		MetadataAge: p.cluster.Snapshot().Age(), MetadataWait: time.Duration(p.metadataWait.Load()),
		BufferBytes: a.Pool.TotalBytes, BufferAvailableBytes: a.Pool.AvailableBytes,
		BufferWaiters: a.Pool.Waiters, BufferWait: a.Pool.WaitTime, BufferExhausted: a.Pool.Exhausted,
		Network: p.cluster.Network().Stats(),
	}
	stats.Requests, stats.RequestsInFlight = p.sender.Requests()
	return stats
}
