package main

import (
	"slices"
	"sync"
	"time"

	"github.com/klamm-io/klamm/bench/internal/harness"
)

// maxOwed bounds the requests of one producer that are due and not yet acknowledged. Beyond it the schedule waits,
// and those behind still count from when they were due.
const maxOwed = 1 << 12

// schedule is an open-loop load: its producers take turns at a fixed rate, whatever the broker does. A latency counts
// from when the request was due, so a stall is charged for every request that it holds back.
type schedule struct {
	interval  time.Duration
	producers []*pacedProducer
	start     time.Time
}

// pacedProducer sends each request when it is due or, with too many in flight, as soon as a reply makes room.
type pacedProducer struct {
	*producer
	owed    chan time.Duration // When each request was due, from the start.
	seconds []float64          // The latency of each.

	mu           sync.Mutex // Also guards the sending half of the connection.
	unsent, room int
}

func newSchedule(producers []*producer, bytesPerSecond float64, inFlight int) *schedule {
	requestBytes := producers[0].requestRecords() * producers[0].recordBytes
	s := &schedule{interval: time.Duration(float64(requestBytes) / bytesPerSecond * float64(time.Second))}
	for _, p := range producers {
		s.producers = append(s.producers, &pacedProducer{producer: p, owed: make(chan time.Duration, maxOwed), room: inFlight})
	}
	return s
}

func (s *schedule) workers() []worker {
	workers := []worker{s.keep}
	for _, p := range s.producers {
		workers = append(workers, func(m *meter) error { return s.collect(p, m) })
	}
	return workers
}

// keep gives each producer its turns. It does the sending itself, since waking a goroutine would add to every latency.
func (s *schedule) keep(m *meter) error {
	defer func() {
		for _, p := range s.producers {
			close(p.owed)
		}
	}()
	s.start = time.Now()
	for i := 0; m.running(); i++ {
		p, due := s.producers[i%len(s.producers)], time.Duration(i)*s.interval
		if early := due - time.Since(s.start); early > 0 {
			pause(early)
		}
		if err := p.sendOwed(1, 0); err != nil {
			return err
		}
		p.owed <- due
	}
	return nil
}

// collect reads a producer's replies. After a failure it only keeps the schedule from waiting.
func (s *schedule) collect(p *pacedProducer, m *meter) (err error) {
	for due := range p.owed {
		if err == nil {
			err = p.awaitReply(s.start.Add(due))
			m.done.Add(int64(p.requestRecords()))
		}
	}
	return err
}

func (p *pacedProducer) awaitReply(due time.Time) error {
	reply, err := p.receive()
	if err != nil {
		return err
	}
	p.seconds = append(p.seconds, time.Since(due).Seconds())
	if err := p.check(reply); err != nil {
		return err
	}
	return p.sendOwed(0, 1)
}

// sendOwed counts requests that have become due and replies that have come, and sends what it then may.
func (p *pacedProducer) sendOwed(due, replies int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unsent, p.room = p.unsent+due, p.room+replies
	for ; p.unsent > 0 && p.room > 0; p.unsent, p.room = p.unsent-1, p.room-1 {
		p.queue(p.next())
	}
	return p.w.Flush()
}

// latencies returns those of a load that has ended, in the order in which its requests were due.
func (s *schedule) latencies() (seconds []float64) {
	for turn := range s.producers[0].seconds {
		for _, p := range s.producers {
			if turn < len(p.seconds) {
				seconds = append(seconds, p.seconds[turn])
			}
		}
	}
	return seconds
}

// steadiness sums up latencies. Its times are in seconds.
type steadiness struct {
	p50, p99, worst float64
	// step is the p99 of the last third as a multiple of that of the first.
	step float64
}

func steadinessOf(seconds []float64) steadiness {
	quantile := func(seconds []float64, q float64) float64 { return harness.Quantile(slices.Clone(seconds), q) }
	third := (len(seconds) + 2) / 3
	return steadiness{
		p50: quantile(seconds, 0.5), p99: quantile(seconds, 0.99), worst: quantile(seconds, 1),
		step: quantile(seconds[len(seconds)-third:], 0.99) / quantile(seconds[:third], 0.99),
	}
}
