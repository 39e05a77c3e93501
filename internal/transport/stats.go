package transport

import "time"

// Stats holds a client's totals since it was made.
type Stats struct {
	Traffic
	Connections ConnectionCounts
	// Brokers has each broker that has been dialled, by id. Bootstrap addresses have negative ids.
	Brokers map[int32]Traffic
}

// Traffic counts whole requests and replies. Sizes include framing, but not TLS.
type Traffic struct {
	Requests, Replies        int64
	BytesSent, BytesReceived int64
	MaxRequestBytes          int64
	// Latency is the sum, and MaxLatency the longest, of the times from a request to its reply.
	Latency, MaxLatency time.Duration
	// ThrottleTime is how long brokers have asked the client to hold back.
	ThrottleTime time.Duration
	// WaitTime is spent waiting for replies to begin, ReadTime in reading and decoding them, and
	// WriteTime in writing requests.
	WaitTime, ReadTime, WriteTime time.Duration
}

// ConnectionCounts counts connections. One is Created when it becomes ready, and Failed if it never does.
type ConnectionCounts struct {
	Open, Created, Closed, Failed      int64
	HandshakesPassed, HandshakesFailed int64
}

func (t *Traffic) sent(bytes int) {
	t.Requests++
	t.BytesSent += int64(bytes)
	t.MaxRequestBytes = max(t.MaxRequestBytes, int64(bytes))
}

func (t *Traffic) received(bytes int, latency time.Duration) {
	t.Replies++
	t.BytesReceived += int64(bytes)
	t.Latency += latency
	t.MaxLatency = max(t.MaxLatency, latency)
}

func (t *Traffic) add(other Traffic) {
	t.Requests += other.Requests
	t.Replies += other.Replies
	t.BytesSent += other.BytesSent
	t.BytesReceived += other.BytesReceived
	t.MaxRequestBytes = max(t.MaxRequestBytes, other.MaxRequestBytes)
	t.Latency += other.Latency
	t.MaxLatency = max(t.MaxLatency, other.MaxLatency)
	t.ThrottleTime += other.ThrottleTime
	t.WaitTime += other.WaitTime
	t.ReadTime += other.ReadTime
	t.WriteTime += other.WriteTime
}

// attempted counts an attempt to connect, which failed unless err is nil.
func (c *ConnectionCounts) attempted(err *Error, usesTLS bool) {
	if err == nil {
		c.Created++
	} else {
		c.Failed++
	}
	switch {
	case !usesTLS || err != nil && err.Step == StepConnect:
	case err != nil && (err.Step == StepTLS || refusedByPeer(err)):
		c.HandshakesFailed++
	default:
		c.HandshakesPassed++
	}
}

func (s *Selector) stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := Stats{Connections: s.counts, Brokers: make(map[int32]Traffic, len(s.brokers))}
	stats.Connections.Open = s.counts.Created - s.counts.Closed
	for id, traffic := range s.brokers {
		stats.Brokers[id] = *traffic
		stats.add(*traffic)
	}
	return stats
}
